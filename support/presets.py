"""The presets: a value for every setting of support/settings.py."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from config import Config, flag, is_horizontal
from support.console import UserError, notice
from support.systems import MODELS, NEWS, PARAGRAPH, SYSTEMS, paper_of

PROTOCOL_OF = {model: "coco" if paper_of(model) == "mssrd" else "news" for model in MODELS}
ONLY_FOR = {
    "concaps": (
        *("lambdas", "mixer", "window", "beam", "caption_beam", "fakes", "span", "clip_each"),
        *("add_words", "picture_words", "drop_unused", "picture_names", "amp_all"),
        *("match_weight", "echo_penalty", "length_share", "compare_words", "doubt_penalty"),
        *("vertical_weight", "horizontal_weight", "unseen_penalty", "name_penalty", "quote"),
        "keyword_weight",
    ),
    "mssrd": (
        *("stages", "fusion", "gamma", "gate", "scheduled_sampling"),
        *("scst_steps", "scst_rate", "scst_temperature", "scst_epsilon", "scst_decay"),
        *("draft", "redecoder", "selection_scale", "first_stage", "drafts", "target"),
        *("retrieve", "shortlist"),
    ),
}


def protocol_of(config: Config) -> str:
    """Captions are scored as ConCaps scores them, whichever model wrote them."""
    return "news" if config.target == "caption" else PROTOCOL_OF[config.model]


REAL_PICTURES: dict[str, Any] = {"image_size": 224, "crop_size": 96}
SIGLIP: dict[str, Any] = {
    "image_model": "google/siglip-base-patch16-224",
    **REAL_PICTURES,
    "image_grid": 4,
    "cpu_amp": True,
}
PAPER_PICTURES: dict[str, Any] = {
    "image_model": "resnet152",
    "image_size": 224,
    "crop_size": 224,
    "detector": "yolov3u.pt",
    "detector_size": 416,
    "confidence": 0.3,
    "max_objects": 64,
}
PARAGRAPHS = Config(
    model="mssrd", clip=0.1, repeat_penalty=2 * math.log(2), max_faces=0, split_endings=True
)
NO_DETECTORS: dict[str, Any] = {"max_faces": 0, "max_objects": 0}
SHOW_ATTEND_TELL = Config(
    model="show-attend-tell", stages=0, scheduled_sampling=0.0, clip=0.1, **NO_DETECTORS
)

# Beyond the paper: what makes a short run's captions agree (docs/choices.md).
COHERENT: dict[str, Any] = {"add_words": True, "fakes": "article", "span": 12}
COHERENT |= {"beam": 6, "caption_beam": 16}
# What a small judge needs. It reads end states alone, and two convolutions reach 8 tokens back.
SMALL_HEADS: dict[str, Any] = {"mixer": "attention", "rate": 1e-3, "dropout": 0.0}
# With no generation loss to keep them apart, a higher rate makes all end states alike.
SMALL_JUDGE: dict[str, Any] = SMALL_HEADS | {"rate": 5e-4}
# A judge that compares words runs no encoder, so it can afford to read much of the article.
WORD_JUDGE: dict[str, Any] = {"compare_words": True, "context": "nearest", "text_tokens": 2048}
WORD_JUDGE |= {"max_tokens": 256, "head_width": 32, "steps": 400, "rate": 1e-2}
WORD_JUDGE |= {"validate_every": 200}
# What warm reads when its image model can't match a picture with words.
UNMATCHED: dict[str, Any] = {"context": "nearest", "text_tokens": 192, "picture_words": 0}
UNMATCHED |= {"match_weight": 0.0, "quote": False, "keyword_weight": 0.0}
# MSSRD's warm, when stage 0 is a decoder.
UNRETRIEVED: dict[str, Any] = {"retrieve": 0, "redecoder": "attention"}

PRESETS = {
    ("concaps", "small"): Config(steps=900, dropout=0.0, **COHERENT),
    ("concaps", "warm"): Config(
        preset="warm",
        steps=125,
        rate=1e-4,
        validate_every=125,
        val_images=50,
        text_model="facebook/bart-base",
        text_tokens=128,
        context="matched",
        picture_words=4,
        picture_names=2,
        match_weight=0.05,
        echo_penalty=2.0,
        length_share=0.75,
        amp_all=True,
        drop_unused=True,
        span=12,
        max_tokens=68,
        mix_layers=False,
        warm_start=True,
        trim_vocabulary=False,
        width=768,
        layers=6,
        heads=12,
        feed_forward=3072,
        mixer="attention",
        activation="gelu",
        head_width=256,
        repeat_penalty=5.0,
        unseen_penalty=0.7,
        name_penalty=2.0,
        doubt_penalty=5.0,
        quote=True,
        keyword_weight=8.0,
        **SIGLIP | NO_DETECTORS,
    ),
    ("concaps", "paper"): Config(
        preset="paper",
        steps=437_600,
        rate=1e-4,
        clip=0.1,
        clip_each=True,
        validate_every=4376,
        val_images=2000,
        text_model="FacebookAI/roberta-large",
        text_tokens=512,
        cache_text=False,
        face_model="vggface2",
        trim_vocabulary=False,
        max_tokens=100,
        width=1024,
        layers=4,
        heads=16,
        feed_forward=4096,
        head_width=1024,
        **PAPER_PICTURES,
    ),
    ("mssrd", "small"): replace(
        PARAGRAPHS,
        steps=1400,
        scst_steps=30,
        batch=16,
        rate=8e-3,
        scst_rate=1e-4,
        scheduled_sampling=0.0,
        gate="shift",
        selection_scale=0.5,
        validate_every=200,
        val_images=200,
        max_tokens=60,
        region_grid=2,
    ),
    ("mssrd", "warm"): replace(
        PARAGRAPHS,
        preset="warm",
        steps=600,
        short_share=0.35,
        end_soon=True,
        batch=16,
        rate=8e-3,
        scst_rate=3e-4,
        scst_epsilon=1e-3,
        scst_temperature=0.35,
        scheduled_sampling=0.0,
        first_stage_share=0.05,
        dropout=0.2,
        validate_every=150,
        val_images=250,
        stages=1,
        retrieve=8,
        shortlist=24,
        redecoder="quoting",
        redecoder_width=256,
        gate="shift",
        selection_scale=0.5,
        max_tokens=80,
        region_grid=2,
        **SIGLIP | NO_DETECTORS,
    ),
    ("mssrd", "paper"): replace(
        PARAGRAPHS,
        preset="paper",
        steps=43_725,  # 30 passes over Stanford's 14,575 images
        scst_steps=43_725,
        scst_decay=True,
        batch=10,
        rate=5e-4,
        dropout=0.5,
        validate_every=1458,
        val_images=2500,
        width=512,
        redecoder_width=1024,
        max_tokens=175,
        region_grid=7,
        **PAPER_PICTURES,
    ),
}

# A compared system sees the pictures as its paper's preset does, and trains on as many.
PICTURES = (*PAPER_PICTURES, "image_grid", "cpu_amp", "max_faces")
LIKE_CONCAPS = (*PICTURES, "steps", "batch", "text_model", "text_tokens")
LIKE_MSSRD = (
    *(*PICTURES, "region_grid", "rate", "dropout", "width", "min_count"),
    *("max_tokens", "repeat_penalty", "short_share", "end_soon", "validate_every", "val_images"),
    *("scst_rate", "scst_epsilon", "scst_temperature"),
)
FOR_NEWS: dict[str, dict[str, Any]] = {
    "small": {},
    "warm": {  # they start from random weights, so ConCaps's few steps would not do
        **{"steps": 600, "validate_every": 150, "val_images": 250, "dropout": 0.2},
        **{"max_tokens": 60, "repeat_penalty": 5.0, "rate": 4e-3},
    },
    "paper": {
        **{"steps": 205_125, "batch": 32, "validate_every": 2051, "val_images": 2000},
        **{"dropout": 0.2, "width": 512, "max_tokens": 31, "region_grid": 7},
    },
}
SECOND_PHASE = 0.1  # share of the steps


def budget(model: str, theirs: Config) -> dict[str, int]:
    """The settings that give a compared system as many steps and pictures as `theirs`."""
    total = theirs.steps + theirs.scst_steps
    second = round(SECOND_PHASE * total) * SYSTEMS[model].second_phase
    return {"batch": theirs.batch, "steps": total - second, "scst_steps": second}


def compared(model: str, name: str) -> Config:
    """The preset of that name, for a system of support/systems.py."""
    system, theirs = SYSTEMS[model], PRESETS[paper_of(model), name]
    values = {key: getattr(theirs, key) for key in (LIKE_CONCAPS if model in NEWS else LIKE_MSSRD)}
    if model in NEWS:
        values |= NO_DETECTORS | FOR_NEWS[name]
    else:
        values |= budget(model, theirs)
        values |= {"layers": 2} if name == "paper" else {"layers": 1, "rate": 4e-3}
    values |= system.paper if name == "paper" else system.small
    return replace(SHOW_ATTEND_TELL, model=model, preset=name, split_endings=True, **values)


PRESETS |= {(m, name): compared(m, name) for m in SYSTEMS for name in FOR_NEWS}


def refuse_foreign(model: str, names: Iterable[str]) -> None:
    """A setting of another model would do nothing, so it is more likely a mistake."""
    for name in names:
        if not takes(model, name):
            raise UserError(
                f"{flag(name)} is for --model {owner(name)}, not {model}; change one of them"
            )


def owner(name: str) -> str | None:
    return next((model for model, names in ONLY_FOR.items() if name in names), None)


def takes(model: str, name: str) -> bool:
    shared = model in PARAGRAPH and name.startswith(("scst_", "target"))
    return shared or owner(name) in (None, model)


def taken_by(model: str, settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if takes(model, name)}


def can_retrieve(overrides: dict[str, Any]) -> bool:
    """It takes SigLIP, a stage to re-decode, and no other stage 0."""
    taken = overrides.get("first_stage") or overrides.get("drafts")
    off = 0 in (overrides.get("stages"), overrides.get("retrieve"))
    return "siglip" in overrides.get("image_model", "siglip").lower() and not (taken or off)


def preset(model: str = "concaps", preset: str = "small", **overrides: Any) -> Config:
    warm_judge = preset == "warm" and is_horizontal(overrides.get("lambdas", ()))
    if model == "concaps" and overrides.get("compare_words", warm_judge):
        return Config(preset=preset, **WORD_JUDGE | overrides)
    if PRESETS[model, preset].retrieve and not can_retrieve(overrides):
        overrides = UNRETRIEVED | overrides
    config = replace(PRESETS[model, preset], **overrides)
    if (model, preset) == ("concaps", "small") and not config.lambdas[0]:
        return Config(**SMALL_JUDGE | overrides)
    if (model, preset) == ("concaps", "warm") and "siglip" not in config.image_model.lower():
        if overrides.get("context") == "matched":
            return config
        if "context" not in overrides:
            notice(f"{config.image_model} is not named SigLIP, so the context is the nearest text.")
        return replace(config, **UNMATCHED | overrides)
    return config
