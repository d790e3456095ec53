"""The trained systems that the papers compare with, in the order of their tables.

To add one, write baselines/NAME.py and give it a line here. It then has a --model, the three
presets, and a row in the tables.
"""

from typing import Any, NamedTuple


class Compared(NamedTuple):
    code: str  # its class, in the file of its name
    title: str  # "after" a paper whose equations we could not check
    second_phase: bool = False  # whether its presets end with --scst-steps
    small: dict[str, Any] = {}  # its own settings in the small and warm presets
    paper: dict[str, Any] = {}  # and in the paper preset


NEWS = {  # beside ConCaps: they learn captions
    "show-attend-tell": Compared("ShowAttendTell", "Show Attend Tell"),
    "tough-to-beat": Compared("ToughToBeat", "Tough-to-beat"),
    "pooled-embeddings": Compared("PooledEmbeddings", "Pooled Embeddings"),
    "visual-news": Compared(
        "VisualNews",
        "Visual News Captioner",
        paper={"rate": 5e-4, "dropout": 0.1, "heads": 8, "feed_forward": 512, "text_tokens": 300},
    ),
}
PARAGRAPH = {  # beside MSSRD: they learn descriptions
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
        True,
        {"rate": 8e-3},
        {"width": 1024, "rate": 1e-4, "scst_rate": 5e-6},
    ),
}
SYSTEMS = NEWS | PARAGRAPH
MODELS = ("concaps", "mssrd", *SYSTEMS)


def paper_of(model: str) -> str:
    """The paper whose task, corpora and scores a model shares."""
    return "mssrd" if model == "mssrd" or model in PARAGRAPH else "concaps"


def title_of(model: str) -> str:
    return {"concaps": "ConCaps", "mssrd": "MSSRD"}.get(model) or SYSTEMS[model].title
