"""The frozen text encoder, behind the disk cache."""

from array import array
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from functools import cached_property

import torch
from safetensors.torch import load
from torch import Tensor

from config import Config
from encoders import TextEncoder
from pipeline.caching import fill, pack, padded
from support.cache import Cache, key, model_identity
from support.device import CPU, autocast, cast_for_amp, half_precision, in_fp32, moved
from support.tensors import Context, pad_rows


class TextFeatures:
    """The text encoder's states: from the cache, or computed anew where they are too large."""

    def __init__(self, config: Config, device: torch.device, cache: Cache, pad: int) -> None:
        self.config, self.device, self.cache, self.pad = config, device, cache, pad
        self.amp = config.cpu_amp and config.amp_all
        self.maker = model_identity(config.text_model), config.mix_layers, *["amp"] * self.amp
        # Under AMP its norms would stay in fp32, and every layer would cast their states back.
        self.in_bf16 = not config.cache_text and half_precision(device) == torch.bfloat16

    @cached_property
    def encoder(self) -> TextEncoder:
        encoder = TextEncoder(self.config, self.device)
        if self.in_bf16:
            encoder.model.bfloat16()
        elif self.amp or not self.config.cache_text:
            cast_for_amp(encoder.model, self.device, self.amp)
        return encoder

    def key(self, text: Sequence[int]) -> bytes:
        return key("text", self.maker, tuple(text))

    def fill(self, texts: Iterable[tuple[int, ...]]) -> None:
        if self.config.cache_text:
            new = (text for text in texts if self.key(text) not in self.cache)
            compact = dict.fromkeys(array("i", text).tobytes() for text in new)
            fill(self.cache, "texts", list(compact), lambda c: self.get([array("i", t) for t in c]))

    def get(self, texts: Sequence[Sequence[int]]) -> tuple[list[Tensor], Tensor]:
        """A (U, S, D) for each layer, and the (U, S) mask."""
        return self.finish(self.read(texts))

    def read(self, texts: Sequence[Sequence[int]]) -> Context:
        """On the CPU, as a worker can make them: the cached states, or else the tokens."""
        if not self.config.cache_text:
            return self._tokens(texts)
        stored = self.cache.fetch([self.key(text) for text in texts], texts, self._pack)
        return padded([load(value)["features"] for value in stored], CPU)

    def finish(self, read: Context) -> tuple[list[Tensor], Tensor]:
        values, mask = moved(read, self.device)
        if self.config.cache_text:
            return list(values.unbind(2)), mask
        with in_fp32(self.device) if self.in_bf16 else autocast(self.device, self.amp):
            return self.encoder(values, mask), mask

    def _tokens(self, texts: Sequence[Sequence[int]]) -> Context:
        tokens = pad_rows(map(list, texts), self.pad)
        return Context(tokens, tokens != self.pad)

    def _pack(self, texts: list[Sequence[int]]) -> list[bytes]:
        with autocast(self.device, True) if self.amp else nullcontext():
            states = torch.stack(self.encoder(*self._tokens(texts)), 2)  # (U, S, layers, D)
        return [pack(state[: len(text)]) for state, text in zip(states, texts)]
