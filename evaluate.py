"""Score a run, a baseline or a file of captions. `score_split` decodes, scores, and reports."""

from pipeline.flags import evaluation_parser as make_parser
from pipeline.flags import given
from support.console import UserError, before_torch, flag, notice, run_command

if __name__ == "__main__":
    before_torch(make_parser())

import argparse
import json
from functools import partial
from pathlib import Path
from typing import Any

import torch

from config import Config
from metrics import check_lengths
from pipeline import case_study, evaluation, gates
from pipeline.examples import Record, protocol_of, select, target_of
from pipeline.judges import load_judges, verdicts
from pipeline.mssrd import handicap
from pipeline.runs import Run
from pipeline.targets import tagger_for
from pipeline.trained import System, decoding, run_system, untrained_system
from report.folder import Results
from report.page import report_page
from report.results import pair_tables, samples, table
from sources.captions_file import read_captions
from sources.toy import is_toy
from support import rooms
from support.cache import key, model_identity
from support.corpus import Corpus
from support.device import announce, choose_device, within_memory
from support.entities import Tagger, load_tagger
from support.manifest import digest
from support.writing import check_writable

Outcome = tuple[dict[str, Any], list[Record]]  # the scores, and the captions to show
Loaded = tuple[System, dict[str, Any], Path]  # with facts for the result, and its own corpus


def score_split(args: argparse.Namespace) -> Outcome:
    # Load the system, and the pictures that it is to caption.
    device = choose_device(args.device)
    system, corpus, result, origin = load_system(args, device)
    config, judges = system.pictures.config, load_judges(args.judges or [], device)
    protocol = protocol_of(config)
    tagger = tagger_of(args, system.config) if protocol == "news" or args.tagger else None
    out = results_folder(args, system, result)
    announce(device)
    chosen = select(corpus, result["split"], system.pictures)

    # Decode, and save the captions before scoring can fail. `write` encodes the pictures, and
    # calls `two_level` (beam.py) or `MSSRD.write` (mssrd.py).
    articles = chosen.articles()
    records = evaluation.caption_articles(system.write, articles, target_of(config), args.shuffle)
    if out:
        out.begin(records, origin)

    # Score.
    result |= evaluation.score_records(records, args.protocol or protocol, tagger)
    if system.name == "mssrd":
        result["notes"] = [*result["notes"], *origin["notes"]]
        result |= {} if args.shuffle else gates.measure(system.captioner, articles, records)
    if judges:
        result |= verdicts(judges, chosen, [record["generated"] for record in records])

    # Report.
    if out:
        out.write_json("metrics.json", result, indent=2)
        if system.run and not args.shuffle:
            page = report_page(system, articles, records, result, tagger)
            result["report"] = str(out.write("report.html", page))
    return result, records


def load_system(
    args: argparse.Namespace, device: torch.device
) -> tuple[System, Corpus, dict[str, Any], dict[str, Any]]:
    """With the start of its result, and its captions' origin, which shows when they are stale."""
    system, facts, data = (load_baseline if args.baseline else load_run)(args, device)
    corpus, config = Corpus(args.data or data), system.config
    place = about(corpus, args.split or default_split(corpus), args.shuffle)
    outside = (config.drafts, config.first_stage and f"{config.first_stage}/best.pt")
    origin = place | {
        "data": str(corpus.folder.resolve()),
        "weights": facts.pop("weights", None),
        "config": key(config, *map(model_identity, outside)).hex(),
        "protocol": protocol_of(system.pictures.config),
        "notes": handicap(system.pictures.config),
        "tagging": {"ner": config.ner, "preset": config.preset},
    }
    return system, corpus, {"system": system.name} | facts | place | given(args), origin


def load_run(args: argparse.Namespace, device: torch.device) -> Loaded:
    refuse(args, "a trained run", "vlm")
    run = Run.find(args.run, holding="best.pt")
    facts = {"run": str(run.folder), "weights": digest(run.folder / "best.pt")}
    system = run_system(run, device, args.compile, given(args))
    decode = decoding(system.captioner, args.decode)
    if args.judges and rooms.paper_of(system.name) == "mssrd":
        raise UserError("--judges scores the captions of an article, not MSSRD's paragraphs")
    system = system._replace(write=partial(system.write, decode=decode))
    return system, facts | {"decode": decode}, Path(system.captioner.setup.data)


def load_baseline(args: argparse.Namespace, device: torch.device) -> Loaded:
    """With a run's corpus and tagger, so that the two compare; unless only --data is given."""
    refuse(args, "--baseline", "decode", *given(args))
    if args.baseline != "pretrained":
        refuse(args, f"--baseline {args.baseline}", "vlm")
    build = rooms.find("baseline", f"--baseline {args.baseline}")
    config, data, options = Config(), args.data, {"vlm": args.vlm} if args.vlm else {}
    if args.run or not args.data:
        config, stored = Run.find(args.run, holding="config.json").settings()
        data = Path(stored["data"])
    write = build(config, device, **options)
    return untrained_system(args.baseline, write, config, device), options, data


def results_folder(
    args: argparse.Namespace, system: System, result: dict[str, Any]
) -> Results | None:
    """--out, or a folder of the run. Other settings than the run's own get another folder."""
    settings = settings_of(args, result)
    if not system.run:
        return Results.at(args.out, settings) if args.out else None
    captioner, words = system.captioner, [result["split"]]
    if result["fingerprint"] != captioner.setup.fingerprint:
        notice(f"Warning: {result['data']} is not the corpus that this run was trained on.")
        words.append(result["fingerprint"][:8])
    if args.out:
        return Results.at(args.out, settings)
    words += ["shuffled", args.shuffle] if args.shuffle else []
    words += [result["decode"]] if result["decode"] != captioner.decodings[0] else []
    for name, value in given(args).items():
        words += [name.replace("_", "-"), Path(value).name if isinstance(value, str) else value]
    words += [
        word for word in (args.protocol, args.tagger and "ner", args.judges and "judged") if word
    ]
    del settings["run"]  # which may have been moved
    return Results.within(system.run.folder, words, settings)


def settings_of(args: argparse.Namespace, result: dict[str, Any]) -> dict[str, Any]:
    """All that decides a result, with paths in full."""
    settings = {key: value for key, value in result.items() if key != "data"}
    paths = {"run": result.get("run"), "captions": args.captions, "references": args.references}
    settings |= {key: str(Path(path).resolve()) for key, path in paths.items() if path}
    judges = [str(folder.resolve()) for folder in args.judges or ()]
    return settings | {"protocol": args.protocol, "tagger": args.tagger, "judges": judges}


def score_file(args: argparse.Namespace) -> Outcome:
    """Any system's captions, with their references."""
    refuse(args, "--captions", "run", "baseline", "split", "decode", "shuffle", "vlm", *given(args))
    out = Results.at(args.out, settings_of(args, {})) if args.out else None
    result = {"system": args.captions.name} | (judged if args.judges else compared)(args)
    if out:
        out.clear()
        out.write_json("metrics.json", result, indent=2)
    return result, []


def compared(args: argparse.Namespace) -> dict[str, Any]:
    refuse(args, "--captions and no --judges", "data")
    protocol = args.protocol or ("coco" if args.references else "")
    if not protocol:
        raise UserError(
            "--captions needs --protocol: news for captions, coco for paragraphs; "
            "COCO results need --references instead"
        )
    generated, references = read_captions(args.captions, args.references, args.encoding)
    check_lengths([generated], references)  # before the tagger, which is slow to load
    records = [{"generated": g, "references": r} for g, r in zip(generated, references)]
    tagger = load_tagger(args.tagger) if protocol == "news" or args.tagger else None
    return evaluation.score_records(records, protocol, tagger)


def judged(args: argparse.Namespace) -> dict[str, Any]:
    """The case study of ConCaps §8. The corpus gives each caption its picture and its text."""
    refuse(args, "--judges", "references")
    judges = load_judges(args.judges, choose_device(args.device))
    corpus = Corpus(args.data or Path(judges[0].setup.data))
    chosen, records = case_study.placed(args.captions, corpus, args.encoding)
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
    for name in names:
        if getattr(args, name) is not None:
            raise UserError(f"{flag(name)} has no meaning with {mode}; leave one of them out")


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


def score(args: argparse.Namespace) -> Outcome:
    if args.references and not args.captions:
        raise UserError("--references goes with --captions; add that, or leave this out")
    if args.encoding and not (args.captions or args.drafts):
        raise UserError("--encoding goes with --captions or --drafts; add one, or leave this out")
    if args.out:
        check_writable(args.out)
    with within_memory("use --device cpu, or a smaller --beam"):
        return score_file(args) if args.captions else score_split(args)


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
