import hashlib

import lxml.html
import pytest
from hypothesis import given
from hypothesis import strategies as st

import build_dm800k
from sources import dailymail
from sources.files import read_text
from sources.page_text import mask
from support.console import UserError
from support.corpus import Corpus, split_by_hash

OLD = """<meta http-equiv="Content-Type" content="text/html; charset=iso-8859-1">
<title>Ferry | Mail Online</title><img src="/masthead.jpg">
<div id="js-article-text" class="article-text"><h1>The ferry’s £5 fare</h1>
<ul><li>A summary</li></ul><p>By <a class="author" href="/ann">Ann Lee</a></p>
<p><font>It left<br>at dawn.</font></p><p><b>Scroll down for video</b></p>
<div class="thinCenter"><img src="/i/map.jpg" class="blkBorder"></div>
<div class="thinFloatRHS"><img src="/i/a.jpg"><p class="imageCaption">Early: The quay</p></div>
<p>Gulls followed.<div class="relatedItems"><h4>More...</h4><img src="/i/teaser.jpg"></div></p>
<div class="thinArtSplitter">
  <div class="splitLeft"><img src="/i/b.jpg"></div>
  <div class="splitRight"><img src="/i/c.jpg"></div><div class="clear"></div>
</div><p class="imageCaption">Two masts</p>
<div id="reader-comments"><img src="/i/reader.jpg"><p>I was there, and it was cold.</p></div>
</div>""".encode("cp1252")

NEW = """<div id="js-article-text" class="article-text wide"><h2>The ferry’s £5 fare</h2>
<ul class="mol-bullets-with-font"><li>A summary</li></ul><p class="byline-plain">By Ann Lee</p>
<div itemprop="articleBody"><p>It left at dawn.</p>
<div class="artSplitter mol-img-group"><div class="mol-img"><div class="image-wrap">
  <img src="data:image/gif;base64,R0lG" data-src="/i/a.jpg" class="blkBorder img-share"></div>
  <noscript><img src="/i/a.jpg"></noscript></div><p class="imageCaption">Early: The quay</p></div>
<div class="moduleFull mol-video"><img src="/i/still.jpg"><p>A film of something else</p></div>
<blockquote class="twitter-tweet"><p>A post</p></blockquote>
<div class="art-ins mol-factbox"><p>Gulls followed.</p><div class="adHolder">Advertisement</div>
<div class="mol-img-group">
  <div class="splitLeft"><img data-src="/i/b.jpg"><noscript><img src="/i/b.jpg"></noscript></div>
  <div class="splitRight"><img data-src="/i/c.jpg"><noscript><img src="/i/c.jpg"></noscript></div>
  <p class="imageCaption">Two masts</p></div></div></div>
<div class="column-content"><h1>Share this</h1></div></div>""".encode()


@pytest.mark.parametrize("page", [OLD, NEW], ids=["old", "new"])
def test_layouts(tmp_path, page):
    (tmp_path / "page.html").write_bytes(page)
    article = dailymail.read_page(tmp_path / "page.html").article
    assert article.title == "The ferry’s £5 fare"
    assert [b if isinstance(b, str) else (b.url, b.caption) for b in article.blocks] == [
        "It left at dawn.",
        (dailymail.SITE + "i/a.jpg", "Early: The quay"),
        "Gulls followed.",
        (dailymail.SITE + "i/b.jpg", "Two masts"),
        (dailymail.SITE + "i/c.jpg", "Two masts"),
    ]


def test_a_sentence_that_a_caption_copies_leaves_the_text(tmp_path):
    said = "The old ferry left the quay at dawn with forty people aboard"
    page = NEW.decode().replace("Two masts", said).replace("followed.", f"followed. {said}.")
    (tmp_path / "page.html").write_text(page, encoding="utf-8")
    article = dailymail.read_page(tmp_path / "page.html").article
    assert article.paragraphs == ["It left at dawn.", "Gulls followed."]


def splits_of(downloads, *flags):
    out = downloads.parent / "corpus"
    usual = ["--out", out, "--overwrite", "--no-images", "--ner", "none"]
    build_dm800k.main(list(map(str, [downloads, *usual, *flags])))
    return {article.id: article.split for article in Corpus(out)}


def save_page(path, head=b""):
    """With pictures of its own."""
    path.write_bytes(head + NEW.replace(b"/i/", f"/{path.stem}/".encode()))


def archived(number):
    return f"http://archive.example/web/2015id_/{dailymail.SITE}news/article-{number}/Ferry.html"


@pytest.mark.parametrize("prefix", ["", "url_lists/dailymail_"])
def test_splits_come_from_the_url_lists(tmp_path, prefix, capsys):
    downloads = tmp_path / "downloads"
    downloads.mkdir()
    (tmp_path / "url_lists").mkdir()
    for number, name in enumerate(["training", "validation", "test"]):
        text = f"\ufeff{archived(number)}\r\n{archived(number + 10)}\r\n"
        (tmp_path / f"{prefix}wayback_{name}_urls.txt").write_bytes(text.encode())
    names = [hashlib.sha1(archived(number).encode()).hexdigest() for number in range(3)]
    expected = dict(
        zip([*names, "article-11", "unlisted"], ["train", "val", "test", "val", "train"])
    )
    for name in expected:
        save_page(downloads / f"{name}.html")
    link = f'<link rel="canonical" href="{dailymail.SITE}news/article-12/Renamed.html">'
    save_page(downloads / "saved.html", link.encode())
    (downloads / "leak.html").write_bytes((downloads / f"{names[2]}.html").read_bytes())
    assert splits_of(downloads) == expected | {"saved": "test"}
    assert "with a picture of val or test (1, such as leak)" in capsys.readouterr().err


def test_without_a_listed_page_a_hash_decides(tmp_path, capsys):
    downloads = tmp_path / "downloads"
    downloads.mkdir()
    for name in "abcdefgh":
        save_page(downloads / f"{name}.html")
    with pytest.raises(UserError, match="has no URL list"):
        splits_of(downloads, "--url-lists", tmp_path)
    for _ in range(2):
        assert splits_of(downloads) == {name: split_by_hash(name) for name in "abcdefgh"}
        assert "not the paper's splits" in capsys.readouterr().err
        (tmp_path / "wayback_test_urls.txt").write_text(archived(1))


def test_real_pages_against_their_picture_blocks(outside_data):
    pages = sorted((outside_data / "dailymail" / "pages").glob("*.html"))
    assert len(pages) == 12
    for page in pages:
        tree = lxml.html.fromstring(read_text(page).encode("ascii", "xmlcharrefreplace"))
        expected = [
            (image.get("data-src") or image.get("src"), " ".join(caption.text_content().split()))
            for caption in tree.find_class("imageCaption")
            for image in caption.xpath("..//img[not(parent::noscript)]")
        ]
        article = dailymail.read_page(page).article
        assert [(picture.url, picture.caption) for picture in article.pictures] == expected
        text = " ".join(article.paragraphs)
        assert article.title and len(text) > 1000
        assert not any(picture.caption in text for picture in article.pictures)


def test_real_url_lists(outside_data):
    lists = dailymail.find_url_lists(outside_data / "dailymail" / "pages", None)
    splits = [split for key, split in dailymail.read_splits(lists).items() if len(key) == 40]
    assert (splits.count("val"), splits.count("test")) == (500, 500)


WORDS = st.lists(st.sampled_from(["a", "b"]), min_size=6, max_size=7).map(" ".join)


@given(st.lists(WORDS, max_size=4).map(" ".join), st.sets(WORDS, max_size=20))
def test_masking_against_a_plain_search(text, captions):
    starts = [(i, len(c)) for c in captions for i in range(len(text)) if text.startswith(c, i)]
    covered = {i + k for i, length in starts for k in range(length)}
    assert mask(text, captions) == "".join("\0" if i in covered else c for i, c in enumerate(text))
