"""The flags that name settings, and the parsers of the three commands that take them."""

import argparse
from dataclasses import Field, fields
from inspect import get_annotations
from pathlib import Path
from typing import Any

from config import Config
from support.console import Parser, add_allow_private, at_least, flag
from support.corpus import SPLITS

COMMON = ("model", "preset", "steps", "batch", "rate", "seed", "lambdas", "stages", "scst_steps")
DECODING = ("beam", "caption_beam", "span", "vertical_weight", "horizontal_weight", "min_tokens")
BASELINES = ("lead", "textrank", "match", "pretrained")
CAPTION_COLUMNS = ("image", "caption", "description", "article", "title", "text")
STAGE_0 = ("first_stage", "drafts")
PENALTIES = ("repeat_penalty", "unseen_penalty", "name_penalty")


def training_parser(every: bool = False) -> Parser:
    """It takes every setting. Its help shows the common ones, unless `every` is set."""
    parser = Parser(
        description="Train ConCaps, MSSRD or a baseline. With no flags: the small ConCaps model, "
        "on the toy corpus. The defaults depend on the preset: config.py. --judges "
        "trains the two judges of coherence instead."
    )
    add = parser.add_argument
    add("--help-all", action=HelpAll, nargs=0, help="list every setting, by who reads it")
    add("--data", type=Path, metavar="DIR", help="a corpus (default: a toy one)")
    add("--out", type=Path, metavar="RUN", help="default: a new folder in runs/")
    add("--resume", action="store_true", help="go on with --out, or the latest run")
    add_device(parser)
    add_compile(parser, shown=every)
    workers = "processes that read batches ahead" if every else argparse.SUPPRESS
    add("--workers", type=at_least(0), metavar="N", help=workers)
    judges = "train HoriCohScore1 and 2, in one folder" if every else argparse.SUPPRESS
    add("--judges", action="store_true", help=judges)
    add_flags(parser, shown=() if every else COMMON)
    return parser


class HelpAll(argparse.Action):
    def __call__(self, *_: Any, **__: Any) -> None:
        training_parser(every=True).parse_args(["--help"])


def evaluation_parser() -> Parser:
    parser = Parser(
        description="Score a run, a baseline or a file of captions. With no flags: the latest "
        "run's test split."
    )
    add = parser.add_argument
    add("--data", type=Path, metavar="DIR", help="default: the run's own corpus")
    add("--split", choices=SPLITS, help="default: test")
    add("--baseline", choices=BASELINES, help="in place of a run")
    add("--captions", type=Path, metavar="FILE", help='lines of {"id", "generated", "references"}')
    add("--references", type=Path, metavar="FILE", help="annotations, for COCO results")
    add("--protocol", choices=("news", "coco"), help="default: the run's paper's")
    add("--shuffle", choices=("pictures", "texts"), help="a control: deal these to other examples")
    add("--judges", type=Path, nargs="+", metavar="RUN", help="of coherence; also with --captions")
    add("--ner", dest="tagger", metavar="NAME", help="spaCy pipeline or hub tagger")
    add("--out", type=Path, metavar="DIR", help="for results and report (default: RUN/SPLIT)")
    add("--show", type=at_least(0), default=3, metavar="N", help="sample articles")
    add_decoding_flags(parser)
    return parser


def caption_parser() -> Parser:
    parser = Parser(
        description="Caption your own pictures and articles: with pretrained models, or with a "
        "--run of train.py."
    )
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
    tables = parser.add_argument_group("Tables")
    for field in CAPTION_COLUMNS:
        tables.add_argument(f"--{field}-column", metavar="HEADER", help="if it is not recognised")
    add_decoding_flags(parser, unnamed="none, but the pretrained captioner")
    return parser


def add_decoding_flags(
    parser: argparse.ArgumentParser, unnamed: str = "the latest in runs/"
) -> None:
    """The flags of the commands that use a trained run."""
    add = parser.add_argument
    add("--run", type=Path, metavar="RUN", help=f"a folder, or latest (default: {unnamed})")
    add("--vlm", metavar="NAME", help="the pretrained captioner's model: a hub name or folder")
    add("--decode", choices=("greedy", "beam", "two-level"), help="ConCaps (default: two-level)")
    add("--encoding", metavar="NAME", help="of the text files that you give, if not Unicode")
    add_device(parser)
    add_compile(parser)
    add("--json", action="store_true", help="print one JSON value and nothing else")
    add_flags(parser, DECODING + PENALTIES + STAGE_0)


def add_device(parser: argparse.ArgumentParser) -> None:
    meaning = "cpu, or an accelerator such as cuda or mps (default: cuda if there is one)"
    parser.add_argument("--device", metavar="NAME", help=meaning)


def add_compile(parser: argparse.ArgumentParser, shown: bool = True) -> None:
    meaning = "use torch.compile on the model's layers" if shown else argparse.SUPPRESS
    parser.add_argument("--compile", action=argparse.BooleanOptionalAction, help=meaning)


def add_flags(
    parser: argparse.ArgumentParser, names: tuple[str, ...] = (), shown: tuple[str, ...] = ()
) -> None:
    """A flag for each of the named settings, or for all. One that is not given stays None."""
    groups: dict[type, Any] = {}
    for each in fields(Config):
        if each.name in names or (not names and each.metadata["only"]):
            owner = next(kind for kind in Config.mro() if each.name in get_annotations(kind))
            if owner not in groups:
                groups[owner] = parser.add_argument_group(owner.__doc__)
            text = each.metadata["help"] if each.name in shown or not shown else argparse.SUPPRESS
            groups[owner].add_argument(flag(each.name), help=text, **_type(each))


def _type(each: Field[Any]) -> dict[str, Any]:
    if each.type is bool:
        return {"action": argparse.BooleanOptionalAction}
    if each.metadata["choices"]:
        return {"choices": each.metadata["choices"]}
    metavars: dict[Any, str] = {int: "N", float: "X", str: "NAME"}
    if each.type in metavars:
        return {"type": each.type, "metavar": metavars[each.type]}
    return {"type": numbers, "metavar": "X,X,..."}


def numbers(text: str) -> tuple[float, ...]:
    """Parse "1,0.01,0.01,0.1"."""
    try:
        return tuple(float(part) for part in text.split(","))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not numbers joined by commas") from None


def given(args: argparse.Namespace) -> dict[str, Any]:
    """The settings that the command line named."""
    values = {each.name: getattr(args, each.name, None) for each in fields(Config)}
    if values["drafts"] is None:  # then --encoding is of the command's other files
        del values["encoding"]
    return {name: value for name, value in values.items() if value is not None}


def flags(settings: dict[str, Any]) -> list[str]:
    """Settings as a command's arguments."""

    def words(name: str, value: Any) -> list[str]:
        if isinstance(value, bool):
            return [flag(name if value else f"no_{name}")]
        return [flag(name), ",".join(map(str, value)) if isinstance(value, tuple) else str(value)]

    return [word for name, value in settings.items() for word in words(name, value)]
