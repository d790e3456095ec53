"""The compared systems: each one's mechanism."""

import math
import re

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import baselines
from baselines import cae_lstm, capg_vae, dhpv
from baselines.common import Baseline, Boxed, Story
from baselines.presets import SYSTEMS
from config import preset
from metrics import CiderD
from mssrd import MSSRD
from support.entities import Span
from support.rooms import NEWS
from support.tensors import Context, pad_rows
from support.vocabulary import Words
from topdown import allowed, opening, shifted

WORDS = Words([".", "!", "PERSON_", "above", "ball", "below", "flies", "kite", "the", "waves"])
TOKENS, WIDTH = WORDS.tokens, 6


def people(texts):
    return [[Span(*m.span(), "PERSON") for m in re.finditer(r"[A-Z]\w+", t)] for t in texts]


def build(model, **settings):
    torch.manual_seed(0)
    sizes = {"width": 24, "feed_forward": 24, "heads": 2, "max_tokens": 12, "dropout": 0.0}
    config, kind = preset(model, **sizes | settings), baselines.class_of(model)
    if issubclass(kind, Baseline):
        return kind(config, WORDS, WIDTH, *[people] * (model in NEWS))
    return MSSRD(config, TOKENS, WIDTH, kind)


def rows(*texts):
    return pad_rows(([*WORDS.encode(text), TOKENS.end] for text in texts), TOKENS.pad)


def scenes(images, regions=3):
    mask = torch.ones(images, regions, dtype=torch.bool)
    return Boxed(torch.randn(images, regions, WIDTH), mask, torch.rand(images, regions, 4))


def fit(model, batch, steps, rate=0.02):
    optimizer = torch.optim.Adam(model.parameters(), rate)
    for _ in range(steps):
        optimizer.zero_grad()
        model.cross_entropy(*batch(), 1)["loss"].backward()
        optimizer.step()
    return model


def written(model, regions):
    return [WORDS.decode(row) for row in model.write(regions, 1)[0].tolist()]


def logits(model, regions, paragraphs):
    decoder, state = model.begin(regions, [])
    return decoder(shifted(paragraphs, TOKENS), state)[0]


def story(model, *articles):
    texts = [model.read(article) for article in articles]
    length = max(text.shape[1] for text in texts)
    text = torch.stack([F.pad(each, (0, length - each.shape[1])) for each in texts])
    return Story(torch.ones(len(texts), 1, WIDTH), torch.ones(len(texts), 1).bool(), text)


@torch.no_grad()
def test_show_attend_tell_equals_a_loop_over_one_images_patches():
    model, grid = build("show-attend-tell").first, Context(*scenes(2)[:2])
    grid.mask[1, 2:] = False
    words, patches = torch.tensor([[1, 5, 7], [1, 9, 4]]), grid.features[1, :2]
    h, c = model.first_state(patches.mean(0)).tanh().chunk(2)
    for word, ours in zip(words[1], model(words, model.start(grid))[0][1]):
        scores = [model.score((model.key(p) + model.query(h)).tanh()).exp() for p in patches]
        seen = sum(s * p for s, p in zip(scores, patches)) / sum(scores)
        read = torch.cat([model.embedding(word), model.gate(h).sigmoid() * seen])
        h, c = model.lstm(read, (h, c))
        assert_close(ours, model.output(h))


def test_regions_hierarchical_counts_its_sentences_and_ignores_the_regions_order():
    model = build("regions-hierarchical", repeat_penalty=0)
    regions, texts = scenes(3), [" ".join(["the kite flies."] * n) for n in (1, 2, 3)]
    fit(model, lambda: (regions, rows(*texts)), 60)
    assert written(model, regions) == texts  # the word LSTM restarts, so only the flag can count
    assert written(model, regions._replace(features=regions.features.flip(1))) == texts


def test_a_sentence_starts_afresh_and_the_flag_is_the_chance_of_ending():
    model, regions = build("regions-hierarchical", layers=2), scenes(1)
    one, other = (logits(model, regions, rows(f"{w} flies! the kite.")) for w in ("ball", "kite"))
    assert_close(one[:, 3:], other[:, 3:])
    plans = model.begin(regions, [])[1][2]
    chances = model.first.stop(plans)[0, :2, 0].sigmoid()
    assert_close(one.softmax(2)[0, [3, 6], TOKENS.end], chances)


def test_capg_vae_carries_a_sentence_into_the_next_unless_beta_is_0(monkeypatch):
    model, regions = build("capg-vae"), scenes(1)

    def change():
        a, b = (logits(model, regions, rows(f"the {w}. the kite.")) for w in ("ball", "kite"))
        return (a - b)[:, 3:].abs().max()

    assert change() > 1e-3
    monkeypatch.setattr(capg_vae, "BETA", 0)
    assert change() < 1e-6


def test_capg_vaes_codes_give_two_paragraphs_where_the_data_has_two():
    model, two = build("capg-vae", steps=150), scenes(2)
    texts = ["the kite flies.", "the ball flies.", "kite waves.", "ball waves."] * 25
    regions = Context(two.features.repeat(50, 1, 1), two.mask.repeat(50, 1))  # kite, ball, kite...
    batch = Context(regions.features[:16], regions.mask[:16]), rows(*texts[:16])
    fit(model, lambda: batch, 150, 0.004)

    own = model.first.infer(model.centred(regions), rows(*texts))[0]
    assert written(model, capg_vae.Coded(*regions, own)) == texts
    drawn = written(model, capg_vae.Coded(*regions, torch.randn_like(own)))
    for picture in (0, 1):  # random codes give both of its paragraphs often, and no other
        counts = [drawn[picture::2].count(text) for text in texts[picture:4:2]]
        assert min(counts) >= 10 and sum(counts) == 50


def test_capg_vae_infers_z_from_the_reference_and_draws_it_when_writing():
    model, regions = build("capg-vae"), scenes(200)
    model.cross_entropy(regions, rows(*["the kite."] * 200), 1)["stage0"].backward()
    assert model.first.reader.weight_ih_l0.grad.any()
    z = model.first.draw(regions.features)
    assert abs(z.mean()) < 0.05 and abs(z.std(0).mean() - 1) < 0.05
    assert_close(z[150:], model.first.draw(regions.features[150:]))


def test_capg_vaes_kl_is_that_of_two_normals_and_its_weight_rises():
    model, regions, reference = build("capg-vae", steps=8), scenes(2), rows("the kite.", "ball.")
    mean, log_variance = model.first.infer(regions, reference)
    normal = torch.distributions.Normal
    kl = torch.distributions.kl_divergence(normal(mean, (log_variance / 2).exp()), normal(0, 1))
    for weight in (0.5, 1, 1):
        terms = model.cross_entropy(regions, reference, 1)
        assert_close(terms["loss"] - terms["stage0"], weight * kl.sum() / 7)


PARAGRAPHS = st.lists(st.integers(4, 8), max_size=12).map(lambda words: [*words, TOKENS.end])


@given(PARAGRAPHS, st.lists(PARAGRAPHS, min_size=2, max_size=4))
def test_dhpvs_running_cider_is_that_of_each_prefix(words, truths):
    cider, references = CiderD(truths + [[9]], TOKENS.end), truths[0] + truths[1]
    expected = [cider(words[:t], references) for t in range(len(words) + 1)]
    assert dhpv.running_cider(cider, words, references) == pytest.approx(expected, abs=1e-6)


def test_dhpvs_returns_sum_to_the_cider_at_both_levels():
    model = build("dhpv")
    sample, truth = rows("the kite flies. ball waves."), rows("the kite flies. the ball waves.")
    cider = CiderD([truth[0].tolist(), [9], [10]], TOKENS.end)
    so_far = [cider(sample[0, :t].tolist(), truth[0].tolist()) for t in (4, 7, 8)]
    sentence = torch.tensor([[0, 0, 0, 0, 1, 1, 1, 2]])
    within, after = dhpv.returns(model.rewards(sample, truth, cider), sentence)
    assert within[0, [0, 4, 7]].cumsum(0).tolist() == pytest.approx(so_far)
    assert after[0, [0, 4, 7]].tolist() == pytest.approx([so_far[2] - f for f in so_far])


@pytest.mark.parametrize("level", ["word_value", "sentence_value"])
@pytest.mark.parametrize("expected", [0.0, 2.0])
def test_dhpv_favours_the_words_that_beat_their_value(level, expected):
    model, regions, sample = build("dhpv"), scenes(1), rows("the kite. ball flies.")
    getattr(model.first, level).mlp[-1].bias.data.fill_(expected / 10)
    rewards = torch.tensor([[0, 0, 0, 1.0, 0, 0, 0]])  # "ball" earns it, and no later word shares
    terms = model.learn_from(sample, rewards, regions)
    push = -torch.autograd.grad(terms["policy"], model.first.output.bias)[0]
    assert (push[WORDS.numbers["ball"]] > 0) == (expected < 1)
    assert push[WORDS.numbers["flies"]] < 0 and terms["value"] > 0


@pytest.mark.parametrize("model", ["dam", "rp-gan"])
def test_only_the_boxes_tell_above_from_below(model):
    model, one = build(model), scenes(1, 2)
    boxes = torch.tensor([[0.2, 0.0, 0.8, 0.4], [0.2, 0.6, 0.8, 1.0]])
    swapped = torch.stack([boxes, boxes.flip(0)])
    both = Boxed(one.features.repeat(2, 1, 1), one.mask.repeat(2, 1), swapped)
    texts = ["kite above ball.", "kite below ball."]
    fit(model, lambda: (both, rows(*texts)), 60, 0.01)
    assert written(model, both) == texts
    assert len(set(written(model, both._replace(boxes=both.boxes * 0)))) == 1


def test_rp_gans_critic_prefers_references_and_is_the_second_phases_reward():
    model, regions = build("rp-gan"), scenes(2)
    true = rows("the kite flies.", "the ball waves.")
    mixed = rows("flies the. kite", ". waves ball the")
    fit(model, lambda: (regions, true), 30)
    good = model.judge(true, regions)
    assert (good > model.judge(mixed, regions) + 1).all()
    assert (good > model.judge(true.flip(0), regions) + 1).all()

    model, calls = build("rp-gan"), []
    model.first.critic.register_forward_hook(lambda _, read, q: calls.append((read[0], q)))
    terms = model.self_critical(regions, torch.cat([true, mixed], 1), reward=None)
    (sample, sampled), (_, greedy) = calls[:2]
    chances = allowed(logits(model, regions, sample), TOKENS, model.config).log_softmax(2)
    log_p = chances.gather(2, sample[..., None])[..., 0].where(sample != TOKENS.pad, 0)
    gain = (sampled.sigmoid() - greedy.sigmoid()) @ log_p.sum(1) / (sample != TOKENS.pad).sum()
    assert_close(terms["loss"] - terms["stage0"] - terms["discriminator"], -gain)


def test_dual_cnn_is_causal_and_its_topics_read_the_sentence_before():
    model, regions = build("dual-cnn"), scenes(1)

    def of(text):
        return logits(model, regions, rows(text + " the kite flies."))[0]

    one, other, reordered = of("the ball waves."), of("the kite waves."), of("waves the ball.")
    assert_close(one[:2], other[:2])
    assert all((a - b).abs().max() > 1e-5 for a, b in zip(one[2:], other[2:]))
    assert_close(one[4:], reordered[4:])  # only its maximum crosses the full stop


def test_cae_lstms_topics_rebuild_their_own_regions_and_steer_the_sentences():
    model, regions = build("cae-lstm", repeat_penalty=0), scenes(4)
    pairs = [(a, b) for a in ("kite", "ball") for b in ("flies", "waves")]
    texts = rows(*(f"{a}. {b}." for a, b in pairs))
    decoder = fit(model, lambda: (regions, texts), 60).first
    r, topics = decoder.encode(regions)
    errors = [decoder.rebuilding_error(r, t, regions.mask) for t in (topics, topics.roll(1, 0))]
    assert errors[0] < 0.6 * errors[1]
    ended, topics, *rest = decoder.start(regions)
    start = opening(ended, TOKENS)
    first = [decoder(start, (ended, t, *rest))[0] for t in (topics, topics.roll(-1, 1))]
    favour = [each.log_softmax(2)[range(4), 0, texts[:, 2]].mean() for each in first]
    assert favour[1] > favour[0] + 1  # the second topic brings on the second sentence's word


def test_cae_lstm_is_rewarded_for_the_objects_that_it_covers():
    model, regions = build("cae-lstm"), scenes(1)
    model.write = lambda *_: [rows("the kite above the kite.")]
    truth = rows("the kite above the ball.")
    cider = CiderD([truth[0].tolist(), [9]], TOKENS.end)
    plain = cider(model.write()[0][0].tolist(), truth[0].tolist())
    reward = model.self_critical(regions, truth, cider)["greedy_reward"]
    assert reward == pytest.approx(plain + 8 / 2)
    assert cae_lstm.TopicTopDown(preset("cae-lstm", "paper"), TOKENS, 2).stop.in_features == 500


@pytest.mark.parametrize("order", [1, -1])
def test_pooled_embeddings_names_whose_sentence_is_most_like_the_template(tiny, order):
    model = build("pooled-embeddings", text_model=tiny.roberta)
    article = ("the kite flies above Oda", "Lund waves a ball")[::order]
    templates = rows("PERSON_ flies the kite above PERSON_.", "PERSON_ waves ball")
    expected = ["Oda flies the kite above Lund.", "Lund waves ball"]
    assert model.captions(templates, story(model, article, article), [article] * 2) == expected
    assert model.captions(templates[1:], story(model, ()), [()]) == ["PERSON waves ball"]
    assert model.encode("Oda waves.", article) == WORDS.encode("PERSON_ waves.")


def test_tough_to_beat_weighs_rare_words_and_takes_out_the_common_direction(tiny):
    model = build("tough-to-beat", text_model=tiny.roberta)
    text, writer = torch.tensor([[[5, 5, 6], [5, 7, 0], [8, 5, 9]]]), model.first
    model.fit(text)
    g = {word: 1e-3 / (1e-3 + (4 if word == 5 else 1) / 8) for word in range(5, 10)}
    sentences = [[word for word in row if word] for row in text[0].tolist()]
    means = torch.stack(
        [sum(g[w] * writer.table[w] for w in s) / sum(map(g.get, s)) for s in sentences]
    )
    u = torch.linalg.svd(means).Vh[0]
    assert_close(writer.vectors(text)[0], means - (means @ u)[:, None] * u)


@pytest.mark.parametrize("peak, name", [(0, "Berg"), (1, "Oda"), (2, "Berg")])
def test_tough_to_beat_names_who_is_in_the_sentence_that_it_attends_to(tiny, peak, name):
    model = build("tough-to-beat", text_model=tiny.roberta)
    article, beta = ("nobody came", "Oda met Lund", "Berg waves"), torch.tensor([[0.1, 0.2, 0.3]])
    beta[0, peak] = 0.9
    model.first.consult.register_forward_hook(lambda _, __, result: (result[0], beta))
    texts = model.captions(rows("PERSON_ waves PERSON_"), story(model, article), [article])
    assert texts == [f"{name} waves {name}"]


def test_visual_news_copies_a_name_that_no_caption_held_but_not_without_its_pointers():
    model = build("visual-news", text_tokens=8)
    articles = [(f"{before} waves.",) for before in ("Oda", "the kite Lund", "zebra Berg")]
    captions = [f"{name} flies." for name in ("Oda", "Lund", "Berg")]
    targets = pad_rows(([*model.encode(*p), TOKENS.end] for p in zip(captions, articles)), 0)
    fit(model, lambda: (story(model, *articles), targets), 40, 0.01)
    new = [("yak Quill waves.",)]
    read = story(model, *new)
    assert model.captions(model.write(read, 1)[0], read, new) == ["Quill flies."]
    assert_close(logits(model, read, targets[:1]).exp().sum(2), torch.ones(1, 4))
    model.first.switch.bias.data[:2] = -math.inf
    assert "Quill" not in model.captions(model.write(read, 1)[0], read, new)[0]


def test_visual_news_reads_the_article_through_the_picture():
    model = build("visual-news")
    read = story(model, ("Oda waves.",))
    other = read._replace(features=torch.randn_like(read.features))
    keys = [model.first.start(each)[4] for each in (read, other)]  # of the encoded article
    assert (keys[0] - keys[1]).abs().max() > 1e-4


@pytest.mark.parametrize("name", [name for name in SYSTEMS if name != "show-attend-tell"])
@torch.no_grad()
def test_word_by_word_and_alone_equals_one_padded_pass(tiny, name):
    model, regions = build(name, text_model=tiny.roberta, layers=2), scenes(3)
    regions.mask[1, 1:] = regions.mask[2] = False
    alone = Boxed(*(part[1:2, :1] for part in regions))
    if name in NEWS:
        long, short = ("Oda flies the kite above Lund.", "ball"), ("Berg waves.", "the")
        regions = Story(*regions[:2], story(model, long, short, short).text)
        alone = Story(*alone[:2], story(model, short).text)
    paragraphs = rows("kite. " * 8, "the kite waves " * 4 + "! . ball flies.", "ball")
    whole, state = logits(model, regions, paragraphs), model.first.start(alone)
    assert whole.isfinite().all()
    for word, expected in zip(shifted(paragraphs, TOKENS)[1], whole[1]):
        step, state = model.first(word.view(1, 1), state)
        assert_close(step[0, 0], expected, atol=1e-4, rtol=1e-4)
