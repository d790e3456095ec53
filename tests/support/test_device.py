import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.products import LARGE, linear, times
from support.recurrence import tanh
from torch.testing import assert_close

from support.console import UserError, quoted
from support.device import CPU, autocast, cast_for_amp, choose_device

WEIGHT = torch.randn(LARGE // 32 + 1, 64, generator=torch.Generator().manual_seed(0))


@given(st.lists(st.integers(0, 4), max_size=3), st.integers(0, 999))
def test_a_large_product_is_the_plain_one_for_any_shape(shape, seed):
    torch.manual_seed(seed)
    x = torch.randn(*shape, 128)[..., ::2]  # not contiguous
    with torch.no_grad():
        assert_close(linear(x, WEIGHT), (x.double() @ WEIGHT.double().T).float(), atol=1e-4, rtol=0)


def test_a_large_product_keeps_its_gradient():
    x = torch.randn(3, 64, requires_grad=True)
    linear(x, WEIGHT)[:, 5].sum().backward()
    assert_close(x.grad, WEIGHT[5].expand(3, -1))


@given(st.lists(st.integers(1, 9), max_size=2), st.booleans(), st.integers(0, 999))
def test_a_large_product_has_the_exact_gradients(shape, biased, seed):
    torch.manual_seed(seed)
    inputs = [torch.randn(*shape, 64), WEIGHT, *[torch.randn(len(WEIGHT))] * biased]
    upstream, found = torch.randn(*shape, len(WEIGHT)) / 100, []
    for product, kind in ((linear, torch.float), (torch.nn.functional.linear, torch.double)):
        leaves = [each.to(kind, copy=True).requires_grad_() for each in inputs]
        found.append(torch.autograd.grad(product(*leaves), leaves, upstream.to(kind)))
    assert_close(*found, atol=1e-4, rtol=0, check_dtype=False)


@pytest.mark.parametrize("weight", [WEIGHT, WEIGHT.T, WEIGHT[:5]])
def test_a_weight_that_is_laid_out_once_serves_any_number_of_rows(weight):
    product = times(weight)
    for x in (torch.randn(rows, weight.shape[1]) / 10 for rows in (1, 15, 70)):
        assert_close(product(x).double(), x.double() @ weight.double().T, atol=1e-3, rtol=0)


def test_a_large_tanh_and_its_gradient_are_exact():
    x = (5 * WEIGHT.T[None]).requires_grad_()
    assert_close(tanh(x).double(), x.double().tanh(), atol=1e-6, rtol=0)
    [gradient] = torch.autograd.grad(tanh(x).sum(), x)
    assert_close(gradient.double(), x.double().cosh() ** -2, atol=1e-6, rtol=0)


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
        product = linear(torch.randn(3, 64), WEIGHT)
    assert product.dtype == (torch.bfloat16 if asked and able else torch.float32)


def test_a_cast_model_lets_go_of_its_checkpoints_memory(monkeypatch):
    monkeypatch.setattr("support.device.cpu_has_bf16", lambda: True)
    model = torch.nn.Sequential(torch.nn.Embedding(5, 4), torch.nn.Linear(4, 3))
    stored = model[0].weight.detach()
    cast_for_amp(model, CPU, True)
    assert torch.equal(model[0].weight, stored) and model[1].weight.dtype == torch.bfloat16
    assert model[0].weight.data_ptr() != stored.data_ptr()
