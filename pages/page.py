"""The user's own articles: HTML, Markdown or Word files with pictures (docs/pages.md)."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from lxml.html import HtmlElement

from pages.addresses import base_address, locate
from pages.blocks import read_blocks
from pages.layout import find_article, remove_furniture
from pages.markup import read_tree
from sources import collect, dailymail
from sources.collect import is_embedded, unpack, with_pictures
from sources.files import Skipped
from sources.user_files import PAGE_SUFFIXES, scratch
from support.console import UserError, notice, printable
from support.corpus import Article
from support.corpus_writer import CorpusWriter
from support.download import Policy


def read_page(path: Path, encoding: str | None = None) -> Article:
    """Title, paragraphs and pictures. A local picture has an absolute `path`, others a `url`."""
    article = parse_page(path, encoding)
    return with_pictures(
        article, lambda p: unpack(p, Path(scratch().name)) if is_embedded(p) else p
    )


def parse_page(path: Path, encoding: str | None) -> Article:
    root = read_tree(path, encoding)
    base = base_address(root)
    title, body = find_body(root)
    name = collect.page_id(Path(path.stem))
    article = Article(name, "test", title, read_blocks(body))
    return with_pictures(article, lambda picture: locate(picture, path, base))


def find_body(root: HtmlElement) -> tuple[str, HtmlElement]:
    if not (found := dailymail.find_article(root)):
        return find_article(root)
    _, body = found
    remove_furniture(body, {body, *body.xpath(".//*[@itemprop='articleBody']")})
    return found


def build(
    writer: CorpusWriter,
    folder: Path,
    images: bool = True,
    policy: Policy | None = None,
    encoding: str | None = None,
) -> None:
    """Each page below `folder` that has a picture becomes an article."""
    pages, skipped = collect.find_pages(folder, PAGE_SUFFIXES), Skipped()
    collect.notice_others(folder, PAGE_SUFFIXES)
    bare: list[str] = []

    def illustrated() -> Iterator[Article]:
        read = partial(parse_page, encoding=encoding)
        for name, article in collect.read_pages(pages, read, skipped):
            bare.extend(pages[name].name for picture in article.pictures if not picture.caption)
            if article.pictures:
                yield replace(article, id=name, split="")  # which the writer chooses
            else:
                skipped.add("no picture", pages[name])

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
