import pytest
import tiny
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from decoder import DynamicConvolution

mixers = pytest.mark.parametrize("mixer", ["convolution", "attention"])


def test_dynamic_convolution_equals_a_plain_loop():
    _, config = tiny.concaps()
    layer = DynamicConvolution(config, taps=3).eval()
    x = torch.randn(1, 1, 5, 16)
    gated = F.glu(layer.input(x))[0, 0]
    expected = torch.zeros(5, 16)
    for t in range(5):
        kernels = layer.kernel(gated[t]).view(2, 3).softmax(1)
        for channel in range(16):
            for back in range(min(3, t + 1)):
                expected[t, channel] += kernels[channel // 8, 2 - back] * gated[t - back, channel]
    assert_close(layer(x, None)[0][0, 0], layer.output(expected))


@mixers
@pytest.mark.parametrize("chunk", [1, 5])
def test_cached_decoding_equals_the_full_pass(mixer, chunk):
    model, _ = tiny.concaps(mixer=mixer, layers=4, max_tokens=40)  # longer than the widest kernel
    memory = model.remember(tiny.encoded(3))
    tokens = torch.randint(4, 12, (3, 2, 40))
    past, steps = None, []
    for start in range(0, 40, chunk):
        states, past = model.decoder(tokens[..., start : start + chunk], memory, past, start)
        steps.append(states)
    assert_close(torch.cat(steps, 2), model.decoder(tokens, memory)[0], atol=1e-4, rtol=0)


@mixers
def test_padding_batch_mates_and_other_captions_change_nothing(mixer):
    model, _ = tiny.concaps(mixer=mixer)
    encoded, captions = tiny.encoded(6), tiny.batch([3, 3]).captions
    together = model.decoder(captions, model.remember(encoded))[0]
    for row in range(6):
        for n, caption in enumerate(captions[row]):
            caption = caption[caption != tiny.TOKENS.pad]
            states = model.decoder(caption[None, None], model.remember(tiny.alone(encoded, row)))[0]
            assert_close(states[0, 0], together[row, n, : len(caption)], atol=1e-5, rtol=0)


@pytest.mark.parametrize("part", ["text", "image", "faces", "objects"])
def test_each_context_changes_the_states(part):
    model, _ = tiny.concaps()
    encoded, captions = tiny.encoded(3), tiny.batch([3]).captions
    before = model.decoder(captions, model.remember(encoded))[0]
    (encoded.text_states[1] if part == "text" else getattr(encoded, part).features).normal_()
    after = model.decoder(captions, model.remember(encoded))[0]
    assert (before - after)[2].abs().max() > 1e-3


def test_a_batch_with_no_face_and_no_object_is_ordinary():
    model, _ = tiny.concaps()
    encoded = tiny.encoded(1)
    assert encoded.faces.features.shape[1] == encoded.objects.features.shape[1] == 0
    assert model(tiny.batch([1]), encoded)["loss"].isfinite()


def test_the_text_is_a_softmax_weighted_sum_of_the_layers():
    model, _ = tiny.concaps()
    model.contexts.layer_mix.data = torch.tensor([1.0, 2.0, 5.0]).log()
    encoded = tiny.encoded(2)
    a, b, c = encoded.text_states
    assert_close(model.contexts(encoded)["text"].features, (a + 2 * b + 5 * c) / 8)
