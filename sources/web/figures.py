"""One figure's parts: which file an image element shows, and a caption without its credit."""

import re
from dataclasses import dataclass

from lxml.html import HtmlElement

from sources.web.layout import HEADINGS, MARGIN, erase, leads_away, names, text_of

LAZY_SOURCES = ("data-src", "data-lazy-src", "data-original", "data-lazy", "data-url")
SOURCE_SETS = ("data-srcset", "data-lazy-srcset", "srcset")
CANDIDATE = re.compile(r"[\s,]*(\S+?)(?:,\s|\s+(\d+(?:\.\d+)?)[wx]\s*(?:,|$)|\s*$)")
PLACEHOLDER = re.compile(
    r"(placeholder[\w-]*|(^|/)(spacer|blank|pixel|1x1|loading|lazy))\.(gif|png|svg)$|^data:", re.I
)
DECORATION = re.compile(r"(\b|_)(logo|icon|avatar|badge|advert|spacer)s?(\b|_)[^/]*$|\.svg$", re.I)
ICON_PIXELS = 50

CAPTION_NAME = re.compile(r"(caption|cutline)(text)?\b")
CREDIT_NAMES = {"credit", "credits", "copyright", "attribution", "photographer", "byline"}
CREDIT = re.compile(
    r"""(?: ^ | [(\[|/–—-]\s* | (?<=[\s.])(?=[A-Z©]) )
        (?P<credit>
          (?: (?i:(?:photo|image|picture)\ (?:credits?|source)\s*[:,]
                | (?:photo(?:graph)?s?|images?|pictures?|illustration|composite|credits?|source)\s*:
                | (?:photo(?:graph)?|image|illustration)\ (?:by|courtesy)\b )
            | © | Courtesy\ of\b | Credit\.\.\. | AP\ Photo/ | REUTERS/ )
          .{1,120}
          | (?:(?<=\.\ )|(?<=\()) [^.(]{1,60}/(?:Getty\ Images|Reuters|AFP|AP|EPA|PA|Alamy)\)?
        )$""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class Caption:
    text: str = ""
    credit: str = ""


def image_address(image: HtmlElement) -> str:
    """Lazy-loading pages keep a stand-in in src, and the real address elsewhere."""
    sources = image.xpath("ancestor::picture[1]//source")
    sets = (element.get(name, "") for element in (image, *sources) for name in SOURCE_SETS)
    source = image.get("src", "").strip()
    saved = source if "_files/" in source else ""  # the copy that a browser saved with the page
    lazy = (image.get(name, "") for name in LAZY_SOURCES)
    for address in (saved, *lazy, source, *map(largest, sets)):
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
    sizes = (image.get(side, "").removesuffix("px")[:9] for side in ("width", "height"))
    return (
        any(size.isdecimal() and int(size) <= ICON_PIXELS for size in sizes)
        or bool(DECORATION.search(address.partition("?")[0][:2000]))
        or image.get("alt", "").strip().lower() in ("logo", "advert", "advertisement")
        or any(map(leads_away, image.iterancestors("a")))
    )


def is_caption(element: HtmlElement) -> bool:
    """A caption or a credit, by its tag or its name."""
    if element.tag in ("figcaption", "caption"):
        return element.find(".//img") is None or element.tag == "figcaption"
    if element.tag in ("img", "section", *HEADINGS[:3]) or not element.attrib:
        return False
    return (has_caption_name(element) or is_credit(element)) and element.find(".//img") is None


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
        return len(element.findall("p")) <= 2  # more, and it was left open by mistake
    if not element.attrib or not ("figure" in names(element) or has_caption_name(element)):
        return False
    small = len(element.findall(".//p")) <= 2 and next(element.iter(*HEADINGS), None) is None
    return small and element.find(".//img") is not None


def read_caption(element: HtmlElement) -> Caption:
    """Takes the credit out of the element, be it marked up or only worded as one."""
    if is_credit(element) and not any(map(has_caption_name, element.iterdescendants())):
        whole = split_credit(text_of(element))
        both = has_caption_name(element) and whole.text and whole.credit
        return whole if both else Caption(credit=text_of(element))
    credits = []
    for part in list(element.iterdescendants()):
        if element not in part.iterancestors():
            continue  # erased with its parent
        if is_credit(part) or (part.tag == "small" and text_of(part) != text_of(element)):
            credits.append(text_of(part))
            erase(part)
        elif part.tag == "button" or (MARGIN in part.attrib and part.tag == "a"):
            erase(part)
    caption = split_credit(text_of(element))
    return Caption(caption.text, " ".join(filter(None, (caption.credit, *credits))))


def split_credit(text: str) -> Caption:
    """A credit is a label and mostly names: "Photo: Ann Lee", not "Image: She is in a new one"."""
    for start in range(max(0, len(text) - 150), len(text)):
        if match := CREDIT.match(text, start):
            credit = match["credit"]
            lower_case = [word for word in credit.split()[2:] if word.islower()]
            if len(lower_case) <= 3:
                closed = text[start] in "([" and credit.rstrip(".")[-1:] in ")]"
                return Caption(text[:start].strip(), credit.rstrip(".")[:-1] if closed else credit)
    return Caption(text)
