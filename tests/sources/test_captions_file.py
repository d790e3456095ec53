import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sources.captions_file import read_captions
from support.console import UserError

FIRST = '{"id": "a", "generated": "A café.", "references": ["The café.", "A shop."]}'
SECOND = '{"id": 2, "generated": "", "references": ["A pier."]}'
EXPECTED = (["A café.", ""], [["The café.", "A shop."], ["A pier."]])


def read(folder, content):
    path = folder / "captions.jsonl"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_captions(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", "\n \n", "\n\ufeff"])
def test_encodings_and_line_ends(tmp_path, encoding, end):
    assert read(tmp_path, f"{FIRST}{end}{SECOND}{end}".encode(encoding)) == EXPECTED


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


WORDS = st.sampled_from(["a", "12", "...", "(AP)", "café", "Zoë", "£5", "“CAFÉ”", *"’½°©Àñ–…€"])


@settings(derandomize=True)
@given(st.lists(WORDS), st.sampled_from(["utf-8", "cp1252", "utf-16-le", "utf-16-be"]))
def test_a_short_file_is_not_taken_for_another_encoding(tmp_path_factory, words, encoding):
    line = json.dumps({"generated": " ".join(words), "references": "a"}, ensure_ascii=False)
    assert read(tmp_path_factory.mktemp("captions"), line.encode(encoding))[0] == [" ".join(words)]


def test_two_encodings_in_one_file_are_named(tmp_path):
    with pytest.raises(UserError, match="line 2: not utf-8"):
        read(tmp_path, f"{FIRST}\r\n".encode() + FIRST.encode("cp1252"))


def test_an_empty_file_a_missing_one_and_a_folder(tmp_path):
    with pytest.raises(UserError, match="is empty"):
        read(tmp_path, "\n")
    for path in (tmp_path / "missing.jsonl", tmp_path):
        with pytest.raises(UserError, match="cannot read"):
            read_captions(path)
