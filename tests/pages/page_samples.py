"""What the tests of pages/ share: bits of pages, and a short way to read one."""

from pathlib import Path

from pages.page import read_page

FIRST = "The ferry left the harbour at dawn, with forty passengers and a piano on board."
LAST = "It reached the island by noon, and the piano was carried up to the old school."
FIGURE = '<figure><img src="a.jpg"><figcaption>The quay</figcaption></figure>'
A, B = '<img src="a.jpg">', '<img src="b.jpg">'
QUAY, MAST = "<figcaption>The quay</figcaption>", "<figcaption>A mast</figcaption>"
ONE, TWO = [("a.jpg", "The quay")], [("a.jpg", "The quay"), ("b.jpg", "A mast")]
SAID, OTHER = "Porters wheel the piano along the quay.", "A gull rests on the mast at noon."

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


def read(folder, text, name="page.html"):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_page(folder / name)


def outline(article):
    """Paragraphs as they are, and pictures as (file name, caption)."""
    return [
        block if isinstance(block, str) else (Path(block.path or block.url).name, block.caption)
        for block in article.blocks
    ]


def within_article(html):
    return f"<article><h1>Ferry</h1><p>{FIRST}</p>{html}<p>{LAST}</p></article>"
