"""Rerun the papers' comparisons on a corpus, and write them as tables. Run it again to resume."""

import argparse
import shlex
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from baselines import readings
from baselines.presets import SYSTEMS
from experiments import rows
from experiments.rows import RUNS, System, Table
from pipeline.flags import STAGE_0, add_device, add_flags, flags, given
from report.results import COLUMNS
from sources.toy import is_toy
from sources.toy_shop import default_corpus, is_shop
from support.console import Parser, UserError, at_least, flag, run_command
from support.corpus import Corpus
from support.writing import check_writable

TABLES = Path("runs/tables")
NAMES = COLUMNS | {"repeats": "Repeats", "words": "Words", "spread": "Spread"}
JUDGE_COLUMNS = ("accuracy", "references", "fakes", "mixed")
OWN_SETTINGS = {"lambdas", "fakes", "stages", "fusion", "seed", "draft", *STAGE_0}  # of the rows


def make_parser() -> Parser:
    parser = Parser(prog="python -m experiments.tables", description=__doc__)
    parser.add_argument("--data", type=Path, metavar="DIR", help="default: the toy corpora")
    parser.add_argument(
        "--rows",
        choices=("all", "main", "parts", "systems"),
        default="all",
        help="main: the least; parts: also a run without each part of warm; systems: only the "
        "table of the systems that each paper compares with",
    )
    parser.add_argument(
        "--no-training", action="store_true", help="leave out the rows whose runs are not finished"
    )
    parser.add_argument("--split", choices=("val", "test", "val+test"), default="test")
    parser.add_argument("--runs", type=Path, metavar="DIR", help="default: runs/tables/DATA-PRESET")
    parser.add_argument("--out", type=Path, default=TABLES, metavar="DIR", help="for the pages")
    parser.add_argument("--jobs", type=at_least(1), default=1, metavar="N", help="runs at a time")
    add_device(parser)
    add_flags(parser)
    return parser


def markdown(header: list[str], body: list[list[str]]) -> str:
    lines = [header, ["---"] + ["--:"] * (len(header) - 1), *body]
    return "\n".join("| " + " | ".join(cells) + " |" for cells in lines)


def figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.1f}"


def render(table: Table, outcomes: dict[System, dict[str, Any]]) -> str:
    from pipeline.bootstrap import paired_interval

    def gain(system: System, base: System | None, key: str) -> str:
        interval = base and paired_interval(*(outcomes[s]["tallies"][key] for s in (system, base)))
        return "{:+.1f} ({:+.1f}, {:+.1f})".format(*interval) if interval else ""

    header = ["", *(NAMES[key] for key in table.columns), *(f"Δ {NAMES[k]}" for k in table.gains)]
    body = [
        [label]
        + [figure(outcomes[system][key]) for key in table.columns]
        + [gain(system, base, key) for key in table.gains]
        for label, system, base in table.rows
    ]
    return f"## {table.title}\n\n{table.about}\n\n{markdown(header, body)}"


def render_judges(judges: dict[str, dict[str, Any]], outcome: dict[str, Any]) -> str:
    articles = sum(count for _, count in outcome["tallies"]["horicoh1"])
    body = [[NAMES[k], *(figure(j[name]) for name in JUDGE_COLUMNS)] for k, j in judges.items()]
    return (
        "## The judges (after ConCaps Table 9)\n\nBalanced accuracy, then the score of the "
        "references, of their fakes, and of the references mixed across articles. "
        f"{articles:,} articles have two pictures or more, and count.\n\n"
        + markdown(["", *map(str.capitalize, JUDGE_COLUMNS)], body)
    )


def render_readings(systems: list[System]) -> list[str]:
    models = [system.source for system in systems if system.source in SYSTEMS]
    items = [f"- **{SYSTEMS[m].title}.** {' '.join(readings(m))}" for m in models if readings(m)]
    about = (
        "The systems are rebuilt here, and none was checked against its published scores. "
        '"After" marks those whose equations we could not check either.'
    )
    return ["## Our reading of the compared systems", about, "\n".join(items)] if items else []


def tables_for(experiment: Any, selection: str) -> list[Table]:
    config, full = experiment.config, selection == "all"
    if experiment.model == "concaps":
        own = experiment.config_of(System("show-attend-tell-longer")).steps
        compared = rows.concaps_systems(config, own if own > config.steps else 0)
        others = rows.concaps_tables() if full else rows.concaps_main(config)
        if rows.has_parts(config) and selection != "main":
            others.append(rows.parts_table())
    else:
        facts = is_shop(experiment.corpus[0].id)
        compared, others = rows.mssrd_systems(config, facts), rows.mssrd_tables(full, config, facts)
    return compared if selection == "systems" else compared * full + others


def already_trained(table: Table, experiment: Any) -> Table:
    """Without the rows that would need training, which its text then names."""

    def ready(system: System | None) -> bool:
        return not system or system.source not in RUNS or experiment.finished(system)

    kept = [row for row in table.rows if ready(row[1]) and ready(row[2])]
    left = "; ".join(row[0] for row in table.rows if row not in kept)
    return replace(table, rows=kept, about=table.about + f" Not trained: {left}." * bool(left))


def models_for(corpus: Corpus) -> list[str]:
    """The papers whose texts the corpus has."""
    fields = {"concaps": "caption", "mssrd": "description"}
    return [m for m, f in fields.items() if any(getattr(p, f) for a in corpus for p in a.pictures)]


def write_page(experiment: Any, args: argparse.Namespace, name: str) -> Path:
    """Train what is lacking, score it, and lay the tables out."""
    model, corpus, tables = experiment.model, experiment.corpus, tables_for(experiment, args.rows)
    if args.no_training:
        needed = experiment.runs([System(model)])
        if lacking := [each.run for each in needed if not experiment.finished(each)]:
            raise UserError(
                f"the tables rest on {experiment.folder / lacking[0]}, which is not trained; "
                "leave out --no-training"
            )
        tables = [already_trained(table, experiment) for table in tables]
    named = (system for table in tables for _, system, _ in table.rows)
    systems = list(dict.fromkeys([*named, System(model)]))
    with ThreadPoolExecutor(args.jobs) as pool:
        try:
            list(pool.map(experiment.train, experiment.runs(systems)))
        finally:
            pool.shutdown(cancel_futures=True)
    outcomes = experiment.outcomes(systems)

    one = outcomes[System(model)]
    words = ["--rows", args.rows, *["--no-training"] * args.no_training]
    words += flags(experiment.settings)
    tagger = f", entities by `{Path(one['tagger']).name}`" if "tagger" in one else ""
    parts = [
        f"# {'ConCaps' if model == 'concaps' else 'MSSRD'} on {corpus.folder.resolve().name}"
        + " (synthetic)" * is_toy(corpus),
        f"Written by `make tables`, with `{shlex.join(words)}`. {one['images']:,} images "
        f"of the {args.split} split, `{one['protocol']}` protocol{tagger}. Seed 0, unless "
        "said. A Δ is a gain, with its 95% paired bootstrap interval over articles; it "
        "leaves out how much another seed would differ.",
        *dict.fromkeys(note for outcome in outcomes.values() for note in outcome["notes"]),
        *(render(table, outcomes) for table in tables if table.rows),
        *([render_judges(experiment.examined_judges(), one)] if experiment.judged else []),
        *render_readings(systems),
    ]
    unusual = [word for word in (args.rows, args.split) if word not in ("all", "test")]
    page = args.out / ("-".join([model, name, *unusual]).replace("val+", "val-") + ".md")
    page.parent.mkdir(parents=True, exist_ok=True)
    page.write_text("\n\n".join(parts) + "\n", encoding="utf-8")
    return page


def main(argv: list[str] | None = None) -> None:
    args = make_parser().parse_args(argv)
    settings = {"preset": "small"} | given(args)
    if taken := sorted(OWN_SETTINGS & settings.keys()):
        raise UserError(f"the tables set {flag(taken[0])} themselves; leave it out")
    check_writable(args.out)
    only = settings.pop("model", None)
    if args.data:
        corpus = Corpus(args.data)
        models = {model: corpus for model in models_for(corpus) if only in (None, model)}
    else:
        models = {m: Corpus(default_corpus(m)) for m in ("concaps", "mssrd") if only in (None, m)}
    if not models:
        raise UserError(
            f"{args.data or 'the toy corpus'} has no texts for {only or 'either paper'}; the "
            "tables are for --model concaps, which learns captions, and mssrd, which learns "
            "descriptions"
        )

    from experiments.outcomes import Experiment
    from pipeline.opening import check_device
    from support.device import choose_device

    device = choose_device(args.device)
    for model, corpus in models.items():
        name = f"{corpus.folder.resolve().name}-{settings['preset']}"
        folder, judged = args.runs or TABLES / name, args.rows == "all" and model == "concaps"
        experiment = Experiment(model, corpus, args.split, folder, settings, device, judged)
        check_device(experiment.config, device, args.device)
        print(f"Wrote {write_page(experiment, args, name)}.")


if __name__ == "__main__":
    run_command(main)
