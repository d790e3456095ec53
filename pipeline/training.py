"""What the loop in train.py is handed, and what watches over it."""

import json
import math
import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import IO, Any, NamedTuple

import torch
from torch import Tensor, nn
from tqdm import tqdm

from pipeline.runs import Setup
from report.results import labelled
from support.console import UserError, notice
from support.presets import Config

MAX_BAD_STEPS = 10


@dataclass(frozen=True)
class Phase:
    """Training under one loss, with a fresh Adam, from the best weights so far."""

    name: str
    steps: int
    rate: Callable[[int], float]  # of the phase's step, from 0
    terms: Callable[[Any, int], dict[str, Tensor]]  # of a batch and that step; `loss` is minimised
    clip: Callable[..., object]  # of the weights
    epsilon: float = 1e-8
    by_norms: bool = False  # whether `clip` also takes their `gradient_norms`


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


def gradient_norms(weights: list[nn.Parameter]) -> Tensor:
    return torch.stack(torch._foreach_norm([w.grad for w in weights if w.grad is not None]))


def clip_norms(config: Config, weights: list[nn.Parameter], norms: Tensor | None = None) -> None:
    """Scale the gradients down to a norm of --clip: each by itself, or all together."""
    norms = gradient_norms(weights) if norms is None else norms
    if config.clip_each:
        factors = (config.clip / (norms + 1e-6)).clamp(max=1)
        torch._foreach_mul_([w.grad for w in weights if w.grad is not None], factors.unbind())
    else:
        nn.utils.clip_grads_with_norm_(weights, config.clip, norms.norm())


def step_if(sound: Tensor, optimizer: Any, scaler: torch.amp.GradScaler) -> None:
    """Where it can, fused Adam itself looks at the verdict, and the host need not wait for it."""
    if optimizer.defaults.get("fused") and (sound.is_cuda or sound.is_cpu):
        optimizer.found_inf = (~sound).float()
        scaler.step(optimizer)
    elif sound:
        scaler.step(optimizer)
    scaler.update()


class Late(Mapping[str, Any]):
    """Values on their way from a GPU. The first look at them waits."""

    def __init__(self, read: Callable[[], dict[str, Any]]) -> None:
        self.read = read

    @cached_property
    def arrived(self) -> dict[str, Any]:
        return self.read()

    def __getitem__(self, name: str) -> Any:
        return self.arrived[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.arrived)

    def __len__(self) -> int:
        return len(self.arrived)


def fetched(names: list[str], values: Tensor) -> Mapping[str, float]:
    """A step's one read from the device."""
    if not values.is_cuda:
        return dict(zip(names, values.tolist()))
    copy, copied = values.to("cpu", non_blocking=True), torch.cuda.current_stream().record_event()
    return Late(lambda: copied.synchronize() or dict(zip(names, copy.tolist())))


class Log:
    """Shows and writes each step's values a step late, when the device is busy with the next."""

    def __init__(self, file: IO[str] | None, bar: tqdm) -> None:
        self.file, self.bar = file, bar
        self.waiting: list[tuple[int, str, Mapping[str, Any]]] = []

    def add(self, step: int, phase: str, values: Mapping[str, Any]) -> None:
        self.flush()
        self.waiting.append((step, phase, values))

    def flush(self, **more: float) -> None:
        if self.waiting:
            step, phase, values = self.waiting.pop()
            self.bar.set_postfix(phase=phase, loss=values["loss"], refresh=False)
            self.bar.update()
            if self.file:
                self.file.write(json.dumps({"step": step, "phase": phase, **values, **more}) + "\n")

    close = flush


class Watch:
    """Counts the steps in a row that taught nothing."""

    bad_steps = barren_steps = 0

    def __init__(self, scaler: torch.amp.GradScaler) -> None:
        self.scaler = scaler

    def logged(self, values: Mapping[str, float], step: int, rate: float) -> Mapping[str, Any]:
        """The values for the log, which are checked when they have arrived."""
        late = Late(lambda: self.checked(values, step) | {"rate": rate})
        return late if isinstance(values, Late) else late.arrived

    def checked(self, values: Mapping[str, float], step: int) -> dict[str, Any]:
        bad = [name for name, value in values.items() if not math.isfinite(value)]
        # An fp16 scaler that is still finding its scale is no fault.
        faulty = "loss" in bad or (bad and self.scaler.get_scale() <= 1)
        self.bad_steps = self.bad_steps + 1 if faulty else 0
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
