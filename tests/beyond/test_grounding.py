import re
from types import SimpleNamespace

import pytest
import torch
from pipeline.steering import doubts
from torch.testing import assert_close

from pipeline.examples import examples_of
from pipeline.inputs import Inputs
from pipeline.runs import Run
from pipeline.trained import load_captioner
from support.console import UserError
from support.corpus import Article, Corpus, Picture
from support.device import CPU
from support.vocabulary import BytePairs


def loaded(tiny, **decoding):
    examples = [e for n in range(3) for e in examples_of(Corpus(tiny.corpus)[n], tiny.corpus)]
    return load_captioner(Run(tiny.concaps_run), CPU, **decoding), examples


def test_the_bias_equals_a_plain_loop(tiny):
    captioner, examples = loaded(tiny, unseen_penalty=1, name_penalty=4)
    tokenizer = captioner.inputs.tokenizer

    def cost(piece, text):
        if piece in (*text, tokenizer.eos_token_id, tokenizer.pad_token_id):
            return 0.0
        return 5.0 if re.match("Ġ[A-Z0-9]", tokenizer.convert_ids_to_tokens(piece)) else 1.0

    texts = map(captioner.inputs.text, examples)
    costs = torch.tensor([[[cost(p, text) for p in captioner.vocabulary.pieces]] for text in texts])
    assert costs.unique().tolist() == [0, 1, 5]
    assert_close(captioner.grounding(examples), -costs)


@pytest.mark.parametrize("greedy", [False, True])
def test_under_a_heavy_penalty_each_caption_keeps_to_its_own_text(tiny, greedy):
    def strays(**decoding):
        captioner, examples = loaded(tiny, min_tokens=8, **decoding)
        found = captioner.search([[example] for example in examples], greedy)[1]
        vocabulary, count = captioner.vocabulary, 0
        for example, row in zip(examples, found.tokens[:, 0].tolist()):
            written = {vocabulary.pieces[n] for n in row if n != vocabulary.tokens.pad}
            count += len(written - set(captioner.inputs.text(example)))
        return count

    assert strays() > 0 and strays(unseen_penalty=1000) == 0


def test_a_model_that_reads_no_text_refuses_the_penalties(tiny):
    with pytest.raises(UserError, match="--name-penalty is for --model concaps"):
        load_captioner(Run(tiny.mssrd_run), CPU, name_penalty=1)


def test_doubt_falls_on_rare_names_and_on_figures():
    texts = " Ann| Bo| Cy| kite| 1920| first| seventies|eenth|one| 7| mid".split("|")  # noqa: SIM905
    vocabulary = BytePairs.__new__(BytePairs)
    vocabulary.texts = texts
    vocabulary.numbers, vocabulary.tokens = dict(enumerate(range(11))), SimpleNamespace(size=11)
    found = doubts(vocabulary, [1, 2, 2, 4, 4, 9, 9, 9, 9, 99])
    assert found.tolist() == pytest.approx([1, 0.3, 0, 0, 1, 1, 1, 1, 0, 0, 1])


@pytest.mark.parametrize("context", ["matched", "nearest"])
def test_a_picture_with_no_text_may_count_but_not_name_or_date(tiny, context):
    vocabulary = BytePairs.__new__(BytePairs)
    vocabulary.texts = ["Two", " three", " Ann", " 1920", " first"]
    vocabulary.numbers, vocabulary.tokens = {}, SimpleNamespace(size=5)
    inputs = Inputs(tiny.config(image_model=tiny.siglip, context=context), CPU)

    def doubted(*text):
        article = Article("a", "train", "", (*text, Picture("images/0000-0.jpg", "Two dogs.")))
        return doubts(vocabulary, inputs.nearby(examples_of(article, tiny.corpus)[0])).tolist()

    assert doubted() == [0, 0, 1, 1, 1] and doubted("The fair opened.") == [1] * 5


def test_a_heavy_doubt_keeps_unmentioned_names_out(tiny):
    def doubted(**decoding):
        captioner, examples = loaded(tiny, min_tokens=8, **decoding)
        found = captioner.search([[example] for example in examples])[1]
        every = (doubts(captioner.vocabulary, captioner.inputs.nearby(e)) for e in examples)
        return sum(doubt[row].sum() for doubt, row in zip(every, found.tokens[:, 0]))

    assert doubted() > 0 and doubted(doubt_penalty=1000) == 0
