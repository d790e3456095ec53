"""Where evaluate.py's results go. They replace only its own, unchanged, of the same settings."""

import hashlib
import json
import re
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from support.console import UserError, notice
from support.manifest import digest
from support.writing import write_whole

FILES = ("captions.jsonl", "metrics.json", "report.html")
RECEIPT = ".written.json"  # the settings, and the hash of each file as it was written


@dataclass(frozen=True)
class Results:
    folder: Path
    settings: dict[str, Any]  # all that decides them

    @staticmethod
    def at(folder: Path, settings: dict[str, Any]) -> "Results":
        """In the folder that --out names."""
        results = Results(folder, settings)
        if obstacle := results.obstacle():
            raise UserError(f"{obstacle}; choose another --out, or move that away")
        return results

    @staticmethod
    def within(run: Path, words: list[object], settings: dict[str, Any]) -> "Results":
        """In a folder of the run that has these words for its name, and a number if it must."""
        name = re.sub(r"[^\w.]+", "-", "-".join(map(str, words)))[:100]
        places = (Results(run / (f"{name}-{n}" if n > 1 else name), settings) for n in count(1))
        return next(results for results in places if not results.obstacle())

    def obstacle(self) -> str:
        """Why they can't go here, or nothing."""
        if self.folder.is_file():
            return f"{self.folder} is a file"
        receipt = self.receipt()
        for file in (self.folder / name for name in FILES):
            if file.exists() and (not file.is_file() or receipt.get(file.name) != digest(file)):
                return f"{file} was not written by this command, or has been changed since"
            if file.exists() and receipt["settings"] != self.settings:
                return f"{self.folder} holds results of other settings"
        return ""

    def receipt(self) -> dict[str, Any]:
        try:
            return dict(json.loads((self.folder / RECEIPT).read_bytes()))
        except (OSError, ValueError, TypeError):
            return {}

    def clear(self) -> None:
        """Old scores must not stay beside new captions."""
        if obstacle := self.obstacle():  # decoding takes long
            raise UserError(f"{obstacle}; choose another --out, or move that away")
        old = [file for name in FILES if (file := self.folder / name).exists()]
        notice(f"{'Replacing' if old else 'Writing'} the results in {self.folder}.")
        for file in old:
            file.unlink()

    def begin(self, records: list[dict[str, Any]], origin: dict[str, Any]) -> None:
        """Write new captions, and note what they were made from."""
        self.clear()
        self.note({"origin": origin})
        self.write_json("captions.jsonl", *records)

    def note(self, entry: dict[str, Any]) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        receipt = json.dumps(self.receipt() | {"settings": self.settings} | entry).encode()
        write_whole(self.folder / RECEIPT, lambda file: file.write(receipt))

    def write(self, name: str, content: bytes) -> Path:
        self.note({name: hashlib.sha256(content).hexdigest()})
        write_whole(self.folder / name, lambda file: file.write(content))
        return self.folder / name

    def write_json(self, name: str, *values: Any, indent: int | None = None) -> None:
        """Each value, with a line break after it."""
        self.write(name, "".join(json.dumps(v, indent=indent) + "\n" for v in values).encode())
