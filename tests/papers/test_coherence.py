import math
from itertools import permutations

import pytest
import tiny
import torch

from coherence import TERMS, fake_mask, positive_mask, stranger_mask
from config import preset


def test_five_articles_of_three_images_give_30_30_and_180_pairs():
    batch = tiny.batch([3] * 5)
    assert positive_mask(batch.window).sum() == 30
    assert fake_mask(batch.window, batch.has_fake).sum() == 30
    assert stranger_mask(batch.article).sum() == 180


def test_two_windows_of_one_article_are_neither_neighbours_nor_strangers():
    batch = tiny.batch([2, 1], articles=[4, 4])
    assert positive_mask(batch.window).nonzero().tolist() == [[0, 1], [1, 0]]
    assert stranger_mask(batch.article).sum() == 0


def plain_terms(model, batch, encoded):
    """Eq. 6-12, one caption and one pair at a time."""
    rows, surprises, true, fake = range(len(batch.window)), [], [], []
    for row in rows:
        memory = model.remember(tiny.alone(encoded, row))
        for caption, ends in zip(batch.captions[row].tolist(), (true, fake)):
            caption = caption[: caption.index(tiny.TOKENS.end) + 1]
            states = model.decoder(torch.tensor([[caption]]), memory)[0][0, 0]
            ends.append(states[-1])
            if ends is true:
                for state, word in zip(states, caption[1:]):
                    p = (model.decoder.embedding.weight @ state).softmax(0)
                    surprises.append(-math.log(p[word]))

    def p(name, *states):
        head = model.heads[name]
        return head.output(head.hidden(torch.cat(states)).relu()).sigmoid().item()

    vertical, first, second = [], [], []
    for i in rows:
        if batch.has_fake[i]:
            vertical.append(
                -math.log(p("vertical", true[i])) - math.log(1 - p("vertical", fake[i]))
            )
    for i, j in permutations(rows, 2):
        if batch.window[i] == batch.window[j]:
            second.append(-math.log(p("horicoh2", true[i], true[j])))
            if batch.has_fake[j]:
                first.append(-math.log(p("horicoh1", true[i], true[j])))
                first.append(-math.log(1 - p("horicoh1", true[i], fake[j])))
        if batch.article[i] != batch.article[j]:
            second.append(-math.log(1 - p("horicoh2", true[i], true[j])))
    return [sum(losses) / len(losses) for losses in (surprises, vertical, first, second)]


@torch.no_grad()
def test_each_loss_equals_a_plain_loop():
    model, _ = tiny.concaps(lambdas=(1, 0.5, 0.25, 2))
    for head in model.heads.values():
        head.output.weight.mul_(10)  # so that a wrong pair would show
    batch, encoded = tiny.batch([3, 2, 1, 2], [0, 1, 2, 0], without_fake={1, 5}), tiny.encoded(8)
    terms, expected = model(batch, encoded), plain_terms(model, batch, encoded)
    assert [terms[term].item() for term in TERMS] == pytest.approx(expected, rel=1e-4)
    total = sum(weight * term for weight, term in zip((1, 0.5, 0.25, 2), expected))
    assert terms["loss"].item() == pytest.approx(total, rel=1e-4)


@pytest.mark.parametrize("on", range(4))
def test_a_weight_of_zero_switches_its_term_and_its_head_off(on):
    model, _ = tiny.concaps(lambdas=tuple(float(i == on) for i in range(4)))
    terms = model(tiny.batch([3, 3]), tiny.encoded(6))
    assert set(terms) == {"loss", TERMS[on]} and terms["loss"] == terms[TERMS[on]] > 0
    assert set(model.heads) == {TERMS[on]} - {"generation"}


@pytest.mark.parametrize("mixer", ["convolution", "attention"])
def test_every_trainable_weight_gets_a_gradient(mixer):
    model, _ = tiny.concaps(mixer=mixer)
    model.train()(tiny.batch([3] * 5), tiny.encoded(15))["loss"].backward()
    assert [
        name for name, w in model.named_parameters() if w.grad is None or not w.grad.any()
    ] == []


def test_a_batch_with_no_pair_and_no_fake_costs_nothing():
    model, _ = tiny.concaps(lambdas=(0, 1, 1, 1))
    loss = model(tiny.batch([1], without_fake={0}), tiny.encoded(1))["loss"]
    loss.backward()
    assert loss == 0 and all(w.grad.isfinite().all() for w in model.heads.parameters())


def test_losses_stay_finite_and_in_fp32_under_bf16_with_sure_heads():
    model, _ = tiny.concaps()
    for head in model.heads.values():
        head.output.bias.data.fill_(200)
    with torch.autocast("cpu", torch.bfloat16):
        terms = model(tiny.batch([3, 3]), tiny.encoded(6))
    assert all(term.dtype == torch.float32 and 0 < term < 300 for term in terms.values())


def test_a_small_judges_end_state_sees_the_start_of_a_toy_caption():
    model, _ = tiny.concaps(mixer=preset(lambdas=(0, 0, 1, 0)).mixer, max_tokens=24)
    captions = torch.randint(4, 11, (1, 1, 20)).repeat(1, 2, 1)
    captions[0, 1, 0] += 1
    states, _ = model.decoder(captions, model.remember(tiny.encoded(1)))
    assert not torch.equal(states[0, 0, -1], states[0, 1, -1])
