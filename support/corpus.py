"""The corpus format (docs/data.md): a folder with articles.jsonl and image files."""

import hashlib
import os
import re
from array import array
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from support.console import UserError, notice, printable
from support.json_lines import blame, json_lines
from support.quotes import Quotes
from support.splits import Placing, settle

ARTICLES = "articles.jsonl"
SPLITS = ("train", "val", "test")
MAX_LINE_BYTES = 50_000_000
CURE = "mend or delete that line: each must hold one whole article"

Box = tuple[float, ...]  # left, top, right, bottom, in pixels of the upright image


@dataclass(frozen=True)
class Picture:
    """An image block. `faces`, `objects` and `features`, where given, replace the detectors."""

    path: str = ""  # from the corpus folder, unless it is absolute
    caption: str = ""  # what ConCaps learns
    description: str = ""  # what MSSRD learns
    credit: str = ""
    url: str = ""
    faces: tuple[Box, ...] | None = None
    objects: tuple[Box, ...] | None = None
    features: str = ""  # an .npz file with any of: faces, objects, regions, boxes
    split: str = ""  # overrides the article's, for data sets that are split by image


@dataclass(frozen=True)
class Article:
    """A title, then paragraphs (plain strings) and pictures in reading order."""

    id: str
    split: str
    title: str
    blocks: tuple[str | Picture, ...]

    @property
    def pictures(self) -> list[Picture]:
        return [block for block in self.blocks if isinstance(block, Picture)]

    @property
    def paragraphs(self) -> list[str]:
        return [block for block in self.blocks if isinstance(block, str)]

    @cached_property
    def places(self) -> list[int]:
        """Where the paragraphs stand among the blocks."""
        return [i for i, block in enumerate(self.blocks) if isinstance(block, str)]

    @cached_property
    def quotes(self) -> Quotes:
        return Quotes(picture.caption for picture in self.pictures)


def split_by_hash(key: str) -> str:
    """75% train, 10% val and 15% test, the same on every machine."""
    bucket = int(hashlib.sha256(key.encode()).hexdigest(), 16) % 100
    return "train" if bucket < 75 else "val" if bucket < 85 else "test"


def find_moves(
    articles: Iterable[Article], hashed: set[str], identify: Callable[[str], str]
) -> dict[str, Placing]:
    """Which of the articles that a hash has placed must move. `identify` names a picture's file."""
    proposed, pictures, given = {}, {}, dict[str, str]()
    for article in articles if hashed else ():
        free = []
        for number, picture in enumerate(article.pictures):
            name = identify(picture.path) if picture.path else picture.features or picture.url
            if article.id in hashed and not picture.split:
                free.append(name or f"{article.id}\n{number}")
            else:
                given.setdefault(name, picture.split or article.split)
        if free:
            proposed[article.id], pictures[article.id] = article.split, free
    return settle(proposed, pictures, given)


def moved(article: Article, moves: dict[str, Placing]) -> Article:
    if article.id not in moves:
        return article
    split, homes = moves[article.id]
    own = ("" if home == split else home for home in homes)
    blocks = tuple(
        block if isinstance(block, str) or block.split else replace(block, split=next(own))
        for block in article.blocks
    )
    return replace(article, split=split, blocks=blocks)


def image_keys(article: Article) -> dict[int, str]:
    """By position. Pictures with the same key are one image, which has several references.

    They have the same file and the same text around them. They stand in one article, or in
    articles with no paragraphs that are called NAME, NAME#2, NAME#3...
    """
    name = article.id if article.paragraphs else re.sub(r"#\d+$", "", article.id)
    keys, paragraphs = {}, 0
    for position, block in enumerate(article.blocks):
        if isinstance(block, str):
            paragraphs += 1
        else:
            file = block.path or block.features or block.url or position
            keys[position] = f"{name}\n{paragraphs}\n{file}\n{block.split or article.split}"
    return keys


def notice_outside(files: Iterable[Path], folder: Path, fate: str) -> None:
    """An absolute path, "../" or a link leads anywhere, and the paths may be someone else's."""
    home = os.path.realpath(folder)
    real = (Path(os.path.realpath(file)) for file in files)
    if outside := [file for file in real if not file.is_relative_to(home)]:
        notice(
            f"Warning: {len(outside):,} file(s) lie outside {folder}, such as "
            f"{printable(str(outside[0]))}. They {fate}."
        )


def parse_article(record: Any) -> Article:
    """Check one decoded line of articles.jsonl. Raises ValueError with the cause."""
    if not isinstance(record, dict):
        raise ValueError("an article must be a JSON object")
    name = str(record["id"]) if type(record.get("id")) is int else _text(record, "id")
    if not name:
        raise ValueError('the article has no "id"')
    if not isinstance(record.get("blocks"), list):
        raise ValueError('"blocks" must be a list of paragraphs and images')
    blocks = tuple(block for block in map(_block, record["blocks"]) if block != "")
    return Article(name, _split(record) or split_by_hash(name), _text(record, "title"), blocks)


def _block(block: Any) -> str | Picture:
    kind = block.get("type") if isinstance(block, dict) else None
    if kind == "paragraph":
        if "text" not in block:
            raise ValueError('a paragraph has no "text"')
        return _text(block, "text")
    if kind != "image":
        raise ValueError('each block needs the "type" "paragraph" or "image"')
    return Picture(
        path=_text(block, "path").replace("\\", "/"),
        caption=_text(block, "caption"),
        description=_text(block, "description"),
        credit=_text(block, "credit"),
        url=_text(block, "url"),
        faces=_boxes(block, "faces"),
        objects=_boxes(block, "objects"),
        features=_text(block, "features").replace("\\", "/"),
        split=_split(block),
    )


def _text(record: dict[str, Any], key: str) -> str:
    value = record.get(key)
    if value is not None and not isinstance(value, str):
        raise ValueError(f'"{key}" must be a string')
    return (value or "").encode(errors="replace").decode().strip()  # JSON allows lone surrogates


def _split(record: dict[str, Any]) -> str:
    split = _text(record, "split").lower()
    if split and split not in SPLITS:
        raise ValueError(f'"split" is {split!r}, not train, val or test')
    return split


def _boxes(block: dict[str, Any], key: str) -> tuple[Box, ...] | None:
    def sound(box: Any) -> bool:
        if not isinstance(box, list | tuple) or len(box) != 4:
            return False
        finite = all(isinstance(x, int | float) and abs(x) < 1e9 for x in box)
        return finite and box[0] < box[2] and box[1] < box[3]

    boxes = block.get(key)
    if boxes is None:
        return None
    if not isinstance(boxes, list | tuple) or not all(map(sound, boxes)):
        raise ValueError(f'"{key}" must be a list of [left, top, right, bottom] boxes')
    return tuple(map(tuple, boxes))


def article_record(article: Article) -> dict[str, Any]:
    """The inverse of `parse_article`; empty fields are left out."""
    blocks = [
        {"type": "paragraph", "text": block}
        if isinstance(block, str)
        else {"type": "image"} | {k: v for k, v in asdict(block).items() if v not in ("", None)}
        for block in article.blocks
    ]
    return {"id": article.id, "split": article.split, "title": article.title, "blocks": blocks}


class Corpus:
    """A checked corpus. It holds each article's offset only, and reads the article when asked."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.file = folder, folder / ARTICLES
        if not self.file.is_file():
            raise UserError(
                f"{folder} has no {ARTICLES}; give --data a folder that prepare.py has written"
            )
        self.offsets = array("q")
        digest = hashlib.sha256()
        first_line: dict[str, int] = {}
        hashed: set[str] = set()
        with self.file.open("rb") as file:
            for number, line, record in json_lines(self._lines(file), self.file, CURE):
                with blame(self.file, number, CURE):
                    name = parse_article(record).id
                    if first_line.setdefault(name, number) != number:
                        raise ValueError(f"line {first_line[name]} has the id {name!r} too")
                if not _split(record):
                    hashed.add(name)
                self.offsets.append(file.tell() - len(line))
                digest.update(line.removeprefix(b"" if number > 1 else BOM_UTF8).strip())
        if not self.offsets:
            raise UserError(f"{self.file} is empty; it needs one JSON article a line")
        self.fingerprint = digest.hexdigest()[:16]
        self.moves = find_moves(read_articles(self.file), hashed, os.path.normpath)

    def _lines(self, file: IO[bytes]) -> Iterator[bytes]:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES + 1), b""), 1):
            if len(line) > MAX_LINE_BYTES:
                limit = MAX_LINE_BYTES // 10**6
                raise UserError(f"{self.file}, line {number}: longer than {limit} MB; {CURE}")
            yield line

    def __len__(self) -> int:
        return len(self.offsets)

    def __getitem__(self, index: int) -> Article:
        with self.file.open("rb") as file:
            file.seek(self.offsets[index])
            return moved(parse_article(next(json_lines(file, self.file))[2]), self.moves)

    def __iter__(self) -> Iterator[Article]:
        return (moved(article, self.moves) for article in read_articles(self.file))


def read_articles(path: Path) -> Iterator[Article]:
    with path.open("rb") as file:
        yield from (parse_article(record) for _, _, record in json_lines(file, path))
