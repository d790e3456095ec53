"""A copy of a page with new captions: they are where a reader looks, and nothing else moved."""

import re

import lxml.html
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from page_samples import (
    DIALECTS,
    FIRST,
    FRAMES,
    IMAGES,
    LAST,
    SAID,
    A,
    B,
    outline,
    read,
    within_article,
)

from pages.page import read_page
from pages.rewrite import rewrite


def rewritten(folder, source, name, *captions, **options):
    (folder / name).write_bytes(source if isinstance(source, bytes) else source.encode())
    return rewrite(folder / name, dict(enumerate(captions)), [], folder, **options)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (A, f"<figure>{A}<figcaption>New</figcaption></figure>"),
        (
            f"<P><a href='a.jpg'>{A}</a></P>",
            f"<figure><P><a href='a.jpg'>{A}</a></P><figcaption>New</figcaption></figure>",
        ),
        (f"<p>So {A} on", f'<p>So {A}<span class="caption" style="display: block">New</span> on'),
        (f"<figure>{A} </figure>", f"<figure>{A} <figcaption>New</figcaption></figure>"),
        (f"<figure>{A}<figcaption>© Ann", f"<figure>{A}<figcaption>New © Ann"),
        (f"<figure>{A}<figcaption>Old<br>ann lee", f"<figure>{A}<figcaption>New<br>ann lee"),
        (
            f"<figure>{A}<figcaption>Figure 2: An <b>old</b>\n caf&eacute;. (AP)",
            f"<figure>{A}<figcaption>Figure 2: New (AP)",
        ),
        (
            f"<!-- {B} --><div>{A}<i>Guess</i></div>",
            f"<!-- {B} --><div><figure>{A}<figcaption>New</figcaption></figure><i>Guess</i></div>",
        ),
        (
            f"<figure>{A}<figcaption>Old. Very old. Ann Lee, CC BY 4.0.",
            f"<figure>{A}<figcaption>New Very old. Ann Lee, CC BY 4.0.",
        ),
        (  # the caption's words stand in one piece only in the article
            f"<figure>{A}<figcaption>An <b class=credit>AP</b> oar</figcaption></figure>An oar",
            f"<figure>{A}<figcaption>New An <b class=credit>AP</b> oar</figcaption></figure>An oar",
        ),
    ],
)
def test_html(tmp_path, before, after):
    assert rewritten(tmp_path, before, "a.html", "New").decode() == after


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("![](a.jpg)", "![New](a.jpg)"),
        ("`![](a.jpg)` ![IMG_1.jpg](a.jpg)", "`![](a.jpg)` ![New](a.jpg)"),
        ('![Boats](a.jpg "Old one")', '![Boats](a.jpg "New")'),
        ("![Old. Photo: Ann Lee](a.jpg)", "![New Photo: Ann Lee](a.jpg)"),
        ("![An [old](b.html) **one** here](a.jpg)", "![New](a.jpg)"),
        ("[![Boats](a.jpg)](b)\n*A guess*", "[![Boats](a.jpg)](b)\n*New*\n*A guess*"),
        ("![Boats by Ann Lee](a.jpg){.wide}", "![Boats by Ann Lee](a.jpg){.wide}\n*New*"),
        ("![quay][]\n\n[quay]: a.jpg", "![quay][]\n*New*\n\n[quay]: a.jpg"),
        ("::: {#fig-a}\n![](a.jpg)\n\nOld\n:::", "::: {#fig-a}\n![](a.jpg)\n\nNew\n:::"),
        ("![Boats, photo Ann Lee](a.jpg)", "![Boats, photo Ann Lee](a.jpg)\n*New*"),
        ("![Boats^[My note.]](a.jpg)", "![New^[My note.]](a.jpg)"),
        ("![[a.jpg|300]]", "![[a.jpg|300]]\n*New*"),
        ('{{< figure src="a.jpg" >}}', '{{< figure src="a.jpg" caption="New" >}}'),
        ("```{figure} a.jpg\n:width: 9\n```", "```{figure} a.jpg\n:width: 9\n\nNew\n```"),
        (
            f"---\ntitle: T\n---\n{A}",
            f"---\ntitle: T\n---\n<figure>{A}<figcaption>New</figcaption></figure>",
        ),
    ],
)
def test_markdown(tmp_path, before, after):
    assert rewritten(tmp_path, before, "a.md", "New").decode() == after


@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
@pytest.mark.parametrize(
    ("encoding", "mark", "new"),
    [("utf-8", "", "Łódź"), ("utf-8", "\ufeff", "Łódź"), ("utf-16-be", "\ufeff", "Łódź")]
    + [("utf-16-le", "\ufeff", "Łódź"), ("cp1252", "", "&#321;ód&#378;")],
)
@pytest.mark.parametrize(
    ("name", "form"),
    [("a.md", "![{}](a.jpg)"), ("a.html", f"<figure>{A}\n<figcaption>{{}}</figcaption></figure>")],
)
def test_encodings_and_line_ends_stay(tmp_path, name, form, encoding, mark, new, line_end):
    page = f"{mark}The café’s\n\n\n{form}\n\nopen\n".replace("\n", line_end)
    copy = rewritten(tmp_path, page.format("Old é").encode(encoding), name, "Łódź")
    assert copy == page.format(new).encode(encoding)


@pytest.mark.parametrize("encoding", ["koi8-r", "utf-16-le", "utf-8-sig"])
def test_the_copy_has_the_encoding_that_the_user_named(tmp_path, encoding):
    page = "Паром\n\n![{}](a.jpg)"
    copy = rewritten(tmp_path, page.format("Он").encode(encoding), "a.md", "Да", encoding=encoding)
    assert copy == page.format("Да").encode(encoding)


def test_a_shared_caption_holds_both_or_stays(tmp_path):
    page = f"<figure>{A}{B}<figcaption>Old</figcaption></figure>"
    assert rewritten(tmp_path, page, "a.html", "A.", "B.").decode() == page.replace("Old", "A. B.")
    assert rewritten(tmp_path, page, "a.html", "A.", "").decode() == page


SIGNS = [*"<>&\"'*_`[]()\\{}|#$!é-", "<b>", "</figure>", "{{< x >}}", "&amp;", " 1. ", "](b.jpg)"]
CAPTIONS = st.lists(st.sampled_from(SIGNS), max_size=8).map(
    lambda s: f"{''.join(s)} x {''.join(s)}z"
)
PAGES = [("a.html", within_article(frame.format(img=A, text=SAID))) for frame in FRAMES]
PAGES += [("a.html", within_article(image.format("a.jpg"))) for image in IMAGES[:-1]]
PAGES += [("a.md", f"{FIRST}\n\n{figure.replace('TEXT', SAID)}\n\n{LAST}") for figure in DIALECTS]


@pytest.mark.parametrize(("name", "page"), PAGES, ids=range(len(PAGES)))
@settings(max_examples=4)
@given(CAPTIONS)
def test_any_caption_is_read_back_as_it_was_written(tmp_path_factory, name, page, caption):
    folder, caption = tmp_path_factory.getbasetemp(), " ".join(f"{caption} at the quay.".split())
    copy = rewritten(folder, page, name, caption)
    blocks = [block for block in outline(read(folder, copy, name)) if block in (FIRST, LAST)]
    assert blocks == [FIRST, LAST]
    assert [picture.caption for picture in read(folder, copy, name).pictures] == [caption]


# Only "Stale words." may go, and only from the first frames, where the page marks it as a caption.
MARKED = {
    "a.html": [
        "<figure>IMG<figcaption>TEXT</figcaption></figure>",
        '<div>IMG<p class="caption">TEXT</p></div>',
        "<figure>IMG<figcaption><p>TEXT</p><p>Mind the gap.</p></figcaption></figure>",
        '<figure>IMG<figcaption>TEXT <a rel="license" href="/t">Some terms apply.</a></figure>',
    ],
    "a.md": [
        "![TEXT](SRC)",
        '![Boats](SRC "TEXT")',
        '{{< figure src="SRC" alt="Boats" caption="TEXT" >}}',
        "```{figure} SRC\nTEXT\n```",
    ],
}
GUESSED = {
    "a.html": [
        '<div class="step">IMG<p class="warning">TEXT</p></div>',
        "<p>IMG<br><em>TEXT</em></p>",
        "<p>IMG</p><p>Figure 1: TEXT</p>",
        "<figure>IMG<p>TEXT</p></figure>",
        '<div data-caption="TEXT">IMG</div>',
        '<div>IMG<p class="after-caption">TEXT</p></div>',
        '<div>IMG<p class="photo-description" id="on-a-caption">TEXT</p></div>',
        "IMG<table><caption>TEXT</caption><tr><td>12</table>",
    ],
    "a.md": [
        "![Boats](SRC)\n*TEXT*",
        "![](SRC)\n\nTEXT",
        '{{< figure src="SRC" alt="TEXT" >}}',
        "```{figure} SRC\nTEXT\n\nMind the gap.\n```",
    ],
}
CREDITS = [
    *("", "Photo: Ann Lee", "(Berg 2019)", "Ann Lee", "| Ann Lee", "© 2020 the trust", "Foto: dpa"),
    *("Boat by Ann Lee is licensed under CC BY 2.0.", "In the public domain.", "Quelle: privat"),
    *("Adapted from an old chart.", "Used with permission.", "From example.com", "摄影：张三"),
    *("Picture supplied", "Thanks to the crew.", "Gift of the Harbour Museum.", "cc-by-sa 4.0"),
    *("Tous droits réservés.", "Фото автора.", "Not for commercial use."),
]


@pytest.mark.parametrize("name", MARKED)
@settings(max_examples=150)
@given(data=st.data(), keep=st.booleans())
def test_a_copy_loses_only_marked_captions(tmp_path_factory, name, data, keep):
    figure = st.tuples(st.sampled_from(MARKED[name] + GUESSED[name]), st.sampled_from(CREDITS))
    page, must_stay = "", ""
    for n, (frame, credit) in enumerate(data.draw(st.lists(figure, min_size=1, max_size=3))):
        source = frame.replace("IMG", '<img src="SRC">').replace("SRC", f"{n}.jpg")
        source = source.replace("TEXT", f"Stale words. {credit}".strip())
        source = f"<p>{FIRST}</p>\n\n{source}\n\n<p>Stale words. {LAST}</p>\n\n"
        page += source
        must_stay += source.replace("Stale words.", "", frame in MARKED[name] and not keep)
    copy = rewritten(tmp_path_factory.getbasetemp(), page, name, *["Fresh"] * 3, keep=keep).decode()
    signs = iter(copy)
    assert all(sign in signs for sign in must_stay), copy  # in order, with new ones between
    assert copy.count("Fresh") == len(re.findall(r"\d\.jpg", page))


@given(CAPTIONS)
def test_a_caption_is_text_to_other_parsers(tmp_path_factory, caption):
    folder, caption = tmp_path_factory.getbasetemp(), " ".join(caption.split())
    markdown = rewritten(folder, "![[a.jpg]]", "a.md", caption).decode()
    for html in (
        MarkdownIt().render(markdown.replace("[[a.jpg]]", "[](a.jpg)")),
        rewritten(folder, A, "a.html", caption).decode(),
    ):
        image, words = lxml.html.fromstring(html)
        assert (image.get("src"), words.text, len(words)) == ("a.jpg", caption, 0)


@pytest.mark.slow
def test_real_pages(outside_data, tmp_path):
    for page in [
        *(outside_data / "pages").iterdir(),
        *(outside_data / "dailymail/pages").iterdir(),
    ]:
        new = {n: f"New words, number {n}." for n in range(len(read_page(page).pictures))}
        copy = read(tmp_path, rewrite(page, new, [], tmp_path))
        assert len(copy.pictures) == len(new)
        assert all(new[n] in picture.caption for n, picture in enumerate(copy.pictures)), page.name
