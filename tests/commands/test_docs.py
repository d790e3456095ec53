"""The docs stay true: the functions that they name, their links, and the README's commands."""

import ast
import importlib
import json
import re
import shlex
import shutil
import subprocess
from functools import reduce
from pathlib import Path

import pytest
from building import save_image

from pipeline.flags import flags
from sources import openstax

ROOT = Path(__file__).parents[2]
PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    *ROOT.glob("docs/**/*.md"),
    ROOT / "teaching/README.md",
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
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def readme_commands():
    """Each as its words, with `make demo` as the commands that it runs."""
    blocks = re.findall(r"```sh\n(.*?)```", PAGES[0].read_text("utf-8"), re.S)
    for words in (shlex.split(line, comments=True) for line in "".join(blocks).splitlines()):
        if words[0] == "make":
            dry = ["make", "--dry-run", "--no-print-directory", "--old-file=setup", *words[1:]]
            lines = subprocess.check_output(dry, cwd=ROOT, text=True).splitlines()
            yield from (shlex.split(re.sub(r"^\w+=\w+ ", "", line)) for line in lines)
        else:
            yield words


@pytest.mark.skipif(not shutil.which("make"), reason="make is not installed")
def test_the_readmes_commands_run_at_a_small_size(tiny, tmp_path, monkeypatch, capsys):
    commands = [words[1:] for words in readme_commands() if words[1].endswith(".py")]
    others = {" ".join(words[1:3]) for words in readme_commands() if words[1:] not in commands}
    assert others == {"install -r", "-m spacy", "-m pytest"}  # .ci/run does these

    book = tmp_path / "books/osbooks-sea"
    save_image(book / "media/boat.png")
    figure = (
        '<figure><media><image src="../../media/boat.png"/></media><caption>{}</caption></figure>'
    )
    for n in range(8):
        (book / f"modules/m{n}").mkdir(parents=True)
        (book / f"modules/m{n}/index.cnxml").write_text(
            '<document xmlns="http://cnx.rice.edu/cnxml"><title>Harbours</title><content><para>'
            f"Boats sail far.</para>{figure.format('A boat in Oslo.')}</content></document>"
        )
    (tmp_path / "my-article.html").write_text(
        '<h1>Boats</h1><p>They sail far.</p><img src="books/osbooks-sea/media/boat.png">'
    )
    for name in ("toy", "toy-shop"):
        shutil.copytree(tiny.corpus, tmp_path / "corpora" / name)
    monkeypatch.setattr(openstax, "fetch", lambda _: book)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", "")  # no Java, which is slow to start

    said = []
    for script, *words in commands:
        if script == "train.py":
            warm = {"text_model": tiny.bart, "layers": 2} if "warm" in words else {}
            words += flags(tiny.settings(steps=2, device="cpu", **warm))
        capsys.readouterr()
        importlib.import_module(Path(script).stem).main(words)
        said.append(capsys.readouterr().out)
    assert (
        Path(said[1].split()[-1]).read_text("utf-8").startswith("<!")
    )  # the demo names its report
    assert json.loads(Path("runs/concaps-warm-1/config.json").read_text())["warm_start"]
    assert "boat.png\n    " in said[-1] and "<figcaption>" in Path("copy.html").read_text()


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
