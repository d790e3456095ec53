"""Any system's captions, for scoring: one {"id", "generated", "references"} a line."""

from pathlib import Path
from typing import Any

from sources.files import read_text
from support.console import UserError
from support.json_lines import blame, json_lines
from support.sentences import has_words

EXAMPLE = '{"id": "1", "generated": "A dog.", "references": ["A brown dog."]}'
CURE = f"write one whole object a line for each image, like {EXAMPLE}"


def read_captions(path: Path) -> tuple[list[str], list[list[str]]]:
    """The generated captions, and the references of each, in the file's order."""
    generated, references = [], []
    first_line: dict[str, int] = {}
    for number, _, record in json_lines(read_text(path).split("\n"), path, CURE):
        with blame(path, number, CURE):
            name, caption, truths = _parse(record)
            if name is not None and first_line.setdefault(name, number) != number:
                raise ValueError(f"line {first_line[name]} has the id {name!r} too")
        generated.append(caption)
        references.append(truths)
    if not generated:
        raise UserError(f"{path} is empty; {CURE}")
    return generated, references


def _parse(record: Any) -> tuple[str | None, str, list[str]]:
    """One line's id, caption and references. Raises ValueError with the cause."""
    if not isinstance(record, dict):
        raise ValueError("not a JSON object")
    for key in ("generated", "references"):
        if key not in record:
            raise ValueError(f'there is no "{key}"')
    caption, truths = record["generated"], record["references"]
    if not isinstance(caption, str):
        raise ValueError('"generated" is not a string, which is "" for no caption')
    if isinstance(truths, str):
        truths = [truths]
    if not isinstance(truths, list) or not all(isinstance(truth, str) for truth in truths):
        raise ValueError('"references" is not a list of strings')
    if not truths or not all(map(has_words, truths)):
        raise ValueError("a reference is missing or has no words")
    return None if record.get("id") is None else str(record["id"]), caption, truths
