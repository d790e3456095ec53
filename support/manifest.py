"""A folder's list of the files that we wrote there, so that a rewrite touches no others."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from itertools import count
from pathlib import Path

from support.console import UserError, notice

MANIFEST = ".written.json"


def digest(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def files_in(folder: Path) -> list[str]:
    files = (path for path in folder.rglob("*") if path.is_file())
    return sorted(path.relative_to(folder).as_posix() for path in files)


def write_manifest(folder: Path, index: str) -> None:
    """`index` is the file that makes the folder what it is, and names the others."""
    record = {"sha256": digest(folder / index), "files": files_in(folder)}
    (folder / MANIFEST).write_text(json.dumps(record, indent=0) + "\n", encoding="utf-8")


def read_manifest(folder: Path, index: str) -> list[str] | None:
    """None if there is none, or if someone has changed `index` since."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        record = json.loads((folder / MANIFEST).read_bytes())
        if not (folder / index).exists() or digest(folder / index) == record["sha256"]:
            return [str(name) for name in record["files"]]
    return None


def replace_files(out: Path, new: Path, index: str, old: Iterable[str], proven: bool) -> None:
    """Take the `old` files out of `out`, and move in those of the folder `new`.

    The old are deleted if they are `proven` to be ours, and else set aside. `index` is the first to
    go and the last to come, so that a crash never leaves what looks like a whole folder.
    """
    leaving = {name for name in old if (out / name).is_file() and is_plainly_in(out, name)}
    coming = sorted(files_in(new), key=lambda name: (name == index, name != MANIFEST))
    for name in set(coming) - leaving - {MANIFEST}:
        folders = (out / parent for parent in Path(name).parents)
        if os.path.lexists(out / name) or any(folder.is_file() for folder in folders):
            raise UserError(
                f"a file of yours is in the way of {out / name}; move it, or change --out"
            )
    names = (out.with_name(f"{out.name}.old{number}") for number in count(1))
    aside = next(folder for folder in names if not os.path.lexists(folder))
    for name in sorted(leaving, key=lambda name: name != index):
        if proven:
            (out / name).unlink()
        else:
            move(out / name, aside / name)
        with suppress(OSError):  # a folder goes with its last file
            for parent in Path(name).parents[:-1]:
                (out / parent).rmdir()
    for name in coming:
        move(new / name, out / name)
    if not proven:
        notice(f"The old files may hold work of yours, so they are in {aside}; delete it if not.")


def is_plainly_in(folder: Path, name: str) -> bool:
    """Reached by no link and no "../"."""
    return (folder / name).resolve() == folder / name and (folder / name).is_relative_to(folder)


def move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.move(source, target)
