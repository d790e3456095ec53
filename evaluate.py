"""Score a run, a baseline or a file of captions. With no flags: the latest run's test split."""

import argparse
import json
from pathlib import Path
from typing import Any

from sources.toy import is_toy
from support.captions_file import read_captions
from support.console import Parser, UserError, at_least, notice, run_command
from support.corpus import SPLITS, Corpus
from support.entities import Tagger, load_tagger
from support.presets import PROTOCOL_OF, Config, add_decoding_flags, flag, given
from support.results import samples, table

Outcome = tuple[dict[str, Any], list[dict[str, Any]]]  # the scores, and the captions to show


def make_parser() -> Parser:
    parser = Parser(description=__doc__)
    parser.add_argument("--data", type=Path, metavar="DIR", help="default: the run's own corpus")
    parser.add_argument("--split", choices=SPLITS, help="default: test")
    parser.add_argument("--baseline", choices=("lead", "textrank"), help="in place of a run")
    parser.add_argument(
        "--captions", type=Path, metavar="FILE", help='lines of {"id", "generated", "references"}'
    )
    parser.add_argument("--protocol", choices=("news", "coco"), help="default: the run's paper's")
    parser.add_argument(
        "--shuffle", choices=("pictures", "texts"), help="a control: deal these to other examples"
    )
    parser.add_argument(
        "--judges", type=Path, nargs="+", metavar="RUN", help="runs that score coherence (§3.7)"
    )
    parser.add_argument("--ner", dest="tagger", metavar="NAME", help="spaCy pipeline or hub tagger")
    parser.add_argument("--show", type=at_least(0), default=3, metavar="N", help="sample articles")
    add_decoding_flags(parser)
    return parser


def refuse(args: argparse.Namespace, mode: str, *names: str) -> None:
    for name in (*names, *given(args)):
        if getattr(args, name) is not None:
            raise UserError(f"{flag(name)} has no meaning with {mode}; leave one of them out")


def score_file(args: argparse.Namespace) -> Outcome:
    refuse(args, "--captions", "run", "baseline", "data", "split", "decode", "shuffle", "judges")
    if not args.protocol:
        raise UserError("--captions needs --protocol: news for captions, coco for paragraphs")
    records = [{"generated": g, "references": r} for g, r in zip(*read_captions(args.captions))]

    from extras.evaluation import score_records

    tagger = load_tagger(args.tagger) if args.protocol == "news" or args.tagger else None
    return {"system": args.captions.name} | score_records(records, args.protocol, tagger), []


def score_baseline(args: argparse.Namespace) -> Outcome:
    from extras.evaluation import baseline, caption_articles, score_records
    from extras.examples import select
    from extras.features import PictureFeatures
    from extras.judges import load_judges, verdicts
    from support.cache import Cache
    from support.device import CPU, choose_device
    from support.runs import Run

    refuse(args, "--baseline", "decode")
    config, folder = Config(), args.data
    if folder is None or args.run:  # the run's corpus and tagger, so that the two can be compared
        config, stored = Run.find(args.run, holding="config.json").settings()
        folder = folder or Path(stored["data"])
    judges = load_judges(args.judges, choose_device(args.device)) if args.judges else []
    corpus, tagger = Corpus(folder), tagger_of(args, config)
    split = args.split or default_split(corpus)
    chosen = select(corpus, split, PictureFeatures(Config(), CPU, Cache()))
    records = caption_articles(baseline(args.baseline), chosen.articles(), "concaps", args.shuffle)
    result = {"system": args.baseline} | about(corpus, split, args.shuffle)
    result |= score_records(records, args.protocol or "news", tagger)
    if judges:
        result |= verdicts(judges, chosen, [record["generated"] for record in records])
    return result, records


def score_run(args: argparse.Namespace) -> Outcome:
    from extras.evaluation import caption_articles, save, score_records, trained
    from extras.examples import select
    from extras.judges import load_judges, verdicts
    from extras.report import write_report
    from extras.trained import load_captioner
    from support.device import choose_device
    from support.runs import Run

    run, device = Run.find(args.run, holding="best.pt"), choose_device(args.device)
    captioner = load_captioner(run, device, **given(args))
    model, setup = captioner.config.model, captioner.setup
    if args.judges and model == "mssrd":
        raise UserError("--judges scores the captions of an article, not MSSRD's paragraphs")
    judges = load_judges(args.judges or [], device)
    corpus = Corpus(args.data or Path(setup.data))
    split = args.split or default_split(corpus)
    out = run.folder / split  # controls, and other corpora, leave the run's own results alone
    if corpus.fingerprint != setup.fingerprint:
        notice(f"Warning: {corpus.file} is not the corpus that this run was trained on.")
        out = out.with_name(f"{out.name}-{corpus.fingerprint[:8]}")
    if args.shuffle:
        out = out.with_name(f"{out.name}-shuffled-{args.shuffle}")
    tagger = tagger_of(args, captioner.config) if model != "mssrd" or args.tagger else None

    chosen = select(corpus, split, captioner.inputs.pictures)
    articles = chosen.articles()
    records = caption_articles(trained(captioner, args.decode), articles, model, args.shuffle)
    verb = "Replaced" if (out / "captions.jsonl").exists() else "Wrote"
    for stale in ("metrics.json", "report.html"):  # they describe the captions that are replaced
        (out / stale).unlink(missing_ok=True)
    save(out / "captions.jsonl", *records)
    result = (
        {"system": model, "run": str(run.folder)}
        | about(corpus, split, args.shuffle)
        | {"decode": args.decode or ("two-level" if model == "concaps" else "greedy")}
        | given(args)
        | score_records(records, args.protocol or PROTOCOL_OF[model], tagger)
    )
    if judges:
        result |= verdicts(judges, chosen, [record["generated"] for record in records])
    save(out / "metrics.json", result, indent=2)
    notice(f"{verb} captions.jsonl and metrics.json in {out}.")
    if not args.shuffle:
        write_report(out / "report.html", captioner, articles, records, run, result, tagger)
        result["report"] = str(out / "report.html")
    return result, records


def default_split(corpus: Corpus) -> str:
    """Test, unless the corpus is so small that the hash of its ids left that split empty."""
    for split in ("test", "val"):
        if any((p.split or a.split) == split for a in corpus for p in a.pictures):
            break
    else:
        split = "train"
    if split != "test":
        notice(
            f"Warning: there is no test picture. Scoring {split}, which flatters a trained model."
        )
    return split


def tagger_of(args: argparse.Namespace, config: Config) -> Tagger:
    from extras.news import tagger_for

    return load_tagger(args.tagger) if args.tagger else tagger_for(config)


def about(corpus: Corpus, split: str, shuffle: str | None) -> dict[str, Any]:
    facts = {"data": str(corpus.folder), "fingerprint": corpus.fingerprint, "split": split}
    return facts | {"synthetic": is_toy(corpus)} | ({"shuffle": shuffle} if shuffle else {})


def main(argv: list[str] | None = None) -> None:
    args = make_parser().parse_args(argv)
    mode = score_file if args.captions else score_baseline if args.baseline else score_run
    result, records = mode(args)
    report = result.pop("report", None)  # --json prints what metrics.json holds
    if args.json:
        print(json.dumps(result))
        return
    if records and args.show:
        print(samples(records, args.show))
    print(table(result))
    if report:
        print(f"\nOpen the report in a browser: {report}")


if __name__ == "__main__":
    run_command(main)
