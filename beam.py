"""The two-level beam search of ConCaps §3.6 and Fig. 3.

The word level writes C candidate captions for each image. The caption level picks one of them for
each image of a window, so that the captions are likely, fit their images, and fit each other.
`two_level` joins the two, and the rest of the file follows in the order that it runs.

Shapes: B images, C candidates, T tokens, D width, V vocabulary, G windows of W images, K beams.

Where the paper is silent or slips:
- GenScore is the mean log-probability of a candidate's own tokens; Fig. 3 prints the first one's.
- The heads score a candidate by the state at its </s>, which the search has already computed.
- Coherence scores are log-probabilities too. A lone caption's horizontal score is 0.
- An article is cut into windows of W that do not overlap. With `--span`, the search runs on
  across their edges, and scores every pair that some window would hold: the shapes' W is then the
  span, and `reach` is the paper's W.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from math import inf
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from coherence import ConCaps
from config import Search
from decoder import Decoder, Memory, Past


class Candidates(NamedTuple):
    """Finished captions. The word level gives the likeliest first."""

    tokens: Tensor  # (B, C, T): the words, </s>, then padding
    scores: Tensor  # (B, C): GenScore
    states: Tensor  # (B, C, D): at </s>, for the coherence heads


class Beams(NamedTuple):
    """The search, between two words."""

    written: Tensor  # (B, C, t): the tokens so far, with padding after </s>
    totals: Tensor  # (B, C): the sum of their log-probabilities
    lengths: Tensor  # (B, C)
    done: Tensor  # (B, C)
    states: Tensor  # (B, C, D): the decoder's, at the last token
    past: Past  # what the decoder keeps of the earlier ones


Steer = Callable[[Tensor, Tensor], Tensor]  # log-probabilities and `written` -> new scores


@torch.no_grad()
def two_level(
    model: ConCaps,
    memory: Memory,
    sizes: Sequence[int],
    config: Search,
    steer: Steer | None = None,
    revise: Callable[[Candidates], Candidates] | None = None,
) -> tuple[Candidates, Tensor]:
    """ConCaps Fig. 3, whole: each image's candidates, and which of them it gets, (B,).

    The images stand in windows of the given `sizes`. The paper has no `steer` or `revise`: they let
    a caller change the words' scores, and the candidates, as to keep a caption of the user's.
    """
    found = word_level(model.decoder, memory, config.beam, steer)  # step 1
    if revise:
        found = revise(found)
    return found, choose(model, found, sizes, config)  # step 2


@torch.no_grad()
def word_level(
    decoder: Decoder, memory: Memory, beams: int, steer: Steer | None = None
) -> Candidates:
    """ConCaps Fig. 3, step 1: beam search for all images at once. One beam is greedy decoding."""
    live, finished = empty_beams(decoder, memory), []
    for _ in range(decoder.max_tokens + 1):  # the words, and </s>
        log_probs = decoder.logits(live.states).log_softmax(-1)  # (B, C, V)
        if steer:
            log_probs = steer(log_probs, live.written)
        live, ended = extend(live, allowed(log_probs, live, decoder), decoder, memory, beams)
        finished.append(ended)  # set aside, as longer captions may yet push it out of the beam
        if live.done.all():
            break
    return likeliest(finished, decoder.tokens.pad, beams)


def empty_beams(decoder: Decoder, memory: Memory) -> Beams:
    """One for each image, which has read <s>: C equal ones would stay equal."""
    text = memory[0]["text"].keys
    prompt = torch.tensor(decoder.tokens.prompt, device=text.device).expand(len(text), 1, -1)
    states, past = decoder(prompt, memory)
    zeros = torch.zeros(len(text), 1, device=text.device)
    return Beams(prompt[..., :0], zeros, zeros, zeros.bool(), states[:, :, -1], past)


def allowed(log_probs: Tensor, live: Beams, decoder: Decoder) -> Tensor:
    """Put -inf, in place, wherever a beam may not write a token next: (B, C, V)."""
    end, pad, t = decoder.tokens.end, decoder.tokens.pad, live.written.shape[2]
    log_probs.index_fill_(2, decoder.banned, -inf)
    if t == 0:  # no caption is empty
        log_probs[..., end] = -inf
    if t == decoder.max_tokens:  # at the limit, it must end
        log_probs[..., :end] = log_probs[..., end + 1 :] = -inf
    # A finished beam stays in the race: it writes padding, at no cost.
    log_probs.masked_fill_(live.done[..., None], -inf)
    log_probs[..., pad].masked_fill_(live.done, 0)
    return log_probs


def extend(
    old: Beams, log_probs: Tensor, decoder: Decoder, memory: Memory, beams: int
) -> tuple[Beams, Candidates]:
    """ConCaps Fig. 3, one word: the new beams, and those of them that have just ended."""
    # Extend each beam by its C likeliest words, and keep the C with the best mean: (B, C).
    log_probs, words = log_probs.topk(min(beams, decoder.tokens.size))
    totals, lengths = old.totals[..., None] + log_probs, old.lengths + ~old.done
    parent, word, totals = keep_best(words, totals, lengths, beams)
    written, lengths, done = old.written[parent], lengths[parent], old.done[parent]
    past = [kept[parent] for kept in old.past] if beams > 1 else old.past

    # The decoder reads the new word.
    position = len(decoder.tokens.prompt) + written.shape[2]
    states, past = decoder(word[..., None], memory, past, position)
    written, states = torch.cat([written, word[..., None]], 2), states[:, :, 0]

    # GenScore, for the beams that have just written </s>; the others get -inf.
    ends = ~done & (word == decoder.tokens.end)
    ended = Candidates(written, (totals / lengths).masked_fill(~ends, -inf), states.float())
    done = done | ends | ~totals.isfinite()
    return Beams(written, totals, lengths, done, states, past), ended


def keep_best(
    words: Tensor, totals: Tensor, lengths: Tensor, beams: int
) -> tuple[tuple[Tensor, Tensor], Tensor, Tensor]:
    """The best of (B, C, C) extensions: the beam that each grew from, its word, and its total."""
    image = torch.arange(len(words), device=words.device)[:, None]  # (B, 1)
    means = (totals / lengths[..., None]).flatten(1)
    best = means.topk(min(beams, means.shape[1])).indices
    parent = (image, best // words.shape[2])
    return parent, words.flatten(1)[image, best], totals.flatten(1)[image, best]


def likeliest(sets: list[Candidates], pad: int, count: int) -> Candidates:
    """Each image's best candidates, from all these sets."""
    tokens, scores, states = zip(*sets)
    length = max(each.shape[2] for each in tokens)
    padded = [F.pad(each, (0, length - each.shape[2]), value=pad) for each in tokens]
    every = [torch.cat(parts, 1) for parts in (padded, scores, states)]  # (B, all, ·)
    best = every[1].topk(min(count, every[1].shape[1])).indices
    image = torch.arange(len(best), device=best.device)[:, None]
    return Candidates(*(part[image, best] for part in every))


@torch.no_grad()
def choose(model: ConCaps, found: Candidates, sizes: Sequence[int], config: Search) -> Tensor:
    """ConCaps Fig. 3, between the levels: score the candidates alone and in pairs, then choose."""
    # SingleCaptionScore = GenScore + VertCohScore
    single = found.scores + config.vertical_weight * model.vertical_score(found.states)
    images = torch.arange(len(single), device=single.device)
    choices, by_size = torch.zeros_like(images), defaultdict(list)
    for window in images.split(list(sizes)):
        by_size[len(window)].append(window)
    for windows in by_size.values():  # those of one size are searched together
        rows = torch.stack(windows)  # (G, W)
        states = found.states[rows]  # (G, W, C, D)
        # HoriCohScore of each image's candidates before each other image's
        later = states[:, :, None, :]  # (G, W, 1, C, D)
        with_each = [model.horizontal_score(s[:, None, :, None], later) for s in states.unbind(1)]
        pairs = config.horizontal_weight * torch.stack(with_each, 1)  # (G, W, W, C, C)
        reach = config.window if config.span else 0
        choices[rows] = caption_level(single[rows], pairs, config.caption_beam, reach)
    return choices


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
