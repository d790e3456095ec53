"""The files that a data set comes in: text in any encoding, JSON, and a folder of images."""

# ruff: noqa: PTH112, PTH113

import json
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from os.path import isdir, isfile  # pathlib's raise on an overlong name or a locked folder
from pathlib import Path, PurePosixPath
from typing import Any

import chardet

from support.console import UserError, notice, printable
from support.corpus import ARTICLES
from support.corpus_writer import CorpusWriter
from support.images import BadImage, load_image
from support.json_lines import blame
from support.tally import Tally

MAX_TEXT_BYTES = 4_000_000_000
LINE_END = re.compile(r"\r\n|\r|\n")  # not splitlines(): a JSON string may hold U+2028
UNICODE = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
# One for each script: given a free choice, a short Western text may pass for Baltic or Polish.
CODE_PAGES = ["cp1252", "cp1251", "cp1253", "cp1255", "cp1256", "cp874"]
CODE_PAGES += ["cp932", "gb18030", "big5", "cp949"]
# How archives, workbooks and databases begin.
PACKED = (
    *(b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1", b"ARROW1", b"\xff\xff\xff\xff"),
    *(b"\x1f\x8b", b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf", b"Rar!\x1a"),
    *(b"SQLite format 3\0", b"\x89HDF"),
)
UNPACK = "save it as CSV or .xlsx, or unpack it and give the folder"
SPLIT_NAMES = {
    "train": ("train", "training", "restval"),
    "val": ("val", "valid", "validation", "dev"),
    "test": ("test", "testing"),
}
IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".avif"}
IMAGE_SUFFIXES |= {".heic", ".heif", ".hif", ".jfif", ".jpe", ".mpo", ".jp2", ".ppm", ".pgm"}
MAX_NAMED = 20
NO_FLAG = ""  # as an encoding: no --encoding applies to this file, so no message offers it

Index = dict[tuple[str, ...], list[str]]


def read_text(path: Path, encoding: str | None = NO_FLAG) -> str:
    """The whole file, with every kind of line end turned into a line feed."""
    if not path.is_file():
        raise UserError(f"cannot read {path}, which is not a file; check the path")
    with path.open("rb") as file:
        head = file.read(262)
    if head.startswith(PACKED) or head.endswith(b"\0ustar"):  # the latter is a tar file
        raise UserError(f"{path} is a workbook, a database or an archive; {UNPACK}")
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise UserError(f"{path} is larger than {MAX_TEXT_BYTES // 10**9} GB; use a part of it")
    text, _ = decoded(path.read_bytes(), path, encoding)
    return LINE_END.sub("\n", text) if "\r" in text else text


def decoded(
    data: bytes, name: object, encoding: str | None, declared: str | None = None
) -> tuple[str, str]:
    """The text, without a byte-order mark, and its encoding. Messages call the bytes `name`.

    `encoding` is the value of --encoding, or NO_FLAG. What a web page has `declared` takes the
    place of a guess, and as in a browser, a stray byte there costs only itself.
    """
    cure = "save it as UTF-8" + ", or name its own with --encoding" * (encoding != NO_FLAG)
    if not encoding:
        found = chardet.detect(
            data,
            max_bytes=len(data) + 1,
            include_encodings=UNICODE if declared else UNICODE + CODE_PAGES,
            no_match_encoding=None,
            compat_names=False,
        )
        encoding = (found["encoding"] or declared or "utf-8").replace("ascii", "utf-8")
        if not declared and encoding not in UNICODE:
            notice(
                printable(f"{name} is not UTF-8; guessing {encoding}. If that is wrong, {cure}.")
            )
    try:
        text = data.decode(encoding, "replace" if declared else "strict")
    except LookupError as error:
        raise UserError(f"{encoding!r} is not an encoding; try utf-8 or cp1252") from error
    except UnicodeError as error:
        if b"\0" in data[:1000] and encoding == "utf-8":
            raise UserError(f"{name} is not a text file; {UNPACK}") from error
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise UserError(f"{name}, line {line}: not {encoding} text; {cure}") from error
    if declared and "\ufffd" in text:
        notice(printable(f"Some of {name} is not {encoding} text; {cure}."))
    return text.lstrip("\ufeff"), encoding


def parse_json(text: str, path: Path, first_line: int = 1) -> Any:
    """Decode `text`, which starts at `first_line` of the file `path`."""
    with blame(path, first_line):
        return json.loads(text, strict=False)


def read_json(path: Path, encoding: str | None = NO_FLAG) -> Any:
    return parse_json(read_text(path, encoding), path)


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


def files_below(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Follows links, each folder once. Hidden folders and corpora hold copies, and are skipped."""
    if folder.resolve() in seen or not os.access(folder, os.R_OK | os.X_OK):
        return
    seen.add(folder.resolve())
    for path in sorted(folder.iterdir()):
        if not isdir(path):
            yield path
        elif path.name[0] != "." and not isfile(path / ARTICLES):
            yield from files_below(path, seen)


def images_below(folder: Path, seen: set[Path]) -> Iterator[Path]:
    return (path for path in files_below(folder, seen) if path.suffix.lower() in IMAGE_SUFFIXES)


def notice_skipped(files: Iterable[Path], reason: str) -> None:
    """Names them, or if they are many, some of each kind."""
    kinds = defaultdict(list)
    for file in files:
        kinds[file.suffix.lower()].append(printable(str(file)))
    for names in kinds.values():
        more = f" and {len(names) - MAX_NAMED:,} more" if len(names) > MAX_NAMED else ""
        notice(f"Skipped, as {reason}: {', '.join(names[:MAX_NAMED])}{more}.")


class Skipped(Tally):
    """Names the first files for each reason, and not just one."""

    def add(self, reason: str, name: object) -> None:
        if 0 < self[reason] < MAX_NAMED:
            self.examples[reason] += f", {printable(str(name)[:200])}"
        super().add(reason, name)


class ImageFolder:
    """Copies a data set's images into the corpus, and counts by reason those it can't."""

    def __init__(self, writer: CorpusWriter, folder: Path | None) -> None:
        if folder is not None and not folder.is_dir():
            raise UserError(f"{folder} is not a folder; give --images the folder of image files")
        self.writer, self.folder = writer, folder
        self.copied: dict[Path, str] = {}
        self.names: Counter[str] = Counter()
        self.skipped = Skipped()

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
        wanted = PurePosixPath(fold(name)).parts
        by_end, by_whole = self.index
        found = by_end.get(wanted, [])[:2]  # the name says less than the file's path, or more
        found += [path for n in range(1, len(wanted)) for path in by_whole.get(wanted[n:], [])]
        if len(found) != 1:
            raise BadImage("several files have that name" if found else "missing file")
        return folder / found[0]

    @cached_property
    def index(self) -> tuple[Index, Index]:
        """The images below the folder, by each end of their paths and by their whole paths."""
        assert self.folder is not None
        by_end, by_whole = defaultdict(list), defaultdict(list)
        for file in images_below(self.folder, seen=set()):
            relative = file.relative_to(self.folder).as_posix()
            path = PurePosixPath(fold(relative))
            for parts in (path.parts, path.with_suffix("").parts):
                by_whole[parts].append(relative)
                for n in range(len(parts)):
                    by_end[parts[n:]].append(relative)
        return by_end, by_whole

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
