"""ConCaps Fig. 3, on random scores, which have no ties."""

from math import inf

import torch
from torch import Tensor

import beam
from teaching.checks import Check, Checks, numbers


def kept(lengths: list[list[int]], beams: int) -> Tensor:
    """A row for each kept extension, in the order of the words: its beam, word and total."""
    counts = torch.tensor(lengths).float()
    totals = numbers("totals", *counts.shape, 3) - 2
    words = torch.arange(totals.numel()).flip(0).view_as(totals)
    parent, word, total = beam.keep_best(words, totals, counts, beams)
    rows = torch.stack([torch.arange(counts.numel()).view_as(counts)[parent], word, total], 2)
    return rows.take_along_dim(word.argsort(1)[..., None], 1)


def check_keep_best() -> Checks:
    hint = "Higher is better, and all the extensions of an image's beams compete with each other."
    yield Check(kept([[1, 1, 1]] * 4, 3), hint)
    yield Check(kept([[4, 4, 4]] * 4, 2), "Give the totals themselves, and keep `beams` of them.")
    yield Check(
        kept([[2, 5, 4], [6, 6, 3]], 3), "Beams differ in length, so rank them by the mean."
    )
    yield Check(kept([[1], [1]], 5), "At the first word, there can be fewer extensions than beams.")


def check_caption_level() -> Checks:
    def search(images: int, beams: int, weight: float = 3, reach: int = 0) -> Tensor:
        single, pairs = numbers("single", 24, images, 3), numbers("pairs", 24, images, images, 3, 3)
        return beam.caption_level(single, weight * pairs, beams, reach)

    yield Check(search(1, 3), "A lone image gets its candidate with the highest single score.")
    yield Check(search(3, 3, weight=0), "If all pairs score 0, each image gets its own best.")
    yield Check(search(2, 9), "Add the pair's score to the mean. The earlier image is named first.")
    yield Check(search(4, 81), "Average over all the pairs i < j, and not only those side by side.")
    yield Check(search(4, 2), "Only `beams` paths live on after each image, by their score so far.")
    yield Check(search(4, 81, reach=2), "With a `reach`, a pair counts only if j - i is below it.")
    single = numbers("single", 24, 3, 3).index_fill(2, torch.tensor([0]), -inf)
    paths = beam.caption_level(single, numbers("pairs", 24, 3, 3, 3, 3), 4)
    yield Check(paths, "A candidate that was never finished scores -inf, and is not chosen.")
    yield Check(paths.dtype == torch.long, "Candidates' numbers are of the type long.")
