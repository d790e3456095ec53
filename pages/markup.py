"""An HTML, Markdown or Word file as a tree of elements, whatever its encoding."""

import re
from pathlib import Path

from lxml import etree
from lxml.html import HtmlElement, HTMLParser
from w3lib.encoding import html_body_declared_encoding, html_to_unicode, read_bom

from pages import markdown, word
from pages.markdown import MAX_MARKDOWN_DEPTH, mark_figures
from pages.scripted import reveal
from sources.collect import BadPage
from sources.files import LINE_END, PACKED, best_encoding

HTML_SUFFIXES = {".html", ".htm", ".xhtml", ".shtml"}
MARKDOWN_SUFFIXES = {".md", ".markdown", ".qmd"}
WORD_SUFFIXES = {".docx"}
MAX_BYTES = 50_000_000  # room for pictures that are embedded in the page
MAX_MARKDOWN_BYTES = 5_000_000  # its parser is far slower
MAX_ELEMENTS = 200_000
MAX_DEPTH = 1000  # browsers stop nesting at 512
STRAY_BYTES = {0xDC00 + b: bytes([b]).decode("cp1252", "ignore") for b in range(128, 256)}


def read_tree(path: Path) -> HtmlElement:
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
    text = LINE_END.sub("\n", decode(data).lstrip("\ufeff"))
    if data.startswith((*PACKED, b"%PDF")) or "\0" in text[:1000]:
        raise BadPage(path, "not a text file", "unpack it, or save it as HTML or Markdown")
    return parse_text(text, path)


def parse_text(text: str, path: Path) -> HtmlElement:
    is_markdown = path.suffix.lower() in MARKDOWN_SUFFIXES
    root = parse_html(render_markdown(text, path) if is_markdown else text, path)
    for image in root.iter("amp-img"):
        image.tag = "img"
    if is_markdown:
        mark_figures(root)
    reveal(root)
    return root


def decode(data: bytes) -> str:
    encoding = encoding_of(data)
    if encoding == "utf-8":  # Windows text gets pasted into such pages
        return data.decode(errors="surrogateescape").translate(STRAY_BYTES)
    return html_to_unicode(f"charset={encoding}", data)[1]


def encoding_of(data: bytes) -> str:
    """As a browser does. A saved page has lost its server's header, so its bytes supply one."""
    encoding = read_bom(data)[0] or best_encoding(data, declared_encoding(data) or "cp1252")
    return encoding or html_body_declared_encoding(data) or "utf-8"


def declared_encoding(data: bytes) -> str:
    """Empty for Unicode and Western encodings, which pages confuse and the bytes tell apart."""
    name = html_body_declared_encoding(data) or ""
    return "" if name.startswith(("utf", "cp1252")) else name


def parse_html(text: str, path: Path) -> HtmlElement:
    if text.count("<") - text.count("</") > MAX_ELEMENTS:
        raise BadPage(path, f"more than {MAX_ELEMENTS:,} elements", "save the article alone")
    text = re.sub(r"</(body|html)\s*>", "", text, flags=re.I)  # browsers read on after these
    parser = HTMLParser(encoding="utf-8", huge_tree=True, remove_comments=True, remove_pis=True)
    root = etree.fromstring(text.encode(errors="replace"), parser) if text.strip() else None
    if root is None:
        raise BadPage(path, "empty", "check that it is the right file")
    depth = 0
    for event, _ in etree.iterwalk(root, events=("start", "end")):
        depth += 1 if event == "start" else -1
        if depth > MAX_DEPTH:
            raise BadPage(path, f"nested more than {MAX_DEPTH:,} deep", "close its open tags")
    return root


def render_markdown(text: str, path: Path) -> str:
    try:
        return markdown.to_html(text)
    except markdown.TooDeep:
        raise BadPage(path, f"nested more than {MAX_MARKDOWN_DEPTH} deep", "flatten it") from None
