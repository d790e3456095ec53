"""The attending re-decoder."""

import pytest
import tiny
import torch
from torch.testing import assert_close

from beyond.redecoders import AttentiveReDecoder
from mssrd import FUSIONS, ReDecoder
from support.tensors import Context

DRAFTS, WORDS = tiny.REFERENCES, torch.tensor([[1, 5, 9, 4]] * 3)


@torch.no_grad()
def test_a_padded_pass_equals_a_loop_over_one_images_words_and_regions():
    model, regions = tiny.mssrd(AttentiveReDecoder)
    again = model.again
    torch.nn.init.normal_(again.mix.weight)
    whole = again(WORDS, again.start(DRAFTS, regions))[0][1]

    alone = DRAFTS[1:2, :2], Context(regions.features[1:2, :2], regions.mask[1:2, :2])
    selected, items = again.select(*alone), [each.features[0] for each in again.encode(*alone)]
    state = again.state_from(selected)
    for word, logits in zip(WORDS[1], whole):
        output, state = again.recur(word.view(1, 1), state)
        seen = []
        for query, x, gates in zip(again.queries(output[0, 0]).chunk(2), items, selected[2:]):
            weights = (x.tanh() @ query / len(query) ** 0.5).softmax(0)
            seen.append(sum(w * gate * item for w, gate, item in zip(weights, gates[0], x.tanh())))
        assert_close(logits, again.output(output[0, 0] + again.mix(torch.cat(seen)).tanh()))


@pytest.mark.parametrize("again", [ReDecoder, AttentiveReDecoder])
def test_a_new_fusion_of_any_width_is_trained_and_saved_by_every_re_decoder(again, monkeypatch):
    monkeypatch.setitem(FUSIONS, "mine", lambda width: torch.nn.Bilinear(width, width, 7))
    model, regions = tiny.mssrd(again, fusion="mine")
    model.cross_entropy(regions, DRAFTS, 2)["loss"].backward()
    assert model.get_parameter("again.fuse.weight").grad.any()
    assert len(model.state_dict()["again.fuse.bias"]) == 7
