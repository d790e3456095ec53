"""The blind ranking of ConCaps §7.2: `make` a page for the raters, then `score` their answers."""

import argparse
import hashlib
import json
from pathlib import Path
from random import Random
from typing import Any

from experiments.ranking_scores import ASPECTS, read_answers, read_key, scores, table
from pipeline.flags import add_device
from sources.toy import is_toy
from support import manifest
from support.console import Parser, UserError, at_least, notice, run_command
from support.corpus import SPLITS, Corpus

PICTURES = 3
LETTERS = "ABCDEFGHI"  # a rank is one key on the keyboard


def make_parser() -> Parser:
    parser = Parser(prog="python -m experiments.ranking", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    make = commands.add_parser("make", help="write the page, and beside it the key")
    add = make.add_argument
    add("runs", type=Path, nargs="+", metavar="RUN", help="two trained runs or more")
    add("--articles", type=at_least(1), default=30, metavar="N", help="default: 30")
    add("--out", type=Path, default=Path("ranking.html"), metavar="FILE.html")
    add("--data", type=Path, metavar="DIR", help="default: the runs' own corpus")
    add("--split", choices=SPLITS, default="test", help="default: test")
    add("--seed", type=at_least(0), default=0, metavar="N", help="of the articles and the orders")
    add_device(make)
    add = commands.add_parser("score", help="print the paper's Table 7").add_argument
    add("key", type=Path, metavar="KEY", help="FILE.key.json")
    add("answers", type=Path, nargs="+", metavar="ANSWERS", help="the file of each rater")
    add("--json", action="store_true", help="print one JSON value and nothing else")
    return parser


def make(args: argparse.Namespace) -> None:
    from pipeline.examples import select
    from pipeline.runs import Run
    from pipeline.trained import load_captioner
    from report.page import render
    from support.device import choose_device
    from support.writing import check_writable, write_whole

    key_file = args.out.parent / f"{args.out.stem}.key.json"
    check_writable(args.out.parent)
    for file in (args.out, key_file):
        if file.exists():  # answers that were given on an old page need the old key
            raise UserError(f"{file} exists; choose another --out")
    runs = [Run.find(folder, holding="best.pt") for folder in args.runs]
    secret = secret_of([run.folder for run in runs])
    corpus = Corpus(args.data or common_corpus([run.settings()[1] for run in runs]))

    # Each system captions the whole articles, as it does when it is scored.
    device, articles, captions = choose_device(args.device), list[Any](), []
    for run in runs:
        captioner = load_captioner(run, device)
        articles = articles or drawn(select(corpus, args.split, captioner.inputs.pictures), args)
        texts = (record["generated"] for record in captioner.write(articles))
        captions.append([[next(texts) for _ in article][:PICTURES] for article in articles])
    if alike := sum(len(set(map(tuple, sets))) < len(runs) for sets in zip(*captions)):
        notice(
            f"In {alike} of the {len(articles)} articles, two runs wrote the very same captions."
        )

    rng = Random(f"orders {args.seed} {secret}")
    orders = [rng.sample(range(len(runs)), len(runs)) for _ in articles]
    shown = [
        view(article[:PICTURES]) | {"sets": dict(zip(LETTERS, (sets[i] for i in order)))}
        for article, order, *sets in zip(articles, orders, *captions)
    ]
    page = hashlib.sha256(json.dumps([shown, rng.random()]).encode()).hexdigest()[:16]
    facts = {"page": page, "synthetic": is_toy(corpus)}
    key = facts | {"data": str(corpus.folder), "split": args.split, "seed": args.seed}
    key["systems"] = [str(run.folder) for run in runs]
    key["articles"] = [
        {"id": a[0].article.id, "order": order} for a, order in zip(articles, orders)
    ]
    html = render("ranking.html", articles=shown, aspects=ASPECTS, **facts)
    args.out.parent.mkdir(parents=True, exist_ok=True)
    write_whole(key_file, lambda file: file.write(json.dumps(key, indent=1).encode()))
    write_whole(args.out, lambda file: file.write(html.encode(errors="replace")))
    print(f"Give {args.out} to the raters, and keep {key_file} from them.")


def secret_of(folders: list[Path]) -> list[str]:
    """The hashes of the weights. They join the seed, which a rater could guess."""
    if not 2 <= len(folders) <= len(LETTERS):
        raise UserError(f"there are {len(folders)} run(s) to rank; give 2 to {len(LETTERS)}")
    seen: dict[str, Path] = {}
    for folder in folders:
        digest = manifest.digest(folder / "best.pt")
        if digest in seen:
            raise UserError(f"{seen[digest]} and {folder} are the same run; leave one of them out")
        seen[digest] = folder
    return list(seen)


def common_corpus(stored: list[dict[str, Any]]) -> Path:
    if len({settings["fingerprint"] for settings in stored}) > 1:
        raise UserError("the runs were trained on different corpora; choose one with --data")
    return Path(stored[0]["data"])


def drawn(split: Any, args: argparse.Namespace) -> list[Any]:
    """Random articles, of those that have enough pictures."""
    groups = [group for group in split.distinct.groups if len(group.positions) >= PICTURES]
    if len(groups) < args.articles:
        cause = f"{len(groups)} {args.split} article(s) have {PICTURES} pictures"
        if not groups:
            raise UserError(f"{cause}; choose another --split or --data")
        notice(f"Warning: only {cause}, so the page has no more.")
    chosen = Random(f"articles {args.seed}").sample(groups, min(args.articles, len(groups)))
    return list(map(split.load, chosen))


def view(examples: list[Any]) -> dict[str, Any]:
    """What a rater sees of an article, which is the same for every system."""
    from report.page import Item, excerpt, picture_view

    items = [Item(n, example, {"generated": ""}) for n, example in enumerate(examples, 1)]
    pictures = [picture_view(item, None) for item in items]
    return {"title": examples[0].article.title, "blocks": [*excerpt(items)], "pictures": pictures}


def main(argv: list[str] | None = None) -> None:
    args = make_parser().parse_args(argv)
    if args.command == "make":
        make(args)
        return
    key = read_key(args.key)
    result = scores(key, read_answers(args.answers, key))
    print(json.dumps(result) if args.json else table(result))


if __name__ == "__main__":
    run_command(main)
