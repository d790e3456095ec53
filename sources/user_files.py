"""One file that caption.py is given: a page, a text, a JSON article, or a bare image."""

import re
from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from sources.collect import BadPage, with_pictures
from sources.files import read_text
from support import rooms
from support.console import UserError
from support.corpus import MAX_LINE_BYTES, Article, Picture, parse_article
from support.download import Policy, download, file_name
from support.images import BadImage, load_image
from support.json_lines import blame, json_lines
from support.tally import Tally

HTML_SUFFIXES = {".html", ".htm", ".xhtml", ".shtml"}
MARKDOWN_SUFFIXES = {".md", ".markdown", ".qmd"}
WORD_SUFFIXES = {".docx"}
PAGE_SUFFIXES = HTML_SUFFIXES | MARKDOWN_SUFFIXES | WORD_SUFFIXES
UNSEEN = re.compile(r"[\x00-\x08\x0e-\x1b\x7f-\x9f\xad\u200b\ud800-\udfff\ufeff\ufffe\uffff]")
CURE = "write UTF-8 JSON in the format of docs/data.md"


def squeeze(text: str) -> str:
    """Single spaces, and no control characters. Joiners stay: words and emoji are made of them."""
    return re.sub(r"\s{2,}|[^\S ]", " ", UNSEEN.sub("", text)).strip()


@cache
def scratch() -> TemporaryDirectory[str]:
    """Holds the pictures that were embedded in pages, until the program ends."""
    return TemporaryDirectory(prefix="concaps-")


def read_story(file: Path, encoding: str | None) -> Article:
    """A page, or plain text, whose first line is its title if it looks like one."""
    if file.suffix.lower() in PAGE_SUFFIXES:
        page: Article = rooms.find("pages", "reading a page").read_page(file, encoding)
        return page
    text = read_text(file, encoding).strip()
    parts = re.split(r"\n\s*\n", text) if re.search(r"\n\s*\n", text) else text.split("\n")
    paragraphs = list(filter(None, map(squeeze, parts)))
    if not paragraphs:
        raise BadPage(file, "empty", "check that it is the right file")
    titled = len(paragraphs) > 1 and len(paragraphs[0]) < 200 and paragraphs[0][-1] != "."
    title = paragraphs.pop(0) if titled else ""
    return Article(file.stem, "test", title, tuple(paragraphs))


def read_articles(file: Path, encoding: str | None) -> list[Article]:
    """A JSON file's articles that have a picture, or an image as an article of its own."""
    if not file.is_file():
        raise UserError(f"{file} does not exist; check the path")
    if file.suffix.lower() in (".json", ".jsonl"):
        articles = read_json(file, encoding)
    else:
        try:
            load_image(file)
        except BadImage as reason:
            raise UserError(
                f"{file}: {reason}; give an image, a page, a Word file, a .txt, a table or JSON"
            ) from None
        articles = [Article(file.name, "test", "", (Picture(str(file)),))]
    if not any(article.pictures for article in articles):
        raise UserError(
            f"{file} has no picture, so there is nothing to caption; give an article with one"
        )
    return [article for article in articles if article.pictures]


def read_json(file: Path, encoding: str | None) -> list[Article]:
    """One article in the corpus format, a list of them, or one a line. None needs an id."""
    if file.stat().st_size > MAX_LINE_BYTES:
        raise UserError(f"{file} is larger than {MAX_LINE_BYTES // 10**6} MB; split it")
    text, articles = read_text(file, encoding), list[Article]()
    parts = text.split("\n") if file.suffix.lower() == ".jsonl" else [text]
    for number, _, value in json_lines(parts, file, CURE):
        with blame(file, number, CURE):
            articles += [article(v, file) for v in (value if isinstance(value, list) else [value])]
    return articles


def article(record: Any, file: Path) -> Article:
    def located(picture: Picture) -> Picture:
        path, features = (
            name and str(file.parent / name) for name in (picture.path, picture.features)
        )
        return replace(picture, path=path, features=features)

    parsed = parse_article({"id": file.name} | record if isinstance(record, dict) else record)
    return with_pictures(parsed, located)


def fetch_pictures(article: Article, folder: Path, policy: Policy | None = None) -> Article:
    """Download the remote pictures to `folder`. Those with dead links stay without a `path`."""
    failures = download((p.url for p in article.pictures if p.url and not p.path), folder, policy)
    dead = Tally()
    for url, reason in failures.items():
        dead.add(reason, url)
    dead.report("Not downloaded")

    def fetched(picture: Picture) -> Picture:
        if picture.path or not picture.url or picture.url in failures:
            return picture
        return replace(picture, path=str(folder.resolve() / file_name(picture.url)))

    return with_pictures(article, fetched)
