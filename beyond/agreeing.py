"""Two shortcuts to captions that agree: heads that read the words, and fakes that nearly fit.

The paper's small λ are slow to teach the end state to remember a name, and its fakes are far from
the mistake that beam search makes, which is another name of the same article.

Worth: docs/results.md has a row for the two together.

Shapes: B images, N captions of each, T tokens, D width.
"""

from collections.abc import Iterator
from random import Random

import torch
import torch.nn.functional as F
from torch import Tensor

import data
from decoder import Decoder, Memory, Past
from pipeline.examples import Example, Split
from pipeline.targets import Targets, near_miss
from support.console import notice, progress


class WordsAdded(Decoder):
    """--add-words: the state at </s>, which only the heads read, gains Σ_t word_t / √T."""

    def forward(
        self, tokens: Tensor, memory: Memory, past: Past | None = None, start: int = 0
    ) -> tuple[Tensor, Past]:
        states, present = super().forward(tokens, memory, past, start)  # (B, N, T, D)
        ends = (tokens == self.tokens.end)[..., None]
        real = ~ends & ~torch.isin(tokens, self.banned)[..., None]
        words = F.pad(self.norm(self.embedding(tokens)), (0, 1), value=1) * real  # a 1 to count by
        sums = words.cumsum(2) + (past[-1] if past else 0)
        added = sums[..., :-1] / sums[..., -1:].clamp(min=1).sqrt()
        return states + ends * added, [*present, sums[:, :, -1:]]


class NearMisses(Targets):
    """--fakes article: a fake has one entity changed, for another of its own article."""

    from_captions = False

    def names(self, train: Split) -> dict[str, list[str]]:
        groups = progress(train.groups, desc="entities", delay=3)
        texts = (text for group in groups for text in train.corpus[group.article].paragraphs)
        if pool := data.entity_pool(self.with_entities(texts)):
            return pool
        notice("The articles name nobody, so the fakes take their names from the captions.")
        self.from_captions = True
        return super().names(train)

    def fakes(self, examples: list[Example], rng: Random) -> Iterator[tuple[str, str]]:
        if self.from_captions:
            yield from super().fakes(examples, rng)
            return
        for example, (caption, entities) in zip(examples, self.tagged(examples)):
            pool = data.entity_pool(self.with_entities(iter(example.article.paragraphs)))
            yield caption, near_miss(caption, entities, pool, rng)
