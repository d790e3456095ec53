"""report.html: a run's scores, its curves and a few articles, in one file that works offline.

This file picks what is shown and shapes it; traces.py looks into the models, and the markup is in
templates/.
"""

import base64
import io
import os
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import chain, pairwise
from math import isqrt
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

import pipeline.concaps
import pipeline.mssrd
from pipeline.examples import Example, Record
from pipeline.trained import System
from report import curves
from report.results import COLUMNS, score_rows
from report.traces import Gaze, trace_stages, trace_window
from support.console import UserError
from support.entities import Span, Tagger
from support.images import BadImage

ARTICLES = 8
PICTURES = 6  # of an article; but ConCaps always shows a whole window
MSSRD_PICTURES = 2
ARTICLE_WORDS = 400
THUMBNAIL = 440  # pixels on the longer side
TITLES = {"concaps": "ConCaps", "mssrd": "MSSRD", "pretrained": "The pretrained captioner"}
SIGNATURE = b'<meta name="generator" content="concaps report">'

View = dict[str, Any]  # what a template is given


class Item(NamedTuple):
    number: int  # among the article's pictures, from 1
    example: Example
    record: dict[str, Any]

    @property
    def changed(self) -> bool:
        """Whether the paper's mechanism made a difference: coherence, or re-decoding."""
        generated = self.record["generated"]
        return (
            len({self.record.get("beam", generated), *self.record.get("stages", [generated])}) > 1
        )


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
    charts = curves.read_charts(run.folder / "log.jsonl") if run else {}
    kind = "concaps" if system.name == "concaps" else "mssrd" if "stages" in records[0] else "plain"
    html = render(
        name=TITLES.get(system.name, system.name),
        kind=kind,  # of the examples' template
        config=captioner.config if captioner else None,
        run=run.folder if run else None,
        synthetic=bool(captioner and captioner.setup.synthetic),
        scores=scores_view(result) if result else None,
        charts={title: data_uri("svg+xml", curves.draw(chart)) for title, chart in charts.items()},
        articles=[article_view(kind, captioner, group, tagger) for group in pick(groups, ARTICLES)],
        total_articles=len(groups),
        total_pictures=len(records),
        changed_pictures=sum(item.changed for item in chain(*groups)),
        two_level=any("beam" in record for record in records),
        tagger=tagger,
    )
    return html.encode(errors="replace")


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


def pick(groups: list[list[Item]], limit: int) -> list[list[Item]]:
    """Groups with a change first. Of each kind, an even sample if there are too many."""
    picked: list[list[Item]] = []
    for wanted in (True, False):
        kind = [group for group in groups if any(item.changed for item in group) == wanted]
        room = min(len(kind), limit - len(picked))
        picked += [kind[i * len(kind) // room] for i in range(room)]
    return picked


def scores_view(result: dict[str, Any]) -> View:
    facts = {
        k: v for k, v in result.items() if k not in COLUMNS and isinstance(v, str | int | float)
    }
    return {
        "columns": {key: label for key, label in COLUMNS.items() if key in result},
        "rows": score_rows(result),
        "synthetic": facts.pop("synthetic", False),
        "facts": {key: value for key, value in facts.items() if key not in ("system", "run")},
        "notes": result.get("notes", []),
    }


def article_view(kind: str, captioner: Any, items: list[Item], tagger: Tagger | None) -> View:
    article = items[0].example.article
    view: View = {"title": article.title or article.id, "total": len(items)}
    if kind == "concaps":
        size = max(captioner.config.span, captioner.config.window)
        windows = [items[i : i + size] for i in range(0, len(items), size)]
        windows = sorted(pick(windows, max(1, PICTURES // size)), key=lambda w: w[0].number)
        view["windows"] = [window_view(captioner, window, tagger) for window in windows]
        view["blocks"] = list(excerpt(list(chain(*windows))))
        pictures = [picture for window in view["windows"] for picture in window["pictures"]]
    elif kind == "mssrd":
        shown = sorted(chain(*pick([[item] for item in items], MSSRD_PICTURES)))
        pictures = [stages_view(captioner, item) for item in shown]
    else:
        pictures = [picture_view(item, tagger) for item in items[:PICTURES]]
    return view | {"pictures": pictures, "changed": any(item.changed for item in items)}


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
    if "beam" in record:
        texts += [("plain beam", record["beam"]), ("two-level", record["generated"])]
    else:
        texts += [("generated", record["generated"])]
    texts += [("quoted", record["quoted"])] if record.get("quoted") else []
    view = {
        "number": item.number,
        "name": record.get("image") or source.picture.path or item.example.id,
        "credit": source.picture.credit,
        "changed": item.changed,
        "texts": [(label, list(marked(text, tagger))) for label, text in texts],
    }
    try:
        image, jpeg = source.image, io.BytesIO()
    except BadImage:
        return view | {"uri": None, "size": None}
    size = image.size
    image.thumbnail((THUMBNAIL, THUMBNAIL))
    image.save(jpeg, "JPEG", quality=70, optimize=True)
    return view | {"uri": data_uri("jpeg", jpeg.getvalue()), "size": size}


def data_uri(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def entities(text: str, tagger: Tagger | None) -> list[Span]:
    return tagger.tag([text])[0].entities if tagger else []


def marked(text: str, tagger: Tagger | None) -> Iterator[tuple[str, str]]:
    """The text in parts, each with its entity label or with none."""
    done = 0
    for start, end, label in entities(text, tagger):
        yield from ((text[done:start], ""), (text[start:end], label))
        done = end
    yield text[done:], ""


def window_view(
    captioner: pipeline.concaps.Captioner, items: list[Item], tagger: Tagger | None
) -> View:
    examples = [item.example for item in items]
    captions = [item.record["generated"] for item in items]
    kept = [text if item.record.get("kept") else "" for item, text in zip(items, captions)]
    trace = trace_window(captioner, examples, captions, kept)
    pictures = []
    for item, gaze in zip(items, trace.gazes):
        boxes = {
            part: boxes_of(captioner.inputs.pictures.get(part, [item.example.source])[0])
            for part in ("faces", "objects")
        }
        pictures.append(picture_view(item, tagger) | boxes | gaze_view(gaze, tagger))
    return {"pictures": pictures, "trace": trace}


def boxes_of(part: dict[str, Tensor]) -> list[list[int]]:
    """Left, top, width and height; none unless each row of features has its box."""
    if "boxes" not in part or part["boxes"].shape != (len(part["features"]), 4):
        return []
    return [[a, b, c - a, d - b] for a, b, c, d in part["boxes"].round().int().tolist()]


def gaze_view(gaze: Gaze, tagger: Tagger | None) -> View:
    """Each word's attention as a digit for each patch and word read, and percentages for boxes."""
    words = []
    for i, word in enumerate(gaze.words):
        row = {name: rows[i] for name, rows in gaze.weights.items()}
        text = row["text"][1:-1]  # <s> and </s> often take most of it, and would hide the rest
        shares = [max(row["image"]), max(text, default=0), row["text"][0] + row["text"][-1]]
        words.append(
            {"word": word, "image": digits(row["image"]), "text": digits(text)}
            | {"faces": percents(row.get("faces", [])), "objects": percents(row.get("objects", []))}
            | {"shares": percents(shares)}
        )
    caption = " ".join(gaze.words)
    found = entities(caption, tagger)
    first = caption[: found[0].start].count(" ") if found else 0
    return {
        "words": words,
        "default": min(first, len(words) - 1),
        "read": gaze.text[1:-1],
        "side": isqrt(len(words[0]["image"])) if words else 0,
    }


def digits(weights: list[float]) -> str:
    """From 0 for no weight to 9 for the largest."""
    top = max(weights, default=0) or 1
    return "".join(str(round(9 * weight / top)) for weight in weights)


def percents(weights: list[float]) -> list[int]:
    return [round(100 * weight) for weight in weights]


def stages_view(captioner: pipeline.mssrd.Captioner, item: Item) -> View:
    view, source = picture_view(item, None), item.example.source
    stages = trace_stages(captioner, item.example, item.record.get("stages", [None])[0])
    boxes = boxes_of(captioner.inputs.pictures.regions([source])[0])
    if boxes and not view["size"]:  # with no file, the boxes' extent stands in for the frame
        view["size"] = [max(1, *(box[i] + box[i + 2] for box in boxes)) for i in (0, 1)]
    return view | {
        "stages": stages,
        "edits": [list(edits(a.text.split(), b.text.split())) for a, b in pairwise(stages)],
        "boxes": boxes,
        "patches": 0 if "regions" in source.brought else captioner.config.region_grid**2,
        "references": item.record.get("references", []),
    }


def edits(old: list[str], new: list[str]) -> Iterator[tuple[str, list[str]]]:
    """Runs of words, each `same`, `del` or `ins`."""
    for kind, a, b, c, d in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        runs = {"same": old[a:b]} if kind == "equal" else {"del": old[a:b], "ins": new[c:d]}
        yield from ((name, words) for name, words in runs.items() if words)
