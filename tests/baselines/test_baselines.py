import json
import math

import numpy as np
import pytest
import tiny as stand_ins
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import evaluate
from baselines import ShowAttendTell, lead, pagerank, similarities, textrank
from config import preset
from support.corpus import Article, Picture
from support.sentences import sentences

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
    assert similarities(["Red boats sail.", "Boats, red boats, sink.", "Oh."]) == pytest.approx(
        expected
    )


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


def test_textrank_of_no_text_is_empty():
    assert textrank(" \n") == ""


@torch.no_grad()
def test_show_attend_tell_equals_a_loop_over_one_images_patches():
    torch.manual_seed(0)
    model = ShowAttendTell(preset("show-attend-tell", width=8), stand_ins.TOKENS, 6).eval()
    grid, words = stand_ins.context([4, 2], 6), torch.tensor([[0, 5, 7], [0, 9, 4]])
    logits, _ = model(words, model.start(grid))
    patches = grid.features[1, :2]
    h, c = model.first_state(patches.mean(0)).tanh().chunk(2)
    for word, ours in zip(words[1], logits[1]):
        scores = [model.score((model.key(p) + model.query(h)).tanh()).exp() for p in patches]
        seen = sum(s * p for s, p in zip(scores, patches)) / sum(scores)
        read = torch.cat([model.embedding(word), model.gate(h).sigmoid() * seen])
        h, c = model.lstm(read, (h, c))
        assert_close(ours, model.output(h))


def test_show_attend_tell_learns_captions_and_never_reads_the_article(tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")  # no Java, which is slow to start
    run = tiny.train(tmp_path / "run", model="show-attend-tell", steps=30, rate=0.03)
    written = []
    for folder, more in (("test", []), ("test-shuffled-texts", ["--shuffle", "texts"])):
        evaluate.main(["--run", str(run), *more])
        lines = (run / folder / "captions.jsonl").read_text().splitlines()
        written.append([json.loads(line)["generated"] for line in lines])
    result = json.loads((run / "test/metrics.json").read_text())
    assert written[0] == written[1] and result["protocol"] == "news" and result["bleu1"] > 5
    vocabulary = torch.load(run / "best.pt")["setup"]["vocabulary"]
    assert "near" in vocabulary and "background" not in vocabulary
