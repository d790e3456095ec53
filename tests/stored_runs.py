"""Checks on the runs in format-1/, which releases wrote and stopped near their end.

Each expected.json has what that release went on to compute. Where it says "made with", the release
had those settings changed, as they are gone now.
"""

import json
from pathlib import Path

import pytest

import evaluate
import train

FORMAT_1 = Path(__file__).with_name("format-1")


def expected(name):
    return json.loads(Path(name, "expected.json").read_text())


def column(file, key):
    return [json.loads(line)[key] for line in Path(file).read_text().splitlines()]


def check_captions(name):
    evaluate.main(["--run", name, "--split", "train", "--device", "cpu"])
    assert column(f"{name}/train/captions.jsonl", "generated") == expected(name)["captions"]


def check_losses(name):
    log = f"{name}/log.jsonl"
    wanted = column(log, "loss") + expected(name)["losses"]
    train.main(["--resume", "--out", name, "--device", "cpu"])
    losses, stored = column(log, "loss"), json.loads(Path(name, "config.json").read_text())
    assert len(losses) == len(wanted) and None not in losses
    # Sampled words depend on how the random numbers are used, which no release promises.
    samples = stored["model"] == "mssrd" and stored["scheduled_sampling"]
    same = len(wanted) - (len(expected(name)["losses"]) if samples else 0)
    assert losses[:same] == pytest.approx(wanted[:same], abs=2e-3)
    learning = column(log, "phase").count("cross-entropy")
    assert losses[same:learning] == pytest.approx(wanted[same:learning], rel=0.15)
