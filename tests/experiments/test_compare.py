import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from tiny import edited

import evaluate
from experiments import compare, items
from pipeline.bootstrap import paired_interval
from support import java
from support.console import UserError
from support.corpus import Article, Corpus
from support.corpus_writer import write_corpus

SCORES = ("bleu4", "rouge", "cider", "ne_precision", "ne_recall", "agreement")


@pytest.fixture
def command(tmp_path, monkeypatch, capsys, no_java):
    """Run compare.py, or another command, in an empty folder. Gives its JSON."""
    monkeypatch.chdir(tmp_path)

    def run(*words, main=compare.main):
        capsys.readouterr()
        main([*map(str, words), "--json"])
        return json.loads(capsys.readouterr().out)

    return run


@pytest.fixture
def run(tiny, tmp_path):
    (tmp_path / "run").mkdir()
    for name in ("best.pt", "config.json"):
        shutil.copy(tiny.concaps_run / name, tmp_path / "run")
    return "run"


def some(scores):
    return [scores[key] or 0 for key in SCORES]


def lines(name, records):
    Path(name).write_text("".join(json.dumps(record) + "\n" for record in records))
    return name


def captions(folder):
    return list(map(json.loads, Path(folder, "captions.jsonl").read_text().splitlines()))


def test_each_row_is_what_evaluate_gives_and_nothing_is_decoded_twice(command, run, monkeypatch):
    shuffled, lead = "run --shuffle pictures", "run --baseline lead"
    table = command("run:beam", run, shuffled, lead)
    alone = [command("--run", *i.split(), main=evaluate.main) for i in (run, shuffled, lead)]
    for row, scores in zip(table["rows"], [alone[0]["plain_beam"], *alone], strict=True):
        assert some(row) == pytest.approx(some(scores))
    first, *_, last = table["rows"]
    assert last["gains"]["cider"]["gain"] == pytest.approx(last["cider"] - first["cider"])
    assert table["synthetic"] and not first["gains"]

    monkeypatch.setattr(items, "caption_articles", None)
    assert command("run:beam", run, shuffled, lead) == table
    names = ("test:beam", "test/captions.jsonl", "test-shuffled-pictures", "test-lead")
    folders = [f"run/{name}" for name in names]
    for row, before in zip(command(*folders)["rows"], table["rows"], strict=True):
        assert row | {"name": ""} == before | {"name": ""}
    pages = sorted(Path("runs/tables").iterdir())
    assert len(pages) == 2 and f" {last['cider']:.1f} |" in pages[0].read_text("utf-8")


def test_a_stage_is_an_item(command, tiny):
    run = shutil.copytree(tiny.mssrd_run, "run")
    stages = command("--run", run, main=evaluate.main)["stages"]
    rows = command("run:stage0", "run:stage1", "run", "run:references")["rows"]
    assert [row["bleu1"] for row in rows] == pytest.approx([*(s["bleu1"] for s in stages), 100])
    for item in ("run:stage3", "run:beam"):
        with pytest.raises(UserError, match="texts that are not there"):
            command(item)


def test_stale_results_are_decoded_again_or_refused(command, run):
    before = command(run)["rows"][0]
    command("run --out elsewhere")
    best = torch.load("run/best.pt")
    best["model"] = {name: 0 * tensor for name, tensor in best["model"].items()}
    torch.save(best, "run/best.pt")
    for item in ("run/test", "run/test/captions.jsonl", "elsewhere"):
        with pytest.raises(UserError, match="not come from the weights"):
            command(item)
    after = command(run)["rows"][0]
    assert (
        after["bleu1"] != before["bleu1"]
        and command("run/test")["rows"][0]["bleu1"] == after["bleu1"]
    )

    perfect = [record | {"generated": record["references"][0]} for record in captions("run/test")]
    lines("run/test/captions.jsonl", perfect)  # now it is her file, and no longer the run's
    assert [row["bleu1"] for row in command(run, "run/test")["rows"]] == pytest.approx(
        [after["bleu1"], 100]
    )


def test_comparing_on_a_moved_corpus_leaves_a_runs_scores_and_report(command, run, tiny):
    evaluate.main(["--run", str(run)])
    kept = {file: file.read_bytes() for file in Path("run/test").iterdir()}
    command(run, "--data", shutil.copytree(tiny.corpus, "moved"))
    assert Path("run/test/report.html") in kept
    assert kept == {file: file.read_bytes() for file in Path("run/test").iterdir()}


def test_items_must_be_of_the_same_pictures(command, run, tiny, tmp_path):
    command(run, "--split", "val")
    command(run)
    own = captions("run/test")
    bare = [{"id": record["id"], "generated": record["generated"]} for record in reversed(own)]
    first, second = command(lines("bare.jsonl", bare), run)["rows"]
    assert some(first) == some(second)
    assert second["gains"]["cider"]["gain"] == 0

    other = edited(tiny, tmp_path / "other", lambda article, _: article.update(title="New"))
    command(run, "--data", other)
    [elsewhere] = Path("run").glob("test-*")
    for words, cause in {
        (run, lines("few.jsonl", own[1:])): f"1 picture.*{own[0]['id']}",
        (run, lines("twice.jsonl", own * 2)): "has the id",
        (run, lines("truths.jsonl", [r | {"references": "No."} for r in own])): "the references",
        (run, "run/val"): "differ in their split",
        (run, elsewhere): "differ in their corpus",
        ("run/val", "--split", "test"): "are of the val split",
        ("run/val", "--data", other): "are not of",
        (run, "run --split val"): "take it out of the quotes",
        (run, "missing"): "is no run",
        ("bare.jsonl",): '"references"; add them',
        ("few.jsonl",): "need --protocol",
    }.items():
        with pytest.raises(UserError, match=cause):
            command(*words)
    both = command(run, "--split", "val+test")
    assert both["images"] == len(own) + len(captions("run/val")) and both["split"] == "val+test"


def test_facts_of_files_alone_and_meteor_starts_once_if_asked_for(command, monkeypatch):
    started = []
    monkeypatch.setattr(
        java, "meteor", lambda systems, _: started.append(1) or [0.5] * len(systems)
    )
    truth = "The shop has five toys. Two balls bounce. Three flags flutter."
    right = [
        {"id": n, "article": f"synthetic-toy-shop-{n:04}", "generated": truth, "references": truth}
        for n in range(8)
    ]
    wrong = [each | {"generated": "Nothing."} for each in right[:4]] + right[4:]
    words = lines("a.jsonl", wrong), lines("b.jsonl", right), "--protocol", "coco"
    a, b = command(*words)["rows"]
    assert b["facts"] == 100 and b["gains"]["facts"]["gain"] == pytest.approx(100 - a["facts"])
    low, high = b["gains"]["facts"]["interval"]
    assert 0 < low < 100 - a["facts"] < high < 100 and not started
    assert [row["meteor"] for row in command(*words, "--meteor")["rows"]] == [50, 50]
    assert started == [1]


def test_an_image_with_several_texts_is_scored_once_against_all(command, tiny, tmp_path):
    picture = next(iter(Corpus(tiny.corpus))).pictures[0]
    twice = [replace(picture, path=str(tiny.corpus / picture.path), caption=c) for c in "AB"]
    with write_corpus(tmp_path / "corpus") as writer:
        writer.add(Article("a", "test", "Title", ("B", *twice)))
    table = command(
        "--baseline lead", "--baseline textrank", "--data", "corpus", "--ner", tiny.tagger
    )
    assert table["images"] == 1 and table["rows"][0]["rouge"] == 100
    assert table["rows"][1]["gains"]["cider"]["interval"] is None


def test_the_interval_is_paired_and_matches_the_normal_one():
    rng = np.random.default_rng(0)
    shared, gains = rng.normal(0, 100, 400), rng.normal(2, 1, 400)
    interval = paired_interval([(x, 1) for x in shared + gains], [(x, 1) for x in shared])
    half = 1.96 * gains.std() / 20
    assert interval == pytest.approx(gains.mean() + np.array([0, -half, half]), abs=0.015)
    assert paired_interval([(0, 0)], [(3, 1)]) is None
    assert paired_interval([(6, 3), (0, 1)], [(0, 3), (0, 1)])[0] == 1.5  # pooled, not averaged


def test_the_installed_command_has_it_and_helps_without_torch():
    code = "from support.launcher import main; main()"
    words = [sys.executable, "-X", "importtime", "-c", code, "compare", "--help"]
    done = subprocess.run(words, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert "ITEM:beam" in done.stdout and " torch\n" not in done.stderr
