"""The papers' experiments, as data: the runs to train, and the lists that compare.py is handed."""

from typing import Any, NamedTuple

from baselines.presets import SYSTEMS
from config import Config
from support.rooms import NEWS, PARAGRAPH

REDECODERS = ("paper", "attention")
RUNS: dict[str, dict[str, Any]] = {  # each run's folder, and its settings beyond the preset's
    **{model: {"model": model} for model in SYSTEMS},  # with the budget of the paper's preset
    **{f"{model}-longer": {"model": model} for model in NEWS},  # with their own
    "concaps": {},
    "transform-and-tell": {"lambdas": (1, 0, 0, 0)},
    "vert": {"lambdas": (1, 0.01, 0, 0)},
    "vert-horicoh1": {"lambdas": (1, 0.01, 0.01, 0)},
    "vert-horicoh2": {"lambdas": (1, 0.01, 0, 0.1)},
    "add-words": {"add_words": True, "fakes": "article"},
    "judge1": {"lambdas": (0, 0, 1, 0)},
    "judge2": {"lambdas": (0, 0, 0, 1)},
    "mssrd": {"model": "mssrd"},
    "open": {"model": "mssrd", "gate": "open"},
    **{f"stages-{n}": {"model": "mssrd", "stages": n} for n in range(5)},
    **{name: {"model": "mssrd", "fusion": name} for name in ("product", "add")},
    **{name: {"model": "mssrd", "redecoder": name} for name in REDECODERS},
}
RUNS |= {f"{name}-blank": RUNS[name] | {"draft": "blank"} for name in REDECODERS}
SEEDS = (1, 2)  # beside 0
RUNS |= {f"{name}-seed{n}": own | {"seed": n} for name, own in RUNS.items() for n in SEEDS}
JUDGES = ("judge1", "judge2")


class Table(NamedTuple):
    title: str
    rows: dict[str, str]  # a label, and an item of compare.py that starts with a key of RUNS
    within: tuple[str, ...] = ("all",)  # the choices of --rows that have it
    about: str = ""


def equal_budget(config: Config) -> str:
    return (
        f"Every trained row has {config.steps + config.scst_steps:,} steps of "
        f"{config.batch * config.accumulate} pictures, any second phase included, on the same "
        "picture encoder, and keeps its best checkpoint on validation."
    )


def concaps_tables(config: Config, longer: bool) -> list[Table]:
    """`longer` says that the compared systems' own presets have more steps than this one."""
    tell = {"Transform and Tell": "transform-and-tell"}
    copying = {"`lead`": "concaps --baseline lead", "TextRank": "concaps --baseline textrank"}
    if config.context == "matched":
        copying["Best-matching sentence"] = "concaps --baseline match"
    variants = {
        "+VertCoh": "vert",
        "+VertCoh+HoriCoh1": "vert-horicoh1",
        "+VertCoh+HoriCoh2": "vert-horicoh2",
        "+VertCoh+HoriCoh1+HoriCoh2": "concaps",
    }
    systems = tell | copying | {SYSTEMS[model].title: model for model in NEWS} | variants
    about = equal_budget(config)
    about += " ConCaps and Transform and Tell start from a pretrained decoder." * config.warm_start
    again = tell | {SYSTEMS[model].title: f"{model}-longer" for model in NEWS}
    levels = {"ConCaps, plain beam": "concaps:beam", "ConCaps": "concaps"}
    ours = {"`--add-words --fakes article`": "add-words"}
    ours |= {} if config.span else {"`--span 12`": "concaps --span 12"}
    shuffled = {f"Shuffled {what}": f"concaps --shuffle {what}" for what in ("pictures", "texts")}
    coherence = tell | variants | {"References": "concaps:references"}

    tables = [
        Table("Captions", copying | levels, ("main",)),
        Table("Captions (the shape of ConCaps Tables 2-4)", systems, ("all", "systems"), about),
        *[Table("With their own presets' steps", again, ("all", "systems"))] * longer,
        Table("Coherence (the shape of ConCaps Table 5)", coherence),
        Table("Beyond the paper", {"ConCaps": "concaps"} | ours),
        Table("What the inputs add", {"ConCaps": "concaps"} | shuffled, ("all", "main")),
    ]
    for label, run in variants.items():
        ways = {"Plain beam": f"{run}:beam", "Greedy": f"{run} --decode greedy", "Two-level": run}
        tables.append(Table(f"Decoding {label}", ways))
    return tables + [seeded(tell | levels, seed) for seed in SEEDS]


def mssrd_tables(config: Config, small: bool) -> list[Table]:
    """A `small` corpus gets more seeds, even with `--rows main`."""
    both, baseline = ("all", "main"), {"The baseline, without MSSRD": "stages-0"}
    ours = {"With MSSRD": "mssrd"}
    systems = baseline | {SYSTEMS[model].title: model for model in PARAGRAPH} | ours
    about = f"{equal_budget(config)} All decode greedily, with the same penalty and limits."
    kinds = {name: name for name in REDECODERS} | {config.redecoder: "mssrd"}
    varied = {f"`--stages {n}`": f"stages-{n}" for n in range(1, 5) if n != config.stages}
    varied |= {f"`--fusion {name}`": name for name in ("product", "add")}
    varied |= {f"`--redecoder {name}`": run for name, run in kinds.items() if run != "mssrd"}
    stages = {f"Stage {n}": f"mssrd:stage{n}" for n in range(config.stages + 1)}
    stages["Shuffled pictures"] = "mssrd --shuffle pictures"
    preset = f"The preset has `--stages {config.stages} --redecoder {config.redecoder}`."

    tables = [
        Table("Systems (the shape of MSSRD Table 1)", systems, ("all", "systems"), about),
        Table("Paragraphs", baseline | ours, ("main",), preset),
        Table("Paragraphs (the shape of MSSRD Table 2)", baseline | ours | varied, about=preset),
        Table("The stages of one run", stages, both),
        Table("What the gates add", {"`--gate open`": "open"} | ours, both),
    ]
    for name, run in kinds.items():
        rows = {"`--draft blank`": f"{name}-blank", "With the draft": run}
        within = both if run == "mssrd" else ("all",)
        tables.append(Table(f"What the draft adds to `--redecoder {name}`", rows, within))
    rows = baseline | {"Stage 0": "mssrd:stage0"} | ours
    return tables + [seeded(rows, seed)._replace(within=both) for seed in SEEDS if small]


def seeded(rows: dict[str, str], seed: int) -> Table:
    parts = {label: item.partition(":") for label, item in rows.items()}
    return Table(f"Seed {seed}", {k: f"{a}-seed{seed}{b}{c}" for k, (a, b, c) in parts.items()})
