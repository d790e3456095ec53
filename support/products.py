"""Quicker matrix products on an x86 CPU.

PyTorch gives those in fp32 to MKL. It also ships oneDNN, which on AMD's cores takes half the time.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

LARGE = 2**20  # multiplications; below twice this, a call to oneDNN costs more than it saves


class Linear(nn.Linear):
    """`nn.Linear`, by way of `linear`."""

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`, through oneDNN where that is quicker."""
    if torch.compiler.is_compiling() or x.numel() * len(weight) < 2 * LARGE or not suits(x):
        return F.linear(x, weight, bias)
    return (_Product.apply if torch.is_grad_enabled() else _product)(x, weight, bias)


def times(weight: Tensor) -> Callable[[Tensor], Tensor]:
    """x -> `linear(x, weight)`, with no gradient. A large weight is laid out once for all calls."""
    if weight.numel() < LARGE // 4 or not suits(weight):
        return partial(linear, weight=weight.contiguous())
    return partial(_product, weight=torch.ops.mkldnn._reorder_linear_weight(weight.contiguous()))


def suits(x: Tensor) -> bool:
    """Products in bf16 go through oneDNN as it is."""
    plain_fp32 = x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return plain_fp32 and has_onednn() and bool(torch.backends.mkldnn.enabled)


@cache
def has_onednn() -> bool:
    x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    return x86 and torch.backends.mkldnn.is_available()


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _product(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        (x, weight), wanted = ctx.saved_tensors, ctx.needs_input_grad
        rows, inputs = gradient.reshape(-1, len(weight)), x.reshape(-1, x.shape[-1])
        return (
            linear(gradient, weight.T) if wanted[0] else None,
            linear(rows.T, inputs.T) if wanted[1] else None,
            rows.sum(0) if wanted[2] else None,
        )
