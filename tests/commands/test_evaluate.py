import io
import json
import shutil

import pytest
import torch

import evaluate
from metrics import quick_cider
from pipeline import evaluation
from pipeline.examples import examples_of, shuffled
from pipeline.runs import Run
from pipeline.trained import load_captioner
from report.results import samples
from support import java
from support.console import UserError, run_command
from support.corpus import Corpus

SCORES = {"bleu1", "bleu2", "bleu3", "bleu4", "meteor", "rouge", "cider", "images", "protocol"}


@pytest.fixture(autouse=True)
def no_meteor(monkeypatch):
    """METEOR takes long to start, and has its own tests."""

    def missing(*_):
        raise java.JavaError("left out of this test")

    monkeypatch.setattr(java, "meteor", missing)


@pytest.fixture
def scored(capsys):
    def run(*flags):
        capsys.readouterr()
        evaluate.main([*map(str, flags), "--json"])
        return json.loads(capsys.readouterr().out)

    return run


def saved(folder):
    return [json.loads(line) for line in (folder / "captions.jsonl").read_text().splitlines()]


def test_a_moved_run_is_scored_and_its_captions_are_saved(tiny, tmp_path, scored):
    run = shutil.copytree(tiny.concaps_run, tmp_path / "moved here")
    result, records = scored("--run", run), saved(run / "test")
    assert SCORES | {"ne_precision", "ne_recall"} < result.keys()
    assert (result["decode"], result["protocol"], result["synthetic"]) == (
        "two-level",
        "news",
        True,
    )
    assert result == json.loads((run / "test/metrics.json").read_text())
    pictures = [p for a in Corpus(tiny.corpus) if a.split == "test" for p in a.pictures]
    assert [record["references"] for record in records] == [[p.caption] for p in pictures]
    generated = [record["generated"] for record in records]
    assert result["cider"] == quick_cider(generated, [[p.caption] for p in pictures], "news") > 0

    file = run / "test/captions.jsonl"
    again = scored("--captions", file, "--protocol", "news", "--ner", tiny.tagger)
    assert all(again[key] == result[key] for key in SCORES | {"ne_precision"})


def test_out_takes_the_results_and_the_report_and_leaves_the_run_alone(tiny, tmp_path, scored):
    run = shutil.copytree(tiny.concaps_run, tmp_path / "run", ignore=shutil.ignore_patterns("test"))
    before, mine = set(run.rglob("*")), tmp_path / "a/mine"
    for out, files, flags in (
        (mine, {"captions.jsonl", "report.html"}, ["--run", run]),
        (tmp_path / "file", set(), ["--captions", mine / "captions.jsonl", "--protocol", "coco"]),
    ):
        assert scored(*flags, "--out", out) == json.loads((out / "metrics.json").read_text())
        assert {file.name for file in out.glob("[!.]*")} == files | {"metrics.json"}
    assert set(run.rglob("*")) == before
    with pytest.raises(UserError, match="not a folder that can be written"):
        scored("--run", run, "--out", run / "best.pt")


def test_two_level_decoding_without_its_scores_is_plain_beam_search(tiny, tmp_path, scored):
    def captions(*flags):
        out = tmp_path / str(flags)
        scored("--run", tiny.concaps_run, "--split", "train", "--out", out, *flags)
        return [record["generated"] for record in saved(out)]

    beam = captions("--decode", "beam")
    assert captions("--vertical-weight", 0, "--horizontal-weight", 0) == beam
    assert captions("--vertical-weight", 1000) != beam
    assert captions("--decode", "greedy") == captions("--beam", 1)


@pytest.mark.slow
def test_plain_beam_search_gets_a_row_with_its_own_scores(tiny, scored, capsys):
    flags = ("--run", tiny.concaps_run, "--split", "train", "--vertical-weight", 1000)
    both, plain = scored(*flags), scored(*flags, "--decode", "beam")
    assert both["plain_beam"] == {key: plain[key] for key in both["plain_beam"]}
    assert "agreement" in both["plain_beam"] and both["cider"] != plain["cider"]
    evaluate.main(list(map(str, flags)))
    assert "\nplain beam " in (out := capsys.readouterr().out) and "\ntwo-level " in out


def test_a_kept_caption_is_fixed_and_sways_its_neighbours(tiny):
    captioner = load_captioner(Run(tiny.concaps_run), torch.device("cpu"), horizontal_weight=1e4)
    articles = [examples_of(article, tiny.corpus) for article in Corpus(tiny.corpus)]

    def ranked(kept):
        records = captioner.write(articles, kept)
        assert all(each["generated"] == each["candidates"][0]["caption"] for each in records)
        return [[tuple(found.values()) for found in each["candidates"]] for each in records]

    own = ["" if n else "Zoë Ödön in Oslo." for article in articles for n in range(len(article))]
    free, held = ranked(()), ranked(own)
    assert all(each == [(text, 0)] for each, text in zip(held, own) if text)
    others = [(a, b) for a, b, text in zip(free, held, own) if not text]
    assert all(dict(a) == dict(b) for a, b in others) and any(a[0] != b[0] for a, b in others)


def test_a_mended_article_is_shown_first_and_a_spoiled_one_is_not_called_so():
    def record(article, beam, generated):
        texts = {"beam": beam, "generated": generated, "references": ["Ann sails"]}
        return {"article": article, "title": ""} | texts

    spoiled, mended = record("a", "Ann sails", "Bob sails"), record("b", "Bob sails", "Ann sails")
    assert samples([spoiled, mended], 1).startswith("[b], which the second level mended")
    assert "plain beam Bob sails\n  two-level  Ann sails" in samples([spoiled, mended], 1)
    assert "mended" not in samples([spoiled], 1)


def test_mssrd_gets_a_row_for_each_stage(tiny, scored, capsys):
    result = scored("--run", tiny.mssrd_run)
    assert result["protocol"].startswith("coco") and len(result["stages"]) == 3
    assert all(result["stages"][-1][key] == result[key] for key in SCORES)
    evaluate.main(["--run", str(tiny.mssrd_run)])
    out = capsys.readouterr().out
    assert "(synthetic)" in out and "reference" in out and "\nstage 2 " in out


def test_shuffling_moves_every_picture_or_text_and_nothing_else(tiny):
    articles = [examples_of(article, tiny.corpus) for article in Corpus(tiny.corpus)]
    for what in ("pictures", "texts"):
        for old, new in zip(sum(articles, []), sum(shuffled(articles, what), []), strict=True):
            assert (old.picture == new.picture) == (what == "texts")
            assert (old.id == new.id) == (what == "pictures")


def test_captions_are_saved_before_scoring_starts(tiny, tmp_path, monkeypatch):
    run = shutil.copytree(tiny.concaps_run, tmp_path / "run", ignore=shutil.ignore_patterns("val"))
    monkeypatch.setattr(evaluation, "score_systems", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        evaluate.main(["--run", str(run), "--split", "val"])
    assert saved(run / "val")


def test_a_letter_that_the_terminal_lacks_is_escaped(monkeypatch):
    monkeypatch.setattr("sys.stdout", out := io.TextIOWrapper(io.BytesIO(), "ascii"))
    run_command(lambda: print("Zoë", end="", flush=True))
    assert out.buffer.getvalue() == rb"Zo\xeb"


def test_mistakes_are_named(tiny, tmp_path, monkeypatch):
    def refusal(*flags):
        with pytest.raises(UserError) as error:
            evaluate.main(list(map(str, flags)))
        return str(error.value)

    monkeypatch.chdir(tmp_path)
    assert "no trained run in runs/ yet; make one with python train.py" in refusal()
    assert "has no best.pt" in refusal("--run", tmp_path)
    assert "needs --protocol" in refusal("--captions", "a.jsonl")
    assert "--beam has no meaning with --baseline" in refusal("--baseline", "lead", "--beam", 2)
    assert "decodes greedily" in refusal("--run", tiny.mssrd_run, "--decode", "beam")
    with pytest.raises(UserError, match=r"best\.pt is missing"):
        Run(tmp_path).load("best.pt")
    for content in (b"", b"text", (tiny.concaps_run / "best.pt").read_bytes()[:5000]):
        (tmp_path / "best.pt").write_bytes(content)
        assert "is damaged" in refusal("--run", tmp_path)
    torch.save({"format": 99}, tmp_path / "best.pt")
    assert "format 99" in refusal("--run", tmp_path)


def test_a_shortest_length_is_kept_to(tiny):
    articles = [examples_of(article, tiny.corpus) for article in Corpus(tiny.corpus)][:2]
    captioner = load_captioner(Run(tiny.concaps_run), torch.device("cpu"), min_tokens=23)
    tokens = captioner.search(articles)[1].tokens
    assert (tokens == captioner.vocabulary.tokens.end).int().argmax(2).min() >= 23


def test_results_replace_only_our_own_of_the_same_settings(tiny, tmp_path, scored):
    def held(folder):
        return {file.name: file.read_bytes() for file in folder.iterdir()}

    run = shutil.copytree(tiny.concaps_run, tmp_path / "run", ignore=lambda *_: ["test", "val"])
    for _ in range(2):
        scored("--run", run)
    before = held(run / "test")
    scored("--run", run, "--decode", "greedy")
    with pytest.raises(UserError, match="results of other settings"):
        scored("--run", run, "--decode", "greedy", "--out", run / "test")
    assert held(run / "test") == before and saved(run / "test-greedy")
    assert not (run / "test-2").exists()

    for name in ("report.html", "captions.jsonl", "metrics.json"):
        (out := tmp_path / f"with {name}").mkdir()
        (out / name).write_text("mine")
        with pytest.raises(UserError, match=f"{name} was not written by this command"):
            scored("--captions", run / "test/captions.jsonl", "--protocol", "coco", "--out", out)
        assert held(out) == {name: b"mine"}

    (run / "test/captions.jsonl").write_text("my corrections")
    scored("--run", run)
    assert (run / "test/captions.jsonl").read_text() == "my corrections" and saved(run / "test-2")
