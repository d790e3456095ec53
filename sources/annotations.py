"""JSON and the field's own formats, as a table's records: COCO, Karpathy's splits, Flickr, .txt.

These have one kind of text and no article, so each text is both a caption and a description.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sources.files import (
    files_below,
    image_id,
    names_image,
    notice_skipped,
    parse_json,
    read_text,
    spelled,
    split_named,
)
from sources.sheets import Record, match_columns, simplify
from support.console import UserError, notice
from support.json_lines import json_lines
from support.tally import Tally

NUMBER = "COCO's id"  # the cell by which results and features name an image, if not its file
IMGID = "Karpathy's id"  # some results use it, and others the file's name
METADATA = ("metadata.jsonl", "metadata.csv", "metadata.parquet")  # Hugging Face's image folders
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
    images: dict[str, dict[str, Any]] = {}
    for where, image in entries:
        first = images.setdefault(spelled(image.get("id")), image)
        if "id" in image and first.get("file_name") != image.get("file_name"):
            raise UserError(f"{where}: another image has the id {image['id']!r}; give each its own")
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
                more = {"split": split, NUMBER: image.get("cocoid")}
                more[IMGID] = None if "cocoid" in image else image.get("imgid")
                for each in sentences or [None]:
                    text = each.get("raw") if isinstance(each, dict) else each
                    yield record(where, path, text, **more)
            case _:
                raise UserError(f'{where}: needs "filename", "split" and "sentences"; mend it')


def is_token_file(text: str) -> bool:
    first = TOKEN.fullmatch(text.lstrip()[:1000].partition("\n")[0].strip())
    return bool(first and ("\t" in first[0] or names_image(first[1])))


def token_records(text: str, table: Path, encoding: str | None) -> Iterator[Record]:
    """Flickr8k's and Flickr30k's captions. The lists of each split's images lie beside them."""
    notice("Reading a Flickr token file.")
    splits, unlisted = listed_splits(table.parent, encoding), Tally()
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


def listed_splits(folder: Path, encoding: str | None) -> dict[str, str]:
    """By `image_id`, from Flickr_8k.trainImages.txt or train.txt and their companions."""
    splits: dict[str, str] = {}
    for path in sorted(folder.glob("[!.]*.txt")):
        name = SPLIT_LIST.fullmatch(path.name)
        if name and not is_token_file(text := read_text(path, encoding)):
            split = split_named(name[1], str(path))
            notice(f"Reading the {split} images from {path.name}.")
            for image in filter(None, map(str.strip, text.split("\n"))):
                if splits.setdefault(image_id(image), split) != split:
                    raise UserError(f"{path}: {image} is in another list too; keep it in one")
    return splits


def metadata_files(folder: Path) -> list[Path]:
    return [file for file in files_below(folder, seen=set()) if file.name.lower() in METADATA]


def sidecar_records(folder: Path, encoding: str | None) -> list[Record]:
    """a.jpg has its captions in a.txt or a.jpg.txt, one a line."""
    files = [file for file in files_below(folder, seen=set()) if not file.name.startswith(".")]
    texts = {file.with_suffix(""): file for file in files if file.suffix.lower() == ".txt"}
    records, used, bare = [], set(), []
    for image in (file for file in files if names_image(file.name)):
        file = texts.get(image) or texts.get(image.with_suffix(""))
        lines = list(filter(str.strip, read_text(file, encoding).split("\n"))) if file else []
        records += [record(str(file), image.relative_to(folder).as_posix(), t) for t in lines]
        used |= {image, file}
        bare += [] if lines else [image]
    if not records:
        raise UserError(
            f"{folder} is a folder with no metadata.jsonl, and no image in it has a .txt of the "
            "same name beside it; give the file that holds the captions, or unpack any archives"
        )
    notice_skipped(bare, "no .txt gives a caption")
    notice_skipped((f for f in files if f not in used), "neither a known image nor the text of one")
    return records
