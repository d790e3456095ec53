"""Any system's captions, for scoring: one {"id", "generated", "references"} a line."""

import codecs
import json
import re
from pathlib import Path
from typing import Any

from support.console import UserError
from support.sentences import has_words

EXAMPLE = '{"id": "1", "generated": "A dog.", "references": ["A brown dog."]}'
LINE_END = re.compile(r"\r\n|\r|\n")  # not splitlines(): a JSON string may hold U+2028


def read_captions(path: Path) -> tuple[list[str], list[list[str]]]:
    """The generated captions, and the references of each, in the file's order."""
    generated, references = [], []
    first_line: dict[str, int] = {}
    for number, line in enumerate(LINE_END.split(_read_text(path)), 1):
        line = line.lstrip("\ufeff").strip()  # files that were joined have a BOM each
        if not line:
            continue
        try:
            name, caption, truths = _parse(line)
            if name is not None and first_line.setdefault(name, number) != number:
                raise ValueError(
                    f"line {first_line[name]} has the id {name!r} too; give each image one line, "
                    "with all its references"
                )
        except ValueError as error:
            raise UserError(f"{path}, line {number}: {error}") from error
        generated.append(caption)
        references.append(truths)
    if not generated:
        raise UserError(f"{path} is empty; it needs lines like {EXAMPLE}")
    return generated, references


def _read_text(path: Path) -> str:
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise UserError(
            f"cannot read {path} ({error.strerror}); give --captions a JSON Lines file"
        ) from error
    encoding = "utf-16" if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8"
    try:
        return raw.decode(encoding)
    except UnicodeDecodeError as error:
        number = len(LINE_END.split(raw[: error.start].decode(encoding)))
        raise UserError(
            f"{path}, line {number}: not {encoding.upper()} text; save the file as UTF-8"
        ) from error


def _parse(line: str) -> tuple[str | None, str, list[str]]:
    """One line's id, caption and references. Raises ValueError with the cause and the cure."""
    record = _decode(line)
    for key in ("generated", "references"):
        if key not in record:
            raise ValueError(f'there is no "{key}"; write lines like {EXAMPLE}')
    caption, truths = record["generated"], record["references"]
    if not isinstance(caption, str):
        raise ValueError('"generated" is not a string; give one caption, or "" for none')
    if isinstance(truths, str):
        truths = [truths]
    if not isinstance(truths, list) or not all(isinstance(truth, str) for truth in truths):
        raise ValueError(f'"references" is not a list of strings; write lines like {EXAMPLE}')
    if not truths or not all(map(has_words, truths)):
        raise ValueError("a reference is missing or has no words; write one, or delete the line")
    return None if record.get("id") is None else str(record["id"]), caption, truths


def _decode(line: str) -> dict[str, Any]:
    cure = f"write one whole object a line, like {EXAMPLE}"
    try:
        record = json.loads(line, strict=False)  # a raw tab in a caption is harmless
    except json.JSONDecodeError as error:
        raise ValueError(f"not valid JSON ({error.msg}, column {error.colno}); {cure}") from error
    except RecursionError as error:
        raise ValueError(f"nested too deeply; {cure}") from error
    if not isinstance(record, dict):
        raise ValueError(f"not a JSON object; {cure}")
    return record
