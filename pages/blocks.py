"""Walk an article's elements in reading order, and give each caption to its pictures."""

import re

from lxml import etree
from lxml.html import HtmlElement

from pages import figures
from pages.credits import Caption, split_credit
from pages.layout import HEADINGS, MARGIN, OUTSIDE, PICTURE_LINK, leads_away, names
from pages.pairing import (
    CONTROL,
    Image,
    Item,
    Text,
    caption_by_box,
    caption_by_style,
    file_of,
    note_box,
    settle,
    settle_figure,
)
from sources.page_text import SIGNPOST, ends_paragraph, text_of, without_captions
from sources.user_files import squeeze
from support.corpus import Picture

INLINE = {
    *("a", "abbr", "b", "bdi", "bdo", "big", "cite", "code", "data", "del", "dfn", "em", "font"),
    *("i", "img", "ins", "kbd", "mark", "nobr", "noscript", "picture", "q", "s", "samp", "small"),
    *("source", "span", "strike", "strong", "sub", "sup", "time", "tt", "u", "var", "wbr"),
    "br",
}
EMPHASIS = {"em", "i", "small", "sub", "sup", "cite"}
OTHER_MEDIA = {"video", "audio", "iframe", "object"}
NO_BOX = {"p", "article", "main", "body", "html"}  # their text runs on past a picture
NO_KIND = {*HEADINGS, "blockquote", "pre"}
ADVERT = re.compile(r"(advert(isement)?|ad|sponsored( content)?|promoted)\W*(:.*)?", re.I)


class Walker:
    """Keeps a list of items for each open element. A caption is settled as soon as an element
    closes that holds both it and a picture, so the nearest pictures win."""

    def __init__(self) -> None:
        self.items: list[list[Item]] = [[]]
        self.contexts: list[frozenset[str]] = [frozenset()]  # the tags and roles that are open
        self.line: list[tuple[str, frozenset[str]]] = []
        self.kinds = [""]  # of the open blocks

    def read(self, body: HtmlElement) -> list[Item]:
        walk = etree.iterwalk(body, events=("start", "end"))
        for event, element in walk:
            if event == "end":
                self.close(element)
            elif element is not body and figures.is_caption(element):
                self.open_caption(element)
                walk.skip_subtree()
            else:
                self.open(element)
        return self.items[0]

    def open(self, element: HtmlElement) -> None:
        context = {element.tag}
        if element.tag == "a" and leads_away(element):
            context.add("away")
        if MARGIN in element.attrib:
            context.add(OUTSIDE if element.get(MARGIN) else "margin")
        if is_block(element):
            self.end_line()
            self.items.append([])
            self.kinds.append(kind_of(element))
        self.contexts.append(self.contexts[-1] | context)
        if element.tag == "img":
            self.add_image(element)
        elif element.tag in OTHER_MEDIA:
            self.items[-1].append(Text(""))  # its caption must not go to the picture above
        self.write(" " if element.tag == "br" else element.text)

    def open_caption(self, element: HtmlElement) -> None:
        self.end_line()
        links = [link for link in element.iter("a") if leads_away(link)]
        linked = "away" in self.contexts[-1] or text_of(element) in map(text_of, links)
        caption = figures.read_caption(element)
        last = self.last_image()
        if linked and caption.text and last and last.teaser:
            caption = Caption()  # the headline of another story
        above_table = element.xpath("following-sibling::*[1][self::table]")
        of_table = above_table and caption.text.startswith("Table")
        if of_table or names(element)[:2] == ["code", "block"]:
            caption = Caption()
        self.items[-1].append(caption)
        self.contexts.append(frozenset({"settled"}))

    def close(self, element: HtmlElement) -> None:
        if "settled" not in self.contexts.pop() and is_block(element):
            self.end_line()
            items, _ = self.items.pop(), self.kinds.pop()
            if figures.is_figure(element):
                items = settle_figure(items)
            elif any(isinstance(item, Image) for item in items):
                if element.tag not in NO_BOX:
                    note_box(items)
                items = settle(items)
            elif element.tag == "tr":
                items = join_cells(items)
            elif element.tag == "table" and element.find("caption") is not None:
                items = [Text(""), *(i for i in items if isinstance(i, Text))]  # no picture's
            self.items[-1] += items
        elif element.tag in EMPHASIS and self.last_image() and ends_line(element):
            self.end_line()  # an italic line under a picture, with more text in its paragraph
        self.write(element.tail)

    def add_image(self, element: HtmlElement) -> None:
        address, context = figures.image_address(element), self.contexts[-1]
        margin, teaser = not context.isdisjoint({"margin", OUTSIDE}), "away" in context
        if not address or (margin and teaser):
            return
        decoration = figures.is_decoration(element, address)
        doubtful = margin or decoration
        if doubtful and any(t.strip() and c.isdisjoint({"margin", OUTSIDE}) for t, c in self.line):
            return  # an icon in the middle of a sentence
        self.end_line()
        image = Image(
            address, element.get("data-label", ""), doubtful, teaser, "noscript" in context
        )
        image.element = element
        image.modest = teaser or "margin" in context or figures.is_modest(element, address)
        last = self.last_image()
        twin = last and not last.twinned and last.fallback != image.fallback
        if last and twin and not decoration and last.doubtful == doubtful:
            last.twinned = True  # one picture, given with and without scripts
            if is_stand_in(last, image):
                last.address = address
            return
        self.items[-1].append(image)

    def last_image(self) -> Image | None:
        """The picture that nothing has followed yet."""
        return next((item for item in self.items[-1][-1:] if isinstance(item, Image)), None)

    def write(self, text: str | None) -> None:
        if text:
            self.line.append((text, self.contexts[-1]))

    def end_line(self) -> None:
        runs = [run for run in self.line if not run[1] & {"margin", "noscript"}]
        inside = [run for run in runs if OUTSIDE not in run[1]]
        outside = not any(text.strip() for text, _ in inside)
        runs, self.line = runs if outside else inside, []
        if text := squeeze("".join(text for text, _ in runs)):
            contexts = [context for text, context in runs if any(map(str.isalnum, text))]
            emphasised = all(
                context & EMPHASIS and context.isdisjoint(HEADINGS) for context in contexts
            )
            paragraph = all("p" in context for context in contexts)
            link = all("away" in context for context in contexts)
            line = Text(text, emphasised and not link, paragraph, link or outside)
            line.outside = outside and not link
            if all(context.isdisjoint(NO_KIND) for context in contexts):
                line.kind = self.kinds[-1]
            self.items[-1].append(line)


def kind_of(block: HtmlElement) -> str:
    """What a style sheet would know it by: its class, or else its parent's."""
    styled = block if block.get("class") or block.getparent() is None else block.getparent()
    return f"{block.tag} {styled.tag} {styled.get('class', '')}"


def is_stand_in(first: Image, second: Image) -> bool:
    """A script would swap a blurred `src` for the picture that <noscript> holds."""
    unloaded = first.element is not None and first.address == first.element.get("src")
    whole = second.fallback and second.element is not None
    whole = whole and bool(PICTURE_LINK.search(second.address) or figures.sizes(second.element))
    return first.address.startswith("data:") or (
        unloaded and whole and "_files/" not in first.address
    )


def is_block(element: HtmlElement) -> bool:
    return ends_paragraph(element) or element.tag not in INLINE


def ends_line(element: HtmlElement) -> bool:
    following = element.getnext()
    if (element.tail or "").strip(" "):
        return element.tail.lstrip(" ").startswith("\n")
    return following is not None and following.tag == "br"


def join_cells(items: list[Item]) -> list[Item]:
    """A row of data is one paragraph. Tables also lay out pages: those rows are left alone."""
    shown = [item for item in items if not (isinstance(item, Text) and item.outside)]
    cells = [item for item in shown if isinstance(item, Text) and not item.paragraph]
    if len(cells) < max(2, len(shown)) or any(cell.emphasised for cell in cells):
        return items
    return [Text(", ".join(cell.text for cell in cells if cell.text and not cell.margin))]


def read_items(body: HtmlElement) -> list[str | Image]:
    """The article's paragraphs and pictures, in order."""
    items = caption_by_style(caption_by_box(Walker().read(body)))
    images = [item for item in items if isinstance(item, Image)]
    first = {file_of(image.address): image for image in reversed(images) if not image.doubtful}
    kept: list[str | Image] = []
    for item in items:
        if isinstance(item, Text):
            if not (
                item.margin or any(p.fullmatch(item.text) for p in (ADVERT, SIGNPOST, CONTROL))
            ):
                kept.append(item.text)
        elif isinstance(item, Image) and not ADVERT.fullmatch(item.caption or item.label):
            label = split_credit(item.label)
            captioned = item.caption or (len(label.text.split()) > 2 and not item.teaser)
            item.caption, item.credit = item.caption or label.text, item.credit or label.credit
            twin = first.setdefault(file_of(item.address), item) if captioned else None
            if not item.doubtful or twin is item:
                kept.append(item)
            elif twin and not twin.caption:  # only its copy in the lightbox has the caption
                twin.caption, twin.credit, twin.written = item.caption, item.credit, item.written
    return kept


def read_blocks(body: HtmlElement) -> tuple[str | Picture, ...]:
    """Paragraphs and pictures in order. A picture's `url` is its address as the page spells it."""
    return without_captions(
        [
            i if isinstance(i, str) else Picture(caption=i.caption, credit=i.credit, url=i.address)
            for i in read_items(body)
        ]
    )
