"""The checks of each assignment. They call a function, and never work out its answer themselves.

Beside NAME.py, NAME.pt has the right values: `python -m teaching.assign --store` writes it.
"""

from collections.abc import Iterator
from math import prod
from random import Random
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from support.vocabulary import Tokens

Module = TypeVar("Module", bound=nn.Module)
TOKENS = Tokens(size=8, prompt=(1,), end=2, pad=0, banned=(0, 1))


class Check(NamedTuple):
    value: Tensor | bool  # a result, or a property that must hold
    hint: str
    gradient: bool = False  # stored answers carry none, so this waits until they are not needed


Checks = Iterator[Check]


def numbers(seed: str, *shape: int) -> Tensor:
    """From -1 to 1, and the same on every machine and with every PyTorch."""
    rng = Random(seed)
    return torch.tensor([2 * rng.random() - 1 for _ in range(prod(shape))]).view(shape)


@torch.no_grad()
def filled(module: Module) -> Module:
    """With weights that depend on their names alone."""
    for name, weight in module.named_parameters():
        weight.copy_(numbers(name, *weight.shape))
    return module.eval()


def learns(result: Tensor, *inputs: Tensor) -> Check:
    """The gradient of a result, with respect to inputs that require one."""
    if result.requires_grad:
        (result * numbers("weights", *result.shape)).sum().backward()
    found = [torch.zeros_like(x) if x.grad is None else x.grad for x in inputs]
    hint = "The result is right, but not its gradient. Is something detached, or made a number?"
    return Check(torch.cat([each.flatten() for each in found]), hint, gradient=True)
