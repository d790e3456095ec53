"""The two-level beam search of ConCaps §3.6 and Fig. 3.

The word level writes C candidate captions for each image. The caption level picks one of them for
each image of a window, so that the captions are likely, fit their images, and fit each other.

Shapes: B images, C candidates, T tokens, D width, V vocabulary, G windows of W images, K beams.

Where the paper is silent or slips:
- GenScore is the mean log-probability of a candidate's own tokens; Fig. 3 prints the first one's.
- Coherence scores are log-probabilities too. A lone caption's horizontal score is 0.
- An article is cut into windows of W that do not overlap. With `--span`, the search runs on
  across their edges, and scores every pair that some window of W would hold.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from math import inf
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from coherence import ConCaps
from decoder import Decoder, Memory, Past
from support.graphs import is_compiled, until_done
from support.presets import Config


class Candidates(NamedTuple):
    """Finished captions, the likeliest first."""

    tokens: Tensor  # (B, C, T): the words, </s>, then padding
    scores: Tensor  # (B, C): GenScore
    states: Tensor  # (B, C, D): at </s>, for the coherence heads


class Beams(NamedTuple):
    """The search, between two words."""

    written: Tensor  # (B, C, T): padding, then the tokens so far, so that T never changes
    totals: Tensor  # (B, C): the sum of their log-probabilities
    lengths: Tensor  # (B, C)
    done: Tensor  # (B, C)
    states: Tensor  # (B, C, D): the decoder's, at the last token
    past: Past
    read: Tensor  # how many tokens the decoder has read


@torch.no_grad()
def word_level(
    decoder: Decoder,
    memory: Memory,
    beams: int,
    penalty: float = 0,
    min_tokens: int = 1,
    bias: Tensor | float = 0,  # (B, 1, V), added to an image's log-probabilities
    steer: Callable[[Tensor, Tensor], Tensor] = lambda log_probs, written: log_probs,
) -> Candidates:
    """ConCaps Fig. 3, step 1: beam search for all images at once. One beam is greedy decoding."""

    def score(old: Beams) -> Tensor:
        scores = next_word_scores(decoder, old.states, old.written, old.done, penalty, min_tokens)
        return steer(scores.add_(bias), old.written)  # (B, C, V)

    # Extend the beams until all are done. What ended at step t has t tokens.
    first, limit = empty_beams(decoder, memory), decoder.max_tokens + 1
    ended, _ = until_done(extend, first, limit, decoder, memory, score, beams)
    ended = [each._replace(tokens=each.tokens[..., -t:]) for t, each in enumerate(ended, 1)]
    found = likeliest(ended, decoder.tokens.pad, ended[-1].tokens.shape[1])
    return found._replace(states=decoder.summary(found.states, found.tokens))


def empty_beams(decoder: Decoder, memory: Memory) -> Beams:
    """One for each image, which has read the prompt: C equal ones would stay equal."""
    vocabulary, text = decoder.tokens, memory[0]["text"].keys
    prompt = text.new_tensor(vocabulary.prompt, dtype=torch.long).expand(len(text), 1, -1)
    states, past = decoder(prompt, memory)
    past = decoder.at_full_length(past) if is_compiled(decoder) else past
    written = prompt.new_full((len(text), 1, decoder.max_tokens + 1), vocabulary.pad)
    zeros = torch.zeros(len(text), 1, device=text.device)
    read = prompt.new_full((), len(vocabulary.prompt))
    return Beams(written, zeros, zeros, zeros.bool(), states[:, :, -1], past, read)


def extend(
    old: Beams, decoder: Decoder, memory: Memory, score: Callable[[Beams], Tensor], beams: int
) -> tuple[Beams, Candidates]:
    """ConCaps Fig. 3, one word: the new beams, and those of them that have just ended."""
    # Extend each beam by its C likeliest words, and keep the C with the best mean: (B, C).
    log_probs, words = score(old).topk(min(beams, decoder.tokens.size))
    totals, lengths = old.totals[..., None] + log_probs, old.lengths + ~old.done
    parent, word, totals = keep_best(words, totals, lengths, beams)
    written, lengths, done = old.written[parent], lengths[parent], old.done[parent]
    past = [kept[parent] for kept in old.past] if beams > 1 else old.past

    # Read the new word.
    states, past = decoder(word[..., None], memory, past, old.read)
    written, states = torch.cat([written[..., 1:], word[..., None]], 2), states[:, :, 0]

    # A caption that ends is set aside, as others may yet push it out.
    ends = ~done & (word == decoder.tokens.end)
    ended = Candidates(written, (totals / lengths).masked_fill(~ends, -inf), states)
    done = done | ends | ~totals.isfinite()
    return Beams(written, totals, lengths, done, states, past, old.read + 1), ended


def likeliest(sets: list[Candidates], pad: int, count: int) -> Candidates:
    """Each image's best candidates, from all these sets."""
    tokens, scores, states = zip(*sets)
    length = max(each.shape[2] for each in tokens)
    padded = [F.pad(each, (0, length - each.shape[2]), value=pad) for each in tokens]
    every = [torch.cat(parts, 1) for parts in (padded, scores, states)]  # (B, all, ·)
    best = every[1].topk(min(count, every[1].shape[1])).indices
    image = torch.arange(len(best), device=best.device)[:, None]
    return Candidates(*(part[image, best] for part in every))


def keep_best(
    words: Tensor, totals: Tensor, lengths: Tensor, beams: int
) -> tuple[tuple[Tensor, Tensor], Tensor, Tensor]:
    """The best of (B, C, C) extensions: the beam that each grew from, its word, and its total."""
    image = torch.arange(len(words), device=words.device)[:, None]  # (B, 1)
    means = (totals / lengths[..., None]).flatten(1)
    best = means.topk(min(beams, means.shape[1])).indices
    parent = (image, best // words.shape[2])
    return parent, words.flatten(1)[image, best], totals.flatten(1)[image, best]


def next_word_scores(
    decoder: Decoder,
    states: Tensor,
    tokens: Tensor,
    done: Tensor,
    penalty: float,
    min_tokens: int = 1,
) -> Tensor:
    """Each beam's log-probabilities for its next token, with -inf for what it may not write."""
    end, pad, limit = decoder.tokens.end, decoder.tokens.pad, decoder.max_tokens
    scores = penalise_trigrams(decoder.logits(states).log_softmax(-1), tokens, penalty)
    length = (tokens != pad).sum(2)  # (B, C)
    # A caption may not end too soon, and at the limit it may do nothing else.
    ending = scores[..., end].masked_fill(done | (length < min(max(1, min_tokens), limit)), -inf)
    scores += torch.where(done | (length == limit), -inf, 0)[..., None]
    scores[..., end] = ending
    scores.index_fill_(2, decoder.banned, -inf)
    scores[..., pad].masked_fill_(done, 0)  # a finished beam stays in the race, at no cost
    return scores


def penalise_trigrams(scores: Tensor, tokens: Tensor, penalty: float) -> Tensor:
    """Take `penalty` off a word for each time that it has followed the last two tokens before."""
    if not penalty or tokens.shape[-1] < 3:
        return scores
    same = (tokens[..., :-2] == tokens[..., -2:-1]) & (tokens[..., 1:-1] == tokens[..., -1:])
    return scores.scatter_add(-1, tokens[..., 2:], -penalty * same.to(scores.dtype))


def caption_level(single: Tensor, pairs: Tensor, beams: int, reach: int = 0) -> Tensor:
    """ConCaps Fig. 3, step 2: which candidate each image gets, (G, W).

    single[g, i, a]       SingleCaptionScore of candidate a of image i
    pairs[g, i, j, a, b]  the horizontal score of that candidate before candidate b of image j
    reach                 if set, only images that are fewer places apart make a pair
    """
    windows, images, candidates = single.shape
    window = torch.arange(windows, device=single.device)[:, None]
    paths = single.new_zeros(windows, 1, 0, dtype=torch.long)  # (G, K, images so far)
    single_sum = pair_sum = single.new_zeros(windows, 1)  # (G, K)
    pair_count = 0

    for j in range(images):
        # Extend every path by every candidate of image j: (G, K, C).
        single_sum = single_sum[..., None] + single[:, None, j]
        pair_sum = pair_sum[..., None].expand_as(single_sum)
        for i in range(max(0, j + 1 - (reach or images)), j):
            pair_sum, pair_count = pair_sum + pairs[window, i, j, paths[..., i]], pair_count + 1
        # CapSeqScore = the mean over its captions + the mean over its pairs
        scores = (single_sum / (j + 1) + pair_sum / max(1, pair_count)).flatten(1)
        best = scores.topk(min(beams, scores.shape[1])).indices
        paths = torch.cat([paths[window, best // candidates], best[..., None] % candidates], 2)
        single_sum = single_sum.flatten(1)[window, best]
        pair_sum = pair_sum.flatten(1)[window, best]
    return paths[:, 0]


@torch.no_grad()
def choose(model: ConCaps, found: Candidates, sizes: Sequence[int], config: Config) -> Tensor:
    """The rest of ConCaps Fig. 3: (B,) choices, for images in windows of the given sizes."""
    # SingleCaptionScore = GenScore + VertCohScore
    single = found.scores + config.vertical_weight * model.vertical_score(found.states)
    images = torch.arange(len(single), device=single.device)
    choices, by_size = torch.zeros_like(images), defaultdict(list)
    for window in images.split(list(sizes)):
        by_size[len(window)].append(window)
    for windows in by_size.values():  # those of one size are searched together
        rows = torch.stack(windows)  # (G, W)
        states = found.states[rows]  # (G, W, C, D)
        later = states[:, :, None, :]  # (G, W, 1, C, D)
        with_each = [model.horizontal_score(s[:, None, :, None], later) for s in states.unbind(1)]
        pairs = config.horizontal_weight * torch.stack(with_each, 1)  # (G, W, W, C, C)
        reach = config.window if config.span else 0
        choices[rows] = caption_level(single[rows], pairs, config.caption_beam, reach)
    return choices
