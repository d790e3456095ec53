"""The core stands without the other rooms, and imports point one way."""

import ast
import os
import shutil
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
ROOMS = ("beyond", "pages", "baselines", "experiments", "teaching")
COMMANDS = ("train", "evaluate", "caption", "prepare", "build_dm800k")
PAPERS = ("config", "data", "encoders", "decoder", "coherence", "beam", "topdown", "mssrd")
LEVELS = [("support",), (*PAPERS, "metrics"), ("sources",), ("pipeline",), ("report",), COMMANDS]
LEVEL = {name: level for level, names in enumerate([*LEVELS, ROOMS]) for name in names}


def import_graph():
    """Each of our modules, and those that it imports, even inside a function."""
    files = [*ROOT.glob("*.py"), *(f for name in LEVEL for f in ROOT.glob(f"{name}/**/*.py"))]
    modules = {".".join(file.relative_to(ROOT).with_suffix("").parts): file for file in files}

    def imported(file):
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                yield from (each.name for each in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from (node.module, *(f"{node.module}.{each.name}" for each in node.names))

    return {name: set(imported(file)) & modules.keys() for name, file in modules.items()}


def test_imports_point_one_way_and_make_no_circle():
    graph = import_graph()
    level = {name: LEVEL[name.partition(".")[0]] for name in graph}
    assert [(a, b) for a in graph for b in graph[a] if level[b] > level[a]] == []
    assert {*TopologicalSorter(graph).static_order()} == graph.keys()
    assert not (graph["mssrd"] | graph["topdown"]) & {"data", "decoder", "coherence", "beam"}


@pytest.mark.slow
def test_the_cards_commands_run_with_every_room_deleted(tiny, tmp_path):
    ignored = shutil.ignore_patterns(".*", "corpora", "runs", "tests", "docs", *ROOMS)
    core = shutil.copytree(ROOT, tmp_path / "core", ignore=ignored)

    def run(*words):
        no_java = os.environ | {"PATH": ""}
        command = [sys.executable, *map(str, words)]
        return subprocess.run(command, cwd=core, env=no_java, capture_output=True, text=True)

    for flags in ("--model concaps --lambdas 1,0.01,0.01,0.1", "--model mssrd --scst-steps 1"):
        for words in (["train.py", *flags.split(), *tiny.flags()], ["evaluate.py"]):
            done = run(*words)
            assert done.returncode == 0, done.stderr
        assert (core / done.stdout.split()[-1]).name == "report.html"
    assert len(list(core.glob("runs/*/test/report.html"))) == 2

    (core / "a.html").write_text("<p>A page.</p>")
    for room, words in (
        ("beyond", ["train.py", "--preset", "warm"]),
        ("baselines", ["evaluate.py", "--baseline", "lead"]),
        ("pages", ["caption.py", "a.html", "--run", "latest"]),
    ):
        [line] = run(*words).stderr.splitlines()
        assert line.startswith("error: ") and f"restore {room}/" in line
