"""What steers a warm decoder, against closed forms and full passes."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import tiny
import torch
from pipeline.steering import SURE, Steering, by_chance, hints, learn_habits, spend
from test_beam import words
from tiny import TOKENS

from beam import word_level
from beyond.matching import names

VOCABULARY = SimpleNamespace(tokens=TOKENS, names=[11], encode=lambda text: [10])
PICTURES = torch.eye(2).repeat(50, 1)
HABITS = learn_habits(
    [[4, 5, 4], [4] * 12] * 50, PICTURES
)  # short for one picture, long for the other


def steered(**settings):
    model, config = tiny.concaps(max_tokens=14, **settings)
    return model, Steering(config, VOCABULARY, HABITS, PICTURES[:2])


def test_a_pictures_usual_length_is_a_ridge_regression():
    pictures, lengths = torch.randn(40, 5), torch.randint(1, 30, (40,)).tolist()
    habits = learn_habits([[4] * n for n in lengths], pictures)
    x = np.c_[(pictures / pictures.norm(dim=1, keepdim=True)).numpy(), np.ones(40)]
    expected = np.linalg.lstsq(np.r_[x, np.eye(5, 6)], np.r_[np.log(lengths), np.zeros(5)])[0]
    assert [*habits["w"], habits["b"]] == pytest.approx(expected, abs=1e-4)


def test_each_picture_has_its_own_least_length():
    model, steer = steered(length_share=1)
    assert steer.expected.tolist() == pytest.approx([3, 12], rel=0.05)
    eager = torch.zeros(2, 1, TOKENS.size).index_fill(2, torch.tensor([TOKENS.end]), 50)
    found = word_level(model.decoder, model.remember(tiny.encoded(2)), 1, bias=eager, steer=steer)
    assert [len(words(row)) - 1 for row in found.tokens[:, 0]] == steer.expected.ceil().tolist()


def test_an_echo_costs_by_rarity_and_half_for_a_name():
    scores = steered(echo_penalty=2)[1](torch.zeros(2, 1, 12), torch.tensor([[[4, 6, 6, 11]]] * 2))
    common = -2 * (1 - math.log(100) / math.log(101))
    assert scores[0, 0, [4, 5, 6, 11]].tolist() == pytest.approx([common, 0, -4, -1], abs=1e-5)


def test_a_token_is_hinted_by_the_likeliest_word_that_it_begins():
    tokens = {" map": [4], " maps": [4, 5], " the": [6]}
    chances = {"map": 0.5, "maps": 0.25, "the": 0.75}
    keywords = SimpleNamespace(
        offered=lambda _: [*chances], chances=lambda *_: chances, rarity=lambda w: w != "the"
    )
    vocabulary = SimpleNamespace(encode=tokens.get, tokens=TOKENS)
    found = hints(vocabulary, keywords, SimpleNamespace(ranked={"A map.": 0}))
    assert found[:, 4:7].tolist() == [[0.5, 0, 0.75], [0.5, 0, 0]] and found.count_nonzero() == 3
    assert not hints(vocabulary, keywords, SimpleNamespace(ranked={})).any()


def test_a_names_chance_sets_its_doubt():
    chance = torch.tensor([0.9, 0.9, SURE / 4, 0])
    assert by_chance(-torch.ones(4), chance, [1, 2, 3], 8).tolist() == [-1, 0, -6, -1]


def test_each_beam_has_a_bonus_once():
    bonus, written = torch.tensor([[[0.0, 1, 2, 3]]]), torch.tensor([[[0, 2, 2], [0, 0, 3]]])
    scores = spend(bonus, lambda scores, _: scores, bonus + torch.zeros(1, 2, 4), written)
    assert scores.tolist() == [[[0, 1, 0, 3], [0, 1, 2, 0]]]


def test_names_are_ranked_by_the_sentences_that_hold_them():
    ranked = ["Sitting Bull fled to Canada.", "The army of General Custer lost.", "It left Canada."]
    assert names(ranked) == ["Canada", "Sitting Bull", "General Custer"]
