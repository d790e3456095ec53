"""The user's own articles: HTML, Markdown or Word files with pictures (docs/captioning.md)."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from lxml.html import HtmlElement

from pages.addresses import base_address, locate
from pages.blocks import read_blocks
from pages.layout import find_article
from pages.markup import HTML_SUFFIXES, MARKDOWN_SUFFIXES, WORD_SUFFIXES, read_tree
from sources import collect, dailymail
from sources.collect import is_embedded, unpack, with_pictures
from support.console import UserError, notice, printable
from support.corpus import Article, CorpusWriter, Picture, split_by_hash
from support.download import Policy, download, file_name
from support.tally import Tally

SUFFIXES = HTML_SUFFIXES | MARKDOWN_SUFFIXES | WORD_SUFFIXES


def read_page(path: Path) -> Article:
    """Title, paragraphs and pictures. A local picture has an absolute `path`, others a `url`."""
    article = parse_page(path)
    return with_pictures(
        article, lambda p: unpack(p, Path(scratch().name)) if is_embedded(p) else p
    )


@cache
def scratch() -> TemporaryDirectory[str]:
    """Holds the pictures that were embedded in pages, until the program ends."""
    return TemporaryDirectory(prefix="concaps-")


def parse_page(path: Path) -> Article:
    root = read_tree(path)
    base = base_address(root)
    title, body = find_body(root)
    name = collect.page_id(Path(path.stem))
    article = Article(name, split_by_hash(name), title, read_blocks(body))
    return with_pictures(article, lambda picture: locate(picture, path, base))


def find_body(root: HtmlElement) -> tuple[str, HtmlElement]:
    return dailymail.find_article(root) or find_article(root)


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


def build(
    writer: CorpusWriter, folder: Path, images: bool = True, policy: Policy | None = None
) -> None:
    """Each page below `folder` that has a picture becomes an article."""
    pages, skipped = collect.find_pages(folder, SUFFIXES), Tally()
    bare: list[str] = []

    def illustrated() -> Iterator[Article]:
        for name, article in collect.read_pages(pages, parse_page, skipped):
            bare.extend(pages[name].name for picture in article.pictures if not picture.caption)
            if article.pictures:
                yield replace(article, id=name, split=split_by_hash(name))
            else:
                skipped.add("no picture", pages[name].name)

    collect.add_articles(writer, illustrated(), folder, images, policy)
    if not writer.pictures:
        raise UserError(
            f"no usable page in {folder}: {', '.join(skipped.lines())}; "
            "give a folder of articles with pictures"
        )
    skipped.report("Pages left out")
    if bare:
        notice(
            f"{len(bare):,} of {writer.pictures:,} picture(s) have no caption, such as one in "
            f"{printable(bare[0])}. ConCaps does not learn from them."
        )
