"""Train ConCaps, MSSRD or a baseline.

Read from the top: what each paper minimises, then the loop that they share, then the command.
`Trainer.update` is one training step. pipeline/ turns a corpus into the tensors that it reads.
"""

from pipeline.flags import STAGE_0, given, numbers
from pipeline.flags import training_parser as make_parser
from support.console import UserError, command, notice, progress, quoted, run_command

if __name__ == "__main__":  # --help, or a mistyped flag, should not wait for PyTorch
    run_command(make_parser().parse_args)

import argparse
import math
from collections.abc import Mapping, Sequence
from contextlib import closing, nullcontext
from dataclasses import asdict, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from beyond import word_judge
from pipeline import concaps, judges, mssrd, training
from pipeline.compiling import compile_model
from pipeline.drafts import frozen_run, with_target
from pipeline.examples import Split, select
from pipeline.runs import Run
from pipeline.training import Log, Phase, Task, Watch, stop_requests
from sources.toy import is_toy
from sources.toy_shop import default_corpus
from support import parallel
from support.corpus import Corpus
from support.device import autocast, choose_device, half_precision, moved
from support.graphs import explained, is_compiled
from support.parallel import from_first
from support.presets import Config, flag, preset, refuse_foreign
from support.workers import loaded, worker_count

MODEL_FILES = ("text_model", "image_model", "face_model", "detector", "ner", *STAGE_0)


def concaps_task(inputs: concaps.Inputs, train: Split, val: Split, synthetic: bool) -> Task:
    """ConCaps has one phase."""
    if inputs.config.compare_words:
        return word_judge.task(inputs, train, val, synthetic)
    config, data = inputs.config, concaps.Training(inputs, train, val, synthetic)

    def terms(batch: Any, step: int) -> dict[str, Tensor]:
        return data.model(*data.tensors(batch, step))  # eq. 13: ConCaps.forward in coherence.py

    rate, clip = partial(concaps.learning_rate, config), partial(training.clip_norms, config)
    return data.task(Phase("concaps", config.steps, rate, terms, clip, epsilon=1e-6, by_norms=True))


def mssrd_task(inputs: mssrd.Inputs, train: Split, val: Split, synthetic: bool) -> Task:
    """Cross-entropy, for the first stage `alone` and then for all; then self-critical training.

    Both losses are methods of the class MSSRD, in mssrd.py beside this file.
    """
    config, data = inputs.config, mssrd.Training(inputs, train, val, synthetic)

    def cross_entropy(batch: Any, step: int) -> dict[str, Tensor]:
        regions, reference, drafts = data.tensors(batch)  # drafts, if another captioner wrote them
        alone = drafts is None and step < int(config.first_stage_share * config.steps)
        stages, chance = 1 if alone else config.stages + 1, mssrd.sampling_chance(config, step)
        return data.model.cross_entropy(regions, reference, stages, chance, drafts)  # eq. 1

    def scst(batch: Any, step: int) -> dict[str, Tensor]:
        regions, references, drafts = data.tensors(batch, every=True)
        return data.model.self_critical(regions, references, data.reward, drafts)  # eq. 2-3

    rate, scst_rate = partial(mssrd.learning_rate, config), partial(mssrd.scst_rate, config)
    clip = partial(nn.utils.clip_grad_value_, clip_value=config.clip)
    return data.task(
        Phase("cross-entropy", config.steps, rate, cross_entropy, clip),
        Phase("scst", config.scst_steps, scst_rate, scst, clip, config.scst_epsilon),
    )


class Trainer:
    """The seed and the step alone decide batches and dropout, so resuming changes nothing.

    Under torchrun, `from_first` has one process do what touches the run folder.
    """

    def __init__(self, task: Task, run: Run, device: torch.device, workers: int = 0) -> None:
        self.task, self.run, self.device, self.workers = task, run, device, workers
        self.weights = [weight for weight in task.model.parameters() if weight.requires_grad]
        self.scaler = torch.amp.GradScaler(enabled=half_precision(device) == torch.float16)
        self.total = sum(phase.steps for phase in task.phases)
        self.step, self.best, self.watch = 0, -math.inf, Watch(self.scaler)
        self.optimizer = self.new_optimizer()
        if last := from_first(self.last_checkpoint):
            self.step, self.best = last["step"], last["best"]
            task.model.load_state_dict(last["model"])
            self.optimizer.load_state_dict(last["optimizer"])
            if last["scaler"]:
                self.scaler.load_state_dict(last["scaler"])
        self.call = parallel.replica(task.model)  # runs a loss, and averages over the processes

    def train(self) -> None:
        """The loop: step, validate, save."""
        task, config = self.task, self.task.config
        mine = parallel.turns(task.batches, self.step, self.total, config.accumulate)
        with (
            stop_requests() as stop,
            nullcontext() if parallel.rank() else self.run.open_log(self.step) as file,
            progress(initial=self.step, total=self.total) as bar,
            closing(Log(file, bar)) as log,
            closing(loaded(task.load, mine, self.workers, self.device)) as batches,
        ):
            while self.step < self.total:
                phase, step = self.phase()
                values = self.update(phase, step, *islice(batches, config.accumulate))
                self.step += 1
                log.add(self.step, phase.name, values)

                phase_over = step + 1 == phase.steps
                due = phase_over or (step + 1) % config.validate_every == 0
                if due:
                    log.flush(**from_first(self.validate))
                if phase_over and self.step < self.total:  # the next starts from the best weights
                    task.model.load_state_dict(
                        from_first(lambda: self.run.load("best.pt"))["model"]
                    )
                    self.optimizer = self.new_optimizer()

                stopping = parallel.anywhere(stop.is_set())
                if due or stopping:
                    log.flush()
                    from_first(self.save_last)
                if stopping:
                    notice(f"Saved step {self.step}. To go on: {judges.resuming(self.run.folder)}")
                    raise KeyboardInterrupt

    def update(self, phase: Phase, step: int, batch: Any, *more: Any) -> Mapping[str, Any]:
        """One training step. A loss or a gradient that is not finite never reaches the weights."""
        rate = self.optimizer.param_groups[0]["lr"] = phase.rate(step)
        values = self.gradients(phase, step, (batch, *more))
        if self.task.config.clip:
            known = [self.norms] if phase.by_norms else []
            phase.clip(self.weights, *known)
        training.step_if(self.finite, self.optimizer, self.scaler)
        return self.watch.logged(values, self.step + 1, rate)

    def gradients(self, phase: Phase, step: int, batches: Sequence[Any]) -> Mapping[str, float]:
        """Forward and backward: the weights get the mean gradient of all processes' batches.

        Nothing here waits for a GPU: `norms` and `finite` stay on it, and the values come late.
        """
        config, sums = self.task.config, dict[str, Any]()
        self.task.model.train()
        self.optimizer.zero_grad()
        for i, batch in enumerate(batches):
            number = (self.step * len(batches) + i) * parallel.size() + parallel.rank()
            torch.manual_seed(config.seed * 1_000_003 + number + 1)
            last = i + 1 == len(batches)
            with parallel.averaging(self.call, now=last), explained(is_compiled(self.task.model)):
                with autocast(self.device, config.cpu_amp):
                    terms = self.call(partial(phase.terms, batch, step))  # the loss, from above
                self.scaler.scale(terms["loss"] / len(batches)).backward()
            sums = {name: sums.get(name, 0) + value.detach() for name, value in terms.items()}
        self.scaler.unscale_(self.optimizer)
        self.norms = training.gradient_norms(self.weights)
        means = [moved(total, self.device).float() / len(batches) for total in sums.values()]
        values = parallel.mean(torch.stack([*means, self.norms.norm()]))
        self.finite = (values[[*sums].index("loss")] + values[-1]).isfinite()
        return training.fetched([*sums, "gradient_norm"], values)

    def validate(self) -> dict[str, float]:
        """Keep the best weights. With no validation data, the latest count as the best."""
        if self.task.validate is None:
            self.save("best.pt")
            return {}
        self.task.model.eval()
        with torch.no_grad():
            result = self.task.validate()
        notice(result.text(self.step, best=result.score > self.best))
        if result.score > self.best:
            self.best = result.score
            self.save("best.pt")
        return result.logged

    def phase(self) -> tuple[Phase, int]:
        """The phase of the next step, and that step's number in it."""
        step = self.step
        for phase in self.task.phases:
            if step < phase.steps:
                break
            step -= phase.steps
        return phase, step

    def new_optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.weights, eps=self.phase()[0].epsilon, fused=True)

    def save(self, name: str, **more: Any) -> None:
        weights = self.task.model.state_dict()
        self.run.save(
            name, self.task.config, self.task.setup, step=self.step, model=weights, **more
        )

    def save_last(self) -> None:
        states = {"optimizer": self.optimizer.state_dict(), "scaler": self.scaler.state_dict()}
        self.save("last.pt", best=self.best, processes=parallel.size(), **states)

    def last_checkpoint(self) -> dict[str, Any] | None:
        return self.run.resumed(parallel.size())


def train(args: argparse.Namespace, config: Config, device: torch.device) -> Path:
    """Open the corpus and the run folder, and train. Gives that folder."""
    workers = worker_count(args.workers, device)
    if args.resume:
        run = from_first(lambda: Run.find(args.out, holding="config.json"))
        from_first(run.check_resumable)
        config, stored = from_first(run.settings)
        corpus = Corpus(args.data or Path(stored["data"]))
        refuse_changes(config, stored, settings(args), corpus)
    else:
        from_first(lambda: Run.new(args.out, config))  # a bad --out fails before the slow part
        corpus = Corpus(args.data or from_first(lambda: default_data(config)))
        config = with_target(config, corpus)
    parallel.same_everywhere(corpus.fingerprint, corpus.file)

    is_concaps = config.model == "concaps"
    inputs: Any = (concaps.Inputs if is_concaps else mssrd.Inputs)(config, device)
    examples = select(corpus, "train", inputs.pictures)
    val = select(corpus, "val", inputs.pictures, required=False)
    parallel.same_everywhere(len(examples), f"the number of usable pictures in {corpus.folder}")
    if not val.groups:
        notice("Warning: there is no validation picture, so the last weights count as the best.")
    task = (concaps_task if is_concaps else mssrd_task)(inputs, examples, val, is_toy(corpus))

    if not args.resume:
        run = from_first(lambda: Run.new(args.out, config))  # another run may have begun by now
        from_first(lambda: run.create(config, task.setup))
    elif task.setup.tagger != stored["tagger"]:
        raise UserError(f"the run's entities came from {stored['tagger']}; install that tagger")
    compile_model(task.model, config, args.compile)
    trainer = Trainer(task, run, device, workers)
    notice(
        f"Run {run.folder}: {config.model}, preset {config.preset}, "
        f"{sum(weight.numel() for weight in trainer.weights):,} trainable weights, "
        f"{len(examples):,} images of {corpus.folder}, on {device}"
        + (f" in {parallel.size()} processes." if parallel.size() > 1 else ".")
    )
    trainer.train()
    return run.folder


def train_judges(args: argparse.Namespace, config: Config, device: torch.device) -> Path:
    """ConCaps §3.7: a run for each horizontal loss. The second takes the first one's settings."""
    folder, data = from_first(lambda: judges.folder_for_both(args.out, args.resume)), args.data
    for key, lambdas in judges.LAMBDAS.items():
        run = Run(folder / key)
        resume = args.resume and from_first((run.folder / "config.json").exists)
        own = argparse.Namespace(**vars(args) | {"out": run.folder, "resume": resume, "data": data})
        train(own, replace(config, lambdas=numbers(lambdas)), device)
        config, stored = from_first(run.settings)
        data = data or Path(stored["data"])
    return folder


def default_data(config: Config) -> Path:
    if config.first_stage:
        return Path(frozen_run(config).settings()[1]["data"])
    return default_corpus(config.model)


def settings(args: argparse.Namespace) -> dict[str, Any]:
    """The flags that were given. Local models get full paths, so that a run works from anywhere."""
    values = given(args)
    for name in MODEL_FILES:
        if values.get(name) and Path(values[name]).exists():
            values[name] = str(Path(values[name]).resolve())
    return values


def refuse_changes(
    config: Config, stored: dict[str, Any], wanted: dict[str, Any], corpus: Corpus
) -> None:
    """A resumed run keeps its settings and its data."""
    was = asdict(config)
    if changes := [f"{flag(k)} {was[k]}, not {v}" for k, v in wanted.items() if v != was[k]]:
        raise UserError(f"the run has {'; '.join(changes)}; leave that out, or start a new run")
    if corpus.fingerprint != stored["fingerprint"]:
        raise UserError(
            f"{corpus.file} is not the corpus that the run began with ({stored['data']}, "
            f"fingerprint {stored['fingerprint']}); give --data that corpus, or start a new run"
        )


def start(args: argparse.Namespace) -> Path | None:
    """Train as the flags say. The first process gets the run's folder."""
    wanted = judges.settings_of_first(settings(args)) if args.judges else settings(args)
    config = Config() if args.resume else preset(**wanted)
    if not args.resume:
        refuse_foreign(config.model, [name for name, value in wanted.items() if value])
    device = choose_device(args.device)
    with parallel.joined(device):
        folder = (train_judges if args.judges else train)(args, config, device)
        return None if parallel.rank() else folder


def main(argv: list[str] | None = None) -> None:
    if folder := start(args := make_parser().parse_args(argv)):
        role = "--judges" if args.judges or Run(folder).is_judge else "--run"
        print(f"Trained {folder}. Next: {command('evaluate')} {role} {quoted(folder)}")


if __name__ == "__main__":
    run_command(main)
