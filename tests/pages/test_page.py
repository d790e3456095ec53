import pytest
from hypothesis import given
from hypothesis import strategies as st
from page_samples import (
    FIGURE,
    FIRST,
    LAST,
    MAST,
    ONE,
    QUAY,
    TWO,
    A,
    B,
    outline,
    read,
    within_article,
)

from pages.credits import Caption, split_credit
from pages.page import read_page


@pytest.mark.parametrize(
    ("html", "pictures"),
    [
        (FIGURE, ONE),
        (f"<figure>{QUAY}{A}</figure>", ONE),
        (f"<figure><div>{A}{QUAY}</div>{QUAY}</figure>", ONE),
        (f"<figure>{A}{B}{QUAY}</figure>", [*ONE, ("b.jpg", "The quay")]),
        (f"<figure>{A}{QUAY}{B}{MAST}</figure>", TWO),
        (f"<figure>{QUAY}{A}{MAST}{B}</figure>", TWO),
        (f"<figure>{FIGURE}<figure>{B}</figure>{MAST}</figure>", TWO),
        (f"<figure>{A}<p>The quay</p></figure>", ONE),
        (f"<figure>{A}<figcaption>The quay <small>Ann Lee</small></figcaption></figure>", ONE),
        (f'<div>{A}<p itemprop="caption" class="attribution">The quay</p></div>', ONE),
        (f"<figure>{A}<span>Agency</span>{QUAY}</figure>", ONE),
        (f'<figure><a href="/wiki/Quay">{A}</a>{QUAY}</figure>', ONE),
        (f"<figure><button>{A}Enlarge</button>{QUAY}</figure>", ONE),
        (
            f'<figure>{A}<figcaption><i class="sr-only">Caption,</i>The quay</figcaption></figure>',
            ONE,
        ),
        (f'<div class="wp-caption">{A}<p class="wp-caption-text">The quay</p></div>', ONE),
        (f'<div>{A}</div><div class="photoCaption">The quay</div>', ONE),
        (f"<table><caption>The quay</caption><tr><td>{A}</td></tr></table>", ONE),
        (
            f'<table><tr><td>{A}<td>{B}<tr><td class="caption">The quay<td class="caption">A mast'
            "</table>",
            TWO,
        ),
        (f"<p>{A}<br><em>The quay</em></p>", ONE),
        (f"<p>{A}</p><p>Figure 2: The quay</p>", [("a.jpg", "Figure 2: The quay")]),
        (f"<aside>{FIGURE}<p>A quote pulled out of the text</p></aside>", ONE),
        (f'{FIGURE}<div class="lightbox">{FIGURE}</div>', ONE),
        (f"{B}{FIGURE}", [("b.jpg", ""), *ONE]),
        (f'<a href="big.jpg">{A}</a><p>Photo: Ann Lee</p>', [("a.jpg", "")]),
        (f"{A}<figure><video></video>{QUAY}</figure>", [("a.jpg", "")]),
        (f'{A}<div><iframe></iframe><p class="caption">A film</p></div>', [("a.jpg", "")]),
        (f'<div id="i-47ad21" class="has-sidebar kAdXqz">{A}</div>', [("a.jpg", "")]),
        (f'<section id="related-work">{FIGURE}</section>', ONE),
        (
            f"<figure><figure>{A}<figcaption>(1)</figcaption></figure>"
            f"<figure>{B}<figcaption>(b) By night</figcaption></figure>{QUAY}</figure>",
            [("a.jpg", "The quay (1)"), ("b.jpg", "The quay (b) By night")],
        ),
        (
            f'<ul><li class="caption">Views<li>{B}<li>{A}<p class="gallerytext">The quay</ul>',
            [("b.jpg", ""), *ONE],
        ),
        (FIGURE.replace("quay", 'quay<sup><a href="#n">3</a></sup>'), ONE),
        (FIGURE.replace("quay", 'quay<a href="#n"><sup>3</sup></a>'), ONE),
        (FIGURE.replace("quay", 'quay <a href="#n">[3]</a><a href="#here">¶</a>'), ONE),
        (FIGURE.replace("quay", '<math>quay</math><span class="katex-html">quay</span>'), ONE),
        (f'{A}<div class="code-block-caption">main.py</div>', [("a.jpg", "")]),
        (f'{FIGURE}<img class="latex" src="x"><span class="math"><img src="y.png"></span>', ONE),
        (f'{A}<p class="caption">Table 1: Tides</p><table></table>', [("a.jpg", "")]),
        (f"{A}<table><caption>Tides</caption></table>", [("a.jpg", "")]),
    ],
)
def test_each_picture_gets_its_own_caption(tmp_path, html, pictures):
    assert outline(read(tmp_path, within_article(html))) == [FIRST, *pictures, LAST]


@pytest.mark.parametrize(
    "html",
    [
        '<img src="data:image/gif;base64,R0lGODlh" data-src="a.jpg">',
        '<img src="img/grey-placeholder.png"><img src="a.jpg">',
        '<img srcset="w_1,h_1/small.jpg 200w,a.jpg 900w, mid.jpg 400w">',
        '<picture><source srcset="a.jpg"><img src="blank.gif"></picture>',
        f'<img data-src="a.jpg"><noscript>{A}</noscript>',
        f'<amp-img src="a.jpg"><noscript>{A}</noscript></amp-img>',
        f'<div data-src="a.jpg"><noscript>{A}</noscript></div>',
        '<img src="page_files/a.jpg" data-src="https://example.org/far.jpg">',
    ],
)
def test_lazy_pictures_are_found_once(tmp_path, html):
    assert outline(read(tmp_path, within_article(html))) == [FIRST, ("a.jpg", ""), LAST]


@pytest.mark.parametrize(
    "html",
    [
        f'<div class="relatedStories">{FIGURE}</div>',
        f'<div class="ad-slot">{A}</div>',
        f'<a href="/shop" rel="sponsored">{A}</a>',
        f"<figure>{A}<figcaption>Advertisement</figcaption></figure>",
        f'<a href="/other-story">{A}<h3>Another story</h3></a>',
        f'<a href="/other-story">{FIGURE}</a>',
        f'<figure><a href="/b">{A}</a><figcaption><a href="/b">More</a></figcaption></figure>',
        f'<aside>{FIGURE}<a href="/other-story">Another story</a></aside>',
        f"<nav>{A}</nav>",
        f'<article>{FIGURE}<h3><a href="/other-story">Another story</a></h3></article>',
        f'<div><h2>You may also like</h2>{FIGURE}<a href="/other-story">Go</a></div>',
        '<img src="site-logo.png"><img src="t.gif" width="1" height="1">',
        f'<div class="byline">{A} By Ann Lee</div>',
        f'<div style="display: none">{A}Hidden words</div>',
        f'<div id="comments">{A}<p>{"A reader writes at great length. " * 50}</p></div>',
        "<script>var p = '<p>code</p>'</script><!-- <p>a remark</p> -->",
    ],
)
def test_furniture_is_left_out(tmp_path, html):
    assert outline(read(tmp_path, within_article(html))) == [FIRST, LAST]


@pytest.mark.parametrize("frame", ["main", "article", "div", "form", 'div class="sidebar-layout"'])
def test_the_article_is_found_among_the_site(tmp_path, frame):
    page = f"""<title>Ferry | The Gazette</title>
        <header><h1><a href="/">The Gazette</a></h1>{B}</header>
        <div><h1>Ferry</h1>{FIGURE}<{frame}><p>{FIRST}<p>{LAST}</{frame.split()[0]}></div>
        <aside><figure>{B}{MAST}</figure></aside><footer>{B}<p>All rights reserved.</p></footer>"""
    article = read(tmp_path, page)
    assert (article.title, outline(article)) == ("Ferry", [*ONE, FIRST, LAST])


@pytest.mark.parametrize(
    "page",
    [
        f"<main>{B}{FIGURE}<article><h1>Ferry</h1><p>{FIRST}</article><figure>{B}{MAST}</figure>",
        f'<div><h1>Ferry</h1>{FIGURE}<p>{FIRST}</div><div>{B}<figure><a href="/b">{B}</a>{MAST}',
    ],
)
def test_pictures_beside_the_article(tmp_path, page):
    assert outline(read(tmp_path, page)) == [*ONE, FIRST]


def test_text_keeps_its_words_and_its_breaks(tmp_path):
    html = f"""{FIGURE}A <b>bold</b>er<br>line <img src="smile.png" width="16"> ends<br><br>Next
        <p>It was written by <a class="author" href="/ann">Ann</a> alone.
        <ul><li>One<li>Two</ul><table><tr><td>Oslo<td>12</table></body></html><p>After"""
    expected = ["A bolder line ends", "Next", "It was written by Ann alone.", "One", "Two"]
    assert read(tmp_path, html).paragraphs == [*expected, "Oslo, 12", "After"]


def test_a_caption_that_the_text_repeats_is_taken_out(tmp_path):
    html = f"""<p>It was cold. {FIRST} Gulls followed.</p><p>The quay</p><p>The quay is old.</p>
        {FIGURE}<figure>{B}<figcaption>{FIRST[:-1]}</figcaption></figure>"""
    assert read(tmp_path, html).paragraphs == ["It was cold. Gulls followed.", "The quay is old."]


@pytest.mark.parametrize(
    ("text", "caption", "credit"),
    [
        ("The quay. Photograph: Ann Lee/Agency", "The quay.", "Photograph: Ann Lee/Agency"),
        ("The quay (photo by Ann Lee)", "The quay", "photo by Ann Lee"),
        ("The quay | Image credit: Agency", "The quay", "Image credit: Agency"),
        ("The quay © Ann Lee", "The quay", "© Ann Lee"),
        ("The quay.Credit...Ann Lee", "The quay.", "Credit...Ann Lee"),
        ("The quay (AP Photo/Ann Lee)", "The quay", "AP Photo/Ann Lee"),
        ("The quay. Ann Lee/Getty Images", "The quay.", "Ann Lee/Getty Images"),
        ("Pictured: Ann Lee", "Pictured: Ann Lee", ""),
        ("Image: She has made a new one", "Image: She has made a new one", ""),
        ("A photo by the sea", "A photo by the sea", ""),
    ],
)
def test_credits_by_their_wording(text, caption, credit):
    assert split_credit(text) == Caption(caption, credit)


@pytest.mark.parametrize(
    ("markdown", "name", "caption"),
    [
        ("![The quay](a.jpg)", "a.jpg", "The quay"),
        ('![Boats](a.jpg "The quay")', "a.jpg", "The quay"),
        ("![Boats](a.jpg)\n*The quay*", "a.jpg", "The quay"),
        ("![](a.jpg)\n\n_The quay_", "a.jpg", "The quay"),
        ("![The quay][q]\n\n[q]: a.jpg", "a.jpg", "The quay"),
        ("[![The quay](a.jpg)](https://example.org)", "a.jpg", "The quay"),
        ("![The quay](my café.jpg){width=50%}", "my café.jpg", "The quay"),
        ("![The harbour's icon](icon.jpg)", "icon.jpg", "The harbour's icon"),
        ("![[my café.jpg|300]]", "my café.jpg", ""),
        ("![IMG_0042.jpg](a.jpg)", "a.jpg", ""),
        (FIGURE, "a.jpg", "The quay"),
        ('![The <a href="/q">quay</a>[^1]](a.jpg)', "a.jpg", "The quay"),
        ("![The quay[^1]^[Old.]|300](a.jpg)\n\n[^1]: Note.", "a.jpg", "The quay"),
        ("![Our page at example.com](a.jpg)", "a.jpg", "Our page at example.com"),
        ("![A pilot 👩\u200d✈](a.jpg)", "a.jpg", "A pilot 👩\u200d✈"),
    ],
)
def test_markdown(tmp_path, markdown, name, caption):
    article = read(tmp_path, f"# Ferry\n\n{FIRST}\n\n{markdown}\n\n{LAST}\n", "page.md")
    assert (article.title, outline(article)) == ("Ferry", [FIRST, (name, caption), LAST])


def test_markdown_with_front_matter_a_bom_and_crlf(tmp_path):
    text = f'\ufeff---\ntitle: "Ferry"\ndraft: no\n---\n![](a.jpg)\n*The quay*\n{LAST}\n'
    article = read(tmp_path, text.replace("\n", "\r\n"), "a café.MD")
    assert (article.title, outline(article)) == ("Ferry", [*ONE, LAST])


PIECES = [A, B, QUAY, FIRST, "<figure>", "</figure>", "<p>", "<br>", "<em>", "</em>", "<tr><td>"]
PIECES += ['<a href="/x">', "<noscript>", "<h1>", "<aside>", "<article>", "&#11;", "</div>"]
PIECES += ['<div class="caption">', '<b class="credit">', '<img src="http://[">', "<img src=%00>"]


@given(st.lists(st.sampled_from(PIECES), min_size=5, max_size=40))
def test_tag_soup_gives_sound_blocks(tmp_path_factory, pieces):
    article = read(tmp_path_factory.getbasetemp(), "<body>" + "".join(pieces))
    assert all(bool(picture.path) != bool(picture.url) for picture in article.pictures)
    assert all(text and text == text.strip() for text in article.paragraphs)


@pytest.mark.parametrize(
    ("publisher", "pictures", "captioned"),
    [("BBC", 5, 2), ("TheGuardian", 2, 2), ("TheTel", 12, 9)],
)
def test_real_pages(outside_data, publisher, pictures, captioned):
    article = read_page(next((outside_data / "pages").glob(f"{publisher}*")))
    captions = {picture.caption for picture in article.pictures} - {""}
    assert len({picture.url for picture in article.pictures}) == len(article.pictures) == pictures
    assert len(captions) == captioned
    assert article.title and len(article.paragraphs) > 5
    assert not any(caption in text for caption in captions for text in article.paragraphs)
    assert not any("Photograph:" in caption or "Credit" in caption for caption in captions)
