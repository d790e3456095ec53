"""An HTML, Markdown or Word file as a tree of elements, whatever its encoding."""

import re
from pathlib import Path

from lxml import etree
from lxml.html import HtmlElement, HTMLParser

from pages import markdown, word
from pages.markdown import MAX_MARKDOWN_DEPTH, mark_figures
from pages.scripted import reveal
from sources.collect import BadPage
from sources.files import LINE_END
from sources.page_text import MAX_BYTES, decode, read_bytes
from sources.user_files import MARKDOWN_SUFFIXES, WORD_SUFFIXES

MAX_MARKDOWN_BYTES = 5_000_000  # its parser is far slower
MAX_ELEMENTS = 200_000
MAX_DEPTH = 1000
USUAL_DEPTH = 60
FRAME_DEPTH = 20  # of a figure or a gallery


def read_tree(path: Path, encoding: str | None = None) -> HtmlElement:
    suffix = path.suffix.lower()
    limit = MAX_MARKDOWN_BYTES if suffix in MARKDOWN_SUFFIXES else MAX_BYTES
    limit = word.MAX_WORD_BYTES if suffix in WORD_SUFFIXES else limit
    data = read_bytes(path, limit)
    if suffix in WORD_SUFFIXES:
        try:
            return parse_html(word.to_html(data), path)
        except ValueError as reason:
            raise BadPage(path, str(reason), "save the article alone, as .docx") from reason
    text, _ = decode(data, path, encoding)
    return parse_text(LINE_END.sub("\n", text), path)


def parse_text(text: str, path: Path) -> HtmlElement:
    is_markdown = path.suffix.lower() in MARKDOWN_SUFFIXES
    root = parse_html(render_markdown(text, path) if is_markdown else text, path)
    for image in root.iter("amp-img"):
        image.tag = "img"
    if is_markdown:
        mark_figures(root)
    reveal(root)
    return root


def parse_html(text: str, path: Path) -> HtmlElement:
    if text.count("<") - text.count("</") > MAX_ELEMENTS:
        raise BadPage(path, f"more than {MAX_ELEMENTS:,} elements", "save the article alone")
    text = re.sub(r"</(body|html)\s*>", "", text, flags=re.I)  # browsers read on after these
    parser = HTMLParser(encoding="utf-8", huge_tree=True, remove_comments=True, remove_pis=True)
    root = etree.fromstring(text.encode(errors="replace"), parser) if text.strip() else None
    if root is None:
        raise BadPage(path, "empty", "check that it is the right file")
    flatten(root, path)
    return root


def flatten(root: HtmlElement, path: Path) -> None:
    """Tags that are never closed nest ever deeper, and each would have all the rest read again.
    As in a browser, the nesting stops somewhere; only the small frames at its tips are spared."""
    heights, unclosed = [0], []  # for each open element, the levels below it so far
    for event, element in etree.iterwalk(root, events=("start", "end")):
        if len(heights) > MAX_DEPTH:
            raise BadPage(path, f"nested more than {MAX_DEPTH:,} deep", "close its open tags")
        if event == "start":
            heights.append(0)
            continue
        height = heights.pop()
        heights[-1] = max(heights[-1], height + 1)
        if len(heights) > USUAL_DEPTH and height > FRAME_DEPTH:
            unclosed.append(element)
    for element in unclosed:
        element.addprevious(element.makeelement("hr"))  # it still parts two paragraphs
        element.tag = "unclosed"
    etree.strip_tags(root, "unclosed")


def render_markdown(text: str, path: Path) -> str:
    try:
        return markdown.to_html(text)
    except markdown.TooDeep:
        raise BadPage(path, f"nested more than {MAX_MARKDOWN_DEPTH} deep", "flatten it") from None
