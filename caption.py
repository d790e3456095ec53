"""Caption the pictures of your own articles with a ConCaps run, or describe images with MSSRD's."""

import argparse
import json
import sys
import tempfile
from itertools import chain
from pathlib import Path
from typing import Any

from pipeline.flags import add_decoding_flags, given
from support.console import (
    Parser,
    UserError,
    add_allow_private,
    at_least,
    command,
    notice,
    printable,
    run_command,
)
from support.entities import Tagger
from support.presets import Config
from support.systems import MODELS, paper_of

REAL_DATA = {"concaps": ("openstax", "openstax"), "mssrd": ("table YOUR.csv", "table")}
REAL_MODEL = {
    model: f"{{prepare}} {source}; {{train}} --model {model} --data corpora/{folder} --preset warm"
    for model in MODELS
    for source, folder in [REAL_DATA[paper_of(model)]]
}
MAX_CANDIDATES = 50
COLUMNS = ("image", "caption", "description", "article", "title", "text")


def make_parser() -> Parser:
    parser = Parser(description=__doc__)
    add = parser.add_argument
    kinds = "a page, a Word file, a text and then its pictures, a table, JSON, an image or a folder"
    add("files", type=Path, nargs="+", metavar="FILE", help=kinds)
    add("--keep", action="store_true", help="leave your own captions, and fit the others to them")
    add("--candidates", type=at_least(1), metavar="N", help="give up to N, with their scores")
    add("--each-stage", action="store_true", help="MSSRD: put every stage's text in --json too")
    add("--out", type=Path, metavar="FILE", help="a .csv or .xlsx, or a copy of the .html or .md")
    add("--overwrite", action="store_true", help="replace a file at --out, but never an original")
    add("--report", type=Path, metavar="FILE", help="also write a page that shows how it decided")
    add("--fetch", action="store_true", help="download the articles' remote pictures")
    add_allow_private(parser)
    add("--encoding", metavar="NAME", help="of the pages, texts and tables, if not Unicode")
    tables = parser.add_argument_group("Tables")
    for field in COLUMNS:
        tables.add_argument(f"--{field}-column", metavar="HEADER", help="if it is not recognised")
    add_decoding_flags(parser, compiled="no")
    return parser


def records_of(captioner: Any, groups: list[list[Any]], decode: str | None) -> list[dict[str, Any]]:
    """Each picture's text, with what it would have been without the paper's mechanism."""
    from pipeline.captioning import write_captions

    return write_captions(captioner, groups, decode)


def tagger_if_any(config: Config) -> Tagger | None:
    """Captioning needs no tagger, so a report does without one that can't be had."""
    from pipeline.targets import tagger_for

    try:
        return tagger_for(config)
    except UserError:
        notice("The run's entity tagger could not be loaded, so the report marks no entities.")
        return None


def load(args: argparse.Namespace) -> tuple[Any, Any]:
    """The run, and its model."""
    from pipeline.compiling import compile_model
    from pipeline.runs import Run
    from pipeline.trained import load_captioner
    from support.device import choose_device

    run = Run.find(args.run, holding="best.pt")
    captioner = load_captioner(run, choose_device(args.device), **given(args))
    compile_model(captioner.model, captioner.config, bool(args.compile))
    return run, captioner


def describe(
    args: argparse.Namespace, loaded: tuple[Any, Any] | None = None
) -> list[dict[str, Any]]:
    """What --json prints of each picture that can be read."""
    from pipeline.captioning import find_jobs, widened, write_captions
    from report.page import check_destination, write_report
    from sources.captions_out import check_out, write_out
    from sources.material import read_material
    from support.download import Policy

    if (args.candidates or 0) > MAX_CANDIDATES:
        raise UserError(f"--candidates can be {MAX_CANDIDATES} at most; ask for fewer")
    headers = {field: getattr(args, f"{field}_column") for field in COLUMNS}
    documents = read_material(args.files, {f: h for f, h in headers.items() if h}, args.encoding)
    if args.out:
        check_out(args.out, documents, args.overwrite)
    if args.report:
        check_destination(args.report, args.files)
        if args.out and args.out.resolve() == args.report.resolve():
            raise UserError("--out and --report name the same file; give each its own")
    run, captioner = loaded or load(args)
    if fixed := [k for k, v in given(args).items() if v != getattr(captioner.inputs.config, k)]:
        raise UserError(f"{fixed[0]} is set when the model is loaded; give it to load()")
    captioner, model = widened(captioner, args.candidates, args.decode), captioner.config.model
    if captioner.setup.synthetic:
        steps = REAL_MODEL[model].format(prepare=command("prepare"), train=command("train"))
        notice(
            "This model knows only the invented world of the toy corpus, so what it says of other "
            f"pictures is nonsense. For a real one: {steps}"
        )

    with tempfile.TemporaryDirectory() as downloads:
        policy = Policy(allow_private=args.allow_private) if args.fetch else None
        found = find_jobs(documents, captioner, Path(downloads), policy)
        jobs = [job for group in found for job in group]
        groups = [[job.example for job in group] for group in found]
        records = write_captions(captioner, groups, args.decode, args.keep, args.candidates)
        results = [job.result(record) for job, record in zip(jobs, records)]
        if args.each_stage or getattr(captioner.inputs, "drafts", None):
            for result, record in zip(results, records):
                result |= {"stages": record["stages"]} if "stages" in record else {}
        if args.out:
            captioned = [(job.picture, result) for job, result in zip(jobs, results)]
            write_out(args.out, documents, captioned, args.encoding)
        if args.report:  # while the downloaded pictures are still there
            named = [record | {"image": job.name} for job, record in zip(jobs, records)]
            tagger = tagger_if_any(captioner.config) if model == "concaps" else None
            write_report(args.report.resolve(), captioner, groups, named, run, tagger=tagger)
            notice(f"Wrote {args.report}.")
    return results


def lines_of(result: dict[str, Any]) -> list[str]:
    kept = " (kept)" if result.get("kept") else ""
    texts = [f"{c['score']:6.2f}  {printable(c['caption'])}" for c in result.get("candidates", ())]
    texts += [f"stage {i}: {printable(text)}" for i, text in enumerate(result.get("stages", ()))]
    texts = texts if texts and not kept else [printable(result["caption"])]
    return [printable(result["image"]) + kept, *(f"    {text}" for text in texts)]


def main(argv: list[str] | None = None) -> None:
    args = make_parser().parse_args(argv)
    args.each_stage |= not args.json
    found = describe(args)
    text = json.dumps(found) if args.json else "\n".join(chain(*map(lines_of, found)))
    encoding = sys.stdout.encoding or "utf-8"  # a pipe on Windows lacks most letters
    print(text.encode(encoding, "backslashreplace").decode(encoding))


if __name__ == "__main__":
    run_command(main)
