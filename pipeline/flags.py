"""The flags that name settings, and the parsers of train.py and evaluate.py."""

import argparse
from dataclasses import Field, fields
from pathlib import Path
from typing import Any

from support.console import Parser, at_least
from support.corpus import SPLITS
from support.presets import Config, flag

COMMON = ("model", "preset", "steps", "batch", "rate", "seed", "lambdas", "stages", "scst_steps")
DECODING = ("beam", "caption_beam", "span", "vertical_weight", "horizontal_weight", "min_tokens")
STAGE_0 = ("first_stage", "drafts")
PENALTIES = ("repeat_penalty", "unseen_penalty", "name_penalty", "echo_penalty", "doubt_penalty")
STEERING = ("match_weight", "length_share", "keyword_weight", "quote")
WHERE_IT_PAYS = "for the paper preset on CUDA"


def training_parser(every: bool = False) -> Parser:
    """It takes every setting. Its help shows the common ones, unless `every` is set."""
    parser = Parser(
        description="Train ConCaps, MSSRD or a baseline. With no flags: the small ConCaps model, "
        "on the toy corpus. The defaults depend on the preset: support/presets.py. --judges "
        "trains the two judges of coherence instead."
    )
    add = parser.add_argument
    add("--help-all", action=HelpAll, nargs=0, help="list every setting, by paper")
    add("--data", type=Path, metavar="DIR", help="a corpus (default: a toy one)")
    add("--out", type=Path, metavar="RUN", help="default: a new folder in runs/")
    add("--resume", action="store_true", help="go on with --out, or the latest run")
    add_device(parser)
    add_compile(parser, WHERE_IT_PAYS, shown=every)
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
    add("--baseline", choices=("lead", "textrank", "match"), help="in place of a run")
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


def add_decoding_flags(parser: argparse.ArgumentParser, compiled: str = WHERE_IT_PAYS) -> None:
    """The flags of the commands that use a trained run."""
    add = parser.add_argument
    add("--run", type=Path, metavar="RUN", help="default: the latest in runs/")
    add("--decode", choices=("greedy", "beam", "two-level"), help="ConCaps (default: two-level)")
    add_device(parser)
    add_compile(parser, compiled)
    add("--json", action="store_true", help="print one JSON value and nothing else")
    add_flags(parser, DECODING + PENALTIES + STEERING + STAGE_0)


def add_device(parser: argparse.ArgumentParser) -> None:
    meaning = "cpu, or an accelerator such as cuda or mps (default: cuda if there is one)"
    parser.add_argument("--device", metavar="NAME", help=meaning)


def add_compile(parser: argparse.ArgumentParser, default: str, shown: bool = True) -> None:
    meaning = f"use torch.compile (default: {default})" if shown else argparse.SUPPRESS
    parser.add_argument("--compile", action=argparse.BooleanOptionalAction, help=meaning)


def add_flags(
    parser: argparse.ArgumentParser, names: tuple[str, ...] = (), shown: tuple[str, ...] = ()
) -> None:
    """A flag for each of the named settings, or for all. One that is not given stays None."""
    titles = dict.fromkeys(each.metadata["group"] for each in fields(Config))
    groups = {title: parser.add_argument_group(title) for title in titles}
    for each in fields(Config):
        if not names or each.name in names:
            text = each.metadata["help"] if each.name in shown or not shown else argparse.SUPPRESS
            groups[each.metadata["group"]].add_argument(flag(each.name), help=text, **_type(each))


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
    return {name: value for name, value in values.items() if value is not None}


def flags(settings: dict[str, Any]) -> list[str]:
    """Settings as a command's arguments."""

    def words(name: str, value: Any) -> list[str]:
        if isinstance(value, bool):
            return [flag(name if value else f"no_{name}")]
        return [flag(name), ",".join(map(str, value)) if isinstance(value, tuple) else str(value)]

    return [word for name, value in settings.items() for word in words(name, value)]
