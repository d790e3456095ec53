import shutil

import pytest
import torch
from tiny import edited, log, weights
from torch.testing import assert_close

import pipeline.concaps
import pipeline.mssrd
import train
from config import preset
from pipeline.examples import select
from pipeline.runs import Run
from pipeline.trained import load_captioner
from support.console import UserError
from support.corpus import Corpus


def test_concaps_learns_logs_each_term_and_keeps_the_best(tiny):
    lines = log(tiny.concaps_run)
    assert [line["step"] for line in lines] == list(range(1, 41))
    assert lines[-1]["generation"] < 0.7 * lines[0]["generation"]
    for line in lines:
        parts = (
            line["generation"] + (line["vertical"] + line["horicoh1"]) / 100 + line["horicoh2"] / 10
        )
        assert line["loss"] == pytest.approx(parts, abs=1e-4) and line["vertical"] > 0
    best = max((line for line in lines if "val_cider" in line), key=lambda line: line["val_cider"])
    stored = torch.load(tiny.concaps_run / "best.pt", weights_only=True)
    assert (stored["format"], stored["step"]) == (1, best["step"])
    assert {name.split(".")[0] for name in stored["model"]} == {"contexts", "decoder", "heads"}


def test_mssrd_goes_from_one_stage_to_all_to_scst(tiny):
    lines = log(tiny.mssrd_run)
    assert [line["phase"] for line in lines] == ["cross-entropy"] * 12 + ["scst"] * 3
    assert "stage1" not in lines[2] and "stage2" in lines[3]
    assert {"sample_reward", "greedy_reward", "length", "repeated_trigrams"} < lines[-1].keys()


def test_the_first_stage_learns_more_than_the_words_frequencies(tiny, tmp_path):
    settings = {"stages": 0, "steps": 80, "scst_steps": 0, "width": 128}
    lines = log(tiny.train(tmp_path / "run", model="mssrd", **settings))
    assert lines[-1]["stage0"] < 0.5 * lines[0]["stage0"]


def test_the_cross_entropy_checkpoint_stays_best_until_scst_beats_it(tiny, tmp_path, monkeypatch):
    for name, scores, best in (("worse", [5, 3, 4], 2), ("better", [5, 3, 6], 6)):
        monkeypatch.setattr(pipeline.mssrd, "quick_cider", lambda *_, left=scores: left.pop(0))
        settings = {"stages": 0, "scst_steps": 2, "validate_every": 2, "scst_rate": 0}
        run = tiny.train(tmp_path / name, model="mssrd", **settings)
        assert Run(run).load("best.pt")["step"] == best
        assert_close(weights(run), weights(run, "best.pt"))  # SCST began from step 2, not 4


def test_scst_has_an_adam_of_its_own(tiny, tmp_path):
    for scst_steps, expected in ((0, (1e-8, 2)), (1, (0.25, 1))):
        settings = {"model": "mssrd", "steps": 2, "scst_steps": scst_steps, "scst_epsilon": 0.25}
        adam = Run(tiny.train(tmp_path / str(scst_steps), **settings)).load("last.pt")["optimizer"]
        assert (adam["param_groups"][0]["eps"], adam["state"][0]["step"]) == expected


def test_the_schedules_are_the_papers():
    config = preset(preset="paper")
    rates = [train.concaps_rate(config, step) for step in (10_939, 21_879, 229_740, 437_599)]
    assert rates == pytest.approx([5e-5, 1e-4, 5e-5, 0], abs=1e-9)
    config = preset("mssrd", "paper", steps=30)  # a step for each of the baseline's epochs
    for epoch in range(30):
        assert train.mssrd_rate(config, epoch) == pytest.approx(5e-4 * 0.8 ** (epoch // 3))
        assert train.sampling_chance(config, epoch) == pytest.approx(0.05 * (epoch // 5))
    assert train.scst_rate(config, 0) == pytest.approx(5.4e-6, rel=0.01)
    assert train.scst_rate(config, 3) == pytest.approx(0.8 * train.scst_rate(config, 0))


def test_the_pool_and_the_vocabularies_come_from_the_training_split(tiny, tmp_path):
    def mark(record, pictures):
        for picture in pictures:
            held_out = record["split"] != "train"
            picture["caption"] = "Anna Adler in Oslo ~" if held_out else "Ben Brooks in Tokyo"
            picture["description"] = "secret" if held_out else "known"

    corpus = Corpus(edited(tiny, tmp_path / "data", mark))
    tasks = {}
    for paper, model in ((pipeline.mssrd, "mssrd"), (pipeline.concaps, "concaps")):
        inputs = paper.Inputs(tiny.config(model=model), torch.device("cpu"))
        splits = [select(corpus, split, inputs.pictures) for split in ("train", "val")]
        tasks[model] = paper.Training(inputs, *splits, synthetic=True)
    assert tasks["concaps"].targets.pool == {
        "PERSON": ["Ben Brooks"],
        "GPE": ["Tokyo"],
    }
    assert tasks["mssrd"].captioner.setup.vocabulary == ["known"]
    assert (
        inputs.tokenizer.convert_tokens_to_ids("~")
        not in tasks["concaps"].captioner.setup.vocabulary
    )


def test_with_no_generation_term_the_validation_loss_chooses(tiny, tmp_path):
    assert log(tiny.train(tmp_path / "run", lambdas="0,0,1,0"))[-1]["val_loss"] > 0


@pytest.mark.parametrize("model", ["concaps", "mssrd"])
def test_both_models_train_under_bf16_autocast(tiny, tmp_path, monkeypatch, model):
    settings = {"model": model, "steps": 2, "scst_steps": int(model == "mssrd")}
    exact = log(tiny.train(tmp_path / "exact", **settings))
    monkeypatch.setattr("support.device.cpu_has_bf16", lambda: True)
    rough = log(tiny.train(tmp_path / "rough", cpu_amp=True, **settings))
    assert rough[0]["loss"] == pytest.approx(exact[0]["loss"], rel=0.02) and rough != exact
    assert all(line["gradient_norm"] is not None for line in rough)


def test_unreadable_pictures_are_skipped_and_counted_by_reason(tiny, tmp_path, capsys):
    def spoil(record, pictures):
        faults = {"3": "gone.jpg", "4": "articles.jsonl", "5": "cut.jpg"}
        pictures[0]["path"] = faults.get(record["id"][-1], pictures[0]["path"])
        record["split"] = "train"

    data = edited(tiny, tmp_path / "data", spoil)
    (data / "cut.jpg").write_bytes((data / "images/0000-0.jpg").read_bytes()[:2000])
    run = tiny.train(tmp_path / "run", data=data, steps=1)
    said = capsys.readouterr().err
    assert "4 train picture(s): 2 missing file, 1 not an image, 1 damaged or cut off" in said
    assert "no validation picture" in said and (run / "best.pt").exists()

    shutil.rmtree(data / "images")
    with pytest.raises(UserError, match="no usable train picture.*missing file.*image paths"):
        tiny.train(tmp_path / "none", data=data)
    assert not (tmp_path / "none").exists()


@pytest.mark.parametrize(
    "flags, message",
    [
        ("--data nowhere", "nowhere has no articles.jsonl; give --data"),
        ("--lambdas 1,0.01,0.1", "give four weights"),
        ("--lambdas 0,0,0,0", "not all 0"),
        ("--lambdas one", "not numbers joined by commas"),
        ("--stages 4", "--stages is for --model mssrd"),
        ("--out /dev/null/run", "not a folder that can be written"),
        ("--steps 0", "1 or more"),
        ("--rate nan", "--rate is nan"),
        ("--width 15", "multiple of --heads"),
        ("--text-tokens 300", "reads 256 tokens"),
        ("--image-model resnet18.pt", "could not load resnet18.pt.*--image-model"),
        ("--model mssrd --min-count 999", "lower --min-count"),
        ("--resume", "no trained run in runs/ yet"),
    ],
)
def test_a_mistake_is_named_with_its_cure_and_leaves_no_run(
    tiny, tmp_path, monkeypatch, flags, message
):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=message):
        train.main(tiny.flags() + flags.split())
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("model", ["concaps", "mssrd"])
@pytest.mark.slow
def test_with_no_room_for_image_grids_they_are_computed_live(
    tiny, tmp_path, monkeypatch, capsys, model
):
    settings = {"model": model, "image_size": 224, "cache_text": False, "scst_steps": 0, "steps": 2}
    usage, logs, sizes = shutil.disk_usage("."), [], []
    for name, free in (("roomy", usage.free), ("tight", 700_000)):
        monkeypatch.setenv("CONCAPS_CACHE", str(tmp_path / name))
        monkeypatch.setattr(shutil, "disk_usage", lambda _, free=free: usage._replace(free=free))
        logs.append(log(tiny.train(tmp_path / name / "run", workers=1, **settings)))
        sizes.append((tmp_path / name / "cache.sqlite").stat().st_size)
        assert ("computed at each step" in capsys.readouterr().err) == (name == "tight")
    assert [line["loss"] for line in logs[1]] == pytest.approx([x["loss"] for x in logs[0]], 1e-4)
    assert sizes[1] < 0.75 * sizes[0]


def test_the_shortest_length_comes_from_the_training_texts(tiny, tmp_path):
    def lengths(record, pictures):
        for picture in pictures:
            count = 20 if record["split"] != "train" else 2 if record["id"][-1] == "0" else 7
            picture["description"] = "word " * count

    data = edited(tiny, tmp_path / "data", lengths)
    for share, shortest in ((0, 0), (0.01, 2), (0.6, 7)):
        settings = {"model": "mssrd", "steps": 1, "scst_steps": 0, "short_share": share}
        run = Run(tiny.train(tmp_path / str(share), data=data, **settings))
        assert load_captioner(run, torch.device("cpu")).model.config.min_tokens == shortest
    assert load_captioner(run, torch.device("cpu"), min_tokens=3).model.config.min_tokens == 3


def test_the_paper_preset_clips_each_tensor_by_itself(tiny):
    assert preset(preset="paper").clip_each
    for each, expected in ((True, [0.1, 0.05]), (False, [0.1, 0.0005])):
        inputs = pipeline.concaps.Inputs(tiny.config(clip=0.1, clip_each=each), torch.device("cpu"))
        split = select(Corpus(tiny.corpus), "train", inputs.pictures)
        large, small = tensors = [torch.zeros(1, requires_grad=True) for _ in range(2)]
        large.grad, small.grad = torch.tensor([10.0]), torch.tensor([0.05])
        train.concaps_task(pipeline.concaps.Training(inputs, split, split, True)).phases[0].clip(
            tensors
        )
        assert [tensor.grad.item() for tensor in tensors] == pytest.approx(expected, rel=1e-3)


def test_the_paper_preset_stops_at_once_on_a_cpu_unless_that_is_named(tiny, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(UserError, match="add --device cpu"):
        train.main(["--preset", "paper", "--data", str(tiny.corpus)])
    assert "Device: cpu" in capsys.readouterr().err


@pytest.mark.parametrize(
    "model, decoding", [("concaps", "beam.word_level"), ("mssrd", "mssrd.write_paragraph")]
)
def test_too_little_memory_shows_before_step_1(tiny, tmp_path, monkeypatch, model, decoding):
    def full(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(decoding, full)
    with pytest.raises(UserError, match="--batch.*--accumulate"):
        tiny.train(tmp_path / "run", model=model)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("model", ["concaps", "mssrd"])
@pytest.mark.slow
def test_compiling_changes_no_result(tiny, tmp_path, monkeypatch, model):
    graphs, compiled = [], torch.compile

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(torch, "compile", lambda f, **how: compiled(f, backend=backend, **how))
    settings = {"model": model, "steps": 2, "scst_steps": 0, "layers": 1, "max_tokens": 4}
    plain = log(tiny.train(tmp_path / "plain", **settings))
    assert not graphs
    quick = log(tiny.train(tmp_path / "quick", compile=True, **settings))
    assert len(graphs) > 1
    assert [x["loss"] for x in quick] == pytest.approx([x["loss"] for x in plain], rel=1e-3)


def test_a_missing_compiler_is_one_line(tiny, tmp_path, monkeypatch):
    def broken(*_):
        raise RuntimeError("no compiler\nwas found")

    monkeypatch.setattr(torch, "compile", broken)
    with pytest.raises(UserError, match=r"\A.*no compiler was found.*leave out --compile\Z"):
        tiny.train(tmp_path / "run", compile=True)
