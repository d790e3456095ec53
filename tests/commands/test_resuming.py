"""Nothing is lost: runs that are stopped, killed, damaged, or trained twice at once."""

import math
import os
import shutil
import signal
from pathlib import Path
from zipfile import ZipFile

import pytest
from tiny import edited, log, weights
from torch.testing import assert_close

import pipeline.concaps
import train
from pipeline import runs
from pipeline.runs import Run
from pipeline.session import Session
from support.console import UserError


@pytest.mark.parametrize(
    "model, stop_at, how",
    [
        ("concaps", 3, "signal"),
        ("concaps", 1, "crash"),
        ("mssrd", 4, "crash"),
        ("mssrd", 5, "signal"),
    ],
)
def test_a_resumed_run_equals_an_unbroken_one(tiny, tmp_path, monkeypatch, model, stop_at, how):
    settings = {"model": model, "validate_every": 2, "scst_steps": 3 * (model == "mssrd")}
    whole, batches = tiny.train(tmp_path / "whole", **settings), Session.batches

    def interrupted(self):
        if how == "crash" and self.step == stop_at:
            raise KeyboardInterrupt
        if how == "signal" and self.step + 1 == stop_at:
            for _ in range(2):  # as from a scheduler, and again from torchrun
                os.kill(os.getpid(), signal.SIGTERM)
        return batches(self)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Session, "batches", interrupted)
        tiny.train(tmp_path / "broken", **settings)
    assert len(log(tmp_path / "broken")) == stop_at
    moved = (tmp_path / "broken").rename(tmp_path / "moved")
    train.main(["--resume", "--out", str(moved), "--device", "cpu"])
    assert log(moved) == log(whole)
    for name in ("last.pt", "best.pt"):
        assert_close(weights(moved, name), weights(whole, name), atol=0, rtol=0)


def test_resuming_with_other_settings_or_data_is_refused(tiny, tmp_path):
    resume = ["--resume", "--out", str(tiny.concaps_run)]
    with pytest.raises(UserError, match="--steps 40, not 50"):
        train.main([*resume, "--steps", "50"])
    other = edited(tiny, tmp_path / "data", lambda record, _: record.update(title="New"))
    with pytest.raises(UserError, match="not the corpus that the run began with"):
        train.main([*resume, "--data", str(other)])


def test_a_run_that_has_lost_its_last_checkpoint_is_left_alone(tiny, tmp_path, monkeypatch):
    run = shutil.copytree(tiny.concaps_run, tmp_path / "run", ignore=lambda *_: ["last.pt", "test"])
    before = {file: file.read_bytes() for file in run.glob("*.*")}
    monkeypatch.setattr("pipeline.opening.Corpus", None)  # nothing slow comes first
    with pytest.raises(UserError, match="has no last.pt"):
        train.main(["--resume", "--out", str(run)])
    assert before == {file: file.read_bytes() for file in run.glob("*.*")}


def test_a_new_run_never_takes_an_old_ones_place(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        train.main(tiny.flags(steps=1))
    assert Run.find(None, "best.pt").folder == Path("runs/concaps-small-2")
    with pytest.raises(UserError, match="exists; choose another --out"):
        tiny.train("runs/concaps-small-1")


def test_a_loss_that_is_not_finite_never_reaches_the_weights(tiny, tmp_path, monkeypatch):
    forward, calls = pipeline.concaps.ConCaps.forward, []

    def spoiled(self, *args):
        calls.append(1)
        return {"loss": forward(self, *args)["loss"] * (math.nan if len(calls) > 2 else 1)}

    monkeypatch.setattr(pipeline.concaps.ConCaps, "forward", spoiled)
    with pytest.raises(UserError, match="not finite for 10 steps.*--rate"):
        tiny.train(tmp_path / "run", steps=20, validate_every=6)
    assert all(weight.isfinite().all() for weight in weights(tmp_path / "run").values())
    assert [line["loss"] is None for line in log(tmp_path / "run")[:3]] == [False, False, True]


def test_a_full_disk_loses_no_checkpoint(tiny, tmp_path, monkeypatch):
    run = Run(shutil.copytree(tiny.concaps_run, tmp_path / "run"))
    best = run.load("best.pt")

    def full(_, file):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(runs.torch, "save", full)
    with pytest.raises(UserError, match="disk space"):
        run.save("best.pt", best["config"], best["setup"])
    assert run.load("best.pt")["step"] == best["step"] and not list(run.folder.glob("*.partial"))


@pytest.mark.parametrize("failing", ["validation", "best.pt", "last.pt"])
def test_a_failure_around_the_first_validation_is_resumed(tiny, tmp_path, monkeypatch, failing):
    whole, save = tiny.train(tmp_path / "whole", validate_every=2), Run.save

    def full(self, name, *args, **state):
        return 1 / 0 if name == failing else save(self, name, *args, **state)

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Run, "save", full)
        if failing == "validation":
            patch.setattr(pipeline.concaps, "quick_cider", lambda *_: 1 / 0)
        tiny.train(tmp_path / "run", validate_every=2)
    assert failing == "last.pt" or Run(tmp_path / "run").load("last.pt")["step"] == 2
    train.main(["--resume", "--out", str(tmp_path / "run"), "--device", "cpu"])
    assert log(tmp_path / "run") == log(whole)
    assert_close(weights(tmp_path / "run", "best.pt"), weights(whole, "best.pt"), atol=0, rtol=0)


def test_a_run_has_one_trainer_at_a_time(tiny, tmp_path):
    run = shutil.copytree(tiny.concaps_run, tmp_path / "run")
    resume = ["--resume", "--out", str(run), "--device", "cpu"]
    with Run(run).locked(), pytest.raises(UserError, match="another process is training"):
        train.main(resume)
    train.main(resume)
    assert log(run) == log(tiny.concaps_run)


@pytest.mark.parametrize("part", ["data.pkl", "data/0"])
def test_one_changed_byte_in_a_checkpoint_is_noticed(tiny, tmp_path, part):
    whole = tiny.concaps_run / "best.pt"
    with ZipFile(whole) as archive:
        [inside] = [archive.read(name) for name in archive.namelist() if name.endswith(part)]
    content = bytearray(whole.read_bytes())
    content[content.index(inside) + len(inside) // 2] ^= 1
    (tmp_path / "best.pt").write_bytes(content)
    with pytest.raises(UserError, match="is damaged"):
        Run(tmp_path).load("best.pt")
