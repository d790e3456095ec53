"""Train ConCaps, MSSRD, or a system that they compare with.

Read from the top: one training step, the loop around it, what each paper minimises, and then the
command. pipeline/ turns a corpus into tensors, and its `Session` looks after the run folder.
"""

from pipeline.flags import training_parser as make_parser
from support.console import before_torch, command, quoted, run_command

if __name__ == "__main__":
    before_torch(make_parser())

import argparse
import math
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from config import Config, preset, refuse_foreign
from pipeline import concaps as concaps_pipeline
from pipeline import judges, opening
from pipeline import mssrd as mssrd_pipeline
from pipeline.runs import Run
from pipeline.session import Session
from pipeline.trained import compile_layers
from pipeline.training import Phase, Task
from support import parallel
from support.device import autocast, choose_device, half_precision, within_memory
from support.workers import worker_count


class Trainer:
    def __init__(self, task: Task, device: torch.device) -> None:
        self.model, self.config, self.device = task.model, task.config, device
        self.weights = [weight for weight in task.model.parameters() if weight.requires_grad]
        # fp16 needs its loss scaled up, or small gradients vanish. bf16 and fp32 do not.
        self.scaler = torch.amp.GradScaler(enabled=half_precision(device) == torch.float16)

    def update(
        self, phase: Phase, step: int, batches: Iterable[Any], optimizer: torch.optim.Optimizer
    ) -> dict[str, float]:
        """One training step. Gives the loss and its terms, for the log."""
        self.model.train()
        optimizer.param_groups[0]["lr"] = phase.rate(step)
        optimizer.zero_grad()
        share, means = 1 / self.config.accumulate, dict[str, Any]()
        for batch in batches:  # just one, unless --accumulate asks for more
            with autocast(self.device, self.config.cpu_amp):
                terms = phase.terms(batch, step)  # ConCaps eq. 13, or MSSRD eq. 1 or 3
            self.scaler.scale(share * terms["loss"]).backward()
            means = {name: means.get(name, 0) + share * x.detach() for name, x in terms.items()}
        self.scaler.unscale_(optimizer)

        gradients = [weight.grad for weight in self.weights if weight.grad is not None]
        values = as_numbers(means | {"gradient_norm": nn.utils.get_total_norm(gradients)})
        if math.isfinite(values["gradient_norm"]):  # or else the step is skipped
            if self.config.clip:
                phase.clip(self.weights)
            self.scaler.step(optimizer)
        self.scaler.update()
        return values

    def train(self, session: Session) -> None:
        """The loop: step, and now and then save and validate."""
        for phase in session.phases():
            optimizer = torch.optim.Adam(self.weights, eps=phase.epsilon, fused=True)
            for step in session.begin(phase, optimizer, self.scaler):  # from 0, unless resumed
                values = self.update(phase, step, session.batches(), optimizer)
                session.count(values, phase.rate(step))
                if (step + 1) % self.config.validate_every == 0 or step + 1 == phase.steps:
                    session.save()  # first, so that a validation that fails loses nothing
                    session.validate()
                session.end_step()


def as_numbers(values: dict[str, Tensor]) -> dict[str, float]:
    """All in one read, since each read makes Python wait for a GPU."""
    device = values["loss"].device
    return dict(zip(values, torch.stack([x.float().to(device) for x in values.values()]).tolist()))


def concaps_task(training: concaps_pipeline.Training) -> Task:
    """ConCaps has one phase.

    A batch is drawn by `window_batches` and laid out by `make_batch` (data.py). `tensors` gives it
    with the frozen encoders' features (encoders.py), and the model is `ConCaps` (coherence.py).
    """
    config = training.config

    def terms(batch: concaps_pipeline.Loaded, step: int) -> dict[str, Tensor]:
        return training.model(*training.tensors(batch))  # eq. 13

    def clip(weights: list[nn.Parameter]) -> None:
        """To a norm of --clip: all the gradients together, or each tensor's, as the authors do."""
        for part in [[weight] for weight in weights] if config.clip_each else [weights]:
            nn.utils.clip_grad_norm_(part, config.clip)

    rate = partial(concaps_rate, config)
    return training.task(Phase("concaps", config.steps, rate, terms, clip, epsilon=1e-6))


def concaps_rate(config: Config, step: int) -> float:
    """ConCaps §5.1: straight up over the first 5% of the steps, then straight down towards 0."""
    rise = max(1, round(0.05 * config.steps))
    return config.rate * min((step + 1) / rise, (config.steps - step) / max(1, config.steps - rise))


def mssrd_task(training: mssrd_pipeline.Training) -> Task:
    """Cross-entropy, for the first stage `alone` and then for all; then self-critical training.

    Both losses are methods of the class MSSRD, in mssrd.py beside this file.
    """
    config = training.config

    def cross_entropy(batch: mssrd_pipeline.Loaded, step: int) -> dict[str, Tensor]:
        regions, reference, drafts = training.tensors(batch)  # drafts: another captioner's, if any
        alone = drafts is None and step < int(config.first_stage_share * config.steps)
        stages, chance = 1 if alone else config.stages + 1, sampling_chance(config, step)
        return training.model.cross_entropy(regions, reference, stages, chance, drafts)  # eq. 1

    def scst(batch: mssrd_pipeline.Loaded, step: int) -> dict[str, Tensor]:
        regions, references, drafts = training.tensors(batch, every=True)
        return training.model.self_critical(regions, references, training.reward, drafts)  # eq. 2-3

    clip = partial(nn.utils.clip_grad_value_, clip_value=config.clip)
    rate, later_rate = partial(mssrd_rate, config), partial(scst_rate, config)
    return training.task(
        Phase("cross-entropy", config.steps, rate, cross_entropy, clip),
        Phase("scst", config.scst_steps, later_rate, scst, clip, config.scst_epsilon),
    )


def mssrd_rate(config: Config, step: int) -> float:
    """MSSRD §3.1 takes its baseline's: × 0.8 after every 3 of 30 epochs, here of --steps."""
    return config.rate * 0.8 ** (10 * step // config.steps)


def scst_rate(config: Config, step: int) -> float:
    """The baseline counts its epochs on through SCST, which so starts at a tenth of its rate."""
    decays = 10 * (config.steps + step) // config.steps if config.scst_decay else 0
    return config.scst_rate * 0.8**decays


def sampling_chance(config: Config, step: int) -> float:
    """The baseline's scheduled sampling: from 0 to its highest chance, in six equal stretches."""
    return config.scheduled_sampling * (6 * step // config.steps) / 5


def task_of(training: Any) -> Task:
    """The compared systems all train as MSSRD's first stage does."""
    return concaps_task(training) if training.config.model == "concaps" else mssrd_task(training)


def train(args: argparse.Namespace, config: Config, device: torch.device) -> Path:
    """Read the corpus, build the model, and train it. Gives the run's folder."""
    workers, plan = worker_count(args.workers, device), opening.planned(args, config)
    opening.check_device(plan.config, device, args.device)
    training = plan.training(device)
    task = task_of(training)
    if args.compile:
        compile_layers(task.model)
    task.rehearse()  # so that too little memory for a validation shows now
    with plan.run(task, len(training.train)) as run, Session(task, run).opened(workers) as session:
        Trainer(task, device).train(session)
    return run.folder


def train_judges(args: argparse.Namespace, config: Config, device: torch.device) -> Path:
    """ConCaps §3.7: a run for each horizontal loss. The second takes the first one's settings."""
    folder = parallel.from_first(lambda: judges.folder_for_both(args.out, args.resume))
    data = args.data
    for name, lambdas in judges.LAMBDAS.items():
        run = Run(folder / name)
        resume = args.resume and parallel.from_first((run.folder / "config.json").exists)
        own = argparse.Namespace(**vars(args) | {"out": run.folder, "resume": resume, "data": data})
        train(own, replace(config, lambdas=lambdas), device)
        config, stored = parallel.from_first(run.settings)
        data = data or Path(stored["data"])
    return folder


def start(args: argparse.Namespace) -> Path | None:
    """Train as the flags say. Under torchrun, only the first process gets the run's folder."""
    wanted = opening.settings(args)
    wanted = judges.settings_of_first(wanted, args.resume) if args.judges else wanted
    if not args.resume:
        refuse_foreign(wanted.get("model", "concaps"), [name for name in wanted if wanted[name]])
    config = Config() if args.resume else preset(**wanted)  # a resumed run has its own
    device = choose_device(args.device)
    with parallel.joined(device), within_memory("lower --batch, and raise --accumulate to match"):
        folder = (train_judges if args.judges else train)(args, config, device)
        return None if parallel.rank() else folder


def main(argv: list[str] | None = None) -> None:
    if folder := start(args := make_parser().parse_args(argv)):
        role = "--judges" if args.judges or Run(folder).is_judge else "--run"
        print(f"Trained {folder}. Next: {command('evaluate')} {role} {quoted(folder)}")


if __name__ == "__main__":
    run_command(main)
