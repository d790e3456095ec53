"""Writing a corpus: whole or not at all, and over no file that the user put there."""

import json
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import IO

from support import manifest
from support.console import UserError
from support.corpus import (
    ARTICLES,
    MAX_LINE_BYTES,
    Article,
    article_record,
    find_moves,
    moved,
    parse_article,
    read_articles,
    split_by_hash,
)


def article_line(article: Article) -> str:
    return json.dumps(article_record(article), ensure_ascii=False) + "\n"


class CorpusWriter:
    """Collects articles and their files in `folder`. `write_corpus` makes one."""

    def __init__(self, folder: Path, file: IO[str]) -> None:
        self.folder, self.file = folder, file
        self.ids: set[str] = set()
        self.hashed: set[str] = set()
        self.pictures = 0

    def add(self, article: Article, key: str = "") -> None:
        """Append an article. An empty `split` is ours to choose, by a hash of `key` or the id."""
        hashed = not article.split
        if hashed and key:
            article = replace(article, split=split_by_hash(key))
        try:
            article = parse_article(article_record(article))
        except ValueError as error:
            raise UserError(f"article {article.id!r}: {error}; mend it in the source") from error
        if article.id in self.ids:
            raise UserError(f"two articles have the id {article.id!r}; rename or remove one")
        self.ids.add(article.id)
        if hashed:
            self.hashed.add(article.id)
        self.pictures += len(article.pictures)
        line = article_line(article)
        if len(line.encode()) > MAX_LINE_BYTES:
            limit = MAX_LINE_BYTES // 10**6
            raise UserError(f"article {article.id!r} is larger than {limit} MB; split it")
        self.file.write(line)

    def place(self, relative: str) -> Path:
        """Where to write the corpus file that articles call `relative`."""
        target = self.folder / relative
        target.parent.mkdir(parents=True, exist_ok=True)
        return target

    def copy(self, source: Path, relative: str) -> str:
        """Copy a file into the corpus, and return `relative` for `Picture.path`."""
        shutil.copyfile(source, self.place(relative))
        return relative

    def settle_splits(self) -> None:
        """Once all is written. Files with the same bytes are one picture, whatever their names."""

        @cache
        def identify(path: str) -> str:
            return manifest.digest(self.folder / path) if (self.folder / path).is_file() else path

        path = self.folder / ARTICLES
        if moves := find_moves(read_articles(path), self.hashed, identify):
            with path.with_suffix(".new").open("w", encoding="utf-8", newline="\n") as file:
                file.writelines(article_line(moved(each, moves)) for each in read_articles(path))
            path.with_suffix(".new").replace(path)


def protect_inputs(out: Path, *inputs: object) -> None:
    """--overwrite deletes the old corpus's files, which therefore can't be inputs."""
    for path in inputs:
        if isinstance(path, Path) and path.resolve().is_relative_to(out.resolve()):
            raise UserError(f"the input {path} lies in {out}; choose another --out")


@contextmanager
def write_corpus(out: Path, overwrite: bool = False) -> Iterator[CorpusWriter]:
    """Build a corpus beside `out` and move it there at the end: it is whole, or not there."""
    out = out.resolve()
    _old_files(out, overwrite)
    # Every build has a folder of its own in here, so two of them never mix their files.
    work = out.with_name(f".{out.name}.partial")
    shutil.rmtree(work, ignore_errors=True)  # what a killed build left
    staging = work / uuid.uuid4().hex
    staging.mkdir(parents=True)
    try:
        with (staging / ARTICLES).open("w", encoding="utf-8", newline="\n") as file:
            writer = CorpusWriter(staging, file)
            yield writer
        if not writer.pictures:
            raise UserError("no article has a picture, so nothing was written; check the source")
        if not (staging / ARTICLES).is_file():
            raise UserError(f"another build of {out} has started; run one at a time")
        writer.settle_splits()
        manifest.write_manifest(staging, ARTICLES)
        if old := _old_files(out, overwrite):  # again, as a build can take hours
            manifest.replace_files(out, staging, ARTICLES, *old)
        else:
            with suppress(FileNotFoundError):
                out.rmdir()
            staging.rename(out)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
        with suppress(OSError):
            work.rmdir()


def _old_files(out: Path, overwrite: bool) -> tuple[list[str], bool] | None:
    """The files of the corpus at `out`, and whether its manifest proves that we wrote them."""
    if not out.exists() or (out.is_dir() and not any(out.iterdir())):
        return None
    files = manifest.read_manifest(out, ARTICLES)
    if files is None and not (out / ARTICLES).is_file():
        raise UserError(f"{out} exists and is not a corpus; choose another --out")
    if not overwrite:
        raise UserError(f"{out} holds a corpus; choose another --out, or add --overwrite")
    if files is not None:
        return files, True
    files = [ARTICLES]
    try:
        with (out / ARTICLES).open("rb") as lines:
            for line in lines:
                article = parse_article(json.loads(line))
                named = [name for p in article.pictures for name in (p.path, p.features) if name]
                in_place = all(name.startswith(("images/", "features/")) for name in named)
                if line != article_line(article).encode() or not in_place:
                    raise ValueError("not as CorpusWriter writes it")
                files += named
    except (ValueError, RecursionError) as error:
        raise UserError(
            f"{out / ARTICLES} was written or changed by hand, so --overwrite leaves it alone; "
            "choose another --out"
        ) from error
    return files, False
