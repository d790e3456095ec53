"""Train ConCaps, MSSRD or a baseline. With no flags: the small ConCaps model, on the toy corpus."""

import argparse
import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Any

from sources.toy import TOY, is_toy, open_corpus
from support.console import Parser, UserError, at_least, command, notice, run_command
from support.corpus import Corpus
from support.presets import Config, add_flags, flag, given, preset, refuse_foreign

MODEL_FILES = ("text_model", "image_model", "face_model", "detector", "ner")


def make_parser() -> Parser:
    parser = Parser(description=__doc__)
    parser.add_argument("--data", type=Path, metavar="DIR", help=f"a corpus (default: {TOY})")
    parser.add_argument("--out", type=Path, metavar="RUN", help="default: a new folder in runs/")
    parser.add_argument("--resume", action="store_true", help="go on with --out, or the latest run")
    parser.add_argument("--device", choices=("cpu", "cuda"), help="default: cuda if there is one")
    parser.add_argument(
        "--workers", type=at_least(0), metavar="N", help="processes that read batches ahead"
    )
    add_flags(parser)
    return parser


def settings(args: argparse.Namespace) -> dict[str, Any]:
    """The flags that were given. Local models get full paths, so that a run works from anywhere."""
    values = given(args)
    for name in MODEL_FILES:
        if values.get(name) and Path(values[name]).exists():
            values[name] = str(Path(values[name]).resolve())
    return values


def refuse_changes(
    config: Config, stored: dict[str, Any], wanted: dict[str, Any], corpus: Corpus
) -> None:
    """A resumed run keeps its settings and its data."""
    was = asdict(config)
    if changes := [f"{flag(k)} {was[k]}, not {v}" for k, v in wanted.items() if v != was[k]]:
        raise UserError(f"the run has {'; '.join(changes)}; leave that out, or start a new run")
    if corpus.fingerprint != stored["fingerprint"]:
        raise UserError(
            f"{corpus.file} is not the corpus that the run began with ({stored['data']}, "
            f"fingerprint {stored['fingerprint']}); give --data that corpus, or start a new run"
        )


def main(argv: list[str] | None = None) -> None:
    args = make_parser().parse_args(argv)
    wanted = settings(args)
    config = Config() if args.resume else preset(**wanted)
    if not args.resume:
        refuse_foreign(config.model, [name for name, value in wanted.items() if value])

    # PyTorch takes seconds to import, which --help and a mistyped flag should not wait for.
    from support import parallel
    from support.device import choose_device

    device = choose_device(args.device)
    with parallel.joined(device):
        train(args, config, device)


def train(args: argparse.Namespace, config: Config, device: Any) -> None:
    from extras import news, paragraphs
    from extras.examples import select
    from support.parallel import from_first, rank, size
    from support.runs import Run
    from support.training import Trainer
    from support.workers import worker_count

    workers = worker_count(args.workers, device)
    if args.resume:
        run = from_first(lambda: Run.find(args.out, holding="config.json"))
        config, stored = from_first(run.settings)
        corpus = Corpus(args.data or Path(stored["data"]))
        refuse_changes(config, stored, settings(args), corpus)
    else:
        from_first(lambda: Run.new(args.out, config))
        if args.data is None:
            from_first(lambda: open_corpus(None).folder)  # one process writes the toy corpus
        corpus = open_corpus(args.data)
    if from_first(lambda: corpus.fingerprint) != corpus.fingerprint:
        raise UserError(f"{corpus.file} differs from the first machine's; copy that one here")

    paper: Any = news if config.model == "concaps" else paragraphs
    inputs = paper.Inputs(config, device)
    examples = select(corpus, "train", inputs.pictures)
    val = select(corpus, "val", inputs.pictures, required=False)
    if from_first(lambda: len(examples)) != len(examples):
        raise UserError(f"{corpus.folder} has other usable pictures than on the first machine")
    if not val.groups:
        notice("Warning: there is no validation picture, so the last weights count as the best.")
    task = paper.training_task(inputs, examples, val, synthetic=is_toy(corpus))

    if not args.resume:
        run = from_first(lambda: Run.new(args.out, config))  # another run may have begun by now
        from_first(lambda: run.create(config, task.setup))
    elif task.setup.tagger != stored["tagger"]:
        raise UserError(f"the run's entities came from {stored['tagger']}; install that tagger")
    trainer = Trainer(task, run, device, workers)
    notice(
        f"Run {run.folder}: {config.model}, preset {config.preset}, "
        f"{sum(weight.numel() for weight in trainer.weights):,} trainable weights, "
        f"{len(examples):,} images of {corpus.folder}, on {device}"
        + (f" in {size()} processes." if size() > 1 else ".")
    )
    trainer.train()
    if rank() == 0:
        folder = shlex.quote(str(run.folder))
        print(f"Trained {run.folder}. Next: {command('evaluate')} --run {folder}")


if __name__ == "__main__":
    run_command(main)
