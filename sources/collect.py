"""From a folder of pages to a corpus: read them on all cores, then gather their pictures' files."""

import base64
import hashlib
import os
import pickle
import re
import shutil
import signal
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from multiprocessing import Pool
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import TypeVar
from urllib.parse import unquote

from sources.files import IMAGE_SUFFIXES, ImageFolder, Skipped, notice_skipped
from support.console import UserError, notice, progress
from support.corpus import Article, Picture
from support.corpus_writer import CorpusWriter
from support.download import Policy, download, file_name, stop_if_down
from support.tally import Tally

T = TypeVar("T")
ASSETS = {".css", ".js", ".map", ".ico", ".woff", ".woff2", ".ttf", ".svg"}


class BadPage(UserError):
    """`reason` has no path in it, so that skipped pages can be counted by reason."""

    def __init__(self, path: Path, reason: str, cure: str) -> None:
        super().__init__(f"{path}: {reason}; {cure}")
        self.reason = reason


def site_files(folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder):
        # A browser saves a page's frames and adverts in NAME_files, beside NAME.html.
        saved = {name.rpartition(".")[0] + "_files" for name in files} | {"node_modules"}
        folders[:] = [name for name in folders if not name.startswith(".") and name not in saved]
        yield from (Path(parent, name) for name in sorted(files) if not name.startswith("."))


def notice_others(folder: Path, suffixes: set[str]) -> None:
    """Name the files that are neither pages nor what pages are built from."""
    known = suffixes | IMAGE_SUFFIXES | ASSETS
    notice_skipped((f for f in site_files(folder) if f.suffix.lower() not in known), "not a page")


def find_pages(folder: Path, suffixes: set[str]) -> dict[str, Path]:
    """The pages below `folder` by id: the relative path, with its suffix only where two clash."""
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder; give the folder that holds the pages")
    pages = [f.relative_to(folder) for f in site_files(folder) if f.suffix.lower() in suffixes]
    if not pages:
        kinds = ", ".join(sorted(suffixes))
        raise UserError(f"{folder} has no page ({kinds}); give the folder that holds the pages")
    stems = Counter(page.with_suffix("") for page in pages)
    ids = (page if stems[page.with_suffix("")] > 1 else page.with_suffix("") for page in pages)
    return dict(sorted((page_id(name), folder / page) for name, page in zip(ids, pages)))


def page_id(path: Path) -> str:
    """Old archives unpack to file names that are not UTF-8."""
    return os.fsencode(path.as_posix()).decode(errors="backslashreplace")


def read_pages(
    pages: dict[str, Path], read: Callable[[Path], T], skipped: Tally, workers: int | None = None
) -> Iterator[tuple[str, T]]:
    """Each page's id and what `read` makes of it, in order, whatever the number of workers."""
    workers = min(workers or cores(), len(pages))
    with Pool(workers, signal.signal, (signal.SIGINT, signal.SIG_IGN)) as pool:
        chunk = min(16, len(pages) // workers)
        results = pool.imap(partial(_attempt, read), pages.values(), chunk)
        for result, name in zip(progress(results, desc="pages", total=len(pages)), pages):
            if isinstance(result, str):
                skipped.add(result, pages[name])
            else:
                yield name, result


def _attempt(read: Callable[[Path], T], path: Path) -> T | str:
    try:
        return read(path)
    except BadPage as error:
        return error.reason


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def with_pictures(article: Article, change: Callable[[Picture], Picture]) -> Article:
    blocks = (change(block) if isinstance(block, Picture) else block for block in article.blocks)
    return replace(article, blocks=tuple(blocks))


def is_embedded(picture: Picture) -> bool:
    return picture.url.startswith("data:")


def unpack(picture: Picture, folder: Path) -> Picture:
    """Write a picture that is embedded in its page, as a data: address, to a file in `folder`."""
    header, _, payload = picture.url.partition(",")
    data = b""  # the image loader will report it
    with suppress(ValueError):
        data = base64.b64decode(unquote(payload) + "==")
    kind = re.match(r"data:image/(png|gif|webp|avif)", header)
    file = folder / f"{hashlib.sha256(data).hexdigest()[:16]}.{kind[1] if kind else 'jpg'}"
    file.write_bytes(data)
    return replace(picture, path=str(file), url="")


def add_articles(
    writer: CorpusWriter,
    articles: Iterable[Article],
    folder: Path,
    images: bool = True,
    policy: Policy | None = None,
) -> None:
    """Write the articles with their pictures' files. Local files must lie within `folder`."""
    store = PictureStore(writer, folder.resolve())
    if not images:
        for article in articles:
            writer.add(with_pictures(article, store.address_only))
        return
    with TemporaryFile(dir=writer.folder) as waiting:  # DM800K's text would fill the memory
        urls, count = [], 0
        for article in articles:
            pickle.dump(article, waiting)
            urls += [p.url for p in article.pictures if p.url and not is_embedded(p)]
            count += 1
        store.failures = download(urls, store.downloads, policy)
        stop_if_down(store.failures, len(set(urls)), policy or Policy())
        waiting.seek(0)
        for _ in range(count):
            writer.add(with_pictures(pickle.load(waiting), store.keep))
    store.local.report(required=False)
    store.lost.report("Kept without an image file")
    if urls:
        notice(
            f"{len(store.failures):,} of {len(set(urls)):,} image link(s) gave no image. A rerun "
            f"reuses {store.downloads}; the corpus does not need it."
        )


class PictureStore:
    """Puts each picture's file into the corpus, from the pages' folder or from the downloads."""

    def __init__(self, writer: CorpusWriter, folder: Path) -> None:
        self.writer, self.folder = writer, folder
        self.local, self.lost = ImageFolder(writer, folder), Skipped()
        self.failures: dict[str, str] = {}
        work = writer.folder.parent  # .NAME.partial, beside the corpus; a rerun clears it
        self.downloads = work.with_name(f"{work.stem[1:]}.downloads")

    def address_only(self, picture: Picture) -> Picture:
        if picture.path and (file := Path(picture.path)).is_relative_to(self.folder):
            return replace(picture, path="", url=file.relative_to(self.folder).as_posix())
        return replace(picture, path="", url="" if is_embedded(picture) else picture.url)

    def keep(self, picture: Picture) -> Picture:
        if is_embedded(picture):
            with TemporaryDirectory() as scratch:
                picture = unpack(picture, Path(scratch))
                return replace(picture, path=self.local.copy(picture.path))
        if picture.path:
            return replace(picture, path=self.copy(Path(picture.path)))
        return replace(picture, path=self.link(picture.url))

    def copy(self, file: Path) -> str:
        """Neither "../", an absolute path nor a symbolic link leads out of the folder."""
        if not os.path.isfile(file):  # noqa: PTH113 (pathlib raises on an overlong name)
            self.lost.add("missing file", file)
        elif not file.resolve().is_relative_to(self.folder):
            self.lost.add(f"outside {self.folder}", file)
        else:
            return self.local.copy(str(file))
        return ""

    def link(self, url: str) -> str:
        if url in self.failures:
            self.lost.add(self.failures[url], url)
            return ""
        source, relative = self.downloads / file_name(url), f"images/web/{file_name(url)}"
        if not (target := self.writer.place(relative)).exists():
            try:
                target.hardlink_to(source)  # takes no more disk space
            except OSError:
                shutil.copyfile(source, target)
        return relative
