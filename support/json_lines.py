"""JSON and JSON Lines, with a mistake named by its file and its line."""

import json
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, AnyStr

from support.console import UserError

MEND = "mend it, or get the file again if it is cut off"


@contextmanager
def blame(path: Path, line: int, cure: str = MEND) -> Iterator[None]:
    """Turns a ValueError about the text that starts at `line` into a message."""
    try:
        yield
    except json.JSONDecodeError as error:
        cause = f"not valid JSON ({error.msg}, column {error.colno})"
        raise UserError(f"{path}, line {line + error.lineno - 1}: {cause}; {cure}") from error
    except UnicodeDecodeError as error:
        cure = "if it is UTF-16 or Windows-1252, save it as UTF-8"
        raise UserError(f"{path}, line {line}: not UTF-8 text; {cure}") from error
    except (ValueError, RecursionError) as error:
        cause = "nested too deeply" if isinstance(error, RecursionError) else str(error)
        if "int_max_str_digits" in cause:
            cause = f"a number has more than {sys.get_int_max_str_digits():,} digits"
        raise UserError(f"{path}, line {line}: {cause}; {cure}") from error


def json_lines(
    lines: Iterable[AnyStr], path: Path, cure: str = MEND
) -> Iterator[tuple[int, AnyStr, Any]]:
    """Each line that is not blank, between its number and its value. Bytes must be UTF-8."""
    for number, line in enumerate(lines, 1):
        with blame(path, number, cure):
            text = line if isinstance(line, str) else line.decode(errors="surrogatepass")
            if text := text.lstrip("\ufeff").strip():  # files that were joined have a BOM each
                yield number, line, json.loads(text, strict=False)  # a raw tab is harmless
