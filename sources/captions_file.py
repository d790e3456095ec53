"""Any system's captions, for scoring: with their references, or as COCO results without them."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from sources.annotations import json_values
from sources.files import image_id, read_text, spelled
from sources.table import read_rows
from support.console import UserError, notice
from support.sentences import has_words

EXAMPLE = '{"id": "1", "generated": "A dog.", "references": ["A brown dog."]}'
RESULT = '{"image_id": 1, "caption": "A dog."}'
MAX_CANDIDATES = 50  # for one image


class References:
    """Each image's texts in a table. Results name an image by its id, its path or its file."""

    def __init__(self, table: Path, encoding: str | None) -> None:
        self.texts: dict[str, list[str]] = defaultdict(list)
        self.by_number: dict[str, set[str]] = defaultdict(set)
        self.by_imgid: dict[str, set[str]] = defaultdict(set)
        self.by_file: dict[str, set[str]] = defaultdict(set)
        for row in (row for row in read_rows(table, {}, encoding) if row.has_picture):
            self.texts[row.image].append(row.caption or row.description)
            self.by_number[row.number].add(row.image)
            self.by_imgid[row.imgid].add(row.image)
            for name in (image_id(row.image), row.image.rpartition("/")[2]):
                self.by_file[name].add(row.image)

    def of(self, name: object) -> list[str]:
        """Raises ValueError unless `name` fits one image."""
        key = spelled(name)
        images = self.by_number[key]
        if isinstance(name, str) or not images:  # a number is COCO's id, as that format lays down
            images = (
                images | self.by_imgid[key] | ({key} if key in self.texts else self.by_file[key])
            )
        if not key or not images:
            raise ValueError(f"the --references have no image {name!r}")
        if len(images) > 1:
            first, second, *_ = sorted(images)
            raise ValueError(
                f"the id {name!r} is ambiguous, as it fits either {first} or {second}; "
                "name each image by its file's whole path"
            )
        return self.texts[min(images)]


def read_captions(
    path: Path, table: Path | None = None, encoding: str | None = None
) -> tuple[list[str], list[list[str]]]:
    """The generated captions in the file's order, and their references, there or in `table`."""
    cure = f"write one object for each image, like {RESULT if table else EXAMPLE}"
    values = json_values(read_text(path, encoding), path)
    if not values:
        raise UserError(f"{path} is empty; {cure}")
    known = References(table, encoding) if table else None
    generated, references = [], []
    first_place: dict[object, str] = {}
    for place, record in values:
        try:
            name, caption, truths = _parse(record, known)
            image = id(truths) if known else name  # an image has several names in a table
            if name is not None and first_place.setdefault(image, place) != place:
                raise ValueError(f"{first_place[image]} has the id {name!r} too")
        except ValueError as error:
            message = str(error) if "; " in str(error) else f"{error}; {cure}"
            raise UserError(f"{path}, {place}: {message}") from error
        generated.append(caption)
        references.append(truths)
    if known and (unscored := len(known.texts) - len(generated)):
        notice(f"{unscored:,} image(s) of {table} have no caption in {path}, and are not scored.")
    return generated, references


def read_placed(path: Path, encoding: str | None = None) -> dict[str, tuple[str, str, list[str]]]:
    """Captions of a corpus's pictures, by id: the place in the file, the text, any references."""
    cure = 'write one object for each picture, like {"id": "ARTICLE/0", "generated": "A dog."}'
    found: dict[str, tuple[str, str, list[str]]] = {}
    for place, record in json_values(read_text(path, encoding), path):
        try:
            name, caption, truths = _parse(record, None, optional=True)
            if name is None:
                raise ValueError('there is no "id"')
            if name in found:
                raise ValueError(f"{found[name][0]} has the id {name!r} too")
        except ValueError as error:
            raise UserError(f"{path}, {place}: {error}; {cure}") from error
        found[name] = place, caption, truths
    return found


def read_drafts(
    path: Path, encoding: str | None = None, several: bool = False
) -> dict[str, list[str]]:
    """Another system's texts, by `id` and by `image`. What our commands write will do, and COCO's.

    Where an image may have `several`, its further lines and its `candidates` give the others.
    """
    cure = 'write one object for each image, like {"id": "images/dog.jpg", "generated": "A dog."}'
    named: dict[str, dict[str, list[str]]] = {"id": {}, "image_id": {}, "image": {}}
    for place, value in json_values(read_text(path, encoding), path):
        record = value if isinstance(value, dict) else {}
        texts = _texts(record, several)
        names = [(key, str(record[key])) for key in named if record.get(key) not in (None, "")]
        if not texts or not names:
            lacking = '"id"' if texts else '"generated" text'
            raise UserError(f"{path}, {place}: there is no {lacking}; {cure}")
        key, name = names[0]
        if not several and (name in named[key] or len(texts) > 1):
            raise UserError(f"{path}, {place}: {name!r} has a draft already; {cure}")
        texts = list(dict.fromkeys(filter(str.strip, named[key].get(name, []) + texts))) or [""]
        if len(texts) > MAX_CANDIDATES:
            raise UserError(
                f"{path}, {place}: {name!r} has over {MAX_CANDIDATES} texts; keep fewer"
            )
        for key, name in names:
            named[key][name] = texts
    return named["image"] | named["image_id"] | named["id"]


def _texts(record: dict[str, Any], with_candidates: bool) -> list[str]:
    """All of a record's, or none if one of them is no text."""
    keys = ["generated" if "generated" in record else "caption", *["candidates"] * with_candidates]
    values = (record[key] for key in keys if key in record)
    items = [item for value in values for item in (value if isinstance(value, list) else [value])]
    texts = [item.get("caption") if isinstance(item, dict) else item for item in items]
    return [str(text) for text in texts] if all(isinstance(text, str) for text in texts) else []


def _parse(
    record: Any, known: References | None, optional: bool = False
) -> tuple[str | None, str, list[str]]:
    """One image's id, caption and (`optional`) references. Raises ValueError with the cause."""
    if not isinstance(record, dict):
        raise ValueError("not a JSON object")
    if known is None and "image_id" in record and "references" not in record and not optional:
        raise ValueError("these are COCO results, which need --references with the annotations")
    name = record.get("image_id", record.get("id")) if known else record.get("id")
    field = "caption" if known and "generated" not in record else "generated"
    if known:
        record = record | {"references": known.of(name)}
    for key in [field] if optional else [field, "references"]:
        if key not in record:
            raise ValueError(f'there is no "{key}"')
    caption, truths = record[field], record.get("references", [])
    if not isinstance(caption, str):
        raise ValueError(f'"{field}" is not a string, which is "" for no caption')
    if isinstance(truths, str):
        truths = [truths]
    if not isinstance(truths, list) or not all(isinstance(truth, str) for truth in truths):
        raise ValueError('"references" is not a list of strings')
    if not (truths or optional) or not all(map(has_words, truths)):
        raise ValueError("a reference is missing or has no words")
    return None if name is None else spelled(name), caption, truths
