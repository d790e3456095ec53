"""Beyond the paper: what steers a weakly trained decoder as it writes.

Such a decoder repeats itself, and has no sense of how long a picture's caption should be.

Shapes: B images, C candidates, T tokens, V vocabulary, D a picture's width.
"""

from collections import Counter
from collections.abc import Sequence
from math import inf, log
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from support.device import moved
from support.presets import Config
from support.vocabulary import BytePairs

BRACKET_COST = 3  # or "(a) (b) (c)" fills up a caption that is too short


def learn_habits(captions: Sequence[list[int]], pictures: Tensor) -> dict[str, Any]:
    """From training captions: how many use each token, and how long those of a picture are."""
    habits = {"captions": len(captions), "uses": dict(Counter(t for c in captions for t in {*c}))}
    lengths = torch.tensor([max(1.0, len(caption)) for caption in captions]).log()
    x = F.normalize(pictures)  # (·, D)
    centred = x - x.mean(0)
    # Ridge regression: log length = w · picture + b
    w = torch.linalg.solve(centred.T @ centred + torch.eye(x.shape[1]), centred.T @ lengths)
    return habits | {"w": w.tolist(), "b": (lengths.mean() - x.mean(0) @ w).item()}


class Steering:
    """For one batch of images. It changes the scores of each beam's next word."""

    def __init__(
        self, config: Config, vocabulary: BytePairs, habits: dict[str, Any], pictures: Tensor
    ) -> None:
        self.config, self.tokens = config, vocabulary.tokens
        self.expected = (F.normalize(pictures) @ torch.tensor(habits["w"]) + habits["b"]).exp()
        self.shortest = (config.length_share * self.expected).clamp(max=0.9 * config.max_tokens)
        self.brackets = [vocabulary.encode(text)[-1] for text in ("(", " (")]
        uses = torch.ones(self.tokens.size)
        uses[list(habits["uses"])] = torch.tensor(list(habits["uses"].values())).float()
        self.rarity = 1 - uses.log() / log(habits["captions"] + 1)  # (V,) from 0 to 1
        self.rarity[vocabulary.names] /= 2  # a name may well come twice
        self.rarity[self.tokens.pad] = 0

    def __call__(self, scores: Tensor, written: Tensor) -> Tensor:
        """(B, C, V) log-probabilities of the next word. `written` is padding, then the tokens."""
        shortest, rarity = (moved(each, scores.device) for each in (self.shortest, self.rarity))
        early = (written != self.tokens.pad).sum(2) < shortest[:, None]
        scores[..., self.tokens.end].masked_fill_(early, -inf)
        for bracket in {*self.brackets}:
            scores[..., bracket] -= BRACKET_COST * bool(self.config.length_share)
        echoes = self.config.echo_penalty * rarity[written]
        return scores.scatter_add_(2, written, -echoes)
