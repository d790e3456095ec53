"""The Daily Mail's markup, from 2011 on, and the lists of Hermann et al.'s splits."""

import hashlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urljoin

from lxml import etree
from lxml.html import HtmlElement, HTMLParser

from sources.collect import BadPage
from sources.files import read_text, split_named
from sources.page_text import (
    SIGNPOST,
    decode,
    ends_paragraph,
    read_bytes,
    text_of,
    without_captions,
)
from sources.user_files import squeeze
from support.console import UserError
from support.corpus import Article, Picture

SITE = "https://www.dailymail.co.uk/"
URL_LIST = re.compile(r"(?:dailymail_)?wayback_(training|validation|test)_urls\.txt")
ARTICLE_NUMBER = re.compile(r"\barticle-\d+")

BODY = "//*[@id='js-article-text'] | //div[contains(concat(' ', @class, ' '), ' article-text ')]"
ADDRESS = "string(//link[@rel='canonical']/@href | //meta[@property='og:url']/@content)"
CAPTIONS = ".//*[contains(@class, 'imageCaption')]"
NO_TEXT = ("script", "style", "template", "svg", "iframe", "form", "button", "video", "audio")
BLOCKS = {"p", "div", "li", "tr", "blockquote", "h1", "h2", "h3", "h4", "h5", "h6"}
# By class or id. What leads to other stories, and then what may yet hold a captioned picture.
ELSEWHERE = re.compile(r"related|reader-comments|taboola|most-(read|watched)")
MODULE = re.compile(
    r"column-content|moduleFull|moduleHalf|mol-video|vjs-|video-item|rotator|articleIconLinks"
    r"|articleTopicsRow|external-source-links|topcommenter|rc-title|count-(number|text)|fff-|puff"
    r"|twitter-tweet|instagram-media|mol-embed|adHolder|ad-slot|byline|digg-button|shareArticles"
)
OLD_BYLINE = ".//p[.//a[@class='author'] or .//*[contains(@class, 'article-timestamp')]]"
# The bullets under the headline sum the article up; they are no part of Hermann's text either.
SUMMARY = "following-sibling::ul[not(preceding-sibling::p[normalize-space()])]"


class Page(NamedTuple):
    article: Article  # with its captioned pictures only, and no split yet
    address: str  # where it was published, if it says so


def read_page(path: Path, encoding: str | None = None) -> Page:
    text, _ = decode(read_bytes(path), path, encoding)
    parser = HTMLParser(encoding="utf-8", remove_comments=True, remove_pis=True)
    root = etree.fromstring(text.encode(errors="replace"), parser) if text.strip() else None
    if root is None or (body := find_body(root)) is None:
        raise BadPage(path, "not a Daily Mail article", "use prepare.py pages for other sites")
    address, title = root.xpath(ADDRESS).strip(), clear_body(root, body)
    blocks = without_captions(list(read_blocks(body, address if "://" in address else SITE)))
    return Page(Article(path.stem, "", title, blocks), address)


def find_article(root: HtmlElement) -> tuple[str, HtmlElement] | None:
    """The headline and the cleared body, if a page of any site turns out to be the Mail's."""
    body = find_body(root)
    if body is None or not (
        body.get("id") == "js-article-text" or "dailymail" in root.xpath(ADDRESS)
    ):
        return None
    return clear_body(root, body), body


def find_body(root: HtmlElement) -> HtmlElement | None:
    bodies = root.xpath(BODY)
    return max(bodies, key=lambda body: body.get("id") == "js-article-text", default=None)


def clear_body(root: HtmlElement, body: HtmlElement) -> str:
    """Erase all but the article's text and pictures, and return the headline."""
    title = root.xpath("normalize-space(//title)").partition(" | ")[0]
    unwanted = [*body.iter(*NO_TEXT), *body.xpath(OLD_BYLINE)]
    for element in body.iterdescendants():
        name = f"{element.get('class', '')} {element.get('id', '')}"
        if ELSEWHERE.search(name) or (MODULE.search(name) and not element.xpath(CAPTIONS)):
            unwanted.append(element)
    for headline in body.xpath("./h2 | .//h1")[:1]:
        title = text_of(headline) or title
        unwanted += [headline, *headline.xpath(SUMMARY)]
    for element in unwanted:
        element.clear(keep_tail=True)
    return title


def read_blocks(body: HtmlElement, base: str) -> Iterator[str | Picture]:
    """Paragraphs and captioned pictures, in reading order."""
    captions, line = set(body.xpath(CAPTIONS)), ""
    walk = etree.iterwalk(body, events=("start", "end"))
    for event, element in walk:
        if element.tag in BLOCKS or element is body or ends_paragraph(element):
            if (text := squeeze(line)) and not SIGNPOST.fullmatch(text):
                yield text
            line = ""
        if event == "end":
            line += element.tail or ""
        elif element in captions:
            walk.skip_subtree()
            if caption := text_of(element):
                yield from (Picture(caption=caption, url=url) for url in urls_of(element, base))
        elif element.tag == "noscript":
            walk.skip_subtree()
        else:
            is_later_cell = element.tag in ("td", "th") and line.strip()
            line = line.rstrip() + ", " if is_later_cell else line + " " * (element.tag == "br")
            line += element.text or ""


def urls_of(caption: HtmlElement, base: str) -> list[str]:
    """A caption closes the box of its pictures, or in old pages follows it."""
    boxes: list[HtmlElement] = []
    for before in caption.itersiblings(preceding=True):
        if before.xpath("self::p[normalize-space()]") or before.xpath(CAPTIONS):
            break
        boxes.insert(0, before)
        if "artsplitter" in before.get("class", "").lower():
            break
    images = (image for box in boxes for image in box.iter("img"))
    given = ((image.get("data-src") or image.get("src", "")).strip() for image in images)
    try:  # <noscript> repeats each picture, and data: is a blank that a script would replace
        urls = [urljoin(base, url) for url in given if url and not url.startswith("data:")]
    except ValueError:
        return []
    return list(dict.fromkeys(urls))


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


def read_splits(lists: list[Path], encoding: str | None = None) -> dict[str, str]:
    """The split by the SHA-1 of each address, which names its file, and by its article number."""
    splits: dict[str, str] = {}
    for path in lists:
        split = split_named(path.name.split("_")[-2], str(path))
        for url in read_text(path, encoding).split():
            splits[hashlib.sha1(url.encode()).hexdigest()] = split
            for number in ARTICLE_NUMBER.findall(url)[:1]:
                if split != "train" or number not in splits:
                    splits[number] = split
    return splits


def listed_split(splits: dict[str, str], page: Page) -> str:
    """The page's split, or "" if no list has it."""
    stem = page.article.id.rpartition("/")[2]
    keys = (stem, *ARTICLE_NUMBER.findall(page.address)[:1], *ARTICLE_NUMBER.findall(stem))
    return next((splits[key] for key in keys if key in splits), "")
