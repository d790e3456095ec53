"""Train, decode and score the systems of an experiment. What is done is not done again."""

import json
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable
from dataclasses import asdict, replace
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from statistics import fmean, pstdev
from typing import Any

import torch

import metrics
from baselines.presets import SYSTEMS, phases
from config import Config, preset, takers
from experiments.rows import BASELINE, DECODINGS, JUDGES, RUNS, System
from pipeline import evaluation
from pipeline.evaluation import by_article, entities
from pipeline.examples import Record, Split, protocol_of, select, target_of
from pipeline.features import PictureFeatures
from pipeline.flags import flags
from pipeline.judges import Judge, load_judges
from pipeline.runs import Run
from pipeline.targets import tagger_for
from pipeline.trained import decoding, load_captioner
from support import rooms
from support.cache import Cache, key
from support.console import UserError, flag, notice
from support.corpus import Corpus
from support.writing import write_whole

TRAIN = Path(__file__).resolve().parents[1] / "train.py"
SCORES_VERSION = 3  # raise it when a column is added, so that kept scores are made again

Outcome = dict[str, Any]  # a result's scores, and under "tallies" each article's part in them


class Experiment:
    """The runs of one paper on one corpus, in `folder`. `settings` apply to them all."""

    def __init__(
        self,
        model: str,
        corpus: Corpus,
        split: str,
        folder: Path,
        settings: dict[str, Any],
        device: torch.device,
        judged: bool,
    ) -> None:
        self.model, self.corpus, self.split, self.folder = model, corpus, split, folder
        self.settings, self.device, self.judged = settings, device, judged
        self.config = self.config_of(System(model))

    def settings_of(self, system: System) -> dict[str, Any]:
        own = RUNS[system.source]
        model = own.get("model", "concaps")
        settings = {k: v for k, v in self.settings.items() if model in takers(k)} | own
        if system.source in SYSTEMS:  # it gets as many steps and pictures as the paper's model
            total = self.config.steps + self.config.scst_steps
            settings |= {"batch": self.config.batch} | phases(model, total)
        return settings | {"seed": system.seed}

    def config_of(self, system: System) -> Config:
        return preset(**self.settings_of(system))

    def runs(self, systems: Iterable[System]) -> list[System]:
        wanted = [*systems, *(System(judge) for judge in JUDGES if self.judged)]
        return list({s.run: s for s in wanted if s.source in RUNS}.values())

    def finished(self, system: System) -> bool:
        """Whether its run is there, and trained to the end. One with other settings is an error."""
        run, config = Run(self.folder / system.run), self.config_of(system)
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

    def train(self, system: System) -> None:
        """In a process of its own, as a user would. A run that was stopped goes on."""
        if self.finished(system):
            return
        run = Run(self.folder / system.run)
        command = ["--data", str(self.corpus.folder), "--out", str(run.folder)]
        command += ["--device", self.device.type, *flags(self.settings_of(system))]
        command += ["--resume"] * (run.folder / "config.json").exists()
        if subprocess.run([sys.executable, TRAIN, *command], stdout=subprocess.DEVNULL).returncode:
            raise UserError(f"{run.folder} did not finish; run this again to go on with it")

    @cached_property
    def chosen(self) -> Split:
        pictures = PictureFeatures(self.config, self.device, Cache())
        parts = [select(self.corpus, split, pictures) for split in self.split.split("+")]
        return Split(
            self.corpus,
            [group for part in parts for group in part.groups],
            {place: texts for part in parts for place, texts in part.several.items()},
            frozenset(place for part in parts for place in part.further),
        )

    @cached_property
    def judges(self) -> list[Judge]:
        return load_judges([self.folder / name for name in JUDGES if self.judged], self.device)

    def file(self, name: str, *runs: str) -> tuple[Path, list[Any]]:
        """Where a result is kept, and a stamp that changes if any of those runs does."""
        files = [self.folder / run / "best.pt" for run in runs]
        dates = [file.stat().st_mtime_ns for file in files if file.exists()]
        pictures = key(self.corpus.fingerprint, self.chosen.distinct.groups).hex()
        return self.folder / f"scores-{self.split}" / f"{name}.json", [pictures, *dates]

    def scores_file(self, name: str, *runs: str) -> tuple[Path, list[Any]]:
        """Scores also depend on the judges, the tagger, and whether there is Java."""
        file, stamp = self.file(name, *runs, *(JUDGES if self.judged else ()))
        tagger = self.tagger.name if self.model == "concaps" else ""
        return file, [*stamp, tagger, bool(shutil.which("java")), SCORES_VERSION]

    def records(self, system: System) -> list[Record]:
        """Plain beam search and the earlier stages come from the run's one decoding."""
        whole = replace(system, stage=-1, decode=system.decode.replace("beam", ""))
        file, stamp = self.file(f"captions-{whole.name}", *whole.reads)
        records = remembered(file, stamp, lambda: self.decode(whole))
        if system.stage >= 0:
            return [record | {"generated": record["stages"][system.stage]} for record in records]
        field = "beam" if system.decode == "beam" else "generated"
        return [record | {"generated": record[field]} for record in records]

    def decode(self, system: System) -> list[Record]:
        if system.matched:
            return self.matched(system)
        articles, target = self.chosen.articles(), target_of(self.config)
        return evaluation.caption_articles(self.writer(system), articles, target, system.shuffle)

    def writer(self, system: System) -> evaluation.Write:
        if system.source == "references":
            return lambda articles: [{"generated": e.picture.caption} for e in chain(*articles)]
        if system.source not in RUNS:
            return rooms.find("baseline", f"--baseline {system.source}")(self.config, self.device)
        settings = DECODINGS.get(system.decode, {})
        captioner = load_captioner(Run(self.folder / system.run), self.device, **settings)
        way = decoding(captioner, None if settings else system.decode or None)
        return partial(captioner.write, decode=way)

    def matched(self, system: System) -> list[Record]:
        """The last stage again, from the same drafts: endless, and cut where the baseline ends."""
        free, endless = self.records(replace(system, matched=False)), self.config.max_tokens
        run, examples = Run(self.folder / system.run), list(self.chosen.distinct)
        captioner = load_captioner(run, self.device, stages=1, min_tokens=endless)
        texts = captioner.stages(examples, [record["stages"][-2] for record in free])[-1]
        lengths = (len(record["generated"].split()) for record in self.records(System(BASELINE)))
        cut = (
            [" ".join(stage.split()[:length]) for stage in (*record["stages"][:-1], text)]
            for record, text, length in zip(free, texts, lengths, strict=True)
        )
        return [r | {"generated": stages[-1], "stages": stages} for r, stages in zip(free, cut)]

    def outcomes(self, systems: list[System]) -> dict[System, Outcome]:
        """Those that are new are scored together, since METEOR is slow to start."""
        files = {system: self.scores_file(system.name, *system.reads) for system in systems}
        new = {s: self.records(s) for s in systems if recalled(*files[s]) is None}
        if new:
            notice(f"Scoring {len(new)} system(s).")
            references = [record["references"] for record in next(iter(new.values()))]
            captions = [[record["generated"] for record in each] for each in new.values()]
            scores = metrics.score_systems(captions, references, protocol_of(self.config))
            for (system, records), result in zip(new.items(), scores):
                keep(*files[system], self.measured(records, result))
        return {system: recalled(*files[system]) for system in systems}

    def measured(self, records: list[Record], result: Outcome) -> Outcome:
        captions = [record["generated"] for record in records]
        references = [record["references"] for record in records]
        ciders = metrics.image_ciders(captions, references, result["protocol"])
        tallies: dict[str, list[metrics.Tally]] = {
            "cider": [(sum(each), len(each)) for each in by_article(records, ciders)]
        }
        if self.model == "concaps":
            ours = entities(self.tagger, captions)
            true = evaluation.true_entities(self.tagger, references)
            right = by_article(records, list(map(metrics.found, ours, true)))
            agreed = map(metrics.agreement, by_article(records, ours))
            tallies["ne_precision"] = [
                (100 * sum(a for a, _ in r), sum(n for _, n in r)) for r in right
            ]
            tallies["agreement"] = [(100 * hits, count) for hits, count in agreed]
            repeated = map(metrics.repeats, by_article(records, captions))
            tallies["repeats"] = [(100 * hits, count) for hits, count in repeated]
            result |= metrics.entity_scores(ours, true) | {"tagger": self.tagger.name}
        if checked := evaluation.facts(records, captions):
            tallies["facts"] = [(100 * right, count) for right, count in checked]
        for judge in self.judges:
            scores = judge.scores(self.chosen.articles(), captions)
            tallies[judge.key] = [(0, 0) if score is None else (score, 1) for score in scores]
        for name, parts in tallies.items():
            share = metrics.percentage(parts)
            result[name] = None if share is None else share / 100
        lengths = [len(caption.split()) for caption in captions]
        return result | {"words": fmean(lengths), "spread": pstdev(lengths), "tallies": tallies}

    @cached_property
    def tagger(self) -> Any:
        return tagger_for(self.config)

    def examined_judges(self) -> dict[str, dict[str, Any]]:
        def examine() -> dict[str, dict[str, Any]]:
            return {judge.key: judge.examine(self.chosen) for judge in self.judges}

        return remembered(*self.scores_file("judges"), examine)


def remembered(file: Path, stamp: list[Any], compute: Callable[[], Any]) -> Any:
    if recalled(file, stamp) is None:
        keep(file, stamp, compute())
    return recalled(file, stamp)


def recalled(file: Path, stamp: list[Any]) -> Any:
    stored = json.loads(file.read_bytes()) if file.exists() else {}
    return stored["value"] if stored.get("stamp") == stamp else None


def keep(file: Path, stamp: list[Any], value: Any) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    text = json.dumps({"stamp": stamp, "value": value})
    write_whole(file, lambda opened: opened.write(text.encode()))
