"""The Stanford image paragraphs (Krause et al. 2017): a paragraph for each Visual Genome image."""

from collections.abc import Sequence
from pathlib import Path

from sources import bottom_up
from sources.files import ImageFolder, read_json
from support.console import UserError, notice, progress
from support.corpus import SPLITS, Article, Picture
from support.corpus_writer import CorpusWriter

PARAGRAPHS = "paragraphs_v1.json"


def build(
    writer: CorpusWriter,
    source: Path,
    images: Path | None = None,
    features: Sequence[Path] = (),
    encoding: str | None = None,
) -> None:
    """`source` is paragraphs_v1.json or its folder; the three split files lie beside it."""
    file = source if source.is_file() else source / PARAGRAPHS
    if not file.is_file():
        raise UserError(f"{file} does not exist; give the folder with it and the three split files")
    paragraphs = read_paragraphs(file, encoding)
    splits = read_splits(file.parent, encoding)
    if unlisted := paragraphs.keys() - splits.keys():
        notice(f"Left out {len(unlisted):,} paragraph(s) that no split file lists.")
    if absent := splits.keys() - paragraphs.keys():
        notice(f"{len(absent):,} image(s) of the split files have no paragraph in {file}.")

    names = [name for name in paragraphs if name in splits]
    folder = ImageFolder(writer, images)
    stored = bottom_up.convert(writer, features, set(names))
    for name in progress(names, desc="images"):
        paragraph, url = paragraphs[name]
        picture = Picture(
            folder.copy(f"{name}.jpg"),
            description=paragraph,
            url=url,
            features=stored.get(name, ""),
        )
        writer.add(Article(name, splits[name], "", (picture,)))
    folder.report()


def read_paragraphs(file: Path, encoding: str | None) -> dict[str, tuple[str, str]]:
    """Each image's paragraph and address. A repeated id keeps its first, as in the baseline."""
    records = read_json(file, encoding)
    if not isinstance(records, list):
        raise UserError(f"{file} is not a list of paragraphs; give the original {PARAGRAPHS}")
    paragraphs: dict[str, tuple[str, str]] = {}
    for number, record in enumerate(records, 1):
        match record:
            case {"image_id": int() | str() as name, "paragraph": str(paragraph)}:
                entry = " ".join(paragraph.split()), record.get("url") or ""
                paragraphs.setdefault(str(name).strip(), entry)
            case _:
                raise UserError(
                    f'{file}, item {number}: needs an "image_id" and a "paragraph"; '
                    "mend or delete that item"
                )
    if repeats := len(records) - len(paragraphs):
        notice(f"Left out {repeats:,} further paragraph(s) of an image that has one.")
    return paragraphs


def read_splits(folder: Path, encoding: str | None) -> dict[str, str]:
    splits: dict[str, str] = {}
    for split in SPLITS:
        file = folder / f"{split}_split.json"
        if not file.is_file():
            raise UserError(f"{file} does not exist; it comes with {PARAGRAPHS}, put it beside it")
        ids = read_json(file, encoding)
        if not isinstance(ids, list) or not all(isinstance(name, int | str) for name in ids):
            raise UserError(f"{file} is not a list of image ids; give the original file")
        for name in (str(name).strip() for name in ids):
            if splits.setdefault(name, split) != split:
                raise UserError(f"{file}: image {name} is in {splits[name]} too; keep it in one")
    return splits
