"""The chances of a caption's words, and the captions that are chosen by them."""

import math
import statistics
from itertools import product
from random import Random
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from test_matching import TEXTS, example, inputs, logits
from torch.testing import assert_close

from metrics import CiderD
from pipeline import keywords, quoting
from pipeline.keywords import Evidence, Keywords, learn_keywords, word_states
from pipeline.quoting import Quoter, joined, learn_quoting, length_fit, overlap, pieces
from pipeline.runs import Run
from pipeline.trained import load_captioner
from support.console import UserError
from support.device import CPU, autocast
from support.presets import preset

PICTURES = dict(zip(("map", "photo"), torch.eye(2)))


def known(seed):
    """The picture tells the first word. Of the text, the caption keeps the best sentence."""
    rng = Random(seed)
    kind = rng.choice([*PICTURES])
    texts = ["Here N{0} a{0} b{0} c{0} d{0}.".format(f"{seed}x{i}") for i in range(4)]
    ranked = dict(zip(texts, (0, -5, -6, -7)))
    around = rng.sample(texts, 4)
    evidence = Evidence(
        PICTURES[kind], "", ranked, "", around[:2], around[2:], {"": torch.zeros(2)}, {}
    )
    return evidence, f"A {kind}. {texts[0]}"


@pytest.fixture(scope="module")
def habits():
    usual = {"w": [0.0, 0.0], "b": math.log(4)}
    return usual | learn_quoting([[known(n)] for n in range(150)], usual)


def quoter(habits, **settings):
    return Quoter(preset(**settings), SimpleNamespace(encode=str.split), habits)


def test_it_learns_which_words_are_kept_even_of_those_that_it_never_saw(habits):
    for evidence, caption in map(known, range(1000, 1006)):
        asked = keywords.words(*evidence.ranked, *PICTURES)
        chances = Keywords(**habits["keywords"]).chances(evidence, asked)
        assert {word for word, p in chances.items() if p > 0.5} == {*keywords.words(caption)} - {
            "A"
        }


def test_a_training_caption_is_no_clue_to_itself(monkeypatch):
    seen = []
    monkeypatch.setattr(keywords, "fitted", lambda x, *_: seen.append(x) or torch.nn.Identity())
    others, (evidence, caption) = [[known(n)] for n in range(1, 60)], known(0)
    for own in (caption, f"{caption} {list(evidence.ranked)[1]}"):
        learn_keywords([[(evidence, own)], *others])
    in_its_text = len({*keywords.words(*evidence.ranked)})
    assert_close(seen[0][:in_its_text], seen[1][:in_its_text])


def test_the_score_is_ciders_expectation_over_every_caption_that_could_be_true():
    cider = CiderD([["a", "b"], ["a", "c"], ["a"], ["d"], ["b"]])
    chance, said = {"a": 0.9, "b": 0.3, "c": 0.5, "e": 0.1}, ["a", "b", "b", "e"]
    ours, expected = cider.weights(said, 1), 0
    for used in product((False, True), repeat=len(chance)):
        true = cider.weights([word for word, use in zip(chance, used) if use], 1)
        likelihood = math.prod(p if use else 1 - p for p, use in zip(chance.values(), used))
        expected += likelihood * sum(min(ours.get(gram, 0), r) * r for gram, r in true.items())
    found = overlap(said, chance, lambda word: cider.weights([word], 1)[word,])
    assert found == pytest.approx(expected / math.hypot(*ours.values()))
    assert length_fit(torch.tensor([10.0, 16.0]), 10) == pytest.approx((1 + math.exp(-0.5)) / 2)


@pytest.mark.parametrize(
    "written, expected",
    [
        ("Two dogs in the snow... .", "Two dogs in the snow."),
        ("A dog in the snow.A man runs.", "A dog in the snow. A man runs."),
        ("The U.S. paid 3.5 million to Amazon.com ... in vain.",) * 2,
    ],
)
def test_full_stops_that_only_fill_up_a_caption_are_mended(habits, written, expected):
    alone = known(0)[0]._replace(ranked={}, before=[], after=[])
    assert expected in dict(quoter(habits, beam=4).best(alone, [written]))


def test_a_piece_that_invents_is_left_out_unless_the_picture_has_no_text():
    written, text = ["A map of Oslo. Two men met Ann Berg."], "Ann Lee met Bo Berg."
    evidence = known(0)[0]._replace(title="Oslo", ranked={text: 0.0}, before=[text], after=[])
    assert [*pieces(written, evidence)] == ["A map of Oslo.", text]
    alone = evidence._replace(ranked={}, before=[])
    assert " ".join(pieces(written, alone)) == written[0]


def test_pieces_are_whole_sentences_that_lean_on_none_and_join_in_order():
    before, after = (
        ["Bo came.", "Heading", "Far off."],
        ["Go!", "He left.", "Why?", "of a list.", "A map."],
    )
    ranked = dict.fromkeys([*after, *before[:2]], 0.0)
    evidence = known(0)[0]._replace(ranked=ranked, before=before, after=after)
    places = pieces(["A map. It is old. It br", "A chart."], evidence)
    assert sorted(places, key=places.get) == ["A map.", "A chart.", "Bo came.", "Go!"]
    assert set(joined(reversed(places), places)) == {
        *("A map. Bo came.", "A map. Go!", "A map. Bo came. Go!", "Bo came. Go!"),
        *("A chart. Bo came.", "A chart. Go!", "A chart. Bo came. Go!"),
    }


def test_it_learns_from_the_states_what_no_clue_tells():
    def marked(seed):
        evidence, _ = known(seed)
        kept, *others = Random(seed).sample(keywords.words(*evidence.ranked)[1:6], 5)
        states = {kept: torch.eye(2)[0]} | dict.fromkeys(others, torch.eye(2)[1])
        return evidence._replace(states=evidence.states | states), kept

    learned = Keywords(**learn_keywords([[marked(n)] for n in range(100)]))
    for evidence, kept in map(marked, range(1000, 1006)):
        chances = learned.chances(evidence, keywords.words(*evidence.ranked))
        assert [word for word, p in chances.items() if p > 0.5] == [kept]


def test_it_learns_to_keep_the_name_that_matches_the_picture():
    def portrait(seed):
        rng, people = Random(seed), [f"P{seed}x{i}" for i in range(3)]
        faces = rng.sample([*torch.eye(8)], 3)
        shown, ranked = rng.randrange(3), {" met ".join(people): 0.0}
        names = dict(zip(people, faces))
        return known(0)[0]._replace(picture=faces[shown], ranked=ranked, names=names), people[shown]

    learned = Keywords(**learn_keywords([[portrait(n)] for n in range(100)]))
    for evidence, shown in map(portrait, range(1000, 1006)):
        chances = learned.chances(evidence, [*evidence.names])
        assert [word for word, p in chances.items() if p > 0.5] == [shown]


def test_a_word_takes_its_best_names_match_against_that_names_usual_one():
    pictures = torch.tensor([[1.0, 0], [0.8, 0.6], [0, 1]])
    names = {"Ann Lee": torch.tensor([0.6, 0.8]), "Lee": torch.tensor([1.0, 0])}
    evidence = known(0)[0]._replace(picture=pictures[2], names=names)
    usual = [0.6, 0.96, 0.8]
    above = (0.8 - statistics.mean(usual)) / (statistics.pstdev(usual) + keywords.LEAST_SPREAD)
    found = Keywords(pictures, [""] * 3, [{}] * 3).named(evidence)
    assert found == dict.fromkeys(("Ann", "Lee"), pytest.approx([1, above, 0.8, 1], abs=1e-5))


def test_weights_that_know_no_names_read_the_other_clues(habits):
    stored, few = habits["keywords"], slice(-len(keywords.UNNAMED))
    weights = dict(stored["weights"])
    for name in ("clues.weight", "norm.running_mean", "norm.running_var"):
        weights[name] = weights[name][..., few]
    evidence = known(1000)[0]._replace(names={"N1000x1": PICTURES["map"]})
    chances = Keywords(**stored | {"weights": weights}).chances(evidence, ["N1000x0", "N1000x1"])
    assert chances["N1000x0"] > 0.5 > chances["N1000x1"]


def test_a_words_state_is_the_direction_of_its_tokens_sum():
    states = torch.tensor([[3.0, 0], [0, 1], [5, 5], [0, 2], [0, 3]])
    found = word_states(["Oslo,", "Oslo,", "—", "sea", "Oslo", "unread"], states)
    assert_close(
        {word: state.float() for word, state in found.items()},
        {"": torch.zeros(2), "Oslo": torch.tensor([0.6, 0.8]), "sea": torch.tensor([0.0, 1])},
        atol=1e-3,
        rtol=0,
    )


def test_an_invention_gives_way_to_the_sentence_that_fits(habits):
    evidence, caption = known(1000)
    written = [f"{caption.split('.')[0]}. It was drawn by Ann Lee in 1920."]
    assert quoter(habits).best(evidence, written)[0][0] == caption


def test_short_pieces_that_fit_together_beat_a_long_one_that_fits_alone(habits, monkeypatch):
    monkeypatch.setattr(quoting, "POOL", 2)
    texts = ["Aa bb cc.", "Dd ee ff.", "Gg hh ii jj kk ll."]
    evidence = known(0)[0]._replace(ranked=dict.fromkeys(texts, 0.0), before=[], after=texts)
    chooser = quoter(habits | {"spread": torch.tensor([5.0])})  # 20 words
    chance = dict(zip(keywords.words(*texts), [0.9] * 6 + [0.5] * 6))
    chooser.keywords.chances = lambda *_: chance
    assert chooser.best(evidence, [""])[0][0] == "Aa bb cc. Dd ee ff."


@given(st.lists(st.text(max_size=30), min_size=1, max_size=3), st.lists(st.text(max_size=30)))
def test_any_text_gives_as_many_candidates_as_beams(habits, written, nearby):
    evidence = known(0)[0]._replace(ranked=dict.fromkeys(nearby, 0.0))
    scores = [score for _, score in quoter(habits, beam=4).best(evidence, written)]
    assert len(scores) == 4 and math.isfinite(scores[0]) and scores == sorted(scores)[::-1]


@pytest.mark.parametrize("least, most", [(0, 6), (10, 40)])
def test_the_limits_on_length_hold(habits, least, most):
    found = quoter(habits, min_tokens=least, max_tokens=most).best(known(1000)[0], ["A map."])
    assert all(least <= len(text.split()) <= most for text, _ in found)


def test_no_true_caption_can_be_quoted(tiny):
    one = example(tiny, TEXTS[0], f"{TEXTS[1]} The secret caption. {TEXTS[2]}", None, TEXTS[3])
    evidence = inputs(tiny).evidence(one)
    assert (evidence.before, evidence.after) == (TEXTS[2::-1], TEXTS[3:])
    assert sorted(evidence.ranked) == sorted(TEXTS) and "secret" not in str(evidence)
    assert {*evidence.states} == {"", *keywords.words("The fair", *TEXTS)}


def test_the_names_near_a_picture_are_matched_as_siglip_matches_them(tiny):
    reader, one = inputs(tiny), example(tiny, *TEXTS, None)
    evidence, expected = reader.evidence(one), logits(tiny, one, ["Anna Adler", "Oslo"])
    assert sorted(evidence.names) == ["Anna Adler", "Oslo"]
    cosines = [evidence.names[name].float() @ evidence.picture for name in ("Anna Adler", "Oslo")]
    found = [reader.matcher.model[2] * cosine.item() for cosine in cosines]
    assert found == pytest.approx(expected, abs=0.01 * max(map(abs, expected)))


def test_a_warm_run_quotes_and_its_heads_read_what_it_quotes(tiny, tmp_path):
    settings = {"preset": "warm", "text_model": tiny.bart, "layers": 2, "image_model": tiny.siglip}
    run = Run(tiny.train(tmp_path / "run", steps=1, max_tokens=40, **settings))
    window = [example(tiny, *TEXTS, None), example(tiny, None, *TEXTS[:2], image="0000-1")]
    captioner = load_captioner(run, CPU)
    memory, found, _ = captioner.search([window])
    texts = [captioner.vocabulary.decode(row) for row in found.tokens[:, 1].tolist()]
    assert all(any(sentence in text for sentence in TEXTS) for text in texts)
    with autocast(CPU, captioner.inputs.texts.amp):
        states = captioner.end_states(memory, texts).float()
    assert_close(found.states[:, 1], states, atol=0.1, rtol=0)
    plain = load_captioner(run, CPU, quote=False).caption([window])
    assert not any(sentence in text for sentence in TEXTS for text in plain)
    eager = load_captioner(run, CPU, quote=False, keyword_weight=1e4)
    eager.quoter.keywords.chances = lambda _, asked: {w: float(w == "Oslo") for w in asked}
    first = eager.vocabulary.decode(eager.vocabulary.encode(" Oslo")[:1])
    assert all(text.startswith(first) for text in eager.caption([window], "greedy"))


@pytest.mark.parametrize("setting", [{"quote": True}, {"keyword_weight": 4}])
def test_a_run_that_did_not_learn_the_keywords_says_so(tiny, setting):
    with pytest.raises(UserError, match="lacks what --quote and --keyword-weight need"):
        load_captioner(Run(tiny.concaps_run), CPU, **setting).caption([[example(tiny, None)]])
