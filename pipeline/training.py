"""What the loop in train.py is handed: a task, and its phases."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor, nn

from config import Config
from pipeline.formats import Setup


@dataclass(frozen=True)
class Phase:
    """Training under one loss, with a fresh Adam, from the best weights so far."""

    name: str
    steps: int
    rate: Callable[[int], float]  # of the phase's step, from 0
    terms: Callable[[Any, int], dict[str, Tensor]]  # of a batch and that step; `loss` is minimised
    clip: Callable[[list[nn.Parameter]], object]  # changes their gradients
    epsilon: float = 1e-8  # Adam's


class Validation(NamedTuple):
    score: float  # the best checkpoint has the highest
    logged: dict[str, float]
    samples: list[tuple[str, str]]  # generated, reference


@dataclass(frozen=True)
class Task:
    """All that the loop knows about a paper."""

    config: Config
    setup: Setup
    model: nn.Module
    phases: list[Phase]
    batches: Iterator[Any]  # which examples each holds; they never end
    load: Callable[[Any, int], Any]  # reads such a batch, given its number, for `Phase.terms`
    validate: Callable[[], Validation] | None
    rehearse: Callable[[], None] = lambda: None  # decodes one batch, as validation will
    loads_on_cpu: bool = True  # so that worker processes can do it
