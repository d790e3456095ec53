"""A picture editor's job: her own files go in, and the captions come home."""

import csv
import zipfile

import openpyxl
import pytest
from serving import jpeg
from test_caption import captioned  # noqa: F401 (a fixture)
from test_page import FIRST, LAST, outline

from sources.captions_out import write_out
from sources.material import read_material
from support.console import UserError

# ruff: noqa: F811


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


def word_file(path, caption):
    """The least that Word saves: a title, a paragraph, a picture and its caption."""
    schemas = "http://schemas.openxmlformats.org"
    w = f'xmlns:w="{schemas}/wordprocessingml/2006/main"'
    r, v = f"{schemas}/officeDocument/2006/relationships", "urn:schemas-microsoft-com:vml"
    picture = (
        f'<w:pict><v:shape xmlns:v="{v}"><v:imagedata xmlns:r="{r}" r:id="i"/></v:shape></w:pict>'
    )
    runs = {"Title": "<w:t>Ferry</w:t>", "Normal": f"<w:t>{FIRST}</w:t>", "Figure": picture}
    runs["caption"] = f"<w:t>{caption}</w:t>"
    body = "".join(
        f'<w:p><w:pPr><w:pStyle w:val="{s}"/></w:pPr><w:r>{run}</w:r></w:p>'
        for s, run in runs.items()
    )
    styles = "".join(
        f'<w:style w:type="paragraph" w:styleId="{s}"><w:name w:val="{s}"/></w:style>' for s in runs
    )
    with zipfile.ZipFile(path, "w") as file:
        file.writestr("word/document.xml", f"<w:document {w}><w:body>{body}</w:body></w:document>")
        file.writestr("word/styles.xml", f"<w:styles {w}>{styles}</w:styles>")
        file.writestr("word/media/a.jpeg", jpeg())
        file.writestr(
            "word/_rels/document.xml.rels",
            f'<Relationships xmlns="{schemas}/package/2006/relationships">'
            f'<Relationship Id="i" Type="{r}/image" Target="media/a.jpeg"/></Relationships>',
        )


def test_a_folder_of_photographs(desk):
    (desk / "photos/2.txt").write_text("The quay\n")
    assert material(desk, "photos") == [("", [("2.jpg", "The quay")]), ("", [("10.JPG", "")])]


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


def test_a_word_file(desk, captioned):
    word_file(desk / "story.docx", "The quay")
    [result], _ = captioned("story.docx", "--keep")
    assert (result["image"], result["caption"]) == ("story.docx#1", "The quay")
    [(title, [text, _])] = material(desk, "story.docx")
    assert (title, text) == ("Ferry", FIRST)


def test_a_sheet_without_captions(desk, captioned):
    book = openpyxl.Workbook()
    for row in [("Photo", "Article", "Text"), ("2.jpg", "ferry", FIRST), ("10", "ferry", FIRST)]:
        book.active.append(row)
    book.save(desk / "sheet.xlsx")
    assert material(desk, "sheet.xlsx") == [("", [FIRST, ("2.jpg", ""), ("10.JPG", "")])]
    results, _ = captioned("sheet.xlsx", "photos", "--out", "out.csv")
    assert [(r["file"], r["article"]) for r in results] == [("sheet.xlsx", "ferry")] * 2
    with (desk / "out.csv").open(encoding="utf-8-sig") as file:
        assert [row["image"] for row in csv.DictReader(file)] == ["photos/2.jpg", "photos/10.JPG"]


@pytest.mark.parametrize("model", ["concaps", "mssrd"])
def test_keep_leaves_her_caption_and_fills_the_rest(tiny, desk, captioned, model):
    page = f"{FIRST}\n\n![Her *own* words](photos/2.jpg)\n\n![](gone.jpg)\n\n![](photos/10.JPG)\n"
    (desk / "story.md").write_text(page)
    flags = ["--keep", "--out", "copy.md", "--report", "report.html"]
    (hers, ours), _ = captioned("story.md", *flags, run=getattr(tiny, f"{model}_run"))
    assert (hers["caption"], hers["kept"], ours["kept"]) == ("Her own words", True, False)
    assert (desk / "copy.md").read_text().startswith(page.removesuffix("](photos/10.JPG)\n"))
    assert material(desk, "copy.md")[0][1][-1] == ("10.JPG", ours["caption"])
    assert (desk / "story.md").read_text() == page


def test_loose_pictures_are_added_to_the_copy(desk, captioned):
    results, _ = captioned("story.md", "photos", "--out", "copy.md")
    assert (desk / "copy.md").read_text().startswith((desk / "story.md").read_text())
    pictures = [("2.jpg", results[0]["caption"]), ("10.JPG", results[1]["caption"])]
    assert material(desk, "copy.md") == [("Ferry", [FIRST, LAST, *pictures])]


def test_candidates_widen_the_beam(desk, captioned):
    [result], _ = captioned("photos/2.jpg", "--candidates", "7", "--decode", "beam", "--beam", "2")
    texts, scores = zip(*((each["caption"], each["score"]) for each in result["candidates"]))
    assert texts[0] == result["caption"] and 2 < len(set(texts)) == len(texts) <= 7
    assert list(scores) == sorted(scores, reverse=True)


def test_a_caption_stays_text_in_a_spreadsheet(desk):
    texts = ["=1+1", "+1", "-1", "@A1", "\t=1+1", "a\0b"]
    records = [(None, {"caption": t, "candidates": [{"caption": t, "score": -1.5}]}) for t in texts]
    write_out(desk / "a.csv", [], records), write_out(desk / "a.xlsx", [], records)
    expected = [*texts[:4], "=1+1", "a b"]
    _, *rows = csv.reader((desk / "a.csv").read_text("utf-8-sig").splitlines())
    assert rows == [["'" * (t != "a b") + t] * 2 + ["-1.5"] for t in expected]
    _, *rows = openpyxl.load_workbook(desk / "a.xlsx").active.rows
    assert [[cell.value for cell in row] for row in rows] == [[t, t, -1.5] for t in expected]
    assert {row[0].data_type for row in rows} == {"s"}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("story.md", "name its pictures, or their folder"),
        ("empty", "holds no picture"),
        ("old.doc", "save it as .docx"),
        ("old.docx", "not a Word file"),
        ("story.md photos --out story.md --overwrite", "is your original"),
        ("story.md photos --out link.md --overwrite", "is your original"),
        ("photos --out old.csv", "add --overwrite"),
        ("story.md photos --out copy.html", "a copy of one .html page"),
        ("photos --out copy.pdf", "end --out in"),
        ("photos --out gone/a.csv", "can be written"),
        ("photos --candidates 2 --decode greedy", "one caption only"),
        ("photos --candidates 99999", "50 at most"),
    ],
)
def test_mistakes_change_nothing(desk, captioned, words, message):
    (desk / "empty").mkdir()
    (desk / "link.md").symlink_to("story.md")
    for name in ("old.doc", "old.docx", "old.csv"):
        (desk / name).write_text("old")
    before = {path: path.read_bytes() for path in desk.glob("*.*")}
    with pytest.raises(UserError, match=message):
        captioned(*words.split())
    assert {path: path.read_bytes() for path in desk.glob("*.*")} == before
