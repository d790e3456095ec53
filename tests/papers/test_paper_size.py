"""The `paper` presets take real steps at full size, on random features of the real shapes."""

import math

import pytest
import tiny
import torch

import data
from coherence import ConCaps
from config import preset
from encoders import Encoded
from metrics import CiderD
from mssrd import MSSRD
from support.vocabulary import Words


def stepped(model, loss, rate):
    """Take an Adam step, and say whether it moved the weights."""
    before = [weight.flatten()[-4096:].clone() for weight in model.parameters()]
    model.zero_grad()
    loss.backward()
    assert all(weight.grad.isfinite().all() and weight.grad.any() for weight in model.parameters())
    torch.optim.Adam(model.parameters(), rate, fused=True).step()
    return any((w.flatten()[-4096:] != old).any() for w, old in zip(model.parameters(), before))


@pytest.mark.slow
def test_concaps_has_200_million_weights_and_takes_a_step():
    torch.manual_seed(0)
    config, tokens = preset(preset="paper"), tiny.TOKENS._replace(size=50_265)
    widths = {"text": 1024, "image": 2048, "faces": 512, "objects": 2048}
    model = ConCaps(config, tokens, widths, text_states=25)
    assert sum(w.numel() for w in model.parameters()) == pytest.approx(200e6, rel=0.05)

    text = tiny.context([512] * 5, 1024)
    parts = (tiny.context([n] * 15, d) for n, d in ((49, 2048), (4, 512), (16, 2048)))
    states = [text.features.roll(layer, 2) for layer in range(25)]
    encoded = Encoded(states, text.mask, torch.arange(15) // 3, *parts)
    true, fake = torch.randint(4, tokens.size, (2, 15, 25)).tolist()
    batch = data.make_batch([data.Group(n, (0, 1, 2)) for n in range(5)], true, fake, tokens)
    terms = model(batch, encoded)
    assert terms["generation"].item() == pytest.approx(math.log(tokens.size), abs=1)
    assert stepped(model, terms["loss"], config.rate)


@pytest.mark.slow
def test_mssrd_takes_a_step_of_both_kinds():
    torch.manual_seed(0)
    config, tokens = preset("mssrd", "paper"), Words(list(map(str, range(5000)))).tokens
    assert (config.max_tokens, config.redecoder_width, config.gamma) == (175, 1024, 5)
    model, regions = MSSRD(config, tokens, 2048), tiny.context([36] * config.batch, 2048)
    rows = [[*row, tokens.end] for row in torch.randint(4, 5000, (config.batch, 175)).tolist()]
    references = torch.tensor(rows)

    terms = model.cross_entropy(regions, references, config.stages + 1, config.scheduled_sampling)
    assert terms["stage2"].item() == pytest.approx(math.log(tokens.size), abs=0.5)
    assert stepped(model, terms["loss"], config.rate)
    terms = model.self_critical(regions, references, CiderD(rows))
    assert terms["sample_reward"] > 0
    assert stepped(model, terms["loss"], config.scst_rate)
