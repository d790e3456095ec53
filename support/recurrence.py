"""A quicker backward pass for an LSTM cell that is called word by word on a CPU.

Autograd makes a whole weight gradient at every word, and adds them up, which costs more than the
LSTM itself. Here each word only keeps its input and its output's gradient, and one matrix product
at the end gives the same sum.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from support.device import linear

Pair = tuple[Tensor, Tensor]


def unrolled(cell: nn.LSTMCell) -> Callable[[Tensor, Pair], Pair]:
    """A stand-in for `cell`, for the words of one forward pass."""
    on_cpu = cell.weight_ih.device.type == "cpu"  # a GPU has a fused cell, and quick memory
    if not (on_cpu and torch.is_grad_enabled()) or torch.is_autocast_enabled("cpu"):
        return cell
    weight, bias = torch.cat([cell.weight_ih, cell.weight_hh], 1), cell.bias_ih + cell.bias_hh
    kept: list[Pair] = []
    last = _SumOverWords.apply(weight, kept)
    both_ways = weight.detach(), weight.detach().T.contiguous()  # `linear` wants rows in order

    def step(x: Tensor, state: Pair) -> Pair:
        gates = _OneWord.apply(torch.cat([x, state[0]], 1), both_ways, last, kept) + bias
        let_in, keep, candidate, let_out = gates.chunk(4, 1)
        memory = keep.sigmoid() * state[1] + let_in.sigmoid() * candidate.tanh()
        return let_out.sigmoid() * memory.tanh(), memory

    return step


class _OneWord(torch.autograd.Function):
    """x · Wᵀ. It reads `last` only so that `_SumOverWords.backward` waits for every word."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weights: Pair, last: Tensor, kept: list[Pair]) -> Tensor:
        ctx.save_for_backward(x, weights[1])
        ctx.kept = kept
        return linear(x, weights[0])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        x, transposed = ctx.saved_tensors
        ctx.kept.append((x.detach(), gradient))
        return linear(gradient, transposed), None, gradient.new_zeros(()), None


class _SumOverWords(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor, kept: list[Pair]) -> Tensor:
        ctx.kept = kept
        return weight.new_zeros(())

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> Any:
        inputs, gradients = (torch.cat(side) for side in zip(*ctx.kept))
        ctx.kept.clear()
        return gradients.T @ inputs, None
