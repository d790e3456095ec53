"""The compared systems: their presets, and each by the commands."""

import json

import pytest
import torch
from tiny import log

import baselines
import caption
import evaluate
import train
from baselines.presets import SYSTEMS
from config import PAPER_PICTURES, preset
from pipeline.flags import flags
from pipeline.session import Session
from support import rooms
from support.console import UserError
from support.rooms import NEWS

pytestmark = pytest.mark.usefixtures("no_java")


@pytest.mark.parametrize("model", rooms.SYSTEMS)
def test_a_system_names_its_departures_and_sees_its_papers_pictures(model):
    is_guessed = baselines.file_of(model).__doc__.startswith("After")
    assert baselines.readings(model) and SYSTEMS[model].title.startswith("After") == is_guessed
    for name in ("small", "paper"):
        ours, theirs = preset(model, name), preset(rooms.paper_of(model), name)
        same = PAPER_PICTURES.keys() - ({"max_objects"} if model in NEWS else set())
        assert all(getattr(ours, key) == getattr(theirs, key) for key in same)
        assert bool(ours.scst_steps) == (model in ("rp-gan", "dhpv", "cae-lstm"))


@pytest.mark.slow
@pytest.mark.parametrize("model", rooms.SYSTEMS)
def test_a_system_trains_resumes_is_scored_and_drafts(tiny, tmp_path, monkeypatch, capsys, model):
    monkeypatch.setattr("report.curves.read_charts", lambda _: {})  # slow to draw
    second = 2 * SYSTEMS[model].second_phase
    settings = {"model": model, "steps": 4 - second, "scst_steps": second, "max_tokens": 8}
    whole, end_step = tiny.train(tmp_path / "whole", **settings), Session.end_step

    def stop_after_three(session):
        if session.step == 3:
            session.stop.set()
        end_step(session)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Session, "end_step", stop_after_three)
        tiny.train(run := tmp_path / "run", **settings)
    train.main(["--resume", "--out", str(run), "--device", "cpu"])
    assert log(run) == log(whole) and ("sample_reward" in log(run)[-1]) == bool(second)

    evaluate.main(["--run", str(run)])
    first = json.loads((run / "test/captions.jsonl").read_text().splitlines()[0])
    protocol = json.loads((run / "test/metrics.json").read_text())["protocol"]
    assert protocol.startswith("news" if model in NEWS else "coco")
    articles = (tiny.corpus / "articles.jsonl").read_text().splitlines()
    own = next(line for line in articles if first["article"] in line)
    (tmp_path / "a.json").write_text(own.replace("images/", f"{tiny.corpus}/images/"))

    def captioned(run):
        capsys.readouterr()
        caption.main([str(tmp_path / "a.json"), "--run", str(run), "--json"])
        return json.loads(capsys.readouterr().out)[0]

    assert captioned(run)["caption"] == first["generated"]
    more = {"first_stage": run, "steps": 1, "scst_steps": 0, "stages": 1, "max_tokens": 8}
    train.main(flags(tiny.settings(model="mssrd", out=tmp_path / "again", **more)))
    assert captioned(tmp_path / "again")["stages"][0] == first["generated"]


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"model": "dam", "stages": 1}, "--stages is for --model mssrd"),
        ({"model": "visual-news", "scst_steps": 1}, "--scst-steps is for --model mssrd"),
        ({"model": "visual-news", "heads": 5}, "multiple of --heads"),
    ],
)
def test_a_setting_that_a_system_lacks_is_refused(tiny, tmp_path, settings, message):
    with pytest.raises(UserError, match=message):
        tiny.train(tmp_path / "run", **settings)


@pytest.mark.slow
@pytest.mark.parametrize("model", rooms.SYSTEMS)
def test_a_system_trains_warm_under_amp(tiny, tmp_path, monkeypatch, model):
    monkeypatch.setattr("support.device.amp_type", lambda device, cpu_amp: torch.bfloat16)
    settings = {"preset": "warm", "image_model": tiny.siglip, "steps": 2, "max_tokens": 8}
    second = int(SYSTEMS[model].second_phase)
    lines = log(tiny.train(tmp_path / "run", model=model, scst_steps=second, **settings))
    assert len(lines) == 2 + second and all(line["gradient_norm"] for line in lines)
