from dataclasses import replace
from itertools import combinations, product

import pytest
import tiny
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from tiny import TOKENS, words
from torch.testing import assert_close

from beam import caption_level, keep_best, two_level, word_level
from coherence import end_states
from pipeline.concaps import given_candidates
from topdown import penalise_trigrams


@torch.no_grad()
def rescored(model, memory, caption):
    """A caption's mean log-probability and its state at </s>, from one full pass."""
    states = model.decoder(torch.tensor([[[0, *caption]]]), memory)[0][0, 0]
    scores = model.decoder.logits(states).log_softmax(1)
    return sum(scores[t, word] for t, word in enumerate(caption)) / len(caption), states[-1]


@pytest.mark.parametrize("mixer", ["convolution", "attention"])
def test_candidates_are_closed_distinct_rightly_scored_and_blind_to_batch_mates(mixer):
    model, _ = tiny.concaps(mixer=mixer, max_tokens=6)
    encoded = tiny.encoded(5)
    found = word_level(model.decoder, model.remember(encoded), beams=3)
    for row in range(5):
        memory = model.remember(tiny.alone(encoded, row))
        captions = list(map(words, found.tokens[row]))
        assert captions == list(map(words, word_level(model.decoder, memory, 3).tokens[0]))
        assert len(set(map(tuple, captions))) == 3
        assert found.scores[row].tolist() == sorted(found.scores[row].tolist(), reverse=True)
        for c, caption in enumerate(captions):
            assert 2 <= len(caption) <= 7 and caption.index(TOKENS.end) == len(caption) - 1
            assert not set(caption) & set(TOKENS.banned)
            score, state = rescored(model, memory, caption)
            assert_close(found.scores[row, c], score, atol=1e-4, rtol=0)
            assert_close(found.states[row, c], state, atol=1e-4, rtol=0)


@pytest.mark.parametrize("prompt", [(0,), (2, 0)], ids=["roberta", "bart"])
def test_the_heads_get_the_same_states_in_training_and_in_the_search(prompt):
    model, _ = tiny.concaps(TOKENS._replace(prompt=prompt), max_tokens=6)
    memory = model.remember(tiny.encoded(4))
    found = word_level(model.decoder, memory, beams=2)
    captions = torch.cat([torch.tensor(prompt).expand(4, 2, -1), found.tokens], 2)
    states = end_states(model.decoder(captions, memory)[0], captions, TOKENS.end)
    assert_close(states, found.states, atol=1e-4, rtol=0)
    again = given_candidates(model.decoder, memory, captions)  # as if another system wrote them
    assert_close(tuple(again), tuple(found), atol=1e-4, rtol=0)


def test_the_search_ends_even_if_the_scores_are_nan():
    model, _ = tiny.concaps(max_tokens=6)
    model.decoder.norm.weight.data.fill_(torch.nan)
    assert word_level(model.decoder, model.remember(tiny.encoded(2)), 3).tokens.shape[2] <= 7


def test_a_wide_word_level_beam_equals_brute_force():
    model, _ = tiny.concaps(TOKENS._replace(size=7), max_tokens=3)
    memory = model.remember(tiny.encoded(1))
    every = [[*row, 2] for n in (1, 2, 3) for row in product((4, 5, 6), repeat=n)]
    every.sort(key=lambda caption: -rescored(model, memory, caption)[0])
    found = word_level(model.decoder, memory, beams=50)
    assert list(map(words, found.tokens[0, : len(every)])) == every
    assert found.scores[0, len(every) :].isinf().all()


@given(st.lists(st.integers(0, 2), max_size=14))
def test_the_trigram_penalty_counts_earlier_uses(row):
    trigrams = list(zip(row, row[1:], row[2:]))
    expected = [-1.5 * trigrams.count((*row[-2:], word)) for word in range(3)]
    tokens = torch.tensor([row], dtype=torch.long)
    assert penalise_trigrams(torch.zeros(1, 3), tokens, 1.5)[0].tolist() == expected


def brute_force(images, candidates, single, pair):
    def score(path):
        pairs = [pair(i, j, path[i], path[j]) for i, j in combinations(range(images), 2)]
        return sum(map(single, range(images), path)) / images + sum(pairs) / max(1, len(pairs))

    return list(max(product(range(candidates), repeat=images), key=score))


@given(st.integers(1, 4), st.integers(1, 3), st.integers(0, 999))
def test_a_wide_caption_level_beam_equals_brute_force(images, candidates, seed):
    torch.manual_seed(seed)
    singles = torch.randn(2, images, candidates)
    pairs = torch.randn(2, images, images, candidates, candidates)
    expected = [
        brute_force(images, candidates, lambda *at, s=s: s[at], lambda *at, p=p: p[at])
        for s, p in zip(singles, pairs)
    ]
    assert caption_level(singles, pairs, candidates**images).tolist() == expected


def test_a_narrow_caption_level_beam_commits_early():
    single, pairs = torch.tensor([[[1.0, 0.0], [0.1, 0.0]]]), torch.zeros(1, 2, 2, 2, 2)
    pairs[0, 0, 1, 1, 1] = 5
    assert caption_level(single, pairs, 1).tolist() == [[0, 0]]
    assert caption_level(single, pairs, 2).tolist() == [[1, 1]]


@torch.no_grad()
@pytest.mark.parametrize("lambdas", [(1, 1, 1, 1), (1, 0, 0, 1), (1, 1, 0, 0), (1, 0, 0, 0)])
def test_two_level_search_equals_brute_force_with_the_heads_that_were_trained(lambdas):
    model, config = tiny.concaps(lambdas=lambdas, max_tokens=5)
    for head in model.heads.values():
        head.output.weight.mul_(30)
    sizes = [3, 1, 2, 3]
    config = replace(config, beam=3, caption_beam=27)
    found, choices = two_level(model, model.remember(tiny.encoded(9)), sizes, config)
    expected = []
    for scores, states in zip(found.scores.split(sizes), found.states.split(sizes)):

        def single(i, a, scores=scores, states=states):
            vertical = F.logsigmoid(model.heads["vertical"](states[i, a])) if lambdas[1] else 0
            return scores[i, a] + vertical

        def pair(i, j, a, b, states=states):
            heads = [model.heads[name] for name in ("horicoh1", "horicoh2") if name in model.heads]
            total = sum(F.logsigmoid(head(states[i, a], states[j, b])) for head in heads)
            return total / max(1, len(heads))

        expected += brute_force(len(scores), 3, single, pair)
    assert choices.tolist() == expected
    assert any(expected) == any(lambdas[1:])


def test_no_caption_that_ended_is_lost_to_a_worse_one(monkeypatch):
    def watched(words, totals, lengths, beams):
        parent, word, totals = keep_best(words, totals, lengths, beams)
        ended.append((totals / lengths[parent]).masked_fill(word != TOKENS.end, -torch.inf))
        return parent, word, totals

    monkeypatch.setattr("beam.keep_best", watched)
    evicted = 0
    for seed in range(5):
        model, ended = tiny.concaps(seed=seed)[0], []
        found = word_level(model.decoder, model.remember(tiny.encoded(30)), beams=2)
        assert_close(found.scores, torch.cat(ended, 1).topk(2).values)
        evicted += (torch.cat(ended, 1).isfinite().sum(1) > 2).sum()
    assert evicted


@given(st.integers(1, 5), st.integers(1, 4), st.integers(0, 99))
def test_a_sliding_window_equals_brute_force_over_the_pairs_in_reach(images, reach, seed):
    torch.manual_seed(seed)
    single, pairs = torch.randn(1, images, 2), torch.randn(1, images, images, 2, 2)
    near = [(i, j) for i, j in combinations(range(images), 2) if j - i < reach]

    def score(path):
        together = sum(pairs[0, i, j, path[i], path[j]] for i, j in near) / max(1, len(near))
        return single[0, range(images), path].mean() + together

    best = max(product(range(2), repeat=images), key=score)
    assert caption_level(single, pairs, 32, reach)[0].tolist() == list(best)
