"""The picture chooses its text, as transformers' own SigLIP scores it."""

from dataclasses import replace
from math import log1p

import pytest
import torch

from beyond import matching, retrieval, warm
from pipeline.examples import examples_of, select
from support.corpus import Article, Corpus, Picture
from support.device import CPU
from support.sentences import sentences

TEXTS = ["Anna Adler flies a kite.", "Night falls in Oslo.", "The chef waves.", "A red ball."]


def example(tiny, *blocks, image="0000-0"):
    picture = Picture(f"images/{image}.jpg", "The secret caption.")
    blocks = tuple(picture if block is None else block for block in blocks)
    return examples_of(Article("a", "train", "The fair", blocks), tiny.corpus)[0]


def inputs(tiny, **more):
    return warm.Inputs(tiny.config(image_model=tiny.siglip, context="matched", **more), CPU)


def logits(tiny, picture, texts):
    from transformers import AutoImageProcessor, AutoModel

    tokens = tiny.tokenizer(texts, padding="max_length", max_length=64, return_tensors="pt")
    processor = AutoImageProcessor.from_pretrained(tiny.siglip)
    pixels = processor(picture.source.image, return_tensors="pt")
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


def test_names_are_ranked_by_the_sentences_that_hold_them():
    ranked = ["Sitting Bull fled to Canada.", "The army of General Custer lost.", "It left Canada."]
    assert matching.names(ranked) == ["Canada", "Sitting Bull", "General Custer"]


def test_a_retrieved_draft_is_what_siglip_matches_best_and_never_a_training_pictures_own(tiny):
    made = retrieval.Inputs(tiny.config(model="mssrd", image_model=tiny.siglip, retrieve=3), CPU)
    split, retriever = select(Corpus(tiny.corpus), "train", made.pictures), made.retriever
    retriever.learn(split)
    one = next(iter(split))
    theirs = dict(zip(retriever.sentences, logits(tiny, one, list(retriever.sentences))))
    best = sentences(retriever.of([one])[0])
    assert [theirs[s] for s in best] == pytest.approx(sorted(theirs.values())[:-4:-1], abs=0.01)

    one = replace(one, picture=replace(one.picture, description=" ".join(best[:2])))
    unseen = sentences(retriever.of([one], training=True)[0])
    assert len(unseen) == 3 and unseen[0] == best[2] and not {*unseen} & {*best[:2]}
    assert sentences(retriever.of([one])[0]) == best  # scoring reads no reference
