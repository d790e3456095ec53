import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from support.device import CPU, autocast
from support.products import LARGE, linear

WEIGHT = torch.randn(LARGE // 64 + 1, 64, generator=torch.Generator().manual_seed(0))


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


@pytest.mark.parametrize("asked", [False, True])
@pytest.mark.parametrize("able", [False, True])
def test_a_cpu_uses_bf16_only_if_asked_and_able(monkeypatch, asked, able):
    monkeypatch.setattr("support.device.cpu_has_bf16", lambda: able)
    with torch.no_grad(), autocast(CPU, asked):
        product = linear(torch.randn(3, 64), WEIGHT)
    assert product.dtype == (torch.bfloat16 if asked and able else torch.float32)
