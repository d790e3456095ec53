"""One figure's parts: which file an image element shows, and what is marked as its caption."""

import re

from lxml.html import HtmlElement

from pages.credits import POINTER, STOPS, Caption, is_name, split_credit
from pages.layout import AT, CAPTION_NAME, HEADINGS, MARGIN, erase, leads_away, names
from sources.page_text import text_of
from support.sentences import sentences

LAZY_SOURCES = ("data-src", "data-lazy-src", "data-original", "data-lazy", "data-url")
SOURCE_SETS = ("data-srcset", "data-lazy-srcset", "srcset")
CANDIDATE = re.compile(r"[\s,]*(\S+?)(?:,\s|\s+(\d+(?:\.\d+)?)[wx]\s*(?:,|$)|\s*$)")
OTHER_SOURCE = re.compile(r"data-.*(src|lazy|original|image|url)")
ADDRESS = re.compile(r"(https?:)?//\S+$|[^\s{]+\.(jpe?g|png|webp|avif|gif)\b\S*$", re.I)
PLACEHOLDER = re.compile(
    r"(placeholder[\w-]*|(^|/)(spacer|blank|pixel|1x1|loading|transparent|empty|preload"
    r"|lazy([_-]?load[\w-]*)?))\.(gif|png|svg)$|(^|/)placeholder\.jpg$|^data:",
    re.I,
)
STAND_IN = {"placeholder", "lqip", "blur", "blurred"}
DECORATION = re.compile(r"(\b|_)(logo|icon|avatar|badge|advert|spacer)s?(\b|_)[^/]*$|\.svg$", re.I)
CAMERA = re.compile(r"(\b|_)(icons?(\b|_).*\.(svg|png|gif)|camera[^/]*\.svg)$")
ICON_PIXELS = 50
THUMBNAIL_PIXELS = 160

CREDIT_NAMES = {"credit", "credits", "copyright", "attribution", "photographer", "byline"}
CREDIT_PARTS = {"source", "distributor", "agency", "author"}  # within a caption


def image_address(image: HtmlElement) -> str:
    """Lazy-loading pages keep a stand-in in src, and the real address elsewhere."""
    sources = image.xpath("ancestor::picture[1]//source")
    sets = (element.get(name, "") for element in (image, *sources) for name in SOURCE_SETS)
    source = image.get("src", "").strip()
    saved = source if "_files/" in source else ""  # the copy that a browser saved with the page
    lazy = (image.get(name, "") for name in LAZY_SOURCES)
    others = (
        largest(value)
        for element in (image, *sources)
        for name, value in element.items()
        if OTHER_SOURCE.match(name)
    )
    for address in (saved, *lazy, source, *map(largest, sets), *filter(ADDRESS.match, others)):
        if address.strip() and not PLACEHOLDER.search(address.strip().partition("?")[0][:2000]):
            return address.strip()
    embedded = re.match(r"data:image/(?!svg|gif;base64,.{0,100}$)", source)
    return source if embedded else ""


def largest(source_set: str) -> str:
    """The widest of a srcset's candidates."""
    if source_set.startswith("data:"):
        return ""
    candidates = CANDIDATE.findall(source_set[:10_000])
    return max(candidates, key=lambda found: float(found[1] or 1), default=("",))[0]


def is_decoration(image: HtmlElement, address: str) -> bool:
    """Says so of icons, logos and teasers; a caption overrules it."""
    unloaded = address == image.get("src") and "srcset" not in image.attrib
    return (
        any(size <= ICON_PIXELS for size in sizes(image))
        or is_icon(address)
        or image.get("alt", "").strip().lower() in ("logo", "advert", "advertisement")
        or any(map(leads_away, image.iterancestors("a")))
        or (unloaded and not STAND_IN.isdisjoint(names(image)))
    )


def sizes(image: HtmlElement) -> list[int]:
    given = (image.get(side, "").removesuffix("px")[:9] for side in ("width", "height"))
    return [int(size) for size in given if size.isdecimal()]


def is_modest(image: HtmlElement, address: str) -> bool:
    """A logo or a portrait in a byline: the words beside it do not describe it."""
    small = 0 < max(sizes(image), default=0) <= THUMBNAIL_PIXELS
    return small or "logo" in image.get("alt", "").lower().split()[-1:] or is_icon(address)


def is_icon(address: str) -> bool:
    return bool(DECORATION.search(address.partition("?")[0][:2000]))


def holds_picture(element: HtmlElement) -> bool:
    """The little camera that some captions begin with is none."""
    if element.xpath(f"boolean(.//img[@width > {ICON_PIXELS}])"):
        return True
    addresses = (image_address(image).partition("?")[0] for image in element.iterfind(".//img"))
    return not all(CAMERA.search(address[-200:]) for address in addresses)


def source_offset(element: HtmlElement) -> int:
    offset = element.get(AT, "")
    return int(offset) if offset.isdecimal() and len(offset) < 10 else -1


def is_caption(element: HtmlElement) -> bool:
    """A caption or a credit, by its tag or its name."""
    if element.tag in ("figcaption", "caption"):
        return element.find(".//img") is None or element.tag == "figcaption"
    if element.tag in ("img", "section", *HEADINGS[:3]) or not element.attrib:
        return False
    return (has_caption_name(element) or is_credit(element)) and not holds_picture(element)


def has_caption_name(element: HtmlElement) -> bool:
    return bool(CAPTION_NAME.search(" ".join(names(element))))


def is_credit(element: HtmlElement) -> bool:
    words = set(names(element))
    if CREDIT_NAMES.isdisjoint(words) or "caption" in element.get("itemprop", ""):
        return False
    if "byline" in words and not element.xpath("ancestor::figure"):
        return False
    return element.xpath("string-length() < 2000 and string-length(normalize-space()) < 200")


def is_figure(element: HtmlElement) -> bool:
    """A frame whose text all belongs to its picture."""
    if element.tag == "figure":
        return element.xpath("count(p[not(.//img)]) <= 2")  # more, and it was left open by mistake
    if not element.attrib or not ("figure" in names(element) or has_caption_name(element)):
        return False
    small = len(element.findall(".//p")) <= 2 and next(element.iter(*HEADINGS), None) is None
    return small and element.find(".//img") is not None


def read_caption(element: HtmlElement) -> Caption:
    """Takes the credit out of the element, be it marked up or only worded as one."""
    at, whole = source_offset(element), text_of(element)
    marked = any(has_caption_name(e) or is_credit(e) for e in element.iterdescendants())
    is_box = marked and any(map(has_caption_name, element.iter()))  # around a caption and a credit
    if is_credit(element) and not is_box:
        caption = split_credit(whole, at)
        worded = caption.credit or (whole.endswith(STOPS) and not is_name(whole))
        both = has_caption_name(element) and caption.text and worded
        return caption if both else Caption(credit=whole, at=at)
    credits = []
    for part in list(element.iterdescendants()):
        if element not in part.iterancestors():
            continue  # erased with its parent
        if is_credit(part) or is_credit_within(part, whole):
            credits.append(text_of(part))
            erase(part)
        elif part.tag == "button" or (MARGIN in part.attrib and is_control(part)):
            erase(part)
    caption = split_credit(text_of(element), at)
    credits = [re.sub(r"^\(([^()]*)\)$", r"\1", credit) for credit in credits]
    return Caption(caption.text, " ".join(filter(None, (caption.credit, *credits))), at)


def is_control(part: HtmlElement) -> bool:
    return part.tag in ("a", "label") or not {"icon", "share", "social"}.isdisjoint(names(part))


def is_credit_within(part: HtmlElement, whole: str) -> bool:
    """A part of a caption that is worded as a credit, or a name that closes it."""
    if part.xpath("string-length() > 2000") or (text := text_of(part)) in ("", whole):
        return False
    before = whole.removesuffix(text)
    if part.tag == "small" or (not CREDIT_PARTS.isdisjoint(names(part)) and is_name(text)):
        return True
    if before != whole and is_name(text) and part.tag != "a":
        apart = before.rstrip().endswith(STOPS) and sentences(f"{before} {text}")[-1] == text
        if (apart and not text.endswith(".")) or (text[0] == "(" and not POINTER.match(text, 1)):
            return True
    one_part = not any(map(text_of, part)) and not (part.tail or "").strip()
    return one_part and not split_credit(text).text and not text[0].isdigit()
