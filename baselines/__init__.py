"""The systems that the two papers compare with, a file each. support/systems.py lists them.

A trained system is a decoder in the form of `mssrd.TopDown`, which the class `MSSRD` trains and
decodes as a lone first stage. One with losses or inputs of its own is a `common.Baseline` around
such a decoder. Transform and Tell needs no file: it is ConCaps with `--lambdas 1,0,0,0`.
"""

from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from baselines.extractive import DAMPING, TOLERANCE, lead, pagerank, similarities, textrank
from baselines.show_attend_tell import ShowAttendTell
from support.console import UserError
from support.systems import SYSTEMS

__all__ = ["DAMPING", "TOLERANCE", "ShowAttendTell", "lead", "pagerank", "similarities", "textrank"]


def file_of(model: str) -> ModuleType:
    name = f"{__name__}.{model.replace('-', '_')}"
    if not find_spec(name):
        raise UserError(f"this copy of the project leaves out --model {model}; choose another")
    return import_module(name)


def class_of(model: str) -> Any:
    return getattr(file_of(model), SYSTEMS[model].code)


def readings(model: str) -> list[str]:
    """What the system's file lists as our reading of its paper."""
    listed = (file_of(model).__doc__ or "").partition("Our reading:")[2]
    return [" ".join(item.split()) for item in listed.split("\n- ")[1:]]
