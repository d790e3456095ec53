"""--compile: a model's steps as whole graphs, and their inputs padded to a few shapes."""

from collections.abc import Callable
from dataclasses import replace
from importlib.util import find_spec
from math import ceil
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from coherence import ConCaps
from data import Batch
from encoders import Context, Encoded
from mssrd import ReDecoder, State, TopDown
from support import parallel
from support.console import notice
from support.graphs import compiled
from support.presets import Config

BUCKETS = 4  # lengths that a caption, or a text, is padded to
REGIONS = 16  # MSSRD's are padded to a multiple of this
WORDS = 8  # of TopDown's loop, in one graph


def compile_model(model: nn.Module, config: Config, wanted: bool | None = None) -> None:
    """Change a paper's model in place, if that is `wanted`; by default, if it pays."""
    device = next(model.parameters()).device
    a_paper = config.model in ("concaps", "mssrd") and not config.compare_words
    if not a_paper or not (pays(config, device) if wanted is None else wanted):
        return
    notice("Compiling, so the first steps are slow; --no-compile does without.")
    if isinstance(model, ConCaps):
        # A CUDA graph overwrites its last gradients, so none may be added up or sent from there.
        alone = config.accumulate == parallel.size() == 1
        compile_concaps(model, config, replayed=device.type == "cuda" and alone)
    else:
        compile_mssrd(model)


def pays(config: Config, device: torch.device) -> bool:
    """Compiling takes minutes, which only a long run on a GPU wins back."""
    if config.preset != "paper" or device.type != "cuda" or not find_spec("triton"):
        return False
    return torch.cuda.get_device_capability(device) >= (8, 0)  # Triton's least


def compile_concaps(model: Any, config: Config, replayed: bool) -> None:
    forward, remember = compiled(model.forward, replayed, dynamic=False), model.remember
    longest, pad = model.decoder.positions.num_embeddings, model.decoder.tokens.pad

    def padded_forward(batch: Batch, encoded: Encoded) -> dict[str, Tensor]:
        length = batch.captions.shape[2]
        captions = F.pad(batch.captions, (0, bucket(length, longest) - length), value=pad)
        return forward(batch._replace(captions=captions), padded(encoded, config))

    model.forward, model.remember = padded_forward, lambda each: remember(padded(each, config))
    model.compiled = model.decoder.compiled = True


def compile_mssrd(model: Any) -> None:
    """Other first stages run as they are, as their states may change shape."""
    begin = model.begin

    def padded_begin(regions: Context, earlier: list[Tensor]) -> Any:
        if type(regions) is Context:
            regions = lengthened(regions, REGIONS * ceil(regions.mask.shape[1] / REGIONS))
        return begin(regions, earlier)

    model.begin, model.compiled = padded_begin, True
    decoder: Any
    for decoder in model.children():
        decoder.compiled = type(decoder) is TopDown or isinstance(decoder, ReDecoder)
        if type(decoder) is TopDown:
            vars(decoder)["forward"] = in_runs(decoder.forward)


def in_runs(forward: Callable) -> Callable:
    """A loop over words is unrolled as it is compiled, so one short graph is used many times."""
    graph = compiled(forward)

    def run(words: Tensor, state: State) -> tuple[Tensor, State]:
        parts = []
        for part in words.split(WORDS, 1):
            logits, state = (graph if part.shape[1] == WORDS else forward)(part.contiguous(), state)
            parts.append(logits)
        return torch.cat(parts, 1), state

    return run


def bucket(length: int, longest: int) -> int:
    step = ceil(longest / BUCKETS)
    return max(length, min(longest, step * ceil(length / step)))


def padded(encoded: Encoded, config: Config) -> Encoded:
    """With as many texts as images, and all the faces and objects that an image can have."""
    texts, length = encoded.text_mask.shape
    more = (0, bucket(length, config.text_tokens) - length, 0, len(encoded.text_of) - texts)
    states = [F.pad(each, (0, 0, *more)) if any(more) else each for each in encoded.text_states]
    return replace(
        encoded,
        text_states=[each.contiguous() for each in states],
        text_mask=F.pad(encoded.text_mask, more),
        faces=lengthened(encoded.faces, config.max_faces),
        objects=lengthened(encoded.objects, config.max_objects),
    )


def lengthened(context: Context, items: int) -> Context:
    more = (0, max(0, items - context.mask.shape[1]))
    return Context(F.pad(context.features, (0, 0, *more)), F.pad(context.mask, more))
