"""The ways in which news sites and site generators set a caption beside its picture."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from test_page import FIRST, LAST, A, B, outline, read, within_article

from pages.blocks import mask
from pages.credits import Caption, split_credit

SAID, OTHER = "Porters wheel the piano along the quay.", "A gull rests on the mast at noon."
BOTH = [("a.jpg", SAID), ("b.jpg", OTHER)]

# Each has {img}, {text} and perhaps the credit.
FRAMES = [
    "<figure>{img}<figcaption>{text} (Ann Lee/Gazette)</figcaption></figure>",
    "<figure>{img}<figcaption><span>{text}</span><cite>Ann Lee</cite></figcaption></figure>",
    "<figure>{img}<figcaption><span>{text}</span><span>Ann Lee</span></figcaption></figure>",
    '<figure>{img}<figcaption>{text}<b class="shot-source">Ann Lee</b></figcaption></figure>',
    "<figure>{img}<figcaption><i>© Ann Lee</i><br>{text}</figcaption></figure>",
    "<figure>{img}<figcaption>[2/7] {text} REUTERS/Ann Lee</figcaption></figure>",
    '<figure>{img}<figcaption><x-fold class="ReadMore"><p>{text}</p><button>Read More</button>'
    "</x-fold></figcaption></figure>",
    '<figure>{img}<figcaption><span class="CameraIcon">Camera</span>{text}</figcaption></figure>',
    '<figure>{img}<div class="caption-credit"><span>{text}</span><span class="credit">Ann Lee'
    "</span></div></figure>",
    "<div><figure>{img}</figure><figcaption>{text}</figcaption></div>",
    "<button><div><figure>{img}<b>View 3 images</b></figure></div><figcaption>{text}</figcaption>"
    "</button>",
    '<div>{img}<div>3 / 9</div><a href="/all">All pictures</a><p class="caption">{text}</p></div>',
    '<div><p class="noCaption">{img}</p><span class="caption">{text}</span></div>',
    '<div>{img}<div class="caption"><img src="icons/camera.svg">{text}</div></div>',
    '<div class="q7"><picture>{img}</picture><div class="z">{text}</div><div>ANN LEE</div></div>',
    '<div class="q7"><div>{img}<button>Open the picture in a gallery</button></div><div><p>{text}'
    "</p><p>Image: Ann Lee</p></div></div>",
    '<section class="lead"><div>{img}</div><div class="under"><span>{text}</span></div></section>',
    '<ul><li>{img}<div class="z"><span>1 of 4</span><p>{text}</p></div></li></ul>',
    '<aside>{img}<p class="caption">{text} <a class="credit" href="/ann">Ann Lee</a></p></aside>',
    '<div class="md:sidebar-0 [&_.ad]:m-0">{img}<p class="caption">{text}</p></div>',
    '<div hidden>{img}<span class="z">{text}</span></div>',
    '<div data-caption="&lt;p&gt;{text}&lt;/p&gt;">{img}</div>',
]
IMAGES = [
    '<img src="{}">',
    '<img src="data:image/svg+xml,x" data-slider-lazyload="{}">',
    '<img src="lazyload-fallback.gif" srcset="{} 900w">',
    '<picture><source srcset="{} 2x"></picture>',
    '<div><img src="tiny-{0}"></div><noscript><img src="{0}"></noscript>',
    '<img class="blur" src="tiny-{0}"><img src="{0}">',
    """<span style="background-image: url('{}')"></span>""",
]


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


DIALECTS = [
    '{{< figure src="a.jpg" alt="Boats" caption="TEXT" attr="Ann Lee" >}}',
    '{{% figure\n  src="a.jpg"\n  title="TEXT"\n%}}',
    '{% include figure.html image_path="/a.jpg" caption="TEXT" %}',
    '{% figure caption:"TEXT" %}\n![](a.jpg)\n{% endfigure %}',
    "![TEXT]({{ site.baseurl }}/a.jpg){: .wide}",
    "![TEXT]({{ '/a.jpg' | relative_url }})",
    "```{figure} a.jpg\n:alt: Boats\n:width: 80%\n\nTEXT\n```",
    "```{figure} a.jpg\n---\nname: quay\n---\nTEXT\n```",
    ":::{figure} a.jpg\nTEXT\n:::",
    ":::{figure-md} quay\n![Boats](a.jpg)\n\nTEXT\n:::",
    "::: {.column-page}\n::: {#fig-quay}\n![](a.jpg)\n\nTEXT\n:::\n:::",
    '![TEXT](a.jpg){#fig-quay fig-alt="Boats"}\n\n{{< pagebreak >}}',
]


@pytest.mark.parametrize("figure", DIALECTS)
def test_the_figures_of_site_generators(tmp_path, figure):
    text = f"{FIRST}\n\n{figure.replace('TEXT', SAID)}\n\n{LAST}\n"
    assert outline(read(tmp_path, text, "page.qmd")) == [FIRST, ("a.jpg", SAID), LAST]


def test_markdown_that_only_looks_like_a_picture_is_left_as_it_is(tmp_path):
    text = "Wow![1] It is `![a](b.png)` or `<img src=c.png>`.\n\n![A \\*star\\* &amp; co](a.jpg)"
    expected = ["Wow![1] It is ![a](b.png) or <img src=c.png>.", ("a.jpg", "A *star* & co")]
    assert outline(read(tmp_path, text, "page.md")) == expected


WORDS = st.lists(st.sampled_from(["a", "b"]), min_size=6, max_size=7).map(" ".join)


@given(st.lists(WORDS, max_size=4).map(" ".join), st.sets(WORDS, max_size=20))
def test_masking_against_a_plain_search(text, captions):
    starts = [(i, len(c)) for c in captions for i in range(len(text)) if text.startswith(c, i)]
    covered = {i + k for i, length in starts for k in range(length)}
    assert mask(text, captions) == "".join("\0" if i in covered else c for i, c in enumerate(text))
