"""What the commands say: notices, progress bars, and one line for a user's mistake."""

import argparse
import io
import os
import re
import shlex
import sys
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from tqdm import tqdm

WIDTH = 100  # columns


class UserError(Exception):
    """Something that the user can put right. The message gives the cause, then the cure."""


class Parser(argparse.ArgumentParser):
    """Reports a wrong flag in one line, like every other mistake."""

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}; --help lists the options")

    def parse_keywords(self, keywords: dict[str, Any], files: list[str]) -> argparse.Namespace:
        """A Python call's arguments, checked as the command's own are. None means not given."""
        words, known = list[str](), self._option_string_actions
        for name, value in keywords.items():
            flag = "--" + name.replace("_", "-")
            if flag not in known or name.startswith(("help", "no_")):
                raise UserError(f"there is no setting {name!r}; see the command's --help")
            values = [str(v) for v in (value if isinstance(value, list | tuple) else [value])]
            if value is None:
                continue
            if known[flag].nargs == 0 and isinstance(value, bool):
                words += [flag] if value else known[flag].option_strings[1:]  # --no-...
            else:
                words += [flag, *values] if known[flag].nargs else [f"{flag}={','.join(values)}"]
        return self.parse_args([*words, "--", *files] if files else words)


def at_least(minimum: int) -> Callable[[str], int]:
    """An argparse type for whole numbers with a lower bound."""

    def parse(text: str) -> int:
        if not text.strip().isdecimal() or int(text) < minimum:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of {minimum} or more")
        return int(text)

    return parse


def command(name: str) -> str:
    """How the user starts one of our commands: from the checkout, or once installed."""
    in_checkout = (Path(__file__).resolve().parents[1] / "requirements.txt").exists()
    return f"python {name}.py" if in_checkout else f"concaps {name.replace('_', '-')}"


def quoted(path: object) -> str:
    """As one word of a command that the user is to paste. Windows knows no single quotes."""
    if sys.platform == "win32":
        return f'"{path}"' if re.search(r"[^\w.:/\\-]", str(path)) else str(path)
    return shlex.quote(str(path))


def notice(message: str) -> None:
    """Write to standard error, clear of any progress bar."""
    if speaks():
        tqdm.write(message, file=sys.stderr)


def speaks() -> bool:
    """Of the processes that torchrun starts on a machine, one speaks for all."""
    return os.environ.get("LOCAL_RANK", "0") == "0"


def printable(text: str) -> str:
    """Someone else's text on one line, with no character that a terminal would obey."""
    return "".join(filter(str.isprintable, " ".join(text.split())))


def labelled(label: str, text: str) -> str:
    """A caption for the terminal, wrapped beside its label."""
    head = f"  {label:<11}"
    wrapped = textwrap.fill(
        printable(text), WIDTH, initial_indent=head, subsequent_indent=" " * len(head)
    )
    return wrapped or head


def progress(*args: object, **kwargs: object) -> tqdm:
    """A progress bar on standard error. Into a log file it writes twice a minute."""
    interval = 0.2 if sys.stderr.isatty() or "ipykernel" in sys.modules else 30
    style = {"mininterval": interval, "maxinterval": 60, "dynamic_ncols": True}
    return tqdm(*args, **style | {"disable": not speaks()} | kwargs)


def before_torch(parser: Parser) -> None:
    """What a command does before it imports PyTorch, which takes seconds.

    It answers --help, or a mistyped flag. And it has OpenMP's threads sleep when they have waited
    a moment: by default they spin for far longer, which makes a busy laptop crawl.
    """
    run_command(parser.parse_args)
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "1000")


def run_command(main: Callable[[], object]) -> None:
    """Run a command; a mistake or a refusal by the system ends it with one line and status 1."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows lacks most letters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        main()
    except (UserError, OSError) as error:
        sys.exit("error: " + " ".join(str(error).split()))
    except KeyboardInterrupt:
        notice("Interrupted.")
        sys.exit(130)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def add_allow_private(parser: argparse.ArgumentParser) -> None:
    meaning = "also download from this machine and from private networks"
    parser.add_argument("--allow-private", action="store_true", help=meaning)
