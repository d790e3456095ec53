"""The cells of a CSV, TSV or Excel file, and the headers that name each field of a table."""

import csv
import io
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from sources.files import names_image
from support.console import UserError, notice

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
WORKBOOKS = (".xlsx", ".xlsm")
MAX_TITLE_ROWS = 50
MAX_HEADER_CHARACTERS = 20_000
MAX_CELL_CHARACTERS = 10_000_000
MAX_WORKBOOK_BYTES = 500_000_000  # unpacked
MAX_COLUMNS, MAX_ROWS = 1000, 2**20  # of a sheet; Excel has no more rows
LONG_CELL = f"a cell has more than {MAX_CELL_CHARACTERS // 10**6} million characters; shorten it"

Record = tuple[str, dict[str, Any]]  # where it stands in the file, and its cells by header
Line = tuple[str, list[str]]  # the same, before the headers are known


def simplify(header: str) -> str:
    """'Image Path' and 'image_path' are the same header."""
    return re.sub(r"[\W_]", "", header[:MAX_HEADER_CHARACTERS]).casefold()


def match_columns(
    headers: Sequence[str], named: Mapping[str, str], need_text: bool = True
) -> dict[str, str]:
    """The header that holds each field: the one the user names, or else one of the usual."""
    present = {simplify(header): header for header in headers}
    wanted = {field: simplify(header) for field, header in named.items()}
    columns = {field: present[name] for field, name in wanted.items() if name in present}
    for field, usual in HEADERS.items():
        names = [name + plural for name in usual for plural in ("", "s")]
        found = [present[name] for name in names if name in present and name not in wanted.values()]
        if found and field not in named:
            columns[field] = found[0]
    lacking = need_text and not {"caption", "description"} & set(columns)
    if lacking and "text" in columns and "text" not in named:
        columns["description"] = columns.pop("text")  # the only text there is tells of the image
    return columns


def missing_column(
    columns: Mapping[str, str], named: Mapping[str, str], need_text: bool = True
) -> str:
    for field, header in named.items():
        if field not in columns:
            return f"not '{header}'; correct --{field}-column"
    if "image" not in columns:
        return "none for the image; add a header row, or name one with --image-column"
    if need_text and "caption" not in columns and "description" not in columns:
        return "none to learn from; name one with --description-column or --caption-column"
    return ""


def csv_records(text: str, table: Path, named: Mapping[str, str]) -> Iterator[Record]:
    csv.field_size_limit(MAX_CELL_CHARACTERS)
    lines = text.split("\n")
    start, delimiter = find_header(lines, named)
    body = "\n".join(lines[start:])
    try:
        rows = split_cells(body, delimiter, table, start)
    except UserError as error:
        if delimiter != "\t" or LONG_CELL in str(error):
            raise
        rows = split_cells(body, delimiter, table, start, quoted=False)  # TSV need not quote
    cure = f"put double quotes around a text that holds {delimiter!r}, or give"
    return under_headers(rows, table, named, cure)


def under_headers(
    rows: list[Line], table: Path, named: Mapping[str, str], cure: str = "give"
) -> Iterator[Record]:
    """The first row names the cells of the others."""
    headers = rows[0][1] if rows else []
    used, uses = match_columns(headers, named).values(), Counter(map(simplify, headers))
    for header in used:
        if uses[simplify(header)] > 1:
            raise UserError(f"{table} has two columns named '{header}'; rename one")
    width = max((n for n, header in enumerate(headers, 1) if header), default=0)
    for where, cells in rows[1:]:
        if any(cells[width:]) and used:
            raise UserError(
                f"{where}: more cells than the {width} headers; {cure} every column a header"
            )
        if cells[:width] != headers[:width]:  # tables joined end to end repeat it
            yield where, {h: cell for h, cell in zip(headers, cells + [""] * width) if h}


def find_header(lines: list[str], named: Mapping[str, str]) -> tuple[int, str]:
    """The header's line, and its delimiter."""
    top = [line[:MAX_HEADER_CHARACTERS] for line in lines[: MAX_TITLE_ROWS + 2]]
    readings = {d: [next(csv.reader([line], delimiter=d)) for line in top] for d in DELIMITERS}
    data = next((n for n, line in enumerate(top) if any(names_row(line, d) for d in readings)), 0)
    scores = {
        d: header_score(rows[: data + 1 if data else None], named) for d, rows in readings.items()
    }
    delimiter = max(",\t;|", key=lambda d: scores[d])
    return -scores[delimiter][2], delimiter


def header_score(rows: list[list[str]], named: Mapping[str, str]) -> tuple[int, bool, int, int]:
    """The best row's known headers, whether it has several cells, minus its number, its cells."""
    best = (0, False, 0, 0)
    for number, (row, below) in enumerate(zip(rows[: MAX_TITLE_ROWS + 1], [*rows[1:], []])):
        cells = [cell for cell in row if simplify(cell)]
        columns = {} if any(map(names_image, cells)) else match_columns(cells, named)
        known = len(set(columns.values())) if len(cells) > 1 or "image" in columns else 0
        best = max(best, (known, len(cells) > 1, -number, len(cells)))
        if not missing_column(columns, named) and len(row) == len(cells) == len(below):
            break  # the table has begun, and a caption may well say "photo, title, credit"
    return best


def names_row(line: str, delimiter: str) -> bool:
    """Whether the line has several cells, of which one is an image's file name."""
    return delimiter in line and any(map(names_image, line.split(delimiter)))


def split_cells(
    body: str, delimiter: str, table: Path, skipped_lines: int, quoted: bool = True
) -> list[Line]:
    """The rows that are not empty, each with the place where it starts."""
    reader = csv.reader(
        io.StringIO(body),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    rows: list[Line] = []
    where = f"{table}, line {skipped_lines + 1}"
    try:
        for cells in reader:
            if rows and swallows(cells, delimiter, len(rows[0][1])):
                raise csv.Error("a quote opens, and the rows below it end up inside its cell")
            if any(map(str.strip, cells)):
                rows.append((where, [cell.strip() for cell in cells]))
            where = f"{table}, line {skipped_lines + reader.line_num + 1}"
    except csv.Error as error:
        cause = f"{error}; close each quoted cell, and double the quotes inside it"
        raise UserError(f"{where}: {LONG_CELL if 'field limit' in cause else cause}") from error
    return rows


def swallows(cells: list[str], delimiter: str, width: int) -> bool:
    """Two stray quotes make a valid cell of all between them, but its lines are whole rows."""
    held = [line for cell in cells if delimiter in cell for line in cell.split("\n")]
    lines = [line for line in delimiter.join(cells).split("\n") if line.strip()] if held else []
    if delimiter == "\t" and held and all(line.count("\t") + 1 == width for line in lines):
        return True
    return len(lines) > 1 and any(names_row(line, delimiter) for line in held)


def excel_records(table: Path, named: Mapping[str, str]) -> Iterator[Record]:
    """The sheet with the most known headers, or the first of those."""
    sheets = read_workbook(table)
    scores = {
        name: header_score([cells for _, cells in islice(rows, MAX_TITLE_ROWS + 2)], named)
        for name, rows in sheets.items()
    }
    if not sheets:
        return iter(())
    name = max(sheets, key=lambda name: scores[name][0])
    if len(sheets) > 1:
        notice(f"Reading the sheet '{name}' alone, of {', '.join(sheets)}.")
    return under_headers(sheets[name][-scores[name][2] :], table, named)


def read_workbook(table: Path) -> dict[str, list[Line]]:
    """The sheets that are not empty. A formula gives the value that was saved with it."""
    from openpyxl import load_workbook
    from openpyxl.utils.escape import unescape

    def lines(sheet: Any) -> Iterable[Line]:
        sheet.reset_dimensions()  # many writers state them wrongly
        rows = sheet.iter_rows(max_row=MAX_ROWS, max_col=MAX_COLUMNS, values_only=True)
        for number, row in enumerate(rows, 1):
            cells: list[str] = []
            values = (each for each in enumerate(row) if each[1] is not None)
            for column, value in islice(values, len(row) - row.count(None)):  # the rest is padding
                cells += [""] * (column - len(cells)) + [unescape(str(value)).strip()]
            if any(cells):
                yield f"{table}, row {number}", cells

    try:
        with table.open("rb") as file, warnings.catch_warnings(action="ignore"):
            if sum(part.file_size for part in zipfile.ZipFile(file).filelist) > MAX_WORKBOOK_BYTES:
                limit = MAX_WORKBOOK_BYTES // 10**6
                raise UserError(f"{table} unpacks to more than {limit} MB; export it as CSV")
            book = load_workbook(file, read_only=True, data_only=True)
            return {s.title: rows for s in book.worksheets if (rows := list(lines(s)))}
    except (UserError, PermissionError, MemoryError):
        raise
    except Exception as error:  # openpyxl raises errors of many kinds
        raise UserError(
            f"{table} is damaged, locked by a password or not a workbook; save it again as .xlsx"
        ) from error
