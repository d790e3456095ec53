"""An article's lattice: a column of candidates under each picture, cut to fit one screen."""

import re
from itertools import groupby
from math import inf
from os.path import commonprefix
from typing import Any, NamedTuple

from support.entities import Tagger

LINES, LETTERS = 22, 140  # the text that a lattice has room for, down and across
DEPTHS = (4, 3, 2)  # candidates in a column: the most that fit uncut
PIECE = re.compile(r"\w+|\W")

View = dict[str, Any]  # what a template is given


class Marks(NamedTuple):
    name: str = ""  # the entity that these words belong to
    differs: bool = False  # from the caption on the other path
    quoted: bool = False


def lattice(pictures: list[View], tagger: Tagger | None) -> View:
    """Each picture has its `reference`, its `candidates`, and a `choice` among them."""
    references = [picture["reference"] for picture in pictures]
    for depth in DEPTHS:
        texts = [likeliest(picture, depth) for picture in pictures]
        lines = LINES // (max(map(len, texts)) + any(references)) - 1
        room = lines * (LETTERS // len(pictures) - 2)
        if all(len(text) <= room for column in texts for text in column.values()):
            break
    columns = [cells(picture, column, tagger, room) for picture, column in zip(pictures, texts)]
    truths = [marked(text, tagger, room) for text in references if any(references)]
    # The first names get the hues that differ most, so those on the two paths come first.
    paths = (column.get(a, []) for column, p in zip(columns, pictures) for a in (p["choice"], 0))
    every = [*truths, *paths, *(cell for column in columns for cell in column.values())]
    names = dict.fromkeys(marks.name for cell in every for _, marks in cell if marks.name)
    return {"columns": columns, "references": truths, "lines": lines, "names": list(names)}


def likeliest(picture: View, depth: int) -> dict[int, str]:
    """The first few finished candidates, by their places. The chosen one is always among them."""
    candidates, choice = picture["candidates"], picture["choice"]
    others = [a for a, each in enumerate(candidates) if a != choice and each.generation != -inf]
    return {a: candidates[a].text for a in sorted([choice, *others[: depth - 1]])}


def cells(picture: View, texts: dict[int, str], tagger: Tagger | None, room: int) -> dict[int, Any]:
    """Long candidates often begin alike, so they are cut around the place where they part."""
    rivals = {0: texts[picture["choice"]], picture["choice"]: picture["candidates"][0].text}
    fork = len(commonprefix(list(texts.values()))) if len(texts) > 1 else 0
    start = max(0, min(fork - room // 3, max(map(len, texts.values())) - room))
    return {
        a: marked(text, tagger, room, start, rivals.get(a, ""), picture["quoted"])
        for a, text in texts.items()
    }


def marked(
    text: str,
    tagger: Tagger | None,
    room: float = inf,
    start: int = 0,
    rival: str = "",
    quoted: str = "",
) -> list[tuple[str, Marks]]:
    """About `room` letters from `start`, in runs that have the same marks."""
    entities = tagger.tag([text])[0].entities if tagger else []
    shared, quote = set(PIECE.findall(rival or text)), text.find(quoted)

    def marks(piece: re.Match[str]) -> Marks:
        name = next((text[a:b] for a, b, _ in entities if a <= piece.start() < b), "")
        return Marks(
            name, piece[0] not in shared, 0 <= quote <= piece.start() < quote + len(quoted)
        )

    kept = [piece for piece in PIECE.finditer(text) if start <= piece.start() < start + room]
    runs = [("".join(piece[0] for piece in run), each) for each, run in groupby(kept, marks)]
    dots = [("…", Marks())]
    return dots * (start > 0) + runs + dots * (len(text) > start + room)
