"""ConCaps eq. 7-12, on seven images in four windows. Two of the windows are of one article."""

import torch
from torch import Tensor

import coherence
from config import Config
from data import Batch
from teaching.checks import Check, Checks, filled, learns, numbers

WINDOW, ARTICLE = torch.tensor([0, 0, 0, 1, 1, 2, 3]), torch.tensor([5, 5, 5, 9, 9, 5, 2])
ALL = Batch(torch.zeros(7, 2, 1), torch.ones(7, dtype=torch.bool), WINDOW, WINDOW)
SOME = ALL._replace(has_fake=torch.tensor([1, 0, 1, 1, 0, 1, 1]).bool(), article=ARTICLE)
NONE = ALL._replace(has_fake=~ALL.has_fake)
LONE = ALL._replace(window=torch.arange(7), article=torch.zeros(7, dtype=torch.long))

BOOL = "A mask is of the type bool."
EMPTY = "A batch with nothing to compare costs 0, as a tensor."
LARGE = "A logit can be ±200, where σ rounds to 0 or 1. Find a function that takes the logit."


def head(states: int) -> coherence.Head:
    return filled(coherence.Head(Config(width=4, head_width=5), states))


def states() -> tuple[Tensor, Tensor]:
    return numbers("true", 7, 4).requires_grad_(), numbers("fake", 7, 4).requires_grad_()


def check_vertical_loss() -> Checks:
    loss, mlp, (true, fake) = coherence.vertical_loss, head(1), states()
    hint = "True is the label 1 and fake the label 0. Add an image's two terms, then average."
    yield Check(loss(mlp, true, fake, ALL), hint)
    yield Check(loss(mlp, true, fake), "With no batch, every image has a fake.")
    yield Check(loss(mlp, true, fake, SOME), "An image with no fake counts for neither term.")
    yield Check(loss(mlp, true, fake, NONE), EMPTY)
    yield Check(loss(mlp, 500 * true, 500 * fake, ALL), LARGE)
    yield learns(loss(mlp, true, fake, SOME), true, fake)


def check_positive_mask() -> Checks:
    mask = coherence.positive_mask(WINDOW)
    yield Check(mask.dtype == torch.bool, BOOL)
    yield Check(not mask.diagonal().any(), "No image is its own neighbour.")
    yield Check(mask, "Both (i, j) and (j, i) count, if i and j share a window.")
    yield Check(coherence.positive_mask(LONE.window), "An image alone in its window has no pair.")


def check_fake_mask() -> Checks:
    mask = coherence.fake_mask(WINDOW, ALL.has_fake)
    yield Check(mask.dtype == torch.bool, BOOL)
    yield Check(mask, "If all the images have fakes, this is eq. 8.")
    yield Check(coherence.fake_mask(WINDOW, SOME.has_fake), "Image j needs a fake, and i does not.")


def check_stranger_mask() -> Checks:
    mask = coherence.stranger_mask(SOME.article)
    yield Check(mask.dtype == torch.bool, BOOL)
    yield Check(mask, "Both (i, j) and (j, i) count, if their articles differ.")
    yield Check(coherence.stranger_mask(LONE.article), "One article has no strangers in it.")


def check_contrast() -> Checks:
    loss, few, many = coherence.contrast, torch.eye(3).bool(), torch.ones(3, 3).triu().bool()
    positive, negative = numbers("+", 3, 3).requires_grad_(), numbers("-", 3, 3).requires_grad_()
    hint = "The loss falls as the positives rise, and as the negatives fall."
    yield Check(loss(positive[0], negative[0]), hint)
    yield Check(loss(positive[0], negative[0, :1]), "Every pair weighs the same, of either kind.")
    hint = "Only the pairs in a mask count, in the sum and in what it is divided by."
    yield Check(loss(positive, negative, few, many), hint)
    yield Check(loss(positive, negative, few & ~few, few & ~few), EMPTY)
    yield Check(loss(200 * positive, 200 * negative, many, many), LARGE)
    yield learns(loss(positive, negative, few, many), positive, negative)


def check_horicoh1_loss() -> Checks:
    loss, mlp, (true, fake) = coherence.horicoh1_loss, head(2), states()
    hint = "(true i, true j) is the positive, and (true i, fake j) the negative."
    yield Check(loss(mlp, true, fake, ALL), hint)
    hint = "If j has no fake, (i, j) gives neither pair. Neighbours share a window."
    yield Check(loss(mlp, true, fake, SOME), hint)
    yield Check(loss(mlp, true, fake, NONE), EMPTY)
    yield learns(loss(mlp, true, fake, SOME), true, fake)


def check_horicoh2_loss() -> Checks:
    loss, mlp, (true, _) = coherence.horicoh2_loss, head(2), states()
    yield Check(loss(mlp, true, ALL), "Neighbours are the positives, and strangers the negatives.")
    hint = "Two windows of one article are neither neighbours nor strangers. Fakes play no part."
    yield Check(loss(mlp, true, SOME), hint)
    yield Check(loss(mlp, true, LONE), EMPTY)
    yield learns(loss(mlp, true, SOME), true)
