"""The toy shop: a synthetic corpus on which a first draft goes wrong in a way that it shows.

A picture has two to four trays, each with a few toys of one kind. Its paragraph opens with the
number of all the toys, and then goes through the trays. A decoder that writes from left to right
must give the total before it has counted any tray. One that reads a draft can add up.
"""

import re
from collections import Counter
from functools import cache
from pathlib import Path
from random import Random
from typing import NamedTuple

from PIL import Image, ImageDraw

from sources import toy
from sources.toy_pictures import COLOURS, FINE, SIZE, Pen, strokes
from support.console import notice, progress
from support.corpus import Article, Box, Picture
from support.corpus_writer import CorpusWriter, write_corpus
from support.rooms import paper_of

SHOP = Path("corpora/toy-shop")
ARTICLES = 2600
ID_PREFIX = f"{toy.ID_PREFIX}shop-"

TOYS = {"ball": "bounce", "drum": "rattle", "flag": "flutter", "kite": "fly", "umbrella": "twirl"}
NUMBERS = (
    "no", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven",
    "twelve", "thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen",
    "twenty",
)  # fmt: skip
PLACES = {  # where so many toys lie in a tray, as on a die; in pixels from its middle
    2: ((-24, -24), (24, 24)),
    3: ((-26, 24), (0, -24), (26, 24)),
    4: ((-24, -24), (24, -24), (-24, 24), (24, 24)),
    5: ((-28, -28), (28, -28), (0, 0), (-28, 28), (28, 28)),
}
WALLS = ("#8c6c50", "#5c7080", "#70805c", "#806478")
TRAY, TOY_SIDE = 90, 32  # pixels a side


class Tray(NamedTuple):
    toy: str
    colour: str
    number: int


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
    toys = rng.sample(sorted(TOYS), rng.randint(2, 4))
    return [Tray(each, rng.choice(sorted(COLOURS)), rng.choice(sorted(PLACES))) for each in toys]


def paint(trays: list[Tray], rng: Random) -> tuple[Image.Image, tuple[Box, ...]]:
    """The picture, with the box of each tray."""
    image, boxes = Image.new("RGB", (SIZE, SIZE), rng.choice(WALLS)), []
    middles = [(x, y) for x in (SIZE // 4, 3 * SIZE // 4) for y in (SIZE // 4, 3 * SIZE // 4)]
    for tray, (x, y) in zip(trays, rng.sample(middles, len(trays))):
        boxes.append((x - TRAY // 2, y - TRAY // 2, x + TRAY // 2, y + TRAY // 2))
        ImageDraw.Draw(image).rounded_rectangle(boxes[-1], 6, "#f0ece0")
        drawn = sprite(tray.toy, tray.colour)
        for place in PLACES[tray.number]:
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
    total = NUMBERS[sum(tray.number for tray in trays)]
    each = (f"{NUMBERS[number].title()} {toy}s {TOYS[toy]}." for toy, _, number in sorted(trays))
    return " ".join([f"The shop has {total} toys.", *each])


def claims(paragraph: str) -> list[tuple[str, str]]:
    """Each mention of a kind of toy, or of all the toys, with the word before it: their number."""
    found = re.findall(rf"(?:(\w+) )?\b({'|'.join(TOYS)}|toy)s?\b", paragraph.lower())
    return [(kind, number) for number, kind in found]


def facts(paragraph: str, reference: str) -> tuple[int, int]:
    """So many facts are right, out of so many. The reference states all that the picture holds.

    A wrong number is one error, and so is a kind that is left out, invented or named again.
    """
    said, true = claims(paragraph), claims(reference)
    kinds = Counter(kind for kind, _ in said) | Counter(kind for kind, _ in true)
    return (Counter(said) & Counter(true)).total(), kinds.total()


def is_shop(article: str) -> bool:
    return article.startswith(ID_PREFIX)


def default_corpus(model: str) -> Path:
    """The folder of the synthetic corpus that suits a model. It is written when first needed."""
    if paper_of(model) != "mssrd":
        return toy.open_corpus(None).folder
    if not SHOP.exists():
        notice(f"Writing the toy shop to {SHOP}.")
        with write_corpus(SHOP) as writer:
            build(writer)
    return SHOP
