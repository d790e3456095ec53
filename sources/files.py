"""The files that a data set comes in: text in any encoding, JSON, and a folder of images."""

# ruff: noqa: PTH112, PTH113

import json
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property
from os.path import isdir, isfile  # pathlib's raise on an overlong name or a locked folder
from pathlib import Path, PurePosixPath
from typing import Any

from charset_normalizer import from_bytes

from support.console import UserError, notice
from support.corpus import ARTICLES, CorpusWriter
from support.images import BadImage, load_image
from support.json_lines import blame
from support.tally import Tally

MAX_TEXT_BYTES = 4_000_000_000
LINE_END = re.compile(r"\r\n|\r|\n")  # not splitlines(): a JSON string may hold U+2028
UTF8_SIGNS = re.compile(rb"[\xc2\xc3][\x80-\xbf]|\xe2[\x80-\xbf]{2}")  # é, £, ’ and the like
# Given a free choice, charset_normalizer takes a short Western text for Czech or Chinese.
ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "cp1251"]
PACKED = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b", b"PAR1")  # zip, xls, gzip, Parquet
SPLIT_NAMES = {
    "train": ("train", "training", "restval"),
    "val": ("val", "valid", "validation", "dev"),
    "test": ("test", "testing"),
}
IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".avif"}
IMAGE_SUFFIXES |= {".heic", ".heif"}


def read_text(path: Path, encoding: str | None = None) -> str:
    """The whole file, with every kind of line end turned into a line feed."""
    if not path.is_file():
        raise UserError(f"cannot read {path}, which is not a file; check the path")
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise UserError(f"{path} is larger than {MAX_TEXT_BYTES // 10**9} GB; use a part of it")
    data = path.read_bytes()
    if data.startswith(PACKED):
        raise UserError(
            f"{path} is a workbook or an archive; save it as CSV or .xlsx, or unpack it"
        )
    text, _ = decoded(data, path, encoding)
    return LINE_END.sub("\n", text) if "\r" in text else text


def decoded(data: bytes, name: object, encoding: str | None = None) -> tuple[str, str]:
    """The text, without a byte-order mark, and its encoding. Messages call the bytes `name`."""
    if not encoding:
        matches = from_bytes(
            data,
            cp_isolation=ENCODINGS,
            threshold=2,  # a table is no prose, and may look like noise
            preemptive_behaviour=False,
        )
        # The likeliest comes first, but bytes that are valid UTF-8 are hardly ever anything else.
        match = max(matches, key=lambda match: match.encoding == "utf_8", default=None)
        if match is None:
            raise UserError(f"{name} is not text in a usual encoding; name its own with --encoding")
        encoding = match.encoding
        if encoding != "utf_8" and not match.bom:
            notice(f"{name} is not UTF-8; guessing {encoding}. If that is wrong, give --encoding.")
    try:
        return data.decode(encoding).lstrip("\ufeff"), encoding
    except LookupError as error:
        raise UserError(f"{encoding!r} is not an encoding; try utf-8 or cp1252") from error
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise UserError(
            f"{name}, line {line}: not {encoding} text; save it as UTF-8, or correct --encoding"
        ) from error


def best_encoding(data: bytes, code_page: str = "cp1252") -> str | None:
    """Given a free choice, charset_normalizer takes a short Western text for Czech or Chinese."""
    choices = ["utf_16_le", "utf_16_be"] if b"\0" in data[:2] else ["utf_8", code_page]
    matches = from_bytes(
        data,
        threshold=float("inf"),  # a table is no prose, and may look like noise
        cp_isolation=["utf_16", "utf_32", *choices],
        cp_exclusion=["cp1252"] if data.isascii() or UTF8_SIGNS.search(data) else [],
        preemptive_behaviour=False,
    )
    match = max(matches, key=lambda match: match.encoding == "utf_8", default=None)
    return match.encoding if match else None


def parse_json(text: str, path: Path, first_line: int = 1) -> Any:
    """Decode `text`, which starts at `first_line` of the file `path`."""
    with blame(path, first_line):
        return json.loads(text, strict=False)


def read_json(path: Path) -> Any:
    return parse_json(read_text(path), path)


def split_named(name: object, where: str) -> str:
    """Our name for a data set's split; "" if it gives none."""
    spelling = "" if name is None else str(name).strip().lower()
    for split, spellings in SPLIT_NAMES.items():
        if spelling in spellings:
            return split
    if spelling:
        raise UserError(f"{where}: the split is {name!r}; change it to train, val or test")
    return ""


def spelled(value: object) -> str:
    """As text. pandas writes the id 7 as 7.0."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def image_id(name: str) -> str:
    """A file's name without its folders and without an image extension."""
    path = PurePosixPath(name)
    return path.stem if path.suffix.lower() in IMAGE_SUFFIXES else path.name


def names_image(cell: str) -> bool:
    return "." + cell.strip(' "').rpartition(".")[2].lower() in IMAGE_SUFFIXES and "." in cell


def fold(name: str) -> str:
    """Windows and macOS ignore case in file names, and macOS spells accents its own way."""
    return unicodedata.normalize("NFC", name).casefold()


def images_below(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Follows links, each folder once. Hidden folders and corpora hold copies, and are skipped."""
    if folder.resolve() in seen or not os.access(folder, os.R_OK | os.X_OK):
        return
    seen.add(folder.resolve())
    for path in sorted(folder.iterdir()):
        if path.suffix.lower() in IMAGE_SUFFIXES:
            yield path
        elif path.name[0] != "." and isdir(path) and not isfile(path / ARTICLES):
            yield from images_below(path, seen)


class ImageFolder:
    """Copies a data set's images into the corpus, and counts by reason those it can't."""

    def __init__(self, writer: CorpusWriter, folder: Path | None) -> None:
        if folder is not None and not folder.is_dir():
            raise UserError(f"{folder} is not a folder; give --images the folder of image files")
        self.writer, self.folder = writer, folder
        self.copied: dict[Path, str] = {}
        self.names: Counter[str] = Counter()
        self.skipped = Tally()

    def copy(self, name: str) -> str:
        """The value for `Picture.path`: "" if there is no usable file of that name."""
        if self.folder is None:
            return ""
        try:
            source = self.find(self.folder, name)
            if source not in self.copied:
                load_image(source)
                self.copied[source] = self.writer.copy(source, self.free_name(source))
        except BadImage as reason:
            self.skipped.add(str(reason), name)
            return ""
        return self.copied[source]

    def find(self, folder: Path, name: str) -> Path:
        """The file at that path, or else the only one whose path ends in the same way."""
        if isfile(folder / name):
            return folder / name
        wanted = PurePosixPath(fold(name))
        found = []
        for relative in self.index.get(image_id(wanted.name), []):
            path = PurePosixPath(fold(relative))
            same_folders = all(a == b for a, b in zip(path.parts[-2::-1], wanted.parts[-2::-1]))
            if same_folders and wanted.name in (path.name, path.stem):
                found.append(folder / relative)
        if len(found) != 1:
            raise BadImage("several files have that name" if found else "missing file")
        return found[0]

    @cached_property
    def index(self) -> dict[str, list[str]]:
        """The relative path of every image below the folder, by `image_id`."""
        assert self.folder is not None
        index = defaultdict(list)
        for path in images_below(self.folder, seen=set()):
            index[image_id(fold(path.name))].append(path.relative_to(self.folder).as_posix())
        return index

    def free_name(self, source: Path) -> str:
        """Files of the same name from different folders go to images/, images/2/, images/3/..."""
        self.names[fold(source.name)] += 1
        count = self.names[fold(source.name)]
        return f"images/{source.name}" if count == 1 else f"images/{count}/{source.name}"

    def report(self, required: bool = True) -> None:
        """Say what was not copied. If `required`, a folder with nothing usable is an error."""
        if self.skipped and required and not self.copied:
            raise UserError(
                f"no usable image in {self.folder}: {', '.join(self.skipped.lines())}; "
                "give --images the folder of image files"
            )
        self.skipped.report("Kept without an image file")
