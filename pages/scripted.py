"""The pictures and captions that only a page's scripts or styles would show."""

import html
import json
import re
from contextlib import suppress
from itertools import islice
from typing import Any

from lxml import etree
from lxml.html import HtmlElement

from pages.layout import MARGIN, OUTSIDE
from sources.user_files import squeeze

SOURCES = ("data-src", "data-image", "data-bg", "data-background-image")
PHOTOGRAPH = re.compile(r"""[^\s"'()]{1,2000}\.(jpe?g|png|webp|avif)(\?[^\s"'()]*)?""", re.I)
BACKGROUND = re.compile(r"""background[^;]{0,50}url\(\s*["']?([^"'()]*)""", re.I)
CAPTIONS = ("data-caption", "data-image-caption")


def reveal(root: HtmlElement) -> None:
    """Add an img where one is implied, and give each the label that the page's data has for it."""
    has_picture: set[HtmlElement] = set()
    for element in reversed(list(root.iter())):
        if element.tag == "img" or element in has_picture or add_image(element):
            has_picture.add(element.getparent())
    described = linked_data(root)
    for image in root.iter("img"):
        label = described.get(file_name(image.get("data-src") or image.get("src", "")), "")
        label = "" if label == squeeze(image.get("alt", "")) else label  # sites fill it from alt
        frame = image
        for _ in range(3):
            label = next(filter(None, map(frame.get, CAPTIONS)), label)
            frame = frame.getparent()
            if frame is None or len(list(islice(frame.iter("img"), 3))) > 2:
                break
        if label := squeeze(html.unescape(re.sub(r"<[^<>]*>", " ", label))):
            image.set("data-label", label)


def add_image(element: HtmlElement) -> bool:
    """A <picture> without its img shows a picture. A background needs a caption to count as one."""
    if element.tag == "picture":
        etree.SubElement(element, "img")
    elif element.tag in ("div", "span", "figure", "a"):
        places = (*map(element.get, SOURCES), *BACKGROUND.findall(element.get("style", "")[:3000]))
        found = (p for p in places if p and p.isprintable() and PHOTOGRAPH.fullmatch(p))
        if not (address := next(found, "")):
            return False
        element.insert(0, element.makeelement("img", {"src": address, MARGIN: OUTSIDE}))
    else:
        return False
    return True


def linked_data(root: HtmlElement) -> dict[str, str]:
    """The captions in the page's JSON-LD, by their pictures' file names."""
    captions = {}

    def note(record: dict[str, Any]) -> dict[str, Any]:
        address, caption = record.get("contentUrl") or record.get("url"), record.get("caption")
        if isinstance(address, str) and isinstance(caption, str) and file_name(address):
            captions[file_name(address)] = squeeze(caption)
        return record

    for script in root.xpath("//script[@type='application/ld+json']"):
        with suppress(ValueError, RecursionError):
            json.loads(script.text or "", object_hook=note, strict=False)
    return captions


def file_name(address: str) -> str:
    """With its folder, as some sites call every picture image.jpg."""
    path = address[:2000].partition("?")[0]
    return "/".join(path.split("/")[-2:]) if PHOTOGRAPH.fullmatch(path) else ""
