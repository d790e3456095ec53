"""Time our searches beside their peers, and the `paper` preset's training step.

Weights and inputs are random, in the real shapes, so nothing is downloaded. On a GPU, both sides
of a race run under AMP. Neither is compiled: --compile is for the training step alone.
"""

import json
import math
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor

import data
from beam import two_level, word_level
from beyond.warm_start import copy_decoder
from coherence import ConCaps
from config import Config, preset
from decoder import Decoder
from encoders import Encoded
from pipeline.flags import add_compile, add_device
from pipeline.formats import Setup
from pipeline.text_features import TextFeatures
from pipeline.trained import compile_layers
from pipeline.training import Phase, Task
from support.cache import Cache
from support.console import Parser, UserError, at_least, notice, run_command
from support.device import CPU, autocast, choose_device, moved
from support.tensors import Context
from support.vocabulary import Tokens
from train import Trainer, concaps_task

TOKENS = Tokens(size=50_265, prompt=(0,), end=2, pad=1, banned=(0, 1, 3))
CAPTION = 25  # tokens
PICTURE = {"image": (49, 2048), "faces": (4, 512), "objects": (16, 2048)}  # items, and their width
ROBERTA = {"num_hidden_layers": 24, "num_attention_heads": 16, "intermediate_size": 4096}

Race = tuple[Callable[[], Tensor], Callable[[], Tensor]]  # ours, and its peer; both give captions


def context(config: Config, items: int, width: int, device: torch.device) -> Context:
    features = torch.randn(config.batch, items, width, device=device)
    return Context(features, torch.ones(config.batch, items, dtype=torch.bool, device=device))


def full_length(log_probs: Tensor, written: Tensor) -> Tensor:
    """So that both sides do the same work. As in transformers, the forced </s> costs nothing."""
    log_probs[..., TOKENS.end] = 0 if written.shape[2] == CAPTION else -math.inf
    return log_probs


def against_transformers(beams: int, text_tokens: int, device: torch.device) -> Race:
    """The weights of one BART-base decoder on both sides, from the text's states to captions."""
    from transformers import BartConfig, BartForConditionalGeneration
    from transformers.modeling_outputs import BaseModelOutput

    config = preset(preset="warm", max_tokens=CAPTION)
    tokens = TOKENS._replace(prompt=(2, 0))
    shape = BartConfig(
        vocab_size=tokens.size,
        d_model=config.width,
        encoder_layers=0,
        decoder_layers=config.layers,
        decoder_attention_heads=config.heads,
        decoder_ffn_dim=config.feed_forward,
        init_std=1.5 / math.sqrt(config.width),  # with BART's own, one word would repeat for ever
    )
    bart: Any = BartForConditionalGeneration(shape)
    decoder = Decoder(config, tokens, {"text": config.width})
    copy_decoder(decoder, bart.get_decoder())
    for model in (bart, decoder):
        model.to(device).eval().requires_grad_()  # or AMP would cast a frozen weight for every word
    text: Any = context(config, text_tokens, config.width, device)

    def ours() -> Tensor:
        memory = decoder.remember({"text": text})
        return word_level(decoder, memory, beams, full_length).tokens[:, 0]

    def theirs() -> Tensor:
        return bart.generate(
            encoder_outputs=BaseModelOutput(text.features),
            attention_mask=text.mask.long(),
            decoder_input_ids=torch.tensor([tokens.prompt] * config.batch, device=device),
            num_beams=beams,
            suppress_tokens=list(tokens.banned),
            min_new_tokens=CAPTION,
            max_new_tokens=CAPTION + 1,
            forced_eos_token_id=tokens.end,
        )[:, len(tokens.prompt) :]

    return ours, theirs


def paper_model(config: Config, text_states: int, device: torch.device) -> ConCaps:
    widths = {"text": config.width} | {part: width for part, (_, width) in PICTURE.items()}
    return ConCaps(config, TOKENS, widths, text_states).to(device)


def against_plain_beam(device: torch.device) -> Race:
    """The `paper` preset's decoder and heads. Both sides give the same candidates."""
    config = preset(preset="paper", max_tokens=CAPTION)
    model = paper_model(config, 1, device).eval()
    text = context(config, config.text_tokens, config.width, device)
    parts = (context(config, *shape, device) for shape in PICTURE.values())
    text_of = torch.arange(config.batch, device=device)
    encoded = Encoded([text.features], text.mask, text_of, *parts)
    windows = [config.window] * (config.batch // config.window)
    return (
        lambda: two_level(model, model.remember(encoded), windows, config, full_length)[0].tokens,
        lambda: word_level(model.decoder, model.remember(encoded), config.beam, full_length).tokens,
    )


SPEED_UPS = {  # the peer's time over ours
    "beam_vs_transformers": partial(against_transformers, 3, 512),
    "beam_vs_transformers_128": partial(against_transformers, 3, 128),
    "greedy_vs_transformers": partial(against_transformers, 1, 512),
    "greedy_vs_transformers_128": partial(against_transformers, 1, 128),
}
RACES: dict[str, Callable[..., Race]] = {**SPEED_UPS, "two_level_vs_beam": against_plain_beam}


def seconds(work: Callable[[], object], device: torch.device) -> float:
    wait = torch.get_device_module(device).synchronize
    wait()
    start = time.perf_counter()
    work()
    wait()
    return time.perf_counter() - start


@torch.no_grad()
def race(key: str, repeats: int, device: torch.device) -> list[float]:
    """Each side's median time. They take turns, so that a busy moment costs both."""
    torch.manual_seed(0)
    sides = RACES[key](device)
    if not torch.equal(sides[0](), sides[1]()):  # in fp32, as AMP's rounding breaks near ties
        raise UserError(f"the two sides of {key} write different captions, so they are not timed")

    def timed(side: Callable[[], Tensor]) -> float:
        with autocast(device):
            return seconds(side, device)

    warm_up = int(device.type == "cuda")  # for AMP's kernels
    rounds = [list(map(timed, sides)) for _ in range(warm_up + repeats)]
    return list(map(median, zip(*rounds[warm_up:])))


class RandomTraining:
    """`pipeline.concaps.Training` with one batch in memory, where each image has its own text."""

    def __init__(self, config: Config, device: torch.device) -> None:
        self.config, self.device = config, device
        self.model = paper_model(config, ROBERTA["num_hidden_layers"] + 1, device)
        self.texts = TextFeatures(config, device, Cache(), TOKENS.pad)
        self.text = torch.randint(4, TOKENS.size, (config.batch, config.text_tokens)).tolist()
        self.parts = [context(config, *shape, CPU) for shape in PICTURE.values()]
        true, fake = torch.randint(4, TOKENS.size, (2, config.batch, CAPTION)).tolist()
        window = tuple(range(config.window))
        groups = [data.Group(n, window) for n in range(config.batch // config.window)]
        self.batch = data.make_batch(groups, true, fake, TOKENS)

    def tensors(self, batch: data.Batch) -> tuple[data.Batch, Encoded]:
        text_of = torch.arange(self.config.batch, device=self.device)
        parts = (moved(part, self.device) for part in self.parts)
        return moved(batch, self.device), Encoded(*self.texts.get(self.text), text_of, *parts)

    def task(self, phase: Phase) -> Task:
        setup = Setup("", "", synthetic=True, vocabulary=[], widths={}, brought=[])
        return Task(self.config, setup, self.model, [phase], iter(()), lambda b, _: b, None)


def paper_pace(steps: int, compiled: bool, device: torch.device) -> dict[str, Any]:
    """RoBERTa-large, the decoder, the losses and Adam; not the disk, nor validation."""
    from transformers import RobertaConfig, RobertaModel

    config = preset(preset="paper")
    shape: Any = ROBERTA | {"hidden_size": config.width, "vocab_size": TOKENS.size}
    if device.type == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        RobertaModel(RobertaConfig(max_position_embeddings=514, **shape)).save_pretrained(folder)
        training: Any = RandomTraining(replace(config, text_model=folder), device)
        task = concaps_task(training)
        if compiled:
            compile_layers(task.model)
        trainer, [phase] = Trainer(task, device), task.phases
        optimizer = torch.optim.Adam(trainer.weights, eps=phase.epsilon, fused=True)

        def train(count: int) -> None:
            for step in range(count):
                trainer.update(phase, step, [training.batch], optimizer)

        train(1 + steps // 4)  # untimed: it loads, compiles, and finds fp16's scale
        each = seconds(partial(train, steps), device) / steps
    pace = {"images_per_second": config.batch / each, "hours": config.steps * each / 3600}
    return pace | {"peak_gb": peak_gb(device), "compiled": compiled}


def peak_gb(device: torch.device) -> float | None:
    """What CUDA reserved; or else the most that this process has held, if the system tells."""
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved() / 1e9
    if sys.platform == "win32":
        return None
    from resource import RUSAGE_SELF, getrusage

    return getrusage(RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def text(result: dict[str, Any]) -> str:
    lines = [f"{result['device']}; PyTorch {result['torch']}"]
    for key, (ours, peer) in result["seconds"].items():
        meaning = "times as fast" if key in SPEED_UPS else "times as long"
        lines.append(f"{key:<28}{result[key]:5.2f} {meaning} ({ours:.3f} s against {peer:.3f} s)")
    if pace := result.get("paper"):
        memory = f"; {pace['peak_gb']:.1f} GB" if pace["peak_gb"] else ""
        lines.append(
            f"paper preset{', compiled' * pace['compiled']}: {pace['images_per_second']:.2f} "
            f"images/s, so {pace['hours']:,.1f} hours for all its steps{memory}"
        )
    return "\n".join(lines)


def make_parser() -> Parser:
    parser = Parser(prog="python -m experiments.bench", description=__doc__)
    add = parser.add_argument
    add("--only", nargs="*", choices=RACES, metavar="KEY", help=", ".join(RACES))
    add("--repeats", type=at_least(1), default=3, metavar="N", help="of each side (default: 3)")
    meaning = "training steps to time (default: 200 on CUDA, else 1; 0 with --only)"
    add("--paper-steps", type=at_least(0), metavar="N", help=meaning)
    add_device(parser)
    add_compile(parser)
    add("--json", action="store_true", help="print one JSON value and nothing else")
    return parser


def main(argv: list[str] | None = None) -> None:
    args = make_parser().parse_args(argv)
    device = choose_device(args.device)
    on_gpu, threads = device.type == "cuda", torch.get_num_threads()
    name = torch.cuda.get_device_name() if on_gpu else f"{device}, {threads} thread(s)"
    result: dict[str, Any] = {"device": name, "torch": str(torch.__version__), "seconds": {}}
    for key in RACES if args.only is None else args.only:
        notice(f"Timing {key}.")
        ours, peer = result["seconds"][key] = race(key, args.repeats, device)
        result[key] = peer / ours if key in SPEED_UPS else ours / peer
    usual = 0 if args.only is not None else 200 if on_gpu else 1
    if steps := usual if args.paper_steps is None else args.paper_steps:
        notice("Timing the paper preset's training.")
        result["paper"] = paper_pace(steps, bool(args.compile), device)
    print(json.dumps(result) if args.json else text(result))


if __name__ == "__main__":
    run_command(main)
