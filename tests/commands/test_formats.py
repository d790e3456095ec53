"""Run folders that earlier releases wrote still open, and still compute what they did then.

The folders are fixtures: tiny models that the release itself saved, with no outside data.
"""

import json
import shutil
from pathlib import Path

import pytest
import torch

import evaluate
import train
from beam import word_level
from coherence import ConCaps
from encoders import Context, Encoded
from mssrd import MSSRD
from pipeline.examples import with_shortest
from pipeline.runs import Run
from support.vocabulary import Tokens, Words

FORMAT_1 = Path(__file__).parents[1] / "format-1"


def context(items):
    features = torch.arange(2 * items * 3.0).sin().view(2, items, 3)
    return Context(features, torch.ones(2, items, dtype=torch.bool))


def opened(name):
    run = Run(FORMAT_1 / name)
    best = run.load("best.pt")
    config = with_shortest(best["config"], best["setup"])
    assert run.settings()[0] == config
    assert (config.accumulate, config.fakes, config.min_tokens) == (1, "corpus", 0)
    return config, best["setup"], best["model"]


def test_a_concaps_run_of_format_1():
    config, setup, weights = opened("concaps")
    model = ConCaps(config, Tokens(9, (0,), 2, 1, (0, 1, 3)), setup.widths, 1).eval()
    model.load_state_dict(weights)
    text = context(5)
    encoded = Encoded([text.features], text.mask, torch.arange(2), *map(context, (4, 1, 2)))
    found = word_level(model.decoder, model.remember(encoded), 3)
    assert found.tokens[:, 0].tolist() == [[8, 8, 6, 4, 8, 6, 2]] * 2
    assert model.horizontal_score(*found.states[:, 0]).item() == pytest.approx(-0.81958, abs=1e-4)


def test_an_mssrd_run_of_format_1():
    config, setup, weights = opened("mssrd")
    model = MSSRD(config, Words(setup.vocabulary).tokens, 3).eval()
    model.load_state_dict(weights)
    loss = model.cross_entropy(context(4), torch.tensor([[4, 5, 6, 2]] * 2), 3)["loss"]
    assert loss.item() == pytest.approx(6.46034, abs=1e-4)


@pytest.fixture(params=["concaps", "mssrd", "show-attend-tell"])
def stopped(request, tiny, tmp_path, monkeypatch):
    """A whole run that was stopped near its end, with what the release went on to compute."""
    here = shutil.copytree(FORMAT_1 / "runs", tmp_path / "here")
    for made in (tiny.corpus, tiny.resnet, tiny.tagger):  # the runs name them by relative paths
        (here / Path(made).name).symlink_to(made)
    monkeypatch.chdir(here)
    monkeypatch.setenv("PATH", "")  # no Java, which is slow to start
    run = Path(request.param)
    return run, json.loads((run / "expected.json").read_text())


def column(file, key):
    return [json.loads(line)[key] for line in file.read_text().splitlines()]


def test_a_run_of_format_1_writes_the_same_captions(stopped):
    run, expected = stopped
    evaluate.main(["--run", str(run), "--split", "train", "--device", "cpu"])
    assert column(run / "train/captions.jsonl", "generated") == expected["captions"]


def test_a_run_of_format_1_resumes_with_the_same_losses(stopped):
    run, expected = stopped
    before = column(run / "log.jsonl", "loss")
    train.main(["--resume", "--out", str(run), "--device", "cpu"])
    assert column(run / "log.jsonl", "loss") == pytest.approx(before + expected["losses"], abs=2e-3)
