"""What a run stores beside its weights, and how that of any release is read today."""

from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from config import Config
from support.console import UserError, flag

FORMAT = 1

# What a run did that was stored before these settings existed. Today's defaults have no say in it.
IMPLIED: dict[str, Any] = {
    "accumulate": 1,
    "fakes": "corpus",
    "draft": "previous",
    "redecoder": "paper",
    "selection_scale": 0.2,
    "region_scale": 1.0,
    "first_stage_sight": 0,
    "scst_epsilon": 1e-8,
    **dict.fromkeys(("first_stage", "drafts", "encoding", "target"), ""),
    **dict.fromkeys(("cpu_amp", "amp_all", "clip_each", "scst_decay", "drop_unused"), False),
    **dict.fromkeys(("add_words", "split_endings", "end_soon", "compare_words"), False),
    **dict.fromkeys(("min_tokens", "image_grid", "span", "retrieve"), 0),
    **dict.fromkeys(("picture_words", "picture_names"), 0),
    **dict.fromkeys(("short_share", "unseen_penalty", "name_penalty"), 0.0),
}
RETIRED = (  # no weight depends on them
    *("quote", "keyword_weight", "shortlist"),
    *("doubt_penalty", "echo_penalty", "length_share", "match_weight"),
)


@dataclass(frozen=True)
class Setup:
    """What the training data decided. With the config, it is all that rebuilds a model."""

    data: str  # the corpus folder
    fingerprint: str  # of its articles.jsonl
    synthetic: bool  # whether that is the toy corpus
    vocabulary: list[Any]  # MSSRD's words, or ConCaps's byte pairs (empty if all are kept)
    widths: dict[str, int]  # of each kind of feature
    brought: list[str]  # the kinds of feature that came with the corpus
    text_states: int = 0  # how many the layer mix weighs
    tagger: str = ""  # what found the entities for the fakes
    shortest: int = 0  # the --min-tokens that --short-share comes to
    words: tuple[str, ...] = ()  # that a picture is matched with, for --picture-words
    first_stage: str = ""  # if MSSRD has none of its own: a frozen run's hash, file, or retrieved
    sentences: tuple[str, ...] = ()  # that beyond/retrieval.py chooses from


def stamped(config: Config, setup: Setup) -> dict[str, Any]:
    """What every checkpoint begins with."""
    return {"format": FORMAT, "config": asdict(config), "setup": asdict(setup)}


def summary(config: Config, setup: Setup) -> dict[str, Any]:
    """What config.json holds: the settings, and the short parts of the setup."""
    settings, long = asdict(config), ("vocabulary", "words", "sentences")
    facts = {k: v for k, v in asdict(setup).items() if k not in (*long, *settings)}
    return {"format": FORMAT} | settings | facts


def read_checkpoint(stored: dict[str, Any], file: Path) -> dict[str, Any]:
    """With its `config` and `setup` as objects, and the `retired` flags that it was using."""
    check_format(stored, file)
    setup, settings = stored["setup"], stored["config"]
    setup = {k: v for k, v in setup.items() if k != "habits"}  # only retired settings read those
    retired = [flag(name) for name in RETIRED if settings.get(name)]
    retired += ["--redecoder quoting"] * (settings.get("redecoder") == "quoting")
    config = read_config(settings, file)
    return stored | {"config": config, "setup": Setup(**setup), "retired": retired}


def read_summary(stored: dict[str, Any], file: Path) -> Config:
    check_format(stored, file)
    facts = {"format", *(each.name for each in fields(Setup))} - {"first_stage"}
    return read_config({k: v for k, v in stored.items() if k not in facts}, file)


def read_config(stored: dict[str, Any], file: Path) -> Config:
    """No setting is guessed, and none is dropped unseen: either would change the model."""
    names = [each.name for each in fields(Config)]
    if unknown := sorted(stored.keys() - {*names, *RETIRED}):
        raise UserError(f"{file} has the setting {unknown[0]!r}, unknown here; upgrade ConCaps")
    values = {name: (IMPLIED | stored)[name] for name in names}
    values["lambdas"] = tuple(values["lambdas"])
    if values["redecoder"] == "quoting":  # it had the same weights
        values["redecoder"] = "attention"
    return Config(**values)


def check_format(stored: dict[str, Any], file: Path) -> None:
    if stored["format"] != FORMAT:
        raise UserError(
            f"{file} has format {stored['format']}, and this version reads {FORMAT}; "
            "upgrade ConCaps"
        )
