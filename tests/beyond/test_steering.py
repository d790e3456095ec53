"""What steers a warm decoder, against a plain loop."""

import re
from itertools import chain

import pytest
import torch
from torch.testing import assert_close

from beyond.steering import bias
from pipeline.examples import examples_of
from pipeline.runs import Run
from pipeline.trained import load_captioner
from support.console import UserError
from support.corpus import Corpus
from support.device import CPU
from support.vocabulary import BytePairs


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
    assert_close(bias(tiny.config(unseen_penalty=1, name_penalty=4), vocabulary, text), -costs)


@pytest.mark.parametrize("greedy", [False, True])
def test_under_a_heavy_penalty_each_caption_keeps_to_its_own_text(tiny, greedy):
    def strays(**decoding):
        captioner, examples = loaded(tiny, **decoding)
        found = captioner.search([[example] for example in examples], greedy)[1]
        pieces, pad = captioner.vocabulary.pieces, captioner.vocabulary.tokens.pad
        written = ({pieces[n] for n in row if n != pad} for row in found.tokens[:, 0].tolist())
        return {*chain(*(w - {*captioner.inputs.text(e)} for w, e in zip(written, examples)))}

    assert strays() and not strays(unseen_penalty=1000)


def test_a_run_refuses_the_steering_that_it_cannot_have(tiny):
    with pytest.raises(UserError, match="--name-penalty is for --model concaps"):
        load_captioner(Run(tiny.mssrd_run), CPU, name_penalty=1)
