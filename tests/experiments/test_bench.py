"""The bench runs, and its sides agree. How fast they are is the bench's business."""

import json
from types import SimpleNamespace

import pytest
import torch

from experiments import bench, timed_pairs
from support.console import UserError

SETTINGS = {"width": 64, "heads": 2, "layers": 2, "feed_forward": 64, "head_width": 8}
SMALL = timed_pairs.Size(6, 64, 4, 2, 3, 6, 300, 9, 30, 64, SETTINGS | {"image_size": 32})
DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]


@pytest.mark.parametrize("device", DEVICES)
def test_every_pair_gives_the_same_answer_and_the_paper_loop_runs(capsys, monkeypatch, device):
    if device == "cpu":
        monkeypatch.setattr("support.graphs.BACKEND", "eager")
    bench.main(["--json", "--repeats", "1", "--paper-steps", "4", "--device", device], SMALL)
    result = json.loads(capsys.readouterr().out)
    for key in bench.PAIRS:
        assert result[key] > 0 and result["details"][key]["same_answer"]
    assert result["host_reads_per_step"] == 1 and result["host_reads_per_token"] <= 1 / 8
    pace = result["paper"]["live_grids"]
    assert pace["hours"] * 3600 * pace["images_per_second"] == pytest.approx(437_600 * 6)
    assert "images/s" in bench.text(result)


def test_a_side_that_differs_fails_the_bench(monkeypatch):
    copy = timed_pairs.copy_decoder

    def badly(decoder, bart):
        copy(decoder, bart)
        decoder.positions.weight.data.neg_()

    monkeypatch.setattr(timed_pairs, "copy_decoder", badly)
    with pytest.raises(UserError, match="beam_vs_transformers disagree"):
        bench.main(["--only", "beam_vs_transformers", "--repeats", "1", "--device", "cpu"], SMALL)


def test_the_scale_measure_trains_on_a_generated_corpus(capsys):
    bench.main(["--only", "--scale", "100", "--json", "--device", "cpu"], SMALL)
    [measured] = json.loads(capsys.readouterr().out)["scale"]
    assert measured["records"] == 100 and 0.1 < measured["peak_gb"] < 100


def test_the_bench_goes_on_without_a_compiler_and_without_unixs_memory_count(monkeypatch, capsys):
    monkeypatch.setattr("support.graphs.BACKEND", lambda *_: 1 / 0)
    monkeypatch.setattr(bench, "sys", SimpleNamespace(platform="win32"))
    keys = ["greedy_vs_transformers_best", "paragraph_vs_stepwise"]
    bench.main(["--only", *keys, "--repeats", "1", "--device", "cpu"], SMALL)
    out, err = capsys.readouterr()
    assert "Left out" in err and keys[0] not in out and keys[1] in out and "GB" not in out
