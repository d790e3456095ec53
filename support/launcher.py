"""The installed `concaps` command: `concaps train ...` is `python train.py ...`."""

import runpy
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SCRIPTS = ("train", "evaluate", "experiments/compare", "caption", "prepare", "build_dm800k")
FILES = (ROOT / f"{script}.py" for script in SCRIPTS)
COMMANDS = {file.stem.replace("_", "-"): file for file in FILES if file.exists()}
USAGE = f"usage: concaps {{{','.join(COMMANDS)}}} ...; each has its own --help"


def main() -> None:
    command = sys.argv[1] if len(sys.argv) > 1 else ""
    if command in ("-h", "--help"):
        print(USAGE)
        return
    if command not in COMMANDS:
        sys.exit(USAGE)
    sys.path.insert(0, str(ROOT))
    del sys.argv[1]
    runpy.run_path(str(COMMANDS[command]), run_name="__main__")
