"""ConCaps and MSSRD from Python (docs/captioning.md). A keyword is a flag of its command."""

from os import PathLike, fspath
from typing import Any

from concaps._flat import own_import as _import

__all__ = ["Model", "UserError", "evaluate", "load", "train"]

_Path = str | PathLike[str]
UserError: type[Exception] = _import("support.console").console.UserError


def train(**settings: Any) -> str:
    """Train as train.py does. Gives the run's folder."""
    return str(_import("train").start(_arguments("train", settings)) or "")


def evaluate(run: _Path | None = None, **options: Any) -> dict[str, Any]:
    """What `evaluate.py --json` prints, for this run or else the latest."""
    result, _ = _import("evaluate").score(_arguments("evaluate", options | {"run": run}))
    return {key: value for key, value in result.items() if key != "report"}


class Model:
    """A trained run, ready to caption. `load` makes one."""

    def __init__(self, run: _Path | None = None, **options: Any) -> None:
        args = _arguments("caption", options | {"run": run}, "-")
        self._options, self._loaded = options, _import("caption").load(args)

    def caption(self, *files: _Path, **options: Any) -> list[dict[str, Any]]:
        """What `caption.py --json` prints: an `image` and a `caption` for each picture."""
        if fixed := {"run", "device", "compile"} & options.keys():
            raise UserError(f"{min(fixed)} is set when the model is loaded; give it to load()")
        args = _arguments("caption", self._options | options, *files)
        return _import("caption").describe(args, self._loaded)


def load(run: _Path | None = None, **options: Any) -> Model:
    """This run, or else the latest. The options say where it works, and how it decodes."""
    return Model(run, **options)


def _arguments(command: str, options: dict[str, Any], *files: _Path) -> Any:
    return _import(command).make_parser().parse_keywords(options, [fspath(file) for file in files])
