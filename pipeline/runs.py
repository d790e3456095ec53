"""Run folders: config.json, log.jsonl, and the checkpoints best.pt and last.pt."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path
from typing import IO, Any
from zipfile import ZipFile

import torch
from filelock import FileLock, Timeout

from config import Config
from pipeline import formats
from pipeline.formats import Setup
from support.console import UserError, command
from support.writing import check_writable, write_whole

RUNS = Path("runs")
LOCK = "training.lock"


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
        held = (f for f in out.glob("*") if f.suffix != ".partial" and f.name != LOCK)
        if out.is_file() or any(held):
            raise UserError(f"{out} exists; choose another --out, or add --resume to continue it")
        return Run(out)

    @staticmethod
    def find(folder: Path | None, holding: str) -> "Run":
        """The run in `folder`; with none, or `latest`, the run in runs/ that was last trained."""
        if folder is not None and (folder != Path("latest") or folder.exists()):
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

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Only one process trains a run. The system lifts the lock when that ends, in any way."""
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.folder / LOCK).acquire(blocking=False)
        except Timeout:
            raise UserError(
                f"another process is training {self.folder}; let it end, or choose another --out"
            ) from None
        with lock:
            yield

    def create(self, config: Config, setup: Setup) -> None:
        Run.new(self.folder, config)  # no other run has begun here meanwhile
        self.folder.mkdir(parents=True, exist_ok=True)
        text = json.dumps(formats.summary(config, setup), indent=2) + "\n"
        write_whole(self.folder / "config.json", lambda file: file.write(text.encode()))

    def settings(self) -> tuple[Config, dict[str, Any]]:
        """The config in config.json, and all that the file holds."""
        file = self.folder / "config.json"
        try:
            stored = json.loads(file.read_bytes())
            return formats.read_summary(stored, file), stored
        except (ValueError, TypeError, KeyError) as error:
            raise UserError(f"{file} is damaged; restore it, or start a new run") from error

    def logged_steps(self) -> int:
        log = self.folder / "log.jsonl"
        return log.read_bytes().count(b"\n") if log.is_file() else 0

    def finished(self, steps: int) -> bool:
        """A step's line is written last, when it has been saved and validated."""
        return (self.folder / "best.pt").is_file() and self.logged_steps() == steps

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
        checkpoint = formats.stamped(config, setup) | state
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
            with ZipFile(file) as archive:  # torch.load would not look at the checksums
                if damaged := archive.testzip():
                    raise ValueError(f"{damaged} has changed")
            # Mapped, it is read only as it is copied. Adam would keep hold of last.pt's tensors.
            read = torch.load(file, map_location="cpu", weights_only=True, mmap=name == "best.pt")
            return formats.read_checkpoint(read, file)
        except FileNotFoundError as error:
            raise UserError(f"{file} is missing; restore it, or train again") from error
        except (UserError, MemoryError, PermissionError):
            raise
        except Exception as error:  # a bad byte can raise nearly anything
            raise UserError(
                f"{file} is damaged, or is not one of our checkpoints; restore it, or train again"
            ) from error
