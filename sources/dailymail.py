"""DM800K (ConCaps §4): the pictures, captions and text of Hermann et al.'s Daily Mail pages."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from lxml.html import HtmlElement

from pages import layout
from pages.addresses import base_address, locate, page_address
from pages.blocks import read_blocks
from pages.markup import HTML_SUFFIXES, BadPage, read_tree
from sources import collect
from sources.files import read_text, split_named
from support.console import UserError, notice
from support.corpus import Article, CorpusWriter, split_by_hash
from support.download import Policy
from support.tally import Tally

SITE = "https://www.dailymail.co.uk/"
URL_LIST = re.compile(r"(?:dailymail_)?wayback_(training|validation|test)_urls\.txt")
ARTICLE_NUMBER = re.compile(r"\barticle-\d+")

BODY = "//*[@id='js-article-text'] | //div[contains(concat(' ', @class, ' '), ' article-text ')]"
# What only the Mail's markup has: modules, video players, embedded posts, and everything below.
MODULE = re.compile(
    r"column-content|moduleFull|moduleHalf|mol-video|vjs-|video-item|rotator|articleIconLinks"
    r"|articleTopicsRow|external-source-links|topcommenter|rc-title|count-(number|text)|twitter-tweet"
    r"|instagram-media|mol-embed|fff-|puff"
)
OLD_BYLINE = ".//p[.//a[@class='author'] or .//*[contains(@class, 'article-timestamp')]]"
# The bullets under the headline sum the article up; they are no part of Hermann's text either.
SUMMARY = "following-sibling::ul[not(preceding-sibling::p[normalize-space()])]"


def find_article(root: HtmlElement) -> tuple[str, HtmlElement] | None:
    """The headline and the cleared body, if the page has the Mail's layout."""
    body = find_body(root)
    if body is None or not (
        body.get("id") == "js-article-text" or "dailymail" in page_address(root)
    ):
        return None
    return clear_body(root, body), body


def find_body(root: HtmlElement) -> HtmlElement | None:
    bodies = root.xpath(BODY)
    return max(bodies, key=lambda body: body.get("id") == "js-article-text", default=None)


def clear_body(root: HtmlElement, body: HtmlElement) -> str:
    """Erase all but the article's text and pictures, and return the headline."""
    title = layout.page_title(root)
    unwanted = [*body.iter(*layout.NO_TEXT), *body.xpath(OLD_BYLINE)]
    for element in body.iterdescendants():
        if MODULE.search(f"{element.get('class', '')} {element.get('id', '')}"):
            unwanted += [element] if not element.xpath(".//*[@class='imageCaption']") else []
    for headline in body.xpath("./h2 | .//h1")[:1]:
        title = layout.text_of(headline) or title
        unwanted += [headline, *headline.xpath(SUMMARY)]
    for element in unwanted:
        layout.erase(element)
    layout.remove_furniture(body, {body, *body.xpath(".//*[@itemprop='articleBody']")})
    return title


def read_article(path: Path) -> tuple[Article, str]:
    """The article, with its captioned pictures only, and the address it was published at."""
    root = read_tree(path)
    body = find_body(root)
    if body is None:
        raise BadPage(path, "not a Daily Mail article", "use prepare.py pages for other sites")
    base, title = base_address(root) or SITE, clear_body(root, body)
    blocks = tuple(
        block if isinstance(block, str) else locate(block, path, base)
        for block in read_blocks(body)
        if isinstance(block, str) or block.caption
    )
    return Article(path.stem, "", title, blocks), page_address(root)


def find_url_lists(downloads: Path, given: Path | None) -> list[Path]:
    """Hermann et al. keep the lists beside the downloads; See et al. keep them in url_lists."""
    homes = [given] if given else [downloads, downloads.resolve().parent]
    for folder in (place for home in homes for place in (home, home / "url_lists")):
        if lists := [
            path for path in sorted(folder.glob("*.txt")) if URL_LIST.fullmatch(path.name)
        ]:
            return lists
    if given:
        raise UserError(
            f"{given} has no URL list; give --url-lists the folder with wayback_test_urls.txt "
            "or dailymail_wayback_test_urls.txt and its companions"
        )
    return []


def read_splits(lists: list[Path]) -> dict[str, str]:
    """The split by the SHA-1 of each address, which names its file, and by its article number."""
    splits: dict[str, str] = {}
    for path in lists:
        split = split_named(path.name.split("_")[-2], str(path))
        for url in read_text(path).split():
            splits[hashlib.sha1(url.encode()).hexdigest()] = split
            for number in ARTICLE_NUMBER.findall(url)[:1]:
                if split != "train" or number not in splits:
                    splits[number] = split
    return splits


def listed_split(splits: dict[str, str], stem: str, address: str) -> str:
    keys = (stem, *ARTICLE_NUMBER.findall(address)[:1], *ARTICLE_NUMBER.findall(stem))
    return next((splits[key] for key in keys if key in splits), "")


def build(
    writer: CorpusWriter,
    downloads: Path,
    url_lists: Path | None = None,
    images: bool = True,
    max_images: int = 10,
    workers: int | None = None,
    policy: Policy | None = None,
) -> None:
    """Keep the articles with 1 to `max_images` captioned pictures; 0 lifts the limit."""
    pages, skipped = collect.find_pages(downloads, HTML_SUFFIXES), Tally()
    splits = read_splits(find_url_lists(downloads, url_lists))

    def selected() -> Iterator[Article]:
        unlisted, listed = [], 0
        for name, (article, address) in collect.read_pages(pages, read_article, skipped, workers):
            if not article.pictures:
                skipped.add("no captioned picture", pages[name].name)
            elif 0 < max_images < len(article.pictures):
                skipped.add(f"more pictures than --max-images {max_images}", pages[name].name)
            elif split := listed_split(splits, pages[name].stem, address):
                listed += 1
                yield replace(article, id=name, split=split)
            elif splits:  # its split depends on whether any article is listed
                unlisted.append(replace(article, id=name))
            else:
                yield replace(article, id=name, split=split_by_hash(name))
        if skipped.total() == len(pages):
            raise UserError(
                f"no usable page in {downloads}: {', '.join(skipped.lines())}; "
                "give a folder of Daily Mail articles, or use prepare.py pages for other sites"
            )
        skipped.report("Pages left out")
        if unlisted and listed:  # the official val and test sets stay as they are
            notice(f"{len(unlisted):,} article(s) are in no URL list, and go to train.")
        elif not listed:
            cause = (
                "No article is in the URL lists" if splits else "Found no URL lists (--url-lists)"
            )
            notice(f"{cause}, so a hash of each id decides: these are not the paper's splits.")
        for article in unlisted:
            yield replace(article, split="train" if listed else split_by_hash(article.id))

    collect.add_articles(writer, selected(), downloads, images, policy)
