"""Which caption is whose: by markup, by the box that it shares with a picture, or by its style."""

import re
from collections import Counter
from dataclasses import dataclass, field
from itertools import groupby, pairwise

from lxml.html import HtmlElement

from pages.credits import Caption, is_name, split_credit
from support.quotes import QUOTED_WORDS

NUMBERED = re.compile(r"(Figure|Fig\.|Plate) ?\d+(\.\d+)*( ?[:–—-]|\.) ")
PANEL = re.compile(  # the label of a figure's part
    r"(\(([a-z]|[ivx]+|\d\d?)\)|[a-z]\))( |$)|([a-z]|left|right|top|bottom|before|after)\.?$", re.I
)
CITATION = re.compile(r"\b\d{4}[a-z]?\b[^()]*[)\]]\.?$")

BOXED_CHARACTERS = 300  # more is a paragraph, unless it has a credit
CONTROL = re.compile(
    r"((image|photo|slide) )?\d+ ?(of|/) ?\d+\W*|(view|open|show|hide|enlarge|expand|close|next"
    r"|previous|click)( \w+){0,3} (image|photo|picture|gallery|caption|slide|enlarge|fullscreen)s?",
    re.I,
)
NOT_OF_A_PICTURE = re.compile(  # of the author, or of the site
    r"^(\S+ ){1,4}is (an?|the) .{0,60}(writer|reporter|editor|correspondent)"
    r"|\b(Sign up|Subscribe|Donate|Download|Follow us|Join our)\b"
)
DURATION = re.compile(r"\b\d?\d:\d\d\b")  # in a credit, it marks a video's still and headline


@dataclass(eq=False)
class Text:
    text: str
    emphasised: bool = False
    paragraph: bool = False  # in a <p>, and not a loose label
    margin: bool = False  # a link, a byline or the like: not the article's text
    outside: bool = False  # in the margin only by where it stands, so it may be a caption
    kind: str = ""  # its element's tag and class; none for a heading, a quotation or code

    @property
    def is_label(self) -> bool:
        """A few words that are no sentence."""
        few = len(self.text.split(maxsplit=QUOTED_WORDS)) < QUOTED_WORDS and len(self.text) < 60
        return few and not self.text.endswith((".", "。")) or bool(CONTROL.fullmatch(self.text))

    def as_caption(self) -> Caption:
        return split_credit(self.text)


@dataclass
class Image:
    address: str
    label: str  # what stands in for a caption: Markdown's alternative text, or a data attribute
    doubtful: bool  # part of the article only if it has a caption
    teaser: bool  # links to another page
    fallback: bool  # in <noscript>
    twinned: bool = False
    caption: str = ""
    credit: str = ""
    element: HtmlElement | None = None
    modest: bool = False  # small, or beside a byline: only markup can give it a caption
    boxed: list[Text] = field(default_factory=list)  # the lines that share its box
    written: list[Caption] = field(default_factory=list)  # where `caption` came from


Item = Text | Image | Caption
FIGURE_END = Text("", margin=True)


def give(images: list[Image], captions: list[Caption]) -> None:
    """Pictures side by side share a caption, unless there is one for each."""
    copies: dict[str, list[Caption]] = {}  # pages repeat a caption for each size of screen
    for caption in captions:
        if caption.text:
            copies.setdefault(caption.text, []).append(caption)
    credit = " ".join(dict.fromkeys(caption.credit for caption in captions if caption.credit))
    if copies and are_panels(images, next(iter(copies))):
        for image in (image for image in images if image.caption):
            image.caption = " ".join(dict.fromkeys([*copies, image.caption]))
    bare: list[Image] = []
    for image in reversed(images):
        if image.caption and bare:
            break
        if not image.caption:
            bare.append(image)
    bare = [image for image in bare if not image.doubtful][::-1] or bare[::-1]
    shared = [(" ".join(copies), [caption for caption in captions if caption.text])] * len(bare)
    for image, own in zip(bare, copies.items() if len(copies) == len(bare) else shared):
        image.caption, image.written = own
    for image in bare or images[-1:]:
        image.credit = image.credit or credit


def are_panels(images: list[Image], whole: str = "") -> bool:
    """Whether their captions only add to that of the `whole` figure, as "(a) Before" does."""
    own = [image.caption for image in images if image.caption]
    numbered = len(own) > 1 and NUMBERED.match(whole) and not any(map(NUMBERED.match, own))
    return bool(numbered) or all(map(PANEL.match, own))


def settle(items: list[Item]) -> list[Item]:
    """Captions go to the pictures just before them; just after, in a frame that opens with one."""
    if not any(isinstance(item, Caption) for item in items):
        return items
    near: list[Item] = []
    for item in items:
        while isinstance(item, Caption) and near and is_slight(near[-1]):
            near.pop()
        if isinstance(item, Caption) and len(near) == 2 and isinstance(near[0], Image):
            near = near[:1] if isinstance(near[1], Text) and near[1].text else near  # a standfirst
        near.append(item)
    runs = [list(run) for _, run in groupby(near, type)]
    ends = [item for item in near if not is_slight(item)]
    above = isinstance(ends[0], Caption) and isinstance(ends[-1], Image)
    if above and is_title(ends[0], [item for item in ends if isinstance(item, Image)]):
        runs = []
    for first, second in pairwise(runs):
        images, captions = (second, first) if above else (first, second)
        give(
            [i for i in images if isinstance(i, Image)],
            [c for c in captions if isinstance(c, Caption)],
        )
    return [item for item in items if not isinstance(item, Caption)]


def is_title(first: Item, images: list[Image]) -> bool:
    """Whether it heads a gallery, whose pictures have captions of their own."""
    if len(images) < 2 or not isinstance(first, Caption):
        return False
    return any(image.boxed for image in images) or not are_panels(images, first.text)


def is_slight(item: Item) -> bool:
    """A counter, a link or the like, which does not part a picture from its caption."""
    return isinstance(item, Text) and (
        item.margin or bool(item.text and item.kind and item.is_label)
    )


def settle_figure(items: list[Item]) -> list[Item]:
    """None of a figure's text is the article's: it is a caption, a credit or a control."""
    seen: dict[str, Image] = {}
    parts: list[Item] = [
        item
        for item in items
        if isinstance(item, Caption)
        or (isinstance(item, Image) and seen.setdefault(file_of(item.address), item) is item)
    ]
    if not seen:
        return [Text("")]
    settle(parts)
    loose = [
        Caption(credit=line.text)
        if not line.paragraph and line.is_label and is_name(line.text)
        else line.as_caption()
        for line in lines_of(items)
        if not (line.margin and (line.is_label or not line.outside))
    ]
    give(list(seen.values()), loose)
    return [*seen.values(), FIGURE_END]


def file_of(address: str) -> str:
    """One picture in several sizes has addresses that differ only in their queries."""
    return re.sub(r"(\.(jpe?g|png|webp))\?.*", r"\1", address)


def lines_of(items: list[Item]) -> list[Text]:
    return [i for i in items if isinstance(i, Text) and i.text and not CONTROL.fullmatch(i.text)]


def note_box(items: list[Item]) -> None:
    """A short text under the only picture of a box may be its caption: `caption_by_box` decides."""
    images = [item for item in items if isinstance(item, Image)]
    if len(images) != 1 or (image := images[0]).boxed or image.modest or image.caption:
        return
    place = next(i for i, item in enumerate(items) if item is image)
    before, after = lines_of(items[:place]), lines_of(items[place:])
    plain = all(line.kind and (line.outside or not line.margin) for line in before + after)
    if plain and all(line.is_label for line in before) and read_box(after, image.doubtful).text:
        image.boxed = after
        image.credit = image.credit or " ".join(i.credit for i in items if isinstance(i, Caption))


def read_box(lines: list[Text], doubtful: bool) -> Caption:
    """One sentence or two, with any labels as its credit; or else a label that is no credit."""
    if len(lines) > 4 or any(len(line.text) > 3 * BOXED_CHARACTERS for line in lines):
        return Caption()
    parts = [(line, line.as_caption()) for line in lines]
    said = parts[:1] + [(line, part) for line, part in parts[1:] if not is_name(part.text)]
    texts = [part for line, part in said if part.text and not line.is_label]
    if not texts and not doubtful:
        texts = [part for _, part in parts[:1] if len(parts) > 1 or not is_name(part.text)]
    if len(texts) != 1 or NOT_OF_A_PICTURE.search(texts[0].text):
        return Caption()
    rest = (part.credit or line.text for line, part in parts if part is not texts[0])
    credit = " ".join(filter(None, (texts[0].credit, *rest)))
    fits = " " in texts[0].text and (credit or len(texts[0].text) <= BOXED_CHARACTERS)
    return Caption(texts[0].text, credit) if fits else Caption()


def caption_by_box(items: list[Item]) -> list[Item]:
    """Such a text is a caption unless it is dressed like the article's own paragraphs. So are
    lines of a kind that the page uses several times, and only ever right under a picture."""
    shown = [item for item in items if not isinstance(item, Text) or item.text]
    under = [(a, b) for a, b in pairwise(shown) if isinstance(a, Image) and isinstance(b, Text)]
    kinds = Counter(item.kind for item in shown if isinstance(item, Text))
    kinds_under = Counter(line.kind for _, line in under)
    for image, line in under:
        if kinds[line.kind] == kinds_under[line.kind] > 1 and not line.paragraph:
            note_box([image, line])

    images = [item for item in items if isinstance(item, Image) and not item.caption]
    boxed = {line for image in images for line in image.boxed}
    lines = (line for line in lines_of(items) if line not in boxed and not line.margin)
    free = Counter(line.kind for line in lines if line.kind and not line.is_label)
    running = {kind for kind, count in free.items() if 3 * count >= kinds[kind]}
    running.update(kind for kind, _ in free.most_common(1))
    taken: set[Text] = set()
    for image in images:
        caption = read_box(image.boxed, image.doubtful)
        own_kind = running and running.isdisjoint(line.kind for line in image.boxed)
        if own_kind and caption.text and not DURATION.search(f"{image.credit} {caption.credit}"):
            give([image], [caption])
            taken.update(image.boxed)
    return [item for item in items if not (isinstance(item, Text) and item in taken)]


def caption_by_style(items: list[Item]) -> list[Item]:
    """Without markup, a caption is the line under a picture: in italics, numbered, or a credit."""
    styled: list[Item] = []
    last: Image | None = None
    for item in items:
        if isinstance(item, Text) and last and item.text and not item.outside:
            caption = item.as_caption()
            credited = caption.credit and not CITATION.search(item.text[-150:])
            looks_like_one = item.emphasised or NUMBERED.match(item.text) or credited
            if not caption.text or (looks_like_one and not last.caption and not last.doubtful):
                last.written = last.written or [caption] * bool(caption.text)
                last.caption, last.credit = last.caption or caption.text, caption.credit
                continue
        if not (isinstance(item, Text) and (not item.text or item.outside)):
            last = item if isinstance(item, Image) else None
        styled.append(item)
    return styled
