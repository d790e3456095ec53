"""A Word file as HTML, with its pictures embedded, and each caption under its picture."""

import io
import re
import zipfile
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby

from lxml import etree
from lxml.etree import _Element as Element

from pages.pairing import NUMBERED

MAX_WORD_BYTES = 200_000_000  # unpacked, with its pictures
MAX_WORD_TEXT_BYTES = 10_000_000  # of XML: some 300 pages
MAX_WORD_ELEMENTS = 400_000
CAPTION = "CaptionOfPicture"  # the style that `mark_captions` gives
STYLES = f"p.{CAPTION} => p.caption:fresh\np[style-name='Title'] => h1:fresh"
OF_NO_PICTURE = re.compile(r"\s*(tab|таб|表|equation|listing)\w*\.?\s*\d", re.I)


def to_html(data: bytes) -> str:
    """Raises ValueError with the reason."""
    import mammoth

    try:
        file = zipfile.ZipFile(io.BytesIO(data))
        if is_small(file):
            converted = mammoth.convert_to_html(tidied(file), style_map=STYLES)
            return f"<article>{converted.value}</article>"
    except MemoryError:
        raise
    except Exception as error:  # the zip, XML and Word readers raise errors of many kinds
        raise ValueError("damaged, locked with a password, or not a Word file") from error
    text, whole = MAX_WORD_TEXT_BYTES // 10**6, MAX_WORD_BYTES // 10**6
    raise ValueError(
        f"more than {MAX_WORD_ELEMENTS:,} elements, {text} MB of text or {whole} MB in all"
    )


def is_small(file: zipfile.ZipFile) -> bool:
    texts = [part for part in file.infolist() if part.filename.endswith((".xml", ".rels"))]
    return (
        sum(part.file_size for part in file.infolist()) <= MAX_WORD_BYTES
        and sum(part.file_size for part in texts) <= MAX_WORD_TEXT_BYTES
        and sum(x.count(b"<") - x.count(b"</") for x in map(file.read, texts)) <= MAX_WORD_ELEMENTS
    )


def tidied(file: zipfile.ZipFile) -> io.BytesIO:
    """The file as mammoth needs it, which knows neither fields nor where a caption belongs."""
    parser, copy = etree.XMLParser(resolve_entities=False), io.BytesIO()
    styles = file.read("word/styles.xml") if "word/styles.xml" in file.namelist() else b"<none/>"
    with zipfile.ZipFile(copy, "w") as new:
        for name in file.namelist():
            data = file.read(name)
            if re.fullmatch(r"word/document\d*\.xml", name):
                document = etree.fromstring(data, parser)
                tidy(document, caption_styles(etree.fromstring(styles, parser)))
                data = etree.tostring(document)
            new.writestr(name, data)
    return copy


def tidy(document: Element, styles: set[str]) -> None:
    for fallback in document.findall(".//{*}Fallback"):  # a text box is given twice
        etree.strip_elements(fallback.getparent(), "{*}Choice")
    for paragraph in list(document.iter("{*}p")):
        kept = next(paragraph.iter("{*}blip", "{*}imagedata", "{*}fldChar"), None) is not None
        if not kept and not text_in(paragraph).strip() and paragraph.getparent() is not None:
            paragraph.getparent().remove(paragraph)
    captions = mark_captions(document, styles)
    etree.strip_tags(document, "{*}fldSimple")  # else a caption loses its number
    alone = [caption for caption in captions if not has_picture(caption)]
    lift_from_boxes(alone)
    for parent in {caption.getparent() for caption in alone}:
        put_below(parent)


def caption_styles(styles: Element) -> set[str]:
    """A style's id is in the writer's language, but the name of a built-in one is English."""
    ids = {"Caption"}
    for style in styles.iter("{*}style"):
        name = value(style.find("{*}name"), "val")
        if re.search(r"\bcaption\b", name, re.I) and "table" not in name.lower():
            ids.add(value(style, "styleId"))
    return ids


def mark_captions(document: Element, styles: set[str]) -> list[Element]:
    """A caption has that style, or stands by a picture with a number, inserted or typed."""
    captions = []
    for paragraph in list(document.iter("{*}p")):
        fields = [code.text or "" for code in paragraph.iterfind("{*}r/{*}instrText")]
        fields += [value(field, "instr") for field in paragraph.iterfind("{*}fldSimple")]
        typed = NUMBERED.match("".join(t.text or "" for t in paragraph.iterfind("{*}r/{*}t")))
        numbered = (re.search(r"\bSEQ\b", "".join(fields)) or typed) and (
            in_box(paragraph) or any(map(has_picture, around(paragraph)))
        )
        if numbered or value(paragraph.find("{*}pPr/{*}pStyle"), "val") in styles:
            tables = [e for e in around(paragraph) if e.tag.endswith("}tbl") and not has_picture(e)]
            if not (tables and OF_NO_PICTURE.match(text_in(paragraph))):
                w = paragraph.tag.removesuffix("p")
                etree.strip_elements(paragraph, "{*}pStyle")
                paragraph.insert(0, settings := paragraph.makeelement(f"{w}pPr"))
                etree.SubElement(settings, f"{w}pStyle", {f"{w}val": CAPTION})
                captions.append(paragraph)
    return captions


def lift_from_boxes(captions: list[Element]) -> None:
    """A floating picture's caption is a text box, which hangs on its paragraph or on the next."""
    held = defaultdict(list)
    for caption in filter(in_box, captions):
        *_, anchor = caption.iterancestors("{*}p")
        near = (e for e in around(anchor) if e.tag == anchor.tag and has_picture(e))
        held[next(near, anchor)].append(caption)
    for holder, own in held.items():
        pictures = []
        for run in list(filter(has_picture, holder)):
            pictures.append(holder.makeelement(holder.tag))
            pictures[-1].append(run)
        figures = list(zip(pictures, own)) if len(pictures) == len(own) else [(*pictures, *own)]
        for parts in reversed(figures):
            add_frame(holder, parts)


def put_below(parent: Element) -> None:
    """Where captions and pictures take turns, and a picture comes last, captions stand above.
    If a picture also comes first, only Word's "keep with next" can tell."""

    def kind(element: Element) -> str:
        if value(element.find("{*}pPr/{*}pStyle"), "val") == CAPTION:
            return "" if has_picture(element) else "caption"
        return "picture" if has_picture(element) else ""

    blocks = parent.iterchildren("{*}p", "{*}tbl")
    runs = [(name, list(run)) for name, run in groupby(blocks, kind)]
    for _, stretch in groupby(runs, lambda run: bool(run[0])):
        names, turns = zip(*stretch)
        if names[-1] != "picture":
            continue
        first = int(names[0] == "picture")
        for above, pictures in zip(turns[first::2], turns[first + 1 :: 2]):
            if not first or above[-1].find("{*}pPr/{*}keepNext") is not None:
                add_frame(pictures[-1], [*pictures, *above])


def add_frame(place: Element, parts: Sequence[Element]) -> None:
    """Move them into a table of one cell after `place`, so that no other picture joins them."""
    w = place.tag[: place.tag.index("}") + 1]
    place.addnext(table := place.makeelement(f"{w}tbl"))
    etree.SubElement(etree.SubElement(table, f"{w}tr"), f"{w}tc").extend(parts)


def around(paragraph: Element) -> list[Element]:
    """It, and its neighbours."""
    before = next(paragraph.itersiblings("{*}p", "{*}tbl", preceding=True), None)
    after = next(paragraph.itersiblings("{*}p", "{*}tbl"), None)
    return [element for element in (paragraph, before, after) if element is not None]


def has_picture(element: Element) -> bool:
    return next(element.iter("{*}blip", "{*}imagedata"), None) is not None


def text_in(paragraph: Element) -> str:
    return "".join(paragraph.itertext("{*}t"))


def in_box(paragraph: Element) -> bool:
    return next(paragraph.iterancestors("{*}p"), None) is not None


def value(element: Element | None, name: str) -> str:
    """Word has two namespaces for the same attributes."""
    attributes = () if element is None else element.items()
    return next((text for key, text in attributes if key.endswith(f"}}{name}")), "")
