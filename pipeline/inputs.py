"""What ConCaps reads for a picture: its text, its patches, its faces and its objects."""

from collections import deque
from functools import lru_cache, partial
from itertools import chain
from typing import NamedTuple

import torch
from torch import Tensor

import data
from beyond.matching import Matcher
from encoders import Context, Encoded
from pipeline.examples import (
    Example,
    Split,
)
from pipeline.features import PictureFeatures, TextFeatures
from pipeline.keywords import Evidence, word_states
from support.cache import Cache
from support.console import progress
from support.device import moved
from support.presets import Config
from support.pretrained import load_tokenizer
from support.vocabulary import pieces

PARTS = ("image", "faces", "objects")
READ = 320  # tokens whose states are evidence of the keywords


class Read(NamedTuple):
    """A batch's inputs, as far as the disk and the CPU can take them."""

    texts: Context
    text_of: Tensor
    image: Context
    faces: Context
    objects: Context


class Inputs:
    """From examples to what the frozen encoders make of them."""

    def __init__(self, config: Config, device: torch.device) -> None:
        self.config, self.device, self.cache = config, device, Cache()
        self.tokenizer = load_tokenizer(config.text_model)
        self.pieces = lru_cache(10_000)(partial(pieces, self.tokenizer))
        self.pictures = PictureFeatures(config, device, self.cache)
        self.texts = TextFeatures(config, device, self.cache, self.tokenizer.pad_token_id)
        self.matcher = Matcher(self.pictures)

    def text(self, example: Example) -> tuple[int, ...]:
        context, limit = self.config.context, self.config.text_tokens - 2
        if context == "matched":
            tokens = self.pieces(self.matcher.text(example))[:limit]
        else:
            around = data.centred_text if context == "centred" else data.nearest_text
            tokens = around(example.article, example.position, self.pieces, limit)
        return self.tokenizer.bos_token_id, *tokens, self.tokenizer.eos_token_id

    def nearby(self, example: Example) -> list[int]:
        """The text; or all the sentences that a matched one was chosen from."""
        if self.config.context != "matched":
            return list(self.text(example)[1:-1])
        title = data.without_captions(example.article.title, example.article)
        return self.pieces(" ".join(["", title, *self.matcher.ranked(example)]).rstrip())

    def evidence(self, example: Example) -> Evidence:
        """For the keywords. The text encoder reads further than it does for the decoder."""
        limit = min(READ, self.texts.encoder.model.config.max_position_embeddings - 4)
        spelled = self.matcher.text(example).split()[:limit]
        split = [self.pieces(f" {word}") for word in spelled]
        tokens = [*chain(*split)][:limit]
        marked = self.tokenizer.bos_token_id, *tokens, self.tokenizer.eos_token_id
        states = self.texts.get([marked])[0][-1][0, 1:-1].float().cpu()
        owners = [word for word, own in zip(spelled, split) for _ in own]
        return self.matcher.evidence(example, word_states(owners, states))

    def fill(self, *sets: Split | list[Example]) -> None:
        self.pictures.fill(PARTS, (example.source for example in chain(*sets)))
        total = sum(map(len, sets))
        examples = progress(chain(*sets), total=total, desc="contexts", delay=3, leave=False)
        texts = map(self.text, examples)
        self.texts.fill(texts)
        if self.config.context == "matched":  # even if no text is cached: workers can't use a GPU
            deque(texts, maxlen=0)

    def encode(self, examples: list[Example]) -> Encoded:
        return self.finish(self.read(examples))

    def read(self, examples: list[Example]) -> Read:
        numbers: dict[tuple[int, ...], int] = {}  # equal texts are encoded once
        text_of = [numbers.setdefault(self.text(example), len(numbers)) for example in examples]
        sources = [example.source for example in examples]
        parts = (self.pictures.read(part, sources) for part in PARTS)
        return Read(self.texts.read(list(numbers)), torch.tensor(text_of), *parts)

    def finish(self, read: Read) -> Encoded:
        parts = [self.pictures.finish(getattr(read, part)) for part in PARTS]
        return Encoded(*self.texts.finish(read.texts), moved(read.text_of, self.device), *parts)


def widths(encoded: Encoded) -> dict[str, int]:
    parts = {part: getattr(encoded, part).features.shape[-1] for part in PARTS}
    return {"text": encoded.text_states[0].shape[-1], **parts}
