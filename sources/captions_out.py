"""caption.py's --out: a table of the captions, or a copy of the page with them in place."""

import csv
import io
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from sources.material import Document
from sources.user_files import HTML_SUFFIXES, MARKDOWN_SUFFIXES
from support import rooms
from support.console import UserError, notice, printable
from support.corpus import Picture
from support.writing import write_whole

SHEETS = (".csv", ".tsv", ".xlsx")
FORMULA = ("=", "+", "-", "@")
FIRST_COLUMNS = ["image", "caption", "file", "article"]
# A workbook spells as _x001B_ what XML can't hold, and so also the "_" of such a spelling.
NOT_IN_XML = re.compile(r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")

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
    if kind:
        rooms.find("pages", "writing a page")
    if not folder.is_dir() or not os.access(folder, os.W_OK) or path.is_dir():
        raise UserError(f"{path} is not a file that can be written; give --out another name")
    if path.exists() and is_original(path, documents):
        raise UserError(f"{path} is your original, which is never changed; give --out another name")
    if path.exists() and not overwrite:
        raise UserError(f"{path} exists; give --out another name, or add --overwrite")


def is_original(path: Path, documents: Sequence[Document]) -> bool:
    """Whether it was given, or lies in a folder that was. Only our own sheet may go there."""
    given = {file for document in documents[:1] for file in document.given}
    read = {document.file for document in documents}
    if any(path.samefile(file) for file in given | read):
        return True
    around = {*path.absolute().parents, *path.resolve().parents}
    among = any(folder.samefile(file) for file in given if file.is_dir() for folder in around)
    return among and first_row(path)[: len(FIRST_COLUMNS)] != FIRST_COLUMNS


def first_row(path: Path) -> list[Any]:
    from openpyxl import load_workbook

    with suppress(Exception), path.open("rb") as file:  # what can't be read is not ours
        if path.suffix.lower() == ".xlsx":
            return list(next(load_workbook(file, read_only=True).worksheets[0].values))
        if path.suffix.lower() in SHEETS:
            return re.split(r"[,\t\r]", file.readline(1000).decode("utf-8-sig"))
    return []


def write_out(
    path: Path,
    documents: Sequence[Document],
    captioned: Sequence[tuple[Picture, Record]],
    encoding: str | None = None,
) -> None:
    """`encoding` is the one that the page was read with, if the user named one."""
    if path.suffix.lower() in SHEETS:
        rows = table_rows([record for _, record in captioned])
        data = workbook(rows) if path.suffix.lower() == ".xlsx" else delimited(rows, path)
    else:
        data = page_copy(documents[0], {id(p): record for p, record in captioned}, path, encoding)
    write_whole(path, lambda file: file.write(data))
    notice(printable(f"Wrote {path}."))


def page_copy(
    page: Document, records: dict[int, Record], path: Path, encoding: str | None
) -> bytes:
    """`records` go by the identity of their pictures, as a page may show one twice."""
    own = [records.get(id(picture)) for picture in page.article.pictures]
    captions = {
        n: record["caption"] for n, record in enumerate(own) if record and not record.get("kept")
    }
    loose = [(Path(p.path), records[id(p)]["caption"]) for p in page.loose if id(p) in records]
    if path.resolve().parent != page.file.absolute().parent.resolve() and own:
        notice("The copy is in another folder than the page, so relative links may not work there.")
    keep = any("kept" in record for record in records.values())
    rewrite = rooms.find("pages", "writing a page").rewrite
    return bytes(rewrite(page.file, captions, loose, path.absolute().parent, encoding, keep))


def table_rows(records: list[Record]) -> list[list[Any]]:
    """The headers, and a row for each picture. A list takes a column for each of its values."""
    rows = []
    for record in records:
        row = {key: value for key, value in record.items() if not isinstance(value, list)}
        for n, each in enumerate(record.get("candidates", ()), 1):
            row |= {f"candidate {n}": each["caption"], f"score {n}": each["score"]}
        row |= {f"stage {n}": text for n, text in enumerate(record.get("stages", ()))}
        rows.append(row)
    headers = list(dict.fromkeys(key for row in rows for key in row))
    return [headers, *([row.get(key) for key in headers] for row in rows)]


def delimited(rows: list[list[Any]], path: Path) -> bytes:
    """A spreadsheet runs a cell that begins like a formula, unless something else comes first:
    an apostrophe before a text, and "./" before a path, which then still leads to its file."""

    def defused(header: str, cell: Any) -> Any:
        if not (isinstance(cell, str) and cell.lstrip().startswith(FORMULA)):
            return cell
        return f"./{cell}" if header in ("image", "file") else f"'{cell}"

    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t" if path.suffix.lower() == ".tsv" else ",")
    writer.writerows(map(defused, rows[0], row) for row in rows)
    return text.getvalue().encode("utf-8-sig", "backslashreplace")  # Excel needs the mark


def workbook(rows: list[list[Any]]) -> bytes:
    from openpyxl import Workbook

    book, file = Workbook(), io.BytesIO()
    sheet = book.worksheets[0]
    for number, row in enumerate(rows, 1):
        for column, value in enumerate(row, 1):
            cell = sheet.cell(number, column)
            if isinstance(value, str):
                cell.value = NOT_IN_XML.sub(lambda sign: f"_x{ord(sign[0]):04X}_", value)
                cell.data_type, cell.quotePrefix = "s", value.startswith(FORMULA)  # no formula
            else:
                cell.value = value
    for letter in "AB":
        sheet.column_dimensions[letter].width = 60
    book.save(file)
    return file.getvalue()
