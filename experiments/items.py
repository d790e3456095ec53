"""From the items that compare.py is given to their captions, all of the same pictures."""

import argparse
import re
import shlex
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import evaluate
from pipeline.evaluation import caption_articles
from pipeline.examples import Record, select, target_of
from report.folder import Results
from sources.annotations import json_values
from sources.captions_file import read_placed
from sources.files import NO_FLAG, read_text
from support.console import UserError, command
from support.device import choose_device, within_memory
from support.manifest import digest

ITEM = re.compile(r"(.*?)(?::(beam|stage\d+|references))?(?:(?:^| +)(--.*))?$", re.S)
SET_FOR_ALL = ("run", "data", "split", "captions", "references", "protocol", "tagger", "judges")


class Captions(NamedTuple):
    records: dict[str, Record]  # by id
    origin: dict[str, Any]  # see evaluate.load_system; a file from elsewhere has none


def read_items(items: Iterable[str], args: argparse.Namespace) -> dict[str, Captions]:
    @cache  # RUN and RUN:beam are one decoding
    def whole(path: str, flags: str) -> Captions:
        if not flags and not any(Path(path, n).exists() for n in ("best.pt", "config.json")):
            return stored(Path(path))
        parts = [decoded(path, flags, split, args) for split in (args.split or "").split("+")]
        records = {name: record for part in parts for name, record in part.records.items()}
        return Captions(records, parts[0].origin | ({"split": args.split} if args.split else {}))

    found = {}
    for item in items:
        path, part, flags = ITEM.findall(item)[0] if not Path(item).exists() else (item, "", "")
        records, origin = whole(path, flags)
        texts = {name: r | {"generated": text_of(r, part, item)} for name, r in records.items()}
        found[item] = Captions(texts, origin)
    return found


def text_of(record: Record, part: str, item: str) -> str:
    stages = record["stages"] if isinstance(record.get("stages"), list) else []
    texts = {f"stage{n}": text for n, text in enumerate(stages)}
    texts |= {"": record["generated"], "beam": record.get("beam")}
    texts["references"] = next(iter(record["references"]), None)
    if not isinstance(texts.get(part), str):
        raise UserError(
            f"{item} names texts that are not there; :beam is for ConCaps's two-level search, and "
            ":stage0 and so on for the stages that an MSSRD run has"
        )
    return texts[part]


def decoded(run: str, flags: str, split: str, shared: argparse.Namespace) -> Captions:
    """What evaluate.py writes with these flags, and where. If that is up to date, it is read."""
    args = evaluate.make_parser().parse_args(shlex.split(flags))
    if any(getattr(args, name) for name in SET_FOR_ALL):
        raise UserError(f"{flags} would score one item in its own way; take it out of the quotes")
    args.run, args.data, args.split = Path(run) if run else None, shared.data, split
    system, corpus, result, origin = evaluate.load_system(args, choose_device(shared.device))
    out = evaluate.results_folder(args, system, result)
    if not out and args.run and args.run.is_dir():  # a baseline, which evaluate.py does not keep
        words = [result["split"], args.baseline]
        out = Results.within(args.run, words, evaluate.settings_of(args, result))
    was = written(out.folder / "captions.jsonl").get("origin", {}) if out else {}
    if out and was == origin:
        return stored(out.folder)
    articles = select(corpus, result["split"], system.pictures).articles()
    target = target_of(system.pictures.config)
    with within_memory("use --device cpu, or a smaller --beam"):
        records = caption_articles(system.write, articles, target, args.shuffle)
    outdated = was.get("weights") not in (None, origin["weights"])
    if out and (outdated or not (out.folder / "metrics.json").exists()):  # valid scores must stay
        out.begin(records, origin)
    return Captions({record["id"]: record for record in records}, origin)


def written(file: Path) -> dict[str, Any]:
    """What evaluate.py noted of a file, if it wrote it and nobody has changed it since."""
    receipt = Results(file.parent, {}).receipt()
    return receipt if file.is_file() and receipt.get(file.name) == digest(file) else {}


def stored(path: Path) -> Captions:
    file = path / "captions.jsonl" if path.is_dir() else path
    if not file.is_file():
        raise UserError(f"{path} is no run, folder of results or file of captions; check the name")
    receipt = written(file)
    settings, origin = receipt.get("settings", {}), receipt.get("origin", {})
    best = Path(settings.get("run", file.resolve().parent.parent), "best.pt")
    if "decode" in settings and best.is_file() and origin.get("weights") != digest(best):
        raise UserError(
            f"{path} may not come from the weights that {best.parent} has now; name that run "
            f"in its place, or run {command('evaluate')} on it again"
        )
    lines = zip(read_placed(file, NO_FLAG).items(), json_values(read_text(file), file))
    records = {name: line | {"references": truths} for (name, (*_, truths)), (_, line) in lines}
    return Captions(records, origin)


def common(items: dict[str, Captions]) -> tuple[list[Record], dict[str, Any]]:
    """The pictures that all the items caption, by article, and their origin. They must agree."""
    # Take them from an item that knows the most: the corpus, or at least the references.
    first = max(items, key=lambda item: (bool(items[item].origin), referenced(items[item])))
    pictures, origin = items[first]
    if not referenced(items[first]):
        raise UserError(f'{first} lacks captions or their "references"; add them, or add a run')
    for item, (records, own) in items.items():
        differ = f"{first} and {item} differ in"
        for key, what, cure in (("fingerprint", "corpus", "--data"), ("split", "split", "--split")):
            if own and own[key] != origin[key]:
                raise UserError(f"{differ} their {what}; score both with the same {cure}")
        if odd := sorted(records.keys() ^ pictures.keys()):
            raise UserError(
                f"{differ} {len(odd):,} picture(s), such as {odd[0]!r}; give each a caption for "
                "the same ids"
            )
        for name, record in records.items():
            if record["references"] not in ([], pictures[name]["references"]):
                raise UserError(f"{differ} the references of {name!r}; give them the same ones")
    articles: dict[str, list[Record]] = {}
    for name, record in pictures.items():
        article = str(record.get("article", name))
        articles.setdefault(article, []).append(record | {"id": name, "article": article})
    return [record for article in articles.values() for record in article], origin


def referenced(captions: Captions) -> bool:
    return bool(captions.records) and all(r["references"] for r in captions.records.values())
