"""Compare runs, results or files of captions on one split, with intervals against the first."""

from pathlib import Path

from pipeline.flags import add_device
from support.console import Parser, UserError, before_torch, notice, printable, run_command

TABLES = Path("runs/tables")


def make_parser() -> Parser:
    parser = Parser(prog="python -m experiments.compare", description=__doc__)
    add = parser.add_argument
    kinds = (
        'a run, a folder of evaluate.py\'s results, or a file of {"id", "generated"} lines. '
        "ITEM:beam is its plain beam search, and ITEM:stage0 its draft. In quotes, a run takes "
        'evaluate.py\'s flags: "RUN --shuffle pictures"'
    )
    add("items", nargs="+", metavar="ITEM", help=kinds)
    add("--data", type=Path, metavar="DIR", help="default: the runs' own corpus")
    add("--split", choices=("train", "val", "test", "val+test"), help="default: test")
    add("--protocol", choices=("news", "coco"), help="default: the first run's paper's")
    add("--ner", dest="tagger", metavar="NAME", help="spaCy pipeline or hub tagger")
    add("--judges", type=Path, nargs="+", metavar="RUN", help="of coherence")
    add("--meteor", action="store_true", help="add METEOR, which is slow to start")
    add("--out", type=Path, default=TABLES, metavar="DIR", help=f"default: {TABLES}")
    add("--json", action="store_true", help="print one JSON value and nothing else")
    add_device(parser)
    return parser


if __name__ == "__main__":
    before_torch(make_parser())

# ruff: noqa: E402
import argparse
import json
from collections.abc import Iterable
from itertools import count
from typing import Any

import metrics
from config import Config
from evaluate import tagger_of
from experiments.items import common, read_items
from metrics import Tally
from pipeline import evaluation
from pipeline.bootstrap import paired_interval
from pipeline.examples import Record, select
from pipeline.judges import load_judges
from report.results import COLUMNS, coherence_notes
from support.corpus import Corpus
from support.device import choose_device
from support.entities import Tagger
from support.writing import check_writable

NAMES = COLUMNS | {"repeats": "Repeats", "words": "Words"}
GAINS = ("cider", "facts", "ne_precision", "agreement", "horicoh1", "horicoh2")  # those shown
Scores = dict[str, Any]
Tallies = dict[str, list[Tally]]  # for each score, each article's part in it


def measure(items: Iterable[str], args: argparse.Namespace) -> tuple[Scores, dict[str, Scores]]:
    """What was scored and how; and each item's scores, with their `tallies`."""
    found = read_items(items, args)
    pictures, origin = common(found)
    if origin and args.split not in (None, origin["split"]):
        raise UserError(f"these results are of the {origin['split']} split; leave out --split")
    if origin and args.data and Corpus(args.data).fingerprint != origin["fingerprint"]:
        raise UserError(f"these results are not of {args.data}; leave out --data")
    if not (protocol := args.protocol or origin.get("protocol")):
        raise UserError("files alone need --protocol: news for captions, coco for paragraphs")
    systems = [[each.records[p["id"]]["generated"] for p in pictures] for each in found.values()]
    references = [picture["references"] for picture in pictures]
    scores = metrics.score_systems(systems, references, protocol, with_meteor=args.meteor)

    facts = {key: origin[key] for key in ("data", "split", "synthetic") if origin}
    facts |= {key: scores[0][key] for key in ("images", "protocol", "notes")}
    told = (note for each in found.values() for note in each.origin.get("notes", ()))
    facts["notes"] = [*facts["notes"], *dict.fromkeys(told)]
    facts["articles"] = len({picture["article"] for picture in pictures})
    tallies = [word_tallies(pictures, texts, facts["protocol"]) for texts in systems]
    if protocol == "news" or args.tagger:
        tagger = tagger_of(args, Config(**origin.get("tagging", {})))
        facts["tagger"] = tagger.name
        tallies = [a | b for a, b in zip(tallies, name_tallies(pictures, systems, tagger))]
    if args.judges:
        judged, notes = judge_tallies(pictures, systems, origin, args)
        tallies, facts["notes"] = [a | b for a, b in zip(tallies, judged)], facts["notes"] + notes
    return facts, {
        item: {key: own[key] for key in NAMES if own.get(key) is not None}
        | {key: pooled(each) for key, each in parts.items()}
        | {"tallies": parts}
        for item, own, parts in zip(found, scores, tallies)
    }


def pooled(tallies: Iterable[Tally]) -> float | None:
    share = metrics.percentage(tallies)
    return None if share is None else share / 100


def summed(pictures: list[Record], tallies: Iterable[Tally], scale: int = 100) -> list[Tally]:
    """From a tally for each picture to one for each article."""
    articles = evaluation.by_article(pictures, list(tallies))
    return [(scale * sum(a for a, _ in each), sum(n for _, n in each)) for each in articles]


def word_tallies(pictures: list[Record], texts: list[str], protocol: str) -> Tallies:
    ciders = metrics.image_ciders(texts, [each["references"] for each in pictures], protocol)
    tallies = {
        "cider": summed(pictures, ((cider, 1) for cider in ciders), scale=1),
        "words": summed(pictures, ((len(text.split()), 1) for text in texts), scale=1),
    }
    checked = evaluation.facts(pictures, texts)
    return tallies | ({"facts": summed(pictures, checked)} if checked else {})


def name_tallies(pictures: list[Record], systems: list[list[str]], tagger: Tagger) -> list[Tallies]:
    true = evaluation.true_entities(tagger, [picture["references"] for picture in pictures])

    def within_articles(score: Any, values: list[Any]) -> list[Tally]:
        return [(100 * a, n) for a, n in map(score, evaluation.by_article(pictures, values))]

    return [
        {
            "ne_precision": summed(pictures, map(metrics.found, ours, true)),
            "ne_recall": summed(pictures, map(metrics.found, true, ours)),
            "agreement": within_articles(metrics.agreement, ours),
            "repeats": within_articles(metrics.repeats, texts),
        }
        for texts in systems
        for ours in [evaluation.entities(tagger, texts)]
    ]


def judge_tallies(
    pictures: list[Record], systems: list[list[str]], origin: Scores, args: argparse.Namespace
) -> tuple[list[Tallies], list[str]]:
    """With notes on what the judges are worth. They read the pictures, and so need the corpus."""
    judges = load_judges(args.judges, choose_device(args.device))
    corpus = Corpus(args.data or Path(origin.get("data", judges[0].setup.data)))
    names = (args.split or origin.get("split", "test")).split("+")
    splits = [select(corpus, name, judges[0].reader.inputs.pictures) for name in names]
    examples = {example.id: example for split in splits for example in split}
    truths = {name: example.references("caption") for name, example in examples.items()}
    if any(picture["references"] != truths.get(picture["id"]) for picture in pictures):
        raise UserError(f"{corpus.folder} lacks these captions; give --data, or leave out --judges")
    articles = evaluation.by_article(pictures, [examples[p["id"]] for p in pictures])
    tallies: list[Tallies] = [
        {j.key: [(s or 0, int(s is not None)) for s in j.scores(articles, texts)] for j in judges}
        for texts in systems
    ]
    worth = {judge.key: judge.examine(splits[-1]) for judge in judges}
    judged = sum(len(article) > 1 for article in splits[-1].articles())
    return tallies, coherence_notes({"judges": worth, "judged_articles": judged})


def against_first(rows: list[tuple[str, Scores]]) -> list[Scores]:
    """Each row's name and scores; and after the first, its gains, with their 95% intervals."""

    def gain(ours: list[Tally], theirs: list[Tally]) -> Scores | None:
        found = paired_interval(ours, theirs)
        return {"gain": found[0], "interval": list(found[1:]) or None} if found else None

    first, table = rows[0][1]["tallies"], list[Scores]()
    for name, scores in rows:
        gains = {key: gain(own, first[key]) for key, own in scores["tallies"].items() if table}
        table.append(
            {"name": name} | {k: scores[k] for k in NAMES if k in scores} | {"gains": gains}
        )
    return table


def score_columns(rows: list[Scores]) -> list[list[str]]:
    hidden = ("bleu1", "bleu2", "bleu3") if "ne_recall" in rows[0] else ("rouge",)  # as the papers
    keys = [key for key in NAMES if key not in hidden and any(r.get(key) is not None for r in rows)]
    return [[NAMES[k], *("-" if r[k] is None else f"{r[k]:.1f}" for r in rows)] for k in keys]


def gain_columns(rows: list[Scores]) -> list[list[str]]:
    def cell(gain: Scores | None) -> str:
        ends = (
            " ({:+z.1f}, {:+z.1f})".format(*gain["interval"]) if gain and gain["interval"] else ""
        )
        return f"{gain['gain']:+z.1f}{ends}" if gain else "-"

    keys = [key for key in GAINS if any(row["gains"].get(key) for row in rows)]
    return [[f"Δ {NAMES[k]}", *(cell(row["gains"].get(k)) for row in rows)] for k in keys]


def markdown(rows: list[Scores], columns: list[list[str]]) -> str:
    """A table that also reads well in a terminal."""
    names = ["", *(printable(row["name"]).replace("|", r"\|") for row in rows)]
    padded = [[name.ljust(max(3, *map(len, names))) for name in names]]
    padded += [[cell.rjust(max(map(len, column))) for cell in column] for column in columns]
    rule = ["-" * (len(column[0]) - 1) + ("-:"[n > 0]) for n, column in enumerate(padded)]
    header, *body = zip(*padded)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, rule, *body))


def laid_out(rows: list[Scores]) -> list[str]:
    """The table of the scores, and that of the gains."""
    parts = (rows, score_columns(rows)), (rows[1:], gain_columns(rows[1:]))
    return [markdown(*part) for part in parts if part[0]]


def described(facts: Scores) -> list[str]:
    """The paragraphs that a table must be read with."""
    kind = " (synthetic)" * facts.get("synthetic", False)
    corpus = f"{facts['data']}{kind}, {facts['split']} split; " if "data" in facts else ""
    tagger = f"; entities by {Path(facts['tagger']).name}" if "tagger" in facts else ""
    scored = "{images:,} images in {articles:,} articles; {protocol} protocol".format(**facts)
    meaning = (
        "A Δ is the gain over the first row of the scores, with its 95% paired bootstrap interval\n"
        "over articles. It leaves out how much a run of another seed would differ."
    )
    return [f"{corpus}{scored}{tagger}.", *facts["notes"], meaning]


def main(argv: list[str] | None = None) -> None:
    args = make_parser().parse_args(argv)
    check_writable(args.out)
    facts, scores = measure(args.items, args)
    rows = against_first([(item, scores[item]) for item in args.items])
    heading, *notes = described(facts)
    page = "\n\n".join([heading, *laid_out(rows), *notes]) + "\n"
    print(json.dumps(facts | {"rows": rows}) if args.json else page.rstrip())

    files = (args.out / f"compare-{n}.md" for n in count(1))
    file = next(f for f in files if not f.exists() or f.read_bytes() == page.encode())
    args.out.mkdir(parents=True, exist_ok=True)
    file.write_bytes(page.encode())
    notice(f"Wrote {file}.")


if __name__ == "__main__":
    run_command(main)
