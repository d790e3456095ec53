"""MSSRD eq. 4-10, on two images. The second can have padding, which holds random numbers too."""

from collections.abc import Callable

import torch
from torch import Tensor

import mssrd
from config import Config
from support.tensors import Context
from teaching.checks import Check, Checks, learns, numbers

CLAMP, SHIFT = Config(gate="clamp"), Config(gate="shift", gamma=3.0)


def drafts(words: int = 5, regions: int = 3) -> tuple[Context, Context]:
    """E and U, with so many of the second image's 5 words and 3 regions real."""

    def context(name: str, real: int, items: int) -> Context:
        mask = torch.arange(items) < torch.tensor([[items], [real]])
        return Context(numbers(name, 2, items, 4).requires_grad_(), mask)

    return context("words", words, 5), context("regions", regions, 3)


def check_similarity() -> Checks:
    words, regions = drafts()
    yield Check(mssrd.similarity(words, regions), "It is a plain dot product, with no scaling.")
    yield learns(mssrd.similarity(words, regions), words.features, regions.features)


def check_gate() -> Checks:
    a, b = numbers("a", 2, 5, 4).requires_grad_(), numbers("b", 2, 5, 4).requires_grad_()
    yield Check(mssrd.gate(a, b, CLAMP), 'Under "clamp", a negative cosine becomes 0.')
    yield Check(mssrd.gate(a, b, SHIFT), 'Under "shift", a cosine of -1 becomes 0, and 1 stays.')
    yield Check(mssrd.gate(0 * a, b, SHIFT), "A context can be all zeros. Its cosine is 0.")
    yield learns(mssrd.gate(a, b, SHIFT), a, b)


def selecting(select: Callable[..., tuple[Tensor, Tensor]], gates: str, total: str) -> Checks:
    """The two selections go wrong in the same ways."""
    cases = {
        gates: (drafts(), CLAMP),
        "γ and the kind of gate come from `config`.": (drafts(), SHIFT),
        "Padded words need a mask, in each place where words are weighed.": (
            drafts(words=3),
            SHIFT,
        ),
        "Padded regions need a mask, in each place where they are weighed.": (drafts(3, 2), SHIFT),
    }
    for hint, ((words, regions), config) in cases.items():
        vector, weights = select(words, regions, config)
        yield Check(weights, hint)
        yield Check(vector, total)
    yield learns(torch.cat([vector, weights], 1), words.features, regions.features)


def check_select_words() -> Checks:
    return selecting(
        mssrd.select_words,
        "The first softmax runs over the words, and the second, after γ, over the regions.",
        "R is right. E' is a sum of the words' own vectors, not a mean.",
    )


def check_select_regions() -> Checks:
    def select(words: Context, regions: Context, config: Config) -> tuple[Tensor, Tensor]:
        return mssrd.select_regions(words, regions, numbers("R", 2, 5).abs() * words.mask, config)

    return selecting(
        select,
        "Normalise over the regions, then over the words; weigh by `kept`; and give 1 - R, not R.",
        "1 - R is right. V' is a sum of the regions' own vectors, not a mean.",
    )
