"""Walk an article's elements in reading order, and give each caption to its pictures."""

import re
from dataclasses import dataclass
from itertools import groupby

from lxml import etree
from lxml.html import HtmlElement

from sources.web import figures
from sources.web.figures import Caption
from sources.web.layout import HEADINGS, MARGIN, leads_away, squeeze, text_of
from support.corpus import Picture
from support.sentences import sentences

INLINE = {
    *("a", "abbr", "b", "bdi", "bdo", "big", "cite", "code", "data", "del", "dfn", "em", "font"),
    *("i", "img", "ins", "kbd", "mark", "nobr", "noscript", "picture", "q", "s", "samp", "small"),
    *("source", "span", "strike", "strong", "sub", "sup", "time", "tt", "u", "var", "wbr"),
}
EMPHASIS = {"em", "i", "small", "sub", "sup", "cite"}
OTHER_MEDIA = {"video", "audio", "iframe", "object"}
NUMBERED = re.compile(r"(Figure|Fig\.|Plate) ?\d+(\.\d+)*( ?[:–—-]|\.) ")
ADVERT = re.compile(r"(advert(isement)?|ad|sponsored( content)?|promoted)\W*(:.*)?", re.I)
SIGNPOST = re.compile(r"scroll down for .{0,30}|(read more|related( articles?)?)(:.*)?", re.I)
QUOTED_WORDS = 6  # a shorter caption, such as a name, may well occur in the text by itself


@dataclass
class Text:
    text: str
    emphasised: bool = False
    paragraph: bool = False  # in a <p>, and not a loose label
    margin: bool = False  # a link, a byline or the like: not the article's text


@dataclass
class Image:
    address: str
    label: str  # Markdown's stand-in for a caption
    doubtful: bool  # part of the article only if it has a caption
    teaser: bool  # links to another page
    fallback: bool  # in <noscript>
    twinned: bool = False
    caption: str = ""
    credit: str = ""


Item = Text | Image | Caption


class Walker:
    """Keeps a list of items for each open element. A caption is settled as soon as an element
    closes that holds both it and a picture, so the nearest pictures win."""

    def __init__(self) -> None:
        self.items: list[list[Item]] = [[]]
        self.contexts: list[frozenset[str]] = [frozenset()]  # the tags and roles that are open
        self.line: list[tuple[str, frozenset[str]]] = []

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
            context.add("margin")
        if is_block(element):
            self.end_line()
            self.items.append([])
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
        self.items[-1].append(caption)
        self.contexts.append(frozenset({"settled"}))

    def close(self, element: HtmlElement) -> None:
        if "settled" not in self.contexts.pop() and is_block(element):
            self.end_line()
            items = self.items.pop()
            if figures.is_figure(element):
                items = settle_figure(items)
            elif any(isinstance(item, Image) for item in items):
                items = settle(items)
            elif element.tag == "tr":
                items = join_cells(items)
            self.items[-1] += items
        elif element.tag in EMPHASIS and self.last_image() and ends_line(element):
            self.end_line()  # an italic line under a picture, with more text in its paragraph
        self.write(element.tail)

    def add_image(self, element: HtmlElement) -> None:
        address, context = figures.image_address(element), self.contexts[-1]
        if not address or context >= {"margin", "away"}:
            return
        doubtful = "margin" in context or figures.is_decoration(element, address)
        if doubtful and any(text.strip() for text, _ in self.line):
            return  # an icon in the middle of a sentence
        self.end_line()
        label = element.get("data-label", "")
        image = Image(address, label, doubtful, "away" in context, "noscript" in context)
        last = self.last_image()
        if last and not last.twinned and last.fallback != image.fallback and not doubtful:
            last.twinned = not last.doubtful  # one picture, given with and without scripts
            if last.twinned:
                last.address = address if last.address.startswith("data:") else last.address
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
        self.line = []
        if text := squeeze("".join(text for text, _ in runs)):
            contexts = [context for text, context in runs if any(map(str.isalnum, text))]
            emphasised = all(
                context & EMPHASIS and context.isdisjoint(HEADINGS) for context in contexts
            )
            paragraph = all("p" in context for context in contexts)
            link = all("away" in context for context in contexts)
            self.items[-1].append(Text(text, emphasised and not link, paragraph, link))


def is_block(element: HtmlElement) -> bool:
    """Whether it ends a paragraph, as the second of two line breaks does too."""
    if element.tag != "br":
        return element.tag not in INLINE
    before = element.getprevious()
    return before is not None and before.tag == "br" and not (before.tail or "").strip()


def ends_line(element: HtmlElement) -> bool:
    following = element.getnext()
    if (element.tail or "").strip(" "):
        return element.tail.lstrip(" ").startswith("\n")
    return following is not None and following.tag == "br"


def join_cells(items: list[Item]) -> list[Item]:
    """A row of data is one paragraph. Tables also lay out pages: those rows are left alone."""
    cells = [item for item in items if isinstance(item, Text) and not item.paragraph]
    if len(cells) < max(2, len(items)) or any(cell.emphasised for cell in cells):
        return items
    return [Text(", ".join(cell.text for cell in cells if cell.text and not cell.margin))]


def give(images: list[Image], captions: list[Caption]) -> None:
    """Pictures side by side share a caption, unless there is one for each."""
    texts = list(dict.fromkeys(caption.text for caption in captions if caption.text))
    credit = " ".join(dict.fromkeys(caption.credit for caption in captions if caption.credit))
    bare: list[Image] = []
    for image in reversed(images):
        if image.caption and bare:
            break
        if not image.caption:
            bare.insert(0, image)
    bare = [image for image in bare if not image.doubtful] or bare
    for index, image in enumerate(bare):
        image.caption = texts[index] if len(texts) == len(bare) else " ".join(texts)
    for image in bare or images[-1:]:
        image.credit = image.credit or credit


def settle(items: list[Item]) -> list[Item]:
    """Captions go to the pictures just before them; just after, in a frame that opens with one."""
    runs = [list(run) for _, run in groupby(items, type)]
    above = isinstance(items[0], Caption) and isinstance(items[-1], Image)
    for first, second in zip(runs, runs[1:]):
        images, captions = (second, first) if above else (first, second)
        give(
            [i for i in images if isinstance(i, Image)],
            [c for c in captions if isinstance(c, Caption)],
        )
    return [item for item in items if not isinstance(item, Caption)]


def settle_figure(items: list[Item]) -> list[Item]:
    """None of a figure's text is the article's: it is a caption, a credit or a control."""
    texts = [item for item in items if isinstance(item, Text) and item.text and not item.margin]
    seen: dict[str, Image] = {}
    parts: list[Item] = [
        item
        for item in items
        if isinstance(item, Caption)
        or (isinstance(item, Image) and seen.setdefault(item.address, item) is item)
    ]
    if not seen:
        return [Text("")]
    settle(parts)
    loose = [
        figures.split_credit(item.text)
        if item.paragraph or len(item.text.split()) >= QUOTED_WORDS
        else Caption(credit=item.text)
        for item in texts
    ]
    give(list(seen.values()), loose)
    return [*seen.values(), Text("")]


def caption_by_style(items: list[Item]) -> list[Item]:
    """Without markup, a caption is the line under a picture: in italics, numbered, or a credit."""
    styled: list[Item] = []
    last: Image | None = None
    for item in items:
        if isinstance(item, Text) and last and item.text:
            caption = figures.split_credit(item.text)
            looks_like_one = item.emphasised or NUMBERED.match(item.text) or caption.credit
            if not caption.text or (looks_like_one and not last.caption and not last.doubtful):
                last.caption, last.credit = last.caption or caption.text, caption.credit
                continue
        if not (isinstance(item, Text) and not item.text):
            last = item if isinstance(item, Image) else None
        styled.append(item)
    return styled


def read_blocks(body: HtmlElement) -> tuple[str | Picture, ...]:
    """Paragraphs and pictures in order. A picture's `url` is its address as the page spells it."""
    items = caption_by_style(Walker().read(body))
    certain = {item.address for item in items if isinstance(item, Image) and not item.doubtful}
    blocks: list[str | Picture] = []
    for item in items:
        if isinstance(item, Text):
            if not (item.margin or ADVERT.fullmatch(item.text) or SIGNPOST.fullmatch(item.text)):
                blocks.append(item.text)
        elif isinstance(item, Image) and not ADVERT.fullmatch(item.caption or item.label):
            label = figures.split_credit(item.label)
            captioned = item.caption or (len(label.text.split()) > 2 and not item.teaser)
            if not item.doubtful or (captioned and item.address not in certain):
                caption, credit = item.caption or label.text, item.credit or label.credit
                blocks.append(Picture(caption=caption, credit=credit, url=item.address))
    return without_captions(blocks)


def without_captions(blocks: list[str | Picture]) -> tuple[str | Picture, ...]:
    """Pages repeat captions in galleries, and copy sentences into them. A model must not see it."""
    pictures = [block for block in blocks if isinstance(block, Picture)]
    labels = {text.rstrip(".") for p in pictures for text in (p.caption, p.credit) if text}
    blocks = [b for b in blocks if isinstance(b, Picture) or (b and b.rstrip(".") not in labels)]
    whole = " ".join(block for block in blocks if isinstance(block, str))
    captions = dict.fromkeys(picture.caption.rstrip(".") for picture in pictures)
    for caption in sorted(captions, key=len, reverse=True):
        if len(caption.split()) >= QUOTED_WORDS:  # it may run over several paragraphs
            whole = whole.replace(caption, "\0" * len(caption))

    kept: list[str | Picture] = []
    start = 0
    for block in blocks:
        if isinstance(block, str):
            masked, start = whole[start : start + len(block)], start + len(block) + 1
            block = unmasked_sentences(block, masked) if "\0" in masked else block
        kept.append(block)
    return tuple(filter(None, kept))


def unmasked_sentences(paragraph: str, masked: str) -> str:
    kept, start = [], 0
    for sentence in sentences(paragraph):
        if "\0" not in masked[start : start + len(sentence)]:
            kept.append(sentence)
        start += len(sentence) + 1
    return " ".join(kept)
