"""A trained model, from its run folder, ready to caption."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import nn

from config import Config, refuse_foreign
from pipeline.examples import Record
from pipeline.features import PictureFeatures
from pipeline.flags import STAGE_0
from pipeline.runs import Run
from support import rooms
from support.cache import Cache
from support.console import UserError, notice

Captioner = Any  # the class of that name in pipeline/concaps.py or pipeline/mssrd.py, or a child


class System(NamedTuple):
    """What evaluate.py and caption.py put to work: a trained run, or something that needs none."""

    name: str
    write: Callable[..., list[Record]]  # a record for each example of the articles it is given
    config: Config
    pictures: PictureFeatures  # tells which pictures it can read
    run: Run | None = None
    captioner: Captioner = None


def run_system(run: Run, device: torch.device, compiled: bool, decoding: dict[str, Any]) -> System:
    captioner = load_captioner(run, device, **decoding)
    if compiled:
        compile_layers(captioner.model)
    config, pictures = captioner.config, captioner.inputs.pictures
    return System(config.model, captioner.write, config, pictures, run, captioner)


def untrained_system(name: str, write: Callable, config: Config, device: torch.device) -> System:
    return System(name, write, config, PictureFeatures(Config(), device, Cache()))


def load_captioner(run: Run, device: torch.device, **decoding: Any) -> Captioner:
    """The run's best checkpoint. `decoding` overrides settings that no weight depends on."""
    best = run.load("best.pt")
    replaced = dict.fromkeys((*STAGE_0, "encoding"), "") if decoding.keys() & STAGE_0 else {}
    config = replace(best["config"], **replaced | decoding)
    notice(f"Run {run.folder}: {config.model}, preset {config.preset}, best step {best['step']:,}.")
    refuse_foreign(config.model, decoding)
    if not config.lambdas[0]:
        raise UserError(
            f"{run.folder} was trained with a generation weight of 0, so it writes no "
            "captions; choose another --run"
        )
    if best["retired"]:
        notice(f"It decodes without {', '.join(best['retired'])}, which CHANGELOG.md explains.")
    pipeline = rooms.asked("pipeline", vars(config))
    captioner = pipeline.Captioner(pipeline.Inputs(config, device), best["setup"])
    captioner.model.load_state_dict(best["model"])
    return captioner


def decoding(captioner: Captioner, decode: str | None) -> str:
    """The method that --decode asks for, or else the model's own."""
    if decode not in (None, *captioner.decodings):
        raise UserError(f"{captioner.config.model} decodes greedily; leave out --decode {decode}")
    return decode or captioner.decodings[0]


def compile_layers(model: nn.Module) -> None:
    """--compile: the layers of a Transformer, or else each decoder. Their code stays plain."""
    try:
        torch.compile(lambda x: x + 1)(torch.zeros(2, device=next(model.parameters()).device))
    except RuntimeError as error:
        cause = " ".join(str(error).split())[:200]
        raise UserError(
            f"torch.compile does not work here ({cause}); it needs a C++ compiler and Python's "
            "headers, so install them, or leave out --compile"
        ) from error
    notice("Compiling, so the first steps are slow.")
    layers = getattr(getattr(model, "decoder", None), "layers", None)
    for layer in layers or model.children():
        layer.compile(dynamic=True)
