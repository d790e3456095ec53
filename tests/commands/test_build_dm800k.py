import re
import subprocess
import sys
import time
from functools import partial
from os.path import isfile
from pathlib import Path

import pytest
from serving import Handler, jpeg, serve

import build_dm800k
from sources import corpus_statistics
from support import download, entities
from support.console import UserError
from support.corpus import Corpus
from support.entities import Span, Tagger, Tags

QUICK = partial(download.Policy, attempts=2, back_off=0.001)


def write_page(path, urls):
    pictures = "".join(
        f'<div class="artSplitter"><img src="{url}"><p class="imageCaption">Ann sails on</p></div>'
        for url in urls
    )
    path.parent.mkdir(exist_ok=True)
    path.write_text(f'<div id="js-article-text"><h1>Ferry</h1><p>It left at dawn.</p>{pictures}')


@pytest.fixture
def downloads(tmp_path):
    for count in (0, 1, 10, 11):
        write_page(tmp_path / "downloads" / f"{count}.html", [f"/{i}.jpg" for i in range(count)])
    (tmp_path / "downloads" / "error.html").write_text("<p>This page is gone.")
    return tmp_path / "downloads"


def arguments(downloads, out, *flags):
    usual = ["--out", str(downloads.parent / out), "--ner", "none", "--allow-private"]
    return [str(downloads), *usual, *flags]


def records(downloads, *flags):
    build_dm800k.main(arguments(downloads, "corpus", "--no-images", *flags))
    return {article.id: article for article in Corpus(downloads.parent / "corpus")}


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_articles_with_one_to_ten_images_are_kept(downloads, capsys):
    articles = records(downloads)
    assert list(articles) == ["1", "10"]
    assert all(p.url and not p.path for p in articles["10"].pictures)
    notices = capsys.readouterr().err
    for reason in ("no captioned picture", "--max-images 10", "not a Daily Mail article"):
        assert f"{reason} (1," in notices
    assert list(records(downloads, "--overwrite", "--max-images", "0")) == ["1", "10", "11"]
    assert records(downloads, "--overwrite", "--workers", "1") == articles


@pytest.mark.parametrize(
    ("parts", "verbs"), [(["PROPN", "VERB", "ADP", "PUNCT"], "33%"), ([], "-")]
)
def test_statistics(downloads, monkeypatch, capsys, parts, verbs):
    tags = Tags([Span(0, 3, "PERSON")], [Span(0, 0, part) for part in parts])
    tagger = Tagger("ours", 1, lambda texts: [tags] * len(texts))
    monkeypatch.setattr(entities, "load_tagger", lambda name: tagger)
    monkeypatch.setattr(corpus_statistics, "MAX_TAGGED", 4)
    records(downloads, "--ner", "ours")
    printed = capsys.readouterr().out
    rows = [re.split(r"\s{2,}", line.strip()) for line in printed.splitlines()]
    expected = {
        "Average number of images per document": "5.50",
        "Number of images": "11",
        "Number of documents": "2",
        "Average document length": "4",
        "Average caption length": "3",
        "verbs": verbs,
        "named entities": "33%",
        "% of captions with named entities": "100%",
    }
    assert {row[0]: row[1] for row in rows if row[0] in expected} == expected
    assert "4 captions, tagged by ours" in printed


def test_a_missing_tagger_costs_only_its_rows(downloads, monkeypatch, capsys):
    def refuse(name):
        raise UserError("could not load it")

    monkeypatch.setattr(entities, "load_tagger", refuse)
    assert len(records(downloads, "--ner", "absent")) == 2
    printed, notices = capsys.readouterr()
    assert "Number of images" in printed and "could not load it" in notices


def test_mistakes(downloads, tmp_path):
    records(downloads)
    before = contents(tmp_path)
    with pytest.raises(UserError, match="add --overwrite"):
        records(downloads)
    with pytest.raises(UserError, match="lies in"):
        records(downloads, "--out", str(tmp_path))
    with pytest.raises(UserError, match="whole number"):
        records(downloads, "--max-images", "-1")
    with pytest.raises(UserError, match="is not a folder"):
        records(tmp_path / "absent", "--overwrite")
    assert contents(tmp_path) == before
    for name in ("1", "10"):
        (downloads / f"{name}.html").unlink()
    with pytest.raises(UserError, match="no usable page.*not a Daily Mail article"):
        records(downloads, "--overwrite")
    assert len(Corpus(tmp_path / "corpus")) == 2


def test_the_build_imports_no_room():
    code = "import sys, build_dm800k; print('pages' in sys.modules)"
    root = Path(build_dm800k.__file__).parent
    assert subprocess.check_output([sys.executable, "-c", code], cwd=root).strip() == b"False"


def test_this_machine_is_skipped_and_counted(tmp_path, capsys):
    with serve() as server:
        write_page(tmp_path / "in" / "a.html", map(server.url, "ab"))
        build_dm800k.main(arguments(tmp_path / "in", "corpus")[:-1])
    assert not server.requests and "--allow-private fetches it (2," in capsys.readouterr().err


@pytest.mark.slow
def test_killed_and_rerun_against_a_bad_server(tmp_path, monkeypatch, capsys):
    good = [f"good{i}" for i in range(6)]
    passing, dead = ["429-once", "500-once", "stall-once"], ["404", "html", "500", "cut", "stall"]
    downloads = tmp_path / "downloads"
    monkeypatch.setattr(build_dm800k, "Policy", QUICK)
    with serve() as server:
        write_page(downloads / "a.html", map(server.url, good + passing))
        write_page(downloads / "b.html", map(server.url, dead))
        command = [sys.executable, build_dm800k.__file__, *arguments(downloads, "killed")]
        with subprocess.Popen([*command, "--timeout", "600"], stderr=subprocess.DEVNULL) as build:
            files = [
                tmp_path / "killed.downloads" / download.file_name(server.url(n)) for n in good
            ]
            for _ in range(1200):
                if build.poll() is not None or (
                    server.stalled.is_set() and all(map(isfile, files))
                ):
                    break
                time.sleep(0.05)
            build.kill()
        assert all(map(isfile, files)) and not (tmp_path / "killed").exists()

        build_dm800k.main(arguments(downloads, "killed", "--timeout", "1"))
        assert [server.requests[name] for name in good] == [1] * len(good)
        server.requests.clear()
        build_dm800k.main(arguments(downloads, "unbroken", "--timeout", "1"))

    assert contents(tmp_path / "killed") == contents(tmp_path / "unbroken")
    whole, bare = Corpus(tmp_path / "killed")
    images = [(tmp_path / "killed" / picture.path).read_bytes() for picture in whole.pictures]
    assert images == list(map(jpeg, good + passing))
    assert [(p.path, p.url) for p in bare.pictures] == [("", server.url(name)) for name in dead]
    assert "5 of 14 image link(s) gave no image" in capsys.readouterr().err


@pytest.mark.slow
def test_a_host_that_stays_down_stops_the_build_and_a_rerun_goes_on(tmp_path, monkeypatch):
    def answer_ten(handler):
        if len(handler.server.requests) < 10:
            return answer(handler)
        return handler.answer(502, b"", {})

    answer, flags = Handler.do_GET, ["--max-images", "0", "--rate", "5000"]
    monkeypatch.setattr(build_dm800k, "Policy", QUICK)
    monkeypatch.setattr(Handler, "do_GET", answer_ten)
    with serve() as server:
        write_page(tmp_path / "in/a.html", [server.url(f"p{n}") for n in range(60)])
        with pytest.raises(UserError, match="127.0.0.1; run the same command later"):
            build_dm800k.main(arguments(tmp_path / "in", "corpus", *flags))
        assert not (tmp_path / "corpus").exists()
        build_dm800k.main(arguments(tmp_path / "in", "corpus", *flags, "--skip-down-hosts"))
        assert 10 <= sum(bool(p.path) for p in Corpus(tmp_path / "corpus")[0].pictures) < 20
        monkeypatch.setattr(Handler, "do_GET", answer)
        build_dm800k.main(arguments(tmp_path / "in", "corpus", *flags, "--overwrite"))
    assert all(picture.path for picture in Corpus(tmp_path / "corpus")[0].pictures)
    assert set(server.requests.values()) == {1}
