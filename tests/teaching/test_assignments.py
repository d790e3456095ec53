"""The student's copy holds no answer. Its marker passes right code, and catches wrong code."""

import ast
import inspect
import json
import os
import re
import shutil
import subprocess
import sys
from functools import reduce
from importlib import import_module
from pathlib import Path
from unittest import mock

import plain_answers
import pytest
import torch

from support.console import UserError
from teaching import assign, examine
from teaching.assignments import ASSIGNMENTS

ROOT = Path(__file__).parents[2]
PARTS = {p.function: (name, p) for name, each in ASSIGNMENTS.items() for p in each.parts}
MISTAKES = [  # in the plain answers: the function, what it says, what it then says, and the hint
    ("vertical_loss", "(-head(fake[i]))", "(head(fake[i]))", "label 0"),
    ("vertical_loss", "batch.has_fake[i]", "True", "no fake"),
    ("vertical_loss", "F.logsigmoid(head(true[i]))", "head(true[i]).sigmoid().log()", "±200"),
    ("vertical_loss", "head(fake[i])", "head(fake[i].detach())", "gradient"),
    ("positive_mask", "i != j and ", "", "own neighbour"),
    ("positive_mask", "i != j", "i < j", "(j, i)"),
    ("fake_mask", "[:, ~has_fake]", "[~has_fake]", "j needs"),
    ("stranger_mask", "!=", "==", "articles differ"),
    ("contrast", "*negative]", "*-negative]", "negatives fall"),
    ("contrast", "[masks[1]]", ".flatten()", "in a mask"),
    ("horicoh1_loss", "[1, 0]", "[0, 1]", "is the positive"),
    ("horicoh1_loss", "batch.has_fake", "batch.has_fake | True", "no fake"),
    ("horicoh2_loss", "batch.article", "batch.window", "Two windows"),
    ("keep_best", "(totals /", "(-totals /", "Higher is better"),
    ("keep_best", " / lengths[:, :, None]", "", "by the mean"),
    ("caption_level", "+ sum(near)", "- sum(near)", "Add the pair"),
    ("caption_level", "not reach or j - i < reach", "True", "reach"),
    ("caption_level", "alone / len(path)", "alone", "mean"),
    ("caption_level", "[:beams]", "", "live on"),
    ("banded", "(t, length - 1 - t)", "(length - 1 - t, t)", "column t"),
    ("DynamicConvolution.forward", "b.sigmoid()", "(-b).sigmoid()", "gated"),
    ("DynamicConvolution.forward", "x.new_zeros(*x.shape[:2], self.taps - 1, x.shape[3])",
        "x[:, :, 1 - self.taps :]", "sees later"),
    ("DynamicConvolution.forward", "else past", "else 0 * past", "in pieces"),
    ("DynamicConvolution.forward", "self.dropout(weights)", "weights", "dropout"),
    ("similarity", "return ", "return -", "sign is flipped"),
    ("gate", "cosine.relu()", "cosine", "negative cosine"),
    ("gate", " + 1e-8", "", "NaN"),
    ("select_words", "(e @ u.T)", "(-e @ u.T)", "first softmax"),
    ("select_words", "(words, regions):", "((words[0], words[1] | True), regions):",
        "Padded words"),
    ("select_regions", "1 - gate", "gate", "not R"),
    ("select_regions", "(words, regions),", "(words, (regions[0], regions[1] | True)),",
        "Padded regions"),
    ("policy_loss", "-sum", "sum", "sign is flipped"),
    ("policy_loss", "sample != tokens.pad", "sample >= 0", "Mask the padding"),
    ("MSSRD.self_critical", "mine - base", "base - mine", "sign is flipped"),
    ("MSSRD.self_critical", "self.unpadded", "torch.Tensor.tolist", "without padding"),
    ("MSSRD.self_critical", "greedy[stage]", "greedy[-1]", "own baseline"),
]  # fmt: skip


def home(function):
    """The module or class that holds it, and its name there."""
    file, (*owners, last) = ASSIGNMENTS[PARTS[function][0]].file, function.split(".")
    return reduce(getattr, owners, import_module(Path(file).stem)), last


def plain(function):
    return getattr(plain_answers, function.split(".")[-1])


def failures(name):
    """As teaching/mark.py goes about it, but in this process."""
    hints = {}
    for part in ASSIGNMENTS[name].parts:
        if hint := examine.hint(name, part, list(hints)):
            hints[part.function] = hint
    return hints


def python(folder, *words, **env):
    env = os.environ | {"PYTHONPATH": ""} | env
    command = [sys.executable, *map(str, words)]
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=300)


def marked(folder):
    done = python(folder, "-m", "teaching.mark", "--json")
    result = json.loads(done.stdout)
    assert done.returncode == (result["score"] < result["out_of"])
    return result["score"], {mark["function"]: mark["hint"] for mark in result["marks"]}


@pytest.mark.parametrize("name", ASSIGNMENTS)
def test_the_stored_values_are_those_of_the_source(name):
    stored, live = torch.load(examine.store_of(name)), examine.recorded(name)
    stale = [key for key in stored | live if not examine.same(stored.get(key), live.get(key))]
    assert not stale, "if the source is right, run: python -m teaching.assign --store"
    assert not any(value is False for values in live.values() for value in values)
    assert failures(name) == {}


@pytest.mark.slow
@pytest.mark.parametrize("names", [["scst"], list(ASSIGNMENTS)])
def test_a_blank_copy_scores_nothing(names, tmp_path):
    assign.main([*names, "--out", str(tmp_path)])
    score, hints = marked(tmp_path)
    assert score == 0 and list(hints) == [f for f, (name, _) in PARTS.items() if name in names]
    assert all(hint.startswith("Not written yet") for hint in hints.values())


@pytest.mark.slow
def test_a_copy_with_our_answers_scores_full_marks_trains_and_evaluates(tiny, tmp_path):
    assign.write_copy(list(ASSIGNMENTS), tmp_path)
    for each in ASSIGNMENTS.values():
        shutil.copy(ROOT / each.file, tmp_path)
    assert marked(tmp_path)[0] == len(PARTS)
    steps = [tiny.flags(), tiny.flags(model="mssrd", scst_steps=1)]
    script = f"import train, evaluate\nfor flags in {steps}: train.main(flags); evaluate.main([])"
    done = python(tmp_path, "-c", script, PATH="")  # no Java, which is slow to start
    assert done.stdout.count("report.html") == 2, done.stderr


@pytest.mark.parametrize("name", ASSIGNMENTS)
def test_other_right_answers_score_full_marks(name, monkeypatch):
    for part in ASSIGNMENTS[name].parts:
        monkeypatch.setattr(*home(part.function), plain(part.function))
    assert failures(name) == {}


@pytest.mark.slow
def test_other_right_answers_train_and_decode(tiny, tmp_path, monkeypatch):
    for function in PARTS:
        monkeypatch.setattr(*home(function), plain(function))
    for model, more in {"concaps": {}, "mssrd": {"scst_steps": 1}}.items():
        run = tiny.train(tmp_path / model, model=model, steps=2, **more)
        last = json.loads((run / "log.jsonl").read_text().splitlines()[-1])
        assert last["gradient_norm"] is not None and "val_cider" in last


@pytest.mark.parametrize("function", PARTS)
def test_a_function_earns_its_mark_while_all_the_others_are_unwritten(function, monkeypatch):
    for other in PARTS.keys() - {function}:
        unwritten = mock.create_autospec(getattr(*home(other)), side_effect=NotImplementedError)
        monkeypatch.setattr(*home(other), unwritten)
    name = PARTS[function][0]
    assert {part.function for part in ASSIGNMENTS[name].parts} - set(failures(name)) == {function}


@pytest.mark.parametrize("function, right, wrong, hint", MISTAKES)
def test_a_likely_mistake_costs_its_own_mark_alone(function, right, wrong, hint, monkeypatch):
    source, scope = inspect.getsource(plain(function)), dict(vars(plain_answers))
    assert source.count(right) == 1
    exec(source.replace(right, wrong), scope)
    monkeypatch.setattr(*home(function), scope[plain(function).__name__])
    hints = failures(PARTS[function][0])
    assert list(hints) == [function] and hint in hints[function]


@pytest.mark.slow
def test_the_marker_survives_what_a_student_may_write(tmp_path):
    bodies = {
        "vertical_loss": ("print('hello'); return 1 / 0", "coherence.py, line"),
        "positive_mask": ("while True: __import__('time').sleep(1)", "never ends"),
        "fake_mask": ("__import__('os')._exit(3)", "Python itself stopped"),
        "stranger_mask": ("pass", "The shapes are"),
        "contrast": ("return 0.5", "float, not a tensor"),
        "horicoh1_loss": ("raise SystemExit", "SystemExit"),
        "policy_loss": ("return (", "mssrd.py, line"),
    }
    assign.write_copy(["contrastive", "search", "scst"], tmp_path)
    shutil.copy(ROOT / "beam.py", tmp_path)
    for function, (body, _) in bodies.items():
        file = tmp_path / ASSIGNMENTS[PARTS[function][0]].file
        file.write_text(
            re.sub(rf'raise \w+\("{function} .*', body, file.read_text("utf-8")), "utf-8"
        )
    score, hints = marked(tmp_path)
    assert score == len(ASSIGNMENTS["search"].parts)
    assert [function for function, (_, hint) in bodies.items() if hint not in hints[function]] == []


def runs_of(source, length=14):
    """Every stretch of so many tokens. Variables count as one name, so renaming hides nothing."""
    tokens = re.findall(r"\.\w+|\w+|\S", source)
    tokens = ["x" if token.isidentifier() else token for token in tokens]
    return set(zip(*(tokens[start:] for start in range(length))))


def test_the_copy_holds_no_answer_nor_any_twin_of_one():
    files = assign.student_copy(list(ASSIGNMENTS))
    assert not {file.parts[0] for file in files} & {".git", "tests", "docs", "experiments"}
    assert not {file.suffix for file in files} & {".pyc", ".ipynb"}
    trees = [ast.parse(text) for file, text in files.items() if file.suffix == ".py"]
    left = [node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
    left = [(node.name, runs_of(ast.unparse(node.body))) for node in left]
    for function, (name, _) in PARTS.items():
        file = Path(ASSIGNMENTS[name].file)
        source, copy = (ROOT / file).read_text("utf-8"), files[file].decode()
        ours, theirs = (assign.definition(text, function) for text in (source, copy))
        assert ast.dump(ours.args) == ast.dump(theirs.args)
        assert ast.get_docstring(ours) == ast.get_docstring(theirs)
        assert [type(node) for node in theirs.body[1:]] == [ast.Raise]
        body = "\n".join(source.splitlines()[ours.body[0].end_lineno : ours.end_lineno])
        assert [line for line in re.findall(r"# .{30,}", body) if line in copy] == []
        answer = runs_of(ast.unparse(ours.body[1:]))
        assert [twin for twin, runs in left if len(answer & runs) > len(answer) / 3] == [], function


def test_a_folder_is_never_overwritten(tmp_path):
    (tmp_path / "coherence.py").write_text("mine")
    for out in (tmp_path, tmp_path / "coherence.py"):
        with pytest.raises(UserError, match="another --out"):
            assign.main(["contrastive", "--out", str(out)])
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize("names", [[], ["scst", "lattice"]])
def test_a_wrong_name_gets_the_right_ones_and_no_folder(names, tmp_path):
    with pytest.raises(UserError, match="contrastive, search"):
        assign.main([*names, "--out", str(tmp_path / "copy")])
    assert not (tmp_path / "copy").exists()


def test_the_list_names_every_function(capsys):
    assign.main(["--list"])
    assert {*ASSIGNMENTS, *PARTS} <= set(re.findall(r"[\w.]+", capsys.readouterr().out))
