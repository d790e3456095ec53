"""Word's own ways to caption a picture."""

import zipfile

import pytest
from page_samples import FIRST
from serving import jpeg

from pages.page import read_page
from sources.material import Document
from support.console import UserError

SCHEMAS = "http://schemas.openxmlformats.org"
RELATIONS = f"{SCHEMAS}/officeDocument/2006/relationships"
SPACES = (
    f'xmlns:w="{SCHEMAS}/wordprocessingml/2006/main" xmlns:r="{RELATIONS}" '
    f'xmlns:v="urn:schemas-microsoft-com:vml" xmlns:mc="{SCHEMAS}/markup-compatibility/2006"'
)
STYLES = {"Titel": "Title", "Beschriftung": "caption"}


def run(text):
    return f'<w:r><w:t xml:space="preserve">{text}</w:t></w:r>'


def paragraph(runs, style="Normal", settings=""):
    return f'<w:p><w:pPr><w:pStyle w:val="{style}"/>{settings}</w:pPr>{runs}</w:p>'


def picture(n):
    """As a run. Each is another file."""
    shape = f'<v:shape><v:imagedata r:id="i{n}"/></v:shape>'
    return f"<w:r><w:object>{shape}</w:object></w:r>"


def caption(n, label="Figure", style="Beschriftung", settings=""):
    number = f'<w:fldSimple w:instr=" SEQ {label} ">{run(n)}</w:fldSimple>'
    return paragraph(run(f"{label} ") + number + run(" Boats"), style, settings)


def box(content):
    """Word writes a text box twice, for new readers and for old."""
    inside = f"<w:txbxContent>{content}</w:txbxContent>"
    old = f"<w:pict><v:shape><v:textbox>{inside}</v:textbox></v:shape></w:pict>"
    both = f"<mc:Choice>{inside}</mc:Choice><mc:Fallback>{old}</mc:Fallback>"
    return f"<w:r><mc:AlternateContent>{both}</mc:AlternateContent></w:r>"


def read_word(folder, body):
    styles = "".join(
        f'<w:style w:type="paragraph" w:styleId="{key}"><w:name w:val="{name}"/></w:style>'
        for key, name in STYLES.items()
    )
    links = "".join(
        f'<Relationship Id="i{n}" Type="{RELATIONS}/image" Target="{n}.jpeg"/>' for n in (1, 2)
    )
    with zipfile.ZipFile(folder / "a.docx", "w", zipfile.ZIP_DEFLATED) as file:
        document = f"<w:document {SPACES}><w:body>{body}</w:body></w:document>"
        file.writestr("word/document.xml", document)
        file.writestr("word/styles.xml", f"<w:styles {SPACES}>{styles}</w:styles>")
        file.writestr(
            "word/_rels/document.xml.rels",
            f'<Relationships xmlns="{SCHEMAS}/package/2006/relationships">{links}</Relationships>',
        )
        for n in (1, 2):
            file.writestr(f"word/{n}.jpeg", jpeg(str(n)))
    return read_page(folder / "a.docx")


TEXT, ONE, TWO = paragraph(run(FIRST)), paragraph(picture(1)), paragraph(picture(2))
TABLE = f"<w:tbl><w:tr><w:tc>{paragraph(run('12'))}</w:tc></w:tr></w:tbl>"


@pytest.mark.parametrize(
    ("body", "numbers"),
    [
        (ONE + caption(1) + TWO + caption(2), [1, 2]),
        (caption(1) + "<w:p/>" + paragraph(run(" ")) + ONE + caption(2) + TWO, [1, 2]),
        (caption(1) + ONE + TEXT + TWO + caption(2), [1, 2]),
        (ONE + caption(1, style="Normal") + TWO, [1, None]),
        (ONE + caption(2, settings="<w:keepNext/>") + TWO, [None, 2]),
        (ONE + caption(1, "Table") + TABLE + caption(2, "Table") + TWO, [None, None]),
        (paragraph(box(caption(1)) + box(caption(2)) + picture(1) + picture(2)), [1, 2]),
        (paragraph(box(caption(1)) + run(FIRST)) + paragraph(picture(1) + run(FIRST)), [1]),
        (paragraph(box(ONE + caption(1)) + run(FIRST)), [1]),
    ],
    ids=range(9),
)
def test_each_caption_goes_to_its_picture_with_its_number(tmp_path, body, numbers):
    article = read_word(tmp_path, paragraph(run("Ferry"), "Titel") + TEXT + body + TEXT)
    assert article.title == "Ferry" and article.paragraphs.count(FIRST) == body.count(FIRST) + 2
    expected = [f"Figure {n} Boats" if n else "" for n in numbers]
    assert [picture.caption for picture in article.pictures] == expected


def test_typed_captions_above_their_pictures(tmp_path):
    first, second = (paragraph(run(f"Figure {n}: Boats")) for n in (1, 2))
    pictures = read_word(tmp_path, TEXT + first + ONE + second + TWO + TEXT).pictures
    assert [picture.caption for picture in pictures] == ["Figure 1: Boats", "Figure 2: Boats"]


def test_an_embedded_picture_goes_by_its_number(tmp_path):
    document = Document(tmp_path / "a.docx", read_word(tmp_path, ONE))
    assert document.name(document.article.pictures[0], 0) == f"{tmp_path / 'a.docx'}#1"


def test_too_many_elements_are_refused_before_they_are_parsed(tmp_path):
    with pytest.raises(UserError, match="more than 400,000 elements"):
        read_word(tmp_path, "<w:p/>" * 1_500_000)
