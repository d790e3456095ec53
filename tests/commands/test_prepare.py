import shlex
import subprocess
import sys

import pytest
from building import prepared, refusal, save_image

import prepare
from sources import openstax
from support.console import UserError
from support.corpus import Corpus


@pytest.fixture
def table(tmp_path):
    save_image(tmp_path / "1.png")
    (tmp_path / "a.csv").write_text("image,split,caption\n1.png,train,A boat.\n2.png,val,Gulls.\n")
    return tmp_path / "a.csv"


def run(folder, *arguments):
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_the_command_writes_to_corpora_and_never_twice_unasked(tmp_path, table):
    first, second = (run(tmp_path, prepare.__file__, "table", table.name) for _ in range(2))
    assert (first.returncode, len(Corpus(tmp_path / "corpora/table"))) == (0, 2)
    assert (second.returncode, second.stdout) == (1, "")
    (line,) = second.stderr.splitlines()
    assert line.startswith("error: ") and "--overwrite" in line


def test_help_lists_the_sources_and_imports_none(tmp_path):
    done = run(tmp_path, "-X", "importtime", prepare.__file__, "--help")
    assert "{toy,toy-shop,openstax,goodnews,nytimes,stanford,table,pages}" in done.stdout
    assert "torch" not in done.stderr and "sources" not in done.stderr.split()


def test_the_summary_counts_warns_and_names_the_next_command(tmp_path, table, capsys):
    out = tmp_path / "my corpus"
    prepared(out, "table", table)
    printed = capsys.readouterr()
    assert printed.out.splitlines() == [
        f"Wrote {out}: 2 articles, 2 pictures (1 train, 1 val, 0 test).",
        "1 picture(s) have no image file; training skips them.",
        f"Next: python train.py --model concaps --data {shlex.quote(str(out))}",
    ]
    assert "Warning: no picture is in test." in printed.err


def test_an_image_that_the_table_puts_in_two_splits_gets_a_warning(tmp_path, table, capsys):
    table.write_text(table.read_text().replace("2.png", "1.png"))
    prepared(tmp_path / "out", "table", table)
    assert "1 image file(s) appear in more than one split" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["flickr"], "invalid choice"),
        (["table"], "required: source"),
        (["table", "nowhere.csv"], "is not a file"),
        (["toy", "--articles", "0"], "1 or more"),
        (["mongodb://oda:secret@host"], "mongodb://...@host"),
    ],
)
def test_a_wrong_command_line(tmp_path, arguments, cause):
    assert cause in refusal(tmp_path / "out", *arguments)


def test_overwrite_never_deletes_an_input(tmp_path, table):
    out = tmp_path / "out"
    prepared(out, "table", table)
    with pytest.raises(UserError, match="lies in"):
        prepared(out, "table", table, "--images", out / "images", "--overwrite")
    assert (out / "images/1.png").is_file()


def test_openstax_without_a_folder_fetches_the_books_beside_the_corpus(tmp_path, monkeypatch):
    monkeypatch.setattr(openstax, "fetch", lambda folder: folder)
    message = refusal(tmp_path / "out", "openstax")
    assert message.startswith(f"{tmp_path / 'openstax-books'} has no modules")


def test_the_toy_corpus_follows_its_flags(tmp_path):
    first, again, other = (
        prepared(tmp_path / name, "toy", "--articles", 3, "--seed", seed)
        for name, seed in [("a", 1), ("b", 1), ("c", 2)]
    )
    assert len(first) == 3
    assert first == again != other
