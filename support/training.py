"""The training loop of both papers: AMP, the log, validation, checkpoints and resuming."""

import json
import math
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from support import parallel
from support.console import UserError, notice, progress
from support.device import autocast, half_precision
from support.presets import Config
from support.results import labelled
from support.runs import Run, Setup
from support.workers import loaded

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


class Trainer:
    """The seed and the step alone decide batches and dropout, so resuming changes nothing."""

    def __init__(self, task: Task, run: Run, device: torch.device, workers: int = 0) -> None:
        self.task, self.run, self.device, self.workers = task, run, device, workers
        self.weights = [weight for weight in task.model.parameters() if weight.requires_grad]
        self.scaler = torch.amp.GradScaler(enabled=half_precision(device) == torch.float16)
        self.total = sum(phase.steps for phase in task.phases)
        self.step, self.best, self.bad_steps = 0, -math.inf, 0
        self.optimizer = self.new_optimizer()
        if last := parallel.from_first(self.last_checkpoint):
            self.step, self.best = last["step"], last["best"]
            task.model.load_state_dict(last["model"])
            self.optimizer.load_state_dict(last["optimizer"])
            if last["scaler"]:
                self.scaler.load_state_dict(last["scaler"])
        self.call = parallel.replica(task.model)

    def last_checkpoint(self) -> dict[str, Any] | None:
        if not (self.run.folder / "last.pt").is_file():
            return None
        last = self.run.load("last.pt")
        if (processes := last.get("processes", 1)) != parallel.size():
            raise UserError(
                f"the run has {processes} process(es), not {parallel.size()}, and that decides "
                "each step's batches; resume it with as many, or start a new run"
            )
        return last

    def phase(self) -> tuple[Phase, int]:
        """The phase of the next step, and that step's number in it."""
        step = self.step
        for phase in self.task.phases:
            if step < phase.steps:
                break
            step -= phase.steps
        return phase, step

    def new_optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(
            self.weights, betas=(0.9, 0.999), eps=self.phase()[0].epsilon, fused=True
        )

    def train(self) -> None:
        accumulate, processes = self.task.config.accumulate, parallel.size()
        first, last = (step * accumulate * processes for step in (self.step, self.total))
        mine = islice(enumerate(self.task.batches), first + parallel.rank(), last, processes)
        with ExitStack() as stack:
            stop = stack.enter_context(stop_requests())
            log = None if parallel.rank() else stack.enter_context(self.run.open_log(self.step))
            bar = stack.enter_context(progress(initial=self.step, total=self.total))
            batches = loaded(self.task.load, mine, self.workers, self.device)
            stack.enter_context(closing(batches))
            while self.step < self.total:
                phase, step = self.phase()
                values = self.update(phase, step, *islice(batches, accumulate))
                self.step += 1
                record = {"step": self.step, "phase": phase.name} | values
                bar.set_description(phase.name, refresh=False)
                bar.set_postfix(loss=record["loss"], refresh=False)
                bar.update()
                phase_over = step + 1 == phase.steps
                due = phase_over or (step + 1) % self.task.config.validate_every == 0
                if due:
                    record |= parallel.from_first(self.validate)
                if log:
                    log.write(json.dumps(record) + "\n")
                if phase_over and self.step < self.total:
                    best = parallel.from_first(lambda: self.run.load("best.pt")["model"])
                    self.task.model.load_state_dict(best)
                    self.optimizer = self.new_optimizer()
                stopping = parallel.anywhere(stop.is_set())
                if due or stopping:
                    parallel.from_first(self.save_last)
                if stopping:
                    notice(f"Saved step {self.step}. To go on: --resume --out {self.run.folder}")
                    raise KeyboardInterrupt

    def gradients(self, phase: Phase, step: int, batches: Sequence[Any]) -> dict[str, float]:
        """Leave on the weights the mean gradient of all processes' batches. Gives mean terms."""
        self.task.model.train()
        self.optimizer.zero_grad()
        sums: dict[str, Any] = {}
        for i, batch in enumerate(batches):
            number = (self.step * len(batches) + i) * parallel.size() + parallel.rank()
            torch.manual_seed(self.task.config.seed * 1_000_003 + number + 1)
            with parallel.averaging(self.call, now=i + 1 == len(batches)):
                with autocast(self.device, self.task.config.cpu_amp):
                    terms = self.call(partial(phase.terms, batch, step))
                self.scaler.scale(terms["loss"] / len(batches)).backward()
            sums = {name: sums.get(name, 0) + value.detach() for name, value in terms.items()}
        self.scaler.unscale_(self.optimizer)
        norm = nn.utils.get_total_norm([w.grad for w in self.weights if w.grad is not None])
        values = {name: total.item() / len(batches) for name, total in sums.items()}
        return parallel.means(values | {"gradient_norm": norm.item()})

    def update(self, phase: Phase, step: int, batch: Any, *more: Any) -> dict[str, Any]:
        """One step. A loss or a gradient that is not finite never reaches the weights."""
        rate = self.optimizer.param_groups[0]["lr"] = phase.rate(step)
        values = self.gradients(phase, step, (batch, *more))
        sound = math.isfinite(values["loss"] + values["gradient_norm"])
        if sound:
            if self.task.config.clip:
                phase.clip(self.weights)
            self.scaler.step(self.optimizer)
        self.scaler.update()
        finding_scale = self.scaler.get_scale() > 1 and math.isfinite(values["loss"])
        self.bad_steps = 0 if sound or finding_scale else self.bad_steps + 1
        if self.bad_steps == MAX_BAD_STEPS:
            causes = " and ".join(
                name for name, value in values.items() if not math.isfinite(value)
            )
            raise UserError(
                f"{causes} not finite for {MAX_BAD_STEPS} steps, up to step {self.step + 1}; "
                "start a new run with a lower --rate"
            )
        return {k: round(v, 6) if math.isfinite(v) else None for k, v in values.items()} | {
            "rate": rate
        }

    def validate(self) -> dict[str, float]:
        """Keep the best weights. With no validation data, the latest count as the best."""
        if self.task.validate is None:
            self.save("best.pt")
            return {}
        self.task.model.eval()
        with torch.no_grad():
            result = self.task.validate()
        better = result.score > self.best
        scores = ", ".join(f"{name} {value:.2f}" for name, value in result.logged.items())
        notice(f"Step {self.step}: {scores}{' (best so far)' if better else ''}")
        for generated, reference in result.samples:
            notice(labelled("generated", generated) + "\n" + labelled("reference", reference))
        if better:
            self.best = result.score
            self.save("best.pt")
        return result.logged

    def save_last(self) -> None:
        states = {"optimizer": self.optimizer.state_dict(), "scaler": self.scaler.state_dict()}
        self.save("last.pt", best=self.best, processes=parallel.size(), **states)

    def save(self, name: str, **more: Any) -> None:
        task = self.task
        self.run.save(
            name, task.config, task.setup, step=self.step, model=task.model.state_dict(), **more
        )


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
