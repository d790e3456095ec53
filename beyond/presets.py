"""The `warm` preset: the papers' models on pretrained parts, to study real pictures on a CPU.

For ConCaps it turns on all that warm.py joins. For MSSRD it is the
paper's two decoders, reading SigLIP's features, with a least length for a paragraph.

Worth: docs/results.md has both beside their controls.
"""

from dataclasses import replace
from typing import Any

from config import PARAGRAPHS, Config
from support.console import UserError, notice

SIGLIP: dict[str, Any] = {
    "image_model": "google/siglip-base-patch16-224",
    "image_size": 224,
    "crop_size": 96,
    "image_grid": 4,
    "max_faces": 0,
    "max_objects": 0,
    "cpu_amp": True,
}
WARM = {
    "concaps": Config(
        preset="warm",
        steps=125,
        rate=1e-4,
        validate_every=125,
        val_images=50,
        amp_all=True,
        # The decoder starts as BART's (warm_start.py).
        warm_start=True,
        text_model="facebook/bart-base",
        mix_layers=False,
        trim_vocabulary=False,
        width=768,
        layers=6,
        heads=12,
        feed_forward=3072,
        mixer="attention",
        activation="gelu",
        drop_unused=True,
        max_tokens=68,
        head_width=256,
        # SigLIP chooses what it reads (matching.py).
        context="matched",
        picture_words=4,
        picture_names=2,
        # Its search is steered (steering.py).
        repeat_penalty=5.0,
        unseen_penalty=0.7,
        name_penalty=2.0,
        **SIGLIP,
    ),
    "mssrd": replace(
        PARAGRAPHS,
        preset="warm",
        steps=600,
        batch=16,
        rate=8e-3,
        first_stage_share=0.05,
        scheduled_sampling=0.0,
        dropout=0.2,
        validate_every=150,
        val_images=250,
        stages=1,
        redecoder_width=256,
        gate="shift",
        selection_scale=0.5,
        region_grid=2,
        # A short run ends its paragraphs too soon.
        max_tokens=80,
        short_share=0.35,
        end_soon=True,
        # For --scst-steps. With the usual ε, words that were never drawn would take full steps.
        scst_rate=3e-4,
        scst_epsilon=1e-3,
        scst_temperature=0.35,
        **SIGLIP,
    ),
}
# What ConCaps reads when its image model can't match a picture with words.
UNMATCHED = replace(WARM["concaps"], context="nearest", text_tokens=192, picture_words=0)
# A judge that compares words runs no encoder, so it can afford to read much of the article.
WORD_JUDGE = Config(
    compare_words=True,
    context="nearest",
    text_tokens=2048,
    max_tokens=256,
    head_width=32,
    steps=400,
    rate=1e-2,
    validate_every=200,
)


def warm(model: str, preset: str, **flags: Any) -> Config:
    if is_horizontal(flags.get("lambdas", ())) and "compare_words" not in flags:
        return word_judge(model, preset, **flags)
    if model == "concaps" and "image_model" in flags and flags.get("context") != "matched":
        from support.pretrained import vision_type  # late, as it waits for PyTorch

        if vision_type(flags["image_model"]) != "siglip":
            if "context" not in flags:
                notice(f"{flags['image_model']} is no SigLIP, so the context is the nearest text.")
            return replace(UNMATCHED, **flags)
    return replace(WARM[model], **flags)


def word_judge(model: str, preset: str, **flags: Any) -> Config:
    if not is_horizontal(flags.get("lambdas", ())):
        raise UserError("--compare-words is for a judge; add --judges, or leave it out")
    return replace(WORD_JUDGE, preset=preset, **flags)


def is_horizontal(lambdas: tuple[float, ...]) -> bool:
    """Whether one horizontal loss is on, and no other: the weights of a judge."""
    return [*map(bool, lambdas)] in ([0, 0, 1, 0], [0, 0, 0, 1])
