import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import evaluate
import prepare
import train
from baselines.presets import SYSTEMS
from experiments import outcomes, tables
from experiments.rows import System
from pipeline.bootstrap import paired_interval
from pipeline.flags import flags
from support.console import UserError
from support.corpus import Article, Corpus
from support.corpus_writer import write_corpus
from support.device import CPU


@pytest.fixture
def make_tables(tiny, tmp_path, monkeypatch):
    """The command, with train.py called in this process. Gives the runs that it started."""
    started = []

    def here(command, **_):
        started.append(Path(command[command.index("--out") + 1]).name)
        train.main(command[2:])
        return type("Done", (), {"returncode": 0})

    monkeypatch.setattr(outcomes, "subprocess", type("Here", (), {"run": here, "DEVNULL": None}))
    monkeypatch.setenv("PATH", "")  # no Java, which is slow to start

    def run(*more, **settings):
        started.clear()
        places = {"data": tiny.corpus, "runs": tmp_path / "runs", "out": tmp_path, "device": "cpu"}
        tables.main([*flags(tiny.settings(steps=1, max_tokens=6, **places) | settings), *more])
        return started

    return run


def row(page, label):
    line = next(line for line in page.splitlines() if line.startswith(f"| {label} |"))
    return [cell.strip() for cell in line.split("|")[2:-1]]


@pytest.mark.slow
def test_all_the_tables_are_written_and_nothing_is_done_twice(make_tables, tmp_path, monkeypatch):
    monkeypatch.setattr("experiments.rows.SEEDS", (0, 1))
    assert len(make_tables(scst_steps=0)) == 14 + 18
    pages = {page.name: page.read_text() for page in tmp_path.glob("*.md")}
    assert sorted(pages) == ["concaps-toy-small.md", "mssrd-toy-small.md"]
    page = pages["concaps-toy-small.md"]
    assert "(synthetic)" in page and "METEOR is missing" in page
    assert all(row("".join(pages.values()), system.title) for system in SYSTEMS.values())
    assert row(page, "References")[2] == "100.0"
    assert re.fullmatch(r"[-+][\d.]+ \([-+][\d.]+, [-+][\d.]+\)", row(page, "TextRank")[-1])

    monkeypatch.setattr(outcomes.Experiment, "decode", None)
    monkeypatch.setattr(outcomes.Experiment, "measured", None)
    assert make_tables(scst_steps=0) == []
    assert pages == {page.name: page.read_text() for page in tmp_path.glob("*.md")}


@pytest.mark.slow
def test_a_row_is_what_evaluate_gives_and_a_stopped_run_goes_on(make_tables, tmp_path, capsys):
    main = ("--rows", "main", "--model", "concaps")
    settings = {"steps": 30, "rate": 0.02, "max_tokens": 24}
    assert make_tables(*main, **settings) == ["concaps"]
    page = (tmp_path / "concaps-toy-small-main.md").read_text()
    for label, system in (("ConCaps", []), ("`lead`", ["--baseline", "lead"])):
        capsys.readouterr()
        evaluate.main(["--run", str(tmp_path / "runs/concaps"), "--json", *system])
        result = json.loads(capsys.readouterr().out)
        keys = ("rouge", "cider", "ne_precision")
        assert row(page, label)[2:5] == [f"{result[key]:.1f}" for key in keys]
    ours, lead = (row(page, label) for label in ("ConCaps", "`lead`"))
    assert float(ours[-2].split()[0]) == pytest.approx(float(ours[3]) - float(lead[3]), abs=0.11)

    (tmp_path / "runs/concaps/last.pt").unlink()
    assert make_tables(*main, **settings) == []  # its log shows that it is finished
    (tmp_path / "runs/concaps/best.pt").unlink()  # as if killed before its first checkpoint
    assert make_tables(*main, **settings) == ["concaps"]
    assert (tmp_path / "concaps-toy-small-main.md").read_text() == page
    with pytest.raises(UserError, match="trained with another --steps"):
        make_tables(*main, **settings | {"steps": 31})
    with pytest.raises(UserError, match="set --lambdas themselves"):
        make_tables("--lambdas", "1,0,0,0")


@pytest.mark.slow
def test_mssrd_has_controls_at_matched_length_and_facts(make_tables, tmp_path, monkeypatch):
    monkeypatch.setattr("experiments.rows.SEEDS", (0,))
    prepare.main(["toy-shop", "--articles", "13", "--out", str(tmp_path / "shop")])
    settings = {"data": tmp_path / "shop", "steps": 6, "rate": 0.05, "max_tokens": 24}
    started = make_tables("--rows", "main", "--split", "val+test", scst_steps=0, **settings)
    assert sorted(started) == ["mssrd", "open", "paper-blank", "stages-0"]
    page = (tmp_path / "mssrd-shop-small-main-val-test.md").read_text()
    assert "3 images" in page and page.count("| Words |") == page.count("| Δ Facts |") == 5

    def lengths(name):
        stored = json.loads((tmp_path / f"runs/scores-val+test/captions-{name}.json").read_text())
        return [len(record["generated"].split()) for record in stored["value"]]

    assert lengths("mssrd") != lengths("stages-0")
    assert lengths("mssrd-matched") == lengths("open-matched") == lengths("stages-0")


def test_the_systems_table_has_an_equal_budget_and_reuses_runs(make_tables, tmp_path, monkeypatch):
    monkeypatch.setattr("experiments.rows.PARAGRAPH", ("dam", "dhpv"))
    only, settings = ("--rows", "systems", "--model", "mssrd"), {"steps": 5, "scst_steps": 1}
    with pytest.raises(UserError, match="leave out --no-training"):
        make_tables(*only, "--no-training", **settings)
    assert make_tables(*only, **settings) == ["dam", "dhpv", "stages-0", "mssrd"]
    phases = [(tmp_path / "runs" / m / "log.jsonl").read_text() for m in ("dam", "dhpv", "mssrd")]
    assert [(log.count("\n"), log.count('"scst"')) for log in phases] == [(6, 0), (6, 1), (6, 1)]
    page = (file := tmp_path / "mssrd-toy-small-systems.md").read_text()
    assert "has 6 steps of 6 pictures" in page and page.count("| CIDEr |") == 1
    assert row(page, "After DAM") and "**After DAM.** The equations and sizes are ours" in page

    shutil.rmtree(tmp_path / "runs/dam")
    assert make_tables(*only, "--no-training", **settings) == []
    assert "Not trained: After DAM." in file.read_text()
    assert row(file.read_text(), "After DHPV") == row(page, "After DHPV")


def test_the_interval_is_paired_and_matches_the_normal_one():
    rng = np.random.default_rng(0)
    shared, gains = rng.normal(0, 100, 400), rng.normal(2, 1, 400)
    interval = paired_interval([(x, 1) for x in shared + gains], [(x, 1) for x in shared])
    half = 1.96 * gains.std() / 20
    assert interval == pytest.approx(gains.mean() + np.array([0, -half, half]), abs=0.015)
    assert paired_interval([(0, 0)], [(3, 1)]) is None
    assert paired_interval([(6, 3), (0, 1)], [(0, 3), (0, 1)])[0] == 1.5  # pooled, not averaged


@pytest.mark.slow
def test_warm_has_a_row_without_each_of_its_parts(make_tables, tiny, tmp_path):
    models = {"text_model": tiny.bart, "image_model": tiny.siglip, "layers": 2, "max_tokens": 8}
    started = make_tables("--rows", "parts", "--model", "concaps", preset="warm", **models)
    assert started == ["concaps", "no-cues", "unmatched"]
    page = (tmp_path / "concaps-toy-warm-parts.md").read_text()
    assert row(page, "Best-matching sentence") and row(page, "Nor steered; 31 tokens at least")


def test_an_image_with_several_texts_is_scored_once_against_all(tiny, tmp_path):
    picture = next(iter(Corpus(tiny.corpus))).pictures[0]
    twice = [replace(picture, path=str(tiny.corpus / picture.path), caption=c) for c in "AB"]
    with write_corpus(tmp_path / "corpus") as writer:
        writer.add(Article("a", "test", "Title", ("Some text.", *twice)))
    corpus, settings = Corpus(tmp_path / "corpus"), tiny.settings()
    experiment = outcomes.Experiment("concaps", corpus, "test", tmp_path, settings, CPU, False)
    assert [record["references"] for record in experiment.records(System("lead"))] == [["A", "B"]]
