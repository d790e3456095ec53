import json
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from PIL import Image

import caption
import pipeline.concaps
from pipeline.examples import examples_of
from pipeline.runs import Run
from pipeline.trained import load_captioner, write
from support.console import UserError
from support.corpus import Corpus, article_record
from support.device import choose_device


@pytest.fixture
def captioned(tiny, capsys):
    def run(*files, run=None):
        run = run or tiny.concaps_run
        capsys.readouterr()
        caption.main([*map(str, files), "--run", str(run), "--json"])
        said = capsys.readouterr()
        return json.loads(said.out), said.err

    return run


@pytest.fixture
def folder(tiny, tmp_path):
    folder = tmp_path / "mes articles é"
    shutil.copytree(tiny.corpus / "images", folder / "images")
    shutil.copy(folder / "images/0000-0.jpg", folder / "la fête.jpg")
    return folder


def as_json(folder, *blocks):
    (folder / "a.json").write_text(json.dumps({"blocks": blocks}), encoding="utf-8-sig")
    return folder / "a.json"


@pytest.mark.parametrize("model", ["concaps", "mssrd"])
def test_a_json_article_gets_the_text_that_evaluation_gives(tiny, folder, captioned, model):
    run, article = getattr(tiny, f"{model}_run"), Corpus(tiny.corpus)[0]
    captioner = load_captioner(Run(run), choose_device())
    expected = write(captioner, [examples_of(article, tiny.corpus)], None)[-1]
    record = article_record(article)
    for block in record["blocks"]:
        block.pop("caption", None), block.pop("description", None)
    (folder / "a.json").write_text(json.dumps(record, indent=1))
    results, said = captioned(folder / "a.json", run=run)
    paths = [str(folder / picture.path) for picture in article.pictures]
    named = {"file": str(folder / "a.json"), "article": article.id}
    assert results == [{"image": p, "caption": text} | named for p, text in zip(paths, expected)]
    assert "only the invented world" in said and "--preset warm" in said


PAGES = {
    "a.html": '<meta charset="utf-8"><h1>Fair</h1><p>Anna Adler came to Oslo for the fair.</p>'
    '<figure><img src="la fête.jpg" alt="SECRET"><figcaption>SECRET words</figcaption></figure>',
    "a.md": "\ufeff# Fair\r\n\r\nAnna Adler came to Oslo for the fair.\r\n\r\n"
    "![SECRET words](<la fête.jpg>)\r\n",
}


@pytest.mark.parametrize("name", PAGES)
def test_a_caption_in_a_page_never_reaches_the_model(folder, captioned, monkeypatch, name):
    texts, text = [], pipeline.concaps.Inputs.text

    def watched(self, example):
        texts.append(self.tokenizer.decode(text(self, example)))
        return text(self, example)

    (folder / name).write_bytes(PAGES[name].encode())
    captioned(folder / name)
    monkeypatch.setattr(pipeline.concaps.Inputs, "text", watched)
    [result], _ = captioned(folder / name)
    assert result["image"].endswith("la fête.jpg") and result["caption"]
    assert set(texts) == {"<s>Fair\nAnna Adler came to Oslo for the fair.</s>"}


@pytest.mark.parametrize("count", [1, 60])
def test_an_article_with_no_text_and_any_number_of_pictures(folder, captioned, count):
    results, _ = captioned(as_json(folder, *[{"type": "image", "path": "la fête.jpg"}] * count))
    assert len(results) == count and all(result["caption"] for result in results)


def test_every_kind_of_image_gets_a_paragraph(tiny, folder, captioned):
    image, files = Image.open(folder / "la fête.jpg"), []
    kinds = {"L.jpg": "L", "CMYK.jpg": "CMYK", "P.gif": "P", "RGBA.png": "RGBA", "a.webp": "RGB"}
    for name, mode in (kinds | {"16.png": "I;16", "tiny.png": "RGB"}).items():
        files.append(folder / name)
        source = image.convert("L") if mode == "I;16" else image
        source.convert(mode).resize((2, 1) if name == "tiny.png" else (90, 70)).save(files[-1])
    results, _ = captioned(*files, run=tiny.mssrd_run)
    assert [result["image"] for result in results] == list(map(str, files))


def test_remote_pictures_are_fetched_only_when_asked(folder, captioned):
    requests = []

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            requests.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/images/0000-0.jpg"
        file = as_json(
            folder, {"type": "image", "url": url}, {"type": "image", "path": "la fête.jpg"}
        )
        results, said = captioned(file)
        assert len(results) == 1 and "add --fetch" in said and not requests
        results, said = captioned(file, "--fetch")
        assert len(results) == 1 and "--allow-private" in said and not requests
        results, _ = captioned(file, "--fetch", "--allow-private")
        server.shutdown()
    assert [result["image"] for result in results] == [url, str(folder / "la fête.jpg")]


@pytest.mark.parametrize(
    "name, content, message",
    [
        ("a.md", "# Title\n\nOnly words.", "has no picture"),
        ("a.json", '{"blocks": [', "write UTF-8 JSON"),
        ("a.json", "[" * 100_000, "nested too deeply"),
        (
            "a.json",
            '{"blocks": [{"type": "image", "path": "gone.jpg"}]}',
            "no picture could be read",
        ),
        ("a.jpg", "<html>", "not an image"),
    ],
    ids=range(5),
)
def test_a_file_that_cannot_be_captioned_gets_a_message(folder, captioned, name, content, message):
    (folder / name).write_text(content)
    with pytest.raises(UserError, match=message):
        captioned(folder / name)
