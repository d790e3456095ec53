"""The ways in which news sites and site generators set a caption beside its picture."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from page_samples import (
    DIALECTS,
    FIRST,
    FRAMES,
    IMAGES,
    LAST,
    OTHER,
    SAID,
    A,
    B,
    outline,
    read,
    within_article,
)

from pages.credits import Caption, split_credit

BOTH = [("a.jpg", SAID), ("b.jpg", OTHER)]


@pytest.mark.parametrize("frame", FRAMES)
def test_a_caption_in_the_article_or_above_it(tmp_path, frame):
    figure = frame.format(img=A, text=SAID)
    article = read(tmp_path, within_article(figure))
    assert outline(article) == [FIRST, ("a.jpg", SAID), LAST]
    assert ("ann lee" in article.pictures[0].credit.lower()) == ("ann lee" in frame.lower())
    if "<aside>" not in frame:
        page = f"<div>Menu{figure}</div><main>{within_article('')}</main>Imprint"
        assert outline(read(tmp_path, page)) == [("a.jpg", SAID), FIRST, LAST]


@pytest.mark.parametrize("image", IMAGES)
def test_stand_ins(tmp_path, image):
    figure = FRAMES[0].format(img=image.format("a.jpg"), text=SAID)
    assert outline(read(tmp_path, within_article(figure))) == [FIRST, ("a.jpg", SAID), LAST]


@settings(max_examples=60)
@given(st.lists(st.tuples(st.sampled_from(FRAMES), st.integers(0, 3), st.booleans()), max_size=6))
def test_any_run_of_figures_keeps_captions_and_text_apart(tmp_path_factory, figures):
    html, expected = "", []
    for n, (frame, depth, paragraph) in enumerate(figures):
        text = f"Picture number {n} shows the quay."
        figure = frame.format(img=f'<img src="{n}.jpg">', text=text)
        html += "<div>" * depth + figure + "</div>" * depth + f"<p>{n}: {FIRST}</p>" * paragraph
        expected += [(f"{n}.jpg", text)] + [f"{n}: {FIRST}"] * paragraph
    article = read(tmp_path_factory.getbasetemp(), within_article(html))
    assert outline(article) == [FIRST, *expected, LAST]


@pytest.mark.parametrize(
    "html",
    [
        f'<div>{A}</div><div class="z">{SAID}</div><div>{B}</div><div class="z">{OTHER}</div>',
        f"{A}{B}<div hidden><figure>{A}<figcaption>{SAID}</figcaption></figure></div>"
        '<script type="application/ld+json">'
        f'{{"image": [{{"url": "b.jpg", "caption": "{OTHER}"}}]}}</script>',
    ],
)
def test_captions_that_stand_apart(tmp_path, html):
    assert outline(read(tmp_path, within_article(html))) == [FIRST, *BOTH, LAST]


@pytest.mark.parametrize(
    "html",
    [
        f"<p>{A}{SAID}</p>",
        f"{A}<p>{SAID} (Berg 2019)</p>",
        f"<div>{A}<h2>{SAID}</h2></div>",
        f"<div>{A}<blockquote><p>{SAID}</p></blockquote></div>",
        f"<div>{A}<p>{SAID}</p><p>{OTHER}</p></div>",
        f"<div>{A}<p>{SAID * 9}</p></div>",
        f"<div><p>{OTHER}</p>{A}<p>{SAID}</p></div>",
        f'<div>{A}<p class="text">{SAID}</p></div><p class="text">{OTHER}</p>',
        f'<div>{A}<div>{SAID}</div><a href="/other">Go to the story</a></div>',
        f'<div>{A}<div>{SAID}</div><div class="credit">02:10</div></div>',
        f"<div>{A}<div>Ann Lee is a senior reporter. {SAID}</div></div>",
        f'<div><img src="a.jpg" width="96"><div>{SAID}</div></div>',
    ],
)
def test_text_beside_a_picture_that_is_no_caption(tmp_path, html):
    article = read(tmp_path, within_article(html))
    assert [picture.caption for picture in article.pictures] == [""]
    assert any(SAID in paragraph for paragraph in article.paragraphs)


@pytest.mark.parametrize(
    ("text", "credit"),
    [
        ("The quay. (Ann Lee for the Gazette)", "Ann Lee for the Gazette"),
        ("The quay (PA) (PA Archive)", "PA PA Archive"),
        ("The quay [Ann Lee/Gazette]", "Ann Lee/Gazette"),
        ("Ann Lee (left)", ""),
        ("Two porters. (L-R)", ""),
        ("The Harbour Trust (HT)", ""),
        ("The Piano (1993)", ""),
        ("The quay. (It has since been rebuilt)", ""),
    ],
)
def test_closing_brackets(text, credit):
    caption = text[:9].strip() if credit else text
    assert split_credit(text) == Caption(caption, credit)


def test_a_name_can_be_a_caption_and_one_odd_box_spoils_no_other(tmp_path):
    credit = "Ann Lee/Gazette for The Harbour Trust"
    box = f'<div>{{}}<div class="y">{{}}</div><div class="z">{credit}</div></div>'
    html = box.format(A, "Bo Berg") * 3 + box.format(B + B, SAID) + f"<p>{OTHER}</p>"
    pictures = read(tmp_path, within_article(html)).pictures
    assert [picture.caption for picture in pictures[:3]] == ["Bo Berg"] * 3


def test_a_lead_picture_whose_caption_is_under_the_standfirst(tmp_path):
    page = f'<article>{A}<h1>Ferry</h1><p>{FIRST}</p><p class="caption">{SAID}</p><p>{LAST}'
    assert outline(read(tmp_path, page)) == [("a.jpg", SAID), FIRST, LAST]


def test_paragraphs_that_take_turns_with_pictures_stay_text(tmp_path):
    text = f"- {FIRST}\n\n![](a.jpg)\n\n{SAID}\n\n![](b.jpg)\n\n{OTHER}"
    assert read(tmp_path, text, "page.md").paragraphs == [FIRST, SAID, OTHER]


def test_a_picture_named_like_an_icon_is_no_part_of_its_caption(tmp_path):
    html = f'<div class="wp-caption"><img src="silicon.png"><p>{SAID}</p></div>'
    assert outline(read(tmp_path, html)) == [("silicon.png", SAID)]


@pytest.mark.parametrize("figure", DIALECTS)
def test_the_figures_of_site_generators(tmp_path, figure):
    text = f"{FIRST}\n\n{figure.replace('TEXT', SAID)}\n\n{LAST}\n"
    assert outline(read(tmp_path, text, "page.qmd")) == [FIRST, ("a.jpg", SAID), LAST]


def test_markdown_that_only_looks_like_a_picture_is_left_as_it_is(tmp_path):
    text = "Wow![1] It is `![a](b.png)` or `<img src=c.png>`.\n\n![A \\*star\\* &amp; co](a.jpg)"
    expected = ["Wow![1] It is ![a](b.png) or <img src=c.png>.", ("a.jpg", "A *star* & co")]
    assert outline(read(tmp_path, text, "page.md")) == expected
