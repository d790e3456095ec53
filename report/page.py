"""report.html: one article on one screen; folded below it, the scores, curves and a few more.

This file picks what is shown and shapes it; traces.py looks into the models, and the markup is in
templates/.
"""

import base64
import io
import os
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import chain, pairwise, zip_longest
from pathlib import Path
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np
from torch import Tensor

import pipeline.concaps
import pipeline.mssrd
from pipeline.examples import Example, Record
from pipeline.trained import System
from report import curves
from report.lattice import View, lattice, marked
from report.results import COLUMNS, score_rows, selection_notes, unchosen
from report.traces import Candidate, Gaze, trace_stages, trace_window
from support.console import UserError
from support.entities import Tagger
from support.images import BadImage

ARTICLES = 8
PICTURES = 5  # of an article
OUTCOMES = ("mended", "changed", "spoilt", "unchanged")  # the page opens on the first that it has
ARTICLE_WORDS = 400
THUMBNAIL = 440  # pixels on the longer side
TITLES = {"concaps": "ConCaps", "mssrd": "MSSRD", "pretrained": "The pretrained captioner"}
SIGNATURE = b'<meta name="generator" content="concaps report">'


class Item(NamedTuple):
    number: int  # among the article's pictures, from 1
    example: Example
    record: dict[str, Any]


def outcome(items: list[Item]) -> str:
    """Mended if all the texts became their references, word for word; spoilt if they ceased to."""
    records = [item.record for item in items]
    stages = [r.get("stages") or [r.get("beam", r["generated"]), r["generated"]] for r in records]
    before, after = ([texts[i] for texts in stages] for i in (0, -1))
    was, now = (
        all(text in record.get("references", []) for text, record in zip(texts, records))
        for texts in (before, after)
    )
    if was != now:
        return "mended" if now else "spoilt"
    return "unchanged" if before == after else "changed"


def report_page(
    system: System,
    articles: list[list[Example]],
    records: list[Record],
    result: dict[str, Any] | None = None,
    tagger: Tagger | None = None,
) -> bytes:
    """Each example has a record: `generated`, and any `references`, `beam`, `stages`, `quoted`."""
    rest, run, captioner = iter(records), system.run, system.captioner
    groups = [[Item(n, e, next(rest)) for n, e in enumerate(a, 1)] for a in articles if a]
    kind = "mssrd" if "stages" in records[0] else "captions"
    if kind == "mssrd":  # which takes each picture by itself
        groups = [[item] for item in chain(*groups)]
    sorts = {name: [group for group in groups if outcome(group) == name] for name in OUTCOMES}
    queues = (sorted(each, key=lambda group: abs(len(group) - 3)) for each in sorts.values())
    picked = [group for group in chain(*zip_longest(*queues)) if group][:ARTICLES]  # in turn
    traced = captioner if kind == "mssrd" or system.name == "concaps" else None
    charts = curves.read_charts(run.folder / "log.jsonl") if run else {}
    html = render(
        name=TITLES.get(system.name, system.name),
        kind=kind,  # of the examples' template
        config=captioner.config if captioner else None,
        run=run.folder if run else None,
        synthetic=bool(captioner and captioner.setup.synthetic),
        weakened=pipeline.mssrd.handicap(system.config),
        scores=scores_view(result) if result else None,
        charts={title: data_uri("svg+xml", curves.draw(chart)) for title, chart in charts.items()},
        articles=[article_view(traced, group, tagger) for group in picked],
        counts={name: len(each) for name, each in sorts.items()},
        compared="beam" in records[0] or len(records[0].get("stages", [])) > 1,
        tagger=tagger,
    )
    return html.encode(errors="replace")


def lattice_figure(
    captioner: Any, article: list[Example], records: list[Record], tagger: Tagger | None
) -> str:
    """The lattice of the report's first screen, as HTML that any page can hold."""
    items = [Item(n, *each) for n, each in enumerate(zip(article, records), 1)]
    return render("lattice.html", article=article_view(captioner, items, tagger))


def check_destination(path: Path, inputs: Sequence[Path]) -> None:
    """A report may replace an earlier report, and no other file."""
    fault, folder = "", path.resolve().parent
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        fault = "is not in a folder that can be written"
    elif path.exists():
        if not path.is_file():
            fault = "is not a file"
        elif any(map(path.samefile, inputs)):
            fault = "is one of the files to caption"
        else:
            with path.open("rb") as file:
                start = file.read(500)
            fault = "exists, and is not a report" if start and SIGNATURE not in start else ""
    if fault:
        raise UserError(f"{path} {fault}; give --report another name")


def render(template: str = "page.html", /, **view: Any) -> str:
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"zip": zip}
    return environment.get_template(template).render(view)


def scores_view(result: dict[str, Any]) -> View:
    facts = {
        k: v for k, v in result.items() if k not in COLUMNS and isinstance(v, str | int | float)
    }
    return {
        "columns": {key: label for key, label in COLUMNS.items() if key in result},
        "rows": score_rows(result),
        "areas": {k: v["auc"] for k, v in result.get("gates", {}).items() if v["auc"] is not None},
        "synthetic": facts.pop("synthetic", False),
        "facts": {key: value for key, value in facts.items() if key not in ("system", "run")},
        "notes": selection_notes(result) + result.get("notes", []),
    }


def article_view(captioner: Any, items: list[Item], tagger: Tagger | None) -> View:
    """A few neighbouring pictures, around the first change. Only a `captioner` is traced."""
    first = next((i for i, item in enumerate(items) if outcome([item]) != "unchanged"), 0)
    start = max(0, min(first - PICTURES // 2, len(items) - PICTURES))
    shown, article = items[start : start + PICTURES], items[0].example.article
    view: View = {"title": article.title or article.id, "total": len(items)}
    view |= {"outcome": outcome(items), "blocks": list(excerpt(shown))}
    view["unchosen"] = unchosen(items[0].record)
    if "stages" in items[0].record:
        return view | {"pictures": [stages_view(captioner, item) for item in shown]}
    pictures = [picture_view(item, tagger) for item in shown]
    if captioner:
        size = max(captioner.config.span, captioner.config.window)
        windows = (items[i : i + size] for i in range(start - start % size, shown[-1].number, size))
        traced = dict(chain(*(window_views(captioner, window, tagger) for window in windows)))
        pictures = [picture | traced[picture["number"]] for picture in pictures]
    return view | {"pictures": pictures} | lattice(pictures, tagger)


def excerpt(items: list[Item]) -> Iterator[str | int]:
    """The paragraphs nearest to these pictures, and the pictures' numbers, in reading order."""
    numbers = {item.example.position: item.number for item in items}
    blocks, room = items[0].example.article.blocks, ARTICLE_WORDS
    texts = {i: block.split() for i, block in enumerate(blocks) if isinstance(block, str)}
    kept: dict[int, str | int] = dict(numbers)
    for i in sorted(texts, key=lambda i: min(abs(i - place) for place in numbers)):
        if room > 0:
            kept[i] = " ".join(texts[i][:room]) + " …" * (len(texts[i]) > room)
            room -= len(texts[i])
    for i in sorted(kept.keys() | texts.keys()):
        if i in kept:
            yield kept[i]
        elif i == min(texts) or i - 1 in kept:
            yield "…"


def picture_view(item: Item, tagger: Tagger | None) -> View:
    record, source = item.record, item.example.source
    texts = [("reference", text) for text in record.get("references", [])]
    if "stages" in record:
        texts += [(f"stage {i}", text) for i, text in enumerate(record["stages"])]
    elif "beam" in record:
        texts += [(unchosen(record), record["beam"]), ("two-level", record["generated"])]
    else:
        texts += [("generated", record["generated"])]
    texts += [("quoted", record["quoted"])] if record.get("quoted") else []
    view = {
        "number": item.number,
        "name": record.get("image") or source.picture.path or item.example.id,
        "credit": source.picture.credit,
        "outcome": outcome([item]),
        "texts": [(label, marked(text, tagger)) for label, text in texts],
        "reference": next(iter(record.get("references", [])), ""),
        "quoted": record.get("quoted", ""),
        "kept": record.get("kept", False),
        "candidates": [Candidate(record["generated"], None, None, None)],  # unless it was searched
        "choice": 0,
        "window": None,
    }
    try:
        image, jpeg = source.image, io.BytesIO()
    except BadImage:
        return view | {"uri": None, "size": None}
    size = image.size
    image.thumbnail((THUMBNAIL, THUMBNAIL))
    image.save(jpeg, "JPEG", quality=70, optimize=True)
    uri = data_uri("jpeg", jpeg.getvalue())
    return view | {"uri": uri, "size": size, "key": f"p{crc32(f'{size}{uri}'.encode())}"}


def data_uri(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def window_views(
    captioner: pipeline.concaps.Captioner, items: list[Item], tagger: Tagger | None
) -> Iterator[tuple[int, View]]:
    """By each picture's number: its attention, and its part in any two-level search."""
    examples = [item.example for item in items]
    captions = [item.record["generated"] for item in items]
    kept = [text if item.record.get("kept") else "" for item, text in zip(items, captions)]
    trace = trace_window(captioner, examples, captions, kept)
    window = (items[0].number, items[-1].number, *trace.totals)
    for i, (item, candidates, gaze) in enumerate(zip(items, trace.candidates, trace.gazes)):
        view = gaze_view(gaze, tagger) if gaze.words else {}
        for part in ("faces", "objects"):
            view[part] = boxes_of(captioner.inputs.pictures.get(part, [item.example.source])[0])
        if "beam" in item.record:
            view |= {"candidates": candidates, "choice": trace.choices[i], "window": window}
        yield item.number, view


def boxes_of(part: dict[str, Tensor]) -> list[list[int]]:
    """Left, top, width and height; none unless each row of features has its box."""
    if "boxes" not in part or part["boxes"].shape != (len(part["features"]), 4):
        return []
    return [[a, b, c - a, d - b] for a, b, c, d in part["boxes"].round().int().tolist()]


def gaze_view(gaze: Gaze, tagger: Tagger | None) -> View:
    """For each item of each context, its attention in percent at each word of the caption."""
    weights = {name: 100 * np.array(rows).T for name, rows in gaze.weights.items()}  # (S, words)
    text = weights["text"][1:-1]  # <s> and </s> often take most of it, and would hide the rest
    weights |= {"text": text, "ends": 100 - text.sum(0, keepdims=True)}
    for name in ("image", "text"):  # in percent of their strongest item
        top = weights[f"top_{name}"] = weights[name].max(0, keepdims=True, initial=1e-9)
        weights[name] = 100 * weights[name] / top
    caption = " ".join(gaze.words)
    found = tagger.tag([caption])[0].entities if tagger else []
    return {
        "weights": {name: rows.round().astype(int).tolist() for name, rows in weights.items()},
        "words": gaze.words,
        "default": caption[: found[0].start].count(" ") if found else 0,
        "read": gaze.text[1:-1],
    }


def stages_view(captioner: pipeline.mssrd.Captioner, item: Item) -> View:
    view, source = picture_view(item, None), item.example.source
    stages = trace_stages(captioner, item.example, item.record.get("stages", [None])[0])
    boxes = boxes_of(captioner.inputs.pictures.regions([source])[0])
    side = captioner.config.region_grid
    if boxes and not view["size"]:  # with no file, the boxes' extent stands in for the frame
        view["size"] = [max(1, *(box[i] + box[i + 2] for box in boxes)) for i in (0, 1)]
    return view | {
        "stages": stages,
        "edits": [list(edits(a.text.split(), b.text.split())) for a, b in pairwise(stages)],
        "boxes": boxes,
        "patches": 0 if "regions" in source.brought or side == 1 else side**2,  # one is just a box
    }


def edits(old: list[str], new: list[str]) -> Iterator[tuple[str, list[str]]]:
    """Runs of words, each `same`, `del` or `ins`."""
    for kind, a, b, c, d in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        runs = {"same": old[a:b]} if kind == "equal" else {"del": old[a:b], "ins": new[c:d]}
        yield from ((name, words) for name, words in runs.items() if words)
