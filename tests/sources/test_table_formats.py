"""The field's own formats and Excel in `prepare.py table`, and the faults of real tables."""

import csv
import io
import json

import openpyxl
import pytest
from building import prepared, refusal, save_image, save_json, tsv_line
from hypothesis import given, settings
from hypothesis import strategies as st

from sources import sheets
from sources.table import read_rows
from support.console import UserError

TEXTS = {"1.jpg": ["A boat , red , at a pier .", "A boat waits"], "2.jpg": ["Two gulls sit."]}
PAIRS = [(image, text) for image, texts in TEXTS.items() for text in texts]
TOKENS = "".join(f"{image}#{n}\t{text}\n" for n, (image, text) in enumerate(PAIRS))
COCO = {
    "info": {"year": 2014},
    "licenses": [{"id": 1}],
    "images": [{"id": 70 + n, "file_name": image} for n, image in enumerate(TEXTS)],
    "annotations": [{"image_id": 69 + int(image[0]), "caption": text} for image, text in PAIRS],
}
KARPATHY = [
    {"filename": image, "split": split, "sentences": [{"raw": t, "tokens": []} for t in texts]}
    for (image, texts), split in zip(TEXTS.items(), ["restval", "test"])
]
OBJECTS = [{"image": image, "caption": text} for image, text in PAIRS]


def read(folder, content, name="table.txt", **options):
    (folder / name).write_text(content, encoding="utf-8")
    return read_rows(folder / name, {}, None, **options)


def pairs(rows):
    return [(row.image, row.caption) for row in rows if row.has_picture]


def workbook(path, **rows_of):
    book = openpyxl.Workbook(write_only=True)
    for name, rows in rows_of.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    "content",
    [COCO, {"images": KARPATHY}, TEXTS, {"data": OBJECTS}]
    + [[{"image": image, "captions": texts} for image, texts in TEXTS.items()]],
    ids=["coco", "karpathy", "by name", "wrapped", "lists"],
)
def test_every_shape_of_json(tmp_path, content, indent):
    assert pairs(read(tmp_path, json.dumps(content, indent=indent))) == PAIRS


@pytest.mark.parametrize(
    "content",
    [
        TOKENS,
        TOKENS.replace("\t", " "),
        "image\tcaption\n" + TOKENS,
        TOKENS.replace("A boat waits", '"A boat waits"'),
    ],
)
def test_flickrs_tokens(tmp_path, content):
    assert pairs(read(tmp_path, content)) == PAIRS


def test_karpathys_splits_folders_and_features(tmp_path):
    name = "COCO_val2014_000000000042.jpg"
    for folder in ("val2014", "other"):
        save_image(tmp_path / folder / name)
    image = KARPATHY[0] | {"filepath": "val2014", "filename": name, "cocoid": 42, "imgid": 0}
    save_json(tmp_path / "annotations/dataset_coco.json", {"images": [image]})
    (tmp_path / "f.tsv").write_text(tsv_line("42", [[1, 2]], [[0, 0, 1, 1]]))
    flags = [tmp_path / "annotations/dataset_coco.json", "--features", tmp_path / "f.tsv"]
    for article in prepared(tmp_path / "out", "table", *flags):
        assert article.split == "train" and article.pictures[0].path == f"images/{name}"
        assert article.pictures[0].features


@pytest.mark.parametrize("text_folder", ["", "Flickr8k_text"])
def test_flickr8k_as_it_is_distributed(tmp_path, capsys, text_folder):
    (folder := tmp_path / text_folder).mkdir(exist_ok=True)
    tokens = TOKENS + "3.jpg#0\tA rope .\n4.jpg#0\tUnlisted .\n4.jpg.1#0\tA slip .\n"
    (folder / "Flickr8k.token.txt").write_text(tokens)
    for n, split in enumerate(["train", "dev", "test"], 1):
        save_image(tmp_path / f"Flicker8k_Dataset/{n}.jpg")
        (folder / f"Flickr_8k.{split}Images.txt").write_text(f"{n}.jpg\n")
    articles = prepared(tmp_path / "out", "table", folder / "Flickr8k.token.txt", "--join")
    assert [(a.split, a.pictures[0].description) for a in articles] == [
        ("train", "A boat , red , at a pier . A boat waits."),
        ("val", "Two gulls sit."),
        ("test", "A rope ."),
    ]
    said = capsys.readouterr()
    assert "in no split's list (2, such as 4.jpg)" in said.err
    assert said.out.count("Next:") == 1 and "--model mssrd" in said.out


def test_a_txt_beside_each_image(tmp_path, capsys):
    for name in ("set/1.jpg", "set/more/2.jpg", "set/bare.jpg"):
        save_image(tmp_path / name)
    assert "no image in it has a .txt" in refusal(tmp_path / "out", "table", tmp_path / "set")
    (tmp_path / "set/1.TXT").write_text("\r\n\r\n".join(TEXTS["1.jpg"]), encoding="utf-16")
    (tmp_path / "set/more/2.jpg.txt").write_text(TEXTS["2.jpg"][0])
    pictures = [a.pictures[0] for a in prepared(tmp_path / "out", "table", tmp_path / "set")]
    assert [(p.path.removeprefix("images/"), p.caption) for p in pictures] == PAIRS
    assert "bare.jpg" in capsys.readouterr().err


def test_a_cameras_suffix_is_known_and_a_skipped_file_is_named(tmp_path, capsys):
    for name in ("a.HIF", "b.CR3", "c.CR3"):
        save_image(tmp_path / "set/x.png").rename(tmp_path / "set" / name)
        (tmp_path / "set" / name).with_suffix(".txt").write_text(name)
    (article,) = prepared(tmp_path / "out", "table", tmp_path / "set")
    notices = capsys.readouterr().err
    assert article.pictures[0].path == "images/a.HIF" and "b.CR3" in notices and "c.CR3" in notices


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("metadata.jsonl", '{"file_name": "a.png", "text": "In %s."}'),
        ("metadata.csv", "file_name,caption\na.png,In %s."),
        ("a.txt", "In %s."),
    ],
)
def test_a_folder_for_each_split(tmp_path, name, content):
    held_out = "test" if name == "a.txt" else "eval"
    for folder, colour in [(held_out, "red"), ("train", "blue"), ("validation", "green")]:
        save_image(tmp_path / "set/data" / folder / "a.png", colour)
        (tmp_path / "set/data" / folder / name).write_text(content % colour)
    found = [(a.split, *a.pictures) for a in prepared(tmp_path / "out", "table", tmp_path / "set")]
    assert [(split, p.path, p.caption) for split, p in found] == [
        ("test", "images/a.png", "In red."),
        ("train", "images/2/a.png", "In blue."),
        ("val", "images/3/a.png", "In green."),
    ]
    if name != "a.txt":
        (alone,) = prepared(tmp_path / "alone", "table", tmp_path / "set/data/validation" / name)
        assert alone.split == "val"


def test_an_empty_cell_in_the_last_column_takes_no_room(tmp_path):
    book = openpyxl.Workbook()
    for number, row in enumerate([("image", "caption"), *PAIRS], 1):
        book.active.append(row)
        book.active.cell(number, 16_384).number_format = "0.0"
    book.save(tmp_path / "a.xlsx")
    (rows,) = sheets.read_workbook(tmp_path / "a.xlsx").values()
    assert [tuple(cells) for _, cells in rows[1:]] == PAIRS


def test_a_workbook_with_a_cover_sheet_a_title_and_numbers(tmp_path, monkeypatch):
    rows = [
        ["Spring, 2024"],
        [],
        [None, "Photo", "Caption"],
        [None, 1, "A boat."],
        [None, 2, "#N/A"],
    ]
    path = workbook(tmp_path / "a.xlsx", notes=[["Ask", "Oda"]], pictures=rows)
    assert pairs(read_rows(path, {}, None)) == [("1", "A boat.")]
    monkeypatch.setattr(sheets, "MAX_WORKBOOK_BYTES", 100)
    assert "unpacks to more than" in refusal(tmp_path / "out", "table", path)
    path.write_bytes(path.read_bytes()[:500])
    assert "is damaged" in refusal(tmp_path / "out", "table", path)


@pytest.mark.parametrize("value", ["#N/A", "NA", "NULL", "NaN", "nan", "None", "#REF!", "\\N", "-"])
def test_a_missing_value_is_no_text(tmp_path, value):
    rows = read(tmp_path, f"image,title,caption\n1.jpg,{value},Nan\n2.jpg,A,{value}\n")
    assert (pairs(rows), rows[0].title) == ([("1.jpg", "Nan")], "")


def test_json_from_pandas(tmp_path):
    lines = '{"image": 7.0, "caption": "A boat."}\n{"image": 8.0, "caption": NaN}'
    assert pairs(read(tmp_path, lines)) == [("7", "A boat.")]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('image,caption\n1.jpg,"We won\n2.jpg,A dog\n3.jpg,12"\n', "line 2: a quote opens"),
        ("1.jpg\tA boat\n2.jpg\tSee: photo, caption, title\n3.jpg\tA\n", "add a header row"),
        ('{"image": "1.jpg", "caption": ' + "9" * 5000 + "}", "more than 4,300 digits"),
        (json.dumps(COCO | {"annotations": [{"image_id": 70, "bbox": []}]}), "captions_"),
        (json.dumps({"images": [KARPATHY[0], {}]}), "image 2: needs"),
        (TOKENS + "a stray line\n", "line 4: not IMAGE#NUMBER"),
        ("image,caption\n1.jpg," + "a" * 10_000_001, "more than 10 million characters"),
        (json.dumps({"1.jpg": "a" * 10_000_001}), "more than 10 million characters"),
    ],
    ids=range(8),
)
def test_refusals(tmp_path, content, cause):
    with pytest.raises(UserError, match=cause):
        read(tmp_path, content)


def test_pictures_without_captions_where_none_is_needed(tmp_path):
    assert [row.image for row in read(tmp_path, "List\nimage\n1.jpg\n", need_text=False)] == [
        "1.jpg"
    ]
    (row,) = read(tmp_path, "image,text\n1.jpg,The story.\n", need_text=False)
    assert (row.text, row.description) == (("The story.",), "")


def test_an_image_outside_the_folder_is_copied_with_a_notice(tmp_path, capsys):
    rows = [{"image": str(save_image(tmp_path / "far.png")), "caption": "A boat."}]
    save_json(tmp_path / "set/a.json", rows)
    assert prepared(tmp_path / "out", "table", tmp_path / "set/a.json")[0].pictures[0].path
    assert "1 file(s) lie outside" in capsys.readouterr().err


WORDS = ["photo", "caption", "title", "credit", "url", "Zoë", "12", *",;|\"'#{[ ", ", "]
CAPTIONS = st.lists(st.sampled_from(WORDS), max_size=12).map("".join)
IMAGES = st.sampled_from(["1.jpg", "my café.PNG", "17"])


def tidy(rows):
    return [(image, " ".join(text.split())) for image, text in rows]


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    rows=st.lists(st.tuples(IMAGES, CAPTIONS.map("{} is\nhere".format)), min_size=1, max_size=5),
    delimiter=st.sampled_from(sheets.DELIMITERS),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    step=st.sampled_from([1, -1]),
)
def test_what_the_csv_module_writes_is_read(tmp_path_factory, rows, delimiter, quoting, step):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, quoting=quoting)
    writer.writerows(row[::step] for row in [("image", "caption"), *rows])
    assert pairs(read(tmp_path_factory.mktemp("csv"), text.getvalue())) == tidy(rows)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    rows=st.lists(
        st.tuples(
            IMAGES,
            st.sampled_from(['"We won', 'A 12"', "A dog", '"Hi," she said', "photo, caption, url"]),
        ),
        min_size=1,
    ),
    step=st.sampled_from([1, -1]),
)
def test_a_tsv_without_quoting_loses_no_row(tmp_path_factory, rows, step):
    text = "".join("\t".join(row[::step]) + "\n" for row in [("image", "caption"), *rows])
    assert pairs(read(tmp_path_factory.mktemp("tsv"), text)) == rows


KEYS = ["image", "caption", "images", "annotations", "image_id", "sentences", "filename", "split"]
VALUES = st.recursive(
    st.sampled_from([None, 1, 2.5, True, "", "1.jpg", "A boat.", "test"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from([*KEYS, "1.jpg", ""]), inner, max_size=4)
    ),
)
CHARACTERS = st.lists(st.sampled_from([*WORDS, "1.jpg", "#0", "\n", "\t", "\0"])).map("".join)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(VALUES.map(json.dumps) | CHARACTERS)
def test_any_file_gives_rows_or_one_line(tmp_path_factory, content):
    try:
        assert any(row.has_picture for row in read(tmp_path_factory.mktemp("any"), content))
    except UserError as error:
        assert "; " in str(error) and "\n" not in str(error)
