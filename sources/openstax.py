"""Five OpenStax textbooks (CNXML): a section is an article, and its figures are the pictures.

The text is CC BY 4.0 at the pinned commits, and not at later ones. Credit: OpenStax, Rice
University. Each figure keeps its own credit; figures under narrower terms are left out.
"""

import os
import re
import shutil
import subprocess
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from lxml import etree

from support.console import UserError, notice, progress
from support.corpus import Article, Picture
from support.corpus_writer import CorpusWriter
from support.images import BadImage, load_image
from support.tally import Tally

REMOTE = "https://github.com/openstax"
COMMITS = {
    "osbooks-us-history": "046331cfcea0ac1b1a8fd461b3e6aae638845af3",
    "osbooks-world-history": "3e17beda9130380d24be881e6d1942dfcc1be845",
    "osbooks-introduction-political-science": "4391e659b98eec43b71e8b3f08241215fb4dd4c4",
    "osbooks-introduction-anthropology": "418eedd9bef21ec1a6fa1b472c0d82c084e35c70",
    "osbooks-astronomy": "2b24b8eeb45845d07ce63fb31e1e62627b3e860f",
}

# Elements and classes that hold teaching apparatus, not the running text.
SKIPPED_TAGS = {"exercise", "glossary", "table", "equation", "cite", "media", "title", "label"}
SKIPPED_CLASSES = re.compile(
    r"objectives|questions|summary|reference|reading|check-understanding|critical-thinking"
    r"|exploration|activit|figuring|link-to-learning|click-and-explore|media-|contrib-auth"
)
BLOCK_TAGS = {"para", "item", "list", "figure", "note", "quote"}
CREDIT = re.compile(
    r"\(\s*(credits?\b|attribution\b|(data )?sour?ces?:|modification of\b)"
    r"|\bcredits?( \w+)?:|\b[a-d]: modification of\b",
    re.IGNORECASE,
)
RESTRICTED = re.compile(
    r"permission|rights reserved|\bN[CD]\b|\b(Getty|Corbis|Alamy|Shutterstock|iStock|AFP|AP)\b"
    r"|Associated Press|Reuters(?! Institute)"
)
REFERENCE = "the figure"  # stands for an empty link, which the published book numbers


def build(writer: CorpusWriter, folder: Path) -> None:
    """Add every section with a usable figure, from one repository or a folder of several."""
    modules = sorted(
        [*folder.glob("modules/*/index.cnxml"), *folder.glob("*/modules/*/index.cnxml")]
    )
    if not modules:
        raise UserError(
            f"{folder} has no modules/*/index.cnxml; give a folder of OpenStax repositories, "
            "or no folder to download them"
        )
    skipped = Tally()
    for module in progress(modules, desc="sections"):
        article = read_module(module, writer, skipped)
        if article.pictures:
            writer.add(article)
    skipped.report("Left out", "{count:,} figure(s): {reason}")


def read_module(module: Path, writer: CorpusWriter, skipped: Counter[str]) -> Article:
    """Read one section, and copy its figures' files into the corpus."""
    try:
        root = etree.parse(module, etree.XMLParser(resolve_entities=False, remove_comments=True))
    except etree.XMLSyntaxError as error:
        raise UserError(f"{module} is not valid XML ({error.msg}); restore it with git") from error
    book = module.resolve().parents[2]
    name = f"{book.name.removeprefix('osbooks-')}-{module.parent.name}"
    blocks: list[str | Picture] = []
    for block in (b for content in root.findall("{*}content") for b in walk(content)):
        if isinstance(block, str):
            blocks.append(block)
            continue
        try:
            source, caption, credit, alt = read_figure(block, module.parent, book)
        except BadImage as reason:
            skipped[str(reason)] += 1
            continue
        path = writer.copy(source, f"images/{book.name}/{source.name}")
        blocks.append(Picture(path, caption, description=alt, credit=credit))
    for caption in [block.caption for block in blocks if isinstance(block, Picture)]:
        blocks = [b.replace(caption, "") if isinstance(b, str) else b for b in blocks]
    title = text_of(root.find("{*}title"))
    return Article(name, "", title, tuple(blocks))


def walk(element: etree._Element) -> Iterator[str | etree._Element]:
    """Paragraphs as text and figures as elements, in reading order."""
    for child in element.iterchildren(etree.Element):
        if is_apparatus(child):
            continue
        if tag(child) == "figure":
            yield child
            continue
        if tag(child) in ("para", "item", "quote"):
            yield text_of(child)
        yield from walk(child)


def read_figure(figure: etree._Element, folder: Path, book: Path) -> tuple[Path, str, str, str]:
    """The figure's file, caption, credit and description; BadImage says why it can't be used."""
    caption, credit = split_credit(text_of(figure.find("{*}caption")))
    image = figure.find(".//{*}media/{*}image")
    if not caption or image is None:
        raise BadImage("no caption or no image")
    if RESTRICTED.search(credit):
        raise BadImage("credited under narrower terms")
    source = (folder / image.get("src", "")).resolve()
    if not source.is_relative_to(book):
        raise BadImage("file outside the book")
    load_image(source)
    return source, caption, credit, " ".join(image.getparent().get("alt", "").split())


def split_credit(caption: str) -> tuple[str, str]:
    """Part a caption from its credit, which ends it or stands in brackets inside it."""
    found = CREDIT.search(caption)
    if not found:
        return caption, ""
    before, rest = caption[: found.start()].strip(), caption[found.start() :]
    for end in (bracket.end() for bracket in re.finditer(r"\)", rest)):
        closed = rest[0] == "(" and rest[:end].count("(") == rest[:end].count(")")
        if closed and re.match(r"\.? (\(\w\) )?[A-Z][^/]*\w\.( \(|$)", rest[end:]):
            after, credit = split_credit(rest[end:])  # the caption goes on with a sentence
            return before + after, f"{rest[1 : end - 1]}; {credit}".strip("; ")
    return before, re.sub(r"^\((.*)\)\W*$", r"\1", rest)


def text_of(element: etree._Element | None) -> str:
    """An element's own text, without the blocks nested in it or its cross-references."""

    def pieces(node: etree._Element) -> Iterator[str]:
        yield node.text or (REFERENCE if tag(node) == "link" and not len(node) else "")
        for child in node:
            inline = isinstance(child.tag, str) and tag(child) not in BLOCK_TAGS | {"footnote"}
            if inline and not is_apparatus(child):
                yield from " " if tag(child) == "newline" else pieces(child)
            yield child.tail or ""

    text = "" if element is None else " ".join("".join(pieces(element)).split())
    text = re.sub(rf" ?\((see )?{REFERENCE}((,| and|, and) {REFERENCE})*\)", "", text)
    return re.sub(rf"(^|[.?!] ){REFERENCE}", rf"\1{REFERENCE.capitalize()}", text)


def tag(element: etree._Element) -> str:
    return str(etree.QName(element).localname)


def is_apparatus(element: etree._Element) -> bool:
    return tag(element) in SKIPPED_TAGS or bool(SKIPPED_CLASSES.search(element.get("class", "")))


def fetch(folder: Path, remote: str = REMOTE, commits: dict[str, str] = COMMITS) -> Path:
    """Get each book at its pinned commit, without history. Books already there are kept."""
    if not shutil.which("git"):
        raise UserError("git is not installed; install it, or give a folder that holds the books")
    for name, commit in commits.items():
        if (folder / name).is_dir():
            continue
        notice(f"Fetching {remote}/{name} at {commit[:7]}")
        partial = folder.with_name(f".{folder.name}.partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        for step in (
            ["init"],
            ["fetch", "--depth=1", f"{remote}/{name}", commit],
            ["checkout", "FETCH_HEAD"],
        ):
            done = subprocess.run(
                ["git", "-C", str(partial), *step],
                capture_output=True,
                text=True,
                errors="replace",
                env=os.environ | {"GIT_TERMINAL_PROMPT": "0"},
            )
            if done.returncode:
                shutil.rmtree(partial, ignore_errors=True)
                cause = done.stderr.strip().partition("\n")[0]
                raise UserError(
                    f"git could not get {remote}/{name} ({cause}); check the "
                    "connection and rerun, or give a folder that holds the books"
                )
        folder.mkdir(exist_ok=True)
        partial.rename(folder / name)
    return folder
