"""--add-words and --fakes article."""

from random import Random

import pytest
import tiny as stand_ins
import torch
from hypothesis import given
from hypothesis import strategies as st
from tiny import edited, log
from torch.testing import assert_close

from beam import word_level
from beyond.agreeing import NearMisses, WordsAdded
from coherence import end_states
from decoder import Decoder
from pipeline.examples import select
from pipeline.inputs import Inputs
from pipeline.targets import near_miss
from support.corpus import Corpus
from support.entities import Span


def with_words(prompt=(0,)):
    tokens = stand_ins.TOKENS._replace(prompt=prompt)
    model, config = stand_ins.concaps(tokens, max_tokens=6)
    model.decoder = WordsAdded(config, tokens, stand_ins.WIDTHS).eval()
    return model


def test_the_end_state_alone_gains_the_words_and_nothing_for_padding():
    model, caption = with_words(), torch.tensor([[[0, 4, 5, 5, 9, 2, 1]]])
    decoder, memory = model.decoder, model.remember(stand_ins.encoded(1))
    expected = Decoder.forward(decoder, caption, memory)[0]
    expected[:, :, 5] += sum(decoder.norm(decoder.embedding.weight[w]) for w in (4, 5, 5, 9)) / 2
    assert_close(decoder(caption, memory)[0], expected)


@pytest.mark.parametrize("prompt", [(0,), (2, 0)], ids=["roberta", "bart"])
def test_the_search_adds_the_same_words_a_token_at_a_time(prompt):
    model = with_words(prompt)
    memory = model.remember(stand_ins.encoded(4))
    found = word_level(model.decoder, memory, beams=2)
    captions = torch.cat([torch.tensor(prompt).expand(4, 2, -1), found.tokens], 2)
    states = end_states(model.decoder(captions, memory)[0], captions, stand_ins.TOKENS.end)
    assert_close(states, found.states, atol=1e-4, rtol=0)


@given(st.integers(0, 999))
def test_a_near_miss_changes_one_entity_that_has_an_alternative(seed):
    entities = [Span(0, 3, "PERSON"), Span(7, 11, "GPE"), Span(15, 18, "DATE")]
    pool = {"PERSON": ["Ann", "Bob"], "GPE": ["Rome"], "DATE": ["May"]}
    fake = near_miss("Ann in Oslo in May", entities, pool, Random(seed))
    assert fake in ("Bob in Oslo in May", "Ann in Rome in May")
    assert near_miss("Ann", entities[:1], {"PERSON": ["Ann"]}, Random(seed)) == "Ann"


def test_article_fakes_name_only_what_the_article_names(tiny):
    inputs = Inputs(tiny.config(fakes="article"), torch.device("cpu"))
    split = select(Corpus(tiny.corpus), "train", inputs.pictures)
    targets, examples = NearMisses(inputs, split), list(split)
    for example, (true, fake) in zip(examples, targets.fakes(examples, Random(0)), strict=True):
        [tags] = targets.tagger.tag([fake])
        names = [fake[start:end] for start, end, _ in tags.entities]
        assert all(name in " ".join(example.article.paragraphs) for name in names)
        assert [name in true for name in names].count(False) == 1


def test_with_no_article_text_the_fakes_come_from_the_captions(tiny, tmp_path, capsys):
    data = edited(tiny, tmp_path / "data", lambda record, pictures: record.update(blocks=pictures))
    assert log(tiny.train(tmp_path / "run", data=data, steps=1, fakes="article"))[0]["vertical"] > 0
    assert "take their names from the captions" in capsys.readouterr().err
