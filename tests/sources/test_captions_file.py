import json

import pytest
from building import save_json
from hypothesis import given
from hypothesis import strategies as st

from sources.captions_file import read_captions, read_drafts, read_placed
from sources.files import read_text
from support.console import UserError

FIRST = '{"id": "a", "generated": "A café.", "references": ["The café.", "A shop."]}'
SECOND = '{"id": 2, "generated": "", "references": ["A pier."]}'
EXPECTED = (["A café.", ""], [["The café.", "A shop."], ["A pier."]])


def read(folder, content):
    path = folder / "captions.jsonl"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_captions(path)


def test_joined_files_from_windows(tmp_path):
    assert read(tmp_path, f"{FIRST}\r\n \r\n\ufeff{SECOND}".encode("utf-16")) == EXPECTED


def test_ids_and_other_keys_are_optional_and_one_reference_needs_no_list(tmp_path):
    line = '{"generated": "A dog.", "references": "A cat.", "image": "1.jpg"}\n'
    assert read(tmp_path, line * 2) == (["A dog."] * 2, [["A cat."]] * 2)


@given(st.text() | st.text(alphabet="a\r\n\x85\u2028\u2029"))
def test_any_caption_is_read_unchanged(tmp_path_factory, text):
    line = json.dumps({"generated": text, "references": ["a" + text]}, ensure_ascii=False)
    assert read(tmp_path_factory.mktemp("captions"), line) == ([text], [["a" + text]])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (SECOND[:-1], "not valid JSON"),
        (f"[{SECOND}]", "not a JSON object"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
        (FIRST, "line 1 has the id 'a' too"),
        ('{"caption": "x", "references": ["y"]}', 'no "generated"'),
        ('{"generated": "x"}', 'no "references"'),
        ('{"generated": null, "references": ["y"]}', '"generated" is not a string'),
        ('{"generated": "x", "references": [["y"]]}', "not a list of strings"),
        ('{"generated": "x", "references": []}', "reference is missing"),
        ('{"generated": "x", "references": ["y", " ... "]}', "has no words"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, cause):
    with pytest.raises(UserError, match=f"line 3: .*{cause}.*; ") as caught:
        read(tmp_path, f"{FIRST}\n\n{line}\n")
    assert "\n" not in str(caught.value)


def test_a_given_encoding_is_obeyed(tmp_path):
    path = tmp_path / "captions.jsonl"
    path.write_bytes(FIRST.replace("A café", "Łódź").encode("cp1250"))
    assert read_captions(path, None, "cp1250")[0] == ["Łódź."]
    assert read_placed(path, "cp1250")["a"][1] == read_drafts(path, "cp1250")["a"][0] == "Łódź."
    with pytest.raises(UserError, match="line 1: not utf-8"):
        read_captions(path, None, "utf-8")


def test_a_guess_offers_no_flag_where_none_applies(tmp_path, capsys):
    read(tmp_path, FIRST.encode("cp1252"))
    assert "A café." in read_text(tmp_path / "captions.jsonl")
    with_flag, without = capsys.readouterr().err.splitlines()
    assert "--encoding" in with_flag and "guessing cp1252" in without and "--" not in without


def references_of(folder, annotations, name):
    save_json(folder / "notes.json", annotations)
    save_json(folder / "results.json", [{"image_id": name, "caption": "A dog."}])
    return read_captions(folder / "results.json", folder / "notes.json")[1]


KARPATHY = {
    "images": [
        {"filename": f"{n + 1}.tif", "imgid": n, "split": "test", "sentences": [f"File {n + 1}"]}
        for n in range(2)
    ]
}
COCO = {
    "images": [{"id": n, "file_name": f"{n + 1}.tif"} for n in range(2)],
    "annotations": [{"image_id": n, "caption": f"File {n + 1}"} for n in range(2)],
}
ROWS = [{"image_id": n, "file_name": f"{n + 1}.tif", "caption": f"File {n + 1}"} for n in range(2)]
FOLDERS = {"a/1.tif": "File 1", "b/1.tif": "File 2"}


@pytest.mark.parametrize(
    ("annotations", "name"),
    [(KARPATHY, 0), (KARPATHY, "1.tif"), (COCO, 0), (ROWS, 0), (FOLDERS, "a/1.tif")],
)
def test_an_id_that_fits_one_image(tmp_path, annotations, name):
    assert references_of(tmp_path, annotations, name) == [["File 1"]]


@pytest.mark.parametrize(
    ("annotations", "name"), [(KARPATHY, 1), (ROWS, 1), (COCO, "1"), (FOLDERS, "1.tif")]
)
def test_an_id_that_fits_two_images_is_refused(tmp_path, annotations, name):
    with pytest.raises(UserError, match="ambiguous.*whole path"):
        references_of(tmp_path, annotations, name)


def test_an_empty_file_a_missing_one_and_a_folder(tmp_path):
    with pytest.raises(UserError, match="is empty"):
        read(tmp_path, "\n")
    for path in (tmp_path / "missing.jsonl", tmp_path):
        with pytest.raises(UserError, match="cannot read"):
            read_captions(path)
