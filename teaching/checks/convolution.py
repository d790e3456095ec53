"""ConCaps eq. 3 as a dynamic convolution, with two heads of three channels."""

import torch

import decoder
from config import Config
from teaching.checks import Check, Checks, filled, learns, numbers


def check_banded() -> Checks:
    yield Check(decoder.banded(numbers("rows", 4, 3)), "Row t begins at column t.")
    yield Check(decoder.banded(numbers("rows", 1, 3)), "A single row stays as it is.")
    rows = numbers("rows", 2, 1, 2, 2, 4).requires_grad_()
    yield Check(decoder.banded(rows), "Any number of axes may stand before the last two.")
    yield learns(decoder.banded(rows), rows)


def check_forward() -> Checks:
    def mixer(heads: int, taps: int) -> decoder.DynamicConvolution:
        return filled(decoder.DynamicConvolution(Config(width=6, heads=heads), taps))

    layer, x = mixer(2, 3), numbers("x", 2, 2, 5, 6).requires_grad_()
    whole, _ = layer(x, None)
    changed, _ = layer(torch.cat([x[:, :, :3], -x[:, :, 3:]], 2), None)
    causal = torch.allclose(whole[:, :, :3], changed[:, :, :3], atol=1e-5)
    yield Check(causal, "A token sees later ones. All the padding belongs before the first token.")
    hint = "The kernel comes from the gated values, sums to 1 over its taps, and ends at the token."
    yield Check(mixer(1, 3)(x, None)[0], hint)
    yield Check(whole, "Each head has K neighbouring numbers of the kernel, and D/H channels.")
    yield Check(mixer(2, 7)(x, None)[0], "A caption can be shorter than the kernel.")

    past, pieces = None, []
    for tokens in x.split([1, 2, 1, 1], 2):
        piece, past = layer(tokens, past)
        pieces.append(piece)
    hint = "Reading a caption in pieces, with `past`, must give the same as reading it whole."
    yield Check(torch.cat(pieces, 2), hint)
    yield learns(whole, x, layer.kernel.weight)
    layer.train().dropout.p = 1
    yield Check(layer(x, None)[0], "In training, the kernel's weights go through `dropout`.")
