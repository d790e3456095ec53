"""The two-level beam search of ConCaps §3.6 and Fig. 3.

The word level writes C candidate captions for each image. The caption level picks one of them for
each image of a window, so that the captions are likely, fit their images, and fit each other.

Shapes: B images, C candidates, T tokens, D width, V vocabulary, G windows of W images, K beams.

Where the paper is silent or slips:
- GenScore is the mean log-probability of a candidate's own tokens; Fig. 3 prints the first one's.
- Coherence scores are log-probabilities too. A lone caption's horizontal score is 0.
- An article is cut into windows of W that do not overlap.
"""

from collections import defaultdict
from collections.abc import Sequence
from math import inf
from typing import NamedTuple

import torch
from torch import Tensor

from coherence import ConCaps
from decoder import Decoder, Memory
from support.presets import Config


class Candidates(NamedTuple):
    """Finished captions, the likeliest first."""

    tokens: Tensor  # (B, C, T): the words, </s>, then padding
    scores: Tensor  # (B, C): GenScore
    states: Tensor  # (B, C, D): at </s>, for the coherence heads


@torch.no_grad()
def word_level(
    decoder: Decoder, memory: Memory, beams: int, penalty: float = 0, shortest: int = 1
) -> Candidates:
    """Fig. 3, step 1: beam search for all images at once. With one beam it is greedy decoding."""
    vocabulary, anything = decoder.tokens, memory[0]["text"].keys
    images, device = len(anything), anything.device
    prompt = torch.tensor(vocabulary.prompt, device=device).expand(images, 1, -1)
    states, past = decoder(prompt, memory)
    last = states[:, :, -1]  # (B, 1, D): one beam at first, since C equal ones would stay equal
    tokens, totals = prompt[..., :0], torch.zeros(images, 1, device=device)
    lengths, done, ends = torch.zeros_like(totals), torch.zeros_like(totals).bool(), last
    image = torch.arange(images, device=device)[:, None]

    while not done.all():
        scores = next_word_scores(decoder, last, tokens, done, penalty, shortest)  # (B, C, V)
        scores, words = scores.topk(min(beams, vocabulary.size))  # no beam needs more than C
        totals, lengths = totals[..., None] + scores, lengths + ~done
        means = (totals / lengths[..., None]).flatten(1)
        best = means.topk(min(beams, means.shape[1])).indices  # (B, C)
        parent = (image, best // words.shape[2])
        word, totals = words.flatten(1)[image, best], totals.flatten(1)[image, best]

        start = prompt.shape[2] + tokens.shape[2]
        states, past = decoder(word[..., None], memory, [kept[parent] for kept in past], start)
        last = states[:, :, 0]
        tokens, lengths = torch.cat([tokens[parent], word[..., None]], 2), lengths[parent]
        ends = torch.where(done[parent][..., None], ends[parent], last)
        done = done[parent] | (word == vocabulary.end) | ~totals.isfinite()
    return Candidates(tokens, totals / lengths, ends)


def next_word_scores(
    decoder: Decoder,
    states: Tensor,
    tokens: Tensor,
    done: Tensor,
    penalty: float,
    shortest: int = 1,
) -> Tensor:
    """Each beam's log-probabilities for its next token, with -inf for what it may not write."""
    vocabulary, written = decoder.tokens, tokens.shape[2]
    scores = penalise_trigrams(decoder.logits(states).log_softmax(-1), tokens, penalty)
    scores[..., list(vocabulary.banned)] = -inf
    if written < min(max(1, shortest), decoder.max_tokens):  # a caption may not end too soon...
        scores[..., vocabulary.end] = -inf
    if written == decoder.max_tokens:  # ...and is closed at the limit
        scores[..., : vocabulary.end] = scores[..., vocabulary.end + 1 :] = -inf
    scores[done] = -inf  # a finished beam stays in the race, adding padding at no cost
    scores[..., vocabulary.pad].masked_fill_(done, 0)
    return scores


def penalise_trigrams(scores: Tensor, tokens: Tensor, penalty: float) -> Tensor:
    """Take `penalty` off a word for each time that it has followed the last two tokens before."""
    if not penalty or tokens.shape[-1] < 3:
        return scores
    same = (tokens[..., :-2] == tokens[..., -2:-1]) & (tokens[..., 1:-1] == tokens[..., -1:])
    return scores.scatter_add(-1, tokens[..., 2:], -penalty * same.to(scores.dtype))


def caption_level(single: Tensor, pairs: Tensor, beams: int) -> Tensor:
    """Fig. 3, step 2: which candidate each image gets, (G, W).

    single[g, i, a]       SingleCaptionScore of candidate a of image i
    pairs[g, i, j, a, b]  the horizontal score of that candidate before candidate b of image j
    """
    windows, images, candidates = single.shape
    window = torch.arange(windows, device=single.device)[:, None]
    paths = single.new_zeros(windows, 1, 0, dtype=torch.long)  # (G, K, images so far)
    single_sum = pair_sum = single.new_zeros(windows, 1)  # (G, K)

    for j in range(images):
        # Extend every path by every candidate of image j: (G, K, C).
        single_sum = single_sum[..., None] + single[:, None, j]
        pair_sum = pair_sum[..., None].expand_as(single_sum)
        for i in range(j):
            pair_sum = pair_sum + pairs[window, i, j, paths[..., i]]
        # CapSeqScore = the mean over its captions + the mean over its pairs
        scores = (single_sum / (j + 1) + pair_sum / max(1, j * (j + 1) // 2)).flatten(1)
        best = scores.topk(min(beams, scores.shape[1])).indices
        paths = torch.cat([paths[window, best // candidates], best[..., None] % candidates], 2)
        single_sum, pair_sum = (
            single_sum.flatten(1)[window, best],
            pair_sum.flatten(1)[window, best],
        )
    return paths[:, 0]


@torch.no_grad()
def choose(model: ConCaps, found: Candidates, sizes: Sequence[int], config: Config) -> Tensor:
    """The rest of Fig. 3: (B,) choices, for images that come in windows of the given sizes."""
    # SingleCaptionScore = GenScore + VertCohScore
    single = found.scores + config.vertical_weight * model.vertical_score(found.states)
    choices = torch.arange(len(single), device=single.device)
    by_size = defaultdict(list)  # windows of one size are searched together
    for rows in choices.clone().split(list(sizes)):
        by_size[len(rows)].append(rows)
    for windows in by_size.values():
        rows = torch.stack(windows)  # (G, W)
        states = found.states[rows]  # (G, W, C, D)
        pairs = model.horizontal_score(states[:, :, None, :, None], states[:, None, :, None, :])
        pairs = config.horizontal_weight * pairs
        choices[rows] = caption_level(single[rows], pairs, config.caption_beam)
    return choices
