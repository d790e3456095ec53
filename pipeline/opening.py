"""From train.py's flags to a run: its settings, its corpus and its folder, new or resumed."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch

from config import Config
from pipeline.drafts import frozen_run, is_run, with_target
from pipeline.examples import select
from pipeline.flags import STAGE_0, given
from pipeline.runs import Run
from pipeline.training import Task
from sources.toy import is_toy
from sources.toy_shop import default_corpus, weakened
from support import parallel, rooms
from support.console import UserError, flag, notice
from support.corpus import Corpus
from support.device import announce
from support.parallel import from_first

MODEL_FILES = ("text_model", "image_model", "face_model", "detector", "ner", *STAGE_0)


@dataclass
class Plan:
    """What is to be trained. Nothing is written before `run` is entered."""

    args: argparse.Namespace
    config: Config
    corpus: Corpus
    stored: dict[str, Any]  # config.json, if the run is resumed

    def training(self, device: torch.device) -> Any:
        """The paper's `Training`: its new model, its batches and its validation."""
        corpus, pipeline = self.corpus, rooms.asked("pipeline", vars(self.config))
        parallel.same_everywhere(corpus.fingerprint, corpus.file)
        inputs = pipeline.Inputs(self.config, device)
        train = select(corpus, "train", inputs.pictures)
        val = select(corpus, "val", inputs.pictures, required=False)
        parallel.same_everywhere(len(train), f"the number of usable pictures in {corpus.folder}")
        if not val.groups:
            notice(
                "Warning: there is no validation picture, so the last weights count as the best."
            )
        return pipeline.Training(inputs, train, val, is_toy(corpus))

    @contextmanager
    def run(self, task: Task, images: int) -> Iterator[Run]:
        """The run's folder, which no other process trains meanwhile."""
        config, out = self.config, self.args.out
        if self.stored and task.setup.tagger != self.stored["tagger"]:
            raise UserError(f"the run's entities came from {self.stored['tagger']}; install that")
        run = Run(out) if self.stored else from_first(lambda: Run.new(out, config))
        with nullcontext() if parallel.rank() else run.locked():
            if not self.stored:
                from_first(lambda: run.create(config, task.setup))
            weights = sum(each.numel() for each in task.model.parameters() if each.requires_grad)
            notice(
                f"Run {run.folder}: {config.model}, preset {config.preset}, {weights:,} trainable "
                f"weights, {images:,} images of {self.corpus.folder}"
                + (f", in {parallel.size()} processes." if parallel.size() > 1 else ".")
            )
            yield run


def planned(args: argparse.Namespace, config: Config) -> Plan:
    """Whatever is wrong with the flags shows here, before the slow part."""
    if not args.resume:
        from_first(lambda: Run.new(args.out, config))
        corpus = Corpus(args.data or from_first(lambda: default_data(config)))
        if config.model == "mssrd":
            config = replace(config, **weakened(settings(args), corpus))
        return Plan(args, with_target(config, corpus), corpus, {})
    run = from_first(lambda: Run.find(args.out, holding="config.json"))
    from_first(run.check_resumable)
    config, stored = from_first(run.settings)
    corpus = Corpus(args.data or Path(stored["data"]))
    refuse_changes(config, stored, settings(args), corpus)
    return Plan(argparse.Namespace(**vars(args) | {"out": run.folder}), config, corpus, stored)


def default_data(config: Config) -> Path:
    if is_run(config.first_stage):
        return Path(frozen_run(config).settings()[1]["data"])
    return default_corpus(config.model)


def settings(args: argparse.Namespace) -> dict[str, Any]:
    """The flags that were given. Local models get full paths, so that a run works from anywhere."""
    values = given(args)
    for name in MODEL_FILES:
        path = Path(values.get(name) or "")
        if values.get(name) and (path / "best.pt" if name == "first_stage" else path).exists():
            values[name] = str(path.resolve())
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


def check_device(config: Config, device: torch.device, named: str | None) -> None:
    """Before any slow work: the `paper` preset would take a CPU months."""
    announce(device)
    if config.preset == "paper" and device.type == "cpu" and not named:
        raise UserError(
            "--preset paper is for a GPU, and PyTorch can use none here; add --device cpu to run "
            "it all the same, or choose --preset warm"
        )
