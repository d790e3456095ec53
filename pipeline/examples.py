"""The usable pictures of a corpus's split, and the count of those that are not."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from random import Random
from typing import Any

from config import Config
from data import Group
from metrics import MAX_REFERENCE_WORDS, too_long
from pipeline.features import PictureFeatures, Source
from pipeline.formats import Setup
from support import parallel
from support.console import UserError, notice, progress
from support.corpus import Article, Corpus, Picture, image_keys, notice_outside
from support.images import BadImage
from support.rooms import paper_of
from support.sentences import has_words
from support.tally import Tally

LENGTH_SAMPLE = 5000  # images

Record = dict[str, Any]  # what is written for a picture: "generated", and more that explains it
Place = tuple[int, int]  # an article's number in the corpus, and a position in it


@dataclass(frozen=True)
class Example:
    """A picture, and the place in an article whose text goes with it."""

    article: Article
    position: int
    picture: Picture
    folder: Path
    several: tuple[str, ...] = ()  # all the image's texts, if it has more than this picture's

    @property
    def source(self) -> Source:
        return Source(self.picture, self.folder)

    @property
    def number(self) -> int:
        """Among the article's pictures, from 0. Skipped pictures do not shift it."""
        return self.position - bisect(self.article.places, self.position)

    @property
    def id(self) -> str:
        return f"{self.article.id}/{self.number}"

    def references(self, target: str) -> list[str]:
        """The captions or descriptions that a text for this image is scored against."""
        return list(self.several or [getattr(self.picture, target)])


def target_of(config: Config) -> str:
    """Which of a picture's texts the model learns."""
    return config.target or ("description" if paper_of(config.model) == "mssrd" else "caption")


def protocol_of(config: Config) -> str:
    """Captions are scored as ConCaps scores them, whichever model wrote them."""
    is_news = config.target == "caption" or paper_of(config.model) == "concaps"
    return "news" if is_news else "coco"


def examples_of(article: Article, folder: Path) -> list[Example]:
    blocks = enumerate(article.blocks)
    return [Example(article, i, b, folder) for i, b in blocks if isinstance(b, Picture)]


@dataclass(frozen=True)
class Split:
    """Which pictures are used. Their articles stay on disk until `load` reads them.

    An image with several texts has a picture for each, so that training learns from them all.
    """

    corpus: Corpus
    groups: list[Group]
    several: dict[Place, tuple[str, ...]] = field(default_factory=dict)  # such an image's texts
    further: frozenset[Place] = frozenset()  # its pictures after the first

    def load(self, group: Group) -> list[Example]:
        article, folder = self.corpus[group.article], self.corpus.folder
        return [
            Example(article, i, picture, folder, self.several.get((group.article, i), ()))
            for i in sorted(group.positions)
            if isinstance(picture := article.blocks[i], Picture)
        ]

    @cached_property
    def distinct(self) -> "Split":
        """With each image once."""
        kept = (
            Group(number, tuple(i for i in positions if (number, i) not in self.further))
            for number, positions in self.groups
        )
        return Split(self.corpus, [group for group in kept if group.positions], self.several)

    def articles(self, images: int | None = None) -> list[list[Example]]:
        """What is captioned and scored: a `sample` that has each image once."""
        return self.distinct.sample(images)

    def sample(self, images: int | None) -> list[list[Example]]:
        """All the articles, or an even sample of them that has about so many images."""
        total = len(self.groups)
        wanted = min(total, -(-total * images // len(self))) if images and total else total
        return [self.load(self.groups[i * total // wanted]) for i in range(wanted)]

    def share(self) -> "Split":
        """The articles whose features this process caches."""
        return Split(self.corpus, parallel.share(self.groups))

    def __iter__(self) -> Iterator[Example]:
        return (example for group in self.groups for example in self.load(group))

    def __len__(self) -> int:
        return sum(len(group.positions) for group in self.groups)


def select(corpus: Corpus, split: str, features: PictureFeatures, required: bool = True) -> Split:
    """The split's pictures that can be read and that have the text which the model learns."""
    target = target_of(features.config)
    groups, skipped, files = [], Tally(), set()
    texts: dict[str, dict[Place, str]] = defaultdict(dict)  # of each image
    for number, article in enumerate(progress(corpus, desc=f"checking {split}", delay=3)):
        positions, keys = [], image_keys(article)
        for example in examples_of(article, corpus.folder):
            picture, text = example.picture, getattr(example.picture, target)
            if (picture.split or article.split) != split:
                continue
            if not has_words(text):
                skipped[f"no {target}"] += 1
            elif split != "train" and too_long(text, MAX_REFERENCE_WORDS):
                skipped[f"{target} too long to score"] += 1
            elif reason := fault(example.source, features):
                skipped[reason] += 1
            else:
                positions.append(example.position)
                texts[keys[example.position]][number, example.position] = text
                files |= {picture.path, picture.features}
        if positions:
            groups.append(Group(number, tuple(positions)))

    reasons = ", ".join(skipped.lines("{count:,} {reason}"))
    if required and not groups:
        if not skipped:
            raise UserError(
                f'{corpus.folder} has no picture in the {split} split; add articles with "split": '
                f'"{split}"' + ("" if split == "train" else ", or choose another --split")
            )
        cure = "check the image paths, which start from that folder"
        if list(skipped) == [f"no {target}"]:
            cure = "ConCaps learns captions and MSSRD descriptions, so check --model"
        raise UserError(f"{corpus.folder} has no usable {split} picture ({reasons}); {cure}")
    if skipped:
        notice(f"Skipped {skipped.total():,} {split} picture(s): {reasons}.")
    paths = (corpus.folder / name for name in sorted(files))
    notice_outside(paths, corpus.folder, "are read, and a report embeds the pictures")

    several: dict[Place, tuple[str, ...]] = {}
    for own in (own for own in texts.values() if len(own) > 1):
        several |= dict.fromkeys(own, tuple(own.values()))
    further = frozenset(place for own in texts.values() for place in list(own)[1:])
    return Split(corpus, groups, several, further)


def fill_together(inputs: Any, train: Split, val: list[list[Example]]) -> None:
    """The processes of a machine fill its cache between them, and wait for each other."""
    inputs.fill(train.share(), *parallel.share(val))
    inputs.pictures.live = parallel.anywhere(inputs.pictures.live)


def setup_for(
    config: Config,
    train: Split,
    synthetic: bool,
    length: Callable[[Example], int],
    **learned: Any,
) -> Setup:
    """Where a run's data is, and what was `learned` from it. `length` counts a target's tokens."""
    if config.short_share:
        lengths = sorted(map(length, chain(*train.sample(LENGTH_SAMPLE))))
        learned["shortest"] = lengths[int(config.short_share * len(lengths))]
    return Setup(str(train.corpus.folder.resolve()), train.corpus.fingerprint, synthetic, **learned)


def with_shortest(config: Config, setup: Setup) -> Config:
    return replace(config, min_tokens=config.min_tokens or setup.shortest)


def fault(source: Source, features: PictureFeatures) -> str:
    """Why a picture can't be used, or nothing. MSSRD needs no file where regions come with it."""
    try:
        if "regions" not in source.brought or paper_of(features.config.model) != "mssrd":
            features.digest(source)
    except BadImage as reason:
        return str(reason)
    return ""


@contextmanager
def still_usable(examples: list[Example], features: PictureFeatures) -> Iterator[None]:
    """A run takes days, and a picture that was checked at its start can be gone by now."""
    try:
        yield
    except BadImage as reason:
        lost = next((e for e in examples if fault(e.source, features)), examples[0])
        raise UserError(
            f"{lost.source.file} can no longer be used ({reason}); restore it, and add --resume"
        ) from reason


def shuffled(articles: list[list[Example]], what: str) -> list[list[Example]]:
    """Deal the `pictures`, or the `texts`, to other examples: a control for what each adds."""
    examples = [example for article in articles for example in article]
    order = Random(0).sample(range(len(examples)), len(examples))
    for mine, other in zip(order, [examples[i] for i in order[1:] + order[:1]]):
        if what == "pictures":
            examples[mine] = replace(examples[mine], picture=other.picture)
        else:
            examples[mine] = replace(other, picture=examples[mine].picture)
    dealt = iter(examples)
    return [[next(dealt) for _ in article] for article in articles]
