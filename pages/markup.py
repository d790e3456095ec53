"""An HTML, Markdown or Word file as a tree of elements, whatever its encoding."""

import re
from functools import lru_cache
from pathlib import Path

from lxml import etree
from lxml.html import HtmlElement, HTMLParser
from w3lib.encoding import html_body_declared_encoding, html_to_unicode

from pages import markdown, word
from pages.markdown import MAX_MARKDOWN_DEPTH, mark_figures
from pages.scripted import reveal
from sources.collect import BadPage
from sources.files import LINE_END, PACKED, decoded
from sources.user_files import HTML_SUFFIXES, MARKDOWN_SUFFIXES, WORD_SUFFIXES
from support.console import UserError, notice, printable

MAX_BYTES = 50_000_000  # room for pictures that are embedded in the page
MAX_MARKDOWN_BYTES = 5_000_000  # its parser is far slower
MAX_ELEMENTS = 200_000
MAX_DEPTH = 1000
USUAL_DEPTH = 60
FRAME_DEPTH = 20  # of a figure or a gallery


def read_tree(path: Path, encoding: str | None = None) -> HtmlElement:
    suffix = path.suffix.lower()
    limit = MAX_MARKDOWN_BYTES if suffix in MARKDOWN_SUFFIXES else MAX_BYTES
    limit = word.MAX_WORD_BYTES if suffix in WORD_SUFFIXES else limit
    if not path.is_file():
        raise BadPage(path, "not a file", "check the path")
    if path.stat().st_size > limit:
        raise BadPage(path, f"larger than {limit // 10**6} MB", "save the article alone")
    try:
        data = path.read_bytes()
    except PermissionError as error:
        raise BadPage(path, "no permission to read", "change its permissions") from error
    if suffix in WORD_SUFFIXES:
        try:
            return parse_html(word.to_html(data), path)
        except ValueError as reason:
            raise BadPage(path, str(reason), "save the article alone, as .docx") from reason
    if data.startswith((*PACKED, b"%PDF")):
        raise BadPage(path, "not a text file", "unpack it, or save it as HTML or Markdown")
    text, _ = decode(data, path, encoding)
    if "\0" in text[:1000]:
        raise BadPage(path, "not a text file", "save it as UTF-8, or give --encoding")
    return parse_text(LINE_END.sub("\n", text), path)


@lru_cache(1)  # a page that is copied is read twice, and one notice is enough
def decode(data: bytes, path: Path, encoding: str | None) -> tuple[str, str]:
    """The text and its encoding. What an HTML page declares holds, unless the user names one."""
    is_html = path.suffix.lower() in HTML_SUFFIXES
    if is_html and not encoding and (declared := html_body_declared_encoding(data)):
        declared, text = html_to_unicode(f"text/html; charset={declared}", data)
        if "\ufffd" in text:
            notice(printable(f"{path} declares {declared}, but some of it is not; see --encoding."))
        return text, declared
    try:
        return decoded(data, path, encoding)
    except UserError as error:
        if isinstance(error.__cause__, LookupError):  # the flag is at fault, and not the page
            raise
        reason = f"not {encoding} text" if encoding else "not text, or it needs --encoding"
        raise BadPage(path, reason, "save it as UTF-8, or give --encoding its own") from error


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
