"""JSON and the field's own formats, as a table's records: COCO, Karpathy's splits, Flickr, .txt.

These have one kind of text and no article, so each text is both a caption and a description.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sources.files import (
    image_id,
    images_below,
    names_image,
    parse_json,
    read_text,
    spelled,
    split_named,
)
from sources.sheets import Record, match_columns, simplify
from support.console import UserError, notice
from support.json_lines import json_lines
from support.tally import Tally

NUMBER = "data set's id"  # the cell by which results and features name an image, if not its file
TOKEN = re.compile(r"(\S[^\t#]{0,300})#\d+(?:\s+([^\t]*))?")  # 101.jpg#0<tab>A dog runs .
SPLIT_LIST = re.compile(r"(?:.*[._])?(train|dev|val|test)(?:Images)?\.txt")


def record(where: str, image: Any, text: Any, **more: Any) -> Record:
    return where, {"image": image, "caption": text, "description": text, **more}


def json_values(text: str, path: Path) -> list[tuple[str, Any]]:
    """Each with its place: a value a line, the items of one list, or one object on many lines."""
    first = text.lstrip().partition("\n")[0].rstrip()
    if not first or (first[0] != "[" and first[-1] not in "{[,"):
        return [(f"line {n}", value) for n, _, value in json_lines(text.split("\n"), path)]
    whole = parse_json(text, path)
    return numbered(whole) if isinstance(whole, list) else [("line 1", whole)]


def numbered(items: list[Any], name: str = "item") -> list[tuple[str, Any]]:
    return [(f"{name} {n}", item) for n, item in enumerate(items, 1)]


def json_records(text: str, table: Path) -> Iterator[Record]:
    """An object for each picture, or one object that holds them all."""
    items = json_values(text, table)
    match [item for _, item in items[:2]]:
        case [{"annotations": [{"image_id": _}, *_]} as whole]:
            return coco_records(whole, table)
        case [{"images": [{"sentences": _}, *_] as images}]:
            return karpathy_records(images, table)
        case [dict(whole)]:
            items = unwrapped(whole) or items
    return object_records(items, table)


def unwrapped(whole: dict[str, Any]) -> list[tuple[str, Any]]:
    """The items of {"a.jpg": "A boat."}, of {"a.jpg": {...}} or of {"data": [{...}]}."""
    lists = [v for v in whole.values() if isinstance(v, list) and v and isinstance(v[0], dict)]
    if any(map(names_image, whole)):
        fields = (v if isinstance(v, dict) else record("", "", v)[1] for v in whole.values())
        return [(f"key {name}", each | {"image": name}) for name, each in zip(whole, fields)]
    image = whole.get(match_columns(list(whole), {}).get("image", ""))
    return numbered(lists[0]) if len(lists) == 1 and not isinstance(image, str | int) else []


def object_records(items: list[tuple[str, Any]], table: Path) -> Iterator[Record]:
    spelling: dict[str, str] = {}  # the first spelling of each key
    for place, item in items:
        if not isinstance(item, dict):
            raise UserError(f"{table}, {place}: not a JSON object; write one for each picture")
        cells = {spelling.setdefault(simplify(key), key): value for key, value in item.items()}
        yield f"{table}, {place}", cells


def coco_records(whole: dict[str, Any], table: Path) -> Iterator[Record]:
    notice("Reading COCO annotations.")
    listed = whole.get("images")
    entries = object_records(numbered(listed if isinstance(listed, list) else [], "image"), table)
    images = {spelled(image.get("id")): image for _, image in entries}
    for where, each in object_records(numbered(whole["annotations"], "annotation"), table):
        if "caption" not in each or "image_id" not in each:
            raise UserError(f'{where}: no "caption" or no "image_id"; give a captions_*.json file')
        number = spelled(each["image_id"])
        image = images.get(number, {})
        more = {NUMBER: number} | ({"url": image["coco_url"]} if "coco_url" in image else {})
        yield record(where, image.get("file_name", number), each["caption"], **more)


def karpathy_records(images: list[Any], table: Path) -> Iterator[Record]:
    notice("Reading Karpathy's split file.")
    for where, image in object_records(numbered(images, "image"), table):
        match image:
            case {"filename": str(name), "sentences": list(sentences), "split": split}:
                path = f"{image['filepath']}/{name}" if image.get("filepath") else name
                more = {"split": split, NUMBER: image.get("cocoid", image.get("imgid"))}
                for each in sentences or [None]:
                    text = each.get("raw") if isinstance(each, dict) else each
                    yield record(where, path, text, **more)
            case _:
                raise UserError(f'{where}: needs "filename", "split" and "sentences"; mend it')


def is_token_file(text: str) -> bool:
    first = TOKEN.fullmatch(text.lstrip()[:1000].partition("\n")[0].strip())
    return bool(first and ("\t" in first[0] or names_image(first[1])))


def token_records(text: str, table: Path) -> Iterator[Record]:
    """Flickr8k's and Flickr30k's captions. The lists of each split's images lie beside them."""
    notice("Reading a Flickr token file.")
    splits, unlisted = listed_splits(table.parent), Tally()
    for number, line in enumerate(text.split("\n"), 1):
        where, token = f"{table}, line {number}", TOKEN.fullmatch(line.strip())
        if not token and line.strip():
            raise UserError(f"{where}: not IMAGE#NUMBER, a tab and a caption; mend or delete it")
        if token and not splits:
            yield record(where, token[1], unquoted(token[2] or ""))
        elif token and (split := splits.get(image_id(token[1]))):
            yield record(where, token[1], unquoted(token[2] or ""), split=split)
        elif token:
            unlisted.add("their images are in no split's list", token[1])
    unlisted.report("Captions left out")


def unquoted(text: str) -> str:
    """A spreadsheet that saves the file again quotes some captions, and doubles their quotes."""
    whole = len(text) > 1 and text[0] == text[-1] == '"' and '"' not in text[1:-1].replace('""', "")
    return text[1:-1].replace('""', '"') if whole else text


def listed_splits(folder: Path) -> dict[str, str]:
    """By `image_id`, from Flickr_8k.trainImages.txt or train.txt and their companions."""
    splits: dict[str, str] = {}
    for path in sorted(folder.glob("[!.]*.txt")):
        if (name := SPLIT_LIST.fullmatch(path.name)) and not is_token_file(text := read_text(path)):
            split = split_named(name[1], str(path))
            notice(f"Reading the {split} images from {path.name}.")
            for image in filter(None, map(str.strip, text.split("\n"))):
                if splits.setdefault(image_id(image), split) != split:
                    raise UserError(f"{path}: {image} is in another list too; keep it in one")
    return splits


def sidecar_records(folder: Path, encoding: str | None) -> list[Record]:
    """a.jpg has its captions in a.txt or a.jpg.txt, one a line."""
    records, found = [], False
    for image in images_below(folder, seen=set()):
        if image.name.startswith("."):
            continue
        names = (name + suffix for name in (image.name, image.stem) for suffix in (".txt", ".TXT"))
        file = next((path for path in map(image.with_name, names) if path.is_file()), None)
        lines = list(filter(str.strip, read_text(file, encoding).split("\n"))) if file else []
        name = image.relative_to(folder).as_posix()
        records += [record(str(file or image), name, line) for line in lines or [""]]
        found |= bool(file)
    if not found:
        raise UserError(
            f"{folder} is a folder, and no image in it has a .txt of the same name beside it; "
            "give the file that holds the captions"
        )
    return records
