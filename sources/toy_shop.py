"""The toy shop: a synthetic corpus in which a sum of the regions is not enough.

A picture has five to seven trays. Each holds three toys of one kind, and a stray. The paragraph
names the kinds that have a tray. Three strays of a kind add up to much the same as a tray of it,
so a writer must look at the trays one by one, as MSSRD's gates do.
"""

import re
from collections import Counter
from functools import cache
from itertools import count, product
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

from PIL import Image, ImageDraw

from sources import toy
from sources.toy_pictures import COLOURS, FINE, SIZE, Pen, strokes
from support.console import notice, progress
from support.corpus import Article, Box, Corpus, Picture
from support.corpus_writer import CorpusWriter, write_corpus
from support.rooms import paper_of

SHOP = Path("corpora/toy-shop")
ARTICLES = 2600
ANY_SHOP = f"{toy.ID_PREFIX}shop-"  # how ids begin, also in an earlier release's shop of sums
ID_PREFIX = f"{ANY_SHOP}strays-"

TOYS = {
    "ball": "bounce",
    "bicycle": "roll",
    "drum": "rattle",
    "flag": "flutter",
    "house": "stand",
    "kite": "fly",
    "suitcase": "open",
    "tent": "fold",
    "tree": "sway",
    "umbrella": "twirl",
}
KIND_OF = {word: kind for kind, verb in TOYS.items() for word in (f"{kind}s", verb)}
STRAY_KINDS = 2  # in a picture; they have no tray
PLACES = tuple(product((-24, 24), repeat=2))  # of a tray's toys, in pixels from its middle
WALLS = ("#8c6c50", "#5c7080", "#70805c", "#806478")
SHELF, CELL, TRAY, TOY_SIDE = 288, 96, 90, 32  # pixels a side


class Tray(NamedTuple):
    toy: str
    stray: str


def build(writer: CorpusWriter, articles: int = ARTICLES, seed: int = 0) -> None:
    for number in progress(range(articles), desc="toy shop pictures"):
        rng = Random(f"toy shop {seed} {number}")
        trays, path = stock(rng), f"images/{number:04d}.jpg"
        image, boxes = paint(trays, rng)
        image.save(writer.place(path), quality=92)
        picture = Picture(path, description=describe(trays), faces=(), objects=boxes)
        split = "val" if number % 13 == 1 else "test" if number % 13 in (2, 7) else "train"
        writer.add(Article(f"{ID_PREFIX}{number:04d}", split, "", (picture,)))


def stock(rng: Random) -> list[Tray]:
    """In the order of the alphabet, as the paragraph and the boxes will be."""
    drawn = rng.sample(sorted(TOYS), STRAY_KINDS + rng.randint(5, 7))
    return [Tray(each, rng.choice(drawn[:STRAY_KINDS])) for each in sorted(drawn[STRAY_KINDS:])]


def paint(trays: list[Tray], rng: Random) -> tuple[Image.Image, tuple[Box, ...]]:
    """The picture, with the box of each tray. Colours and places are by chance."""
    image, boxes = Image.new("RGB", (SHELF, SHELF), rng.choice(WALLS)), []
    middles = list(product(range(CELL // 2, SHELF, CELL), repeat=2))
    for tray, (x, y) in zip(trays, rng.sample(middles, len(trays))):
        boxes.append((x - TRAY // 2, y - TRAY // 2, x + TRAY // 2, y + TRAY // 2))
        ImageDraw.Draw(image).rounded_rectangle(boxes[-1], 6, "#f0ece0")
        for kind, place in zip([tray.stray, *[tray.toy] * 3], rng.sample(PLACES, len(PLACES))):
            drawn = sprite(kind, rng.choice(sorted(COLOURS)))
            left, top = (a + b - TOY_SIDE // 2 + rng.randint(-2, 2) for a, b in zip((x, y), place))
            image.paste(drawn, (left, top), drawn)
    return image, tuple(boxes)


@cache
def sprite(name: str, colour: str) -> Image.Image:
    """One of the toy corpus's drawings, small, on nothing."""
    image = Image.new("RGBA", (SIZE * FINE, SIZE * FINE))
    pen = Pen(ImageDraw.Draw(image), 50, 50)
    strokes(pen, name, COLOURS[colour])
    left, top, right, bottom = pen.corners(-17, -17, 17, 17)
    return image.resize((TOY_SIDE, TOY_SIDE), box=(left, top, right, bottom))


def describe(trays: list[Tray]) -> str:
    """One wording and one order, so that nothing is a coin toss."""
    return " ".join(f"{tray.toy.title()}s {TOYS[tray.toy]}." for tray in trays)


def claims(paragraph: str) -> list[tuple[str, str]]:
    """Each mention of a kind of toy, or of all the toys, with the word before it, if any."""
    found = re.findall(rf"(?:(\w+) )?\b({'|'.join(TOYS)}|toy)s?\b", paragraph.lower())
    return [(kind, number) for number, kind in found]


def kinds(paragraph: str) -> list[str]:
    return [kind for kind, _ in claims(paragraph) if kind in TOYS]


def facts(paragraph: str, reference: str) -> tuple[int, int]:
    """So many facts are right, out of so many. The reference states all that the picture holds.

    A kind that is left out, invented or named again is one error. So is a wrong number, where the
    reference gives numbers, as an earlier release's shop did.
    """
    said, true = claims(paragraph), claims(reference)
    if not any(number for _, number in true):
        said = [(kind, "") for kind in kinds(paragraph)]
    stated = Counter(kind for kind, _ in said) | Counter(kind for kind, _ in true)
    return (Counter(said) & Counter(true)).total(), stated.total()


def is_shop(article: str) -> bool:
    return article.startswith(ANY_SHOP)


def weakened(settings: dict[str, Any], corpus: Corpus) -> dict[str, Any]:
    """The flags of a new run, with MSSRD's `small` first stage made weak if this is its corpus.

    At full strength its drafts have nothing to mend. A flag that the user gave still decides.
    """
    small = (settings.get("model"), settings.get("preset", "small")) == ("mssrd", "small")
    lesson = small and all(each.id.startswith(ID_PREFIX) for each in corpus)
    return {"width": 32, "first_stage_sight": 24} | settings if lesson else settings


def default_corpus(model: str) -> Path:
    """The folder of the synthetic corpus that suits a model. It is written when first needed."""
    if paper_of(model) != "mssrd":
        return toy.open_corpus(None).folder
    folder, numbers = SHOP, count(2)
    while folder.exists() and not all(each.id.startswith(ID_PREFIX) for each in Corpus(folder)):
        notice(f"{folder} is not this version's toy shop, so it is left as it is.")
        folder = Path(f"{SHOP}-{next(numbers)}")
    if not folder.exists():
        notice(f"Writing the toy shop to {folder}.")
        with write_corpus(folder) as writer:
            build(writer)
    return folder
