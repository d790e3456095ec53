"""Writing files so that a crash, or a wrong place, loses nothing."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import IO

from support.console import UserError


def check_writable(out: Path) -> None:
    place = out.absolute()
    nearest = next(folder for folder in (place, *place.parents) if folder.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise UserError(f"{nearest} is not a folder that can be written; choose another --out")


def write_whole(path: Path, write: Callable[[IO[bytes]], object]) -> None:
    """Write beside `path` and rename, so that a crash leaves the old file or the new one."""
    partial = path.with_name(path.name + ".partial")
    try:
        with partial.open("wb") as file:
            write(file)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
