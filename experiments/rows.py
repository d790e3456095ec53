"""The papers' experiments, as data: the runs to train, and the rows that compare them."""

from dataclasses import dataclass, replace
from typing import Any

from baselines.presets import SYSTEMS
from config import Config
from pipeline.flags import flags
from support.rooms import NEWS, PARAGRAPH

REDECODERS = {"paper": "The paper's module", "attention": "Ours, with attention"}
UNMATCHED: dict[str, Any] = {"doubt_penalty": 0, "match_weight": 0}
DECODINGS: dict[str, dict[str, Any]] = {  # each does without more of warm's steering
    "no-doubt": {"doubt_penalty": 0},
    "no-match": UNMATCHED,
    "unsteered": UNMATCHED | {"echo_penalty": 0, "length_share": 0, "min_tokens": 31},
}
RUNS: dict[str, dict[str, Any]] = {  # each run's folder, and its settings beyond the preset's
    "concaps": {},
    **{model: {"model": model} for model in SYSTEMS},  # with the budget of the paper's preset
    **{f"{model}-longer": {"model": model} for model in NEWS},  # with their own
    "transform-and-tell": {"lambdas": (1, 0, 0, 0)},
    "vert": {"lambdas": (1, 0.01, 0, 0)},
    "vert-horicoh1": {"lambdas": (1, 0.01, 0.01, 0)},
    "vert-horicoh2": {"lambdas": (1, 0.01, 0, 0.1)},
    "as-printed": {"add_words": False, "fakes": "corpus", "span": 0, "beam": 3, "caption_beam": 3},
    "no-cues": {"picture_names": 0, "picture_words": 0},
    "unmatched": {"context": "nearest", "text_tokens": 192, "picture_words": 0, "match_weight": 0},
    "judge1": {"lambdas": (0, 0, 1, 0)},
    "judge2": {"lambdas": (0, 0, 0, 1)},
    "mssrd": {"model": "mssrd"},
    **{f"stages-{n}": {"model": "mssrd", "stages": n} for n in range(5)},
    **{fusion: {"model": "mssrd", "fusion": fusion} for fusion in ("product", "add")},
    "open": {"model": "mssrd", "gate": "open"},
    **{name: {"model": "mssrd", "redecoder": name} for name in REDECODERS},
}
RUNS |= {f"{name}-blank": RUNS[name] | {"draft": "blank"} for name in REDECODERS}
BASELINE = "stages-0"
JUDGES = ("judge1", "judge2")
SEEDS = (0, 1, 2)


@dataclass(frozen=True)
class System:
    """One way to get a caption for every test picture."""

    source: str  # a key of RUNS, or lead, textrank, match or references
    decode: str = ""  # greedy, beam or a key of DECODINGS, in place of the run's own way
    shuffle: str = ""
    stage: int = -1
    seed: int = 0
    matched: bool = False  # held to as many words, for each picture, as MSSRD's baseline writes

    @property
    def run(self) -> str:
        return self.source + (f"-seed{self.seed}" if self.seed else "")

    @property
    def name(self) -> str:
        stage = f"stage{self.stage}" if self.stage >= 0 else ""
        return "-".join(
            filter(None, (self.run, self.decode, self.shuffle, stage, "matched" * self.matched))
        )

    @property
    def reads(self) -> list[str]:
        """The runs that its texts depend on."""
        return [self.run] + [BASELINE] * self.matched


Row = tuple[str, System, System | None]  # label, system, and what the gain is over


@dataclass(frozen=True)
class Table:
    title: str
    about: str
    columns: tuple[str, ...]  # keys of a result
    gains: tuple[str, ...]  # those whose gain gets an interval
    rows: list[Row]


def over(base: System, rows: dict[str, System]) -> list[Row]:
    return [(label, system, None if system == base else base) for label, system in rows.items()]


NEWS_SCORES = ("bleu4", "meteor", "rouge", "cider", "ne_precision", "ne_recall")
VARIANTS = {
    "+VertCoh": System("vert"),
    "+VertCoh+HoriCoh1": System("vert-horicoh1"),
    "+VertCoh+HoriCoh2": System("vert-horicoh2"),
    "+VertCoh+HoriCoh1+HoriCoh2": System("concaps"),
}


def equal_budget(config: Config) -> str:
    return (
        f"Every trained row has {config.steps + config.scst_steps:,} steps of "
        f"{config.batch * config.accumulate} pictures, any second phase included, on the same "
        "picture encoder, and keeps its best checkpoint on validation."
    )


def copying(config: Config) -> dict[str, System]:
    """The systems that copy a sentence of the article."""
    rows = {"`lead`": System("lead"), "TextRank": System("textrank")}
    return rows | {"Best-matching sentence": System("match")} if has_parts(config) else rows


def has_parts(config: Config) -> bool:
    """Whether it is ConCaps's `warm`, with its matched context and its steering."""
    return config.context == "matched"


def concaps_systems(config: Config, longer: int = 0) -> list[Table]:
    """The main table. `longer` is the compared systems' own steps, where those are more."""
    ours = System("concaps")
    rows = copying(config) | {SYSTEMS[model].title: System(model) for model in NEWS}
    rows |= {"Transform and Tell": System("transform-and-tell")} | VARIANTS
    about = f"{equal_budget(config)} The gain is over the last row, the whole of ConCaps."
    about += " It and Transform and Tell start from a pretrained decoder." * config.warm_start
    title = "Captions (the shape of ConCaps Tables 2-4)"
    main = Table(title, about, NEWS_SCORES, ("cider",), over(ours, rows))
    again = over(ours, {SYSTEMS[model].title: System(f"{model}-longer") for model in NEWS})
    about = f"The same systems with their presets' {longer:,} steps. The gain is as above."
    return [main, *[Table("With more steps", about, NEWS_SCORES, ("cider",), again)] * bool(longer)]


def mssrd_systems(config: Config, facts: bool) -> list[Table]:
    gains = ("facts", "cider") if facts else ("cider",)
    scores = (*gains[:-1], "meteor", "cider", "bleu1", "bleu2", "bleu3", "bleu4", "words")
    rows = {SYSTEMS[model].title: System(model) for model in PARAGRAPH}
    rows |= {"The baseline, without MSSRD": System(BASELINE), "With MSSRD": System("mssrd")}
    about = (
        f"{equal_budget(config)} All decode greedily, with the same trigram penalty and limits on "
        "length. The gain is over the baseline."
    )
    title = "The compared systems (the shape of MSSRD Table 1)"
    return [Table(title, about, scores, gains, over(System(BASELINE), rows))]


def inputs_table(*shuffles: str) -> Table:
    ours = System("concaps")
    rows = {"ConCaps": ours} | {f"Shuffled {w}": replace(ours, shuffle=w) for w in shuffles}
    about = "Each picture, or text, is dealt to another example. The gain is over the true pairing."
    return Table("What the inputs add", about, NEWS_SCORES, ("cider",), over(ours, rows))


def concaps_main(config: Config) -> list[Table]:
    """What a single run can show."""
    ours, scores = System("concaps"), (*NEWS_SCORES, "repeats", "words")
    own = {"ConCaps, first level alone": replace(ours, decode="beam"), "ConCaps": ours}
    rows, gains = over(System("lead"), copying(config) | own), ("cider", "ne_precision")
    main = Table("Captions", "The gain is over `lead`.", scores, gains, rows)
    return [main, inputs_table("pictures")]


def concaps_tables() -> list[Table]:
    ours = System("concaps")
    tell = System("transform-and-tell")  # with no head, two-level decoding is plain beam search
    trained = {"Show Attend Tell": System("show-attend-tell"), "Transform and Tell": tell}
    models = trained | VARIANTS
    decodings = [
        row
        for label, system in VARIANTS.items()
        for row in over(
            replace(system, decode="beam"),
            {f"{label}, {way}": replace(system, decode=way) for way in ("greedy", "beam")}
            | {f"{label}, two-level": system},
        )
    ]
    by_seed = [
        row
        for seed in SEEDS
        for row in over(
            replace(tell, seed=seed),
            {
                f"Seed {seed}, Transform and Tell": replace(tell, seed=seed),
                f"Seed {seed}, ConCaps, plain beam": replace(ours, seed=seed, decode="beam"),
                f"Seed {seed}, ConCaps": replace(ours, seed=seed),
            },
        )
    ]
    by_seed.append(("Seed 0, ConCaps as printed", System("as-printed"), tell))
    return [
        Table(
            "Coherence (the shape of ConCaps Table 5)",
            "The gain is over Transform and Tell.",
            ("horicoh1", "horicoh2", "agreement"),
            ("horicoh1", "horicoh2", "agreement"),
            over(tell, {"References": System("references")} | models),
        ),
        Table(
            "Decoding",
            "The gain is over the same model's plain beam search.",
            ("cider", "ne_precision", "agreement"),
            ("cider", "agreement"),
            decodings,
        ),
        Table(
            "Coherence over three seeds",
            "The gain is over the same seed's Transform and Tell, which is `--lambdas 1,0,0,0`. "
            f"As printed is `{' '.join(flags(RUNS['as-printed']))}`.",
            ("cider", "ne_precision", "ne_recall", "agreement"),
            ("cider", "agreement"),
            by_seed,
        ),
        inputs_table("pictures", "texts"),
    ]


def parts_table() -> Table:
    ours = System("concaps")
    rows = {
        "ConCaps": ours,
        "Names and figures not doubted": replace(ours, decode="no-doubt"),
        "Nor candidates matched with the picture": replace(ours, decode="no-match"),
        "Nor steered; 31 tokens at least": replace(ours, decode="unsteered"),
        "Trained with no names or words first": System("no-cues"),
        "Trained on the nearest text": System("unmatched"),
    }
    about, gains = "The gain is over the whole preset.", ("cider", "ne_precision")
    scores = (*gains, "ne_recall", "words")
    return Table("What warm's parts add", about, scores, gains, over(ours, rows))


def mssrd_tables(full: bool, config: Config, facts: bool) -> list[Table]:
    """`config` is the preset's. A corpus with `facts` to check is small, and gets more seeds."""
    gains = ("facts", "cider") if facts else ("cider",)
    scores = (*gains[:-1], "meteor", "cider", "bleu1", "bleu2", "bleu3", "bleu4", "words", "spread")
    brief = (*gains, "words")
    ours, first, baseline = System("mssrd"), System("mssrd", stage=0), System(BASELINE)
    kinds = {n: System(n) for n in REDECODERS if full} | {config.redecoder: ours}

    def stages(n: int) -> str:
        return f"{n} stage{'s' * (n > 1)}"

    rows, own = {"0 stages: the baseline": baseline}, stages(config.stages)
    for n in (1, 2, 3, 4) if full else (config.stages,):
        rows[stages(n)] = ours if n == config.stages else System(f"stages-{n}")
    rows |= {f"{own}, `--fusion {name}`": System(name) for name in ("product", "add") if full}
    others = {n: system for n, system in kinds.items() if system != ours}
    rows |= {f"{own}, `--redecoder {n}`": system for n, system in others.items()}

    within = {f"Stage {n}": replace(ours, stage=n) for n in range(config.stages)}
    within[f"Stage {config.stages}"] = ours
    within[f"Stage {config.stages}, shuffled pictures"] = replace(ours, shuffle="pictures")

    controls: list[Row] = []
    for name, system in kinds.items():
        label, blank = REDECODERS[name], System(f"{name}-blank")
        controls += over(blank, {f"{label}, `--draft blank`": blank, label: system})
    controls.append((f"{REDECODERS[config.redecoder]}, `--gate open`", System("open"), ours))

    def held(system: System) -> System:
        return replace(system, matched=True)

    matched = over(baseline, {label: s if s == baseline else held(s) for label, s in rows.items()})
    matched += [(label, held(system), base and held(base)) for label, system, base in controls]

    seeds = []
    for seed in SEEDS:
        alone, drafted, last = (replace(s, seed=seed) for s in (baseline, first, ours))
        named = {"the baseline": alone, "stage 0": drafted, "the last stage": last}
        seeds += over(alone, {f"Seed {seed}, {label}": system for label, system in named.items()})

    tables = [
        Table(
            "Paragraphs (the shape of MSSRD Table 2)",
            "A run for each row, with the same steps. The gain is over the baseline. The preset "
            f"has `--redecoder {config.redecoder}`.",
            scores,
            gains,
            over(baseline, rows),
        ),
        Table(
            "The stages of one run",
            "The gain is over stage 0. Words and Spread are the mean and the standard deviation "
            "of a paragraph's length.",
            scores,
            gains,
            over(first, within),
        ),
        Table(
            "Controls",
            "A run for each row. A re-decoder's gain is over the same one trained with a blank "
            "draft. The last row's is over the same one with its gates.",
            brief,
            gains,
            controls,
        ),
        Table(
            "At matched length",
            "The last stage may not end until it has as many words as the baseline wrote for that "
            "picture, and is cut there. Each gain is over the same system as above.",
            brief,
            gains,
            matched,
        ),
    ]
    about = "The gain is over the same seed's baseline."
    return tables + [Table("Three seeds", about, brief, gains, seeds)] * facts
