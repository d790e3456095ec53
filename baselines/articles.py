"""The article, for the compared systems that read it: its sentences, and their entities."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any

import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from baselines.common import Reader, Sentences
from config import Config
from pipeline.examples import Example
from pipeline.inputs import nearest_text
from pipeline.targets import tagger_for
from support.cache import Cache
from support.corpus import Article
from support.entities import Span
from support.sentences import sentences

NEAREST = 55  # sentences
REMEMBERED = 4096  # pictures


class Articles:
    def __init__(self, config: Config, cache: Cache) -> None:
        self.tagger, self.cache = tagger_for(config), cache
        self.nearest = lru_cache(REMEMBERED)(nearest)
        self.read = lru_cache(REMEMBERED)(lambda model, article: model.read(article))

    def tag(self, texts: Sequence[str]) -> list[list[Span]]:
        return self.tagger.entities(texts, self.cache)

    def of(self, example: Example) -> Sentences:
        return self.nearest(example.article, example.position)

    def targets(self, kind: type[Reader], captions: Iterator[str]) -> Iterator[str]:
        while chunk := list(islice(captions, 500)):
            yield from kind.targets(chunk, self.tag)

    def text(self, model: Reader, examples: Iterable[Example]) -> Tensor:
        """`Story.text`."""
        tables = [self.read(model, self.of(example)) for example in examples]
        length = max(table.shape[1] for table in tables)
        return pad_sequence([F.pad(t, (0, length - t.shape[1])) for t in tables], batch_first=True)


def nearest(article: Article, position: int) -> Sentences:
    """In the order of `nearest_text`, which also leaves out any caption that is quoted."""
    split: Any = sentences
    return tuple(map(str, nearest_text(article, position, split, NEAREST)))
