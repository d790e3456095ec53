"""A user's own images and texts, as a table with a row for each text (docs/data.md)."""

import hashlib
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from sources import bottom_up
from sources.annotations import (
    IMGID,
    METADATA,
    NUMBER,
    is_token_file,
    json_records,
    metadata_files,
    sidecar_records,
    token_records,
)
from sources.files import (
    SPLIT_NAMES,
    ImageFolder,
    image_id,
    names_image,
    read_text,
    spelled,
    split_named,
)
from sources.sheets import (
    LONG_CELL,
    MAX_CELL_CHARACTERS,
    WORKBOOKS,
    Record,
    csv_records,
    excel_records,
    match_columns,
    missing_column,
    simplify,
)
from support.console import UserError, notice, printable, progress
from support.corpus import Article, Picture, notice_outside
from support.corpus_writer import CorpusWriter

MAX_ID_CHARACTERS = 300
MISSING = re.compile(  # how spreadsheets, pandas, R and databases write an empty cell
    r"#?N/?A|n/a|#N/A N/A|<NA>|NULL|null|\(null\)|-?NaN|-?nan|NAN|NaT|None|undefined|\\N|[-–—]+"
    r"|#(REF|VALUE|DIV/0|NUM|NULL|SPILL|CALC|ERROR)!|#NAME\?"
)
ID_HEADERS = ("imageid", "imgid", "cocoid")  # beside a column that names the file
TEXT_FOLDERS = ("annotations", "Flickr8k_text")  # these lie beside the folder of their images


@dataclass(frozen=True)
class Row:
    image: str
    description: str
    caption: str
    split: str
    article: str
    title: str
    text: tuple[str, ...]
    credit: str
    url: str
    number: str = ""  # the image's id in COCO
    imgid: str = ""  # any other id, such as its place in a Karpathy file

    @property
    def has_picture(self) -> bool:
        return bool(self.image and (self.caption or self.description))


def build(
    writer: CorpusWriter,
    table: Path,
    images: Path | None = None,
    features: Sequence[Path] = (),
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    join: bool = False,
) -> None:
    """`columns` maps fields to the table's headers; `images` defaults to the table's folder."""
    rows = split_by_folder(read_rows(table, columns or {}, encoding), table)
    rows = joined(rows) if join else rows
    folder = ImageFolder(writer, home := images or image_home(table))
    copy = cache(folder.copy)
    stored = bottom_up.convert(writer, features, feature_ids(rows)) if features else {}
    splits = {article_key(row): row.split for row in reversed(rows) if row.split}

    def picture(row: Row, split: str) -> Picture | None:
        if not row.has_picture:
            return None
        return Picture(
            path=copy(row.image),
            caption=row.caption,
            description=row.description,
            credit=row.credit,
            url=row.url,
            features=stored.get(feature_id(row), ""),
            split="" if row.split == split else row.split,
        )

    for name, group in progress(group_rows(rows).items(), desc="articles"):
        key = article_key(group[0])
        split = next((row.split for row in group if row.split), splits.get(key, ""))
        writer.add(article_of(name, split, group, partial(picture, split=split)), key)
    folder.report(required=bool(images) or not (stored or any(row.url for row in rows)))
    notice_outside(folder.copied, home, "are copied into the corpus")


def article_of(
    name: str, split: str, rows: list[Row], picture: Callable[[Row], Picture | None]
) -> Article:
    """Each row adds the paragraphs that are new, and then any picture."""
    blocks: list[str | Picture] = []
    said: set[str] = set()
    for row in rows:
        blocks += [paragraph for paragraph in row.text if paragraph not in said]
        said.update(row.text)
        blocks += filter(None, [picture(row)])
    return Article(name, split, next((row.title for row in rows if row.title), ""), tuple(blocks))


def image_home(table: Path) -> Path:
    if table.is_dir():
        return table
    return (
        table.absolute().parents[1]
        if table.absolute().parent.name in TEXT_FOLDERS
        else table.parent
    )


def split_by_folder(rows: list[Row], table: Path) -> list[Row]:
    """Where no row names a split, folders such as train/ and test/ do, if there are several.

    A lone test/ may be anyone's scratch folder, unless it is laid out as Hugging Face's are.
    """
    is_hub = bool(metadata_files(table)) if table.is_dir() else table.name in METADATA
    home = image_home(table).resolve().name if is_hub else ""
    names = {name: split for split, spellings in SPLIT_NAMES.items() for name in spellings}
    names |= dict.fromkeys(("eval", "evaluation"), "test") if is_hub else {}  # as it reads them
    folders = (f"{home}/{row.image}".lower().split("/")[-2::-1] for row in rows)
    splits = [next((names[name] for name in each if name in names), "") for each in folders]
    found = set(splits) - {""}
    if any(row.split for row in rows) or not (len(found) > 1 or (is_hub and found - {"train"})):
        return rows
    notice("Reading the splits from the names of the images' folders.")
    return [replace(row, split=split) for row, split in zip(rows, splits)]


def joined(rows: list[Row]) -> list[Row]:
    """One row for each image, whose description is all its sentences."""
    images: dict[object, list[Row]] = defaultdict(list)
    for number, row in enumerate(rows):
        images[(article_key(row), row.image) if row.has_picture else number].append(row)

    def sentence(text: str) -> str:
        return text if re.search(r"""[.!?…][ "'”’)]*$""", text[-10:]) else text + "."

    def paragraph(group: list[Row]) -> str:
        texts = [row.description for row in group if row.description]
        return " ".join(map(sentence, texts or [row.caption for row in group if row.caption]))

    return [
        replace(group[0], caption="", description=paragraph(group)) for group in images.values()
    ]


def article_key(row: Row) -> str:
    """Rows with the same key share a split, so that no image or text leaks into the test set."""
    if row.text and not row.article:
        return hashlib.sha256("\n".join([row.title, *row.text]).encode()).hexdigest()[:16]
    return row.article or row.image


def group_rows(rows: list[Row]) -> dict[str, list[Row]]:
    """The rows of each article, by its id. A row with no article and no text stands alone."""
    groups = defaultdict(list)
    uses: Counter[str] = Counter()
    for row in rows:
        name = article_key(row)
        if not row.article and not row.text:
            uses[name] += 1
            name += f"#{uses[name]}" if uses[name] > 1 else ""
        groups[name].append(row)
    return {name: group for name, group in groups.items() if any(r.has_picture for r in group)}


def feature_id(row: Row) -> str:
    """COCO_val2014_000000000042.jpg has the features of 42."""
    name = image_id(row.image)
    return row.number if row.number and name.endswith(row.number.zfill(12)) else name


def feature_ids(rows: list[Row]) -> set[str]:
    owners: dict[str, str] = {}
    for row in (row for row in rows if row.has_picture):
        other = owners.setdefault(feature_id(row), row.image)
        if other != row.image:
            raise UserError(f"{other} and {row.image} would get the same features; rename one")
    return set(owners)


def read_records(table: Path, named: Mapping[str, str], encoding: str | None) -> Iterable[Record]:
    if table.is_dir():
        return sidecar_records(table, encoding)
    if table.suffix.lower() in WORKBOOKS and table.is_file():
        return excel_records(table, named)
    text = read_text(table, encoding)
    if re.match(r"\s*(\{|\[\s*[{\]])", text) or table.suffix.lower() in (".json", ".jsonl"):
        return json_records(text, table)
    if is_token_file(text):
        return token_records(text, table, encoding)
    return csv_records(text, table, named)


def read_rows(
    table: Path, named: Mapping[str, str], encoding: str | None, need_text: bool = True
) -> list[Row]:
    """Without `need_text`, an image is all that a row needs."""
    if table.is_dir() and (files := metadata_files(table)):
        return [
            from_metadata(row, file.parent.relative_to(table))
            for file in files
            for row in read_rows(file, named, encoding, need_text)
        ]
    records = list(read_records(table, named, encoding))
    if not records:
        raise UserError(f"{table} has no rows; it needs one for each picture")
    keys = dict.fromkeys(key for _, cells in records for key in cells)
    headers = [key for key in keys if key not in (NUMBER, IMGID)]
    columns = match_columns(headers, named, need_text)
    if problem := missing_column(columns, named, need_text):
        raise UserError(f"{table} has the columns {listed(headers)}, but {problem}")
    notice(
        "Reading " + ", ".join(f"{field} from '{name}'" for field, name in columns.items()) + "."
    )
    if unused := [header for header in headers if header not in columns.values()]:
        notice(f"Columns not used: {listed(unused)}.")
    columns[IMGID] = next((header for header in unused if simplify(header) in ID_HEADERS), IMGID)
    rows = [
        (where, make_row(where, each, columns))
        for where, cells in records
        for each in one_text_each(cells, columns)
    ]
    if bare := [w for w, row in rows if not (row.has_picture if need_text else row.image)]:
        if len(bare) == len(rows):
            needed = (
                "both an image and its text; fill in both" if need_text else "an image; add one"
            )
            raise UserError(f"no row of {table} has {needed}")
        lack = "an image or its text" if need_text else "an image"
        notice(f"{len(bare):,} row(s) lack {lack}, and give no picture: {bare[0]}.")
    for field in [field for field in ("split", "article") if field in columns]:
        if blank := [w for w, row in rows if row.has_picture and not getattr(row, field)]:
            notice(f"{len(blank):,} row(s) name no {field}, so one is made up: {blank[0]}.")
    return [row for _, row in rows]


def from_metadata(row: Row, folder: Path) -> Row:
    """It names an image from its own folder. A lone text serves both models, as COCO's does."""
    if row.image and row.image != row.url:
        row = replace(row, image=(folder / row.image).as_posix())
    if row.text:
        return row
    return replace(
        row, caption=row.caption or row.description, description=row.description or row.caption
    )


def listed(headers: list[str]) -> str:
    names = ", ".join(printable(header[:60]) for header in headers[:30])
    return names + ", ..." * (len(headers) > 30)


def one_text_each(cells: dict[str, Any], columns: dict[str, str]) -> Iterator[dict[str, Any]]:
    """A list of texts becomes a row for each. A list of single words may be one text's tokens."""
    lists = {
        header: texts
        for header in (columns.get("caption", ""), columns.get("description", ""))
        if isinstance(texts := cells.get(header), list)
        and (not texts or any(isinstance(text, str) and " " in text for text in texts))
    }
    for i in range(max([1, *map(len, lists.values())])):
        yield cells | {h: texts[i] if i < len(texts) else None for h, texts in lists.items()}


def make_row(where: str, cells: dict[str, Any], columns: dict[str, str]) -> Row:
    def cell(field: str) -> str:
        value = cells.get(columns.get(field, ""))
        if isinstance(value, list | dict):
            raise UserError(f"{where}: the {field} is not one string; write a row for each value")
        if value is None:
            return ""
        if len(text := spelled(value).replace("\0", "").strip()) > MAX_CELL_CHARACTERS:
            raise UserError(f"{where}: {LONG_CELL}")
        return "" if MISSING.fullmatch(text) else text.encode(errors="replace").decode()

    def tidy(text: str) -> str:
        return unicodedata.normalize("NFC", " ".join(text.split()))

    def line(field: str) -> str:
        return tidy(cell(field))

    if len(line("article")) > MAX_ID_CHARACTERS:
        header = columns["article"]
        raise UserError(f"{where}: '{header}' is too long for an id; add --text-column '{header}'")
    image = cell("image").replace("\\", "/")
    name, _, count = image.rpartition("#")  # Flickr numbers an image's captions: 101.jpg#0
    image = name if count.isdecimal() and names_image(name) else image
    imgid = cells.get(columns[IMGID])
    return Row(
        image=image,
        description=line("description"),
        caption=line("caption"),
        split=split_named(line("split"), where),
        article=line("article"),
        title=line("title"),
        text=tuple(tidy(part) for part in cell("text").splitlines() if part.strip()),
        credit=line("credit"),
        url=line("url") or (image if image.startswith(("http://", "https://")) else ""),
        number="" if cells.get(NUMBER) is None else spelled(cells[NUMBER]),
        imgid="" if imgid is None else spelled(imgid),
    )
