"""ConCaps and MSSRD from Python (docs/captioning.md). A keyword is a flag of its command."""

from collections.abc import Sequence
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from concaps._flat import own_import as _import

__all__ = ["Judges", "Model", "UserError", "evaluate", "load", "load_judges", "train"]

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
    """A trained run or the pretrained captioner, ready to caption. `load` makes one."""

    def __init__(self, run: _Path | None = None, **options: Any) -> None:
        args = _arguments("caption", options | {"run": run or "latest"}, "-")
        self._options, self._loaded = options, _import("caption").load(args)

    def caption(self, *files: _Path, **options: Any) -> list[dict[str, Any]]:
        """What `caption.py --json` prints: an `image` and a `caption` for each picture."""
        if fixed := {"run", "vlm", "device", "compile"} & options.keys():
            raise UserError(f"{min(fixed)} is set when the model is loaded; give it to load()")
        args = _arguments("caption", self._options | options, *files)
        return _import("caption").describe(args, self._loaded)


def load(run: _Path | None = None, **options: Any) -> Model:
    """This run, or "pretrained", or else the latest run. The options say how it works."""
    return Model(run, **options)


class Judges:
    """The judges of coherence, ready to score. `load_judges` makes them."""

    def __init__(self, run: _Path, *more: _Path, device: str | None = None) -> None:
        args = _arguments("evaluate", {"judges": [run, *more], "device": device})
        chosen = _import("support.device").device.choose_device(args.device)
        self._judges = _import("pipeline.judges").judges.load_judges(args.judges, chosen)

    def score(
        self,
        article: _Path,
        captions: Sequence[str | None] | None = None,
        data: _Path | None = None,
    ) -> dict[str, Any]:
        """The scores of one article's captions, or of these in their place, and of each pair.

        The article is a file, or an id in the corpus `data`, which is by default the judges' own.
        """
        study = _import("pipeline.case_study").case_study.study_one
        return study(self._judges, fspath(article), captions, Path(data) if data else None)


def load_judges(run: _Path, *more: _Path, device: str | None = None) -> Judges:
    """The folder that `train(judges=True)` gave, or each judge's own."""
    return Judges(run, *more, device=device)


def _arguments(command: str, options: dict[str, Any], *files: _Path) -> Any:
    return _import(command).make_parser().parse_keywords(options, [fspath(file) for file in files])
