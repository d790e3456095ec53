"""The GPU's own paths. None needs spaCy, which a GPU machine may lack."""

import json
import re
import shutil

import pytest
import torch
from tiny import Tiny, log

import evaluate
import pipeline.targets
import train
from pipeline.flags import flags
from sources import toy
from support.entities import Span, Tagger, Tags

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")
NAMES = re.compile("|".join(sum(toy.CAST.values(), ())))


def tag(texts):
    return [Tags([Span(*m.span(), "PERSON") for m in NAMES.finditer(t)], []) for t in texts]


@pytest.fixture(scope="module")
def gpu(tmp_path_factory):
    stand_ins = Tiny(tmp_path_factory.mktemp("gpu"))
    stand_ins.tagger = ""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pipeline.targets, "load_tagger", lambda *_: Tagger("names", 1, tag))
        yield stand_ins


def scored(run, *flags):
    shutil.rmtree(out := run / "train", ignore_errors=True)
    evaluate.main(list(map(str, ["--run", run, "--split", "train", "--out", out, *flags])))
    lines = (out / "captions.jsonl").read_text().splitlines()
    return [json.loads(line)["generated"] for line in lines]


@pytest.mark.parametrize("precision", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("model", ["concaps", "mssrd"])
def test_each_model_trains_under_amp_as_on_a_cpu(gpu, tmp_path, monkeypatch, model, precision):
    settings = {"model": model, "steps": 16, "rate": 0.01, "dropout": 0}
    settings |= {"scheduled_sampling": 0, "scst_steps": 2 * (model == "mssrd")}
    exact = log(gpu.train(tmp_path / "exact", **settings))
    for module in ("support.device", "train"):
        monkeypatch.setattr(f"{module}.half_precision", lambda _: precision)
    rough = log(gpu.train(tmp_path / "rough", device="cuda", workers=2, **settings))
    assert all(line["loss"] is not None for line in rough) and rough[-1]["gradient_norm"]
    first, wanted = exact[0]["loss"], exact[15]["loss"]
    assert rough[0]["loss"] == pytest.approx(first, rel=0.01)
    slack = 0.05 if precision == torch.bfloat16 else 0.2  # fp16 skips steps to find its scale
    assert rough[15]["loss"] == pytest.approx(wanted, rel=slack)


@pytest.mark.parametrize("model", ["concaps", "mssrd"])
def test_a_gpu_run_writes_the_same_on_a_cpu(gpu, tmp_path, monkeypatch, model):
    settings = {"model": model, "steps": 30, "rate": 0.02, "scst_steps": 0}
    run = gpu.train(tmp_path / "run", device="cuda", **settings)
    assert all(scored(run, "--device", "cuda")) and (run / "train/report.html").exists()
    monkeypatch.setattr("support.device.half_precision", lambda _: None)
    on_gpu, on_cpu = (scored(run, "--device", device) for device in ("cuda", "cpu"))
    assert sum(map(str.__eq__, on_gpu, on_cpu)) >= 0.9 * len(on_cpu)  # rounding may turn a tie


def test_judges_live_grids_and_live_texts(gpu, tmp_path, monkeypatch, capsys):
    usage = shutil.disk_usage(".")
    monkeypatch.setenv("CONCAPS_CACHE", str(tmp_path))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=700_000))
    settings = {"device": "cuda", "image_size": 224, "workers": 2, "cache_text": False}
    run = gpu.train(tmp_path / "run", **settings)
    assert "computed at each step" in capsys.readouterr().err
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    judge = gpu.train(tmp_path / "judge", lambdas="0,0,1,0", **settings)
    scored(run, "--judges", judge)
    assert 0 < json.loads((run / "train/metrics.json").read_text())["horicoh1"] < 100


@pytest.mark.parametrize("model, accumulate", [("concaps", 1), ("concaps", 2), ("mssrd", 1)])
def test_a_compiled_run_follows_a_plain_one(gpu, tmp_path, model, accumulate):
    settings = {"model": model, "steps": 12, "rate": 0.005, "dropout": 0, "validate_every": 5}
    settings |= {"accumulate": accumulate, "scst_steps": 2 * (model == "mssrd"), "device": "cuda"}
    plain, quick = (log(gpu.train(tmp_path / str(c), compile=c, **settings)) for c in (False, True))
    for ours, theirs in zip(quick[:12], plain):
        assert ours["loss"] == pytest.approx(theirs["loss"], rel=0.05)
    assert all(line["gradient_norm"] is not None for line in quick)


@pytest.mark.parametrize("model", ["concaps", "mssrd"])
def test_the_paper_preset_trains_and_captions_at_full_size(gpu, tmp_path, model):
    """Only the frozen encoders are stand-ins."""
    frozen = {"text_model": gpu.roberta, "image_model": gpu.resnet, "detector": gpu.detr}
    settings = {"model": model, "preset": "paper", "face_model": "resnet", "text_tokens": 256}
    settings |= {"steps": 10, "scst_steps": 2 * (model == "mssrd"), "min_count": 1}
    train.main(flags({"data": gpu.corpus, "out": tmp_path / "run"} | frozen | settings))
    lines = log(tmp_path / "run")
    assert all(line["loss"] is not None for line in lines)
    assert model == "mssrd" or lines[-1]["generation"] < lines[0]["generation"]
    assert len(scored(tmp_path / "run")) > 10
