"""The GPU's own paths. Only `warm`'s need spaCy, which a GPU machine may lack."""

import json
import re
import shutil

import pytest
import torch
from pipeline.compiling import compile_model
from test_mssrd import build
from test_train import log
from tiny import Tiny, concaps, encoded

import evaluate
import pipeline.targets
import train
from beam import word_level
from encoders import Encoded
from sources import toy
from support.device import moved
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
    evaluate.main(["--run", str(run), "--split", "train", *map(str, flags)])
    lines = (run / "train/captions.jsonl").read_text().splitlines()
    return [json.loads(line)["generated"] for line in lines]


@pytest.mark.parametrize("precision", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("model", ["concaps", "mssrd", "show-attend-tell"])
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


@pytest.mark.parametrize("model", ["concaps", "mssrd"])
def test_a_warm_run_writes_the_same_when_compiled(gpu, tmp_path, monkeypatch, model):
    pytest.importorskip("spacy")
    settings = {"model": model, "preset": "warm", "image_model": gpu.siglip, "steps": 12}
    settings |= {"text_model": gpu.bart, "layers": 2} if model == "concaps" else {}
    run = gpu.train(tmp_path / "run", device="cuda", **settings)
    monkeypatch.setattr("support.device.half_precision", lambda _: None)
    plain, quick = (scored(run, "--device", "cuda", how) for how in ("--no-compile", "--compile"))
    assert all(plain) and sum(map(str.__eq__, plain, quick)) >= 0.9 * len(plain)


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


def test_cuda_graphs_write_what_the_plain_steps_do():
    cuda, one = torch.device("cuda"), encoded(5)
    rest = (moved(part, cuda) for part in list(vars(one).values())[1:])
    inputs = Encoded([state.cuda() for state in one.text_states], *rest)
    found = []
    for wanted in (False, True):
        (news, config), (paragraphs, regions) = concaps(mixer="attention"), build(min_tokens=6)
        compile_model(news.cuda(), config, wanted)
        compile_model(paragraphs.cuda(), paragraphs.config, wanted)
        with torch.no_grad():
            captions = word_level(news.decoder, news.remember(inputs), 3, min_tokens=9)
        found.append([captions, paragraphs.write(moved(regions, cuda), 3)])
    torch.testing.assert_close(*found, atol=1e-3, rtol=0)


def test_a_training_step_never_waits_for_the_gpu(gpu, tmp_path, monkeypatch):
    update = train.Trainer.update

    def strict(self, *args):
        torch.cuda.set_sync_debug_mode("error" if self.step else "default")
        try:
            return update(self, *args)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(train.Trainer, "update", strict)
    assert len(log(gpu.train(tmp_path / "run", device="cuda", cache_text=False))) == 4
