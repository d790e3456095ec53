import os
import shutil
import sys

import pytest

from support import java

needs_java = pytest.mark.skipif(not shutil.which("java"), reason="Java is not installed")
BREAKS = ["\n", "\r", "\r\n", "\v", "\f", "\x1c", "\x85", "\u2028", "\u2029"]
CALLS = [lambda: java.ptb_tokenize(["a", "b"]), lambda: java.meteor([["a"]], [["a"]])]


@pytest.fixture
def german(monkeypatch):
    """A locale with decimal commas and no UTF-8, set in every way that Java heeds."""
    monkeypatch.setenv("LC_ALL", "de_DE.ISO-8859-1")
    for variable in ("_JAVA_OPTIONS", "JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS"):
        monkeypatch.setenv(variable, "-Duser.language=de -Duser.country=DE -Dfile.encoding=ASCII")


@pytest.fixture
def fake_java(tmp_path, monkeypatch):
    """Puts a shell script first on the PATH, under the name `java`."""
    if sys.platform == "win32":
        pytest.skip("needs a POSIX shell")

    def install(script):
        (tmp_path / "java").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "java").chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.defpath}")

    return install


@needs_java
def test_ptb_tokens(german):
    cases = {
        "": "",
        "Nasa's well-known U.S. base, in Zürich.": "nasa 's well-known u.s. base in zürich",
        '"It isn\'t (yet) IN!"': "it is n't -lrb- yet -rrb- in",
        "lone \ud800 half": "lone half",
        "The end": "the end",
        "...": "",
    } | {f"Red{mark}boat": "red boat" for mark in BREAKS}
    assert java.ptb_tokenize(list(cases)) == list(cases.values())


@needs_java
def test_a_text_does_not_change_its_neighbours_tokens():
    texts = ["Vitamin C.", "No.", "The pier", "5 boats", "<a", 'href="x">', "<!--", "-->", "\0", ""]
    pairs = [text for first in texts for second in texts for text in (first, second)]
    assert len(set(zip(pairs, java.ptb_tokenize(pairs)))) == len(texts)


@pytest.mark.slow
@needs_java
def test_no_text_shifts_or_splits_meteor_in_a_german_locale(german):
    references = [["a red boat ||| a tall pier"], ["two\ngulls fly", "birds"], ["zürich at night"]]
    perfect = ["a red boat a tall pier", "two gulls fly", "zürich at night"]
    broken = [[text.replace(" ", mark) for text in perfect] for mark in [*BREAKS, " ||| ", "|"]]
    half = ["a red boat", *perfect[1:]]
    accent = [*perfect[:2], "zärich at night"]
    odd = ["EVAL ||| \ud800", "\0", "a " * 300]
    scores = java.meteor([half, accent, odd, [""] * 3, perfect, *broken], references)
    assert 0.2 < scores[0] < 0.9
    assert 0.2 < scores[1] < 0.9
    assert scores[2:4] == pytest.approx([0, 0], abs=0.01)
    assert scores[4:] == pytest.approx([1] * (1 + len(broken)))


@needs_java
def test_a_read_only_install_under_a_path_that_is_not_ascii(tmp_path, monkeypatch, german):
    folder = tmp_path / "für alle"
    folder.mkdir()
    monkeypatch.setattr(java, "PTB_JAR", shutil.copy(java.PTB_JAR, folder))
    monkeypatch.chdir(folder)
    folder.chmod(0o555)
    written = folder.stat().st_mtime_ns  # permissions do not stop root, but a write would show
    assert java.ptb_tokenize(["A boat."]) == ["a boat"]
    assert folder.stat().st_mtime_ns == written


@pytest.mark.parametrize("call", CALLS, ids=["ptb", "meteor"])
@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("echo 'no memory' >&2; exit 1", "no memory"),
        ("echo 'Error: bad jar'; read line", "bad jar|one line for each text"),
        ("exec sleep 60", "no answer within 1 seconds"),
    ],
    ids=["dies", "babbles", "hangs"],
)
def test_a_broken_java_gives_one_line(fake_java, monkeypatch, call, script, cause):
    fake_java(script)
    monkeypatch.setattr(java, "TIMEOUT", 1)
    with pytest.raises(java.JavaError, match=cause) as caught:
        call()
    assert "\n" not in str(caught.value)


def test_many_warnings_do_not_block_java(fake_java):
    fake_java("head -c 1000000 /dev/zero >&2; tr A-Z a-z")
    assert java.ptb_tokenize(["A boat"]) == ["a boat"]
