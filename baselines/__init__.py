"""The systems that the two papers compare with, a file each. presets.py lists them.

A trained system is a decoder in the form of `topdown.TopDown`, which the class `MSSRD` trains and
decodes as a lone first stage. One with losses or inputs of its own is a `common.Baseline` around
such a decoder. Transform and Tell needs no file: it is ConCaps with `--lambdas 1,0,0,0`.

Each file lists under "Our reading" where it departs from its paper. All the trained ones also take
MSSRD's loop, schedule and greedy decoding, and the picture encoder of their preset, in place of
their own. None was checked against its published scores, and "after" marks those whose equations
we could not check either.

To add one, write NAME.py, and give it a line in presets.py and its name in support/rooms.py.
dam.py is a short example, and dhpv.py has a loss of its own.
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
