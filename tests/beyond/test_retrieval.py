"""A retrieved draft, and the re-decoder that quotes it."""

import json
from dataclasses import replace
from math import hypot, log
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from hypothesis import example, given, settings
from hypothesis import strategies as st
from test_drafts import no_java, written  # noqa: F401
from test_matching import logits
from torch.testing import assert_close

import train
from beyond.matching import Matcher
from beyond.redecoders import AttentiveReDecoder, QuotingReDecoder
from beyond.retrieval import RIDGE, Retriever, closest_together, tf_idf, voters
from config import Config, preset
from encoders import Context
from mssrd import MSSRD
from pipeline import mssrd
from pipeline.drafts import with_target
from pipeline.examples import Example, select
from pipeline.runs import Run
from support.console import UserError
from support.corpus import Article, Corpus, Picture
from support.device import CPU
from support.sentences import sentences
from support.vocabulary import Tokens

TOKENS = Tokens(size=9, prompt=(1,), end=2, pad=0, banned=(0, 1, 3), stop=4)
CONFIG = Config(model="mssrd", redecoder_width=8, width=8, gate="shift", stages=1, max_tokens=12)


def retrieving(tiny):
    return {
        "model": "mssrd",
        "image_model": tiny.siglip,
        "retrieve": 3,
        "redecoder": "quoting",
        "stages": 1,
    }


def test_the_draft_is_what_siglip_matches_best_and_never_a_training_pictures_own(tiny):
    inputs = mssrd.Inputs(tiny.config(**retrieving(tiny)), CPU)
    split, retriever = select(Corpus(tiny.corpus), "train", inputs.pictures), inputs.retriever
    retriever.learn(split)
    assert {*retriever.sentences} == {s for e in split for s in sentences(e.picture.description)}
    one = next(iter(split))
    theirs = dict(zip(retriever.sentences, logits(tiny, one, list(retriever.sentences))))
    best = sentences(retriever.of([one])[0])
    assert [theirs[s] for s in best] == pytest.approx(sorted(theirs.values())[:-4:-1], abs=0.01)

    one = replace(one, picture=replace(one.picture, description=" ".join(best[:2])))
    unseen = sentences(retriever.of([one], training=True)[0])
    assert len(unseen) == 3 and unseen[0] == best[2] and not {*unseen} & {*best[:2]}
    assert sentences(retriever.of([one])[0]) == best  # scoring reads no reference


def test_words_and_pairs_weigh_as_a_plain_count_says():
    rows = tf_idf(["A dog, a dog.", "A cat.", "!"]).to_dense()
    common, rare = log(3 / 2), log(3)  # a; dog, cat, "a dog", "dog a" and "a cat"
    weights = [sorted(row[row > 0].tolist()) for row in rows]
    assert weights[0] == pytest.approx([2 * common, rare, 2 * rare, 2 * rare])
    assert weights[1] == pytest.approx([common, rare, rare]) and weights[2] == []
    assert (rows[0] @ rows[1]).item() == pytest.approx(2 * common**2)


def test_votes_are_ridge_regression_and_no_vote_leaves_a_picture_out():
    def fitted(x, y):  # least squares, with the penalty as extra rows
        x = torch.cat([x, RIDGE**0.5 * torch.eye(4)])
        return torch.linalg.lstsq(x, torch.cat([y, torch.zeros(4, 3)])).solution

    torch.manual_seed(0)
    pictures, words, new = F.normalize(torch.randn(9, 4)), torch.rand(9, 3), torch.randn(4)
    assert_close(voters(pictures) @ new @ words, new @ fitted(pictures, words))
    votes = voters(pictures) @ pictures[0]
    without = pictures[0] @ fitted(pictures[1:], words[1:])
    assert_close(votes[1:] @ words[1:] / (1 - votes[0]), without)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.integers(1, 7), st.integers(1, 8))
def test_each_sentence_taken_is_the_best_one_to_add(seed, size, count):
    def cosine(taken):
        total = [sum(rows[i][j] for i in taken) for j in range(5)]
        return sum(a * b for a, b in zip(total, target)) / hypot(*total)

    torch.manual_seed(seed)
    rows, target = torch.rand(size, 5).tolist(), torch.rand(5).tolist()
    taken = closest_together(torch.tensor(rows), torch.tensor(target), count)
    assert len({*taken}) == len(taken) == min(count, size)
    for n in range(len(taken)):
        others = [cosine([*taken[:n], i]) for i in range(size) if i not in taken[:n]]
        assert cosine(taken[: n + 1]) == pytest.approx(max(others), abs=1e-5)


def test_sentences_are_chosen_by_the_words_that_such_pictures_have(tiny, monkeypatch):
    texts = ["A dog runs.", "A dog runs fast.", "A cat sleeps.", "A cat sleeps well.", "A van."]
    pictures = torch.eye(3)[[0, 0, 1, 1, 2]]
    examples = [Example(None, i, Picture("", description=t), None) for i, t in enumerate(texts)]
    monkeypatch.setattr(Matcher, "_embed", lambda _, some: torch.ones(len(some), 3))  # no help
    monkeypatch.setattr(Retriever, "wholes", lambda _, some: pictures[[e.position for e in some]])
    config = tiny.config(**retrieving(tiny) | {"retrieve": 1, "shortlist": 5})
    retriever = mssrd.Inputs(config, CPU).retriever
    retriever.learn(SimpleNamespace(articles=lambda _: [examples]))
    assert [draft.split()[1] for draft in retriever.of(examples)] == [t.split()[1] for t in texts]
    assert retriever.of(examples[:4], training=True) == [texts[i] for i in (1, 0, 3, 2)]
    retriever.learn(SimpleNamespace(articles=lambda _: [examples[:1]]))
    assert retriever.of(examples[:1], training=True) == [""]


def test_a_run_keeps_its_sentences_and_takes_other_drafts(tiny, tmp_path, monkeypatch):
    run = tiny.train(tmp_path / "run", steps=3, scst_steps=1, shortlist=6, **retrieving(tiny))
    assert Run(run).settings()[0] == Run(run).load("best.pt")["config"]  # what --resume reads
    known = {s for a in Corpus(tiny.corpus) if a.split == "train" for p in a.pictures
             for s in sentences(p.description)}  # fmt: skip
    monkeypatch.setattr(Matcher, "_embed", None)
    records = written(run)
    drafts = [sentences(record["stages"][0]) for record in records]
    assert all(len(draft) == 3 and {*draft} <= known for draft in drafts)
    assert len(set(map(tuple, drafts))) > 1
    file = tmp_path / "drafts.json"
    file.write_text(json.dumps([{"id": r["id"], "generated": "A kite."} for r in records]))
    assert {record["stages"][0] for record in written(run, "--drafts", file)} == {"A kite."}


@pytest.mark.parametrize(
    "flags",
    [{"stages": 0}, {"retrieve": 0}, {"drafts": "x"}, {"first_stage": "x"}, {"image_model": "vit"}],
)
def test_warm_retrieves_only_where_it_can(flags):
    assert preset("mssrd", "warm").retrieve
    config = preset("mssrd", "warm", **flags)
    assert (config.retrieve, config.redecoder) == (0, "attention")


def test_nothing_is_retrieved_for_regions_that_come_with_the_corpus():
    corpus = [Article("a", "train", "", (Picture("", description="A dog.", features="a.npz"),))]
    assert with_target(preset("mssrd", "warm"), corpus) == preset("mssrd", "warm", retrieve=0)


def test_the_baseline_made_from_warm_retrieves_nothing():
    assert mssrd.Inputs(replace(preset("mssrd", "warm"), stages=0), CPU).drafts is None


def test_two_sources_of_drafts_are_refused():
    with pytest.raises(UserError, match="--drafts and --retrieve both give stage 0"):
        train.main(["--model", "mssrd", "--preset", "warm", "--retrieve", "5", "--drafts", "x"])


def quoting(**more):
    torch.manual_seed(0)
    model = MSSRD(replace(CONFIG, **more), TOKENS, 5, None, QuotingReDecoder).eval()
    return model, Context(torch.randn(1, 3, 5), torch.ones(1, 3, dtype=torch.bool))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(*[st.lists(st.integers(3, 6), min_size=1, max_size=12)] * 2)
@example([5, 4, 6, 5, 4, 6, 6, 4], [6, 5, 4, 6, 5])  # a sentence is quoted, and begun again
@torch.no_grad()
def test_quoting_equals_a_plain_loop(draft, words):
    def run(before, so_far):
        for n, (a, b) in enumerate(zip([4, *before][::-1], [4, *so_far][::-1])):
            if a != b or a == 4:
                return 5 if a == b else min(n, 5)
        return None

    def spent(s, so_far):
        stop = [*draft, 4].index(4, s)
        closings = [t for t, word in enumerate(so_far) if word == 4 and stop < len(draft)]
        return any(run(draft[:stop], so_far[:t]) >= 3 for t in closings)

    model, regions = quoting()
    again, inputs = model.again, torch.tensor([[1, *words]])
    state = again.start(torch.tensor([[*draft, 2, 0]]), regions)
    gates = again.select(torch.tensor([[*draft, 2, 0]]), regions).words[0]
    expected = AttentiveReDecoder.forward(again, inputs, state[:-3])[0][0].softmax(1)
    for t, row in enumerate(expected):
        for s, word in enumerate(draft):
            if word != 3 and (n := run(draft[:s], words[:t])) > 1 and not spent(s, words[:t]):
                row[word] += 6 * gates[s] * 0.8 ** draft[:s].count(4) * 3.0 ** (n - 5)
    assert_close(again(inputs, state)[0][0].exp(), expected)
    for word, row in zip(inputs.T, expected):
        step, state = again(word[None], state)
        assert_close(step[0, 0].exp(), row)


def test_an_untrained_re_decoder_quotes_its_draft_unless_that_is_blank():
    draft = torch.tensor([[7, 5, 8, 6, 4, 2]])
    model, regions = quoting()
    assert model.write(regions, 2, draft)[1][0, :5].tolist() == [7, 5, 8, 6, 4]
    model, regions = quoting(draft="blank")
    blank = [model.write(regions, 2, each)[1].tolist() for each in (draft, draft.flip(1))]
    assert blank[0] == blank[1] and blank[0][0][:5] != [7, 5, 8, 6, 4]


def test_it_quotes_the_sentences_in_turn_and_each_once():
    draft = [7, 5, 8, 4, 6, 8, 5, 4]
    model, regions = quoting(gate="open")
    assert model.write(regions, 2, torch.tensor([[*draft, 2]]))[1][0, :8].tolist() == draft
