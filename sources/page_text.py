"""The text of a web page: what the Daily Mail's reader shares with that of the user's own pages."""

import re
from collections import defaultdict
from functools import lru_cache
from pathlib import Path

from lxml.html import HtmlElement
from w3lib.encoding import html_body_declared_encoding

from sources.collect import BadPage
from sources.files import PACKED, decoded
from sources.user_files import HTML_SUFFIXES, squeeze
from support.console import UserError
from support.corpus import Picture
from support.quotes import QUOTED_WORDS
from support.sentences import sentences

MAX_BYTES = 50_000_000  # room for pictures that are embedded in the page
SIGNPOST = re.compile(
    r"scroll down for .{0,30}|advertisement|(read more|related( articles?)?)(:.*)?", re.I
)


def read_bytes(path: Path, limit: int = MAX_BYTES) -> bytes:
    if not path.is_file():
        raise BadPage(path, "not a file", "check the path")
    if path.stat().st_size > limit:
        raise BadPage(path, f"larger than {limit // 10**6} MB", "save the article alone")
    try:
        return path.read_bytes()
    except PermissionError as error:
        raise BadPage(path, "no permission to read", "change its permissions") from error


@lru_cache(1)  # a page that is copied is read twice, and one notice is enough
def decode(data: bytes, path: Path, encoding: str | None) -> tuple[str, str]:
    """The text and its encoding."""
    if data.startswith((*PACKED, b"%PDF")):
        raise BadPage(path, "not a text file", "unpack it, or save it as HTML or Markdown")
    declared = html_body_declared_encoding(data) if path.suffix.lower() in HTML_SUFFIXES else None
    cure = "save it as UTF-8, or name its own with --encoding"
    try:
        text, encoding = decoded(data, path, encoding, declared)
    except UserError as error:
        if encoding and isinstance(error.__cause__, LookupError):  # no fault of the page's
            raise
        raise BadPage(path, f"not {encoding or 'readable'} text", cure) from error
    if "\0" in text[:1000]:
        raise BadPage(path, "not a text file", cure)
    return text, encoding


def text_of(element: HtmlElement) -> str:
    parts = element.xpath(".//text() | .//br | .//p | .//div")
    return squeeze("".join(part if isinstance(part, str) else " " for part in parts))


def ends_paragraph(element: HtmlElement) -> bool:
    """The second of two line breaks."""
    before = element.getprevious() if element.tag == "br" else None
    return before is not None and before.tag == "br" and not (before.tail or "").strip()


def without_captions(blocks: list[str | Picture]) -> tuple[str | Picture, ...]:
    """Pages repeat captions in galleries, and copy sentences into them. A model must not see it."""
    pictures = [block for block in blocks if isinstance(block, Picture)]
    labels = {text.rstrip(".") for p in pictures for text in (p.caption, p.credit) if text}
    blocks = [b for b in blocks if isinstance(b, Picture) or (b and b.rstrip(".") not in labels)]
    whole = " ".join(block for block in blocks if isinstance(block, str))
    captions = {picture.caption.rstrip(".") for picture in pictures}
    whole = mask(whole, {caption for caption in captions if len(caption.split()) >= QUOTED_WORDS})

    kept: list[str | Picture] = []
    start = 0
    for block in blocks:
        if isinstance(block, str):
            masked, start = whole[start : start + len(block)], start + len(block) + 1
            block = unmasked_sentences(block, masked) if "\0" in masked else block
        kept.append(block)
    return tuple(filter(None, kept))


def mask(text: str, captions: set[str]) -> str:
    """Zeros in place of each caption, which may run over several paragraphs. One pass for all."""
    head, lengths = 2 * QUOTED_WORDS - 1, defaultdict(set)
    for caption in captions:
        lengths[caption[:head]].add(len(caption))
    parts, done = [], 0
    for word in re.finditer(r"(?<!\w)\S", text if captions else ""):
        start = word.start()
        for length in lengths.get(text[start : start + head], ()):
            if start + length > done and text[start : start + length] in captions:
                parts += [text[done:start], "\0" * (start + length - max(start, done))]
                done = start + length
    return "".join([*parts, text[done:]])


def unmasked_sentences(paragraph: str, masked: str) -> str:
    kept, start = [], 0
    for sentence in sentences(paragraph):
        if "\0" not in masked[start : start + len(sentence)]:
            kept.append(sentence)
        start += len(sentence) + 1
    return " ".join(kept)
