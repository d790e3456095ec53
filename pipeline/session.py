"""What surrounds the loop in train.py: the run folder, the log, signals and other processes.

The seed and the step alone decide the batches and the dropout, so resuming changes nothing. Under
torchrun, `from_first` has one process do whatever touches the run folder.
"""

import json
import math
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, Self

import torch
from torch.amp import GradScaler
from torch.optim import Optimizer

from pipeline.judges import resuming
from pipeline.runs import Run
from pipeline.training import Phase, Task
from support import parallel
from support.console import UserError, labelled, notice, progress
from support.parallel import from_first
from support.workers import loaded, stop_requests

MAX_BAD_STEPS = 10


class Session:
    """One process's work on a run, from where that was left."""

    def __init__(self, task: Task, run: Run) -> None:
        self.task, self.run = task, run
        self.step, self.best = 0, -math.inf  # the steps of all phases; the best validation score
        self.line: dict[str, Any] = {}  # this step's, for the log
        self.bad_steps = self.barren_steps = 0  # in a row
        self.last = from_first(lambda: run.resumed(parallel.size()) or {})
        if self.last:
            self.step, self.best = self.last["step"], max(self.last["best"], self.stored_best())
            task.model.load_state_dict(self.last.pop("model"))
        self.saved_step = self.step

    @contextmanager
    def opened(self, workers: int = 0) -> Iterator[Self]:
        task, total = self.task, sum(phase.steps for phase in self.task.phases)
        mine = parallel.turns(task.batches, self.step, total, task.config.accumulate)
        with (
            stop_requests() as self.stop,
            nullcontext() if parallel.rank() else self.run.open_log(self.step) as self.log,
            progress(initial=self.step, total=total) as self.bar,
            closing(loaded(task.load, mine, workers * task.loads_on_cpu)) as self.loaded,
        ):
            if self.last.get("line") and from_first(self.run.logged_steps) < self.step:
                self.line = self.last["line"]  # that step was saved, but never validated
                self.validate()
                self.end_step()
            yield self

    def phases(self) -> list[Phase]:
        """The task's, with losses whose gradients are averaged over the processes."""
        call = parallel.replica(self.task.model)
        return [replace(phase, terms=partial(call, phase.terms)) for phase in self.task.phases]

    def begin(self, phase: Phase, optimizer: Optimizer, scaler: GradScaler) -> range:
        """The phase's steps that are still to do. A later phase starts from the best weights."""
        self.phase, self.optimizer, self.scaler = phase, optimizer, scaler
        earlier = self.task.phases[: [each.name for each in self.task.phases].index(phase.name)]
        todo = range(self.step - sum(each.steps for each in earlier), phase.steps)
        if self.last.get("scaler"):
            scaler.load_state_dict(self.last.pop("scaler"))
        if todo and todo.start:
            optimizer.load_state_dict(self.last.pop("optimizer"))
        elif todo and earlier:
            self.task.model.load_state_dict(from_first(lambda: self.run.load("best.pt"))["model"])
        return todo

    def batches(self) -> Iterator[Any]:
        """This process's batches for the next step. Each seeds the dropout that it will meet."""
        config = self.task.config
        for i in range(config.accumulate):
            batch = next(self.loaded)
            number = (self.step * config.accumulate + i) * parallel.size() + parallel.rank()
            torch.manual_seed(config.seed * 1_000_003 + number + 1)
            yield batch

    def count(self, values: dict[str, float], rate: float) -> None:
        """Take note of a step, and end a run that has stopped learning."""
        self.step += 1
        values = parallel.means(values)
        bad = [name for name, value in values.items() if not math.isfinite(value)]
        # An fp16 scaler that is still finding its scale is no fault.
        faulty = "loss" in bad or (bad and self.scaler.get_scale() <= 1)
        self.bad_steps = self.bad_steps + 1 if faulty else 0
        if self.bad_steps == MAX_BAD_STEPS:
            raise UserError(
                f"{' and '.join(bad)} not finite for {MAX_BAD_STEPS} steps, up to step "
                f"{self.step}; start a new run with a lower --rate"
            )
        barren = values.get("sample_reward") == values.get("greedy_reward") == 0
        self.barren_steps = self.barren_steps + 1 if barren else 0
        if self.barren_steps == 5:
            notice("Warning: every reward is 0, so SCST learns nothing; it needs more --steps.")
        shown = {name: None if name in bad else round(value, 6) for name, value in values.items()}
        self.line = {"step": self.step, "phase": self.phase.name, **shown, "rate": rate}
        self.bar.set_postfix(phase=self.phase.name, loss=shown["loss"], refresh=False)
        self.bar.update()

    def save(self) -> None:
        """last.pt: all that it takes to go on from here."""
        states = {"optimizer": self.optimizer.state_dict(), "scaler": self.scaler.state_dict()}
        facts = {"best": self.best, "line": self.line, "processes": parallel.size()}
        from_first(lambda: self.write("last.pt", **states, **facts))
        self.saved_step = self.step

    def validate(self) -> None:
        """best.pt: the weights with the best score. With no validation data, the latest."""

        def scores() -> dict[str, float]:
            if self.task.validate is None:
                self.write("best.pt")
                return {}
            self.task.model.eval()
            with torch.no_grad():
                score, logged, samples = self.task.validate()
            text = ", ".join(f"{name} {value:.2f}" for name, value in logged.items())
            notice(f"Step {self.step}: {text}{' (best so far)' * (score > self.best)}")
            for generated, reference in samples:
                notice(f"{labelled('generated', generated)}\n{labelled('reference', reference)}")
            if score > self.best:
                self.best = score
                self.write("best.pt", score=score)
            return logged

        self.line |= from_first(scores)

    def end_step(self) -> None:
        """Write its line of the log. After Ctrl-C or SIGTERM, save and stop."""
        if self.log:
            self.log.write(json.dumps(self.line) + "\n")
        self.line = {}
        if parallel.anywhere(self.stop.is_set()):
            if self.saved_step < self.step:
                self.save()
            notice(f"Saved step {self.step}. To go on: {resuming(self.run.folder)}")
            raise KeyboardInterrupt

    def write(self, name: str, **more: Any) -> None:
        task = self.task
        self.run.save(
            name, task.config, task.setup, step=self.step, model=task.model.state_dict(), **more
        )

    def stored_best(self) -> float:
        """last.pt is written before its step is validated, so best.pt may know a better score."""

        def score() -> float:
            stored = self.run.load("best.pt") if (self.run.folder / "best.pt").is_file() else {}
            return stored.get("score", -math.inf)

        return from_first(score)
