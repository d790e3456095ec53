"""The bench's pairs: our code beside another way to the same answer, with random weights."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from pipeline.compiling import compile_model
from support.products import has_onednn
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

import data
from beam import choose, word_level
from beyond.warm_start import copy_decoder
from coherence import ConCaps
from config import preset
from decoder import Decoder
from encoders import Context, Encoded
from mssrd import MSSRD, masked_softmax, masked_sum
from support import graphs
from support.device import autocast, half_precision, moved
from support.vocabulary import Tokens, Words

BYTE_PAIRS = Tokens(size=50_265, prompt=(0,), end=2, pad=1, banned=(0, 1, 3))
WIDTHS = {"text": 1024, "image": 2048, "faces": 512, "objects": 2048}
ONEDNN_FLOPS = (  # of support/products.py's product, which PyTorch's counter does not know
    {torch.ops.mkldnn._linear_pointwise: lambda x, weight, *_, **__: 2 * x.numel() * weight[0]}
    if has_onednn()
    else {}
)


class Size(NamedTuple):
    batch: int = 15
    text: int = 512
    image: int = 49
    faces: int = 4
    objects: int = 16
    caption: int = 25
    vocabulary: int = BYTE_PAIRS.size
    paragraph: int = 175
    words: int = 5000
    matrix: int = 4096
    settings: dict[str, Any] = {}  # in place of the presets' own


class Race(NamedTuple):
    """`ratio` turns the two sides' seconds into the figure; `same` compares their answers."""

    ours: Callable[[], Any]
    other: Callable[[], Any]
    same: Callable[[Any, Any], bool]
    ratio: Callable[[float, float], float] = lambda ours, other: other / ours


def context(size: Size, items: int, width: int, device: torch.device) -> Context:
    features = torch.randn(size.batch, items, width, device=device)
    return Context(features, torch.ones(size.batch, items, dtype=torch.bool, device=device))


def against_transformers(
    size: Size, device: torch.device, beams: int, compiled: bool = False, at_best: bool = False
) -> Race:
    """BART-base's decoder in both, in fp32, from the encoder's output to captions of one length.

    `at_best`, theirs has a static cache, and is compiled.
    """
    from transformers import BartConfig, BartForConditionalGeneration
    from transformers.modeling_outputs import BaseModelOutput

    config = preset(preset="warm", max_tokens=size.caption, **size.settings)
    tokens = BYTE_PAIRS._replace(size=size.vocabulary, prompt=(2, 0))
    shape = BartConfig(
        vocab_size=tokens.size,
        d_model=config.width,
        encoder_layers=0,
        encoder_attention_heads=config.heads,
        decoder_layers=config.layers,
        decoder_attention_heads=config.heads,
        decoder_ffn_dim=config.feed_forward,
        init_std=1.5 / math.sqrt(config.width),  # with BART's own, one word would repeat for ever
    )
    bart: Any = BartForConditionalGeneration(shape)
    decoder = Decoder(config, tokens, {"text": config.width})
    copy_decoder(decoder, bart.get_decoder())
    for model in (bart, decoder):
        model.to(device).eval()
    text = context(size, size.text, config.width, device)
    vars(decoder)["compiled"] = compiled
    if at_best:
        bart.generation_config.cache_implementation = "static"
        bart.generation_config.disable_compile = True  # its own covers only greedy search on a GPU
        plain, graph = bart.forward, graphs.compiled(bart.forward, device.type == "cuda", False)

        @wraps(plain)
        def forward(**inputs: Any) -> Any:  # the prompt sets the cache up, which no graph can
            return (graph if inputs["decoder_input_ids"].shape[1] == 1 else plain)(**inputs)

        bart.forward = forward

    @torch.no_grad()
    def ours() -> Tensor:
        memory = decoder.remember({"text": text})
        return word_level(decoder, memory, beams, min_tokens=size.caption).tokens[:, 0]

    def other() -> Tensor:
        encoded: Any = text.features
        return bart.generate(
            encoder_outputs=BaseModelOutput(encoded),
            attention_mask=text.mask.long(),
            decoder_input_ids=torch.tensor([tokens.prompt] * size.batch, device=device),
            num_beams=beams,
            suppress_tokens=list(tokens.banned),
            min_new_tokens=size.caption,
            max_new_tokens=size.caption + 1,
            forced_eos_token_id=tokens.end,
        )[:, 2:]

    # transformers gives a forced end token for free, and we count its log-probability. So our
    # final beams are ranked again without it, and then the best must be theirs.
    def same(timed: Tensor, theirs: Tensor) -> bool:
        with torch.no_grad():
            memory = decoder.remember({"text": text})
        found = word_level(decoder, memory, beams, min_tokens=size.caption)
        ends = decoder.logits(before_end(decoder, memory, found.tokens)).log_softmax(-1)[..., 2]
        best = (found.scores * (size.caption + 1) - ends).argmax(1)
        as_theirs = found.tokens[torch.arange(size.batch), best]
        return torch.equal(timed, found.tokens[:, 0]) and torch.equal(as_theirs, theirs)

    return Race(ours, other, same)


@torch.no_grad()
def before_end(decoder: Decoder, memory: Any, captions: Tensor) -> Tensor:
    prompt = torch.tensor(decoder.tokens.prompt, device=captions.device)
    read = torch.cat([prompt.expand(*captions.shape[:2], -1), captions[..., :-1]], 2)
    return decoder(read, memory)[0][:, :, -1]


def paper_model(size: Size, device: torch.device) -> tuple[ConCaps, Encoded, Any]:
    """Every image has a text of its own, as in long articles."""
    config = preset(preset="paper", max_tokens=size.caption, **size.settings)
    model = ConCaps(config, BYTE_PAIRS._replace(size=size.vocabulary), WIDTHS, text_states=1)
    text, *parts = (context(size, getattr(size, k), width, device) for k, width in WIDTHS.items())
    text_of = torch.arange(size.batch, device=device)
    return model.to(device), Encoded([text.features], text.mask, text_of, *parts), config


def two_level_against_beam(size: Size, device: torch.device, compiled: bool = False) -> Race:
    model, encoded, config = paper_model(size, device)
    compile_model(model, config, compiled)
    with torch.no_grad(), autocast(device):
        memory = model.eval().remember(encoded)
    windows = [config.window] * (size.batch // config.window)

    def beam() -> Any:
        with autocast(device):
            return word_level(model.decoder, memory, config.beam, min_tokens=size.caption)

    def two_level() -> Any:
        found = beam()
        with autocast(device):
            return found, choose(model, found, windows, config)

    def same(ours: Any, plain: Any) -> bool:
        """The same candidates, and without the coherence scores, the same choices."""
        blind = replace(config, vertical_weight=0, horizontal_weight=0)
        with autocast(device):
            chosen = ours[0].scores.gather(1, choose(model, ours[0], windows, blind)[:, None])
        return torch.equal(ours[0].tokens, plain.tokens) and torch.allclose(
            chosen, plain.scores[:, :1]
        )

    return Race(two_level, beam, same, lambda ours, other: ours / other)


def training_against_matmul(size: Size, device: torch.device, compiled: bool = False) -> Race:
    model, encoded, config = paper_model(size, device)
    encoded.text_states[0].requires_grad_()  # the layer mix needs this gradient
    true, fake = torch.randint(4, size.vocabulary, (2, size.batch, size.caption)).tolist()
    groups = [data.Group(n, (0, 1, 2)) for n in range(size.batch // config.window)]
    batch = moved(data.make_batch(groups, true, fake, model.decoder.tokens), device)
    a, b = torch.randn(2, size.matrix, size.matrix, device=device)
    a, b = (x.to(half_precision(device) or x.dtype) for x in (a, b))

    def step() -> dict[str, Tensor]:
        model.zero_grad()
        encoded.text_states[0].grad = None
        with autocast(device):
            terms = model(batch, encoded)
        terms["loss"].backward()
        return terms

    with FlopCounterMode(display=False, custom_mapping=ONEDNN_FLOPS) as counter:
        step()
    compile_model(model, config, compiled)
    share = counter.get_total_flops() / (2 * size.matrix**3)

    def sound(terms: dict[str, Tensor], product: Tensor) -> bool:
        """The two answer different questions, so each is checked alone."""
        at_chance = abs(terms["generation"].item() - math.log(size.vocabulary)) < 2
        exact = a[0].cpu().double() @ b.cpu().double()
        return at_chance and bool((product[0].cpu() - exact).norm() < 0.02 * exact.norm())

    return Race(step, lambda: a @ b, sound, lambda ours, other: share * other / ours)


def paragraph_against_stepwise(size: Size, device: torch.device, compiled: bool = False) -> Race:
    """The other side also projects the regions once. Dropout is off, so that they can agree."""
    config = preset("mssrd", "paper", stages=0, **size.settings)
    tokens = Words(list(map(str, range(size.words)))).tokens
    model = MSSRD(config, tokens, WIDTHS["objects"]).to(device).eval()
    regions = context(size, size.objects + size.image, WIDTHS["objects"], device)
    reference = torch.randint(4, tokens.size, (size.batch, size.paragraph), device=device)
    compile_model(model, config, compiled)

    def word_by_word() -> Tensor:
        first, losses = model.first, []
        scene, keys, values, mask, h1, c1, h2, c2 = first.start(model.centred(regions))
        for word, target in zip(model.inputs(reference).T, reference.T):
            read = torch.cat([h2, scene, first.embedding(word)], 1)
            h1, c1 = first.attention_lstm(read, (h1, c1))
            scores = first.score(torch.tanh(keys + first.query(h1)[:, None])).squeeze(2)
            seen = masked_sum(values, masked_softmax(scores, mask, 1))
            h2, c2 = first.language_lstm(torch.cat([seen, h1], 1), (h2, c2))
            losses.append(F.cross_entropy(first.output(h2).float(), target))
        return torch.stack(losses).mean()

    def step(loss_of: Callable[[], Tensor]) -> Tensor:
        model.zero_grad()
        with autocast(device):
            loss = loss_of()
        loss.backward()
        gradients = [w.grad.flatten() for w in model.parameters() if w.grad is not None]
        return torch.cat(gradients)

    tolerance = 1e-3 if device.type == "cpu" else 0.1
    return Race(
        lambda: step(lambda: model.cross_entropy(regions, reference, 1)["loss"]),
        lambda: step(word_by_word),
        lambda ours, other: bool((ours - other).norm() < tolerance * other.norm()),
    )
