"""The baselines that copy a sentence."""

import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import evaluate
from baselines.extractive import lead, pagerank, similarities, textrank
from support.corpus import Article, Corpus, Picture
from support.sentences import sentences

pytestmark = pytest.mark.usefixtures("no_java")

PICTURE = Picture("1.jpg", "A caption.")


@pytest.mark.parametrize(
    ("blocks", "position", "expected"),
    [
        (("Far.", "Dr. Oda is near. She waves.", PICTURE, "After."), 2, "Dr. Oda is near."),
        (("Far.", " ", PICTURE, PICTURE, "After."), 3, "Far."),
        ((PICTURE, PICTURE, "After. More.", "Last."), 0, "After."),
        ((PICTURE,), 0, "The title"),
    ],
)
def test_lead(blocks, position, expected):
    assert lead(Article("a", "test", "The title", blocks), position) == expected


def test_edge_weights_follow_the_formula():
    weight = 2 / (math.log(3) + math.log(4))
    expected = np.array([[0, weight, 0], [weight, 0, 0], [0, 0, 0]])
    found = similarities(["Red boats sail.", "Boats, red boats, sink.", "Oh."])
    assert found == pytest.approx(expected) and textrank(" \n") == ""


WORDS = st.sampled_from(["Boat", "Red", "Sea", "Oda", "Sail", "Net", "Fish", "Gull", "Pier"])
SENTENCES = st.lists(WORDS, min_size=1, max_size=5).map(lambda words: " ".join(words) + ".")


@given(st.lists(SENTENCES, min_size=1, max_size=8))
def test_textrank_equals_pagerank_solved_as_a_linear_system(candidates):
    weights, size = similarities(candidates), len(candidates)
    system = np.eye(size)
    for i, j in zip(*weights.nonzero()):
        system[i, j] -= 0.85 * weights[j, i] / weights[j].sum()
    exact = np.linalg.solve(system, np.full(size, 0.15))
    assert pagerank(weights) == pytest.approx(exact, abs=2e-3)
    chosen = candidates.index(textrank("\n".join(candidates)))
    assert exact[chosen] == pytest.approx(exact.max(), abs=2e-3)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Boats sail. Gulls cry.\nGulls follow boats for fish. Fish swim.", 2),
        ("Boats sail. Gulls cry.", 0),
        ("Go. Go. Stop.", 0),
        ("***\nBoats sail. Boats sink.", 1),
    ],
)
def test_textrank_picks_the_best_connected_sentence_and_then_the_earliest(text, expected):
    assert textrank(text) == sentences(text)[expected]


@pytest.mark.parametrize("name", ["lead", "textrank"])
def test_evaluate_scores_a_sentence_of_each_article(tiny, tmp_path, name):
    asked = ["--baseline", name, "--data", tiny.corpus, "--ner", tiny.tagger, "--out", tmp_path]
    evaluate.main(list(map(str, asked)))
    articles = {a.id: a for a in Corpus(tiny.corpus) if a.split == "test"}
    records = [*map(json.loads, (tmp_path / "captions.jsonl").read_text().splitlines())]
    assert all(each["generated"] in articles[each["article"]].paragraphs for each in records)
    result = json.loads((tmp_path / "metrics.json").read_text())
    assert result["system"] == name
    assert result["images"] == len(records) == sum(len(a.pictures) for a in articles.values())
