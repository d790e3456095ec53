"""Sets and rows of different lengths, padded so that they fit in one tensor."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence


class Context(NamedTuple):
    """For each of B images, a set of vectors that a decoder attends to."""

    features: Tensor  # (B, S, D)
    mask: Tensor  # (B, S), True where there is an item


def pad_rows(rows: Iterable[Sequence[int]], pad: int) -> Tensor:
    return pad_sequence([torch.tensor(row) for row in rows], batch_first=True, padding_value=pad)


def masked_softmax(scores: Tensor, mask: Tensor, dim: int) -> Tensor:
    """Padding gets no weight. The least number, unlike -inf, gives no NaN if all is padding."""
    return scores.masked_fill(~mask, torch.finfo(scores.dtype).min).softmax(dim)


def masked_sum(vectors: Tensor, weights: Tensor) -> Tensor:
    """Σ_i weight_i · vector_i, where padding has weight 0: (B, S, D), (B, S) -> (B, D)."""
    return (weights.to(vectors.dtype)[:, None] @ vectors).squeeze(1)


def masked_mean(vectors: Tensor, mask: Tensor) -> Tensor:
    """(B, S, D), (B, S) -> (B, D). Of no vector at all, it is 0."""
    return masked_sum(vectors, mask) / mask.sum(1, keepdim=True).clamp(min=1)
