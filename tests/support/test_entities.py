import pytest

from support import entities
from support.cache import Cache
from support.console import UserError
from support.entities import Span, Tagger, Tags, load_tagger

TEXT = "Angela Merkel spoke in Paris."
FOUND = [Span(0, 13, "PERSON"), Span(23, 28, "GPE")]


def test_the_default_is_spacys_small_pipeline():
    pytest.importorskip("en_core_web_sm")
    tagger = load_tagger()
    [tags] = tagger.tag([TEXT])
    assert (tagger.name, tags.entities) == ("en_core_web_sm", FOUND)
    assert tags.words[2] == Span(14, 19, "VERB")


def test_with_no_pipeline_the_hub_tagger_steps_in_and_says_so(downloads, monkeypatch, capsys):
    monkeypatch.setattr(entities, "_installed", lambda _: False)
    tagger = load_tagger()
    assert tagger.name == "dslim/bert-base-NER" and tagger.name in capsys.readouterr().err
    assert [tags.entities for tags in tagger.tag([TEXT, ""])] == [FOUND, []]
    assert tagger.tag([TEXT * 150])[0].entities[:2] == FOUND


def test_a_named_pipeline_that_is_missing_is_an_error():
    with pytest.raises(UserError, match="spacy download en_core_web_none.*--ner"):
        load_tagger("en_core_web_none")


def test_a_text_is_tagged_once_by_each_tagger():
    seen = []

    def tag(texts):
        seen.extend(texts)
        return [Tags(FOUND, []) for _ in texts]

    for version in (1, 1, 2):
        assert Tagger("mine", version, tag).entities([TEXT, TEXT], Cache()) == [FOUND, FOUND]
    assert seen == [TEXT, TEXT]


def test_a_tagger_without_its_tokenizer_is_an_error_and_not_silent(tmp_path):
    from transformers import BertConfig, BertForTokenClassification

    shape = BertConfig(vocab_size=9, hidden_size=12, num_hidden_layers=1, intermediate_size=4)
    BertForTokenClassification(shape).save_pretrained(tmp_path)
    with pytest.raises(UserError, match="--ner"):
        load_tagger(str(tmp_path))


def test_a_text_beyond_spacys_limit_keeps_its_offsets(tiny):
    text = ("x" * 9000 + " They met in Oslo. ") * 120
    (long, empty) = load_tagger(tiny.tagger).tag([text, ""])
    assert [text[a:b] for a, b, _ in long.entities] == ["Oslo"] * 120 and not empty.entities
