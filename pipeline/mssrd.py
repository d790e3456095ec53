"""MSSRD put to work: from pictures to regions, to paragraphs, and to what train.py needs."""

from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import Tensor

import data
from config import Config
from metrics import CiderD, quick_cider
from mssrd import FUSIONS, MSSRD
from pipeline.caching import check_widths, padded
from pipeline.examples import (
    Example,
    Record,
    Split,
    fill_together,
    protocol_of,
    setup_for,
    still_usable,
    target_of,
    with_shortest,
)
from pipeline.features import PictureFeatures
from pipeline.formats import Setup
from pipeline.training import Phase, Task, Validation
from support import rooms
from support.cache import Cache
from support.console import UserError, notice, progress
from support.device import CPU, autocast, moved
from support.tensors import Context, pad_rows
from support.vocabulary import Words, common_words, split
from topdown import TopDown

BATCHES_AT_ONCE = 4  # in decoding, so that --batch also bounds its memory
CALIBRATION_IMAGES = 500
DRAFTED_AT_ONCE = 5000  # articles


class Loaded(NamedTuple):
    regions: Context
    references: Tensor
    drafts: Tensor | None = None  # stage 0, where it comes from outside


class Inputs:
    """From examples to their regions, and to any drafts that come from outside."""

    def __init__(self, config: Config, device: torch.device) -> None:
        if config.fusion not in FUSIONS:
            raise UserError(
                f"--fusion {config.fusion} is not in FUSIONS of mssrd.py; add it there, or choose "
                f"from {', '.join(FUSIONS)}"
            )
        self.config, self.device = config, device
        self.pictures = PictureFeatures(config, device, Cache())
        outside = rooms.asked("drafts", vars(config))
        self.drafts = outside(config, device) if outside else None

    def fill(self, *sets: Split | list[Example]) -> None:
        """Put all that these examples need into the cache."""
        sources = (example.source for example in chain(*sets))
        self.pictures.fill(("image", "objects"), (s for s in sources if "regions" not in s.brought))

    def encode(self, examples: list[Example], device: torch.device) -> Context:
        regions = self.pictures.regions([example.source for example in examples])
        return padded([each["features"] for each in regions], device)

    def targets(self, examples: Iterable[Example]) -> Iterable[str]:
        """The texts that the vocabulary is drawn from."""
        return (target(example, self.config) for example in examples)


class Captioner:
    """An MSSRD model with its encoders and its vocabulary."""

    decodings = ("greedy",)

    def __init__(self, inputs: Inputs, setup: Setup) -> None:
        self.inputs, self.setup, self.config = inputs, setup, with_shortest(inputs.config, setup)
        self.vocabulary = Words(setup.vocabulary, self.config.split_endings)
        self.model = self.new_model().to(inputs.device).eval()
        self.longest_draft = self.config.max_tokens

    def new_model(self) -> Any:
        first = None if self.setup.first_stage else TopDown
        again = rooms.asked("redecoder", vars(self.config))
        width = self.setup.widths["regions"]
        return MSSRD(self.config, self.vocabulary.tokens, width, first, again)

    def write(
        self, articles: list[list[Example]], kept: Sequence[str] = (), decode: str = "greedy"
    ) -> list[Record]:
        """For each example, its paragraph, and those of all the `stages`. Each stands alone."""
        stages = zip(*self.stages(list(chain(*articles))))
        return [{"generated": texts[-1], "stages": list(texts)} for texts in stages]

    def stages(self, examples: list[Example], drafts: list[str] | None = None) -> list[list[str]]:
        """For each stage, a paragraph for each example. Outside `drafts` are stage 0 as written."""
        self.check_origin(examples)
        drafts = drafts or self.drafts(examples)
        self.inputs.fill(examples)
        stages: list[list[str]] = [[] for _ in range(self.config.stages + 1)]
        size = BATCHES_AT_ONCE * self.config.batch
        for start in progress(range(0, len(examples), size), desc="decoding", delay=3, leave=False):
            regions = self.regions(part := examples[start : start + size])
            given = self.rows(drafts[start : start + size], self.inputs.device)
            with autocast(self.inputs.device):
                written = self.model.write(regions, len(stages), given)
            for texts, paragraphs in zip(stages, written):
                texts += self.texts(paragraphs, regions, part)
        return [drafts or stages[0], *stages[1:]]

    def regions(self, examples: list[Example], device: torch.device | None = None) -> Any:
        """What the model sees of these pictures."""
        self.check_origin(examples)
        regions = self.inputs.encode(examples, device or self.inputs.device)
        check_widths({"regions": regions.features.shape[-1]}, self.setup.widths)
        return regions

    def check_origin(self, examples: list[Example]) -> None:
        """Another network's regions mean nothing to the model, even where the widths agree."""
        origins = ("our own encoders' regions", "region features that came with its corpus")
        for example in examples:
            brought = "regions" in example.source.brought
            if brought != bool(self.setup.brought):
                raise UserError(
                    f"the model learns from {origins[not brought]}, unlike {example.id}; "
                    "give every picture its own features, or none"
                )

    def texts(self, written: Tensor, regions: Any, examples: list[Example]) -> Iterable[str]:
        return map(self.vocabulary.decode, written.tolist())

    def drafts(self, examples: list[Example]) -> list[str]:
        """Stage 0, if it comes from outside."""
        outside, run = self.inputs.drafts, self.config.first_stage
        if outside and run and outside.origin != self.setup.first_stage:
            notice(f"Warning: this model was not trained behind {run} as it is.")
        return outside.of(examples) if outside else []

    def rows(self, drafts: list[str], device: torch.device) -> Tensor | None:
        """Such drafts, as the re-decoder reads them."""
        tokens, limit = self.vocabulary.tokens, self.longest_draft
        rows = ([*self.vocabulary.encode(text)[:limit], tokens.end] for text in drafts)
        return pad_rows(rows, tokens.pad).to(device) if drafts else None

    def row(self, text: str, example: Example) -> list[int]:
        """A reference of that example, as the model is to write it."""
        return [*self.vocabulary.encode(text)[: self.config.max_tokens], self.vocabulary.tokens.end]


def target(example: Example, config: Config) -> str:
    return getattr(example.picture, target_of(config))


def handicap(config: Config) -> list[str]:
    """What must be said wherever the scores of a weakened first stage show."""
    if not config.first_stage_sight or config.first_stage or config.drafts:
        return []
    return [
        f"Stage 0 is weakened on purpose, to {config.first_stage_sight} features of each region; "
        "--first-stage-sight 0 undoes that."
    ]


class Training:
    """A new model, with its batches, its reward and its validation."""

    def __init__(self, inputs: Inputs, train: Split, val: Split, synthetic: bool) -> None:
        self.inputs, self.train, self.config = inputs, train, inputs.config
        config, first = self.config, next(iter(train))
        common = partial(common_words, min_count=config.min_count, endings=config.split_endings)
        words = common(inputs.targets(train))
        if not words:
            raise UserError(
                f"no word is used {config.min_count} times in the training "
                f"{target_of(config)}s; add more of them, or lower --min-count"
            )
        for note in handicap(config):
            notice(note)
        self.drafts = self.training_drafts()
        setup = setup_for(
            config,
            train,
            synthetic,
            lambda example: len(split(target(example, config), config.split_endings)),
            vocabulary=sorted({*words, *common(self.drafts.values())}),
            widths={"regions": inputs.encode([first], CPU).features.shape[-1]},
            brought=["regions"] if "regions" in first.source.brought else [],
            first_stage=inputs.drafts.origin if inputs.drafts else "",
        )
        val_articles = val.articles(config.val_images)
        fill_together(inputs, train, val_articles)
        torch.manual_seed(config.seed)
        self.captioner = self.new_captioner(setup)
        self.model, self.val = self.captioner.model, list(chain(*val_articles))
        self.val_drafts = self.captioner.drafts(self.val)
        self.calibrate(list(chain(*train.articles(CALIBRATION_IMAGES))))

    def new_captioner(self, setup: Setup) -> Captioner:
        return Captioner(self.inputs, setup)

    def calibrate(self, sample: list[Example]) -> None:
        regions = self.captioner.regions(sample)
        rows = (self.captioner.row(target(example, self.config), example) for example in sample)
        if regions.mask.any():
            self.model.calibrate(regions.features[regions.mask], torch.tensor([*chain(*rows)]))

    def training_drafts(self) -> dict[str, str]:
        """Those that come from outside, by id. They never change, so they are made once."""
        found: dict[str, str] = {}
        outside, groups = self.inputs.drafts, self.train.groups
        if not outside:
            return found
        for start in range(0, len(groups), DRAFTED_AT_ONCE):
            examples = list(Split(self.train.corpus, groups[start : start + DRAFTED_AT_ONCE]))
            found |= zip((example.id for example in examples), outside.of(examples))
        return found

    def task(self, *phases: Phase) -> Task:
        return Task(
            self.config,
            self.captioner.setup,
            self.model,
            [*phases],
            data.window_batches(self.train.groups, 1, self.config.batch, self.config.seed),
            self.load,
            self.validate if self.val else None,
            self.rehearse,
            loads_on_cpu=not self.inputs.pictures.live,
        )

    def load(self, groups: list[data.Group], number: int = 0) -> Loaded:
        """Read a batch, on the CPU."""
        examples = [example for group in groups for example in self.train.load(group)]
        references = pad_rows(map(self.references, examples), self.model.tokens.pad)
        drafts = self.captioner.rows([self.drafts[e.id] for e in examples if self.drafts], CPU)
        with still_usable(examples, self.inputs.pictures):
            return Loaded(self.captioner.regions(examples, CPU), references, drafts)

    def references(self, example: Example) -> list[int]:
        """The example's own reference, then its image's others, each with its end token."""
        own, others = target(example, self.config), list(example.several)
        if others:
            others.remove(own)
        return [word for text in (own, *others) for word in self.captioner.row(text, example)]

    def tensors(self, loaded: Loaded, every: bool = False) -> Loaded:
        """Move it to the device. Cross-entropy learns one reference, and SCST reads `every` one."""
        tokens = self.model.tokens
        if not every:
            own = (row[: row.index(tokens.end) + 1] for row in loaded.references.tolist())
            loaded = loaded._replace(references=pad_rows(own, tokens.pad))
        return moved(loaded, self.inputs.device)

    @cached_property
    def reward(self) -> CiderD:
        return CiderD(map(self.references, self.train.distinct), self.model.tokens.end)

    def rehearse(self) -> None:
        size = BATCHES_AT_ONCE * self.config.batch
        if self.val:
            self.captioner.stages(self.val[:size], self.val_drafts[:size])

    def validate(self) -> Validation:
        stages = self.captioner.stages(self.val, self.val_drafts)
        references = [example.references(target_of(self.config)) for example in self.val]
        ciders = [quick_cider(texts, references, protocol_of(self.config)) for texts in stages]
        logged = {f"val_cider_stage{i}": cider for i, cider in enumerate(ciders[:-1])}
        samples = [(stages[-1][0], references[0][0])]
        return Validation(ciders[-1], logged | {"val_cider": ciders[-1]}, samples)
