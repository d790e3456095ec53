"""Drawing words by chance, and what the log says of the paragraphs."""

import torch
from torch import Tensor


def draw(logits: Tensor) -> Tensor:
    """One word from each row's distribution, by inverting its running sum: (B, V) -> (B, 1)."""
    running = logits.softmax(1).cumsum(1)
    point = (1 - torch.rand_like(running[:, :1])) * running[:, -1:]
    return torch.searchsorted(running, point).clamp(max=logits.shape[1] - 1)


def true_rows(mask: Tensor) -> list[Tensor]:
    """For each column, the numbers of its true rows. All of them cost one read from the device."""
    order, counts = mask.T.int().argsort(descending=True, stable=True), mask.sum(0).tolist()
    return [rows[:count] for rows, count in zip(order, counts)]


def habits(paragraphs: list[list[int]]) -> dict[str, Tensor]:
    """The two things that SCST is known to distort, as means over the paragraphs."""
    trigrams = [list(zip(words, words[1:], words[2:])) for words in paragraphs]
    return {
        "length": torch.tensor([len(words) - 1.0 for words in paragraphs]).mean(),
        "repeated_trigrams": torch.tensor([float(len(t) - len(set(t))) for t in trigrams]).mean(),
    }
