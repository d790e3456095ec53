"""What several systems share: their inputs, additive attention, and the class around a decoder.

Shapes, in all these files: B images, K regions of width D, S sentences, T words, H the width,
V vocabulary. [a; b] joins two vectors, ⊙ multiplies them by element, and each W is its own layer.
"""

from collections.abc import Callable, Sequence
from math import inf
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from config import Config
from mssrd import MSSRD
from support.entities import Span
from support.tensors import masked_softmax, masked_sum
from support.vocabulary import Words

Sentences = tuple[str, ...]  # an article's, from the picture outwards
Tag = Callable[[Sequence[str]], list[list[Span]]]  # the entities of each text


class Boxed(NamedTuple):
    """The regions of a system that `reads_boxes`."""

    features: Tensor  # (B, K, D)
    mask: Tensor  # (B, K)
    boxes: Tensor  # (B, K, 4): left, top, right and bottom, as shares of the picture


class Story(NamedTuple):
    """The regions of a `Reader`."""

    features: Tensor
    mask: Tensor
    text: Tensor  # (B, rows, length): what `Reader.read` made of each article; 0 is padding


class Baseline(MSSRD):
    """A `decoder` as the only stage. Override `cross_entropy` or `self_critical` to train it."""

    decoder: Any
    config: Config

    def __init__(self, config: Config, vocabulary: Words, region_width: int) -> None:
        super().__init__(config, vocabulary.tokens, region_width, self.decoder)
        self.vocabulary = vocabulary


class Reader(Baseline):
    """A system that reads the article too. It decides what numbers stand for which words."""

    def __init__(self, config: Config, vocabulary: Words, region_width: int, tag: Tag) -> None:
        super().__init__(config, vocabulary, region_width)
        self.tag = tag

    @staticmethod
    def targets(captions: list[str], tag: Tag) -> list[str]:
        """The texts that its vocabulary is drawn from."""
        return captions

    def fit(self, text: Tensor) -> None:
        """Before training, take in a sample of the training articles."""

    def read(self, article: Sentences) -> Tensor:
        raise NotImplementedError

    def encode(self, caption: str, article: Sentences) -> list[int]:
        raise NotImplementedError

    def captions(self, written: Tensor, story: Story, articles: list[Sentences]) -> list[str]:
        raise NotImplementedError


class Attention(nn.Module):
    """Att(q, X) = Σ_k a_k · x_k, with a = softmax over k of  w · tanh(W x_k + W q)."""

    def __init__(self, query_width: int, item_width: int, width: int) -> None:
        super().__init__()
        self.key = nn.Linear(item_width, width)  # applied once, before the first word
        self.query = nn.Linear(query_width, width, bias=False)
        self.score = nn.Linear(width, 1, bias=False)

    def forward(self, q: Tensor, keys: Tensor, items: Tensor, mask: Tensor) -> tuple[Tensor, ...]:
        """The sum, and the weights a, (B, K)."""
        scores = self.score(torch.tanh(keys + self.query(q)[:, None])).squeeze(2)
        weights = masked_softmax(scores, mask, 1) * mask
        return masked_sum(items, weights), weights


def mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


def masked_max(vectors: Tensor, mask: Tensor) -> Tensor:
    """(..., K, H), (..., K) -> (..., H). Of no vector at all, it is 0."""
    vectors = F.pad(vectors.masked_fill(~mask[..., None], -inf), (0, 0, 0, 1), value=-inf)
    return vectors.amax(-2).nan_to_num(neginf=0)


def normalised(x: Tensor) -> Tensor:
    """LN(x), with nothing learned."""
    return F.layer_norm(x, x.shape[-1:])
