"""The systems that the two papers compare with, a file each. presets.py lists them.

A trained system is a decoder in the form of `topdown.TopDown`, which the class `MSSRD` trains and
decodes as a lone first stage. One with losses or inputs of its own is a `common.Baseline` around
such a decoder. Transform and Tell needs no file: it is ConCaps with `--lambdas 1,0,0,0`.
"""

from typing import Any

from baselines.presets import SYSTEMS
from support import rooms


def file_of(model: str) -> Any:
    return rooms.load(f"baselines.{model.replace('-', '_')}", f"--model {model}")


def class_of(model: str) -> Any:
    return getattr(file_of(model), SYSTEMS[model].code)


def readings(model: str) -> list[str]:
    """What the system's file lists as our reading of its paper."""
    listed = (file_of(model).__doc__ or "").partition("Our reading:")[2]
    return [" ".join(item.split()) for item in listed.split("\n- ")[1:]]
