import os

import pytest
import torch

from support.console import Parser, UserError, before_torch, quoted
from support.device import CPU, autocast, cast_for_amp, choose_device


@pytest.mark.parametrize("found", [None, "mps", "xpu"])
def test_the_accelerator_that_pytorch_finds_is_taken_and_another_is_one_line(monkeypatch, found):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    accelerator = found and torch.device(found)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: accelerator)
    assert choose_device() == choose_device("cpu") == CPU
    assert choose_device(found) == (accelerator or CPU)
    for name in ("cuda", "gpu", "meta"):
        with pytest.raises(UserError, match=f"sees no .*; use --device {found or 'cpu'}$"):
            choose_device(name)


@pytest.mark.parametrize(
    "system, path, word",
    [
        ("win32", r"C:\runs\a-1", r"C:\runs\a-1"),
        ("win32", r"my runs\R&D", r'"my runs\R&D"'),
        ("linux", "my runs/R&D", "'my runs/R&D'"),
    ],
)
def test_a_hint_is_quoted_for_the_users_shell(monkeypatch, system, path, word):
    monkeypatch.setattr("sys.platform", system)
    assert quoted(path) == word


@pytest.mark.parametrize("asked", [False, True])
@pytest.mark.parametrize("able", [False, True])
def test_a_cpu_uses_bf16_only_if_asked_and_able(monkeypatch, asked, able):
    monkeypatch.setattr("support.device.cpu_has_bf16", lambda: able)
    with torch.no_grad(), autocast(CPU, asked):
        product = torch.randn(3, 4) @ torch.randn(4, 5)
    assert product.dtype == (torch.bfloat16 if asked and able else torch.float32)


def test_a_cast_model_lets_go_of_its_checkpoints_memory(monkeypatch):
    monkeypatch.setattr("support.device.cpu_has_bf16", lambda: True)
    model = torch.nn.Sequential(torch.nn.Embedding(5, 4), torch.nn.Linear(4, 3))
    stored = model[0].weight.detach()
    cast_for_amp(model, CPU, True)
    assert torch.equal(model[0].weight, stored) and model[1].weight.dtype == torch.bfloat16
    assert model[0].weight.data_ptr() != stored.data_ptr()


@pytest.mark.parametrize("seen", [False, True], ids=["old driver", "old card"])
def test_a_gpu_that_pytorch_cannot_use_is_named_with_the_cure(monkeypatch, capsys, seen):
    def no_kernel(*_, **__):
        raise RuntimeError("no kernel image for Tesla V100\nand a page of advice")

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr("support.device.nvidia_gpu", lambda: "Tesla V100, 535.1")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: seen)
    monkeypatch.setattr(torch, "ones", no_kernel)
    assert choose_device("cpu") == CPU and not capsys.readouterr().err
    assert choose_device() == CPU and "Tesla V100" in capsys.readouterr().err
    with pytest.raises(UserError, match=r"\A.*Tesla V100.*pip install .*--device cpu\Z"):
        choose_device("cuda")


@pytest.mark.parametrize("own", [{}, {"OMP_WAIT_POLICY": "ACTIVE"}, {"GOMP_SPINCOUNT": "7"}])
def test_threads_sleep_when_idle_unless_the_user_says_otherwise(monkeypatch, own):
    monkeypatch.setattr(os, "environ", dict(own))
    monkeypatch.setattr("sys.argv", ["train.py"])
    before_torch(Parser())
    assert os.environ == own if own else os.environ
