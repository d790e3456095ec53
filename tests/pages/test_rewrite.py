"""A copy of a page with new captions: they are where a reader looks, and nothing else moved."""

import lxml.html
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from test_page import FIRST, LAST, A, B, outline, read, within_article
from test_page_captions import DIALECTS, FRAMES, IMAGES, SAID

from pages.page import read_page
from pages.rewrite import rewrite


def rewritten(folder, source, name, *captions):
    (folder / name).write_bytes(source if isinstance(source, bytes) else source.encode())
    return rewrite(folder / name, {n: c for n, c in enumerate(captions) if c}, [], folder)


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
        (f"<figure>{A}<figcaption>|© Ann", f"<figure>{A}<figcaption>New © Ann"),
        (
            f"<figure>{A}<figcaption>Figure 2: An <b>old</b>\n caf&eacute;. (AP)",
            f"<figure>{A}<figcaption>Figure 2: New (AP)",
        ),
        (f"<!-- {B} --><p>{A}<br><i>Old one</i>", f"<!-- {B} --><p>{A}<br><i>New</i>"),
    ],
)
def test_html(tmp_path, before, after):
    assert rewritten(tmp_path, before.replace("|", ""), "a.html", "New").decode() == after


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("![](a.jpg)", "![New](a.jpg)"),
        ("`![](a.jpg)` ![IMG_1.jpg](a.jpg)", "`![](a.jpg)` ![New](a.jpg)"),
        ('![Boats](a.jpg "Old one")', '![Boats](a.jpg "New")'),
        ("![Old. Photo: Ann Lee](a.jpg)", "![New Photo: Ann Lee](a.jpg)"),
        ("![Boats](a.jpg)\n*An [old](b.html) **one** here*", "![Boats](a.jpg)\n*New*"),
        ("![Old one](a.jpg)\n*Old one*", "![Old one](a.jpg)\n*New*"),
        ("![quay]\n\n[quay]: a.jpg", "![New][quay]\n\n[quay]: a.jpg"),
        ("![quay][]\n\n[quay]: a.jpg", "![New][quay]\n\n[quay]: a.jpg"),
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


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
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
    assert outline(read(folder, copy, name)) == [FIRST, ("a.jpg", caption), LAST]


@given(CAPTIONS)
def test_a_caption_is_text_to_other_parsers(tmp_path_factory, caption):
    folder, caption = tmp_path_factory.getbasetemp(), " ".join(caption.split())
    markdown = rewritten(folder, "![](a.jpg)\n*Old one*", "a.md", caption).decode()
    for html in (MarkdownIt().render(markdown), rewritten(folder, A, "a.html", caption).decode()):
        image, words = lxml.html.fromstring(html)
        assert (image.get("src"), words.text, len(words)) == ("a.jpg", caption, 0)


def test_real_pages(outside_data, tmp_path):
    for page in [
        *(outside_data / "pages").iterdir(),
        *(outside_data / "dailymail/pages").iterdir(),
    ]:
        new = {n: f"New words, number {n}." for n in range(len(read_page(page).pictures))}
        copy = read(tmp_path, rewrite(page, new, [], tmp_path))
        assert len(copy.pictures) == len(new)
        assert all(new[n] in picture.caption for n, picture in enumerate(copy.pictures)), page.name
