"""Rerun the papers' comparisons on a corpus, and write them as tables. Run it again to resume."""

import shlex
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from support.systems import SYSTEMS

from config import flag
from experiments.rows import (
    RUNS,
    System,
    Table,
    concaps_systems,
    concaps_tables,
    mssrd_systems,
    mssrd_tables,
)
from pipeline.flags import STAGE_0, add_device, add_flags, flags, given
from report.results import COLUMNS
from sources.toy import is_toy
from sources.toy_shop import default_corpus, is_shop
from support.console import Parser, UserError, at_least, run_command
from support.corpus import Corpus

NAMES = COLUMNS | {"repeats": "Repeats", "words": "Words", "spread": "Spread"}
JUDGE_COLUMNS = ("accuracy", "references", "fakes", "mixed")
OWN_SETTINGS = {
    "lambdas",
    "fakes",
    "stages",
    "fusion",
    "seed",
    "draft",
    *STAGE_0,
}  # rows differ in these


def make_parser() -> Parser:
    parser = Parser(description=__doc__)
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
    parser.add_argument("--out", type=Path, default=Path("docs/tables"), metavar="DIR")
    parser.add_argument("--jobs", type=at_least(1), default=1, metavar="N", help="runs at a time")
    add_device(parser)
    add_flags(parser)
    return parser


def markdown(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] + ["--:"] * (len(header) - 1), *rows]
    return "\n".join("| " + " | ".join(cells) + " |" for cells in lines)


def figure(values: list[float | None]) -> str:
    known = [value for value in values if value is not None]
    return f"{fmean(known):.1f}" if len(known) == len(values) else "-"


def render(table: Table, outcomes: dict[System, dict[str, Any]]) -> str:
    from pipeline.bootstrap import paired_interval

    def pooled(system: System, key: str) -> list[tuple[float, int]]:
        """Each article's tally, summed over the seeds."""
        articles = zip(
            *(outcomes[each]["tallies"][key] for each in system.each_seed()), strict=True
        )
        return [(sum(a for a, _ in seeds), sum(n for _, n in seeds)) for seeds in articles]

    def score(system: System, key: str) -> str:
        seeds = [outcomes[each] for each in system.each_seed()]
        if key in seeds[0]["tallies"]:
            total, count = map(sum, zip(*pooled(system, key)))
            if count:
                return figure([total / count])
        return figure([outcome[key] for outcome in seeds])

    def gain(system: System, base: System | None, key: str) -> str:
        interval = base and paired_interval(pooled(system, key), pooled(base, key))
        return "{:+.1f} ({:+.1f}, {:+.1f})".format(*interval) if interval else ""

    header = ["", *(NAMES[key] for key in table.columns), *(f"Δ {NAMES[k]}" for k in table.gains)]
    rows = [
        [label]
        + [score(system, key) for key in table.columns]
        + [gain(system, base, key) for key in table.gains]
        for label, system, base in table.rows
    ]
    return f"## {table.title}\n\n{table.about}\n\n{markdown(header, rows)}"


def render_judges(judges: dict[str, dict[str, Any]], outcome: dict[str, Any]) -> str:
    articles = sum(count for _, count in outcome["tallies"]["horicoh1"])
    rows = [[NAMES[k], *(figure([j[name]]) for name in JUDGE_COLUMNS)] for k, j in judges.items()]
    return (
        "## The judges (after ConCaps Table 9)\n\nBalanced accuracy, then the score of the "
        "references, of their fakes, and of the references mixed across articles. "
        f"{articles:,} articles have two pictures or more, and count.\n\n"
        + markdown(["", *map(str.capitalize, JUDGE_COLUMNS)], rows)
    )


def render_readings(systems: list[System]) -> list[str]:
    from baselines import readings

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
        compared = concaps_systems(config, own if own > config.steps else 0)
        others = concaps_tables(full, config, selection == "parts")
    else:
        facts = is_shop(experiment.corpus[0].id)
        compared, others = mssrd_systems(config, facts), mssrd_tables(full, config, facts)
    return compared if selection == "systems" else compared * full + others


def already_trained(table: Table, experiment: Any) -> Table:
    """Without the rows that would need training, which its text then names."""

    def ready(system: System | None) -> bool:
        seeds = system.each_seed() if system else []
        return all(experiment.finished(each) for each in seeds if each.source in RUNS)

    kept = [row for row in table.rows if ready(row[1]) and ready(row[2])]
    left = "; ".join(row[0] for row in table.rows if row not in kept)
    return replace(table, rows=kept, about=table.about + f" Not trained: {left}." * bool(left))


def models_for(corpus: Corpus) -> list[str]:
    """The papers whose texts the corpus has."""
    fields = {"concaps": "caption", "mssrd": "description"}
    return [m for m, f in fields.items() if any(getattr(p, f) for a in corpus for p in a.pictures)]


def main(argv: list[str] | None = None) -> None:
    args = make_parser().parse_args(argv)
    settings = {"preset": "small"} | given(args)
    if taken := sorted(OWN_SETTINGS & settings.keys()):
        raise UserError(f"the tables set {flag(taken[0])} themselves; leave it out")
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
    from support.device import choose_device

    full = args.rows == "all"
    for model, corpus in models.items():
        name = f"{corpus.folder.resolve().name}-{settings['preset']}"
        folder = args.runs or Path("runs/tables") / name
        judged = full and model == "concaps"
        device = choose_device(args.device)
        experiment = Experiment(model, corpus, args.split, folder, settings, device, judged)
        tables = tables_for(experiment, args.rows)
        if args.no_training:
            needed = experiment.runs([System(model)])
            if lacking := [each.run for each in needed if not experiment.finished(each)]:
                raise UserError(
                    f"the tables rest on {folder / lacking[0]}, which is not trained; "
                    "leave out --no-training"
                )
            tables = [already_trained(table, experiment) for table in tables]
        named = (system for table in tables for _, system, _ in table.rows)
        seeds = (each for system in (*named, System(model)) for each in system.each_seed())
        systems = list(dict.fromkeys(seeds))
        with ThreadPoolExecutor(args.jobs) as pool:
            try:
                list(pool.map(experiment.train, experiment.runs(systems)))
            finally:
                pool.shutdown(cancel_futures=True)
        outcomes = experiment.outcomes(systems)

        one = outcomes[System(model)]
        words = ["--rows", args.rows, *["--no-training"] * args.no_training, *flags(settings)]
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
            *([render_judges(experiment.examined_judges(), one)] if judged else []),
            *render_readings(systems),
        ]
        ending = f"-{args.rows}" * (not full) + f"-{args.split}".replace("+", "-") * (
            args.split != "test"
        )
        page = args.out / f"{model}-{name}{ending}.md"
        page.parent.mkdir(parents=True, exist_ok=True)
        page.write_text("\n\n".join(parts) + "\n", encoding="utf-8")
        print(f"Wrote {page}.")


if __name__ == "__main__":
    run_command(main)
