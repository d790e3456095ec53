"""ConCaps eq. 1 and §3.5, what it learns from: the text around an image, fakes and batches.

An example is an image, its article and its caption. `support/corpus.py` reads them from disk.
Here, all chance comes from a `Random` that the seed and the batch decide.

Shapes: B images, T tokens.

Departures from the paper:
- "512 words" of context are 512 byte pairs, which is all that RoBERTa can read.
- A fake swaps the entities of four types, for others from the training captions. A caption with
  none gets no fake.
- A window that does not fit in a batch is cut, and its rest opens the next batch.
"""

from bisect import bisect
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count, islice
from random import Random
from typing import NamedTuple

import torch
from torch import Tensor

from support.corpus import Article
from support.entities import Span
from support.sentences import sentences
from support.tensors import pad_rows
from support.vocabulary import Tokens

FAKED_TYPES = ("PERSON", "ORG", "GPE", "DATE")
REACH = 10_000  # characters at each end of a paragraph: more than any context holds

Encode = Callable[[str], list[int]]


class Group(NamedTuple):
    """Pictures of one article, in reading order: all its usable ones, or a window of them."""

    article: int  # its number in the corpus
    positions: tuple[int, ...]  # in `Article.blocks`


class Batch(NamedTuple):
    captions: Tensor  # (B, 2, T): each image's true caption, then its fake
    has_fake: Tensor  # (B,)
    window: Tensor  # (B,) equal for the images of one window
    article: Tensor  # (B,) equal for the images of one article


def centred_text(article: Article, position: int, encode: Encode, limit: int) -> list[int]:
    """ConCaps §4: the title, then the tokens on both sides of the picture's place."""
    title = encode(without_captions(article.title, article))[: limit // 2]
    room = limit - len(title)
    before = (t for p in paragraphs(article, position, -1) for t in reversed(encode("\n" + p)))
    after = (t for p in paragraphs(article, position, +1) for t in encode("\n" + p))
    left, right = list(islice(before, room)), list(islice(after, room))
    left = left[: max(room // 2, room - len(right))]  # a short side gives its share to the other
    return title + left[::-1] + right[: room - len(left)]


def paragraphs(article: Article, position: int, way: int) -> Iterator[str]:
    """The paragraphs on one side of a picture, nearest first."""
    places, split = article.places, bisect(article.places, position)
    side = range(split, len(places)) if way > 0 else reversed(range(split))
    return filter(None, (without_captions(str(article.blocks[places[i]]), article) for i in side))


def without_captions(text: str, article: Article) -> str:
    """The model must not read its answer. A name or a short phrase may stay in a sentence."""
    if len(text) > 2 * REACH:
        text = f"{text[:REACH]} {text[-REACH:]}"
    return article.quotes.removed(text)


def shortened(caption: str, encode: Encode, limit: int) -> str:
    """As many whole sentences as fit, so that the model learns to end at a full stop."""
    parts = sentences(caption)
    while len(parts) > 1 and len(encode(" ".join(parts))) > limit:
        parts.pop()
    return " ".join(parts)


def entity_pool(captions: Iterable[tuple[str, list[Span]]]) -> dict[str, list[str]]:
    """The distinct entities of each type that fakes replace, from texts and their spans."""
    pool = defaultdict(set)
    for caption, entities in captions:
        for start, end, label in entities:
            if label in FAKED_TYPES:
                pool[label].add(caption[start:end])
    return {label: sorted(names) for label, names in pool.items()}


def fake_caption(
    caption: str, entities: list[Span], pool: dict[str, list[str]], rng: Random
) -> str:
    """ConCaps §3.2: put another entity of the same type in the place of each one."""
    for start, end, label in sorted(entities, reverse=True):  # from the end, so that offsets hold
        names = pool.get(label, [])
        # Draw two names: they are distinct, so at least one differs from the true one.
        others = [n for n in rng.sample(names, min(2, len(names))) if n != caption[start:end]]
        if others:
            caption = caption[:start] + others[0] + caption[end:]
    return caption


def windows(group: Group, size: int, first: int = 0) -> list[Group]:
    """Cut an article's pictures into runs of `size` neighbours, after a first run of `first`."""
    starts = range(first - size, len(group.positions), size)
    runs = (group.positions[max(0, start) : start + size] for start in starts)
    return [Group(group.article, run) for run in runs if run]


def window_batches(
    articles: Sequence[Group], window: int, size: int, seed: int
) -> Iterator[list[Group]]:
    """ConCaps §3.5: batches of `size` images, made of random windows of at most W neighbours.

    Each pass over the data uses every image once. The batches never end.
    """
    batch, room = [], size
    for epoch in count():
        rng = Random(f"windows {seed} {epoch}")
        cut = []
        for group in articles:  # the cuts move from pass to pass, so that all neighbours meet
            first = rng.randrange(window) if len(group.positions) > window else 0
            cut += windows(group, window, first)
        rng.shuffle(cut)
        for article, positions in cut:
            while positions:
                taken, positions = positions[:room], positions[room:]
                batch.append(Group(article, taken))
                room -= len(taken)
                if not room:
                    yield batch
                    batch, room = [], size


def make_batch(
    groups: list[Group], true: list[list[int]], fake: list[list[int]], tokens: Tokens
) -> Batch:
    """ConCaps eq. 1, as tensors. A fake that equals its true caption is no fake."""
    rows = [[*tokens.prompt, *caption, tokens.end] for pair in zip(true, fake) for caption in pair]
    sizes = torch.tensor([len(group.positions) for group in groups])
    return Batch(
        captions=pad_rows(rows, tokens.pad).unflatten(0, (-1, 2)),
        has_fake=torch.tensor([a != b for a, b in zip(true, fake)]),
        window=torch.arange(len(groups)).repeat_interleave(sizes),
        article=torch.tensor([group.article for group in groups]).repeat_interleave(sizes),
    )
