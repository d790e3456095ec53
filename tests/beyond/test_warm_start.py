import pytest
import tiny as stand_ins
import torch
from transformers import BartForConditionalGeneration

from beam import word_level
from beyond.warm_start import copy_decoder, load_bart_decoder, warm_start
from coherence import ConCaps
from config import preset
from encoders import TextEncoder
from support.console import UserError
from support.device import CPU
from support.pretrained import load_tokenizer
from support.vocabulary import BytePairs

TEXTS = [
    "The harbour at Oslo froze in the winter of 1886, and the ferry stayed in port for weeks.",
    "A chef <mask> a red kite.",
]


@pytest.fixture(params=["tiny", pytest.param("real", marks=pytest.mark.slow)])
def config(request, tiny):
    if request.param == "real":
        request.getfixturevalue("downloads")
        return preset(preset="warm")
    return tiny.config(preset="warm", text_model=tiny.bart, layers=2)


def started(config):
    tokenizer = load_tokenizer(config.text_model)
    text = tokenizer(TEXTS, padding=True, return_tensors="pt")
    widths = stand_ins.WIDTHS | {"text": config.width}
    model = ConCaps(config, BytePairs(tokenizer, bart=True).tokens, widths, text_states=1).eval()
    warm_start(model.decoder, config)
    encoded = stand_ins.encoded(2)
    encoded.text_mask = text.attention_mask.bool()
    encoded.text_states = TextEncoder(config, CPU)(text.input_ids, encoded.text_mask)
    return model, text, encoded


@torch.no_grad()
def test_untrained_it_gives_barts_logits_and_greedy_text(config):
    model, text, encoded = started(config)
    bart = BartForConditionalGeneration.from_pretrained(config.text_model).eval()
    tokens, memory = model.decoder.tokens, model.remember(encoded)

    inputs = torch.cat([torch.full((2, 1), tokens.end), text.input_ids[:, :20]], 1)
    ours = model.decoder.logits(model.decoder(inputs[:, None], memory)[0][:, 0])
    assert (ours - bart(**text, decoder_input_ids=inputs).logits).abs().max() < 1e-3

    theirs = bart.generate(
        **text,
        decoder_input_ids=torch.tensor([tokens.prompt] * 2),
        num_beams=1,
        forced_bos_token_id=None,  # it is in the prompt
        no_repeat_ngram_size=0,
        suppress_tokens=list(tokens.banned),
        min_new_tokens=1,
        max_new_tokens=config.max_tokens + 1,
        forced_eos_token_id=tokens.end,
    )
    greedy = word_level(model.decoder, memory, beams=1).tokens[:, 0]
    assert greedy.tolist() == theirs[:, 2:].tolist()


def test_the_picture_branches_begin_to_learn_after_one_step(tiny):
    model, _, encoded = started(tiny.config(preset="warm", text_model=tiny.bart, layers=2))
    batch = stand_ins.batch([2], tokens=model.decoder.tokens)
    weights = {name: w for name, w in model.named_parameters() if w.requires_grad}
    optimizer = torch.optim.Adam(weights.values())
    for _ in range(2):
        optimizer.zero_grad()
        model(batch, encoded)["loss"].backward()
        optimizer.step()
    assert "decoder.embedding.weight" not in weights
    assert [n for n, w in weights.items() if not w.grad.any()] == []


def test_a_wrong_shape_or_a_wrong_model_is_named(tiny):
    with pytest.raises(UserError, match="use --layers 2$"):
        started(tiny.config(preset="warm", text_model=tiny.bart, layers=3))
    with pytest.raises(UserError, match="needs a BART.*--text-model"):
        started(tiny.config(preset="warm"))


def test_a_bart_with_no_row_for_its_last_token_starts_too(tiny):
    config = tiny.config(preset="warm", text_model=tiny.bart, layers=2)
    decoder, bart = started(config)[0].decoder, load_bart_decoder(config)
    bart.embed_tokens.weight.data = bart.embed_tokens.weight[:-1]
    copy_decoder(decoder, bart)
    assert torch.equal(decoder.embedding.weight[:-1], bart.embed_tokens.weight)
