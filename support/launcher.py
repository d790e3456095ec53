"""The installed `concaps` command: `concaps train ...` is `python train.py ...`."""

import runpy
import sys
from pathlib import Path

COMMANDS = ("train", "evaluate", "caption", "prepare", "build-dm800k")
USAGE = f"usage: concaps {{{','.join(COMMANDS)}}} ...; each has its own --help"


def main() -> None:
    command = sys.argv[1] if len(sys.argv) > 1 else ""
    if command in ("-h", "--help"):
        print(USAGE)
        return
    if command not in COMMANDS:
        sys.exit(USAGE)
    root = Path(__file__).resolve().parents[1]
    sys.path.insert(0, str(root))
    del sys.argv[1]
    runpy.run_path(str(root / f"{command.replace('-', '_')}.py"), run_name="__main__")
