"""Score a run, a baseline or a file of captions. With no flags: the latest run's test split."""

import argparse
import json
from functools import partial
from pathlib import Path
from typing import Any

from sources.toy import is_toy
from support.captions_file import read_captions
from support.console import Parser, UserError, at_least, notice, run_command
from support.corpus import SPLITS, Corpus
from support.entities import Tagger, load_tagger
from support.presets import Config, add_decoding_flags, flag, given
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
    parser.add_argument("--ner", dest="tagger", metavar="NAME", help="spaCy pipeline or hub tagger")
    parser.add_argument("--show", type=at_least(0), default=3, metavar="N", help="sample articles")
    add_decoding_flags(parser)
    return parser


def refuse(args: argparse.Namespace, mode: str, *names: str) -> None:
    for name in (*names, *given(args)):
        if getattr(args, name) is not None:
            raise UserError(f"{flag(name)} has no meaning with {mode}; leave one of them out")


def score_file(args: argparse.Namespace) -> Outcome:
    refuse(args, "--captions", "run", "baseline", "data", "split", "decode", "shuffle")
    if not args.protocol:
        raise UserError("--captions needs --protocol: news for captions, coco for paragraphs")
    records = [{"generated": g, "references": r} for g, r in zip(*read_captions(args.captions))]

    from extras.evaluation import score_records

    tagger = load_tagger(args.tagger) if args.protocol == "news" or args.tagger else None
    return {"system": args.captions.name} | score_records(records, args.protocol, tagger), []


def score_baseline(args: argparse.Namespace) -> Outcome:
    from extras.evaluation import baseline, caption_split, score_records
    from extras.features import PictureFeatures
    from support.cache import Cache
    from support.device import choose_device
    from support.runs import Run

    refuse(args, "--baseline", "decode")
    config, folder = Config(), args.data
    if folder is None or args.run:  # the run's corpus and tagger, so that the two can be compared
        config, stored = Run.find(args.run, holding="config.json").settings()
        folder = folder or Path(stored["data"])
    corpus, tagger = Corpus(folder), tagger_of(args, config)
    split = args.split or default_split(corpus)
    pictures = PictureFeatures(Config(), choose_device("cpu"), Cache())
    records = caption_split(baseline(args.baseline), corpus, split, pictures, args.shuffle)
    scores = score_records(records, args.protocol or "news", tagger)
    return {"system": args.baseline} | about(corpus, split, args.shuffle) | scores, records


def score_run(args: argparse.Namespace) -> Outcome:
    from extras.evaluation import caption_split, save, score_records
    from extras.trained import load_captioner, write
    from support.device import choose_device
    from support.runs import Run

    run = Run.find(args.run, holding="best.pt")
    captioner = load_captioner(run, choose_device(args.device), **given(args))
    config, setup = captioner.config, captioner.setup
    corpus = Corpus(args.data or Path(setup.data))
    split = args.split or default_split(corpus)
    if corpus.fingerprint != setup.fingerprint:
        notice(f"Warning: {corpus.file} is not the corpus that this run was trained on.")
    news = config.model == "concaps"
    tagger = tagger_of(args, config) if news or args.tagger else None

    system = partial(write, captioner, decode=args.decode)
    records = caption_split(system, corpus, split, captioner.inputs.pictures, args.shuffle)
    out = run.folder / split  # controls, and other corpora, leave the run's own results alone
    if corpus.fingerprint != setup.fingerprint:
        out = out.with_name(f"{out.name}-{corpus.fingerprint[:8]}")
    if args.shuffle:
        out = out.with_name(f"{out.name}-shuffled-{args.shuffle}")
    verb = "Replaced" if (out / "captions.jsonl").exists() else "Wrote"
    (out / "metrics.json").unlink(missing_ok=True)  # it describes the captions that are replaced
    save(out / "captions.jsonl", *records)
    result = (
        {"system": config.model, "run": str(run.folder)}
        | about(corpus, split, args.shuffle)
        | {"decode": args.decode or ("two-level" if news else "greedy"), **given(args)}
        | score_records(records, args.protocol or ("news" if news else "coco"), tagger)
    )
    save(out / "metrics.json", result, indent=2)
    notice(f"{verb} captions.jsonl and metrics.json in {out}.")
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
    if args.json:
        print(json.dumps(result))
        return
    if records and args.show:
        print(samples(records, args.show))
    print(table(result))


if __name__ == "__main__":
    run_command(main)
