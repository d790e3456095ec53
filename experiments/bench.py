"""Time our code beside other ways to the same answer. Weights are random: nothing is downloaded."""

import json
import os
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any
from unittest import mock

from pipeline.flags import add_compile, add_device
from support.console import Parser, UserError, at_least, notice, run_command

PAIRS = {
    "beam_vs_transformers": "times as fast as transformers' beam search",
    "greedy_vs_transformers": "times as fast as transformers' greedy search",
    "beam_vs_transformers_best": "times as fast as theirs, compiled, with a static cache",
    "greedy_vs_transformers_best": "times as fast as theirs, compiled, with a static cache",
    "two_level_vs_beam": "times the time of plain beam search",
    "train_share_of_matmul": "of a large matrix product's FLOP/s",
    "paragraph_vs_stepwise": "times as fast as a word-by-word loop",
}
AT_BEST = [key for key in PAIRS if key.endswith("_best")]


def make_parser() -> Parser:
    parser = Parser(description=__doc__)
    parser.add_argument("--only", nargs="*", choices=PAIRS, metavar="KEY", help=", ".join(PAIRS))
    meaning = "of each side (default: 3; on a CPU, 1 where transformers is compiled)"
    parser.add_argument("--repeats", type=at_least(1), metavar="N", help=meaning)
    parser.add_argument(
        "--paper-steps",
        type=at_least(0),
        metavar="N",
        help="also time so many steps of the paper preset (default: 200 on CUDA, 0 on a CPU)",
    )
    parser.add_argument(
        "--scale",
        type=at_least(100),
        nargs="+",
        metavar="N",
        help="also time the first step on generated corpora of so many image records",
    )
    add_device(parser)
    add_compile(parser, "on CUDA")
    parser.add_argument("--json", action="store_true", help="print one JSON value and nothing else")
    return parser


def run_race(race: Any, repeats: int, device: Any) -> dict[str, Any]:
    """An untimed round gives the answers. Then the sides take turns, and medians are compared."""
    import torch

    def seconds(side: Any) -> float:
        wait = torch.cpu.synchronize if device.type == "cpu" else torch.accelerator.synchronize
        wait()
        start = time.perf_counter()
        side()
        wait()
        return time.perf_counter() - start

    same = race.same(race.ours(), race.other())
    for side in (race.ours, race.other) * 2 if device.type == "cuda" else ():
        side()  # a CUDA graph is recorded on its second run
    rounds = [(seconds(race.ours), seconds(race.other)) for _ in range(repeats)]
    ours, other = map(median, zip(*rounds))
    return {"ratio": race.ratio(ours, other), "seconds": [ours, other], "same_answer": same}


def peak_gb(device: Any) -> float | None:
    """On CUDA, what was reserved since the last call; otherwise, the process's highest so far."""
    import torch

    from experiments.timed_training import resident_gb

    if device.type != "cuda":
        if sys.platform == "win32":
            return None
        import resource

        return resident_gb(resource.getrusage(resource.RUSAGE_SELF))
    peak = torch.cuda.max_memory_reserved() / 1e9
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    return peak


def measure(args: Any, size: Any) -> dict[str, Any]:
    import torch
    from pipeline.compiling import pays

    from config import preset
    from experiments import timed_pairs, timed_training
    from support.device import choose_device

    device, theirs = choose_device(args.device), timed_pairs.against_transformers
    compiled = pays(preset(preset="paper"), device) if args.compile is None else args.compile
    makers: dict[str, Any] = {
        "beam_vs_transformers": partial(theirs, beams=3),
        "greedy_vs_transformers": partial(theirs, beams=1),
        "beam_vs_transformers_best": partial(theirs, beams=3, at_best=True),
        "greedy_vs_transformers_best": partial(theirs, beams=1, at_best=True),
        "two_level_vs_beam": timed_pairs.two_level_against_beam,
        "train_share_of_matmul": timed_pairs.training_against_matmul,
        "paragraph_vs_stepwise": timed_pairs.paragraph_against_stepwise,
    }
    on_gpu = device.type == "cuda"
    name = torch.cuda.get_device_name() if on_gpu else device.type.upper()
    name += f", {torch.get_num_threads()} thread(s)" if device.type == "cpu" else ""
    result: dict[str, Any] = {"device": name, "torch": str(torch.__version__), "details": {}}
    result["compiled"] = compiled
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        mock.patch.dict(os.environ, CONCAPS_CACHE=folder),
    ):
        if args.scale:  # first: a process that we start counts our own peak memory as its least
            result["scale"] = timed_training.growth(Path(folder), size, sorted(set(args.scale)))
        if args.only is None:
            result |= timed_training.count_reads(Path(folder, "reads"))
        usual = [key for key in PAIRS if key not in AT_BEST or args.compile is not False]
        for key in usual if args.only is None else args.only:
            notice(f"Timing {key}.")
            torch.manual_seed(0)
            repeats = args.repeats or (1 if key in AT_BEST and device.type == "cpu" else 3)
            try:
                found = run_race(makers[key](size, device, compiled=compiled), repeats, device)
            except UserError as error:
                if key not in AT_BEST:
                    raise
                notice(f"Left out, as {error}.")  # a CPU may have no C++ compiler
                continue
            result[key] = found.pop("ratio")
            result["details"][key] = found | {"peak_gb": peak_gb(device)}
            notice(f"{result[key]:.2f} {PAIRS[key]}.")
        if steps := 200 * on_gpu if args.paper_steps is None else args.paper_steps:
            peak_gb(device)
            place, steps = Path(folder, "paper"), max(2, steps)
            pace = timed_training.paper_pace(place, size, device, steps, compiled)
            result["paper"] = pace | {"peak_gb": peak_gb(device)}
    return result


def text(result: dict[str, Any]) -> str:
    lines = [
        f"{result['device']}; PyTorch {result['torch']}{'; compiled' * result.get('compiled', 0)}"
    ]

    def memory(found: dict[str, Any]) -> str:
        return "" if found["peak_gb"] is None else f"; {found['peak_gb']:.1f} GB"

    for key, found in result["details"].items():
        ours, other = found["seconds"]
        lines.append(
            f"{key:<28}{result[key]:5.2f} {PAIRS[key]} "
            f"({ours:.3f} s and {other:.3f} s{memory(found)})"
        )
    if "host_reads_per_step" in result:
        lines.append(
            f"reads from the device: {result['host_reads_per_step']} a training step, "
            f"{result['host_reads_per_token']:.3f} a token"
        )
    for grids in ("cached", "live") if "paper" in result else ():
        pace = result["paper"][f"{grids}_grids"]
        lines.append(
            f"paper preset, {grids} image grids: {pace['images_per_second']:.1f} images/s, "
            f"{pace['hours']:,.1f} hours for all its steps{memory(result['paper'])}"
        )
    for each in result.get("scale", ()):
        lines.append(
            f"{each['records']:,} records: first step after {each['seconds']:.0f} s; "
            f"{each['peak_gb']:.2f} GB"
        )
    return "\n".join(lines)


def main(argv: list[str] | None = None, size: Any = None) -> None:
    args = make_parser().parse_args(argv)

    from experiments.timed_pairs import Size

    result = measure(args, size or Size())
    print(json.dumps(result) if args.json else text(result))
    if wrong := [key for key, found in result["details"].items() if not found["same_answer"]]:
        raise UserError(f"the two sides of {', '.join(wrong)} disagree, so their times mean little")


if __name__ == "__main__":
    run_command(main)
