"""All that caption.py is given, as articles: texts with their loose pictures, folders, tables."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from sources import table
from sources.collect import find_pages
from sources.files import ImageFolder, files_below, names_image, notice_skipped, read_text
from sources.sheets import WORKBOOKS, match_columns
from sources.user_files import PAGE_SUFFIXES, read_articles, read_story, scratch
from support.console import UserError, notice, printable
from support.corpus import MAX_LINE_BYTES, Article, Picture
from support.images import BadImage

TABLES = (".csv", ".tsv", *WORKBOOKS)
TEXTS = {*PAGE_SUFFIXES, ".txt"}
SAVE_AS = dict.fromkeys((".doc", ".odt", ".rtf", ".pages", ".pdf"), ".docx")
SAVE_AS |= dict.fromkeys((".xls", ".ods", ".numbers"), ".xlsx")


@dataclass
class Document:
    file: Path
    article: Article
    loose: list[Picture] = field(default_factory=list)  # given beside a text, and not in it
    given: Sequence[Path] = ()  # all the files and folders that it was read with

    def whole(self) -> Article:
        """Nothing says where loose pictures belong, so they are spread over the text in order."""
        blocks, count = self.article.blocks, len(self.loose)
        after = defaultdict(list)
        for number, picture in enumerate(self.loose):
            after[(2 * number + 1) * len(blocks) // (2 * count)].append(picture)
        spread = [each for i, block in enumerate(blocks) for each in (block, *after[i])]
        return replace(self.article, blocks=tuple(spread or self.loose))

    def name(self, picture: Picture, number: int) -> str:
        """A picture that is embedded in the file goes by its number there."""
        if picture.path.startswith(scratch().name):
            return f"{self.file}#{number + 1}"
        return picture.path or picture.url or picture.features


def read_material(
    files: Sequence[Path], columns: Mapping[str, str], encoding: str | None
) -> list[Document]:
    """A text takes the pictures that follow it; but only a folder's, if it has some of its own."""
    documents: list[Document] = []
    story, waiting = None, list(reversed(files))
    while waiting:
        file = waiting.pop()
        if cure := SAVE_AS.get(file.suffix.lower()) if file.is_file() else "":
            raise UserError(f"{file} is of a kind that can't be read; save it as {cure}")
        if file.is_dir():
            documents += read_folder(file, story, columns, encoding)
        elif is_table(file):
            images = waiting.pop() if waiting and waiting[-1].is_dir() else table.image_home(file)
            documents += read_table(file, images, columns, encoding)
        elif file.suffix.lower() in TEXTS and file.is_file():
            documents.append(story := Document(file, read_story(file, encoding)))
        elif file.suffix.lower() in (".json", ".jsonl") or not story or story.article.pictures:
            documents += [Document(file, article) for article in read_articles(file, encoding)]
        else:
            story.loose += read_articles(file, encoding)[0].pictures
    if story and not story.whole().pictures:  # its pictures came before it
        story.loose = [d.article.pictures[0] for d in documents if names_image(d.file.name)]
        documents = [d for d in documents if not names_image(d.file.name)]
    for document in documents:
        document.given = files
        if document.loose:
            notice(printable(f"{len(document.loose):,} loose picture(s) go with {document.file}."))
        elif not document.article.pictures:
            raise UserError(
                f"{document.file} has no picture, so there is nothing to caption; "
                "name its pictures, or their folder, after it"
            )
    return documents


def is_table(file: Path) -> bool:
    """JSON is one unless it has an article's blocks; plain text, if it has headers or rows."""
    suffix = file.suffix.lower()
    if suffix not in (".json", ".jsonl", ".txt") or not file.is_file():
        return suffix in TABLES
    if file.stat().st_size > MAX_LINE_BYTES:
        raise UserError(f"{file} is larger than {MAX_LINE_BYTES // 10**6} MB; split it")
    if suffix != ".txt":
        return b'"blocks"' not in file.read_bytes().replace(b"\0", b"")
    with file.open("rb") as opened:
        start = opened.read(5000).replace(b"\0", b"").decode("latin-1")
    lines = [re.split(r"[\t,;|#]", line) for line in start.splitlines() if line.strip()]
    rows = [cells for cells in lines if len(cells) > 1 and any(map(names_image, cells))]
    headed = any(len(set(match_columns(cells, {}).values())) > 1 for cells in lines[:1])
    return headed or 2 * len(rows) > len(lines) or bool(rows and "\t" in start)


def read_folder(
    folder: Path, story: Document | None, columns: Mapping[str, str], encoding: str | None
) -> list[Document]:
    """Its pages, and the pictures that none of them shows. Any other file is named."""
    texts: dict[Path, None] = {}
    with suppress(UserError):  # it has none
        texts = dict.fromkeys(find_pages(folder, TEXTS).values())
    saved = {f"{file.stem}_files" for file in texts}  # a browser's copies of a page's furniture
    files = [
        f for f in files_below(folder, set()) if f.name[0] != "." and f.parent.name not in saved
    ]
    images = [file for file in files if names_image(file.name)]
    others = sorted(set(files).difference(images, texts))

    pictures = []
    for image in sorted(images, key=natural_order):
        caption = " ".join(read_text(file, encoding) for file in sidecars(image) if file in texts)
        pictures.append(Picture(str(image), caption.replace("\n", " ").strip()))
    for image in images:
        for file in sidecars(image):
            texts.pop(file, None)

    pages: list[Document] = []
    listed: dict[str, Picture] = {}  # by a table such as captions.txt, whose first row counts
    for file in texts:
        try:
            if is_table(file):
                rows = read_table(file, file.parent, columns, encoding)
                listed |= {p.path: p for row in rows[::-1] for p in row.article.pictures}
            elif not story:
                pages.append(Document(file, read_story(file, encoding)))
            elif not file.samefile(story.file):
                skip(file, f"the folder's pictures go with {story.file}")
        except (UserError, OSError) as error:
            skip(file, getattr(error, "reason", str(error)))
    bare = [page for page in pages if not page.article.pictures]
    pages = [page for page in pages if page.article.pictures]
    shown = {p.path for page in [*pages, *filter(None, [story])] for p in page.article.pictures}
    pictures = [listed.get(p.path, p) for p in pictures if os.path.realpath(p.path) not in shown]
    if len(bare) == 1 and pictures:
        pages.append(story := bare.pop())
    notice_skipped((page.file for page in bare), "a text without a picture")
    unused = (file for file in others if os.path.realpath(file) not in shown)
    notice_skipped(unused, "neither an image nor a text (give a table or JSON by name)")
    if not (images or pages):
        raise UserError(f"{folder} holds no picture, and no page with one; check the path")
    if story:
        story.loose += pictures
        return pages
    alone = (Document(Path(p.path), Article(Path(p.path).name, "test", "", (p,))) for p in pictures)
    return [*pages, *alone]


def sidecars(image: Path) -> tuple[Path, Path]:
    """a.txt and a.jpg.txt hold the caption of a.jpg."""
    return image.with_suffix(".txt"), image.with_name(f"{image.name}.txt")


def skip(file: Path, reason: str) -> None:
    notice(printable(f"Skipped {file}: {reason}."))


def natural_order(path: Path) -> list[str | int]:
    """2.jpg comes before 10.jpg."""
    parts = re.split(r"([0-9]+)", str(path).casefold())
    return [int(part) if i % 2 else part for i, part in enumerate(parts)]


def read_table(
    file: Path, images: Path, columns: Mapping[str, str], encoding: str | None
) -> list[Document]:
    folder = ImageFolder(None, images)  # type: ignore[arg-type]  # to find, and not to copy
    groups = defaultdict(list)
    for number, row in enumerate(table.read_rows(file, columns, encoding, need_text=False)):
        groups[table.article_key(row), 0 if row.article or row.text else number].append(row)

    def picture(row: table.Row) -> Picture | None:
        if not row.image:
            return None
        path = "" if row.url else str(images / row.image)  # if it is missing, the caller says so
        with suppress(BadImage):
            path = str(folder.find(images, row.image))
        return Picture(path, row.caption, row.description, row.credit, row.url)

    articles = (table.article_of(name, "test", rows, picture) for (name, _), rows in groups.items())
    return [Document(file, article) for article in articles if article.pictures]
