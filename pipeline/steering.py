"""Beyond the paper: what steers a weakly trained decoder as it writes.

Such a decoder repeats itself, borrows any name or date in its text, misses the words that matter,
and has no sense of how long a picture's caption should be.

Shapes: B images, C candidates, T tokens, V vocabulary, D a picture's width.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from math import inf, log
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pipeline.keywords import Evidence, Keywords
from support.device import CPU
from support.presets import Config
from support.vocabulary import BytePairs

BRACKET_COST = 3  # or "(a) (b) (c)" fills up a caption that is too short
NAME_DOUBT, FIGURE_DOUBT = (1, 0.3, 0, 0), (1, 1, 1, 0)  # if used 0, 1, 2, or 3 and more times
SURE = 0.35  # the chance from which a name is not doubted at all

Steer = Callable[[Tensor, Tensor], Tensor]


def doubts(vocabulary: BytePairs, nearby: list[int]) -> Tensor:
    """How far to distrust each token, from 0 to 1, given the byte pairs around a picture: (V,).

    The more often the text uses a name, the likelier it is the picture's. A date or a count is
    nearly always about something else; but with no text, "two dogs" is about the picture.
    """
    known = [vocabulary.numbers[piece] for piece in nearby if piece in vocabulary.numbers]
    uses = torch.tensor(known, dtype=torch.long).bincount(minlength=vocabulary.tokens.size)
    doubt = torch.zeros(len(uses))
    for kind, by_uses in ((vocabulary.names, NAME_DOUBT), (vocabulary.figures, FIGURE_DOUBT)):
        doubt[kind] = torch.tensor(by_uses).float()[uses[kind].clamp(max=3)]
    if not nearby:
        doubt[vocabulary.counts] = 0
    return doubt


def hints(vocabulary: BytePairs, keywords: Keywords, evidence: Evidence) -> Tensor:
    """For the first token of each word: its chance, and that times its rarity. (2, V)."""
    found = torch.zeros(2, vocabulary.tokens.size)
    if not evidence.ranked:  # a picture with no text
        return found
    chances = keywords.chances(evidence, keywords.offered(evidence))
    first = torch.tensor([vocabulary.encode(f" {word}")[0] for word in chances])
    values = torch.tensor([[p, p * keywords.rarity(word)] for word, p in chances.items()])
    return found.scatter_reduce(1, first.expand(2, -1), values.T, "amax")


def by_chance(bias: Tensor, chance: Tensor, names: list[int], penalty: float) -> Tensor:
    """A name's chance says more than its count in the text, so it alone sets its bias: (…, V)."""
    known = torch.zeros_like(chance, dtype=torch.bool)
    known[..., names] = chance[..., names] > 0
    return torch.where(known, -penalty * (1 - chance / SURE).clamp(min=0), bias)


def spend(bonus: Tensor, steer: Steer, scores: Tensor, written: Tensor) -> Tensor:
    """Take a (B, 1, V) `bonus` back from the tokens that have had it, then `steer`."""
    had = bonus.expand_as(scores).gather(2, written)
    return steer(scores.scatter_(2, written, scores.gather(2, written) - had), written)


def learn_habits(captions: Sequence[list[int]], pictures: Tensor) -> dict[str, Any]:
    """From training captions: how many use each token, and how long those of a picture are."""
    habits = {"captions": len(captions), "uses": dict(Counter(t for c in captions for t in {*c}))}
    lengths = torch.tensor([max(1.0, len(caption)) for caption in captions]).log()
    x = F.normalize(pictures)  # (·, D)
    centred = x - x.mean(0)
    # Ridge regression: log length = w · picture + b
    w = torch.linalg.solve(centred.T @ centred + torch.eye(x.shape[1]), centred.T @ lengths)
    return habits | {"w": w.tolist(), "b": (lengths.mean() - x.mean(0) @ w).item()}


def expected_lengths(habits: dict[str, Any], pictures: Tensor) -> Tensor:
    """Of their captions, in tokens: (B, D) -> (B,)."""
    return (F.normalize(pictures) @ torch.tensor(habits["w"]) + habits["b"]).exp()


class Steering:
    """For one batch of images. It changes the scores of each beam's next word."""

    def __init__(
        self,
        config: Config,
        vocabulary: BytePairs,
        habits: dict[str, Any],
        pictures: Tensor,
        device: torch.device = CPU,
    ) -> None:
        self.config, self.tokens = config, vocabulary.tokens
        self.expected = expected_lengths(habits, pictures)
        self.shortest = (config.length_share * self.expected).clamp(max=0.9 * config.max_tokens)
        self.brackets = [vocabulary.encode(text)[-1] for text in ("(", " (")]
        uses = torch.ones(self.tokens.size)
        uses[list(habits["uses"])] = torch.tensor(list(habits["uses"].values())).float()
        self.rarity = 1 - uses.log() / log(habits["captions"] + 1)  # (V,) from 0 to 1
        self.rarity[vocabulary.names] /= 2  # a name may well come twice
        self.rarity[self.tokens.pad] = 0
        self.shortest, self.rarity = self.shortest.to(device), self.rarity.to(device)

    def __call__(self, scores: Tensor, written: Tensor) -> Tensor:
        """(B, C, V) log-probabilities of the next word. `written` is padding, then the tokens."""
        early = (written != self.tokens.pad).sum(2) < self.shortest[:, None]
        scores[..., self.tokens.end].masked_fill_(early, -inf)
        for bracket in {*self.brackets}:
            scores[..., bracket] -= BRACKET_COST * bool(self.config.length_share)
        echoes = self.config.echo_penalty * self.rarity[written]
        return scores.scatter_add_(2, written, -echoes)
