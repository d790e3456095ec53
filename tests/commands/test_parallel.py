"""Several processes, workers and accumulation, and runs that are killed for real."""

import json
import multiprocessing
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from tiny import edited, log, weights
from torch.testing import assert_close

import train
from support.console import UserError
from support.corpus import Corpus
from support.workers import loaded

ROOT = Path(__file__).parents[2]
WATCHED = """
import json, os, sys, torch, train
from pipeline.features import PictureFeatures
from pipeline.session import Session
from train import Trainer

seen = {"windows": [], "cached": 0}
opened, grids, loop = Session.opened, PictureFeatures._grids, Trainer.train

def counted(self, sources):
    seen["cached"] += len(sources)
    return grids(self, sources)

def noted(batch, number, load):
    seen["windows"].append(repr(batch))
    return load(batch, number)

def noting(self, workers):
    own = self.task.load
    object.__setattr__(self.task, "load", lambda *args: noted(*args, own))
    return opened(self, workers)

def watched(self, session):
    loop(self, session)
    torch.save(seen | {"weights": self.model.state_dict()}, out)
    seen["windows"] = []

Session.opened, PictureFeatures._grids, Trainer.train = noting, counted, watched
for number, flags in enumerate(json.loads(sys.argv[1])):
    out = f"{sys.argv[2]}/seen-{number}-{os.environ['RANK']}.pt"
    train.main(flags)
"""
KILLED = """
import os, signal, sys, torch, train

save, calls = torch.save, []

def dying(value, file):
    if value["step"] == 6 and "optimizer" in value:
        file.write(b"half a checkpoint")
        file.flush()
        os.kill(os.getpid(), signal.SIGKILL)
    save(value, file)

torch.save = dying
train.main(sys.argv[1:])
"""
CASES = {
    # Batches of two, from articles with few pictures: many hold no pair.
    "concaps": {"batch": 2, "steps": 6, "validate_every": 3, "rate": 0.01},
    "mssrd": {"model": "mssrd", "steps": 3, "scst_steps": 2, "first_stage_share": 0.4},
}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture(scope="module", params=CASES)
def two_ranks(request, tiny, tmp_path_factory):
    """A run of two gloo processes under torchrun, from an empty cache."""
    folder, settings = tmp_path_factory.mktemp("ranks"), CASES[request.param]
    (folder / "watched.py").write_text(WATCHED)
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    command += ["--master-addr", "127.0.0.1", "--master-port", str(free_port())]
    command += [folder / "watched.py", json.dumps([tiny.flags(out=folder / "run", **settings)])]
    variables = {"PYTHONPATH": str(ROOT), "CONCAPS_CACHE": str(folder), "GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run(
        [*command, folder], env=os.environ | variables, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Trained") == 1
    return folder / "run", settings, [torch.load(folder / f"seen-0-{r}.pt") for r in (0, 1)]


@pytest.mark.slow
def test_ranks_share_the_work_and_end_with_the_same_weights(two_ranks, tiny):
    run, settings, (first, second) = two_ranks
    assert len(first["windows"]) == len(second["windows"]) == len(log(run))
    assert all(a != b for a, b in zip(first["windows"], second["windows"]))
    used = sum(len(each.pictures) for each in Corpus(tiny.corpus) if each.split != "test")
    assert first["cached"] > 5 and second["cached"] > 5
    assert first["cached"] + second["cached"] <= used + 2  # both try the first picture
    assert_close(first["weights"], second["weights"], atol=0, rtol=0)
    assert_close(first["weights"], weights(run), atol=0, rtol=0)
    if "model" not in settings:
        lone = [[w.count("Group") == 2 for w in rank["windows"]] for rank in (first, second)]
        assert any(a != b for a, b in zip(*lone))  # one rank had a pair while the other had none


@pytest.mark.slow
def test_two_processes_equal_one_that_accumulates_two_batches(two_ranks, tiny, tmp_path):
    run, settings, _ = two_ranks
    alone = log(tiny.train(tmp_path / "alone", accumulate=2, **settings))
    for key in ("loss", "gradient_norm"):
        theirs = [line[key] for line in log(run)[:3]]
        assert [line[key] for line in alone[:3]] == pytest.approx(theirs, rel=2e-3)
    with pytest.raises(UserError, match=r"2 process\(es\), not 1"):
        train.main(["--resume", "--out", str(run), "--device", "cpu"])


def test_accumulation_gives_the_mean_of_the_batches_gradients(tiny, tmp_path, monkeypatch):
    update, kept = train.Trainer.update, []

    def watched(self, *args):
        values = update(self, *args)
        kept.append(torch.cat([weight.grad.flatten() for weight in self.weights]))
        return values

    monkeypatch.setattr(train.Trainer, "update", watched)
    tiny.train(tmp_path / "apart", steps=2, rate=0, clip=0)
    tiny.train(tmp_path / "together", steps=1, rate=0, clip=0, accumulate=2)
    assert_close(kept[2], (kept[0] + kept[1]) / 2)


@pytest.mark.parametrize("model", ["concaps", "mssrd"])
def test_workers_change_nothing(tiny, tmp_path, model):
    settings = {"model": model, "scst_steps": 2 * (model == "mssrd"), "cache_text": False}
    runs = [tiny.train(tmp_path / str(n), workers=n, **settings) for n in (0, 2)]
    assert log(runs[0]) == log(runs[1])
    assert_close(weights(runs[0]), weights(runs[1]), atol=0, rtol=0)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_picture_lost_in_training_is_one_line(tiny, tmp_path, monkeypatch, workers):
    data, loop = edited(tiny, tmp_path / "data", lambda *_: None), train.Trainer.train

    def robbed(self, session):
        (data / "images").rename(data / "gone")
        loop(self, session)

    monkeypatch.setattr(train.Trainer, "train", robbed)
    with pytest.raises(UserError, match=r"\A[^\n]*\.jpg[^\n]*missing file[^\n]*\Z"):
        tiny.train(tmp_path / "run", data=data, workers=workers)


@pytest.mark.slow
def test_a_run_killed_in_a_save_during_scst_resumes_to_the_same_end(tiny, tmp_path):
    settings = {"model": "mssrd", "validate_every": 2, "scst_steps": 3}
    whole, broken = tiny.train(tmp_path / "whole", **settings), tmp_path / "broken"
    command = [sys.executable, "-c", KILLED, *tiny.flags(out=broken, **settings)]
    assert subprocess.run(command, cwd=ROOT, capture_output=True).returncode == -9
    assert (broken / "last.pt.partial").exists() and len(log(broken)) == 5
    train.main(["--resume", "--out", str(broken), "--device", "cpu"])
    assert log(broken) == log(whole) and not list(broken.glob("*.partial"))
    for name in ("last.pt", "best.pt"):
        assert_close(weights(broken, name), weights(whole, name), atol=0, rtol=0)


def test_a_bug_in_a_worker_ends_all_the_workers():
    def load(batch, number):
        return 1 / batch

    with pytest.raises(ZeroDivisionError) as kept:  # its traceback holds on to the loader
        list(loaded(load, enumerate([1, 0, 2, 3]), 2))
    assert kept.traceback and not multiprocessing.active_children()


def test_a_workers_batch_needs_no_shared_memory():
    [batch] = loaded(lambda size, _: torch.arange(size), [(0, 10**6)], 1)
    assert batch[-1] == 10**6 - 1 and not batch.is_shared()
