"""A trained model, from its run folder, ready to caption."""

from collections.abc import Callable
from dataclasses import replace
from itertools import chain
from typing import Any

import torch

from pipeline import concaps, mssrd
from pipeline.examples import Example
from pipeline.flags import STAGE_0
from pipeline.runs import Run
from support.console import UserError, notice
from support.presets import refuse_foreign

Captioner = concaps.Captioner | mssrd.Captioner
System = Callable[[list[list[Example]]], list[list[str]]]  # articles -> each stage's texts


def load_captioner(run: Run, device: torch.device, **decoding: Any) -> Captioner:
    """The run's best checkpoint. `decoding` overrides settings that no weight depends on."""
    best = run.load("best.pt")
    replaced = {**dict.fromkeys(STAGE_0, ""), "retrieve": 0} if decoding.keys() & STAGE_0 else {}
    config = replace(best["config"], **replaced | decoding)
    notice(f"Run {run.folder}: {config.model}, preset {config.preset}, best step {best['step']:,}.")
    refuse_foreign(config.model, decoding)
    if not config.lambdas[0]:
        raise UserError(
            f"{run.folder} was trained with a generation weight of 0, so it writes no "
            "captions; choose another --run"
        )
    paper: Any = concaps if config.model == "concaps" else mssrd
    captioner = paper.Captioner(paper.Inputs(config, device), best["setup"])
    captioner.model.load_state_dict(best["model"])
    return captioner


def decoding(model: str, decode: str | None) -> str:
    """The method that was asked for, or else the model's own."""
    if model != "concaps" and decode not in (None, "greedy"):
        raise UserError(f"{model} decodes greedily; leave out --decode {decode}")
    return decode or ("two-level" if model == "concaps" else "greedy")


def trained(captioner: Captioner, decode: str | None) -> System:
    """A run as a system. Under two-level decoding, plain beam search is its first stage."""
    method = decoding(captioner.config.model, decode)
    if isinstance(captioner, concaps.Captioner):
        return lambda articles: list(captioner.captions(articles, method).values())
    return lambda articles: captioner.stages(list(chain(*articles)))


def write(
    captioner: Captioner, articles: list[list[Example]], decode: str | None
) -> list[list[str]]:
    """The same stages, but for plain beam search."""
    stages = trained(captioner, decode)(articles)
    return stages[-1:] if captioner.config.model == "concaps" else stages
