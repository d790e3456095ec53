"""The bench's measures of training from end to end: its pace at paper size, and its growth."""

import os
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

import pipeline.concaps
from experiments.outcomes import TRAIN
from experiments.random_inputs import write_articles, write_models
from experiments.timed_pairs import Size
from pipeline.examples import Split, select
from support.console import UserError, notice
from support.corpus import Corpus
from support.flags import flags
from support.presets import preset
from support.runs import Run
from support.workers import worker_count
from train import Trainer, concaps_task


class Timed(Trainer):
    """Notes when each step ends, and saves nothing."""

    ends: list[float]

    def update(self, *args: Any) -> dict[str, Any]:
        values = super().update(*args)  # reading its values has waited for the device
        if values["loss"] is None:
            raise UserError("the loss is not finite, so the timing would mean nothing")
        self.ends.append(time.perf_counter())
        return values

    def save(self, name: str, **more: Any) -> None:
        pass


def paper_pace(folder: Path, size: Size, device: torch.device, steps: int) -> dict[str, Any]:
    """The `paper` preset's own loop: workers, RoBERTa-large, the decoder and Adam."""
    paper = preset(preset="paper", batch=size.batch, text_tokens=size.text, **size.settings)
    models: Any = write_models(folder, size, large=not size.settings)
    config, warm_up = replace(paper, steps=steps, **models), steps // 4
    corpus = Corpus(write_articles(folder / "corpus", steps * size.batch, size, brought=True))
    result: dict[str, Any] = {"workers": worker_count(None, device)}
    for grids in ("cached", "live"):
        inputs = pipeline.concaps.Inputs(config, device)
        inputs.pictures.live = grids == "live"
        train = select(corpus, "train", inputs.pictures)
        task = concaps_task(inputs, train, Split(corpus, []), synthetic=True)
        run = Run(folder / grids)
        run.create(config, task.setup)
        trainer = Timed(task, run, device, result["workers"])
        trainer.ends = []
        trainer.train()
        seconds = fmean(b - a for a, b in zip(trainer.ends[warm_up:], trainer.ends[warm_up + 1 :]))
        result[f"{grids}_grids"] = {
            "images_per_second": config.batch / seconds,
            "hours": paper.steps * seconds / 3600,
        }
        notice(f"With {grids} image grids: {config.batch / seconds:.1f} images/s.")
        del inputs, task, trainer
    return result


def growth(folder: Path, size: Size, records: list[int]) -> list[dict[str, float]]:
    """For each count of image records, what train.py takes to finish its first step on a CPU."""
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
