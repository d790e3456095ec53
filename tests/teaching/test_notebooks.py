"""The notebooks run from top to bottom in a real kernel, at a tiny size and with no download."""

import json
import shutil
from pathlib import Path

import pytest

from sources import toy_shop
from support.console import UserError
from support.corpus_writer import write_corpus
from teaching import figures

ROOT = Path(__file__).parents[2]
NOTEBOOKS = {"concaps": "teaching", "mssrd": "."}  # and the folder that each starts in
PLAYS = {  # what a user does, and what the page then shows
    "concaps": ("name.value = 'Victor Shaw'", ">Victor</b>"),
    "mssrd": ("box.value = ''; box.value = '<i>Six</i> cats. ' * 40", "&lt;"),
}


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_notebook_is_stored_without_outputs(name):
    cells = json.loads((ROOT / f"teaching/{name}.ipynb").read_bytes())["cells"]
    assert cells and not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)


@pytest.mark.slow
@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_notebook_trains_draws_and_ends_on_something_to_play_with(
    name, tiny, tmp_path, monkeypatch
):
    pytest.importorskip("ipywidgets", reason="the teaching extra is not installed")
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    clone = tmp_path / "clone"
    shutil.copytree(ROOT, clone, ignore=shutil.ignore_patterns(".*", "corpora", "runs", "tests"))
    shutil.copytree(tiny.corpus, clone / "corpora/toy")
    with write_corpus(clone / toy_shop.SHOP) as writer:
        toy_shop.build(writer, articles=15)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.delenv("MPLBACKEND", raising=False)

    notebook = nbformat.read(clone / f"teaching/{name}.ipynb", 4)
    [parameters] = [
        cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ())
    ]
    settings = tiny.settings(**{"scst_steps": 1} if name == "mssrd" else {})
    parameters.source += f"\nSETTINGS = {settings!r}"
    notebook.cells.append(nbformat.v4.new_code_cell(PLAYS[name][0]))
    nbclient.execute(notebook, cwd=str(clone / NOTEBOOKS[name]), timeout=600)

    shown = [out.get("data", {}) for cell in notebook.cells for out in cell.get("outputs", ())]
    assert sum("image/png" in data for data in shown) >= 6
    assert len({figures.drawn(notebook, figure) for figure in figures.DRAWN[name]}) == 2
    assert any('class="lattice"' in data.get("text/html", "") for data in shown) or name == "mssrd"
    assert any("application/vnd.jupyter.widget-view+json" in data for data in shown)
    played = [data["text/html"] for data in shown if "text/html" in data][-1]
    assert PLAYS[name][1] in played and "<i>" not in played
    assert (clone / f"runs/{name}-small-1/best.pt").is_file()


def test_the_docs_figures_are_of_synthetic_data_only(tmp_path):
    (tmp_path / "test").mkdir()
    with pytest.raises(UserError, match="run evaluate.py"):
        figures.main([str(tmp_path)])
    (tmp_path / "test/report.html").touch()
    (tmp_path / "test/metrics.json").write_text('{"system": "concaps", "synthetic": false}')
    with pytest.raises(UserError, match="synthetic data"):
        figures.main([str(tmp_path)])
