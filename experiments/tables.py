"""Train the runs of rows.py on a corpus, and hand them to compare.py. Run it again to resume."""

import argparse
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from baselines import readings
from baselines.presets import SYSTEMS, phases
from config import Config, preset, takers
from experiments.rows import JUDGES, RUNS, Table, concaps_tables, mssrd_tables
from pipeline.flags import STAGE_0, add_device, add_flags, flags, given
from sources.toy_shop import default_corpus, is_shop, weakened
from support.console import Parser, UserError, at_least, before_torch, flag, run_command
from support.corpus import Corpus
from support.writing import check_writable

TABLES = Path("runs/tables")
TRAIN = Path(__file__).resolve().parents[1] / "train.py"
PAPERS = {"concaps": ("ConCaps", "caption"), "mssrd": ("MSSRD", "description")}
OWN_SETTINGS = {"lambdas", "fakes", "stages", "fusion", "seed", "draft", *STAGE_0}  # of the rows


def make_parser() -> Parser:
    parser = Parser(prog="python -m experiments.tables", description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, metavar="DIR", help="default: the toy corpora")
    kinds = "main: the least; systems: only those that each paper compares with"
    add("--rows", choices=("all", "main", "systems"), default="all", help=kinds)
    add("--no-training", action="store_true", help="leave out the rows of unfinished runs")
    add("--split", choices=("val", "test", "val+test"), default="test")
    add("--runs", type=Path, metavar="DIR", help="default: runs/tables/DATA-PRESET")
    add("--out", type=Path, default=TABLES, metavar="DIR", help="for the pages")
    add("--jobs", type=at_least(1), default=1, metavar="N", help="runs at a time")
    add_device(parser)
    add_flags(parser)
    return parser


if __name__ == "__main__":
    before_torch(make_parser())

# ruff: noqa: E402
from experiments import compare
from pipeline.opening import check_device
from pipeline.runs import Run
from support.device import choose_device


@dataclass(frozen=True)
class Experiment:
    """The runs of one paper on one corpus, in `folder`. `settings` apply to them all."""

    model: str
    corpus: Corpus
    folder: Path
    settings: dict[str, Any]
    device: str

    def settings_of(self, run: str) -> dict[str, Any]:
        model = RUNS[run].get("model", "concaps")
        settings = {k: v for k, v in self.settings.items() if model in takers(k)} | RUNS[run]
        if run in SYSTEMS:  # it gets as many steps and pictures as the paper's model
            ours = self.config_of(self.model)
            settings |= {"batch": ours.batch} | phases(model, ours.steps + ours.scst_steps)
        return weakened(settings, self.corpus)

    def config_of(self, run: str) -> Config:
        return preset(**self.settings_of(run))

    def finished(self, name: str) -> bool:
        """Whether a run is there, and trained to the end. One with other settings is an error."""
        run, config = Run(self.folder / name), self.config_of(name)
        if not (run.folder / "config.json").exists():
            return False
        was, stored = run.settings()
        changed = [flag(k) for k, v in asdict(config).items() if v != getattr(was, k)]
        if changed or stored["fingerprint"] != self.corpus.fingerprint:
            raise UserError(
                f"{run.folder} was trained with another {', '.join(changed) or 'corpus'}; "
                "delete it, or choose another --runs"
            )
        return run.finished(config.steps + config.scst_steps)

    def train(self, run: str) -> None:
        """In a process of its own, as a user would. A run that was stopped goes on."""
        out = self.folder / run
        command = flags({"data": self.corpus.folder, "out": out, "device": self.device})
        command += flags(self.settings_of(run)) + ["--resume"] * (out / "config.json").exists()
        if subprocess.run([sys.executable, TRAIN, *command], stdout=subprocess.DEVNULL).returncode:
            raise UserError(f"{out} did not finish; run this again to go on with it")

    def tables(self) -> list[Table]:
        config = self.config_of(self.model)
        if self.model == "mssrd":
            return mssrd_tables(config, is_shop(self.corpus[0].id))
        return concaps_tables(config, self.config_of("tough-to-beat-longer").steps > config.steps)


def run_of(item: str) -> str:
    return re.split("[: ]", item)[0]


def page(experiment: Experiment, args: argparse.Namespace) -> str:
    # Train what is lacking.
    model, folder = experiment.model, experiment.folder
    tables = [table for table in experiment.tables() if args.rows in table.within]
    items = [item for table in tables for item in table.rows.values()]
    judges = JUDGES if (model, args.rows) == ("concaps", "all") else ()
    runs = dict.fromkeys([*map(run_of, items), *judges])
    lacking = [run for run in runs if not experiment.finished(run)]
    if not args.no_training:
        with ThreadPoolExecutor(args.jobs) as pool:
            list(pool.map(experiment.train, lacking))  # a failure cancels those that wait
        lacking = []
    if needed := [run for run in (model, *judges) if run in lacking]:
        raise UserError(f"{folder / needed[0]} is not trained; leave out --no-training")

    # Score all the rows together.
    items = [item for item in items if run_of(item) not in lacking]
    shared = {"data": experiment.corpus.folder, "split": args.split, "device": experiment.device}
    shared |= {"meteor": True, "judges": [folder / judge for judge in judges] or None}
    options = compare.make_parser().parse_keywords(shared, [f"{folder}/{i}" for i in items])
    facts, scores = compare.measure(options.items, options)

    # Lay them out.
    words = ["--rows", args.rows, *["--no-training"] * args.no_training]
    made = f"Written by `make tables`, with `{shlex.join(words + flags(experiment.settings))}`."
    parts = [f"# {PAPERS[model][0]}", f"{made} Seed 0, unless said.", *compare.described(facts)]
    for title, rows, _, about in tables:
        kept = [(label, scores[f"{folder}/{i}"]) for label, i in rows.items() if i in items]
        left = "; ".join(label for label, item in rows.items() if item not in items)
        parts += [f"## {title}", about, f"Not trained: {left}." * bool(left)]
        parts += compare.laid_out(compare.against_first(kept)) if kept else []
    if read := [run for run in runs if run in SYSTEMS and run not in lacking and readings(run)]:
        parts += [
            "## Our reading of the compared systems",
            "The systems are rebuilt here, and none was checked against its published scores. "
            '"After" marks those whose equations we could not check either.',
            "\n".join(f"- **{SYSTEMS[run].title}.** {' '.join(readings(run))}" for run in read),
        ]
    return "\n\n".join(filter(None, parts)) + "\n"


def main(argv: list[str] | None = None) -> None:
    args = make_parser().parse_args(argv)
    settings = {"preset": "small"} | given(args)
    if taken := sorted(OWN_SETTINGS & settings.keys()):
        raise UserError(f"the tables set {flag(taken[0])} themselves; leave it out")
    check_writable(args.out)
    only, device = settings.pop("model", None), choose_device(args.device)
    corpora = {m: Corpus(args.data or default_corpus(m)) for m in PAPERS if only in (None, m)}
    corpora = {
        model: corpus
        for model, corpus in corpora.items()
        if any(getattr(p, PAPERS[model][1]) for article in corpus for p in article.pictures)
    }
    if not corpora:
        raise UserError(
            f"{args.data or 'the toy corpus'} has no texts for {only or 'either paper'}; the "
            "tables are for --model concaps, which learns captions, and mssrd, which learns "
            "descriptions"
        )
    for model, corpus in corpora.items():
        name = f"{corpus.folder.resolve().name}-{settings['preset']}"
        experiment = Experiment(model, corpus, args.runs or TABLES / name, settings, device.type)
        check_device(experiment.config_of(model), device, args.device)
        text = page(experiment, args)
        unusual = [word for word in (args.rows, args.split) if word not in ("all", "test")]
        file = args.out / ("-".join([model, name, *unusual]).replace("val+", "val-") + ".md")
        args.out.mkdir(parents=True, exist_ok=True)
        file.write_text(text, encoding="utf-8")
        print(f"Wrote {file}.")


if __name__ == "__main__":
    run_command(main)
