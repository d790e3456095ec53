import re
import shutil
import subprocess

import pytest
from building import prepared, refusal, save_image

from sources import openstax
from support.console import UserError
from support.corpus import Picture

needs_git = pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")


def figure(caption, file="../../media/boat.png"):
    media = f'<media alt="A hull.  It is red."><image src="{file}"/></media>'
    return f"<figure>{media}<caption>{caption}</caption></figure>"


MODULE = f"""<document xmlns="http://cnx.rice.edu/cnxml"><title>Harbours</title><content>
<section class="learning-objectives"><para>Name a boat.</para></section>
<para>Boats <emphasis>sail</emphasis><footnote>Mostly.</footnote> far (<link target-id="f"/>).
<link target-id="f"/> shows one.{figure("Oda’s boat. (credit: “Hull (red)” by Vale)")}</para>
<section><title>Piers</title><list><item>Piers stand. Oda’s boat.</item></list></section>
{figure("A pier. (credit: Vale, used with permission)")}
{figure("A gull.", "../../media/gone.png")}{figure("A net.", "../../../net.png")}{figure("")}
<exercise><para>Why?</para></exercise></content></document>"""


@pytest.fixture
def book(tmp_path):
    book = tmp_path / "books/osbooks-sea"
    save_image(book / "media/boat.png")
    save_image(book.parent / "net.png")
    for name, text in {"m1": MODULE, "m2": MODULE.replace("boat.png", "gone.png")}.items():
        (book / "modules" / name).mkdir(parents=True)
        (book / "modules" / name / "index.cnxml").write_text(text, encoding="utf-8")
    return book


@pytest.mark.parametrize("folder", [".", ".."], ids=["one book", "a folder of books"])
def test_a_section_becomes_an_article(tmp_path, book, folder, capsys):
    (article,) = prepared(tmp_path / "out", "openstax", book / folder)
    path = "images/osbooks-sea/boat.png"
    picture = Picture(path, "Oda’s boat.", "A hull. It is red.", "credit: “Hull (red)” by Vale")
    assert (article.id, article.title) == ("sea-m1", "Harbours")
    assert article.blocks == ("Boats sail far. The figure shows one.", picture, "Piers stand.")
    assert (tmp_path / "out" / path).is_file()
    notices = capsys.readouterr().err
    for reason in ("narrower terms", "missing file", "outside the book", "no caption"):
        assert reason in notices


@pytest.mark.parametrize(
    ("text", "caption", "credit"),
    [
        ("A boat (left).", "A boat (left).", ""),
        ("Banks gave credit to Oda.", "Banks gave credit to Oda.", ""),
        ("A map. (attribution: Vale, CC BY)", "A map.", "attribution: Vale, CC BY"),
        ("Nets. (credit a: Oda; credit b: Vale)", "Nets.", "credit a: Oda; credit b: Vale"),
        ("A boat. (credit: Oda) It sank.", "A boat. It sank.", "credit: Oda"),
        ("A boat. Credit: Oda", "A boat.", "Credit: Oda"),
    ],
)
def test_a_credit_is_parted_from_its_caption(text, caption, credit):
    assert openstax.split_credit(text) == (caption, credit)


def test_a_wrong_folder_and_broken_xml(tmp_path, book):
    assert "has no modules" in refusal(tmp_path / "out", "openstax", book / "media")
    (book / "modules/m2/index.cnxml").write_text("<document>")
    assert "not valid XML" in refusal(tmp_path / "out", "openstax", book)


def commit(repository):
    git = ["git", "-C", repository, "-c", "user.name=Oda", "-c", "user.email=oda@example.com"]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Add a section"]):
        subprocess.run([*git, *step], check=True, capture_output=True)
    return subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()


@needs_git
def test_fetch_gets_the_pinned_commit_once(tmp_path, book):
    pinned = {book.name: commit(book)}
    (book / "modules/m1/index.cnxml").write_text(MODULE.replace("Harbours", "Later"), "utf-8")
    commit(book)
    folder = openstax.fetch(tmp_path / "fetched", book.parent.as_uri(), pinned)
    assert [a.title for a in prepared(tmp_path / "out", "openstax", folder)] == ["Harbours"]
    assert openstax.fetch(folder, (tmp_path / "nowhere").as_uri(), pinned) == folder


@needs_git
def test_a_failed_fetch_leaves_no_book_and_can_be_rerun(tmp_path, book):
    pinned, folder = {book.name: commit(book)}, tmp_path / "fetched"
    with pytest.raises(UserError, match=r"^git could not get .*; check the connection.*$"):
        openstax.fetch(folder, (tmp_path / "nowhere").as_uri(), pinned)
    assert list(tmp_path.iterdir()) == [book.parent]
    openstax.fetch(folder, book.parent.as_uri(), pinned)
    assert (folder / book.name / "media/boat.png").is_file()


def test_fetch_without_git(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UserError, match="git is not installed"):
        openstax.fetch(tmp_path / "fetched", tmp_path.as_uri())


@pytest.mark.slow
def test_the_real_books(tmp_path, outside_data):
    articles = prepared(tmp_path / "out", "openstax", outside_data / "openstax")
    assert sum(len(article.pictures) for article in articles) >= 2300
    credit = re.compile(
        r"\((credit|attribution|source)|\bcredit( \w)?:|modification of work|CC[ -]BY|©"
        r"|wikimedia|flickr|public domain",
        re.IGNORECASE,
    )
    for article in articles:
        text = " ".join(article.paragraphs)
        for picture in article.pictures:
            assert not credit.search(picture.caption)
            assert picture.caption not in text
            assert (tmp_path / "out" / picture.path).is_file()
