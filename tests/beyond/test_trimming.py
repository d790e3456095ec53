"""A trimmed sentence says less, and nothing new."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline import trimming
from pipeline.trimming import paired, trims


@pytest.fixture(scope="module")
def parsed():
    pytest.importorskip("en_core_web_sm")


@pytest.mark.parametrize(
    "sentence, shorter",
    [
        (
            "In 1914, Gavrilo Princip, a Serbian student, shot the archduke in Sarajevo.",
            "Gavrilo Princip shot the archduke in Sarajevo.",
        ),
        (
            "The comet (a ball of ice) passed the Sun in May, and it faded within a year.",
            "The comet passed the Sun in May.",
        ),
        (
            "But the treaty, which ended the war, ruined the country's trade.",
            "The treaty ruined the country's trade.",
        ),
    ],
)
def test_openings_asides_and_further_clauses_can_go(parsed, sentence, shorter):
    assert trims(sentence)[0] == sentence and shorter in trims(sentence)


@pytest.mark.parametrize(
    "sentence",
    [
        "If the river floods, the farmers lose their whole crop.",
        "According to the legend, a wolf raised the two brothers.",
        "The army did not take the city in the first winter.",
        "The men who owned land could vote for the council.",
        "The king said, “We will fight on, in the hills, until spring.”",
        "A view of the old harbour, with its cranes, at dawn.",
    ],
)
def test_conditions_sources_denials_and_speech_stay_whole(parsed, sentence):
    assert trims(sentence) == [sentence]


def test_no_trim_runs_two_clauses_together(parsed):
    found = trims("The north grew wheat; in the warmer south, the farmers grew cotton.")
    assert found[1:] == ["The north grew wheat; the farmers grew cotton."]


PHRASES = "In May|,|the king|who was old|(a boy)|(|“|”|took the town|and|at dawn|;|not|.|—|but"


@given(st.lists(st.sampled_from(PHRASES.split("|")), max_size=20).map(" ".join) | st.text())
def test_a_trim_keeps_some_of_the_words_in_order(parsed, sentence):
    for shorter in trims(sentence)[1:]:
        left = iter(re.findall(r"\w+", sentence.upper()))
        assert all(word in left for word in re.findall(r"\w+", shorter.upper())) and paired(shorter)


def test_with_no_pipeline_sentences_stay_whole(monkeypatch, capsys):
    monkeypatch.setattr(trimming, "PIPELINES", ("en_core_web_none",))
    monkeypatch.setattr(trimming, "parser", trimming.parser.__wrapped__)
    sentence = "But the treaty, which ended the war, ruined the country's trade."
    assert trims(sentence) == [sentence]
    assert "spacy download en_core_web_none" in capsys.readouterr().err
