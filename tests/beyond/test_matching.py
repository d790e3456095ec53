"""The picture chooses its text, as transformers' own SigLIP scores it."""

import json
from math import log1p

import pytest
import torch
from test_train import log

import evaluate
from beyond import matching
from config import preset
from pipeline import concaps
from pipeline.examples import examples_of
from pipeline.runs import Run
from pipeline.trained import load_captioner
from support.console import UserError
from support.corpus import Article, Picture
from support.device import CPU

TEXTS = ["Anna Adler flies a kite.", "Night falls in Oslo.", "The chef waves.", "A red ball."]


def example(tiny, *blocks, image="0000-0"):
    picture = Picture(f"images/{image}.jpg", "The secret caption.")
    blocks = tuple(picture if block is None else block for block in blocks)
    return examples_of(Article("a", "train", "The fair", blocks), tiny.corpus)[0]


def inputs(tiny, **more):
    return concaps.Inputs(tiny.config(image_model=tiny.siglip, context="matched", **more), CPU)


def logits(tiny, picture, texts):
    from transformers import AutoImageProcessor, AutoModel

    tokens = tiny.tokenizer(texts, padding="max_length", max_length=64, return_tensors="pt")
    pixels = AutoImageProcessor.from_pretrained(tiny.siglip)(
        picture.source.image, return_tensors="pt"
    )
    model = AutoModel.from_pretrained(tiny.siglip)
    with torch.no_grad():
        return (model(tokens.input_ids, **pixels).logits_per_image[0] - model.logit_bias).tolist()


def test_sentences_are_ranked_by_siglips_logit_less_their_distance(tiny):
    matcher = inputs(tiny).matcher
    one = example(tiny, TEXTS[0], f"{TEXTS[1]} The secret caption. {TEXTS[2]}", None, TEXTS[3])
    expected = logits(tiny, one, TEXTS)
    assert matcher.match(one, TEXTS) == pytest.approx(expected, abs=0.01 * max(map(abs, expected)))
    costs = [matching.DISTANCE_COST * log1p(1), 0, 0, matching.AFTER_COST]
    scores = {text: logit - cost for text, logit, cost in zip(TEXTS, expected, costs)}
    assert matcher.ranked(one) == sorted(TEXTS, key=scores.get, reverse=True)


def test_only_the_nearest_sentences_are_embedded(tiny):
    before, after = ([f"{word} {n} came." for n in range(30)] for word in ("Anna", "Ben"))
    ranked = inputs(tiny).matcher.ranked(example(tiny, " ".join(before), None, *after))
    assert sorted(ranked) == sorted(before[-8:] + after[:4])


def test_with_no_text_the_context_is_the_words_that_fit_best(tiny):
    made, one = inputs(tiny, picture_words=2), example(tiny, None)
    made.matcher.words = words = ["kite", "ball", "drum", "snow", "beach"]
    best = [word for _, word in sorted(zip(logits(tiny, one, words), words), reverse=True)]
    assert made.tokenizer.decode(made.text(one)[1:-1]) == f"{best[0]}, {best[1]}: The fair"


def test_common_words_are_neither_names_nor_rare_nor_function_words():
    captions = ["The dog bites Ann, a vet."] * 3 + ["A cat cat cat."]
    assert matching.common_words(captions) == ["bites", "dog", "vet"]


def test_a_warm_run_keeps_its_words_and_is_scored_beside_the_best_sentence(
    tiny, tmp_path, monkeypatch, capsys
):
    monkeypatch.setenv("PATH", "")  # no Java, which is slow to start
    settings = {"preset": "warm", "text_model": tiny.bart, "layers": 2, "image_model": tiny.siglip}
    run = tiny.train(tmp_path / "run", steps=2, **settings)
    workers = tiny.train(tmp_path / "workers", steps=2, workers=1, **settings)
    assert log(run) == log(workers) and "val_cider" in log(run)[-1]
    captioner = load_captioner(Run(run), CPU)
    assert "beach" in captioner.inputs.matcher.words
    assert list(captioner.model.decoder.layers[0].cross) == ["text", "image"]
    for flags in ([], ["--baseline", "match"]):
        capsys.readouterr()
        evaluate.main(["--run", str(run), "--json", *flags])
        assert json.loads(capsys.readouterr().out)["images"]
    assert "Faces:" not in (run / "test/report.html").read_text()


def test_an_image_model_that_cannot_match_is_refused_unless_warm_does_without(tiny, tmp_path):
    with pytest.raises(UserError, match="only a SigLIP.*--context nearest"):
        tiny.train(tmp_path / "run", context="matched")
    assert preset(preset="warm", image_model="facebook/dinov2-small").context == "nearest"
