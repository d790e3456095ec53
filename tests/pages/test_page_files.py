"""Pages as files: their encodings, limits and pictures, and a folder of them as a corpus."""

import base64
import codecs
import unicodedata
from pathlib import Path

import pytest
from page_samples import FIGURE, FIRST, ONE, A, outline, read
from serving import jpeg, serve

import prepare
from pages import markup
from pages.page import read_page
from support.console import UserError
from support.corpus import Corpus


@pytest.mark.parametrize(
    ("text", "declared", "actual"),
    [
        ("The café’s £5", "", "utf-8"),
        ("The café’s £5", "", "cp1252"),
        ("The café’s £5", "utf-8", "utf-8-sig"),
        ("The café’s £5", "utf-8", "utf-16"),
        ("The CAFÉ’S £5", "iso-8859-1", "cp1252"),
        ("The café’s £5", "iso-8859-1", "utf-8"),
        ("Паром ушёл", "koi8-r", "koi8-r"),
        ("The café’s £5", "no-such-thing", "utf-8"),
        ("Паром ушёл", "windows-1251", "cp1251"),
        ("港のフェリー", "Shift_JIS", "shift_jis"),
    ],
)
def test_encodings(tmp_path, text, declared, actual):
    page = f'<meta charset="{declared}"><p>{text}</p>'.encode(actual)
    assert read(tmp_path, page).paragraphs == [text]


def test_a_wrong_declaration_is_named_and_can_be_overruled(tmp_path, capsys):
    assert read(tmp_path, b'<meta charset="utf-8"><p>Only \xa35').paragraphs == ["Only \ufffd5"]
    assert "--encoding" in capsys.readouterr().err
    assert read_page(tmp_path / "page.html", "cp1252").paragraphs == ["Only £5"]


def test_a_guess_is_named_and_can_be_overruled(site, capsys):
    (site / "a.md").write_bytes("![Łódź wita gości](a.jpg)".encode("cp1250"))
    read_page(site / "a.md")
    assert "guessing" in capsys.readouterr().err
    assert build(site, "--encoding", "cp1250")["a"].pictures[0].caption == "Łódź wita gości"


@pytest.mark.parametrize(
    "address",
    [
        "my pics/café.jpg",
        "./my%20pics/caf%C3%A9.jpg?v=2",
        "my pics\\CAFÉ.JPG",
        unicodedata.normalize("NFD", "my pics/café.jpg"),
        "/my pics/café.jpg",
        "file://{folder}/my%20pics/café.jpg",
    ],
)
def test_local_addresses(tmp_path, address):
    file = tmp_path / "my pics" / "café.jpg"
    file.parent.mkdir()
    file.write_bytes(jpeg())
    head = '<link rel="canonical" href="https://example.org/news/ferry">'
    (picture,) = read(tmp_path, f'{head}<img src="{address.format(folder=tmp_path)}">').pictures
    assert (picture.path, picture.url) == (str(file.resolve()), "")


@pytest.mark.parametrize(
    ("head", "address", "url"),
    [
        ("", "//example.org/a.jpg", "https://example.org/a.jpg"),
        ('<base href="http://example.org/x/">', "a.jpg", "http://example.org/x/a.jpg"),
        (
            '<link rel="canonical" href="http://example.org/x">',
            "/a.jpg",
            "http://example.org/a.jpg",
        ),
    ],
)
def test_remote_addresses(tmp_path, head, address, url):
    (picture,) = read(tmp_path, f'{head}<img src="{address}">').pictures
    assert (picture.path, picture.url) == ("", url)


EMBEDDED = f'<img src="data:image/jpeg;base64,{base64.b64encode(jpeg("in")).decode()}">'


def test_an_embedded_picture_becomes_a_file(tmp_path):
    assert Path(read(tmp_path, EMBEDDED).pictures[0].path).read_bytes() == jpeg("in")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.html", "<div>" * 5000, "nested more than 1,000 deep"),
        ("a.md", ">" * 5000, "nested more than 100 deep"),
        ("a.md", "![" * 5000, "nested more than 100 deep"),
        ("a.html", "<br>" * 200_001, "more than 200,000 elements"),
        ("a.md", " " * 5_000_001, "larger than 5 MB"),
        ("a.html", codecs.BOM_UTF8, "empty"),
        ("a.html", jpeg(), "not readable text"),
    ],
    ids=range(7),
)
def test_refusals(tmp_path, name, text, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, text, name)


def test_unclosed_tags_stop_nesting_and_lose_nothing(tmp_path):
    page = f'<div>{FIRST}{A}<p class="caption">The quay</p>' * 900
    assert outline(read(tmp_path, page)) == [FIRST, *ONE] * 900
    tree = markup.read_tree(tmp_path / "page.html")
    assert max(len(list(image.iterancestors())) for image in tree.iter("img")) < 100


@pytest.fixture
def site(tmp_path):
    folder = tmp_path / "my site"
    (folder / "posts").mkdir(parents=True)
    (folder / "a.jpg").write_bytes(jpeg("a"))
    return folder


def build(site, *flags):
    prepare.main(["pages", str(site), "--out", str(site.parent / "corpus"), *flags])
    return {article.id: article for article in Corpus(site.parent / "corpus")}


def test_a_folder_becomes_a_corpus(site, capsys):
    (site / "posts" / "one.md").write_text("![The quay](../a.jpg)")
    (site / "two.md").write_text("![The quay](lost.jpg)")
    (site / "plain.html").write_text(f"<p>{FIRST}")
    (site / "deep.html").write_text("<div>" * 2000)
    with serve() as server:
        (site / "two.html").write_text(f'{FIGURE}<img src="{server.url("b")}">{EMBEDDED}')
        records = build(site, "--no-images")
        assert [p.url for p in records["two.html"].pictures] == ["a.jpg", server.url("b"), ""]
        assert not server.requests and not (site.parent / "corpus" / "images").exists()
        build(site, "--overwrite")
        assert not server.requests and "private network" in capsys.readouterr().err
        articles = build(site, "--overwrite", "--allow-private")
    assert list(articles) == ["posts/one", "two.html", "two.md"]
    files = [site.parent / "corpus" / p.path for p in articles["two.html"].pictures]
    assert [file.read_bytes() for file in files] == [jpeg("a"), jpeg("b"), jpeg("in")]
    notices = capsys.readouterr().err
    assert all(reason in notices for reason in ("no picture (1,", "deep (1,", "missing file (1,"))
    assert "2 of 5 picture(s) have no caption, such as one in two.html" in notices


def test_a_page_cannot_copy_files_from_outside_its_folder(site, capsys):
    private = site.parent / "private.jpg"
    private.write_bytes(jpeg("private"))
    (site / "link.jpg").symlink_to(private)
    addresses = ["../private.jpg", "%2e%2e/private.jpg", private, private.as_uri(), "link.jpg"]
    (site / "page.html").write_text(A + "".join(f'<img src="{url}">' for url in addresses))
    assert [p.path for p in build(site)["page"].pictures] == ["images/a.jpg"] + [""] * 5
    assert f"outside {site} (5," in capsys.readouterr().err


def test_folders_with_nothing_to_read(site):
    with pytest.raises(UserError, match="is not a folder"):
        build(site / "absent")
    with pytest.raises(UserError, match="has no page"):
        build(site)
    (site / "plain.md").write_text(FIRST)
    with pytest.raises(UserError, match="no usable page.*no picture"):
        build(site)
    assert [path.name for path in site.parent.iterdir()] == [site.name]


def test_too_few_pages_for_a_test_split_still_train_and_score(tiny, site, capsys):
    (site / "ferry.md").write_text(f"{FIRST}\n\n![Anna Adler sails a red boat.](a.jpg)")
    assert build(site)["ferry"].split == "train"
    assert tiny.trained_and_scored(site.parent / "corpus")["split"] == "train"
    assert "no test picture. Scoring train" in capsys.readouterr().err
