import json
import re
import shutil
from pathlib import Path

import pytest

import evaluate
import prepare
import train
from baselines.presets import SYSTEMS
from config import preset
from experiments import items, rows, tables
from pipeline.flags import flags
from support.console import UserError


@pytest.fixture
def make_tables(tiny, tmp_path, monkeypatch):
    """The command, with train.py called in this process. Gives the runs that it started."""
    started = []

    def here(command, **_):
        started.append(Path(command[command.index("--out") + 1]).name)
        train.main(command[2:])
        return type("Done", (), {"returncode": 0})

    monkeypatch.setattr(tables, "subprocess", type("Here", (), {"run": here, "DEVNULL": None}))
    monkeypatch.setenv("PATH", "")  # no Java, which is slow to start

    def run(*more, **settings):
        started.clear()
        places = {"data": tiny.corpus, "runs": tmp_path / "runs", "out": tmp_path, "device": "cpu"}
        tables.main([*flags(tiny.settings(steps=1, max_tokens=6, **places) | settings), *more])
        return started

    return run


def row(page, label, table=0):
    """The cells of that label's first row, or of a later one, by heading."""
    found = []
    for block in (block for block in page.split("\n\n") if block.startswith("|")):
        header, *body = ([*map(str.strip, line.split("|")[1:-1])] for line in block.splitlines())
        found += [dict(zip(header, cells)) for cells in body if cells[0] == label]
    return found[table]


@pytest.mark.parametrize("name", ["small", "warm", "paper"])
def test_every_row_names_a_run_that_its_preset_can_have_and_no_row_is_another(name):
    for model, listed in (("concaps", rows.concaps_tables), ("mssrd", rows.mssrd_tables)):
        for table in listed(preset(model, name), True):
            configs = {
                (preset(preset=name, **rows.RUNS[run]), item.removeprefix(run))
                for item in table.rows.values()
                for run in [tables.run_of(item)]
            }
            assert len(configs) == len(table.rows) > 1, table.title


@pytest.mark.slow
def test_all_the_tables_are_written_and_nothing_is_done_twice(make_tables, tmp_path, monkeypatch):
    monkeypatch.setattr(rows, "SEEDS", (1,))
    started = make_tables(scst_steps=0)
    assert len(set(started)) == len(started) and {"add-words", "concaps-seed1"} < set(started)
    pages = {page.name: page.read_text("utf-8") for page in tmp_path.glob("*.md")}
    assert sorted(pages) == ["concaps-toy-small.md", "mssrd-toy-small.md"]
    page = pages["concaps-toy-small.md"]
    assert "(synthetic)" in page and "METEOR is missing" in page
    assert all(row("".join(pages.values()), system.title) for system in SYSTEMS.values())
    assert re.fullmatch(
        r"[-+][\d.]+ \([-+][\d.]+, [-+][\d.]+\)", row(page, "TextRank", 1)["Δ CIDEr"]
    )
    references = row(page, "References")
    judged = float(re.search(r"HoriCoh1, over \d+ articles: references ([\d.]+)", page)[1])
    assert float(references["HoriCoh1"]) == pytest.approx(judged, abs=0.06)
    assert references["Agreement"] == references["ROUGE-L"] == "100.0"

    monkeypatch.setattr(items, "caption_articles", None)
    assert make_tables(scst_steps=0) == []
    assert pages == {page.name: page.read_text("utf-8") for page in tmp_path.glob("*.md")}


@pytest.mark.slow
def test_a_row_is_what_evaluate_gives_and_a_stopped_run_goes_on(make_tables, tmp_path, capsys):
    main = ("--rows", "main", "--model", "concaps")
    settings = {"steps": 30, "rate": 0.02, "max_tokens": 24}
    assert make_tables(*main, **settings) == ["concaps"]
    page = (tmp_path / "concaps-toy-small-main.md").read_text("utf-8")
    for label, system in (("ConCaps", []), ("`lead`", ["--baseline", "lead"])):
        capsys.readouterr()
        evaluate.main(["--run", str(tmp_path / "runs/concaps"), "--json", *system])
        assert row(page, label)["CIDEr"] == f"{json.loads(capsys.readouterr().out)['cider']:.1f}"

    (tmp_path / "runs/concaps/last.pt").unlink()
    assert make_tables(*main, **settings) == []  # its log shows that it is finished
    (tmp_path / "runs/concaps/best.pt").unlink()  # as if killed before its first checkpoint
    assert make_tables(*main, **settings) == ["concaps"]
    assert (tmp_path / "concaps-toy-small-main.md").read_text("utf-8") == page
    with pytest.raises(UserError, match="trained with another --steps"):
        make_tables(*main, **settings | {"steps": 31})
    with pytest.raises(UserError, match="set --lambdas themselves"):
        make_tables("--lambdas", "1,0,0,0")


@pytest.mark.slow
def test_the_shop_has_controls_and_facts(make_tables, tmp_path, monkeypatch):
    monkeypatch.setattr(rows, "SEEDS", ())
    prepare.main(["toy-shop", "--articles", "13", "--out", str(tmp_path / "shop")])
    words = ("--rows", "main", "--split", "val+test")
    started = make_tables(*words, data=tmp_path / "shop", scst_steps=0)
    assert sorted(started) == ["mssrd", "open", "paper-blank", "stages-0"]
    page = (tmp_path / "mssrd-shop-small-main-val-test.md").read_text("utf-8")
    assert "val+test split; 3 images" in page and page.count("Δ Facts |") == 4


def test_the_systems_table_has_an_equal_budget_and_reuses_runs(make_tables, tmp_path, monkeypatch):
    monkeypatch.setattr(rows, "PARAGRAPH", ("dam", "dhpv"))
    only, settings = ("--rows", "systems", "--model", "mssrd"), {"steps": 5, "scst_steps": 1}
    with pytest.raises(UserError, match="leave out --no-training"):
        make_tables(*only, "--no-training", **settings)
    assert make_tables(*only, **settings) == ["stages-0", "dam", "dhpv", "mssrd"]
    phases = [(tmp_path / "runs" / m / "log.jsonl").read_text() for m in ("dam", "dhpv", "mssrd")]
    assert [(log.count("\n"), log.count('"scst"')) for log in phases] == [(6, 0), (6, 1), (6, 1)]
    page = (file := tmp_path / "mssrd-toy-small-systems.md").read_text("utf-8")
    assert "has 6 steps of 6 pictures" in page and page.count("Δ CIDEr |") == 1
    assert row(page, "After DAM") and "**After DAM.** The equations and sizes are ours" in page

    shutil.rmtree(tmp_path / "runs/dam")
    assert make_tables(*only, "--no-training", **settings) == []
    assert "Not trained: After DAM." in file.read_text("utf-8")
    assert row(file.read_text("utf-8"), "After DHPV") == row(page, "After DHPV")
