"""MSSRD eq. 2-3. The model's paragraphs are scripted, so that no chance is left."""

from math import inf
from unittest import mock

import torch
from torch import Tensor, nn

import mssrd
from config import Config
from support.tensors import Context
from teaching.checks import TOKENS, Check, Checks, filled, learns, numbers

REFERENCE = torch.tensor([[3, 4, 5, 2], [6, 7, 2, 0]])
GREEDY = torch.tensor([[[3, 3, 2, 0], [5, 2, 0, 0]], [[3, 4, 6, 2], [6, 4, 2, 0]]])  # by decoder
SAMPLED = torch.tensor([[[3, 4, 5, 2], [7, 6, 6, 2]], [[7, 2, 0, 0], [6, 7, 5, 2]]])


def scripted(decoder: nn.Module, *_: object, sample: bool = False) -> Tensor:
    """In place of `write_paragraph`."""
    return (SAMPLED if sample else GREEDY)[int(isinstance(decoder, mssrd.ReDecoder))]


def reward(paragraph: list[int], reference: list[int]) -> float:
    """It minds the order of its arguments, and padding."""
    return sum(word in reference for word in paragraph) / len(paragraph) + len(reference) / 10


def check_policy_loss() -> Checks:
    def loss(logits: Tensor, sample: Tensor, *advantage: float) -> Tensor:
        return mssrd.policy_loss(logits, sample, torch.tensor(advantage), TOKENS)

    logits = numbers("logits", 2, 4, TOKENS.size).requires_grad_()
    hint = "Lowering the loss must make a sample with a positive advantage likelier. Take a mean."
    yield Check(loss(logits, SAMPLED[0], 1.0, 1.0), hint)
    yield Check(loss(logits, SAMPLED[0], 2.0, -0.5), "Each word has its own paragraph's advantage.")
    yield Check(loss(logits, SAMPLED[1], 2.0, -0.5), "Mask the padding, in the sum and the count.")
    barred = logits.index_fill(2, torch.tensor(TOKENS.banned), -inf)
    yield Check(
        loss(barred, SAMPLED[1], 2.0, -0.5), "Padding has log p = -inf, and 0 · inf is NaN."
    )
    yield learns(loss(barred, SAMPLED[1], 2.0, -0.5), logits)


def check_self_critical() -> Checks:
    def trained(stages: int, given: Tensor | None = None) -> tuple[mssrd.MSSRD, dict[str, Tensor]]:
        config = Config(stages=stages, gate="open", width=4, redecoder_width=4, dropout=0)
        model = filled(mssrd.MSSRD(config, TOKENS, 3))
        regions = Context(numbers("regions", 2, 2, 3), torch.ones(2, 2, dtype=torch.bool))
        with mock.patch.object(mssrd, "write_paragraph", scripted):
            return model, model.self_critical(regions, REFERENCE, reward, given)

    _, terms = trained(0)
    yield Check({"loss", "sample_reward", "greedy_reward"} <= set(terms), "A key is missing.")
    hint = "`reward` takes a paragraph and then its reference, both without padding."
    yield Check(terms["sample_reward"], hint)
    yield Check(terms["greedy_reward"], hint)
    yield Check(terms["loss"], "The advantage is how much better the sample is than the baseline.")
    model, terms = trained(2)
    yield Check(terms["loss"], "Each stage has its own baseline, and reads the greedy drafts.")
    yield Check(terms["sample_reward"], "The log describes the last stage.")
    yield learns(terms["loss"], model.first.output.bias, model.again.output.bias)
    yield Check(
        trained(1, REFERENCE)[1]["loss"], "Stage 1 reads what is `given`, which has no loss."
    )
