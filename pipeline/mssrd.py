"""MSSRD put to work: from pictures to regions, to paragraphs, and to what train.py needs.

The Show Attend Tell baseline runs here too, as another first stage that learns captions.
"""

from dataclasses import replace
from functools import cached_property, partial
from itertools import chain
from typing import NamedTuple

import torch
from torch import Tensor

import data
from baselines import ShowAttendTell
from encoders import Context
from metrics import CiderD, quick_cider
from mssrd import MSSRD, ReDecoder, TopDown
from mssrd_attention import AttentiveReDecoder
from pipeline.drafts import Drafts
from pipeline.examples import (
    Example,
    Split,
    fill_together,
    setup_for,
    still_usable,
    target_of,
    with_shortest,
)
from pipeline.features import PictureFeatures, check_widths, padded
from support.cache import Cache
from support.console import UserError, notice, progress
from support.device import CPU, autocast, moved
from support.presets import Config, protocol_of
from support.runs import Setup
from support.training import Phase, Task, Validation
from support.vocabulary import Words, common_words, split

AT_ONCE = 64
CALIBRATION_IMAGES = 500
DRAFTED_AT_ONCE = 5000  # articles


class Loaded(NamedTuple):
    regions: Context
    references: Tensor
    drafts: Tensor | None = None  # stage 0, where it comes from outside


class Inputs:
    """From examples to their regions."""

    def __init__(self, config: Config, device: torch.device) -> None:
        self.config, self.device = config, device
        self.pictures = PictureFeatures(config, device, Cache())
        self.drafts = Drafts(config, device) if config.first_stage or config.drafts else None

    def fill(self, *sets: Split | list[Example]) -> None:
        sources = (example.source for example in chain(*sets))
        self.pictures.fill(("image", "objects"), (s for s in sources if "regions" not in s.brought))

    def encode(self, examples: list[Example], device: torch.device | None = None) -> Context:
        regions = self.pictures.regions([example.source for example in examples])
        return padded([each["features"] for each in regions], device or self.device)


class Captioner:
    """An MSSRD model with its encoders and its vocabulary."""

    def __init__(self, inputs: Inputs, setup: Setup) -> None:
        self.inputs, self.setup, self.config = inputs, setup, with_shortest(inputs.config, setup)
        self.vocabulary = Words(setup.vocabulary, self.config.split_endings)
        first = TopDown if self.config.model == "mssrd" else ShowAttendTell
        again = ReDecoder if self.config.redecoder == "paper" else AttentiveReDecoder
        sizes = self.vocabulary.tokens, setup.widths["regions"]
        self.model = MSSRD(self.config, *sizes, None if setup.first_stage else first, again)
        self.model.to(inputs.device).eval()

    def regions(self, examples: list[Example], device: torch.device | None = None) -> Context:
        self.check_origin(examples)
        regions = self.inputs.encode(examples, device)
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

    def stages(self, examples: list[Example], drafts: list[str] | None = None) -> list[list[str]]:
        """For each stage, a paragraph for each example. Outside `drafts` are stage 0 as written."""
        self.check_origin(examples)
        drafts = drafts or self.drafts(examples)
        self.inputs.fill(examples)
        stages: list[list[str]] = [[] for _ in range(self.config.stages + 1)]
        for start in progress(
            range(0, len(examples), AT_ONCE), desc="decoding", delay=3, leave=False
        ):
            regions = self.regions(examples[start : start + AT_ONCE])
            given = self.rows(drafts[start : start + AT_ONCE], self.inputs.device)
            with autocast(self.inputs.device):
                written = self.model.write(regions, len(stages), given)
            for texts, paragraphs in zip(stages, written):
                texts += map(self.vocabulary.decode, paragraphs.tolist())
        return [drafts or stages[0], *stages[1:]]

    def drafts(self, examples: list[Example]) -> list[str]:
        """Stage 0, if it comes from outside."""
        outside = self.inputs.drafts
        if outside and self.config.first_stage and outside.origin != self.setup.first_stage:
            notice(
                f"Warning: this model was not trained behind {self.config.first_stage} as it is."
            )
        return outside.of(examples) if outside else []

    def rows(self, texts: list[str], device: torch.device) -> Tensor | None:
        pad = self.vocabulary.tokens.pad
        return data.pad_rows(map(self.row, texts), pad).to(device) if texts else None

    def row(self, text: str) -> list[int]:
        return [*self.vocabulary.encode(text)[: self.config.max_tokens], self.vocabulary.tokens.end]

    def reference(self, example: Example) -> list[int]:
        return self.row(target(example, self.config))


def target(example: Example, config: Config) -> str:
    return getattr(example.picture, target_of(config))


def learning_rate(config: Config, step: int) -> float:
    """The baseline's schedule, × 0.8 after every 3 of its 30 epochs, stretched to --steps."""
    return config.rate * 0.8 ** (10 * step // config.steps)


def scst_rate(config: Config, step: int) -> float:
    """The baseline counts its epochs on through SCST, which starts at a tenth of its rate."""
    decays = 10 * (config.steps + step) // config.steps if config.scst_decay else 0
    return config.scst_rate * 0.8**decays


def sampling_chance(config: Config, step: int) -> float:
    """The baseline's scheduled sampling: from 0 to its highest chance, in six equal stretches."""
    return config.scheduled_sampling * (6 * step // config.steps) / 5


class Training:
    """A new model, with its batches, its reward and its validation."""

    def __init__(self, inputs: Inputs, train: Split, val: Split, synthetic: bool) -> None:
        self.inputs, self.train, config = inputs, train, inputs.config
        self.val, first = val.articles(config.val_images), next(iter(train))
        common = partial(common_words, min_count=config.min_count, endings=config.split_endings)
        words = common(target(example, config) for example in train)
        if not words:
            raise UserError(
                f"no word is used {config.min_count} times in the training "
                f"{target_of(config)}s; add more of them, or lower --min-count"
            )
        self.drafts = self.outside_drafts(inputs.drafts) if inputs.drafts else {}
        self.setup = setup_for(
            config,
            train,
            synthetic,
            lambda example: len(split(target(example, config), config.split_endings)),
            vocabulary=sorted({*words, *common(self.drafts.values())}),
            widths={"regions": inputs.encode([first]).features.shape[-1]},
            brought=["regions"] if "regions" in first.source.brought else [],
            first_stage=inputs.drafts.origin if inputs.drafts else "",
        )
        fill_together(inputs, train, self.val)
        torch.manual_seed(config.seed)
        self.captioner = Captioner(inputs, self.setup)
        self.model, self.val_drafts = (
            self.captioner.model,
            self.captioner.drafts([*chain(*self.val)]),
        )
        sample = list(chain(*train.articles(CALIBRATION_IMAGES)))
        features, mask = self.captioner.regions(sample)
        if mask.any():
            words_used = torch.tensor(list(chain(*map(self.captioner.reference, sample))))
            self.model.calibrate(features[mask], words_used)

    def outside_drafts(self, drafts: Drafts) -> dict[str, str]:
        """Those of the training examples, by id. They never change, so they are made once."""
        found: dict[str, str] = {}
        for start in range(0, len(self.train.groups), DRAFTED_AT_ONCE):
            groups = self.train.groups[start : start + DRAFTED_AT_ONCE]
            examples = list(Split(self.train.corpus, groups))
            found |= zip((example.id for example in examples), drafts.of(examples))
        return found

    def task(self, *phases: Phase) -> Task:
        config, validate = self.inputs.config, self.validate if self.val else None
        batches = data.window_batches(self.train.groups, 1, config.batch, config.seed)
        task = Task(config, self.setup, self.model, batches, [*phases], validate)
        # Live grids need the device, which a worker can't use.
        return task if self.inputs.pictures.live else replace(task, load=self.load)

    def load(self, groups: list[data.Group], _: int = 0) -> Loaded:
        examples = [example for group in groups for example in self.train.load(group)]
        references = data.pad_rows(map(self.references, examples), self.model.tokens.pad)
        drafts = self.captioner.rows([self.drafts[e.id] for e in examples if self.drafts], CPU)
        with still_usable(examples, self.inputs.pictures):
            return Loaded(self.captioner.regions(examples, CPU), references, drafts)

    def references(self, example: Example) -> list[int]:
        """The example's own reference, then its image's others, each with its end token."""
        own, others = target(example, self.inputs.config), list(example.several)
        if others:
            others.remove(own)
        return [word for text in (own, *others) for word in self.captioner.row(text)]

    def tensors(self, batch: list[data.Group] | Loaded, every: bool = False) -> Loaded:
        """Cross-entropy learns one reference at a time, and SCST's reward reads `every` one."""
        loaded, tokens = batch if isinstance(batch, Loaded) else self.load(batch), self.model.tokens
        if not every:
            own = (row[: row.index(tokens.end) + 1] for row in loaded.references.tolist())
            loaded = loaded._replace(references=data.pad_rows(own, tokens.pad))
        return moved(loaded, self.inputs.device)

    @cached_property
    def reward(self) -> CiderD:
        return CiderD(map(self.references, self.train.distinct), self.model.tokens.end)

    def validate(self) -> Validation:
        config, examples = self.inputs.config, list(chain(*self.val))
        stages = self.captioner.stages(examples, self.val_drafts)
        references = [list(e.several) or [target(e, config)] for e in examples]
        ciders = [quick_cider(texts, references, protocol_of(config)) for texts in stages]
        logged = {f"val_cider_stage{i}": cider for i, cider in enumerate(ciders[:-1])}
        samples = [(stages[-1][0], references[0][0])]
        return Validation(ciders[-1], logged | {"val_cider": ciders[-1]}, samples)
