"""A picture editor's job: her own files go in, and the captions come home."""

import json

import pytest
from page_samples import FIRST, LAST, outline
from serving import jpeg

import caption
import pipeline.concaps
from sources.material import read_material
from support.console import UserError


@pytest.fixture
def captioned(tiny, capsys):
    def run(*words, run=None):
        run = run or tiny.concaps_run
        capsys.readouterr()
        caption.main([*map(str, words), "--run", str(run), "--json"])
        return json.loads(capsys.readouterr().out)

    return run


@pytest.fixture
def desk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos").mkdir()
    for name in ("2.jpg", "10.JPG", "._2.jpg"):
        (tmp_path / "photos" / name).write_bytes(jpeg(name))
    (tmp_path / "story.md").write_text(f"# Ferry\n\n{FIRST}\n\n{LAST}\n")
    return tmp_path


def material(desk, *names):
    documents = read_material([desk / name for name in names], {}, None)
    return [(each.article.title, outline(each.whole())) for each in documents]


@pytest.mark.parametrize(
    "names",
    [["story.md", "photos"], ["photos", "story.md"], ["story.md", "photos/2.jpg", "photos/10.JPG"]]
    + [["."], ["story.txt", "photos"]],
)
def test_a_text_with_loose_pictures(desk, names):
    if "story.txt" in names:
        (desk / "story.txt").write_text(f"Ferry\r\n{FIRST}\r\n{LAST}", encoding="utf-16")
    assert material(desk, *names) == [("Ferry", [FIRST, ("2.jpg", ""), LAST, ("10.JPG", "")])]


def test_a_picture_that_the_page_shows_is_not_loose_too(desk):
    (desk / "story.md").write_text("![The quay](photos/2.jpg)")
    assert material(desk, "story.md", "photos") == [("", [("2.jpg", "The quay"), ("10.JPG", "")])]
    assert material(desk, ".") == [("", [("2.jpg", "The quay")]), ("", [("10.JPG", "")])]


@pytest.mark.parametrize("model", ["concaps", "mssrd"])
def test_keep_leaves_her_caption_and_fills_the_rest(tiny, desk, captioned, model):
    page = f"{FIRST}\n\n![Her *own* words](photos/2.jpg)\n\n![](gone.jpg)\n\n![](photos/10.JPG)\n"
    (desk / "story.md").write_text(page)
    flags = ["--keep", "--out", "copy.md", "--report", "report.html"]
    hers, ours = captioned("story.md", *flags, run=getattr(tiny, f"{model}_run"))
    assert (hers["caption"], hers["kept"], ours["kept"]) == ("Her own words", True, False)
    assert (desk / "copy.md").read_text().startswith(page.removesuffix("](photos/10.JPG)\n"))
    assert material(desk, "copy.md")[0][1][-1] == ("10.JPG", ours["caption"])
    assert (desk / "story.md").read_text() == page


def test_keep_only_adds_and_in_the_encoding_that_was_named(desk, captioned):
    page = "Łódź\n\n![IMG_2.jpg](photos/2.jpg)"
    (desk / "story.md").write_bytes(page.encode("cp1250"))
    captioned("story.md", "--keep", "--encoding", "cp1250", "--out", "copy.md")
    assert (desk / "copy.md").read_text("cp1250").startswith(page + "\n*")


def test_loose_pictures_are_added_to_the_copy(desk, captioned):
    results = captioned("story.md", "photos", "--out", "copy.md")
    assert (desk / "copy.md").read_text().startswith((desk / "story.md").read_text())
    pictures = [("2.jpg", results[0]["caption"]), ("10.JPG", results[1]["caption"])]
    assert material(desk, "copy.md") == [("Ferry", [FIRST, LAST, *pictures])]


PAGES = {
    "a.html": '<meta charset="utf-8"><h1>Fair</h1><p>Anna Adler came to Oslo for the fair.</p>'
    '<figure><img src="la fête.jpg" alt="SECRET"><figcaption>SECRET words</figcaption></figure>',
    "a.md": "\ufeff# Fair\r\n\r\nAnna Adler came to Oslo for the fair.\r\n\r\n"
    "![SECRET words](<la fête.jpg>)\r\n",
}


@pytest.mark.parametrize("name", PAGES)
def test_a_caption_in_a_page_never_reaches_the_model(desk, captioned, monkeypatch, name):
    texts, text = [], pipeline.concaps.Inputs.text

    def watched(self, example):
        texts.append(self.tokenizer.decode(text(self, example)))
        return text(self, example)

    (desk / "la fête.jpg").write_bytes(jpeg())
    (desk / name).write_bytes(PAGES[name].encode())
    captioned(name)
    monkeypatch.setattr(pipeline.concaps.Inputs, "text", watched)
    [result] = captioned(name)
    assert result["image"].endswith("la fête.jpg") and result["caption"]
    assert set(texts) == {"<s>Fair\nAnna Adler came to Oslo for the fair.</s>"}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("story.md", "name its pictures, or their folder"),
        ("old.docx", "not a Word file"),
        ("story.md photos --out story.md --overwrite", "is your original"),
        ("story.md photos --out link.md --overwrite", "is your original"),
        ("story.md photos --out photos/b.md --overwrite", "is your original"),
        ("story.md photos --out copy.html", "a copy of one .html page"),
    ],
)
def test_mistakes_change_nothing(desk, captioned, words, message):
    (desk / "link.md").symlink_to("story.md")
    for name in ("old.docx", "photos/b.md"):
        (desk / name).write_text("old")
    before = {path: path.read_bytes() for path in desk.rglob("*.*")}
    with pytest.raises(UserError, match=message):
        captioned(*words.split())
    assert {path: path.read_bytes() for path in desk.rglob("*.*")} == before
