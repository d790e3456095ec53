import csv
import io
import json
import tarfile
import unicodedata
from pathlib import Path

import pytest
from building import prepared, refusal, save_image

from sources import files
from support.corpus import Article, Picture

ROWS = [
    ["image", "split", "description"],
    ["photos/café 1.png", "train", 'A "red" boat, a pier; Oda’s net.'],
    ["photos/2.png", "test", "Two gulls."],
]
EXPECTED = [
    Article(image, split, "", (Picture(f"images/{Path(image).name}", description=text),))
    for image, split, text in ROWS[1:]
]


def as_csv(rows=ROWS, delimiter=",", end="\n", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator=end, **options).writerows(rows)
    return text.getvalue()


CLEAN = as_csv()
RECORDS = [dict(zip(ROWS[0], row)) for row in ROWS[1:]]
JSON_LINES = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)
SAVED = {
    "clean": CLEAN,
    "bom": CLEAN.encode("utf-8-sig"),
    "crlf": as_csv(end="\r\n"),
    "cr": as_csv(end="\r"),
    "semicolons": as_csv(delimiter=";"),
    "separator hint": "sep=;\n" + as_csv(delimiter=";"),
    "tabs": as_csv(delimiter="\t"),
    "all quoted": as_csv(quoting=csv.QUOTE_ALL),
    "utf-16": as_csv(delimiter="\t", end="\r\n").encode("utf-16"),
    "utf-16 without a bom": CLEAN.encode("utf-16-le"),
    "windows-1252": as_csv(delimiter=";").encode("cp1252"),
    "header case": as_csv([["Image Path", " SPLIT ", "Description"], *ROWS[1:]]),
    "title row": "Harbour pictures, spring 2024\n\n" + CLEAN,
    "padded title row": as_csv([["Images", "", ""], *ROWS]),
    "empty rows": as_csv([[], ROWS[0], ["", "", ""], ROWS[1], [], ROWS[2], ["", " ", ""]]),
    "backslashes": CLEAN.replace("/", "\\"),
    "column order": as_csv([row[::-1] for row in ROWS]),
    "index column": as_csv([[n or "", *row] for n, row in enumerate(ROWS)]),
    "trailing delimiter": as_csv([[*row, ""] for row in ROWS]),
    "joined tables": as_csv([*ROWS[:2], ROWS[0], ROWS[2]]),
    "line break in a cell": CLEAN.replace("boat, a", "boat,\r\na"),
    "split names": CLEAN.replace("train", "Training").replace("test", "TEST"),
    "json lines": JSON_LINES,
    "json lines from windows": JSON_LINES.replace("\n", "\r\n\r\n").encode("utf-16"),
    "json list": json.dumps(RECORDS, indent=2),
}


@pytest.fixture
def table(tmp_path):
    """Saves a table beside its images; gives the arguments of `prepared` and `refusal`."""
    for (image, _, _), colour in zip(ROWS[1:], ["red", "blue"]):
        save_image(tmp_path / image, colour)

    def save(content):
        path = tmp_path / "my table.txt"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / "out", "table", path

    return save


@pytest.mark.parametrize("way", SAVED)
def test_every_way_of_saving_gives_the_same_corpus(tmp_path, table, way):
    assert prepared(*table(SAVED[way])) == EXPECTED
    assert (tmp_path / "out/images/2.png").read_bytes() == (tmp_path / "photos/2.png").read_bytes()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "has no rows"),
        (as_csv(ROWS[:1]), "has no rows"),
        (as_csv(ROWS[1:]), "add a header row"),
        (CLEAN.replace("description", "words"), "--description-column"),
        ("image,caption\n2.png,\n", "has both an image and its text"),
        (CLEAN.replace("split", "Image"), "two columns named"),
        (CLEAN.replace("Two gulls", "Two, gulls"), "line 3: more cells than the 3 headers"),
        (CLEAN.replace("Two gulls", '"Two gulls'), "line 3: unexpected end"),
        (CLEAN.replace("test", "holdout"), "line 3: the split is 'holdout'"),
        (CLEAN.replace(".png", ".jpg"), "no usable image"),
        (b"PK\x03\x04", "is a workbook"),
        (tarfile.TarInfo("1.jpg").tobuf(), "unpack"),
        (bytes(range(256)), "not a text file"),
        (JSON_LINES[:-3], "line 2: not valid JSON"),
        (JSON_LINES + "3", "line 3: not a JSON object"),
        ('{"image": "2.png", "caption": ["a", "b"]}', "not one string"),
        pytest.param('{"a":' * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_a_table_that_cannot_be_read_names_the_cause(table, content, cause):
    assert cause in refusal(*table(content))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--caption-column", "words"], "correct --caption-column"),
        (["--encoding", "klingon"], "not an encoding"),
        (["--images", "nowhere"], "not a folder"),
    ],
)
def test_a_wrong_flag(table, flags, cause):
    assert cause in refusal(*table(CLEAN), *flags)


def test_the_size_limit(table, monkeypatch):
    monkeypatch.setattr(files, "MAX_TEXT_BYTES", 10)
    assert "larger than" in refusal(*table(CLEAN))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("A “IRMÃ” chega de manhã.", "cp1252"), ("It’s £5", "cp1252"), ("Две чайки.", "cp1251")]
    + [("Две чайки.", "utf-16"), ("ÀÉÎ at 20°C ❤️", "utf-8"), ("×÷±§¶", "utf-8")]
    + [("Το πλοίο φεύγει.", "cp1253"), ("港のフェリーが出発する。", "cp932")],
)
def test_a_guessed_encoding_is_right_and_named(table, capsys, text, encoding):
    (article,) = prepared(*table(f"image,caption\n2.png,{text}\n".encode(encoding)))
    assert article.pictures[0].caption == text
    assert (f"guessing {encoding}" in capsys.readouterr().err) == encoding.startswith("cp")


def test_one_file_name_in_many_folders(tmp_path):
    for n in range(3000):
        (tmp_path / f"{n}").mkdir()
        (tmp_path / f"{n}/a.jpg").touch()
    folder = files.ImageFolder(None, tmp_path)
    for n in range(3000):
        assert folder.find(tmp_path, f"C:/set/{n}/A.JPG") == tmp_path / f"{n}/a.jpg"


def test_named_columns_and_encoding(table):
    content = "Снимок;Текст\n2.png;Две чайки.\n".encode("cp1251")
    flags = ["--encoding", "cp1251", "--image-column", "снимок", "--caption-column", "Текст"]
    assert prepared(*table(content), *flags)[0].blocks == (Picture("images/2.png", "Две чайки."),)


def test_a_tsv_need_not_quote(table):
    (article,) = prepared(*table('image\tcaption\n2.png\t"Gulls," she said.\n'))
    assert article.pictures[0].caption == '"Gulls," she said.'


def test_rows_of_one_article_are_joined_in_order(table):
    rows = [
        ["article_id", "headline", "text", "image", "caption", "split"],
        ["a", "Harbour", "One.\nTwo.", "café 1.png", "A boat.", "val"],
        ["b", "No picture", "Alone.", "", "", ""],
        ["a", "", "Two.\nThree.", "2.png", "Gulls.", ""],
    ]
    boat, gulls = Picture("images/café 1.png", "A boat."), Picture("images/2.png", "Gulls.")
    expected = Article("a", "val", "Harbour", ("One.", "Two.", boat, "Three.", gulls))
    assert prepared(*table(as_csv(rows))) == [expected]


def test_texts_of_one_image_share_a_split(table):
    articles = prepared(*table("image,text\n" + "".join(f"2.png,Text {n}.\n" for n in range(30))))
    assert [a.pictures[0].description for a in articles] == [f"Text {n}." for n in range(30)]
    assert len({article.split for article in articles}) == 1


@pytest.mark.parametrize(
    "name",
    ["café 1", "PHOTOS/Café 1.PNG", "C:\\Users\\oda\\photos\\café 1.png"]
    + [unicodedata.normalize("NFD", "photos/café 1.png")],
)
def test_an_image_is_found_as_other_systems_name_it(table, name):
    (article,) = prepared(*table(f"image,caption\n{name},A boat.\n"))
    assert unicodedata.normalize("NFC", article.pictures[0].path).lower() == "images/café 1.png"


def test_unusable_images_are_counted_by_reason(tmp_path, table, capsys):
    save_image(tmp_path / "other/2.png", "green")
    (tmp_path / "page.jpg").write_text("<html>")
    names = ["photos/2.png", "other/2.png", "2.png", "page.jpg", "gone.jpg", "x" * 999]
    articles = prepared(*table("image,caption\n" + "".join(f"{n},Text.\n" for n in names)))
    assert [a.pictures[0].path for a in articles] == ["images/2.png", "images/2/2.png", *[""] * 4]
    notices = capsys.readouterr().err
    for reason in (
        "several files have that name (1,",
        "not an image (1,",
        "gone.jpg, xxx",
    ):
        assert reason in notices


def test_a_corpus_below_the_table_is_not_taken_for_its_images(tmp_path, table, monkeypatch):
    monkeypatch.chdir(tmp_path)
    out, kind, path = table("image,caption\nphotos/café 1.png,A.\ncafé 1.png,B.\n2.png,C.\n")
    first = prepared(out, kind, path.name)
    assert all(article.pictures[0].path for article in first)
    assert prepared(out, kind, path.name, "--overwrite") == first
