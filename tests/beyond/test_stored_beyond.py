"""Stored runs that need beyond/ still caption, judge and resume."""

import json
from pathlib import Path

import pytest
from stored_runs import check_captions, check_losses, expected

import caption
import evaluate

KINDS = ("concaps-warm", "mssrd-warm", "drafts")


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


def test_retrieved_sentences_show_only_when_they_are_asked_for(stored, capsys):
    def said(*flags):
        caption.main(["toy/images/0000-0.jpg", "--run", "mssrd-warm", *flags])
        return capsys.readouterr()

    draft = json.loads(said("--json", "--each-stage").out)[0]["stages"][0]
    assert draft.count(".") == 3
    for output in (said(), said("--json"), said("--report", "page.html")):
        assert draft not in output.out and "stage" not in output.out
        assert "without --shortlist, --redecoder quoting" in output.err
    assert draft.split(". ")[0] not in Path("page.html").read_text("utf-8")
