"""Stored runs that need beyond/ still caption, judge and resume."""

import json
from pathlib import Path

import pytest
import torch
from stored_runs import check_captions, check_losses, column, expected

import caption
import evaluate

KINDS = ("concaps-small", "concaps-warm", "mssrd-warm", "drafts")


@pytest.mark.parametrize("name", KINDS)
def test_a_stored_run_writes_the_same_captions(name, stored):
    check_captions(name)


@pytest.mark.parametrize("name", [*KINDS, "word-judge"])
def test_a_stored_run_resumes_with_the_same_losses(name, stored):
    check_losses(name)


def test_a_stored_word_judge_gives_the_same_score(stored, capsys):
    evaluate.main(["--run", "concaps", "--split", "train", "--judges", "word-judge", "--json"])
    score = json.loads(capsys.readouterr().out)["horicoh1"]
    assert score == pytest.approx(expected("word-judge")["horicoh1"], abs=1e-2)


def test_other_pictures_sentences_show_only_when_they_are_asked_for(stored, capsys):
    sentences = torch.load("mssrd-warm/best.pt", weights_only=True)["setup"]["sentences"]

    def shown(*flags):
        """The stored sentences in what is printed, and in the file that the last flag names."""
        caption.main(["toy/images/0000-0.jpg", "--run", "mssrd-warm", *flags])
        out, err = capsys.readouterr()
        assert "without --shortlist, --redecoder quoting" in err
        file = Path(flags[-1]).read_text("utf-8") if flags and "." in flags[-1] else ""
        return [{text for text in sentences if text in where} for where in (out + err, file)]

    for flags in ([], ["--json"], ["--out", "a.csv"], ["--report", "a.html"]):
        assert shown(*flags) == [set(), set()]
    printed, reported = shown("--each-stage", "--report", "b.html")
    assert len(printed) == 3 and printed == reported == shown("--each-stage", "--json")[0]

    evaluate.main(["--run", "mssrd-warm", "--split", "train", "--out", "scored"])
    own = column("scored/captions.jsonl", "references")
    for line, [reference] in zip(Path("scored/captions.jsonl").read_text().splitlines(), own):
        assert all(text in reference for text in sentences if text in line)
