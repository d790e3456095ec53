import csv
import json
import re
import shutil
from pathlib import Path

import openpyxl
import pytest
from openpyxl.utils.escape import unescape
from serving import jpeg, serve

import caption
from pipeline.examples import examples_of
from pipeline.runs import Run
from pipeline.trained import load_captioner
from sources.captions_out import write_out
from sources.material import read_material
from support import rooms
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
    expected = [r["generated"] for r in captioner.write([examples_of(article, tiny.corpus)])]
    record = article_record(article)
    for block in record["blocks"]:
        block.pop("caption", None), block.pop("description", None)
    (folder / "a.json").write_text(json.dumps(record, indent=1))
    results, said = captioned(folder / "a.json", run=run)
    paths = [str(folder / picture.path) for picture in article.pictures]
    named = {"file": str(folder / "a.json"), "article": article.id}
    assert results == [{"image": p, "caption": text} | named for p, text in zip(paths, expected)]
    assert "only the invented world" in said and "leave out --run" in said


@pytest.mark.parametrize("count", [1, 60])
def test_an_article_with_no_text_and_any_number_of_pictures(folder, captioned, count):
    results, _ = captioned(as_json(folder, *[{"type": "image", "path": "la fête.jpg"}] * count))
    assert len(results) == count and all(result["caption"] for result in results)


def test_remote_pictures_are_fetched_only_when_asked(folder, captioned):
    with serve() as server:
        url, requests = server.url("quay"), server.requests
        file = as_json(
            folder, {"type": "image", "url": url}, {"type": "image", "path": "la fête.jpg"}
        )
        results, said = captioned(file)
        assert len(results) == 1 and "add --fetch" in said and not requests
        results, said = captioned(file, "--fetch")
        assert len(results) == 1 and "--allow-private" in said and not requests
        results, _ = captioned(file, "--fetch", "--allow-private")
    assert [result["image"] for result in results] == [url, str(folder / "la fête.jpg")]


@pytest.mark.parametrize(
    "name, content, message",
    [
        ("a.txt", "Title\n\nOnly words.", "has no picture"),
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


@pytest.fixture
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos").mkdir()
    for name in ("2.jpg", "10.JPG", "._2.jpg"):
        (tmp_path / "photos" / name).write_bytes(jpeg(name))
    return tmp_path / "photos"


def own_captions(*files):
    pictures = (p for document in read_material(files, {}, None) for p in document.whole().pictures)
    return [(Path(picture.path).name, picture.caption) for picture in pictures]


def test_a_folder_names_each_file_that_it_passes_over(photos, capsys):
    (photos / "2.txt").write_text("The quay\n")
    passed = ["3.cr3", "notes.pdf", "one.txt", "two.txt"]
    for name in passed:
        (photos / name).write_text("Some words.")
    assert own_captions(photos) == [("2.jpg", "The quay"), ("10.JPG", "")]
    assert sorted(re.findall(r"photos.(\w*\.\w+)", capsys.readouterr().err)) == passed


@pytest.mark.parametrize("delimiter", ",;\t")
def test_a_txt_with_columns_is_a_table(photos, delimiter):
    table = "image,caption\n2.jpg,The quay\n10.JPG,A mast\n"
    (photos / "captions.txt").write_text(table.replace(",", delimiter))
    expected = [("2.jpg", "The quay"), ("10.JPG", "A mast")]
    assert own_captions(photos / "captions.txt") == own_captions(photos) == expected


def test_only_a_page_needs_the_room_for_pages(photos, monkeypatch, capsys):
    monkeypatch.setattr(rooms, "ROOT", photos)  # which has no rooms
    (photos / "a.md").write_text("![The quay](2.jpg)")
    (photos / "story.txt").write_text("The ferry left at dawn, with a piano.")
    assert own_captions(photos) == [("2.jpg", ""), ("10.JPG", "")]
    assert "restore pages/" in capsys.readouterr().err
    with pytest.raises(UserError, match="reading a page needs pages/page.py"):
        own_captions(photos / "a.md")


def test_a_sheet_without_captions(photos, captioned):
    book = openpyxl.Workbook()
    for row in [("Photo", "Article", "Text"), ("2.jpg", "ferry", "Dawn."), ("10", "ferry", "")]:
        book.active.append(row)
    book.save("sheet.xlsx")
    results, _ = captioned("sheet.xlsx", "photos", "--out", "out.csv")
    assert [(r["file"], r["article"]) for r in results] == [("sheet.xlsx", "ferry")] * 2
    with Path("out.csv").open(encoding="utf-8-sig") as file:
        assert [row["image"] for row in csv.DictReader(file)] == ["photos/2.jpg", "photos/10.JPG"]


@pytest.mark.parametrize("name", ["photos/out.csv", "photos/out.xlsx"])
def test_our_own_sheet_in_the_folder_can_be_written_again(tiny, photos, captioned, name):
    captioned("photos", "--out", name, "--each-stage", run=tiny.mssrd_run)
    first = Path(name).read_bytes()
    captioned("photos", "--out", name, "--overwrite")
    assert Path(name).read_bytes() != first


def test_a_sheet_keeps_paths_and_text_and_has_no_formula(tmp_path):
    plain = ["10.15\u202fam.png", "می\u200cرود", " a\tb\r\nc ", "a\x1bb", "a_x0041_"]
    formulas = ["=1+1", "+1", "-1.jpg", "@A1", "\t=1+1"]
    records = [(None, {"image": text, "caption": text}) for text in plain + formulas]
    write_out(tmp_path / "a.csv", [], records), write_out(tmp_path / "a.xlsx", [], records)
    with (tmp_path / "a.csv").open(encoding="utf-8-sig", newline="") as file:
        _, *rows = csv.reader(file)
    assert rows == [[t, t] for t in plain] + [[f"./{t}", f"'{t}"] for t in formulas]
    _, *rows = openpyxl.load_workbook(tmp_path / "a.xlsx").active.rows
    assert [unescape(row[1].value) for row in rows] == plain + formulas
    assert {cell.data_type for row in rows for cell in row} == {"s"}


def test_candidates_widen_the_beam(photos, captioned):
    [result], _ = captioned("photos/2.jpg", "--candidates", "7", "--decode", "beam", "--beam", "2")
    texts, scores = zip(*((each["caption"], each["score"]) for each in result["candidates"]))
    assert texts[0] == result["caption"] and 2 < len(set(texts)) == len(texts) <= 7
    assert list(scores) == sorted(scores, reverse=True)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("empty", "holds no picture"),
        ("old.doc", "save it as .docx"),
        ("photos --out old.csv", "add --overwrite"),
        (". --out old.csv --overwrite", "is your original"),
        ("photos --out copy.pdf", "end --out in"),
        ("photos --out gone/a.csv", "can be written"),
        ("photos --candidates 2 --decode greedy", "one caption only"),
        ("photos --candidates 99999", "50 at most"),
    ],
)
def test_a_mistake_changes_no_file(photos, captioned, words, message):
    Path("empty").mkdir()
    for name in ("old.doc", "old.csv"):
        Path(name).write_text("old")
    with pytest.raises(UserError, match=message):
        captioned(*words.split())
    assert [path.read_text() for path in Path().glob("*.*")] == ["old", "old"]
