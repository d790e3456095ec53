"""Run folders: config.json, log.jsonl, and the checkpoints best.pt and last.pt."""

import json
import pickle
from dataclasses import asdict, dataclass, fields
from itertools import count, islice
from pathlib import Path
from typing import IO, Any

import torch

from support.console import UserError, command
from support.presets import Config
from support.writing import check_writable, write_whole

FORMAT = 1
RUNS = Path("runs")


@dataclass(frozen=True)
class Setup:
    """What the training data decided. With the config, it is all that rebuilds a model."""

    data: str  # the corpus folder
    fingerprint: str  # of its articles.jsonl
    synthetic: bool  # whether that is the toy corpus
    vocabulary: list[Any]  # MSSRD's words, or ConCaps's byte pairs (empty if all are kept)
    widths: dict[str, int]  # of each kind of feature
    brought: list[str]  # the kinds of feature that came with the corpus
    text_states: int = 0  # how many the layer mix weighs
    tagger: str = ""  # what found the entities for the fakes
    shortest: int = 0  # the --min-tokens that --short-share comes to
    words: tuple[str, ...] = ()  # that a picture is matched with, for --picture-words
    first_stage: str = ""  # if MSSRD has none of its own: a frozen run's hash, file, or retrieved
    habits: dict[str, Any] | None = None  # of the training captions: pipeline/steering.py
    sentences: tuple[str, ...] = ()  # that --retrieve chooses from


@dataclass(frozen=True)
class Run:
    folder: Path

    @staticmethod
    def new(out: Path | None, config: Config) -> "Run":
        """A place for a new run, which is never an old run's. Nothing is written yet."""
        check_writable(out or RUNS)
        if out is None:
            names = (RUNS / f"{config.model}-{config.preset}-{n}" for n in count(1))
            return Run(next(name for name in names if not name.exists()))
        if out.exists() and (
            not out.is_dir() or any(f.suffix != ".partial" for f in out.iterdir())
        ):
            raise UserError(f"{out} exists; choose another --out, or add --resume to continue it")
        return Run(out)

    @staticmethod
    def find(folder: Path | None, holding: str) -> "Run":
        """The run in `folder`; with no folder, the run in runs/ that was last trained."""
        if folder is not None:
            if not (folder / holding).is_file():
                raise UserError(
                    f"{folder} has no {holding}; name a folder that train.py has filled"
                )
            return Run(folder)
        folders = [file.parent for file in RUNS.glob(f"*/{holding}")]
        if holding == "best.pt":  # it is wanted for its captions
            folders = [folder for folder in folders if not Run(folder).is_judge]
        if not folders:
            but = ", other than judges" * any(Run(f.parent).is_judge for f in RUNS.rglob(holding))
            raise UserError(
                f"there is no trained run in {RUNS}/ yet{but}; make one with {command('train')}"
            )

        def last_trained(folder: Path) -> int:
            files = (folder / name for name in (holding, "log.jsonl"))
            return max(file.stat().st_mtime_ns for file in files if file.exists())

        return Run(max(folders, key=last_trained))

    @property
    def is_judge(self) -> bool:
        """Whether it has no generation loss, and so writes no captions."""
        try:
            return not self.settings()[0].lambdas[0]
        except (UserError, OSError):  # best.pt is whole without config.json
            return False

    def create(self, config: Config, setup: Setup) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        settings, long = asdict(config), ("vocabulary", "words", "habits", "sentences")
        facts = {k: v for k, v in asdict(setup).items() if k not in (*long, *settings)}
        text = json.dumps({"format": FORMAT} | settings | facts, indent=2) + "\n"
        write_whole(self.folder / "config.json", lambda file: file.write(text.encode()))

    def settings(self) -> tuple[Config, dict[str, Any]]:
        """The config in config.json, and all that the file holds."""
        file = self.folder / "config.json"
        try:
            stored = known_format(json.loads(file.read_bytes()), file)
            return read_config(stored), stored
        except (ValueError, TypeError, KeyError) as error:
            raise UserError(f"{file} is damaged; restore it, or start a new run") from error

    def finished(self, steps: int) -> bool:
        """By last.pt, or by the log if that file was deleted to save space."""
        last, log = self.folder / "last.pt", self.folder / "log.jsonl"
        if last.is_file():
            return self.load(last.name)["step"] == steps
        trained = (self.folder / "best.pt").is_file() and log.is_file()
        return trained and log.read_bytes().count(b"\n") == steps

    def check_resumable(self) -> None:
        if (self.folder / "best.pt").exists() and not (self.folder / "last.pt").is_file():
            raise UserError(
                f"{self.folder} has no last.pt to go on from, and starting over would replace its "
                "best.pt and its log; restore last.pt, or start a new run"
            )

    def resumed(self, processes: int) -> dict[str, Any] | None:
        """The checkpoint that training goes on from, if it has come so far."""
        self.check_resumable()
        if not (self.folder / "last.pt").is_file():
            return None
        last = self.load("last.pt")
        if last.get("processes", 1) != processes:
            raise UserError(
                f"the run has {last.get('processes', 1)} process(es), not {processes}, and that "
                "decides each step's batches; resume it with as many, or start a new run"
            )
        return last

    def open_log(self, steps: int) -> IO[str]:
        """The log, to append to, cut back to the `steps` that the last checkpoint holds."""
        with (self.folder / "log.jsonl").open("a+b") as file:
            file.seek(0)
            file.truncate(sum(map(len, islice(file, steps))))
        return (self.folder / "log.jsonl").open("a", encoding="utf-8", buffering=1)

    def save(self, name: str, config: Config, setup: Setup, **state: Any) -> None:
        checkpoint = {"format": FORMAT, "config": asdict(config), "setup": asdict(setup), **state}
        try:
            write_whole(self.folder / name, lambda file: torch.save(checkpoint, file))
        except (OSError, RuntimeError) as error:
            raise UserError(
                f"could not write {self.folder / name}; earlier checkpoints are intact, so free "
                "some disk space and add --resume"
            ) from error

    def load(self, name: str) -> dict[str, Any]:
        """A checkpoint, on the CPU, with its `config` and `setup` as objects."""
        file = self.folder / name
        try:
            # Mapped, it is read only as it is copied. Adam would keep hold of last.pt's tensors.
            read = torch.load(file, map_location="cpu", weights_only=True, mmap=name == "best.pt")
            stored = known_format(read, file)
            return stored | {
                "config": read_config(stored["config"]),
                "setup": Setup(**stored["setup"]),
            }
        except FileNotFoundError as error:
            raise UserError(f"{file} is missing; restore it, or train again") from error
        except (
            pickle.PickleError,
            OSError,
            RuntimeError,
            EOFError,
            LookupError,
            TypeError,
        ) as error:
            raise UserError(
                f"{file} is damaged, or is not one of our checkpoints; restore it, or train again"
            ) from error


def known_format(stored: Any, file: Path) -> dict[str, Any]:
    if stored["format"] != FORMAT:
        raise UserError(
            f"{file} has format {stored['format']}, and this version reads {FORMAT}; "
            "upgrade ConCaps"
        )
    return stored


def read_config(stored: dict[str, Any]) -> Config:
    values = {each.name: stored[each.name] for each in fields(Config) if each.name in stored}
    values["lambdas"] = tuple(stored["lambdas"])
    return Config(**values)
