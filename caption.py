"""Caption your own pictures and articles: with pretrained models, or with a --run of train.py."""

from pipeline.flags import CAPTION_COLUMNS, given
from pipeline.flags import caption_parser as make_parser
from support.console import UserError, before_torch, flag, notice, printable, run_command

if __name__ == "__main__":
    before_torch(make_parser())

import argparse
import json
import sys
import tempfile
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

from config import Config
from pipeline.captioning import find_jobs, write_captions
from pipeline.examples import Record, target_of
from pipeline.runs import RUNS, Run
from pipeline.targets import tagger_for
from pipeline.trained import System, decoding, run_system, untrained_system
from report.page import check_destination, report_page
from sources.captions_file import MAX_CANDIDATES
from sources.captions_out import check_out, write_out
from sources.material import read_material
from support import rooms
from support.device import choose_device, within_memory
from support.download import Policy
from support.entities import Tagger
from support.writing import write_whole


def load(args: argparse.Namespace) -> System:
    """The run that is named, or else the pretrained captioner."""
    device = choose_device(args.device)
    if args.run and (args.run != Path("pretrained") or (args.run / "best.pt").is_file()):
        if args.vlm:
            raise UserError("--vlm is for the pretrained captioner; leave out --run, or that")
        return run_system(Run.find(args.run, holding="best.pt"), device, args.compile, given(args))
    build = rooms.find("captioner", "caption.py with no --run")
    if not args.run and any(RUNS.glob("*/best.pt")):
        notice(
            "Using the pretrained captioner. For a run of yours, add --run latest, or its folder."
        )
    return untrained_system("pretrained", build(Config(), device, args.vlm), Config(), device)


def adjusted(system: System, args: argparse.Namespace) -> System:
    """The loaded system, as this call's flags have it write."""
    if not system.captioner:
        for name in (*given(args), "decode", "each_stage", "compile"):
            if name in given(args) or getattr(args, name):
                raise UserError(f"{flag(name)} is for a trained run; add --run latest, or a folder")
        return system
    captioner, decode = copy(system.captioner), decoding(system.captioner, args.decode)
    if fixed := [k for k, v in given(args).items() if v != getattr(captioner.inputs.config, k)]:
        raise UserError(f"{fixed[0]} is set when the model is loaded; give it to load()")
    if args.candidates and decode == "greedy":
        raise UserError(
            "greedy decoding finds one caption only; --candidates needs a ConCaps run, "
            "and its beam or two-level search"
        )
    if captioner.setup.synthetic:
        notice(
            "This model knows only the invented world of the toy corpus, so what it says of other "
            "pictures is nonsense. For real captions, leave out --run."
        )
    config = captioner.config
    captioner.config = replace(config, beam=max(config.beam, args.candidates or 0))
    captioner.each_stage = args.each_stage
    return system._replace(write=partial(captioner.write, decode=decode), captioner=captioner)


def describe(
    args: argparse.Namespace, loaded: System | None = None, stages: bool = False
) -> list[Record]:
    """What --json prints of each picture that can be read. `stages` adds any of MSSRD's."""
    # Read the files, and find whatever is wrong before the slow part.
    if (args.candidates or 0) > MAX_CANDIDATES:
        raise UserError(f"--candidates can be {MAX_CANDIDATES} at most; ask for fewer")
    headers = {field: getattr(args, f"{field}_column") for field in CAPTION_COLUMNS}
    documents = read_material(args.files, {f: h for f, h in headers.items() if h}, args.encoding)
    if args.out:
        check_out(args.out, documents, args.overwrite)
    if args.report:
        check_destination(args.report, args.files)
        if args.out and args.out.resolve() == args.report.resolve():
            raise UserError("--out and --report name the same file; give each its own")
    system = adjusted(loaded or load(args), args)
    config, policy = system.config, Policy(allow_private=args.allow_private) if args.fetch else None

    with tempfile.TemporaryDirectory() as downloads, within_memory("use --device cpu"):
        # Caption.
        found = find_jobs(documents, system.pictures, Path(downloads), policy)
        jobs, groups = list(chain(*found)), [[job.example for job in group] for group in found]
        records = write_captions(
            system.write, groups, target_of(config), args.keep, args.candidates
        )
        stages = stages or args.each_stage or bool(config.first_stage or config.drafts)
        results = [job.result(record, stages) for job, record in zip(jobs, records)]

        # Write the files, while the downloaded pictures are still there.
        if args.out:
            captioned = [(job.picture, result) for job, result in zip(jobs, results)]
            write_out(args.out, documents, captioned, args.encoding)
        if args.report:
            named = [record | {"image": job.name} for job, record in zip(jobs, records)]
            page = report_page(system, groups, named, tagger=tagger_if_any(system))
            write_whole(args.report.resolve(), lambda file: file.write(page))
            notice(f"Wrote {args.report}.")
    return results


def tagger_if_any(system: System) -> Tagger | None:
    """Captioning needs no tagger, so a report does without one that can't be had."""
    try:
        return tagger_for(system.config) if system.name == "concaps" else None
    except UserError:
        notice("The run's entity tagger could not be loaded, so the report marks no entities.")
        return None


def lines_of(result: Record) -> list[str]:
    kept = " (kept)" if result.get("kept") else ""
    texts = [f"{c['score']:6.2f}  {printable(c['caption'])}" for c in result.get("candidates", ())]
    texts += [f"stage {i}: {printable(text)}" for i, text in enumerate(result.get("stages", ()))]
    texts = texts if texts and not kept else [printable(result["caption"]) or "(no caption)"]
    return [printable(result["image"]) + kept, *(f"    {text}" for text in texts)]


def main(argv: list[str] | None = None) -> None:
    args = make_parser().parse_args(argv)
    found = describe(args, stages=not args.json)
    text = json.dumps(found) if args.json else "\n".join(chain(*map(lines_of, found)))
    encoding = sys.stdout.encoding or "utf-8"  # a pipe on Windows lacks most letters
    print(text.encode(encoding, "backslashreplace").decode(encoding))


if __name__ == "__main__":
    run_command(main)
