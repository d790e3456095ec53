"""The compared systems' titles and presets. They do not follow the papers' presets as those change.

A system sees the pictures as its paper's preset of the same name does, and trains on as many.
"""

import math
from typing import Any, NamedTuple

from config import PAPER_PICTURES, Config
from support.console import UserError
from support.rooms import NEWS

Settings = dict[str, Any]
SECOND_PHASE = 0.1  # share of the steps


class Compared(NamedTuple):
    code: str  # its class, in the file of its name
    title: str  # "after" a paper whose equations we could not check
    second_phase: bool = False  # whether its presets end with --scst-steps
    small: Settings = {}  # its own settings in the small and warm presets
    paper: Settings = {}  # and in the paper preset


SYSTEMS = {
    "show-attend-tell": Compared("ShowAttendTell", "Show Attend Tell"),
    "tough-to-beat": Compared("ToughToBeat", "Tough-to-beat"),
    "pooled-embeddings": Compared("PooledEmbeddings", "Pooled Embeddings"),
    "visual-news": Compared(
        "VisualNews",
        "Visual News Captioner",
        paper={"rate": 5e-4, "dropout": 0.1, "heads": 8, "feed_forward": 512, "text_tokens": 300},
    ),
    "regions-hierarchical": Compared("RegionsHierarchical", "Regions-Hierarchical"),
    "rp-gan": Compared("RPGAN", "After RP-GAN", second_phase=True),
    "dam": Compared("DAM", "After DAM"),
    "dual-cnn": Compared(
        "DualCNN",
        "Dual-CNN",
        small={"layers": 2, "rate": 3e-3},
        paper={"width": 1024, "layers": 4, "rate": 1e-3},
    ),
    "capg-vae": Compared("CAPGVAE", "After CAPG-VAE"),
    "dhpv": Compared("DHPV", "After DHPV", second_phase=True),
    "cae-lstm": Compared(
        "CAELSTM",
        "After CAE-LSTM",
        second_phase=True,
        small={"rate": 8e-3},
        paper={"width": 1024, "rate": 1e-4, "scst_rate": 5e-6},
    ),
}

EVERY: Settings = {
    "stages": 0,
    "scheduled_sampling": 0.0,
    "clip": 0.1,
    "max_faces": 0,
    "split_endings": True,
}
PICTURES: dict[str, Settings] = {
    "small": {},
    "warm": {
        "image_model": "google/siglip-base-patch16-224",
        "image_size": 224,
        "crop_size": 96,
        "image_grid": 4,
        "max_objects": 0,
        "cpu_amp": True,
    },
    "paper": PAPER_PICTURES,
}
FOR_CAPTIONS: dict[str, Settings] = {
    "small": {"steps": 1800},
    "warm": {  # they start from random weights, so ConCaps's few steps would not do
        "steps": 600,
        "rate": 4e-3,
        "dropout": 0.2,
        "validate_every": 150,
        "val_images": 250,
        "text_model": "facebook/bart-base",
        "max_tokens": 60,
        "repeat_penalty": 5.0,
    },
    "paper": {
        "steps": 205_125,
        "batch": 32,
        "dropout": 0.2,
        "validate_every": 2051,
        "val_images": 2000,
        "text_model": "FacebookAI/roberta-large",
        "text_tokens": 512,
        "width": 512,
        "max_tokens": 31,
        "region_grid": 7,
    },
}
FOR_PARAGRAPHS: dict[str, Settings] = {
    "small": {
        "steps": 1630,
        "batch": 16,
        "rate": 4e-3,
        "scst_rate": 1e-4,
        "validate_every": 200,
        "val_images": 200,
        "layers": 1,
        "max_tokens": 60,
        "region_grid": 1,
    },
    "warm": {
        "steps": 600,
        "batch": 16,
        "rate": 4e-3,
        "scst_rate": 3e-4,
        "scst_epsilon": 1e-3,
        "scst_temperature": 0.35,
        "dropout": 0.2,
        "validate_every": 150,
        "val_images": 250,
        "layers": 1,
        "max_tokens": 80,
        "short_share": 0.35,
        "end_soon": True,
        "region_grid": 2,
    },
    "paper": {
        "steps": 87_450,
        "batch": 10,
        "rate": 5e-4,
        "dropout": 0.5,
        "validate_every": 1458,
        "val_images": 2500,
        "width": 512,
        "max_tokens": 175,
        "region_grid": 7,
    },
}


def preset(model: str, name: str, **flags: Any) -> Config:
    system, values = SYSTEMS[model], EVERY | PICTURES[name]
    if model in NEWS:
        values |= FOR_CAPTIONS[name] | {"max_objects": 0}
    else:
        values |= FOR_PARAGRAPHS[name] | {"repeat_penalty": 2 * math.log(2)}
        values |= phases(model, values["steps"])
    values |= system.paper if name == "paper" else system.small
    config = Config(model=model, preset=name, **values | flags)
    if model == "visual-news" and config.width % config.heads:
        raise UserError(f"--width {config.width} must be a multiple of --heads {config.heads}")
    return config


def phases(model: str, total: int) -> dict[str, int]:
    """A system's share of so many steps, for each of its phases."""
    second = round(SECOND_PHASE * total) * SYSTEMS[model].second_phase
    return {"steps": total - second, "scst_steps": second}
