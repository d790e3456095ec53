"""Caption the pictures of your own articles with a ConCaps run, or describe images with MSSRD's."""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

from support.console import Parser, UserError, command, notice, printable, run_command
from support.entities import Tagger
from support.flags import add_decoding_flags, given
from support.presets import Config

REAL_MODEL = {
    "concaps": "{prepare} openstax; {train} --data corpora/openstax --preset warm",
    "mssrd": "{prepare} table YOUR.csv; {train} --model mssrd --data corpora/table --preset warm",
    "show-attend-tell": "{prepare} openstax; {train} --model show-attend-tell "
    "--data corpora/openstax --preset warm",
}


def make_parser() -> Parser:
    parser = Parser(description=__doc__)
    parser.add_argument(
        "files", type=Path, nargs="+", metavar="FILE", help="HTML, Markdown, JSON, or an image"
    )
    parser.add_argument(
        "--fetch", action="store_true", help="download the articles' remote pictures"
    )
    parser.add_argument(
        "--report", type=Path, metavar="FILE", help="also write a page that shows how it decided"
    )
    add_decoding_flags(parser)
    return parser


def records_of(captioner: Any, groups: list[list[Any]], decode: str | None) -> list[dict[str, Any]]:
    """Each picture's text, with what it would have been without the paper's mechanism."""
    from pipeline.evaluation import outputs
    from pipeline.trained import trained

    stages = trained(captioner, decode)(groups)
    return [outputs(captioner.config.model, texts) for texts in zip(*stages)]


def tagger_if_any(config: Config) -> Tagger | None:
    """Captioning needs no tagger, so a report does without one that can't be had."""
    from pipeline.concaps import tagger_for

    try:
        return tagger_for(config)
    except UserError:
        notice("The run's entity tagger could not be loaded, so the report marks no entities.")
        return None


def load(args: argparse.Namespace) -> tuple[Any, Any]:
    """The run, and its model."""
    from pipeline.trained import load_captioner
    from support.device import choose_device
    from support.runs import Run

    run = Run.find(args.run, holding="best.pt")
    return run, load_captioner(run, choose_device(args.device), **given(args))


def describe(
    args: argparse.Namespace, loaded: tuple[Any, Any] | None = None
) -> list[dict[str, Any]]:
    """The name and the caption of each picture that can be read."""
    from pipeline.examples import Example, examples_of, fault
    from report.page import check_destination, write_report
    from sources.user_files import read_articles
    from sources.web.page import fetch_pictures

    articles = [article for file in args.files for article in read_articles(file)]
    if args.report:
        check_destination(args.report, args.files)
    run, captioner = loaded or load(args)
    if fixed := [k for k, v in given(args).items() if v != getattr(captioner.inputs.config, k)]:
        raise UserError(f"{fixed[0]} is set when the model is loaded; give it to load()")
    model = captioner.config.model
    if captioner.setup.synthetic:
        steps = REAL_MODEL[model].format(prepare=command("prepare"), train=command("train"))
        notice(
            "This model knows only the invented world of the toy corpus, so what it says of other "
            f"pictures is nonsense. For a real one: {steps}"
        )

    with tempfile.TemporaryDirectory() as downloads:
        names, groups = [], []
        for number, article in enumerate(articles):
            local = fetch_pictures(article, Path(downloads, str(number))) if args.fetch else article
            usable: list[Example] = []
            for picture, example in zip(article.pictures, examples_of(local, Path())):
                name = picture.path or picture.url or picture.features
                if reason := fault(example.source, captioner.inputs.pictures):
                    remote = picture.url and not args.fetch
                    notice(
                        printable(f"Skipped {name}: {'remote; add --fetch' if remote else reason}.")
                    )
                    continue
                names.append(name)
                usable.append(example)
            groups.append(usable)
        if not names:
            raise UserError("no picture could be read; the lines above say why")
        records = records_of(captioner, groups, args.decode)
        if args.report:  # while the downloaded pictures are still there
            named = [record | {"image": name} for record, name in zip(records, names)]
            tagger = tagger_if_any(captioner.config) if model == "concaps" else None
            write_report(args.report.resolve(), captioner, groups, named, run, tagger=tagger)
            notice(f"Wrote {args.report}.")
    return [{"image": n, "caption": record["generated"]} for n, record in zip(names, records)]


def main(argv: list[str] | None = None) -> None:
    args = make_parser().parse_args(argv)
    found = describe(args)
    lines = (f"{printable(each['image'])}\n    {printable(each['caption'])}" for each in found)
    print(json.dumps(found) if args.json else "\n".join(lines))


if __name__ == "__main__":
    run_command(main)
