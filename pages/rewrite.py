"""A copy of a page's source with new captions in it, and every other byte as it was.

Only words that the page itself marks as a caption make way, and never a credit or a licence among
them. A caption that was guessed stays, as does anything in doubt; the new one goes beside it.
"""

import html
import os
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from urllib.parse import quote

from lxml.html import HtmlElement
from w3lib.encoding import html_body_declared_encoding, read_bom

from pages import markup
from pages.blocks import read_items
from pages.credits import RIGHTS, before_any_credit, is_name
from pages.figures import source_offset
from pages.layout import AT, HEADINGS, NAME_ATTRIBUTES, NO_TEXT, erase, names
from pages.markdown import SLOT
from pages.page import find_body
from pages.pairing import PANEL, Image
from sources.files import LINE_END
from sources.page_text import decode, text_of
from sources.user_files import MARKDOWN_SUFFIXES, squeeze
from support.console import UserError, notice, printable

# A comment, an element that holds no text of the page's, or a tag.
TAG = (
    r"<!--.*?(?:-->|\Z)|<(?P<raw>script|style|svg|textarea|title)(?=[\s>]).*?(?:</(?P=raw)\s*>|\Z)"
    r"""|<(?P<slash>/?)(?P<name>[a-z][^\s/<>]*+)(?:=\s*+"[^"]*+"|=\s*+'[^']*+'|[^<>])*+>"""
)
TAGS = re.compile(TAG, re.I | re.S)
HTML_PIECE = re.compile(rf"{TAG}|(?P<sign>&#?\w{{1,32}};|\S)|\s+", re.I | re.S)
MARKDOWN_PIECE = re.compile(
    rf"{TAG}|\]\([^()\n]{{0,500}}\)|(?:\\(?=[^\w\s]|_))?(?P<sign>&#?\w{{1,32}};|\S)|\s+",
    re.I | re.S,
)
EMPTIED = re.compile(r"<(\w+)[^<>]*></\1>|<br\s*/?>|(\*+|_+|`)\2|\[\]\([^()]*\)")
ACTIVE = re.compile(  # what Markdown, or a site's generator, would not take for text
    r"""[\\`*_\[\]<>&|{}$~^"@#]|^[-+=:]|(?<=\d)[.)](?= )|:(?=//)|(?<=www)\.|(?<!\w)'|'(?!\w)"""
)
TWIN = re.compile(r"\s*<noscript.{0,5000}?</noscript>", re.I | re.S)
WRAPPERS = ("a", "picture", "noscript", "span", "button", "amp-img", "b", "strong", "em", "p")
NUMBER = re.compile(
    r"(?i:fig\w*|abb\w*|plate|photo|image|рис\w*|[图図])\.? ?\w?\d[\d.-]*\w?[ :.–—|-]+"
)
CAPTION = re.compile("caption|cutline|gallerytext", re.I)
DOUBTS = {"no", "non", "not", "after", "before", "note", "warning", "caution", "alert", "license"}
REACH = 5000  # signs and tags, from where a caption's element begins to the end of its text

Edit = tuple[int, int, str]  # from, to, and the text that goes there


def rewrite(
    path: Path,
    captions: Mapping[int, str],
    loose: Sequence[tuple[Path, str]],
    folder: Path,
    encoding: str | None = None,
    keep: bool = False,
) -> bytes:
    """`captions` go by the picture's number in the page. `loose` pictures are added at the end,
    with addresses that start from `folder`. With `keep`, text is only added."""
    data = path.read_bytes()
    _, encoding = decode(data, path, encoding)
    encoding = read_bom(data)[0] or encoding.removesuffix("-sig")  # the mark stays in the source
    try:
        source = data.decode(encoding, "surrogateescape")
        if source.encode(encoding, "surrogateescape") != data:
            raise UnicodeError
    except UnicodeError:
        raise UserError(f"{path} can't be copied exactly as {encoding}; save it as UTF-8") from None

    mark = len(source) - len(source.lstrip("\ufeff"))
    text = LINE_END.sub("\n", source[mark:]).encode(errors="replace").decode()
    page = Page(text, path, keep)
    edits = page.edits(captions)
    edits += [page.append(os.path.relpath(file, folder), caption) for file, caption in loose]

    pairs = [m.start() - n - mark for n, m in enumerate(re.finditer("\r\n", source))]
    line_end = next(iter(LINE_END.findall(source[:100_000])), "\n")
    declared = html_body_declared_encoding(data)
    if data.isascii() and not page.markdown and b"\0" not in data:
        encoding = declared if declared == "utf-8" else "ascii"  # a browser would have to guess
    parts, done = [], 0
    for start, end, new in sorted(edits, key=lambda edit: edit[:2]):
        start, end = (mark + place + bisect_left(pairs, place) for place in (start, end))
        parts.append(source[done:start].encode(encoding, "surrogateescape"))
        parts.append(new.replace("\n", line_end).encode(encoding, "xmlcharrefreplace"))
        done = max(done, end)
    return b"".join([*parts, source[done:].encode(encoding, "surrogateescape")])


class Page:
    """The source, read again with each element's place in it."""

    def __init__(self, text: str, path: Path, keep: bool) -> None:
        self.text, self.keep = text, keep
        self.markdown = path.suffix.lower() in MARKDOWN_SUFFIXES
        marked = text if self.markdown else TAGS.sub(with_offset, text)
        items = read_items(find_body(markup.parse_text(marked, path))[1])
        self.images = [item for item in items if isinstance(item, Image)]
        whole = markup.parse_text(marked, path)  # with its furniture
        for element in list(whole.iter(*NO_TEXT)):
            erase(element)
        self.elements = {source_offset(e): e for e in whole.iter() if source_offset(e) >= 0}
        end = None if self.markdown else re.search(r"</(article|main|body)\s*>", text, re.I)
        self.end = end.start() if end else len(text)

    def edits(self, captions: Mapping[int, str]) -> list[Edit]:
        edits: list[Edit] = []
        shared: dict[Edit, list[str]] = defaultdict(list)  # pictures side by side have one caption
        for number, image in enumerate(self.images):
            written = ((old, self.elements.get(old.at)) for old in image.written)
            marked = [(old, e) for old, e in written if e is not None and is_marked(e)]
            found = (self.find(own_words(old.text, e), old.at, text_of(e)) for old, e in marked)
            places = list(filter(None, found))
            new = self.escape(captions.get(number, ""))
            if places:
                for place in places:
                    shared[place].append(new)
            elif new and (added := self.add(image, new)):
                edits += added
            elif new:
                notice(printable(f"Found no place for the caption of {image.address[:200]}."))
        for (start, end, markup_within), texts in shared.items():
            if all(texts):  # else it is also the caption of a picture that keeps it
                edits.append((start, end, " ".join(dict.fromkeys(texts)) + markup_within))
            elif any(texts):
                notice("A shared caption stays, as not all of its pictures have a new one.")
        return edits

    def escape(self, caption: str) -> str:
        """Character references mean the same in every place where a caption can go."""
        if not self.markdown:
            return html.escape(squeeze(caption), quote=False).replace("{", "&#123;")
        return ACTIVE.sub(lambda sign: f"&#{ord(sign[0])};", squeeze(caption))

    def find(self, old: str, at: int, whole: str) -> Edit | None:
        """The part of a caption that may go, and the markup to keep from there. The caption is
        looked for within `whole`, the text that begins `at` that place."""
        number = NUMBER.match(old + " ") or PANEL.match(old)
        wanted = "".join(before_any_credit(old[number.end() if number else 0 :]).split())
        if self.keep or not wanted:
            return None
        pieces = self.pieces(at, REACH + 2 * len(wanted))
        seen: list[tuple[re.Match[str], str]] = []
        room = sum(map(str.isalnum, whole)) - sum(map(str.isalnum, wanted))
        for first in range(REACH):
            room -= sum(map(str.isalnum, seen[first - 1][1])) if first else 0
            if room < 0:
                break
            matched, within, i = 0, "", first
            while matched < len(wanted):
                seen += islice(pieces, max(0, i + 1 - len(seen)))
                if i == len(seen):
                    return None
                piece, sign = seen[i]
                if sign and wanted.startswith(sign, matched):
                    matched += len(sign)
                elif matched and (not sign or (self.markdown and sign in "*_`[")):
                    within += piece[0].strip() * (piece["sign"] is None or bool(sign))
                else:
                    break
                i += 1
            else:
                while (shorter := EMPTIED.sub("", within)) != within:
                    within = shorter
                return seen[first][0].start(), seen[i - 1][0].end(), within
        return None

    def pieces(self, start: int, most: int) -> Iterator[tuple[re.Match[str], str]]:
        """Each tag, space or sign from there on, with what a reader sees of it."""
        pattern = MARKDOWN_PIECE if self.markdown else HTML_PIECE
        for piece in islice(pattern.finditer(self.text, start), most):
            yield piece, squeeze(html.unescape(piece["sign"] or ""))

    def add(self, image: Image, new: str) -> list[Edit]:
        """For a picture without a caption in the text."""
        assert image.element is not None
        if slot := re.fullmatch(r"(\d+),(\d+),(\d+),(\w+)", image.element.get(SLOT, "")):
            return [self.fill(int(slot[1]), int(slot[2]), int(slot[3]), slot[4], new, image)]
        shown = image.element if AT in image.element.attrib else image.element.getparent()
        if (frame := self.elements.get(source_offset(shown))) is None:
            return []
        start, end = source_offset(frame), self.end_of(frame)
        wrappers = (*WRAPPERS, "div") if image.twinned else WRAPPERS
        while (parent := frame.getparent()).tag in wrappers and is_alone(parent):
            if not (closed := self.end_of(parent)):
                break
            frame, start, end = parent, source_offset(parent), closed
        if not end:
            return []
        if twin := TWIN.match(self.text, end):
            end = twin.end()
        if parent.tag in (*WRAPPERS, "h1", "h2", "h3"):  # a figure can't stand within a sentence
            return [(end, end, f'<span class="caption" style="display: block">{new}</span>')]
        figure = next(frame.iterancestors("figure"), None)
        if figure is None or len(list(islice(figure.iter("img"), 3))) > 1 + image.twinned:
            return [
                (start, start, "<figure>"),
                (end, end, f"<figcaption>{new}</figcaption></figure>"),
            ]
        if (holder := figure.find(".//figcaption")) is not None:  # what it holds stays
            tag = TAGS.match(self.text, max(0, source_offset(holder)))
            return [(tag.end(), tag.end(), new + " " * bool(text_of(holder)))] if tag else []
        if closed := self.end_of(figure):
            end = self.text.rindex("<", 0, closed)
        return [(end, end, f"<figcaption>{new}</figcaption>")]

    def fill(self, start: int, end: int, after: int, form: str, new: str, image: Image) -> Edit:
        """A Markdown picture's slot, or a line under the picture if the slot is not free."""
        old = self.text[start:end]
        if form == "parameter":
            return start, end, f' caption="{new}"'
        if form == "body":
            return start, end, f"\n\n{new}"
        if form == "text" and not image.written:  # else the caption stands elsewhere
            if not old.strip() or not (image.label or self.keep or RIGHTS.search(old)):
                return (start, end, new) if old.strip() else (start, start, new)
            if (place := self.find(image.caption, start, old)) and place[1] <= end:
                return place[0], place[1], new + place[2]
        if form == "text" and any(old.at == start for old in image.written):
            return start, start, f"{new} "  # a shortcode's caption, of which nothing may go
        ends_line = self.text[after : after + 1] in ("", "\n")
        in_table = "|" in self.text[self.text.rfind("\n", 0, start) + 1 : start] and form != "line"
        return after, after, f"\n*{new}*" if ends_line and not in_table else f" *{new}* "

    def end_of(self, element: HtmlElement) -> int:
        """Just after its end tag, or 0 if it has none nearby."""
        depth, own, start = 0, "", source_offset(element)
        for tag in islice(TAGS.finditer(self.text, start), 500 if start >= 0 else 0):
            name = (tag["name"] or "").lower()
            if name != (own := own or name):
                continue
            depth += -1 if tag["slash"] else 1
            if not depth or name == "img":
                return tag.end()
            if depth > 1 and name in ("p", "a"):  # the next one closes it
                break
        return 0

    def append(self, address: str, caption: str) -> Edit:
        address, new = quote(os.fsencode(Path(address).as_posix())), self.escape(caption)
        figure = f'<figure><img src="{address}"><figcaption>{new}</figcaption></figure>\n'
        gap = "\n" if self.text.endswith("\n") else "\n\n"
        return self.end, self.end, f"{gap}![{new}]({address})\n" if self.markdown else figure


def is_marked(element: HtmlElement) -> bool:
    """The reader takes more for a caption, such as class="photo-description", than may be lost."""
    if element.tag in ("figcaption", "caption"):
        return True
    said = " ".join(element.get(name, "") for name in NAME_ATTRIBUTES)
    return bool(CAPTION.search(said)) and DOUBTS.isdisjoint(names(element))


def own_words(caption: str, element: HtmlElement) -> str:
    """A marked caption, up to where its markup hints at something else: a second line, a
    source, a link to a licence, or a name that is set apart at its end."""
    hints = [text_of(part) for part in element.iterdescendants("p", "div", "li", *HEADINGS)]
    after = "string(following-sibling::node()[normalize-space()][1])"
    hints += [squeeze(line.xpath(after)) for line in element.iterdescendants("br")]
    ends = [caption.find(hint) for hint in hints if hint and caption.find(hint) > 0]
    for part in element.iterdescendants("a", "cite", "span"):
        said = " ".join(part.get(name, "") for name in ("class", "rel", "href"))
        if (place := caption.find(text_of(part)) if text_of(part) else -1) >= 0:
            sentence = caption.rfind(". ", 0, place) + 1
            source = part.tag == "cite" or re.search("licen[cs]e|commons|author|source", said)
            ends += [sentence] if source or (sentence and "//" in said) else []
    last = element.xpath(
        "(.//text()[normalize-space()])[last()][not(parent::a[contains(@href, '/wiki/')])]"
    )
    for name in map(squeeze, last):
        if name != caption and caption.endswith(name) and is_name(name):
            ends.append(len(caption) - len(name))
    return caption[: min(ends, default=len(caption))].strip()


def with_offset(tag: re.Match[str]) -> str:
    if not tag["name"] or tag["slash"]:
        return tag[0]
    return f"<{tag['name']} {AT}={tag.start()} {tag.string[tag.end('name') : tag.end()]}"


def is_alone(wrapper: HtmlElement) -> bool:
    """Whether it holds a picture and nothing else."""
    shown = (image for image in wrapper.iter("img") if image.getparent().tag != "noscript")
    if len(list(islice(shown, 2))) > 1:
        return False
    return wrapper.tag in ("a", "button", "picture") or not text_of(wrapper)
