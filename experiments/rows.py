"""The papers' experiments, as data: the runs to train, and the rows that compare them."""

from dataclasses import dataclass, replace
from typing import Any

from support.systems import NEWS, PARAGRAPH, SYSTEMS

from config import UNMATCHED, Config
from pipeline.flags import flags

REDECODERS = {
    "paper": "The paper's module",
    "attention": "Ours, with attention",
    "quoting": "Ours, quoting a retrieved draft",
}
OWN_DRAFT = ("paper", "attention")  # in their rows, stage 0 is the top-down decoder
UNGUIDED: dict[str, Any] = {"quote": False, "keyword_weight": 0}
UNSTEERED = UNGUIDED | {"doubt_penalty": 0, "match_weight": 0, "echo_penalty": 0, "length_share": 0}
DECODINGS: dict[str, dict[str, Any]] = {  # each does without one more of warm's parts
    "no-quote": {"quote": False},
    "no-keywords": UNGUIDED,
    "no-doubt": UNGUIDED | {"doubt_penalty": 0},
    "no-match": UNGUIDED | {"doubt_penalty": 0, "match_weight": 0},
    "unsteered": UNSTEERED | {"min_tokens": 31},
}
RESNET_WARM: dict[str, Any] = {  # warm with no SigLIP, and with both detectors
    **UNMATCHED | UNSTEERED,
    **{"image_model": "timm/resnet18.a1_in1k", "image_grid": 0, "max_faces": 4, "max_objects": 8},
    **{"steps": 200, "validate_every": 100, "val_images": 300, "short_share": 0.4},
    **{"picture_names": 0, "max_tokens": 48, "span": 0, "amp_all": False},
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
    "unmatched": UNMATCHED,
    "resnet": RESNET_WARM,
    "judge1": {"lambdas": (0, 0, 1, 0)},
    "judge2": {"lambdas": (0, 0, 0, 1)},
    "mssrd": {"model": "mssrd"},
    **{f"stages-{n}": {"model": "mssrd", "stages": n} for n in range(5)},
    **{fusion: {"model": "mssrd", "fusion": fusion} for fusion in ("product", "add")},
    "open": {"model": "mssrd", "gate": "open"},
    **{name: {"model": "mssrd", "redecoder": name, "retrieve": 0} for name in OWN_DRAFT},
    "quoting": {"model": "mssrd", "redecoder": "quoting"},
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
    seeds: tuple[int, ...] = (0,)  # several are averaged
    matched: bool = False  # held to as many words, for each picture, as MSSRD's baseline writes

    @property
    def run(self) -> str:
        return self.source + (f"-seed{self.seeds[0]}" if self.seeds[0] else "")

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

    def each_seed(self) -> list["System"]:
        return [replace(self, seeds=(seed,)) for seed in self.seeds]


@dataclass(frozen=True)
class Table:
    title: str
    about: str
    columns: tuple[str, ...]  # keys of a result
    gains: tuple[str, ...]  # those whose gain gets an interval
    rows: list[tuple[str, System, System | None]]  # label, system, and what the gain is over


def over(base: System, rows: dict[str, System]) -> list[tuple[str, System, System | None]]:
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


def concaps_systems(config: Config, longer: int = 0) -> list[Table]:
    """The main table. `longer` is the compared systems' own steps, where those are more."""
    ours = System("concaps")
    rows = {"`lead`": System("lead"), "TextRank": System("textrank")}
    rows |= {"Best-matching sentence": System("match")} if config.context == "matched" else {}
    rows |= {each.title: System(model) for model, each in NEWS.items()}
    rows |= {"Transform and Tell": System("transform-and-tell")} | VARIANTS
    about = f"{equal_budget(config)} The gain is over the last row, the whole of ConCaps."
    about += " It and Transform and Tell start from a pretrained decoder." * config.warm_start
    title = "Captions (the shape of ConCaps Tables 2-4)"
    main = Table(title, about, NEWS_SCORES, ("cider",), over(ours, rows))
    again = over(ours, {each.title: System(f"{model}-longer") for model, each in NEWS.items()})
    about = f"The same systems with their presets' {longer:,} steps. The gain is as above."
    return [main, *[Table("With more steps", about, NEWS_SCORES, ("cider",), again)] * bool(longer)]


def mssrd_systems(config: Config, facts: bool = False) -> list[Table]:
    gains = ("facts", "cider") if facts else ("cider",)
    scores = (*gains[:-1], "meteor", "cider", "bleu1", "bleu2", "bleu3", "bleu4", "words")
    rows = {each.title: System(model) for model, each in PARAGRAPH.items()}
    rows |= {"The baseline, without MSSRD": System(BASELINE), "With MSSRD": System("mssrd")}
    about = (
        f"{equal_budget(config)} All decode greedily, with the same trigram penalty and limits on "
        "length. The gain is over the baseline."
    )
    title = "The compared systems (the shape of MSSRD Table 1)"
    return [Table(title, about, scores, gains, over(System(BASELINE), rows))]


def concaps_tables(full: bool, config: Config | None = None, parts: bool = False) -> list[Table]:
    """A matched context adds a table of warm's parts: the keywords' uses, and the other `parts`."""
    config = config or Config()
    matched = config.context == "matched"
    scores, ours, lead = NEWS_SCORES, System("concaps"), System("lead")
    copying = {"`lead`": lead, "TextRank": System("textrank")}
    copying |= {"Best-matching sentence": System("match")} if matched else {}
    shuffles = ("pictures", "texts") if full else ("pictures",)
    controls = Table(
        "What the inputs add",
        "Each picture, or text, is dealt to another example. The gain is over the true pairing.",
        scores,
        ("cider",),
        over(
            ours, {"ConCaps": ours} | {f"Shuffled {w}": replace(ours, shuffle=w) for w in shuffles}
        ),
    )
    if not full:
        plain = {"ConCaps, first level alone": replace(ours, decode="beam"), "ConCaps": ours}
        rows, gains = over(lead, copying | plain), ("cider", "ne_precision")
        main = Table(
            "Captions",
            "The gain is over `lead`.",
            scores + ("repeats", "words") * matched,
            gains,
            rows,
        )
        own = parts_table(config, parts)
        return [main, controls, *[own] * (matched and len(own.rows) > 1)]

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
            replace(tell, seeds=(seed,)),
            {
                f"Seed {seed}, Transform and Tell": replace(tell, seeds=(seed,)),
                f"Seed {seed}, ConCaps, plain beam": replace(ours, seeds=(seed,), decode="beam"),
                f"Seed {seed}, ConCaps": replace(ours, seeds=(seed,)),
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
        controls,
        *[parts_table(config, trained=True, resnet=True)] * matched,
    ]


def parts_table(config: Config, trained: bool, resnet: bool = False) -> Table:
    ours = System("concaps")
    rows = {"ConCaps": ours}
    if config.quote:
        rows["Nothing trimmed or quoted"] = replace(ours, decode="no-quote")
    if config.keyword_weight:
        guided = f"{'Nor' if config.quote else 'Not'} guided by the keywords"
        rows[guided] = replace(ours, decode="no-keywords")
    if trained:
        first = len(rows) == 1
        doubt = "Names and figures not doubted" if first else "Nor names and figures doubted"
        rows[doubt] = replace(ours, decode="no-doubt")
        rows["Nor candidates matched with the picture"] = replace(ours, decode="no-match")
        rows["Nor steered; 31 tokens at least"] = replace(ours, decode="unsteered")
        rows["Trained with no names or words first"] = System("no-cues")
        rows["Trained on the nearest text"] = System("unmatched")
    if resnet:  # it needs a cache of its own
        rows["ResNet-18, both detectors, the nearest text"] = System("resnet")
    about, gains = "The gain is over the whole preset.", ("cider", "ne_precision")
    return Table(
        "What warm's parts add", about, (*gains, "ne_recall", "words"), gains, over(ours, rows)
    )


def mssrd_tables(full: bool, config: Config | None = None, facts: bool = False) -> list[Table]:
    """`config` is the preset's. A corpus with `facts` to check is small, and gets more seeds."""
    config = config or Config()
    gains = ("facts", "cider") if facts else ("cider",)
    scores = (*gains[:-1], "meteor", "cider", "bleu1", "bleu2", "bleu3", "bleu4", "words", "spread")
    brief = (*gains, "words")
    ours, first, baseline = System("mssrd"), System("mssrd", stage=0), System(BASELINE)
    kinds = {n: System(n) for n in OWN_DRAFT if full or config.retrieve} | {config.redecoder: ours}

    def stages(n: int) -> str:
        return f"{n} stage{'s' * (n > 1)}"

    rows, own = {"0 stages: the baseline": baseline}, stages(config.stages)
    for n in (1, 2, 3, 4) if full else (config.stages,):
        rows[stages(n)] = ours if n == config.stages else System(f"stages-{n}")
    rows |= {f"{own}, `--fusion {name}`": System(name) for name in ("product", "add") if full}
    others = {n: system for n, system in kinds.items() if system != ours}
    unretrieved = " --retrieve 0" * bool(config.retrieve)
    rows |= {f"{own}, `--redecoder {n}{unretrieved}`": system for n, system in others.items()}

    within = {f"Stage {n}": replace(ours, stage=n) for n in range(config.stages)}
    within[f"Stage {config.stages}"] = ours
    within[f"Stage {config.stages}, shuffled pictures"] = replace(ours, shuffle="pictures")

    controls: list[tuple[str, System, System | None]] = []
    for name, system in kinds.items():
        label, blank = REDECODERS[name], System(f"{name}-blank")
        controls += over(blank, {f"{label}, `--draft blank`": blank, label: system})
    controls.append((f"{REDECODERS[config.redecoder]}, `--gate open`", System("open"), ours))

    def held(system: System) -> System:
        return replace(system, matched=True)

    matched = over(baseline, {label: s if s == baseline else held(s) for label, s in rows.items()})
    matched += [(label, held(system), base and held(base)) for label, system, base in controls]
    if config.retrieve:  # whole, it is far too long to score
        matched += over(held(first), {"The retrieved draft": held(first), "Re-decoded": held(ours)})

    seeds = []
    for seed in SEEDS:
        alone, drafted, last = (replace(s, seeds=(seed,)) for s in (baseline, first, ours))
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
