"""The one table through which the core finds what it does not import.

beyond/, pages/ and baselines/ are rooms: they build on the core, which runs without them. A room's
file is loaded only when a flag, a stored run or a kind of input asks for it.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from support.console import UserError, flag

ROOT = Path(__file__).resolve().parents[1]

# The trained systems that each paper compares with, in the order of its tables.
NEWS = ("show-attend-tell", "tough-to-beat", "pooled-embeddings", "visual-news")
PARAGRAPH = ("regions-hierarchical", "rp-gan", "dam", "dual-cnn", "capg-vae", "dhpv", "cae-lstm")
SYSTEMS = NEWS + PARAGRAPH

# For each part that can be replaced: what asks for it, and the module or module:name that answers.
# Where a run has several of these flags, the first one decides.
PARTS = {
    "pipeline": {  # a module with the classes Inputs, Captioner and Training
        **{f"--model {name}": "baselines.pipeline" for name in SYSTEMS},
        "--retrieve": "beyond.retrieval",
        "--model mssrd": "pipeline.mssrd",
        "--compare-words": "beyond.word_judge",
        **dict.fromkeys(("--warm-start", "--context matched", "--drop-unused"), "beyond.warm"),
        **dict.fromkeys(("--unseen-penalty", "--name-penalty"), "beyond.warm"),
        "--model concaps": "pipeline.concaps",
    },
    "preset": {
        **{f"--model {name}": "baselines.presets:preset" for name in SYSTEMS},
        "--compare-words": "beyond.presets:word_judge",
        "--preset warm": "beyond.presets:warm",
    },
    "decoder": {"--add-words": "beyond.agreeing:WordsAdded", "--model concaps": "decoder:Decoder"},
    "fakes": {
        "--fakes corpus": "pipeline.targets:Targets",
        "--fakes article": "beyond.agreeing:NearMisses",
    },
    "redecoder": {
        "--redecoder paper": "mssrd:ReDecoder",
        "--redecoder attention": "beyond.redecoders:AttentiveReDecoder",
    },
    "drafts": {
        "--first-stage pretrained": "beyond.vlm:FirstStage",
        "--first-stage": "pipeline.drafts:FrozenRun",
        "--drafts": "pipeline.drafts:DraftsFile",
    },
    "baseline": {
        "--baseline lead": "baselines.extractive:lead_system",
        "--baseline textrank": "baselines.extractive:textrank_system",
        "--baseline match": "beyond.matching:match_system",
        "--baseline pretrained": "beyond.pretrained:pretrained_system",
    },
    "captioner": {"caption.py with no --run": "beyond.pretrained:pretrained_system"},
    "pages": {"reading a page": "pages.page", "writing a page": "pages.rewrite"},
}


def asked(part: str, settings: Mapping[str, Any]) -> Any:
    """The code that these settings ask for as that part, or None."""
    said = {flag(name) for name, value in settings.items() if value}
    said |= {f"{flag(name)} {value}" for name, value in settings.items()}
    return next((find(part, ask) for ask in PARTS[part] if ask in said), None)


def find(part: str, ask: str) -> Any:
    return load(PARTS[part][ask], ask)


def load(code: str, ask: str) -> Any:
    module, _, name = code.partition(":")
    file = Path(*module.split(".")).with_suffix(".py")
    if not (ROOT / file).is_file():
        raise UserError(
            f"{ask} needs {file.as_posix()}, which this copy of the project lacks; "
            f"restore {file.parts[0]}/, or do without it"
        )
    found = __import__(module, None, None, ["_"])  # not importlib's: see concaps/_flat.py
    return getattr(found, name) if name else found


def paper_of(model: str) -> str:
    """The paper whose task, corpora and scores a model shares."""
    return "mssrd" if model in ("mssrd", *PARAGRAPH) else "concaps"
