"""Mark the work in this folder, function by function. The exit status is 0 for full marks."""

import json
import multiprocessing
import os
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from support.console import Parser, run_command
from teaching.assignments import ASSIGNMENTS, Part

CHECKS = Path(__file__).resolve().parent / "checks"
PATIENCE = 10.0  # seconds for a function; halved after each that hangs, down to 2
LATE = "No answer in time. Is there a loop that never ends?"


def marks() -> Iterator[dict[str, Any]]:
    """A copy holds the stored values of its own assignments only."""
    seconds = PATIENCE
    for name in (name for name in ASSIGNMENTS if (CHECKS / f"{name}.pt").is_file()):
        failed: list[str] = []
        for part in ASSIGNMENTS[name].parts:
            if hint := apart(name, part, failed, seconds):
                failed.append(part.function)
            if hint == LATE:
                seconds = max(2, seconds / 2)
            about = {"assignment": name, "equation": part.place, "function": part.function}
            yield about | {"passed": not hint, "hint": hint}


def apart(name: str, part: Part, failed: list[str], seconds: float) -> str:
    """A function's hint, from a process of its own, which may hang or die."""
    context: Any = multiprocessing.get_context("spawn" if os.name == "nt" else "forkserver")
    context.set_forkserver_preload(["torch"])  # imported once, and not for each function
    ours, theirs = context.Pipe(duplex=False)
    process = context.Process(target=examined, args=(theirs, name, part, failed))
    process.start()
    theirs.close()
    try:
        ours.recv()  # the clock starts once PyTorch is loaded
        return ours.recv() if ours.poll(seconds) else LATE
    except EOFError:
        return "Python itself stopped. Does the code exit, or use up all the memory?"
    finally:
        process.kill()
        process.join()


def examined(pipe: Any, name: str, part: Part, failed: list[str]) -> None:
    from teaching.examine import hint

    os.dup2(2, 1)  # what the student prints stays out of the marks
    sys.stdout = sys.stderr
    pipe.send("")
    pipe.send(hint(name, part, failed))


def main(argv: list[str] | None = None) -> None:
    parser = Parser(prog="python -m teaching.mark", description=__doc__)
    parser.add_argument(
        "--json", action="store_true", help="print one JSON object, for a gradebook"
    )
    args, found = parser.parse_args(argv), []
    for mark in marks():
        found.append(mark)
        if not args.json:
            verdict = "pass" if mark["passed"] else "FAIL"
            print(f"{verdict}  {mark['equation']:<24}{mark['function']}", flush=True)
            for line in textwrap.wrap(mark["hint"], 90):
                print(f"      {line}", flush=True)
    score = sum(mark["passed"] for mark in found)
    result = {"score": score, "out_of": len(found), "marks": found}
    print(json.dumps(result) if args.json else f"\nScore: {score} of {len(found)}")
    if score < len(found):
        sys.exit(1)


if __name__ == "__main__":
    run_command(main)
