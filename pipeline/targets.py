"""What ConCaps learns to write and to tell apart: each true caption, and its fake."""

from collections.abc import Iterable, Iterator
from itertools import islice
from random import Random

import data
from coherence import reads_fakes
from config import Config
from pipeline.examples import Example, Split
from pipeline.inputs import Inputs
from support.console import notice, progress
from support.entities import Span, Tagger, load_tagger
from support.vocabulary import BytePairs


def tagger_for(config: Config) -> Tagger:
    return load_tagger(
        config.ner, "en_core_web_lg" if config.preset == "paper" else "en_core_web_sm"
    )


def near_miss(caption: str, entities: list[Span], pool: dict[str, list[str]], rng: Random) -> str:
    """The caption with just one entity changed: a harder test of a head than the paper's fake."""
    swappable = [e for e in entities if set(pool.get(e.label, [])) - {caption[e.start : e.end]}]
    return data.fake_caption(caption, rng.sample(swappable, min(1, len(swappable))), pool, rng)


class Targets:
    """The captions to learn, with their entities and fakes."""

    def __init__(self, inputs: Inputs, train: Split, tagger: Tagger | None = None) -> None:
        self.inputs, self.config = inputs, inputs.config
        self.tagger = tagger or (tagger_for(self.config) if reads_fakes(self.config) else None)
        self.pool = self.names(train) if self.tagger else {}
        if self.tagger and not any(len(names) > 1 for names in self.pool.values()):
            notice(
                "Warning: the captions have too few entities for fakes; their losses will stay 0."
            )

    def names(self, train: Split) -> dict[str, list[str]]:
        """Every entity that a training fake can have."""
        return data.entity_pool(self.tagged(progress(train, desc="entities", delay=3)))

    def caption(self, example: Example) -> str:
        return data.shortened(example.picture.caption, self.inputs.pieces, self.config.max_tokens)

    def tagged(self, examples: Iterable[Example]) -> Iterator[tuple[str, list[Span]]]:
        return self.with_entities(map(self.caption, examples))

    def with_entities(self, texts: Iterator[str]) -> Iterator[tuple[str, list[Span]]]:
        while chunk := list(islice(texts, 500)):
            none: list[list[Span]] = [[] for _ in chunk]
            found = self.tagger.entities(chunk, self.inputs.cache) if self.tagger else none
            yield from zip(chunk, found)

    def fakes(self, examples: list[Example], rng: Random) -> Iterator[tuple[str, str]]:
        """Each example's caption, and its fake."""
        for caption, entities in self.tagged(examples):
            yield caption, data.fake_caption(caption, entities, self.pool, rng)

    def batch(
        self,
        groups: list[data.Group],
        examples: list[Example],
        vocabulary: BytePairs,
        rng: Random,
    ) -> data.Batch:
        limit = self.config.max_tokens
        sides = zip(*self.fakes(examples, rng))
        true, fake = ([vocabulary.encode(text)[:limit] for text in side] for side in sides)
        return data.make_batch(groups, true, fake, vocabulary.tokens)
