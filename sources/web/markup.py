"""An HTML or Markdown file as a tree of elements, whatever its encoding."""

import html
import re
from pathlib import Path

from lxml import etree
from lxml.html import HtmlElement, HTMLParser
from w3lib.encoding import html_body_declared_encoding, html_to_unicode

from sources.files import LINE_END, PACKED, best_encoding
from support.console import UserError

HTML_SUFFIXES = {".html", ".htm", ".xhtml", ".shtml"}
MARKDOWN_SUFFIXES = {".md", ".markdown"}
MAX_BYTES = 50_000_000  # room for pictures that are embedded in the page
MAX_MARKDOWN_BYTES = 5_000_000  # its parser is far slower
MAX_ELEMENTS = 200_000
MAX_DEPTH = 1000  # browsers stop nesting at 512
MAX_MARKDOWN_DEPTH = 100

FRONT_MATTER = re.compile(
    r"\s*(?:---|\+\+\+) *\n([\w-]+ *[:=].*?)\n(?:---|\+\+\+|\.\.\.) *\n", re.S
)
PATH_WITH_SPACES = re.compile(r"""(!\[[^\[\]\n]*\]\()([^()<>"\n]{1,500}\.\w{3,4})(?= "|\))""")
NO_CAPTION = re.compile(r"(alt( text)?|image|img|photo|picture|figure)[\s\d_-]*|.*\.\w{3,4}", re.I)


class BadPage(UserError):
    """`reason` has no path in it, so that skipped pages can be counted by reason."""

    def __init__(self, path: Path, reason: str, cure: str) -> None:
        super().__init__(f"{path}: {reason}; {cure}")
        self.reason = reason


def read_tree(path: Path) -> HtmlElement:
    markdown = path.suffix.lower() in MARKDOWN_SUFFIXES
    limit = MAX_MARKDOWN_BYTES if markdown else MAX_BYTES
    if not path.is_file():
        raise BadPage(path, "not a file", "check the path")
    if path.stat().st_size > limit:
        raise BadPage(path, f"larger than {limit // 10**6} MB", "save the article alone")
    try:
        data = path.read_bytes()
    except PermissionError as error:
        raise BadPage(path, "no permission to read", "change its permissions") from error
    text = LINE_END.sub("\n", decode(data).lstrip("\ufeff"))
    if data.startswith((*PACKED, b"%PDF")) or "\0" in text[:1000]:
        raise BadPage(path, "not a text file", "unpack it, or save it as HTML or Markdown")
    root = parse_html(render_markdown(text, path) if markdown else text, path)
    for image in root.iter("amp-img"):
        image.tag = "img"
    if markdown:
        mark_figures(root)
    return root


def decode(data: bytes) -> str:
    """As a browser does. A saved page has lost its server's header, so its bytes supply one."""
    encoding = best_encoding(data, declared_encoding(data) or "cp1252")
    header = f"charset={encoding or html_body_declared_encoding(data) or 'utf-8'}"
    return html_to_unicode(header, data)[1]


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
    from markdown_it import MarkdownIt

    heading = ""
    if front := FRONT_MATTER.match(text):
        text = text[front.end() :]
        if title := re.search(r"^title *[:=] *(.+)", front[1], re.M):
            unquoted = re.sub(r"""^(["'])(.*)\1$""", r"\2", title[1].strip())
            heading = f'<h1 itemprop="headline">{html.escape(unquoted)}</h1>'
    too_deep = BadPage(path, f"nested more than {MAX_MARKDOWN_DEPTH} deep", "flatten it")
    if "[" * MAX_MARKDOWN_DEPTH in re.sub(r"[^\[\]]+", "", text):
        raise too_deep
    text = re.sub(r"!\[\[([^\[\]|\n]+)(?:\|[^\[\]\n]*)?\]\]", r"![](\1)", text)  # ![[a.png]]
    # CommonMark wants <> around a path with spaces; few writers know.
    text = PATH_WITH_SPACES.sub(r"\1<\2>", text)
    text = re.sub(r"(?<=\))\{[^{}\n]{0,200}\}", "", text)  # attributes: ![](a.png){width=50%}
    parser = MarkdownIt("commonmark", {"maxNesting": MAX_MARKDOWN_DEPTH}).enable("table")
    parser.validateLink = lambda url: True  # type: ignore[method-assign]  # admit file: addresses
    tokens = parser.parse(text)
    if any(token.level >= MAX_MARKDOWN_DEPTH - 1 for token in tokens):
        raise too_deep
    return f"<article>{heading}{parser.renderer.render(tokens, parser.options, {})}</article>"


def mark_figures(root: HtmlElement) -> None:
    """Markdown has no caption: writers use an image's title or its alternative text."""
    for image in root.iter("img"):
        label = " ".join((image.get("title") or image.get("alt") or "").split())
        if label.isprintable() and not NO_CAPTION.fullmatch(label):
            image.set("data-label", label)
        if "//" not in image.get("src", ""):  # a local picture is no teaser, wherever it links
            for link in image.iterancestors("a"):
                link.attrib.pop("href", None)
