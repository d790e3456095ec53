"""Score a run, a baseline or a file of captions. `score_run` loads, decodes, scores and reports."""

from pipeline.flags import evaluation_parser as make_parser
from pipeline.flags import given
from support.console import UserError, notice, run_command

if __name__ == "__main__":  # --help, or a mistyped flag, should not wait for PyTorch
    run_command(make_parser().parse_args)

import argparse
import json
from pathlib import Path
from typing import Any

from metrics import check_lengths
from pipeline import case_study, evaluation
from pipeline.compiling import compile_model
from pipeline.examples import select
from pipeline.features import PictureFeatures
from pipeline.judges import load_judges, verdicts
from pipeline.runs import Run
from pipeline.targets import tagger_for
from pipeline.trained import decoding, load_captioner, trained
from report.page import write_report
from report.results import pair_tables, samples, table
from sources.captions_file import read_captions
from sources.toy import is_toy
from support.cache import Cache
from support.corpus import Corpus
from support.device import choose_device
from support.entities import Tagger, load_tagger
from support.presets import Config, flag, protocol_of
from support.systems import paper_of
from support.writing import check_writable

Outcome = tuple[dict[str, Any], list[dict[str, Any]]]  # the scores, and the captions to show


def score_run(args: argparse.Namespace) -> Outcome:
    """A trained run, or a --baseline in its place, on one split of a corpus."""
    # Load the system, and the pictures that it is to caption.
    device, out = choose_device(args.device), args.out
    if args.baseline:
        refuse(args, "--baseline", "decode")
        config, stored = Config(), {"data": args.data}
        if args.run or not args.data:  # the run's corpus and tagger, so that the two compare
            config, stored = Run.find(args.run, holding="config.json").settings()
        model, data = "concaps", stored["data"]
        system = evaluation.baseline(args.baseline, config, device)
        pictures, result = PictureFeatures(Config(), device, Cache()), {"system": args.baseline}
    else:
        run = Run.find(args.run, holding="best.pt")
        captioner = load_captioner(run, device, **given(args))
        compile_model(captioner.model, captioner.config, args.compile)
        config, data, pictures = captioner.config, captioner.setup.data, captioner.inputs.pictures
        model, system = config.model, trained(captioner, args.decode)
        result = {"system": model, "run": str(run.folder), "decode": decoding(model, args.decode)}
    if args.judges and paper_of(model) == "mssrd":
        raise UserError("--judges scores the captions of an article, not MSSRD's paragraphs")
    judges = load_judges(args.judges or [], device)
    protocol, target = protocol_of(pictures.config), pictures.config.target
    tagger = tagger_of(args, config) if protocol == "news" or args.tagger else None
    corpus = Corpus(args.data or Path(data))
    split = args.split or default_split(corpus)
    chosen = select(corpus, split, pictures)
    result |= about(corpus, split, args.shuffle) | given(args)

    # Decode, and save the captions before scoring can fail.
    articles = chosen.articles()
    records = evaluation.caption_articles(system, articles, model, args.shuffle, target)
    if not args.baseline:
        out = results_folder(run, captioner.setup.fingerprint, result, out)
    if out:
        clear(out, "captions.jsonl and metrics.json")
        evaluation.save(out / "captions.jsonl", *records)

    # Score.
    result |= evaluation.score_records(records, args.protocol or protocol, tagger)
    if pictures.config.retrieve:
        result["notes"].append("Stage 0 is overlong, to leave a choice, and CIDEr punishes that.")
    if judges:
        result |= verdicts(judges, chosen, [record["generated"] for record in records])

    # Report.
    if out:
        evaluation.save(out / "metrics.json", result, indent=2)
        if not args.shuffle and not args.baseline:
            write_report(out / "report.html", captioner, articles, records, run, result, tagger)
            result["report"] = str(out / "report.html")
    return result, records


def score_file(args: argparse.Namespace) -> Outcome:
    """Any system's captions, with their references."""
    refuse(args, "--captions", "run", "baseline", "split", "decode", "shuffle")
    result = {"system": args.captions.name} | (judged if args.judges else compared)(args)
    if args.out:
        clear(args.out, "metrics.json")
        evaluation.save(args.out / "metrics.json", result, indent=2)
    return result, []


def compared(args: argparse.Namespace) -> dict[str, Any]:
    refuse(args, "--captions and no --judges", "data")
    protocol = args.protocol or ("coco" if args.references else "")
    if not protocol:
        raise UserError(
            "--captions needs --protocol: news for captions, coco for paragraphs; "
            "COCO results need --references instead"
        )
    generated, references = read_captions(args.captions, args.references)
    check_lengths([generated], references)  # before the tagger, which is slow to load
    records = [{"generated": g, "references": r} for g, r in zip(generated, references)]
    tagger = load_tagger(args.tagger) if protocol == "news" or args.tagger else None
    return evaluation.score_records(records, protocol, tagger)


def judged(args: argparse.Namespace) -> dict[str, Any]:
    """The case study of ConCaps §8. The corpus gives each caption its picture and its text."""
    refuse(args, "--judges", "references")
    judges = load_judges(args.judges, choose_device(args.device))
    corpus = Corpus(args.data or Path(judges[0].setup.data))
    chosen, records = case_study.placed(args.captions, corpus)
    references = [record["references"] for record in records]
    check_lengths([[record["generated"] for record in records]], references)
    protocol, tagger = args.protocol or "news", tagger_of(args, judges[0].reader.config)
    if all(references):
        result = evaluation.score_records(records, protocol, tagger)
    else:
        notes = ["A picture has no reference, so only the judges score these captions."]
        result = {"images": len(records), "protocol": protocol, "notes": notes}
    facts = {key: value for key, value in about(corpus, "", None).items() if key != "split"}
    return facts | result | case_study.file_verdicts(judges, chosen, records)


def refuse(args: argparse.Namespace, mode: str, *names: str) -> None:
    for name in (*names, *given(args)):
        if getattr(args, name) is not None:
            raise UserError(f"{flag(name)} has no meaning with {mode}; leave one of them out")


def results_folder(
    run: Run, fingerprint: str, result: dict[str, Any], out: Path | None = None
) -> Path:
    """Controls, and other corpora, leave the run's own results alone."""
    name = result["split"]
    if result["fingerprint"] != fingerprint:
        notice(f"Warning: {result['data']} is not the corpus that this run was trained on.")
        name += f"-{result['fingerprint'][:8]}"
    name += f"-shuffled-{result['shuffle']}" if "shuffle" in result else ""
    return out or run.folder / name


def clear(out: Path, files: str) -> None:
    there = any((out / name).exists() for name in ("captions.jsonl", "metrics.json", "report.html"))
    notice(f"{'Replacing' if there else 'Writing'} {files} in {out}.")
    for stale in ("metrics.json", "report.html"):  # they describe the captions that are replaced
        (out / stale).unlink(missing_ok=True)


def default_split(corpus: Corpus) -> str:
    """Test, unless the corpus is so small that the hash of its ids left that split empty."""
    splits = {picture.split or article.split for article in corpus for picture in article.pictures}
    split = next((name for name in ("test", "val") if name in splits), "train")
    if split != "test":
        notice(f"Warning: there is no test picture. Scoring {split}, which flatters a model.")
    return split


def tagger_of(args: argparse.Namespace, config: Config) -> Tagger:
    return load_tagger(args.tagger) if args.tagger else tagger_for(config)


def about(corpus: Corpus, split: str, shuffle: str | None) -> dict[str, Any]:
    facts = {"data": str(corpus.folder), "fingerprint": corpus.fingerprint, "split": split}
    return facts | {"synthetic": is_toy(corpus)} | ({"shuffle": shuffle} if shuffle else {})


score_baseline = score_run


def score(args: argparse.Namespace) -> Outcome:
    if args.references and not args.captions:
        raise UserError("--references goes with --captions; add that, or leave this out")
    if args.out:
        check_writable(args.out)
    return score_file(args) if args.captions else score_run(args)


def main(argv: list[str] | None = None) -> None:
    args = make_parser().parse_args(argv)
    result, records = score(args)
    report = result.pop("report", None)  # --json prints what metrics.json holds
    if args.json:
        print(json.dumps(result))
        return
    if records and args.show:
        print(samples(records, args.show))
    if "articles" in result and args.show:
        print(pair_tables(result["articles"], args.show))
    print(table(result))
    if report:
        print(f"\nOpen the report in a browser: {report}")


if __name__ == "__main__":
    run_command(main)
