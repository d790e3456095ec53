"""What the loop in train.py is handed, and what watches over it."""

import math
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor, nn

from support.console import UserError, notice
from support.presets import Config
from support.results import labelled
from support.runs import Setup

MAX_BAD_STEPS = 10


@dataclass(frozen=True)
class Phase:
    """Training under one loss, with a fresh Adam, from the best weights so far."""

    name: str
    steps: int
    rate: Callable[[int], float]  # of the phase's step, from 0
    terms: Callable[[Any, int], dict[str, Tensor]]  # of a batch and that step; `loss` is minimised
    clip: Callable[[list[nn.Parameter]], object]
    epsilon: float = 1e-8


class Validation(NamedTuple):
    score: float  # the best checkpoint has the highest
    logged: dict[str, float]
    samples: list[tuple[str, str]]  # generated, reference

    def text(self, step: int, best: bool) -> str:
        scores = ", ".join(f"{name} {value:.2f}" for name, value in self.logged.items())
        pairs = (
            f"\n{labelled('generated', g)}\n{labelled('reference', r)}" for g, r in self.samples
        )
        return f"Step {step}: {scores}{' (best so far)' * best}{''.join(pairs)}"


@dataclass(frozen=True)
class Task:
    """All that the loop knows about a paper."""

    config: Config
    setup: Setup
    model: nn.Module
    batches: Iterator[Any]
    phases: list[Phase]
    validate: Callable[[], Validation] | None
    # Given a batch and its number, the reading that `terms` would do, done ahead and on the CPU.
    load: Callable[[Any, int], Any] = lambda batch, _: batch


class Watch:
    """Counts the steps in a row that taught nothing."""

    bad_steps = barren_steps = 0

    def checked(self, values: dict[str, float], step: int, scale: float) -> dict[str, Any]:
        """The values for the log. An fp16 scaler that is still finding its `scale` is no fault."""
        bad = [name for name, value in values.items() if not math.isfinite(value)]
        self.bad_steps = self.bad_steps + 1 if "loss" in bad or (bad and scale <= 1) else 0
        if self.bad_steps == MAX_BAD_STEPS:
            raise UserError(
                f"{' and '.join(bad)} not finite for {MAX_BAD_STEPS} steps, up to step {step}; "
                "start a new run with a lower --rate"
            )
        barren = values.get("sample_reward") == values.get("greedy_reward") == 0
        self.barren_steps = self.barren_steps + 1 if barren else 0
        if self.barren_steps == 5:
            notice("Warning: every reward is 0, so SCST learns nothing; it needs more --steps.")
        return {name: None if name in bad else round(value, 6) for name, value in values.items()}


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """Ctrl-C or SIGTERM sets the event, so that the step can end and be saved."""
    stop = threading.Event()

    def request(number: int, _: object) -> None:
        if stop.is_set() and number == signal.SIGINT:  # under torchrun, SIGTERM can come twice
            raise KeyboardInterrupt
        stop.set()

    signals = (signal.SIGINT, signal.SIGTERM)
    in_main_thread = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, request) for number in signals if in_main_thread}
    try:
        yield stop
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
