"""The docs stay true: the functions that they name, their links, and the README's commands."""

import ast
import importlib
import re
import shlex
from functools import reduce
from pathlib import Path

import pytest

import caption

ROOT = Path(__file__).parents[2]
PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    *ROOT.glob("docs/**/*.md"),
    *ROOT.glob("teaching/*.md"),
]
SLIDE = 36  # lines
PLACES = {
    "concaps": [f"ConCaps eq. {n}" for n in range(1, 14)] + ["ConCaps §3.5", "ConCaps Fig. 3"],
    "mssrd": [f"MSSRD eq. {n}" for n in range(1, 11)],
}


def source_of(file, name):
    def child(node, name):
        return next(each for each in node.body if getattr(each, "name", "") == name)

    text = (ROOT / file).read_text(encoding="utf-8")
    node = reduce(child, name.split("."), ast.parse(text))
    assert isinstance(node, ast.FunctionDef)
    return text.splitlines()[node.lineno - 1 : node.end_lineno]


@pytest.mark.parametrize("paper", PLACES)
def test_every_equation_is_at_the_function_that_its_table_names(paper):
    page = (ROOT / f"docs/{paper}.md").read_text(encoding="utf-8")
    rows = re.findall(
        r"^\| ((?:ConCaps|MSSRD) [^|]+) \|[^|]+\| `(\w+\.py)` \| `([\w.]+)` \|$", page, re.M
    )
    assert set(PLACES[paper]) <= {place for place, _, _ in rows}
    for place, file, name in rows:
        lines = source_of(file, name)
        assert re.search(re.escape(place) + r"\b", "\n".join(lines)), (place, name)
        assert len(lines) <= SLIDE, name


def test_the_walk_through_a_step_names_functions_that_exist():
    page = (ROOT / "docs/training.md").read_text(encoding="utf-8")
    rows = re.findall(r"\| `([\w/]+\.py)` \| `([\w.]+)` \|$", page, re.M)
    assert {"train.py", "coherence.py", "mssrd.py"} <= {file for file, _ in rows}
    for file, name in rows:
        assert source_of(file, name)


def test_the_source_names_only_pages_that_exist():
    files = [*ROOT.glob("*.py"), *ROOT.glob("[!.]*/*.py")]
    named = {page for f in files for page in re.findall(r"docs/\w+\.md", f.read_text("utf-8"))}
    assert named and [page for page in named if not (ROOT / page).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        if "teaching/" in path and not (ROOT / "teaching").exists():
            continue  # the core's tests pass without that room
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.mark.slow
@pytest.mark.parametrize("paper", PLACES)
def test_the_exercises_run_and_leave_the_runs_own_results_alone(paper, tiny, tmp_path, monkeypatch):
    page = (ROOT / f"docs/{paper}.md").read_text("utf-8").split("## Exercises")[1].split("\n## ")[0]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", "")
    results = {}
    for language, block in re.findall(r"```(\w+)\n(.*?)```", page, re.S):
        if language == "python":
            exec(block, {})
            continue
        for _, script, *words in map(shlex.split, block.splitlines()):
            words += tiny.flags(steps=2) if script == "train.py" else []
            words += ["--scst-steps", "0"] if "mssrd" in words else []
            importlib.import_module(Path(script).stem).main(words)
        results = results or {file: file.read_bytes() for file in Path().glob("runs/*/val/*")}
    assert results and all(file.read_bytes() == was for file, was in results.items())
    assert len(list(Path().glob("runs/*/exercise-1/report.html"))) == 1


def readme_commands(*scripts):
    blocks = re.findall(r"```sh\n(.*?)```", PAGES[0].read_text("utf-8"), re.S)
    lines = (shlex.split(line, comments=True) for line in "".join(blocks).splitlines())
    return [words[1:] for words in lines if words[0] == "python" and words[1] in scripts]


def test_the_readmes_training_runs_at_a_small_size(tiny, tmp_path, monkeypatch, capsys, no_java):
    monkeypatch.chdir(tmp_path)
    for script, *words in readme_commands("train.py", "evaluate.py"):
        words += tiny.flags(steps=2) if script == "train.py" else []
        words += ["--scst-steps", "1"] if "mssrd" in words else []
        importlib.import_module(Path(script).stem).main(words)
    assert Path(capsys.readouterr().out.split()[-1]).read_text("utf-8").startswith("<!")
    assert len(list(Path().glob("runs/*/test/report.html"))) == 2


@pytest.mark.slow
@pytest.mark.skipif(not all((ROOT / r).exists() for r in ("beyond", "pages")), reason="needs rooms")
def test_the_readmes_real_captions(downloads, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("my-article.html").write_text(
        '<h1>Computing</h1><p>Grace Hopper was an admiral.</p><img src="grace_hopper.jpg">'
    )
    [(_, code)] = readme_commands("-c")
    exec(code)
    for _, *words in readme_commands("caption.py"):
        caption.main(words)
    assert "uniform" in capsys.readouterr().out and "<figcaption>" in Path("copy.html").read_text()
