"""caption.py's --out: a table of the captions, or a copy of the page with them in place."""

import csv
import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pages.markup import HTML_SUFFIXES, MARKDOWN_SUFFIXES
from pages.rewrite import rewrite
from sources.material import Document
from support.console import UserError, notice, printable
from support.corpus import Picture
from support.writing import write_whole

SHEETS = (".csv", ".tsv", ".xlsx")
FORMULA = ("=", "+", "-", "@")

Record = dict[str, Any]


def check_out(path: Path, documents: Sequence[Document], overwrite: bool) -> None:
    """Before the model is loaded, so that no work is lost."""
    suffix, folder = path.suffix.lower(), path.resolve().parent
    kind = next((kind for kind in (HTML_SUFFIXES, MARKDOWN_SUFFIXES) if suffix in kind), None)
    if suffix not in SHEETS and not kind:
        raise UserError(f"{path} can't be written; end --out in .csv, .tsv, .xlsx, .html or .md")
    if kind and not (len(documents) == 1 and documents[0].file.suffix.lower() in kind):
        raise UserError(
            f"{path} would be a copy of one {suffix} page, which is not what was given; "
            "give that page alone, or end --out in .csv or .xlsx"
        )
    if not folder.is_dir() or not os.access(folder, os.W_OK) or path.is_dir():
        raise UserError(f"{path} is not a file that can be written; give --out another name")
    if path.exists() and any(map(path.samefile, {document.file for document in documents})):
        raise UserError(f"{path} is your original, which is never changed; give --out another name")
    if path.exists() and not overwrite:
        raise UserError(f"{path} exists; give --out another name, or add --overwrite")


def write_out(
    path: Path, documents: Sequence[Document], captioned: Sequence[tuple[Picture, Record]]
) -> None:
    if path.suffix.lower() in SHEETS:
        rows = table_rows([record for _, record in captioned])
        data = workbook(rows) if path.suffix.lower() == ".xlsx" else delimited(rows, path)
    else:
        data = page_copy(documents[0], {id(p): record for p, record in captioned}, path)
    write_whole(path, lambda file: file.write(data))
    notice(printable(f"Wrote {path}."))


def page_copy(page: Document, records: dict[int, Record], path: Path) -> bytes:
    """`records` go by the identity of their pictures, as a page may show one twice."""
    own = [records.get(id(picture)) for picture in page.article.pictures]
    captions = {
        n: record["caption"] for n, record in enumerate(own) if record and not record.get("kept")
    }
    loose = [(Path(p.path), records[id(p)]["caption"]) for p in page.loose if id(p) in records]
    if path.resolve().parent != page.file.absolute().parent.resolve() and own:
        notice("The copy is in another folder than the page, so relative links may not work there.")
    return rewrite(page.file, captions, loose, path.absolute().parent)


def table_rows(records: list[Record]) -> list[list[Any]]:
    keys = [key for key in records[0] if key != "candidates"]
    most = max(len(record.get("candidates", ())) for record in records)
    rows: list[list[Any]] = [
        keys + [f"{name} {n + 1}" for n in range(most) for name in ("candidate", "score")]
    ]
    for record in records:
        others = (value for each in record.get("candidates", ()) for value in each.values())
        cells = [*map(record.get, keys), *others]
        rows.append([storable(cell) if isinstance(cell, str) else cell for cell in cells])
    return rows


def storable(text: str) -> str:
    return "".join(c if c.isprintable() or c == "\xa0" else " " for c in text).strip()


def delimited(rows: list[list[Any]], path: Path) -> bytes:
    """A spreadsheet runs a cell that begins like a formula, unless an apostrophe comes first."""
    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t" if path.suffix.lower() == ".tsv" else ",")
    for row in rows:
        writer.writerow(f"'{c}" if isinstance(c, str) and c.startswith(FORMULA) else c for c in row)
    return text.getvalue().encode("utf-8-sig")  # the mark tells Excel the encoding


def workbook(rows: list[list[Any]]) -> bytes:
    from openpyxl import Workbook

    book, file = Workbook(), io.BytesIO()
    sheet = book.worksheets[0]
    for number, row in enumerate(rows, 1):
        for column, value in enumerate(row, 1):
            cell = sheet.cell(number, column, value)
            if isinstance(value, str):  # else it would take "=..." for a formula
                cell.data_type, cell.quotePrefix = "s", value.startswith(FORMULA)
    for letter in "AB":
        sheet.column_dimensions[letter].width = 60
    book.save(file)
    return file.getvalue()
