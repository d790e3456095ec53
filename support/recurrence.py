"""Starting and running RNNs, with quicker backward passes on a CPU.

For an LSTM cell that is called word by word, autograd makes a whole weight gradient at every word,
and adds them up, which costs more than the LSTM itself. Here each word only keeps its input and its
output's gradient, and one matrix product at the end gives the same sum.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from support.device import in_fp32
from support.products import LARGE, linear, suits, times

Pair = tuple[Tensor, Tensor]


@torch.no_grad()
def lengthen_memory(bias: Tensor, span: int) -> None:
    """Make a quarter of an LSTM's cells start out slow to forget, for up to `span` words.

    A paragraph must end after the right number of sentences, which takes cells that can count.
    """
    let_in, keep, _, _ = (each[: len(each) // 4] for each in bias.chunk(4))
    keep.uniform_(1, span).log_()
    let_in.copy_(-keep)


def unrolled(cell: nn.LSTMCell) -> Callable[[Tensor, Pair], Pair]:
    """A stand-in for `cell`, for the words of one forward pass."""
    on_cpu = cell.weight_ih.device.type == "cpu"  # a GPU has a fused cell, and quick memory
    if not (on_cpu and torch.is_grad_enabled()) or torch.compiler.is_compiling():
        return cell
    weight, bias = torch.cat([cell.weight_ih, cell.weight_hh], 1), cell.bias_ih + cell.bias_hh
    kept: list[Pair] = []
    last = _SumOverWords.apply(weight, kept)
    matrix = weight.detach().to(
        torch.bfloat16 if torch.is_autocast_enabled("cpu") else weight.dtype
    )
    both_ways = times(matrix), times(matrix.T)

    def step(x: Tensor, state: Pair) -> Pair:
        gates = (
            _OneWord.apply(torch.cat([x, state[0]], 1).to(matrix.dtype), both_ways, last, kept)
            + bias
        )
        let_in, keep, candidate, let_out = gates.chunk(4, 1)
        memory = keep.sigmoid() * state[1] + let_in.sigmoid() * candidate.tanh()
        return let_out.sigmoid() * memory.tanh(), memory

    return step


def one_direction(lstm: Any, x: Tensor, state: Pair) -> tuple[Tensor, Pair]:
    """`lstm(x, state)`, in fp32. A lone word goes through a cell, which can be compiled."""
    with in_fp32(x):
        if x.shape[1] > 1:
            return lstm(x, state)
        weights = lstm.weight_ih_l0, lstm.weight_hh_l0, lstm.bias_ih_l0, lstm.bias_hh_l0
        hidden, cell = torch.lstm_cell(x[:, 0], (state[0][0], state[1][0]), *weights)
        return hidden[:, None], (hidden[None], cell[None])


def both_directions(gru: nn.GRU, x: Tensor, lengths: Tensor) -> Tensor:
    """A Bi-GRU's (B, T, 2, M) states. Padding never reaches a word's; its own mean nothing."""
    if not (x.is_cpu and torch.is_autocast_enabled("cpu")):
        packed = pack_padded_sequence(x, lengths.cpu(), batch_first=True, enforce_sorted=False)
        with in_fp32(x):
            states, _ = pad_packed_sequence(gru(packed)[0], True, total_length=x.shape[1])
        return states.unflatten(2, (2, -1))

    def one_way(x: Tensor, weights: Any) -> Tensor:  # in bf16, twice as quick as packed
        first = x.new_zeros(1, len(x), gru.hidden_size)
        return torch.gru(x, first, weights, True, 1, 0.0, False, False, True)[0]

    backwards = torch.arange(len(x))[:, None], lengths[:, None] - 1 - torch.arange(x.shape[1])
    forward, backward = gru.all_weights
    return torch.stack([one_way(x, forward), one_way(x[backwards], backward)[backwards]], 2)


def tanh(x: Tensor) -> Tensor:
    """`torch.tanh`. Attention takes a large one at every word, which oneDNN does far sooner."""
    if torch.compiler.is_compiling() or x.numel() < LARGE // 16 or not suits(x):
        return x.tanh()
    return _Tanh.apply(x)


class _Tanh(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        y = x.to_mkldnn().tanh_().to_dense()
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return torch.ops.aten.tanh_backward(gradient, *ctx.saved_tensors)


class _OneWord(torch.autograd.Function):
    """x · Wᵀ. It reads `last` only so that `_SumOverWords.backward` waits for every word."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, both_ways: Any, last: Tensor, kept: list[Pair]) -> Tensor:
        ctx.save_for_backward(x)
        ctx.kept, ctx.back = kept, both_ways[1]
        return both_ways[0](x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        ctx.kept.append((ctx.saved_tensors[0].detach(), gradient))
        return ctx.back(gradient), None, gradient.new_zeros(()), None


class _SumOverWords(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor, kept: list[Pair]) -> Tensor:
        ctx.kept = kept
        return weight.new_zeros(())

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> Any:
        inputs, gradients = (torch.cat(side) for side in zip(*ctx.kept))
        ctx.kept.clear()
        return linear(gradients.T, inputs.T), None
