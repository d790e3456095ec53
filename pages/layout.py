"""Where in a page the article is: its headline and body, without the site's furniture."""

import re
from collections import Counter

from lxml.html import HtmlElement

from sources.page_text import text_of
from sources.user_files import squeeze

HEADINGS = ("h1", "h2", "h3", "h4", "h5", "h6")
NO_TEXT = ("script", "style", "template", "svg", "iframe", "select", "textarea", "video", "audio")
NAME_ATTRIBUTES = ("class", "itemprop", "role", "rel", "data-component", "data-testid")
# Classes such as "has-sidebar" or "tag-advertising" do not say what their element is.
QUALIFIER = re.compile(r"(?<!\S)(has|no|with|without|is|tag|category)[-_]\S*|--\S*")
UTILITY = re.compile(r"(?<!\S)\S*[:\[]\S*")  # as do Tailwind's "print:hidden" and "[&_.ad]:m-0"
# Generated names such as "i-47ad21" or "kAdXqz" would spell "ad" by chance.
GENERATED = re.compile(r"\b([a-zA-Z]*\d+[a-zA-Z]\w*|[a-f]+\d{2,}|[a-zA-Z]{1,3}Ad[a-zA-Z]{1,3}\b)")
WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")

COMMENTS = {"comment", "comments", "disqus", "replies"}
FURNITURE = COMMENTS | {
    *("ad", "ads", "adv", "advert", "adverts", "advertisement", "advertising", "adslot", "dfp"),
    *("sponsor", "sponsored", "promo", "promotion", "affiliate", "outbrain", "taboola"),
    *("related", "teaser", "teasers", "recommended", "recommendations", "trending", "popular"),
    *("nav", "navbar", "navigation", "menu", "breadcrumb", "breadcrumbs", "pagination", "toc"),
    *("sidebar", "footer", "contentinfo", "newsletter", "subscribe", "signup", "cookie", "consent"),
    *("logo", "avatar", "bio", "editsection", "navbox"),
}
FURNITURE_PHRASE = re.compile(
    r"\b(most (read|watched|viewed)|more (stories|from)|read (more|next))"
)
TEASER_HEADING = re.compile(
    r"related( (articles?|stories|posts|content))?$|you (may|might) (also )?like|recommended$"
    r"|more (stories|from|on this)|read (more|next)|most (read|popular)",
    re.I,
)
# Their text is not the article's, but a picture with a caption is.
MARGINS = {
    *("share", "sharing", "social", "byline", "author", "timestamp", "dateline", "tags", "toolbar"),
    *("banner", "masthead", "modal", "dialog", "lightbox", "icon", "emoji", "disclaimer"),
}
MARGIN_TAGS = ("aside", "button", "label", "address", "dialog")
HIDDEN_STYLE = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden", re.I)
UNSEEN = re.compile(r"visually ?hidden|hidden visually|sr only|screen reader|off ?screen")
CAPTION_NAME = re.compile(
    r"(caption|cutline|cptn)(text)?\b|\b(image|img|photo|figure|slide)( info)? (desc|legend)"
    r"|gallerytext"
)
PICTURE_LINK = re.compile(r"^(#|javascript:|$)|\.(jpe?g|png|gif|webp|avif|tiff?|bmp)\b", re.I)
FORMULA_NAMES = {"math", "mathjax", "katex", "latex", "tex", "equation"}
FORMULA_ADDRESS = re.compile(r"/math/render/|/latex\.|[/_]math(tex)?/\w{20}|/render/math\b")
MARK = re.compile(r"[¶#§]|\[\w{1,4}\]")  # the text of a link to a note, or to its own place
MARGIN = "data-margin"  # the attribute by which `find_article` marks them
OUTSIDE = "outside"  # its value, where only their place says so, and not their name
AT = "data-at"  # where an element begins in the page's source, if that is wanted


def names(element: HtmlElement) -> list[str]:
    """The words that an element is named with: class="imageCaption wide" has three."""
    text = " ".join(element.get(attribute, "") for attribute in NAME_ATTRIBUTES)
    if element.tag not in (*HEADINGS, "section") or element.get("id") in COMMENTS:
        text += " " + element.get("id", "")  # a section's id is made from its heading
    text = GENERATED.sub("", QUALIFIER.sub("", UTILITY.sub("", text[:1000])))
    return [word.lower() for word in WORD.findall(text)]


def erase(element: HtmlElement) -> None:
    element.clear(keep_tail=True)


def leads_away(link: HtmlElement) -> bool:
    """To another page, and not to a larger copy of a picture."""
    return not PICTURE_LINK.search(link.get("href", "").strip())


def meta(root: HtmlElement, name: str) -> str:
    values = root.xpath("//meta[@property=$name or @name=$name]/@content", name=name)
    return squeeze(values[0]) if values else ""


def page_title(root: HtmlElement) -> str:
    """The title in the page's head, without the site's name."""
    title = meta(root, "og:title") or squeeze(root.xpath("string(//title[not(ancestor::svg)])"))
    return title.rpartition("|")[0].strip() or title


def find_article(root: HtmlElement) -> tuple[str, HtmlElement]:
    """The title and the element that holds the article. Erases from the tree what is neither."""
    title = page_title(root)
    for element in [*root.iter("title", *NO_TEXT), *root.xpath("//span[@class='katex-html']")]:
        erase(element)
    for element in [e for e in root.iter("sup", "a", "img", "annotation") if is_apparatus(e)]:
        erase(element)
    headline = find_headline(root, title)
    landmarks = root.xpath("//main | //*[@role='main' or @itemprop='articleBody']")
    if headline is not None:
        title = text_of(headline)
        landmarks.append(headline)
    spared = {root, *landmarks, *(parent for mark in landmarks for parent in mark.iterancestors())}
    remove_furniture(root, spared)

    prose = prose_lengths(root)
    body = root
    for path in ("//main | //*[@role='main']", "//*[@itemprop='articleBody']", "//article"):
        best = max(root.xpath(path), key=lambda element: prose[element], default=None)
        if best is not None and (
            prose[best] > prose[body] / 2
            or (headline in best.iter("h1") and best.find(".//img") is not None)
        ):
            body = best
    if headline is not None:  # the lead picture often stands between the headline and the body
        around = set(headline.iterancestors())
        body = next((e for e in (body, *body.iterancestors()) if e in around), body)
        erase(headline)
    return title, add_margins(body, headline, prose)


def is_apparatus(element: HtmlElement) -> bool:
    """The mark of a footnote, or a formula as a picture or as its source."""
    if element.tag == "img":
        parent = element.getparent()
        inline = parent.tag == "span" or parent.get("class") == "math"
        words = names(element) + (names(parent) if inline else [])
        address = element.get("src", "")[:500]
        return not FORMULA_NAMES.isdisjoint(words) or bool(FORMULA_ADDRESS.search(address))
    if element.tag == "annotation" or "noteref" in element.get("role", ""):
        return True
    if element.tag == "a":
        mark = len(element) == 1 and element[0].tag == "sup" and not element.text
        return "#" in element.get("href", "") and (mark or bool(MARK.fullmatch(element.text or "")))
    linked = element.xpath("boolean(.//a[contains(@href, '#')])")
    mark = element.xpath("substring(normalize-space(), 1, 50)")
    return len(mark) < 50 and bool(linked or re.fullmatch(r"\[.+\]", mark))


def add_margins(
    body: HtmlElement, headline: HtmlElement | None, prose: Counter[HtmlElement]
) -> HtmlElement:
    """Where it is unsure whether a picture is the article's, a caption has to vouch for it."""
    if body.tag != "html":  # a lead picture may come before the article, but after it come others
        around = [body, *body.iterancestors()]
        for element in around[:-1]:
            for sibling in element.itersiblings(preceding=True):
                sibling.set(MARGIN, sibling.get(MARGIN, OUTSIDE))
                sibling.tail = None
            for sibling in element.itersiblings():
                sibling.clear()
            element.tail = element.getparent().text = None
        return around[-1]
    if headline is not None:  # no tag says which column is the article
        column = next(e for e in headline.iterancestors() if prose[e] >= 0.9 * prose[body])
        if prose[body] and column.find(".//img") is not None:
            for beside in column.xpath("ancestor-or-self::*/following-sibling::*"):
                beside.set(MARGIN, "")
    return body


def find_headline(root: HtmlElement, title: str) -> HtmlElement | None:
    """Many sites put their own name in an h1 too."""

    def merit(heading: HtmlElement) -> tuple[bool, bool, bool]:
        inside = bool(heading.xpath("ancestor::article | ancestor::main"))
        named = title.casefold().startswith(text_of(heading).casefold())
        return heading.get("itemprop") == "headline" and heading.tag == "h1", inside, named

    def is_site_name(heading: HtmlElement) -> bool:
        home = heading.xpath(".//a[@href='/' or @rel='home'] | ancestor::a | ancestor::nav")
        return bool(home) or not {"site", "logo"}.isdisjoint(names(heading))

    headings = [h for h in root.iter("h1") if text_of(h) and not is_site_name(h)]
    best = max(headings, key=merit, default=None)
    if best is not None and not any(merit(best)) and root.xpath("//article") and title:
        return best if best.getparent().tag != "header" else None
    return best


def remove_furniture(root: HtmlElement, spared: set[HtmlElement]) -> None:
    """Names can mislead, so what holds most of the text stays; only comments may outweigh it."""
    named = {e: names(e) for e in root.iter() if e not in spared and e.tag != "body"}
    for element, words in named.items():
        if COMMENTS.intersection(words) and not is_phrase(element):
            erase(element)
    prose = prose_lengths(root)
    for element, words in named.items():
        if prose[element] > prose[root] / 2 and element.tag not in ("nav", "aside", "footer"):
            continue
        if is_phrase(element) and not UNSEEN.search(" ".join(words)):
            continue
        if is_furniture(element, words) or (prose[element] < 1000 and is_teaser(element)):
            erase(element)
        elif is_margin(element, words):
            control = element.tag in MARGIN_TAGS and element.find(".//img") is None
            element.set(MARGIN, OUTSIDE if MARGINS.isdisjoint(words) and not control else "")


def is_phrase(element: HtmlElement) -> bool:
    """Words within a sentence, such as an author's name or a sponsored link."""
    if element.tag not in ("a", "span") or len(element) or element.getparent() is None:
        return False
    return element.getparent().tag == "p" and len(element.getparent().text or "") > 10


def is_furniture(element: HtmlElement, words: list[str]) -> bool:
    phrase = " ".join(words)
    if element.tag == "aside" or "complementary" in words:
        inside = element.xpath("ancestor::article | ancestor::*[@itemprop='articleBody']")
        links = ".//a[not(ancestor::figcaption or ancestor::*[contains(@class, 'caption')])]"
        if not inside or any(map(leads_away, element.xpath(links))):
            return True
    if element.tag == "figcaption" or (CAPTION_NAME.search(phrase) and not UNSEEN.search(phrase)):
        return not {"related", "teaser", "promo"}.isdisjoint(words)
    if element.tag == "footer" or "footer" in words:
        return not element.xpath("ancestor::figure")
    if element.tag in ("nav", "form") or UNSEEN.search(phrase):
        return True
    if FURNITURE_PHRASE.search(phrase):  # without a link, "read more" unfolds a long caption
        return "read more" not in phrase or any(map(leads_away, element.iter("a")))
    return not FURNITURE.isdisjoint(words)


def is_teaser(element: HtmlElement) -> bool:
    """A card whose heading links to another story, or links under a heading such as "Related"."""
    if element.tag in ("article", "li"):
        heading = next(element.iter(*HEADINGS), None)
        links = [] if heading is None else filter(leads_away, heading.iter("a"))
        return any(text_of(link) == text_of(heading) for link in links)
    if len(element) and element[0].tag in HEADINGS and TEASER_HEADING.match(text_of(element[0])):
        return any(map(leads_away, element.iter("a")))
    return False


def is_margin(element: HtmlElement, words: list[str]) -> bool:
    if element.tag == "header" or element.get("id") == "header":
        return not element.xpath("ancestor::article | ancestor::main")
    if element.tag == "img":
        return not {"icon", "emoji", "author"}.isdisjoint(words)
    hidden = "hidden" in element.attrib or HIDDEN_STYLE.search(element.get("style", ""))
    return element.tag in MARGIN_TAGS or bool(hidden) or not MARGINS.isdisjoint(words)


def prose_lengths(root: HtmlElement) -> Counter[HtmlElement]:
    """For each element, how much running text it holds outside links."""
    lengths: Counter[HtmlElement] = Counter()
    for element in reversed(list(root.iter())):
        if element.tag != "a":
            runs = (len((run or "").strip()) for run in (element.text, *(c.tail for c in element)))
            own = sum(length for length in runs if length >= 20)
            lengths[element] = own + sum(lengths[child] for child in element)
    return lengths
