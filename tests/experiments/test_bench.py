"""The bench runs, and its sides agree. How fast they are is the bench's business."""

import json

import pytest
import torch

from config import preset
from experiments import bench
from support.console import UserError
from train import Trainer

SMALL = {"width": 64, "heads": 2, "layers": 2, "feed_forward": 64, "head_width": 8, "batch": 6}
DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]


@pytest.fixture(autouse=True)
def small(monkeypatch):
    monkeypatch.setattr(bench, "preset", lambda **flags: preset(text_tokens=16, **flags | SMALL))
    monkeypatch.setattr(bench, "TOKENS", bench.TOKENS._replace(size=300))
    monkeypatch.setattr(bench, "CAPTION", 6)
    monkeypatch.setitem(bench.ROBERTA, "num_hidden_layers", 1)


@pytest.mark.parametrize("key", bench.RACES)
def test_both_sides_write_the_same_captions(key):
    torch.manual_seed(0)
    with torch.no_grad():
        ours, theirs = (side().flatten(0, -2).tolist() for side in bench.RACES[key]("cpu"))
    assert ours == theirs and all(caption.index(bench.TOKENS.end) == 6 for caption in ours)
    assert len(set(map(tuple, ours))) > 1  # or agreeing would be no feat


def test_a_side_that_differs_is_not_timed(monkeypatch):
    monkeypatch.setattr(bench, "copy_decoder", lambda *_: None)
    with pytest.raises(UserError, match="beam_vs_transformers write different captions"):
        bench.main(["--only", "beam_vs_transformers"])


@pytest.mark.parametrize("device", DEVICES)
def test_the_figures_follow_from_the_times_of_real_steps(device, monkeypatch, capsys):
    steps, update = [], Trainer.update
    monkeypatch.setattr(Trainer, "update", lambda *args: steps.append(update(*args)))
    keys = ["greedy_vs_transformers", "two_level_vs_beam"]
    bench.main(["--json", "--only", *keys, "--paper-steps", "2", "--device", device])
    result = json.loads(capsys.readouterr().out)

    (ours, theirs), (two_level, plain) = result["seconds"].values()
    assert [result[key] for key in keys] == [theirs / ours, two_level / plain]
    assert len(steps) == 3 and all(0 < step["horicoh2"] < step["loss"] < 10 for step in steps)
    pace = result["paper"]
    assert pace["hours"] * 3600 * pace["images_per_second"] == pytest.approx(437_600 * 6)
    assert "images/s" in bench.text(result) and 0 < pace["peak_gb"] < 100
