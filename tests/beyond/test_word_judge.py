"""The judges that `train.py --judges` trains by default, in the case study of ConCaps §8."""

from math import log1p

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import concaps
import train
from beyond.word_judge import recurrences
from pipeline.examples import examples_of, select
from pipeline.flags import flags
from pipeline.judges import load_judges
from sources import toy
from support.console import UserError
from support.corpus import Corpus
from support.device import CPU

KEYS = ("horicoh1", "horicoh2")


@pytest.fixture(scope="module")
def both(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("study") / "judges"
    models = {"data": tiny.corpus, "text_model": tiny.roberta, "ner": tiny.tagger, "device": "cpu"}
    train.main(["--judges", *flags(models | {"steps": 60, "text_tokens": 200, "out": folder})])
    return folder


def test_a_swapped_name_lowers_its_own_pairs_and_no_others(both, tiny):
    article = next(a for a in Corpus(tiny.corpus) if a.split != "train" and len(a.pictures) > 2)
    own, text = [picture.caption for picture in article.pictures], " ".join(article.paragraphs)
    cast = sum(toy.CAST.values(), ())
    name, stranger = next(n for n in cast if n in own[0]), next(n for n in cast if n not in text)
    swapped = [own[0].replace(name, stranger), *own[1:]]
    studied = concaps.load_judges(both).score(article.id, swapped)
    assert studied["unread"] == {key: [] for key in KEYS}
    for pair in studied["pairs"]:
        changes = [pair[key] - pair[f"reference_{key}"] for key in KEYS]
        if 0 in pair["pictures"]:
            assert changes[0] < -5
        else:
            assert changes == pytest.approx([0, 0], abs=1e-3)


def test_both_judges_learn(both, tiny):
    for judge in load_judges([both], CPU):
        split = select(Corpus(tiny.corpus), "val", judge.reader.inputs.pictures)
        assert judge.examine(split)["accuracy"] > 75


def test_only_a_judge_compares_words():
    with pytest.raises(UserError, match="is for a judge"):
        train.main(["--compare-words"])


@torch.no_grad()
def test_a_pairs_score_depends_neither_on_its_order_nor_on_other_pairs(both, tiny):
    judge = load_judges([both], CPU)[0]
    examples = [examples_of(article, tiny.corpus)[0] for article in Corpus(tiny.corpus)]
    states = judge.states([examples], [e.picture.caption[: 9 * i] for i, e in enumerate(examples)])
    alone = [judge.head(b[None], a[None]) for a, b in zip(states, states.roll(1, 0))]
    assert torch.allclose(judge.head(states, states.roll(1, 0)), torch.cat(alone), atol=1e-4)


@given(*[st.lists(st.integers(1, 4), min_size=1, max_size=9)] * 2)
def test_recurrences_equal_a_search_through_strings(caption, source):
    found = recurrences(torch.tensor([caption]), torch.tensor([source]), size=5, pad=0)
    mine, theirs = ("".join(map(str, [0, *row, 0])) for row in (caption, source))
    for t, token in enumerate(caption):
        there = token in source
        early = there and 1 - log1p(source.index(token)) / 8
        phrases = [mine[t + a : t + b] in theirs for a, b in ((0, 2), (1, 3), (0, 3))]
        expected = [there, log1p(source.count(token)) / 2, early, *phrases]
        assert [float(clue[0, t]) for clue in found] == pytest.approx([*map(float, expected)])
