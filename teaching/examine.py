"""Set one function's results against the stored ones, and say what is wrong.

The store of an assignment holds what each check gave with the original source, and every call of
the assignment's functions on the way. Those calls stand in for a function that has failed, so that
it does not take its callers down with it.
"""

import inspect
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from config import Config
from teaching.assignments import ASSIGNMENTS, Part
from teaching.checks import Checks

ROOT = Path(__file__).resolve().parents[1]
TOLERANCE: dict[str, Any] = {"rtol": 1e-3, "atol": 1e-4}


def checks(name: str, part: Part) -> Checks:
    module = import_module(f"teaching.checks.{name}")
    return getattr(module, f"check_{part.function.split('.')[-1]}")()


def store_of(name: str) -> Path:
    return ROOT / f"teaching/checks/{name}.pt"


@contextmanager
def intercepted(name: str, functions: Iterable[str], answer: Callable[..., Any]) -> Iterator[None]:
    """A call of one of these functions becomes `answer(its name, its inputs, the real call)`."""

    def call(function: str, real: Callable[..., Any], /, *args: Any, **named: Any) -> Any:
        bound = inspect.signature(real).bind(*args, **named)
        bound.apply_defaults()
        return answer(function, plain(bound.args), partial(real, *args, **named))

    module = import_module(Path(ASSIGNMENTS[name].file).stem)
    with ExitStack() as patches:
        for function in filter(vars(module).__contains__, functions):  # so, no methods
            wrapped = partial(call, function, getattr(module, function))
            patches.enter_context(mock.patch.object(module, function, wrapped))
        yield


def plain(value: Any) -> Any:
    """As much of a value as can be stored: its tensors and numbers, and its changed settings."""
    if isinstance(value, Tensor):
        return value.detach().clone()
    if isinstance(value, tuple):
        return tuple(map(plain, value))
    if isinstance(value, Config):
        return repr({k: v for k, v in sorted(vars(value).items()) if v != getattr(Config, k)})
    return value if isinstance(value, int | float) else None


def same(a: Any, b: Any) -> bool:
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        return a.shape == b.shape and torch.allclose(a.double(), b.double(), **TOLERANCE)
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(same, a, b))
    return type(a) is type(b) and a == b


def recorded(name: str) -> dict[str, Any]:
    """By function, the values of its checks; and the `calls`, each with its inputs and result."""
    parts, calls = ASSIGNMENTS[name].parts, list[Any]()

    def noted(function: str, inputs: Any, real: Callable[[], Any]) -> Any:
        result = real()
        if not any(same(call[:2], (function, inputs)) for call in calls):
            calls.append((function, inputs, plain(result)))
        return result

    with intercepted(name, [part.function for part in parts[:-1]], noted):
        values = {p.function: tuple(plain(c.value) for c in checks(name, p)) for p in parts}
    return values | {"calls": tuple(calls)}


def store(name: str) -> Path:
    torch.save(recorded(name), store_of(name))
    return store_of(name)


def hint(name: str, part: Part, failed: Iterable[str] = ()) -> str:
    """What is wrong at the first check that the function fails, or nothing if it fails none."""
    stored, stood_in, relied_on = torch.load(store_of(name), weights_only=True), set(), set()

    def stand_in(function: str, inputs: Any, real: Callable[[], Any]) -> Any:
        stood_in.add(function)
        for call in stored["calls"]:
            if same(call[:2], (function, inputs)):
                return plain(call[2])
        relied_on.add(function)
        return real()

    def first_fault() -> str:
        with intercepted(name, failed, stand_in):
            for check, right in zip(checks(name, part), stored[part.function], strict=True):
                if not (same(check.value, right) or check.gradient and stood_in):
                    return f"{difference(check.value, right)} {check.hint}".strip()
        return ""

    try:
        fault = first_fault()
    except (Exception, SystemExit) as error:
        fault = explained(error, part)
    if fault and relied_on:
        fault += f" It calls {min(relied_on)} on inputs with no stored answer, so mend that first."
    return fault


def difference(got: Any, right: Any) -> str:
    """What the numbers themselves tell. A property, which is True or False, tells nothing."""
    if not isinstance(right, Tensor):
        return ""
    if not isinstance(got, Tensor):
        return f"The result is {type(got).__name__}, not a tensor."
    if got.shape != right.shape:
        return f"The shape is {tuple(got.shape)}, not {tuple(right.shape)}."
    if not got.isfinite().all():
        return "The result holds NaN or infinity."
    if right.is_floating_point() and same(-got.double(), right):
        return "The sign is flipped."
    if not right.dim():
        return f"The result is {got.item():.4g}, not {right.item():.4g}."
    return "The values differ."


def explained(error: BaseException, part: Part) -> str:
    """An exception, at the last line of the paper files that it passed through."""
    if isinstance(error, SyntaxError):
        file = Path(error.filename or "").name
        return f"{file}, line {error.lineno}: {error.msg}. No function in that file can run."
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if Path(frame.filename).resolve().parent == ROOT]
    said = f"{type(error).__name__}: {str(error).strip()}".splitlines()[0].rstrip(":. ")
    if not own:
        return f"The result can't be used ({said}). The shapes are {part.shapes}."
    place = f"{Path(own[-1].filename).name}, line {own[-1].lineno}"
    if isinstance(error, NotImplementedError):
        return f"Not written yet: {place}."
    return f"{place}: {said}."
