"""What steers a warm decoder, against closed forms and plain loops."""

import math
import re
from itertools import chain

import numpy as np
import pytest
import tiny as stand_ins
import torch
from torch.testing import assert_close

from beam import word_level
from beyond import warm
from beyond.steering import Habits, bias, doubts, learn_habits
from pipeline.examples import examples_of
from pipeline.runs import Run
from pipeline.trained import load_captioner
from support.console import UserError
from support.corpus import Article, Corpus, Picture
from support.device import CPU
from support.vocabulary import BytePairs

PICTURES = torch.eye(2).repeat(50, 1)
HABITS = learn_habits([[5, 6, 5], [5] * 12] * 50, PICTURES)  # short for one, long for the other


def vocabulary_of(*texts):
    """The five special tokens, these texts from number 5 on, and the bracket."""
    from transformers import RobertaTokenizer

    pieces = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", *texts, " ", "("]
    numbers = {piece.replace(" ", "Ġ"): number for number, piece in enumerate(pieces)}
    return BytePairs(RobertaTokenizer(vocab=numbers, merges=[]))


def habits(**settings):
    vocabulary = vocabulary_of(" the", " kite", " flies", " Ann")
    model, config = stand_ins.concaps(vocabulary.tokens, max_tokens=14, **settings)
    return model, Habits(config, vocabulary, HABITS, PICTURES[:2])


def loaded(tiny, **decoding):
    examples = [e for n in range(3) for e in examples_of(Corpus(tiny.corpus)[n], tiny.corpus)]
    return load_captioner(Run(tiny.concaps_run), CPU, min_tokens=8, **decoding), examples


def test_a_token_that_the_text_lacks_pays_and_a_name_pays_more(tiny):
    vocabulary, text = BytePairs(tiny.tokenizer), tiny.tokenizer.encode("A chef in Oslo.")

    def cost(piece):
        if piece in (*text, tiny.tokenizer.pad_token_id):
            return 0.0
        return 5.0 if re.match("Ġ[A-Z0-9]", tiny.tokenizer.convert_ids_to_tokens(piece)) else 1.0

    costs = torch.tensor([*map(cost, vocabulary.pieces)])
    assert costs.unique().tolist() == [0, 1, 5]
    assert_close(bias(tiny.config(unseen_penalty=1, name_penalty=4), vocabulary, text, []), -costs)


@pytest.mark.parametrize("greedy", [False, True])
def test_under_a_heavy_penalty_each_caption_keeps_to_its_own_text(tiny, greedy):
    def strays(**decoding):
        captioner, examples = loaded(tiny, **decoding)
        found = captioner.search([[example] for example in examples], greedy)[1]
        pieces, pad = captioner.vocabulary.pieces, captioner.vocabulary.tokens.pad
        written = ({pieces[n] for n in row if n != pad} for row in found.tokens[:, 0].tolist())
        return {*chain(*(w - {*captioner.inputs.text(e)} for w, e in zip(written, examples)))}

    assert strays() and not strays(unseen_penalty=1000)


def test_doubt_falls_on_rare_names_and_on_figures():
    names, figures = (" Ann", " Bo", " Cy", " kite"), (" 1920", " first", " seventies", "eenth")
    vocabulary = vocabulary_of(*names, *figures, "one", " 7", " mid")
    found = doubts(vocabulary, [6, 7, 7, 9, 9, 14, 14, 14, 14, 99])
    assert found[5:16].tolist() == pytest.approx([1, 0.3, 0, 0, 1, 1, 1, 1, 0, 0, 1])


@pytest.mark.parametrize("context", ["matched", "nearest"])
def test_a_picture_with_no_text_may_count_but_not_name_or_date(tiny, context):
    vocabulary = vocabulary_of("Two", " three", " Ann", " 1920", " first")
    inputs = warm.Inputs(tiny.config(image_model=tiny.siglip, context=context), CPU)

    def doubted(*text):
        article = Article("a", "train", "", (*text, Picture("images/0000-0.jpg", "Two dogs.")))
        return doubts(vocabulary, inputs.nearby(examples_of(article, tiny.corpus)[0]))[5:10]

    assert doubted().tolist() == [0, 0, 1, 1, 1] and doubted("The fair opened.").all()


def test_a_heavy_doubt_keeps_unmentioned_names_out(tiny):
    def doubted(penalty):
        captioner, examples = loaded(tiny, doubt_penalty=penalty)
        found = captioner.search([[example] for example in examples])[1]
        every = (doubts(captioner.vocabulary, captioner.inputs.nearby(e)) for e in examples)
        return sum(doubt[row].sum() for doubt, row in zip(every, found.tokens[:, 0]))

    assert doubted(1e-9) > 0 and doubted(1000) == 0


def test_a_run_refuses_the_steering_that_it_cannot_have(tiny):
    with pytest.raises(UserError, match="--name-penalty is for --model concaps"):
        load_captioner(Run(tiny.mssrd_run), CPU, name_penalty=1)
    captioner, examples = loaded(tiny, echo_penalty=1)
    with pytest.raises(UserError, match="only a run trained with --echo-penalty"):
        captioner.write([examples])


def test_a_pictures_usual_length_is_a_ridge_regression():
    pictures, lengths = torch.randn(40, 5), torch.randint(1, 30, (40,)).tolist()
    learned = learn_habits([[4] * n for n in lengths], pictures)
    x = np.c_[(pictures / pictures.norm(dim=1, keepdim=True)).numpy(), np.ones(40)]
    expected = np.linalg.lstsq(np.r_[x, np.eye(5, 6)], np.r_[np.log(lengths), np.zeros(5)])[0]
    assert [*learned["w"], learned["b"]] == pytest.approx(expected, abs=1e-4)


def test_each_picture_has_its_own_least_length():
    model, steer = habits(length_share=1)
    assert steer.shortest.tolist() == pytest.approx([3, 12], rel=0.05)
    eager = 50.0 * (torch.arange(steer.tokens.size) == steer.tokens.end)
    memory = model.remember(stand_ins.encoded(2))
    found = word_level(model.decoder, memory, 1, lambda p, written: steer(p + eager, written))
    lengths = [len(stand_ins.words(row)) - 1 for row in found.tokens[:, 0]]
    assert lengths == steer.shortest.ceil().tolist()


def test_an_echo_costs_by_rarity_and_half_for_a_name():
    scores = habits(echo_penalty=2)[1](torch.zeros(2, 1, 11), torch.tensor([[[5, 7, 7, 8]]] * 2))
    common = -2 * (1 - math.log(100) / math.log(101))
    assert scores[0, 0, 5:9].tolist() == pytest.approx([common, 0, -4, -1], abs=1e-5)
