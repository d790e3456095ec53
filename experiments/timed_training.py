"""The bench's measures of training from end to end: its pace at paper size, and its growth."""

import os
import subprocess
import sys
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from pipeline.compiling import compile_model

import pipeline.concaps
from beam import word_level
from config import Config, preset
from experiments.host_reads import host_reads
from experiments.outcomes import TRAIN
from experiments.random_inputs import write_articles, write_models
from experiments.timed_pairs import Size, paper_model
from pipeline.examples import Split, select
from pipeline.flags import flags
from pipeline.runs import Run
from pipeline.training import Task
from support.console import UserError, notice
from support.corpus import Corpus
from support.device import CPU
from support.workers import worker_count
from train import Trainer, concaps_task

NARROW = {"width": 16, "heads": 2, "feed_forward": 16, "head_width": 8, "image_size": 32}
TINY = Size(batch=6, text=64, faces=2, objects=3, vocabulary=300, settings=NARROW)


class Timed(Trainer):
    """Notes when each step ends, and saves nothing."""

    ends: list[float]

    def update(self, *args: Any) -> Mapping[str, Any]:
        self.latest = super().update(*args)  # the loop reads it a step later, and so keeps pace
        self.ends.append(time.perf_counter())
        return self.latest

    def save(self, name: str, **more: Any) -> None:
        pass


def paper_inputs(folder: Path, size: Size, steps: int) -> tuple[Config, Corpus]:
    paper = preset(preset="paper", batch=size.batch, text_tokens=size.text, **size.settings)
    models: Any = write_models(folder, size, large=not size.settings)
    corpus = Corpus(write_articles(folder / "corpus", steps * size.batch, size, brought=True))
    return replace(paper, steps=steps, **models), corpus


def paper_task(config: Config, corpus: Corpus, device: torch.device, live: bool = False) -> Task:
    inputs = pipeline.concaps.Inputs(config, device)
    inputs.pictures.live = live
    train = select(corpus, "train", inputs.pictures)
    return concaps_task(inputs, train, Split(corpus, []), synthetic=True)


def count_reads(folder: Path) -> dict[str, float]:
    """Of the `paper` preset's training step and its beam search. No size changes the counts."""
    config, corpus = paper_inputs(folder, TINY, steps=2)
    task = paper_task(config, corpus, CPU)
    trainer, loaded = Trainer(task, Run(folder / "run"), CPU), task.load(next(task.batches), 0)
    per_step = host_reads(lambda: trainer.update(task.phases[0], 0, loaded))
    model, encoded, _ = paper_model(TINY, CPU)
    search = partial(word_level, model.eval().decoder, model.remember(encoded), config.beam)
    per_caption = host_reads(lambda: search(min_tokens=TINY.caption))
    return {
        "host_reads_per_step": len(per_step),
        "host_reads_per_token": len(per_caption) / (TINY.caption + 1),
    }


def paper_pace(
    folder: Path, size: Size, device: torch.device, steps: int, compiled: bool = False
) -> dict[str, Any]:
    """The `paper` preset's own loop: workers, RoBERTa-large, the decoder and Adam."""
    config, corpus = paper_inputs(folder, size, steps)
    warm_up, all_steps = steps // 4, preset(preset="paper").steps
    result: dict[str, Any] = {"workers": worker_count(None, device)}
    for grids in ("cached", "live"):
        task = paper_task(config, corpus, device, live=grids == "live")
        compile_model(task.model, config, compiled)
        run = Run(folder / grids)
        run.create(config, task.setup)
        trainer = Timed(task, run, device, result["workers"])
        trainer.ends = []
        trainer.train()
        if trainer.latest["loss"] is None:
            raise UserError("the loss is not finite, so the timing would mean nothing")
        seconds = fmean(b - a for a, b in zip(trainer.ends[warm_up:], trainer.ends[warm_up + 1 :]))
        result[f"{grids}_grids"] = {
            "images_per_second": config.batch / seconds,
            "hours": all_steps * seconds / 3600,
        }
        notice(f"With {grids} image grids: {config.batch / seconds:.1f} images/s.")
        del task, trainer
    return result


def growth(folder: Path, size: Size, records: list[int]) -> list[dict[str, float]]:
    """For each count of image records, what train.py takes to finish its first step on a CPU."""
    if sys.platform == "win32":
        raise UserError("--scale can't measure a process's memory on Windows; leave it out")
    settings: dict[str, Any] = {"steps": 1, "cache_text": False, "trim_vocabulary": False}
    settings |= write_models(folder, size, large=False) | {"text_tokens": size.text}
    results = []
    for count in records:
        corpus = write_articles(folder / f"corpus-{count}", count, size, brought=False)
        command = [sys.executable, str(TRAIN), "--data", str(corpus), "--device", "cpu"]
        command += ["--out", str(folder / f"run-{count}"), *flags(settings)]
        cache = {"CONCAPS_CACHE": str(folder / f"cache-{count}")}
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | cache)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            raise UserError(f"train.py failed on {count:,} records; its message is above")
        seconds = time.perf_counter() - start
        results.append({"records": count, "seconds": seconds, "peak_gb": resident_gb(usage)})
    return results


def resident_gb(usage: Any) -> float:
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
