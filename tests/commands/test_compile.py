"""What keeps a GPU busy, counted on a CPU: reads from the device, and graphs."""

import json

import pytest
import tiny
import torch
from hypothesis import given
from hypothesis import strategies as st
from pipeline.compiling import BUCKETS, bucket, compile_model, pays
from test_mssrd import REFERENCES, build
from test_steering import steered
from test_train import log
from torch._dynamo.testing import CompileCounterWithBackend
from torch.testing import assert_close

import caption
import train
from beam import word_level
from beyond.redecoders import AttentiveReDecoder
from config import preset
from experiments.host_reads import host_reads
from experiments.timed_training import count_reads
from mssrd import ReDecoder
from pipeline import training
from support import graphs
from support.console import UserError
from support.device import CPU


@pytest.fixture
def counter(monkeypatch):
    """Whole graphs, run by PyTorch's own operators."""
    torch.compiler.reset()
    monkeypatch.setattr(graphs, "BACKEND", CompileCounterWithBackend("aot_eager"))
    return graphs.BACKEND


def test_the_count_sees_each_kind_of_read():
    x = torch.rand(4, requires_grad=True)
    reads = [x.tolist, x[0].item, lambda: bool(x[0]), x.nonzero, lambda: x[x > 0.5]]
    assert [len(host_reads(read)) for read in reads] == [1] * len(reads)
    assert len(host_reads(x[x > 0.5].sum().backward)) == 1
    assert not host_reads(lambda: x[torch.arange(2)].where(x[:2] > 0.5, 0).sum().backward())


def test_a_training_step_reads_once_and_the_search_once_in_8_tokens(tmp_path):
    found = count_reads(tmp_path)
    assert found["host_reads_per_step"] == 1 and 0 < found["host_reads_per_token"] <= 1 / 8


@pytest.mark.parametrize("sample", [False, True])
def test_a_paragraph_reads_once_in_8_words(sample):
    model, regions = build(max_tokens=30, min_tokens=30, end_soon=True)
    for earlier in ([], [REFERENCES]):
        start = model.begin(regions, earlier)
        assert len(host_reads(lambda start=start: model.decode(*start, sample))) == 30 // 8
    assert len(host_reads(lambda: model.cross_entropy(regions, REFERENCES, 1, 0.25))) == 1


@given(st.integers(1, 40), st.integers(1, 40))
def test_a_loop_gives_just_the_steps_up_to_the_end(end, limit):
    class Count(int):
        done = property(lambda self: torch.tensor([True, self >= end]))

    made = []

    def step(count, _):
        made.append(torch.rand(()))
        return Count(count + 1), count + 1

    assert graphs.until_done(step, 0, limit, None) == (
        [*range(1, min(end, limit) + 1)],
        end <= limit,
    )
    assert len(made) <= min(limit, max(end + 7, 15))
    assert len(made) <= end or torch.rand(()) == made[end]  # as if it had stopped in time


@given(st.integers(1, 600))
def test_lengths_fall_into_a_few_buckets(longest):
    buckets = [bucket(length, longest) for length in range(1, longest + 1)]
    assert len(set(buckets)) <= BUCKETS
    assert all(length <= padded <= longest for length, padded in enumerate(buckets, 1))


def test_compiled_training_follows_the_plain_one_with_few_graphs(tiny, tmp_path, counter):
    settings = {"steps": 12, "batch": 4, "layers": 1, "dropout": 0, "rate": 0.01, "max_tokens": 60}
    plain = log(tiny.train(tmp_path / "plain", **settings))  # more than a pass over the corpus
    assert counter.frame_count == 0
    quick = log(tiny.train(tmp_path / "quick", compile=True, **settings))
    for ours, theirs in zip(quick, plain, strict=True):
        assert ours | {"phase": 0} == pytest.approx(theirs | {"phase": 0}, rel=1e-3, abs=1e-4)
    assert 2 <= counter.frame_count <= 5  # one of them is validation's word step


@pytest.mark.parametrize("mixer, beams", [("convolution", 1), ("attention", 3)])
def test_the_compiled_search_finds_the_same_with_two_graphs(counter, mixer, beams):
    plain, config = tiny.concaps(mixer=mixer, layers=1, text_tokens=8)
    quick, _ = tiny.concaps(mixer=mixer, layers=1, text_tokens=8)
    compile_model(quick, config, True)
    for images in (4, 5, 7, 6):
        encoded = tiny.encoded(images)
        found = [word_level(m.decoder, m.remember(encoded), beams, 2.0, 9) for m in (quick, plain)]
        assert_close(*found, atol=1e-4, rtol=0)
    assert counter.frame_count == 2  # for the first size, and for any


def test_a_steered_search_compiles(counter):
    model, steer = steered(length_share=1, echo_penalty=2, layers=1)
    memory, bias = model.remember(tiny.encoded(2)), torch.randn(2, 1, tiny.TOKENS.size)
    plain = word_level(model.decoder, memory, 2, bias=bias, steer=steer)
    model.decoder.compiled = True
    assert_close(word_level(model.decoder, memory, 2, bias=bias, steer=steer), plain)
    assert counter.frame_count == 1


@pytest.mark.parametrize("again", [ReDecoder, AttentiveReDecoder])
def test_compiled_paragraphs_are_the_same_with_two_graphs_a_decoder(counter, again):
    plain, quick = (build(again, min_tokens=5, end_soon=True)[0] for _ in range(2))
    compile_model(quick, quick.config, True)
    for counts in ([5, 2, 3], [1, 4], [7, 7, 2, 3], [2, 9, 1, 1, 1]):
        regions = tiny.context(counts, 6)
        assert_close(quick.write(regions, 3), plain.write(regions, 3))
    assert 4 <= counter.frame_count <= 5  # a draft's length may begin to vary later


def test_a_compiled_first_stage_has_the_same_gradients_and_samples(counter):
    (plain, regions), (quick, _) = build(stages=0), build(stages=0)
    compile_model(quick, quick.config, True)
    reference, found = torch.randint(4, 12, (3, 11)), []
    for model in (quick, plain):
        torch.manual_seed(0)
        loss = model.cross_entropy(regions, reference, 1, chance=0.5)["loss"]
        found.append([loss, torch.autograd.grad(loss, [*model.parameters()])])
        found[-1].append(model.decode(*model.begin(regions, []), sample=True))
    assert_close(*found)
    assert counter.frame_count >= 3


def test_a_compiler_that_fails_is_one_line_that_names_the_way_out(tiny, monkeypatch, capsys):
    def broken(graph, inputs):
        raise RuntimeError("no compiler\nwas found")

    words = [str(tiny.corpus / "images/0000-0.jpg"), "--run", str(tiny.mssrd_run), "--json"]
    torch.compiler.reset()
    monkeypatch.setattr(graphs, "BACKEND", broken)
    with pytest.raises(UserError, match=r"\A[^\n]*no compiler[^\n]*; add --no-compile\Z"):
        caption.main([*words, "--compile"])
    capsys.readouterr()
    caption.main([*words, "--no-compile"])
    assert json.loads(capsys.readouterr().out)


def test_only_the_paper_preset_on_a_recent_gpu_compiles_by_default(monkeypatch):
    gpu, paper = torch.device("cuda"), preset(preset="paper")
    monkeypatch.setattr("pipeline.compiling.find_spec", lambda _: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0))
    assert pays(paper, gpu) and not pays(paper, CPU) and not pays(preset(), gpu)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (6, 1))
    assert not pays(paper, gpu)


def test_values_that_arrive_late_are_read_after_the_next_step(tiny, tmp_path, monkeypatch):
    settings, events, fetched = {"steps": 5, "validate_every": 3}, [], training.fetched
    plain = log(tiny.train(tmp_path / "plain", **settings))

    def late(names, values):
        events.append("step")
        return training.Late(lambda: events.append("read") or fetched(names, values))

    monkeypatch.setattr(train.training, "fetched", late)
    assert log(tiny.train(tmp_path / "late", **settings)) == plain
    assert " ".join(events) == "step step read step read read step step read read"
