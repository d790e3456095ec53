import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.cider.cider_scorer import CiderScorer

import metrics
from sources.captions_file import read_captions
from support import java
from support.console import UserError

needs_java = pytest.mark.skipif(not shutil.which("java"), reason="Java is not installed")
TRUTHS = ["Oda sails a red boat.", "Two gulls circle the pier.", "Rain falls on Vale's farm."]
REFERENCES = [[truth] for truth in TRUTHS]
END = 0


@pytest.fixture
def no_java(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))


@pytest.mark.slow
@needs_java
def test_systems_share_one_start_of_each_jar(monkeypatch, capfd):
    starts, popen = [], subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda *a, **k: starts.append(a) or popen(*a, **k))
    systems = [[truth.upper() for truth in TRUTHS], ["", "", ""]]
    perfect, empty = metrics.score_systems(systems, REFERENCES, "coco")
    rest = {"images": 3, "protocol": "coco", "notes": []}
    names = ["bleu1", "bleu2", "bleu3", "bleu4", "meteor", "rouge", "cider"]
    assert [perfect[name] for name in names] == pytest.approx([100] * 6 + [1000])
    assert {type(perfect[name]) for name in names} == {float}
    assert empty == dict.fromkeys(names, 0.0) | rest
    assert len(starts) == 2
    assert capfd.readouterr() == ("", "")


def test_news_without_java_lacks_only_meteor(no_java):
    scores = metrics.score(["Oda sails a Red boat!", *TRUTHS[1:]], REFERENCES, "news")
    assert scores["bleu1"] == pytest.approx(100 * 14 / 15)  # case counts, punctuation does not
    assert scores["rouge"] == pytest.approx(100 * 14 / 15)
    assert (scores["meteor"], scores["protocol"]) == (None, "news")
    (note,) = scores["notes"]
    assert "METEOR" in note and "install" in note


def test_coco_without_java_says_that_ptb_was_replaced(no_java):
    scores = metrics.score([truth.upper() for truth in TRUTHS], REFERENCES, "coco")
    assert scores["cider"] == pytest.approx(1000)
    assert scores["meteor"] is None
    assert "instead of PTB" in scores["protocol"]
    assert len(scores["notes"]) == 2


@needs_java
def test_coco_keeps_its_label_when_only_meteor_fails(monkeypatch, tmp_path):
    monkeypatch.setattr(java, "METEOR_JAR", tmp_path / "missing.jar")
    scores = metrics.score(TRUTHS, REFERENCES, "coco")
    assert (scores["meteor"], scores["protocol"]) == (None, "coco")
    assert "METEOR failed" in scores["notes"][0]


def test_a_single_image_gets_a_note_on_cider(no_java):
    scores = metrics.score(TRUTHS[:1], REFERENCES[:1], "news")
    assert scores["cider"] == 0
    assert "single image" in scores["notes"][-1]


@pytest.mark.parametrize("scorer", [metrics.score, metrics.quick_cider])
@pytest.mark.parametrize(
    ("generated", "references", "protocol", "cause"),
    [
        (["a", "b"], [["a"], []], "news", "image 2 has an empty reference"),
        (["a", "b"], [["a"], ["b", " "]], "coco", "image 2 has an empty reference"),
        (["a"], [["…"]], "news", "image 1 has an empty reference"),
        (["a"], [["a"], ["b"]], "news", "give one for each"),
        ([], [], "news", "nothing to score"),
        (["a"], [["a"]], "ptb", "choose news or coco"),
    ],
)
def test_bad_input_is_refused(scorer, generated, references, protocol, cause):
    with pytest.raises(UserError, match=cause):
        scorer(generated, references, protocol)


@needs_java
def test_a_reference_that_ptb_deletes_is_refused():
    with pytest.raises(UserError, match="no word in a reference of image 1"):
        metrics.score(["a"], [["\U00010400"]], "coco")


CHINESE = ["一只 红色 的 小船 停 在 码头", "两只 海鸥 站 在 桅杆 上"]
UNSPLIT = [text.replace(" ", "") for text in CHINESE]
THAI = ["แมวนอนบนเตยงในหองนอน", "เรอแดงจอดรมทะเล"]
HINDI = ["एक लाल नाव किनारे खड़ी है", "दो पक्षी खंभे पर बैठे हैं"]


@pytest.mark.parametrize(
    ("generated", "truths", "cause"),
    [
        (UNSPLIT, CHINESE, "no spaces"),
        (CHINESE, UNSPLIT, "no spaces"),
        (["红船，靠岸。", "一只猫"], ["红船，靠岸。", "一只猫"], "no spaces"),
        (THAI, THAI, "no spaces"),
        (HINDI, HINDI, "damages"),
    ],
)
def test_a_script_that_the_tokenizer_misreads_is_refused(no_java, generated, truths, cause):
    references = [[truth] for truth in truths]
    with pytest.raises(UserError, match=cause):
        metrics.score(generated, references, "news")
    assert metrics.quick_cider(generated, references, "news") >= 0
    scores = metrics.score(generated + TRUTHS * 7, references + REFERENCES * 7, "news")
    assert "of 2 image(s)" in scores["notes"][0]


def test_segmented_chinese_is_scored_without_meteor():
    scores = metrics.score(CHINESE, [[truth] for truth in CHINESE], "news")
    assert (scores["cider"], scores["meteor"]) == (pytest.approx(1000), None)


def test_foreign_letters_in_english_are_no_other_language(no_java):
    truths = ["Oda (小田急電鉄株式会社) sails a red boat at dawn.", "Modi (मोदी) waves.", TRUTHS[2]]
    scores = metrics.score([*truths[:2], UNSPLIT[0]], [[truth] for truth in truths], "news")
    assert scores["rouge"] == pytest.approx(200 / 3) and len(scores["notes"]) == 1


def test_the_python_tokenizers():
    text = "Nasa’s well-known U.S.\rbase - isn't it?"
    assert metrics.news_tokenize([text]) == ["Nasas wellknown US base  isnt it"]
    assert metrics.simple_tokenize([text]) == ["nasa 's well-known u.s. base is n't it"]


@pytest.mark.parametrize("protocol", metrics.PROTOCOLS)
def test_quick_cider_equals_the_score_without_java(no_java, protocol):
    generated = ["oda sails a boat", "Two gulls.", ""]
    expected = metrics.score(generated, REFERENCES, protocol)["cider"]
    assert metrics.quick_cider(generated, REFERENCES, protocol) == expected > 0


TOKEN_IDS = st.lists(st.integers(1, 5), max_size=14).map(lambda ids: [*ids, END])


@given(st.lists(st.tuples(TOKEN_IDS, TOKEN_IDS), min_size=1, max_size=6))
def test_the_reward_equals_pycocoevalcaps_on_the_same_frequencies(pairs):
    theirs = CiderScorer()
    for candidate, reference in pairs:
        theirs += (" ".join(map(str, candidate)), [" ".join(map(str, reference))])
    reward = metrics.CiderD(reference for _, reference in pairs)
    assert [reward(*pair) for pair in pairs] == pytest.approx(list(theirs.compute_score()[1]))


def test_the_reward_wants_the_end_token_and_the_right_length():
    reference = [1, 2, 3, 4, 5, END]
    reward = metrics.CiderD([reference, [6, 7, END]])
    assert reward(reference, reference) == pytest.approx(10)
    assert 10 > reward(reference[:-1], reference) > reward(reference * 3, reference) > 0
    assert reward([], reference) == reward([END], reference) == 0


def test_the_reward_needs_training_references():
    with pytest.raises(UserError, match="training references"):
        metrics.CiderD([])


def test_entities_match_by_text_and_label_within_an_image_and_repeats_count():
    oda, vale = ("Oda", "PERSON"), ("Vale", "GPE")
    generated = [[oda, oda, ("Vale", "PERSON")], [("vale", "GPE"), oda], []]
    references = [[oda, vale], [vale], [oda]]
    assert metrics.entity_scores(generated, references) == {"ne_precision": 40, "ne_recall": 25}
    assert metrics.entity_scores([[]], [[]]) == {"ne_precision": 0, "ne_recall": 0}


def test_scoring_does_not_import_torch():
    code = "import sys, metrics, sources.captions_file; print('torch' in sys.modules)"
    root = Path(metrics.__file__).parent
    assert subprocess.check_output([sys.executable, "-c", code], cwd=root).strip() == b"False"


def with_line_breaks(text):
    """CR, U+2028 and a newline, in turn, in place of the spaces."""
    return "".join(word + "\r\u2028\n"[i % 3] for i, word in enumerate(text.split(" ")))[:-1]


@pytest.mark.slow
@needs_java
@pytest.mark.parametrize("name", ["nytimes.jsonl", "coco.jsonl", "stanford.jsonl"])
def test_real_captions_score_as_in_pycocoevalcap_despite_line_breaks(outside_data, name):
    expected = json.loads((outside_data / "scoring/expected.json").read_text())[name]
    generated, references = read_captions(outside_data / "scoring" / name)
    scores = metrics.score(
        [with_line_breaks(caption) for caption in generated],
        [[with_line_breaks(truth) for truth in truths] for truths in references],
        expected["protocol"],
    )
    assert {key: scores[key] for key in expected["scores"]} == pytest.approx(
        expected["scores"], abs=0.02
    )
    assert (scores["protocol"], scores["notes"]) == (expected["protocol"], [])


def test_repeats_counts_captions_that_share_half_their_trigrams():
    captions = ["The moon rises over Oslo.", "the moon rises over Rome", "A dog barks at it.", "Hi"]
    assert metrics.repeats(captions) == (2, 4) and metrics.repeats(captions[:1]) == (0, 0)
