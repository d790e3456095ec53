"""A user's own table of images and texts: CSV, TSV or JSON Lines, with a row per picture."""

import csv
import hashlib
import io
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from sources import bottom_up
from sources.files import ImageFolder, image_id, parse_json, read_text, split_named
from support.console import UserError, notice, progress
from support.corpus import Article, CorpusWriter, Picture, split_by_hash
from support.json_lines import json_lines

# The headers that each field is known by, best first, as `simplify` writes them.
HEADERS = {
    "image": (
        *("image", "imagepath", "imagefile", "imagename", "filepath", "filename", "file", "path"),
        *("img", "photo", "picture", "imageid", "imageurl", "url"),
    ),
    "description": ("description", "paragraph"),
    "caption": ("caption",),
    "split": ("split",),
    "article": ("articleid", "article"),
    "title": ("title", "headline"),
    "text": ("text", "articletext", "body", "context"),
    "credit": ("credit",),
    "url": ("imageurl", "url"),
}
DELIMITERS = "\t,;|"
MAX_TITLE_ROWS = 50
MAX_CELL_CHARACTERS = 10_000_000
MAX_ID_CHARACTERS = 300

Record = tuple[str, dict[str, Any]]  # where it stands in the file, and its cells by header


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
) -> None:
    """`columns` maps fields to the table's headers; `images` defaults to the table's folder."""
    rows = read_rows(table, columns or {}, encoding)
    folder = ImageFolder(writer, images or table.parent)
    stored = bottom_up.convert(writer, features, feature_ids(rows)) if features else {}
    for name, group in progress(group_rows(rows).items(), desc="articles"):
        split = next((row.split for row in group if row.split), "")
        split = split or split_by_hash(article_key(group[0]))
        blocks: list[str | Picture] = []
        for row in group:
            blocks += [paragraph for paragraph in row.text if paragraph not in blocks]
            if row.has_picture:
                picture = Picture(
                    path=folder.copy(row.image),
                    caption=row.caption,
                    description=row.description,
                    credit=row.credit,
                    url=row.url,
                    features=stored.get(image_id(row.image), ""),
                    split="" if row.split == split else row.split,
                )
                blocks.append(picture)
        title = next((row.title for row in group if row.title), "")
        writer.add(Article(name, split, title, tuple(blocks)))
    folder.report(required=bool(images) or not (stored or any(row.url for row in rows)))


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


def feature_ids(rows: list[Row]) -> set[str]:
    owners: dict[str, str] = {}
    for image in (row.image for row in rows if row.has_picture):
        other = owners.setdefault(image_id(image), image)
        if other != image:
            raise UserError(f"{other} and {image} would get the same features; rename one")
    return set(owners)


def read_rows(table: Path, named: Mapping[str, str], encoding: str | None) -> list[Row]:
    text = read_text(table, encoding)
    is_json = re.match(r"\s*(\{|\[\s*[{\]])", text) or table.suffix.lower() in (".json", ".jsonl")
    records = list(json_records(text, table) if is_json else csv_records(text, table, named))
    if not records:
        raise UserError(f"{table} has no rows; it needs one for each picture")
    headers = list(dict.fromkeys(header for _, cells in records for header in cells))
    columns = match_columns(headers, named)
    if problem := missing_column(columns, named):
        raise UserError(f"{table} has the columns {', '.join(headers)}, but {problem}")
    notice(
        "Reading " + ", ".join(f"{field} from '{name}'" for field, name in columns.items()) + "."
    )
    if unused := [header for header in headers if header not in columns.values()]:
        notice(f"Columns not used: {', '.join(unused)}.")
    rows = {where: make_row(where, cells, columns) for where, cells in records}
    if bare := [where for where, row in rows.items() if not row.has_picture]:
        if len(bare) == len(rows):
            raise UserError(f"no row of {table} has both an image and its text; fill in both")
        notice(f"{len(bare):,} row(s) lack an image or its text, and give no picture: {bare[0]}.")
    for field in [field for field in ("split", "article") if field in columns]:
        if blank := [w for w, row in rows.items() if row.has_picture and not getattr(row, field)]:
            notice(f"{len(blank):,} row(s) name no {field}, so one is made up: {blank[0]}.")
    return list(rows.values())


def make_row(where: str, cells: dict[str, Any], columns: dict[str, str]) -> Row:
    def cell(field: str) -> str:
        value = cells.get(columns.get(field, ""))
        if isinstance(value, list | dict):
            raise UserError(f"{where}: the {field} is not one string; write a row for each value")
        return "" if value is None else str(value).encode(errors="replace").decode().strip()

    def line(field: str) -> str:
        return " ".join(cell(field).split())

    if len(line("article")) > MAX_ID_CHARACTERS:
        header = columns["article"]
        raise UserError(f"{where}: '{header}' is too long for an id; add --text-column '{header}'")
    image = cell("image").replace("\\", "/")
    return Row(
        image=image,
        description=line("description"),
        caption=line("caption"),
        split=split_named(line("split"), where),
        article=line("article"),
        title=line("title"),
        text=tuple(" ".join(part.split()) for part in cell("text").splitlines() if part.strip()),
        credit=line("credit"),
        url=line("url") or (image if image.startswith(("http://", "https://")) else ""),
    )


def simplify(header: str) -> str:
    """'Image Path' and 'image_path' are the same header."""
    return re.sub(r"[\W_]", "", header).casefold()


def match_columns(headers: Sequence[str], named: Mapping[str, str]) -> dict[str, str]:
    """The header that holds each field: the one the user names, or else one of the usual."""
    present = {simplify(header): header for header in headers}
    wanted = {field: simplify(header) for field, header in named.items()}
    columns = {field: present[name] for field, name in wanted.items() if name in present}
    for field, usual in HEADERS.items():
        names = [name + plural for name in usual for plural in ("", "s")]
        found = [present[name] for name in names if name in present and name not in wanted.values()]
        if found and field not in named:
            columns[field] = found[0]
    if "text" in columns and "text" not in named and not {"caption", "description"} & set(columns):
        columns["description"] = columns.pop("text")  # the only text there is tells of the image
    return columns


def missing_column(columns: Mapping[str, str], named: Mapping[str, str]) -> str:
    for field, header in named.items():
        if field not in columns:
            return f"not '{header}'; correct --{field}-column"
    if "image" not in columns:
        return "none for the image; add a header row, or name one with --image-column"
    if "caption" not in columns and "description" not in columns:
        return "none to learn from; name one with --description-column or --caption-column"
    return ""


def json_records(text: str, table: Path) -> Iterator[Record]:
    """An object a line, or one list of objects."""
    if text.lstrip().startswith("["):
        items = [(f"item {n}", item) for n, item in enumerate(parse_json(text, table), 1)]
    else:
        items = [(f"line {n}", item) for n, _, item in json_lines(text.split("\n"), table)]
    spelling: dict[str, str] = {}  # the first spelling of each key
    for place, item in items:
        if not isinstance(item, dict):
            raise UserError(f"{table}, {place}: not a JSON object; write one for each picture")
        cells = {spelling.setdefault(simplify(key), key): value for key, value in item.items()}
        yield f"{table}, {place}", cells


def csv_records(text: str, table: Path, named: Mapping[str, str]) -> Iterator[Record]:
    csv.field_size_limit(MAX_CELL_CHARACTERS)
    lines = text.split("\n")
    start, delimiter = find_header(lines, named)
    body = "\n".join(lines[start:])
    try:
        rows = split_cells(body, delimiter, table, start)
    except UserError:
        if delimiter != "\t":
            raise
        rows = split_cells(body, delimiter, table, start, quoted=False)  # TSV need not quote
    headers = rows[0][1] if rows else []
    used = [simplify(header) for header in match_columns(headers, named).values()]
    for header in headers:
        if simplify(header) in used and list(map(simplify, headers)).count(simplify(header)) > 1:
            raise UserError(f"{table} has two columns named '{header}'; rename one")
    width = max((n for n, header in enumerate(headers, 1) if header), default=0)
    for where, cells in rows[1:]:
        if any(cells[width:]) and used:
            raise UserError(
                f"{where}: more cells than the {width} headers; put double quotes around a text "
                f"that holds {delimiter!r}, or give every column a header"
            )
        if cells != headers:  # tables joined end to end repeat it
            yield where, {h: cell for h, cell in zip(headers, cells + [""] * width) if h}


def find_header(lines: list[str], named: Mapping[str, str]) -> tuple[int, str]:
    """The line and the delimiter that give the most known headers, or else the most cells."""
    best, best_score = (0, ","), (0, 0, 0)
    for number, line in islice(enumerate(lines), MAX_TITLE_ROWS + 1):
        for delimiter in DELIMITERS:
            cells = [cell for cell in line.split(delimiter) if simplify(cell)]
            if len(cells) < 2:
                continue
            score = (len(set(match_columns(cells, named).values())), -number, len(cells))
            if score > best_score or not any(best_score):
                best, best_score = (number, delimiter), score
    return best


def split_cells(
    body: str, delimiter: str, table: Path, skipped_lines: int, quoted: bool = True
) -> list[tuple[str, list[str]]]:
    """The rows that are not empty, each with the place where it starts."""
    reader = csv.reader(
        io.StringIO(body),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    rows = []
    where = f"{table}, line {skipped_lines + 1}"
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                rows.append((where, [cell.strip() for cell in cells]))
            where = f"{table}, line {skipped_lines + reader.line_num + 1}"
    except csv.Error as error:
        raise UserError(
            f"{where}: {error}; close each quoted cell, and double the quotes inside it"
        ) from error
    return rows
