"""What ConCaps reads for a picture: its text, its patches, its faces and its objects."""

from functools import lru_cache, partial
from itertools import chain, islice, zip_longest
from typing import NamedTuple

import torch
from torch import Tensor

import data
from config import Config
from encoders import Encoded
from pipeline.examples import Example, Split
from pipeline.features import PictureFeatures
from pipeline.text_features import TextFeatures
from support.cache import Cache
from support.console import progress
from support.corpus import Article
from support.device import moved
from support.pretrained import load_tokenizer
from support.tensors import Context
from support.vocabulary import pieces

PARTS = ("image", "faces", "objects")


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

    def text(self, example: Example) -> tuple[int, ...]:
        """The byte pairs that the text encoder reads for this picture."""
        tokens = self.around(example, self.config.text_tokens - 2)
        return self.tokenizer.bos_token_id, *tokens, self.tokenizer.eos_token_id

    def around(self, example: Example, limit: int) -> list[int]:
        choose = data.centred_text if self.config.context == "centred" else nearest_text
        return choose(example.article, example.position, self.pieces, limit)

    def fill(self, *sets: Split | list[Example]) -> None:
        """Put all that these examples need into the cache."""
        self.pictures.fill(PARTS, (example.source for example in chain(*sets)))
        total = sum(map(len, sets))
        examples = progress(chain(*sets), total=total, desc="contexts", delay=3, leave=False)
        self.texts.fill(map(self.text, examples))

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


def nearest_text(article: Article, position: int, encode: data.Encode, limit: int) -> list[int]:
    """--context nearest: the paragraph before the picture, the title, then the others outwards.

    BART tends to copy the start of its input, so that is where the likeliest source belongs.
    """
    before, after = (data.paragraphs(article, position, way) for way in (-1, +1))
    first = [next(before, ""), data.without_captions(article.title, article)]
    parts = filter(None, chain(first, chain.from_iterable(zip_longest(after, before))))
    tokens = (t for i, part in enumerate(parts) for t in encode(" " + part if i else part))
    return list(islice(tokens, limit))
