import math

import pytest
import tiny
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from tiny import REFERENCES
from tiny import WORDS as TOKENS
from torch.testing import assert_close

from config import preset
from mssrd import policy_loss, select_regions, select_words, selection
from support.tensors import Context
from topdown import allowed, habits, scheduled_sample, shifted, write_paragraph


def plain_selection(e, u, gamma, reading):
    """Eq. 4-10 for one image, one number at a time."""
    words, regions = range(len(e)), range(len(u))

    def softmax(values):
        return [math.exp(v) / sum(map(math.exp, values)) for v in values]

    def gate(a, b):
        cosine = float(a @ b / (a.norm() * b.norm())) if a.any() else 0.0
        return max(0.0, cosine) if reading == "clamp" else (1 + cosine) / 2

    s = [[float(e[t] @ u[k]) for k in regions] for t in words]
    over_words = [softmax([s[t][k] for t in words]) for k in regions]
    kept, missed = [], []
    for t in words:
        alpha = softmax([gamma * over_words[k][t] for k in regions])
        kept.append(gate(sum(alpha[k] * u[k] for k in regions), e[t]))
    for k in regions:
        beta = softmax([gamma * softmax(s[t])[k] for t in words])
        missed.append(1 - gate(sum(beta[t] * kept[t] * e[t] for t in words), u[k]))
    sums = sum(kept[t] * e[t] for t in words), sum(missed[k] * u[k] for k in regions)
    return *sums, kept, missed


lengths = st.lists(st.tuples(st.integers(1, 5), st.integers(1, 4)), min_size=1, max_size=3)


@pytest.mark.parametrize("reading", ["clamp", "shift"])
@given(lengths, st.integers(0, 999))
def test_eq_4_to_10_equal_a_plain_loop_whatever_the_padding(reading, sizes, seed):
    config = preset("mssrd", gate=reading)
    torch.manual_seed(seed)
    words, regions = (tiny.context(each, 4) for each in zip(*sizes))
    e, kept = select_words(words, regions, config)
    v, missed = select_regions(words, regions, kept, config)
    for row, (t, k) in enumerate(sizes):
        expected = plain_selection(words.features[row, :t], regions.features[row, :k], 5, reading)
        for ours, plain in zip((e[row], v[row], kept[row, :t], missed[row, :k]), expected):
            assert_close(ours, torch.as_tensor(plain), atol=2e-4, rtol=0)
        assert not kept[row, t:].any() and not missed[row, k:].any()


@pytest.mark.parametrize("fusion", ["concat", "product", "add"])
def test_padding_and_batch_mates_change_no_stage(fusion):
    model, regions = tiny.mssrd(fusion=fusion)
    inputs, written = shifted(REFERENCES, TOKENS), model.write(regions, 3)
    for row, count in enumerate(regions.mask.sum(1)):
        own = Context(regions.features[None, row, :count], regions.mask[None, row, :count])
        assert [model.unpadded(p)[0] for p in model.write(own, 3)] == [
            model.unpadded(p)[row] for p in written
        ]
        draft = torch.tensor([model.unpadded(REFERENCES)[row]])
        for padded_drafts, own_drafts in (([], []), ([REFERENCES], [draft])):
            decoder, state = model.begin(regions, padded_drafts)
            alone = decoder(inputs[None, row], model.begin(own, own_drafts)[1])[0]
            assert_close(alone[0], decoder(inputs, state)[0][row], atol=1e-4, rtol=0)


@pytest.mark.parametrize("name, joined", [("concat", [2, 3]), ("product", [6]), ("add", [5])])
def test_the_papers_three_fusions(name, joined):
    fuse = tiny.mssrd(fusion=name)[0].again.fuse
    assert fuse(torch.tensor([[2.0]]), torch.tensor([[3.0]])).tolist() == [joined]


@pytest.mark.parametrize("sight, read", [(0, 6), (2, 2), (99, 6)])
def test_a_weakened_first_stage_reads_only_its_features_and_the_re_decoder_all(sight, read):
    model, regions = tiny.mssrd(first_stage_sight=sight)
    regions.features.requires_grad_()
    losses = model.cross_entropy(regions, REFERENCES, 2)
    for stage, count in (("stage0", read), ("stage1", 6)):
        [slope] = torch.autograd.grad(losses[stage], regions.features)
        assert slope.flatten(0, 1).any(0).tolist() == [n < count for n in range(6)]


def test_the_region_scale_is_only_a_smaller_projection():
    (small, regions), (plain, _) = tiny.mssrd(region_scale=0.1), tiny.mssrd(region_scale=1.0)
    plain.again.project.weight.data *= 0.1
    assert_close(*(each.again.select(REFERENCES, regions) for each in (small, plain)))


@pytest.mark.parametrize("draft", [[[2]] * 3, [[0, 0]] * 3, [[]] * 3, [[4, 2], [0, 0], [2, 0]]])
@pytest.mark.parametrize("counts", [[5, 2, 3], [0, 2, 0], [0, 0, 0]])
def test_an_empty_draft_or_no_region_gives_no_nan(draft, counts):
    model, _ = tiny.mssrd()
    regions, loss = tiny.context(counts, 6), 0
    for earlier in ([], [torch.tensor(draft, dtype=torch.long)]):
        decoder, state = model.begin(regions, earlier)
        loss += decoder(shifted(REFERENCES, TOKENS), state)[0].square().mean()
    loss.backward()
    assert loss.isfinite() and all(w.grad.isfinite().all() for w in model.parameters())


@pytest.mark.parametrize("method", ["cross_entropy", "self_critical"])
def test_drafts_are_the_test_time_output_whatever_the_reference(method, monkeypatch):
    model, regions = tiny.mssrd(dropout=0.5)
    expected = [paragraphs.tolist() for paragraphs in model.write(regions, 2)]
    drafts, start = [], model.again.start

    def watched(draft, regions):
        drafts.append(draft.tolist())
        return start(draft, regions)

    monkeypatch.setattr(model.again, "start", watched)
    for reference in (REFERENCES, REFERENCES.flip(0)):
        more = (3, 0.25) if method == "cross_entropy" else (lambda a, b: float(a == b),)
        getattr(model.train(), method)(regions, reference, *more)
        assert drafts[-2:] == expected
    assert all(module.training for module in model.modules())


def test_cross_entropy_equals_a_word_by_word_loop():
    model, regions = tiny.mssrd()
    terms, drafts = model.cross_entropy(regions, REFERENCES, 3), model.write(regions, 2)
    for stage in range(3):
        decoder, state = model.begin(regions, drafts[:stage])
        word, surprises = torch.ones(3, 1, dtype=torch.long), []
        for target in REFERENCES.T:
            logits, state = decoder(word, state)
            surprises += [-logits[b, 0].log_softmax(0)[w] for b, w in enumerate(target) if w]
            word = target[:, None]
        assert_close(terms[f"stage{stage}"], sum(surprises) / len(surprises))
    assert_close(terms["loss"], terms["stage0"] + terms["stage1"] + terms["stage2"])


@pytest.mark.parametrize("stages", [0, 1, 3])
def test_every_weight_gets_a_gradient_at_any_number_of_stages(stages):
    model, regions = tiny.mssrd(stages=stages)
    model.train().cross_entropy(regions, REFERENCES, stages + 1, 0.25)["loss"].backward()
    assert [
        name for name, w in model.named_parameters() if w.grad is None or not w.grad.any()
    ] == []
    assert hasattr(model, "again") == bool(stages)


class Stubborn(torch.nn.Module):
    """Always prefers word 4 to word 5, by `lead`; the unknown token it likes best of all."""

    def __init__(self, lead):
        super().__init__()
        self.logits = torch.full((TOKENS.size,), -1e4)
        self.logits[3:6] = torch.tensor([2.0 * lead, lead, 0])

    def forward(self, words, state):
        return self.logits.expand(len(words), 1, -1), state


def stubborn(model, lead, sample=False):
    state = (torch.zeros(1),)
    return write_paragraph(Stubborn(lead), state, model.tokens, model.config, sample)[0].tolist()


def test_the_trigram_penalty_is_soft_and_for_greedy_decoding_only():
    model, _ = tiny.mssrd(max_tokens=5)
    assert model.config.repeat_penalty == pytest.approx(2 * math.log(2))
    assert stubborn(model, 2, sample=False) == [4, 4, 4, 4, 5, 2]
    model, _ = tiny.mssrd(max_tokens=5, repeat_penalty=100)
    assert stubborn(model, 30, sample=False) == [4, 4, 4, 5, 4, 2]
    assert stubborn(model, 30, sample=True) == [4, 4, 4, 4, 4, 2]


def test_scheduled_sampling_swaps_the_stated_share_of_inputs():
    inputs = scheduled_sample(Stubborn(30), (), torch.full((200, 21), 9), 0.25)
    assert (inputs[:, 0] == 9).all()
    assert (inputs[:, 1:] != 9).float().mean() == pytest.approx(0.25, abs=0.03)


def test_the_policy_loss_equals_a_plain_loop():
    logits, advantage = torch.randn(3, 5, TOKENS.size), torch.tensor([1.0, -2.0, 0.5])
    parts = [
        -advantage[b] * logits[b, t].log_softmax(0)[word]
        for b, row in enumerate(REFERENCES)
        for t, word in enumerate(row)
        if word != TOKENS.pad
    ]
    assert_close(policy_loss(logits, REFERENCES, advantage, TOKENS), sum(parts) / len(parts))


@pytest.mark.parametrize("sign", [1, -1])
def test_one_scst_step_moves_a_sample_the_way_of_its_advantage(sign, monkeypatch):
    model, _ = tiny.mssrd(stages=1)
    regions, samples = tiny.context([4], 6), []
    greedy = model.write(regions, 2)

    def watched(*args, sample=False):
        paragraph = write_paragraph(*args, sample)
        samples.extend([paragraph] * sample)
        return paragraph

    def reward(paragraph, reference):
        assert paragraph[-1] == reference[-1] == TOKENS.end
        return 0.0 if [paragraph] in [each.tolist() for each in greedy] else float(sign)

    def log_probability(stage):
        decoder, state = model.begin(regions, greedy[:stage])
        logits = allowed(decoder(shifted(samples[stage], TOKENS), state)[0], TOKENS, model.config)[
            0
        ]
        return -F.cross_entropy(logits, samples[stage][0], reduction="sum").item()

    monkeypatch.setattr("mssrd.write_paragraph", watched)
    terms = model.self_critical(regions, REFERENCES[:1], reward)
    assert (terms["sample_reward"], terms["greedy_reward"], terms["advantage"]) == (sign, 0, sign)
    before = [log_probability(0), log_probability(1)]
    terms["loss"].backward()
    torch.optim.SGD(model.parameters(), lr=0.01).step()
    assert all(sign * (log_probability(stage) - before[stage]) > 0 for stage in (0, 1))


def test_habits_count_words_and_repeats():
    found = habits([[4, 5, 6, 4, 5, 6, 4, 2], [7, 2]])
    assert (found["length"], found["repeated_trigrams"]) == (4, 1)


def test_every_stage_is_held_to_the_shortest_length():
    model, regions = tiny.mssrd(min_tokens=5)
    for decoder in (model.first, model.again):
        decoder.output.bias.data[TOKENS.end] = 50
    assert {len(row) for p in model.write(regions, 3) for row in model.unpadded(p)} == {6}


@pytest.mark.parametrize("shortest, length", [(5, 6), (20, 9)])
def test_scst_explores_and_scores_the_same_held_policy(shortest, length):
    model, regions = tiny.mssrd(min_tokens=shortest)
    model.first.output.bias.data[TOKENS.end] = 50
    sample, logits = model.explore(regions, [])
    assert {len(row) for row in model.unpadded(sample)} == {length}
    assert logits[:, : length - 1, TOKENS.end].isneginf().all()
    assert policy_loss(logits, sample, torch.ones(3), TOKENS).isfinite()


@pytest.mark.parametrize("draft", ["previous", "blank"])
def test_only_the_blank_control_ignores_its_draft_and_it_has_the_same_weights(draft):
    model, regions = tiny.mssrd(draft=draft)
    one, other = (
        model.cross_entropy(regions, REFERENCES, 2, given=given)["loss"]
        for given in (REFERENCES, REFERENCES.flip(0))
    )
    assert (one == other) == (draft == "blank")
    assert_close(model.state_dict(), tiny.mssrd()[0].state_dict())


def test_open_gates_give_plain_sums():
    words, regions = tiny.context([3, 1], 4), tiny.context([2, 5], 4)
    e, v, _, _ = selection(words, regions, preset("mssrd", gate="open"))
    for row in range(2):
        sums = [each.features[row, each.mask[row]].sum(0) for each in (words, regions)]
        assert_close(torch.stack([e[row], v[row]]), F.layer_norm(torch.stack(sums), (4,)))


def test_bf16_on_a_cpu_gives_nearly_the_gradients_of_fp32():
    model, regions = tiny.mssrd()
    found = []
    for enabled in (False, True):
        with torch.autocast("cpu", torch.bfloat16, enabled=enabled):
            loss = model.cross_entropy(regions, REFERENCES, 1)["loss"]
            loss += model.cross_entropy(regions, REFERENCES, 2, given=REFERENCES.flip(0))["loss"]
        found.append(torch.autograd.grad(loss, list(model.parameters())))
    for exact, quick in zip(*found):
        assert (exact - quick).norm() < 0.1 * exact.norm() + 1e-4


@pytest.mark.parametrize("shortest, length", [(0, 9), (3, 4)])
def test_end_soon_stops_at_the_first_full_stop_past_the_least_length(shortest, length):
    model, _ = tiny.mssrd(end_soon=True, min_tokens=shortest, repeat_penalty=0)
    for stop, expected in ((4, length), (5, 9)):
        model.tokens = TOKENS._replace(stop=stop)
        assert len(stubborn(model, 30)) == expected


@pytest.mark.parametrize("soon, length", [(False, 9), (True, 4)])
def test_scst_learns_nothing_from_an_end_that_was_forced(soon, length):
    model, regions = tiny.mssrd(end_soon=soon, min_tokens=3)
    model.tokens = TOKENS._replace(stop=4)
    model.first.output.bias.data[4] = 50
    sample, logits = model.explore(regions, [])
    assert sample.tolist() == [[4] * (length - 1) + [TOKENS.end]] * 3
    policy_loss(logits, sample, -torch.ones(3), TOKENS).backward()
    assert model.first.output.bias.grad.abs().max() < 1e-6  # every choice was certain
