"""MSSRD put to work: from pictures to regions, to paragraphs, and to what train.py needs.

The systems in baselines/ run here too, each as a lone first stage.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import Tensor

import baselines
import data
from baselines.articles import Articles
from baselines.common import Baseline, Boxed, Reader, Story
from beyond.redecoders import AttentiveReDecoder, QuotingReDecoder
from beyond.retrieval import Retriever
from encoders import Context
from metrics import CiderD, quick_cider
from mssrd import MSSRD, ReDecoder, TopDown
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
from pipeline.runs import Setup
from pipeline.training import Phase, Task, Validation
from support.cache import Cache
from support.console import UserError, notice, progress
from support.device import CPU, autocast, moved
from support.presets import Config, protocol_of
from support.vocabulary import Words, common_words, split

AT_ONCE = 64
CALIBRATION_IMAGES = 500
DRAFTED_AT_ONCE = 5000  # articles
SENTENCE = 14  # tokens of room for each retrieved one
REDECODERS = {"paper": ReDecoder, "attention": AttentiveReDecoder, "quoting": QuotingReDecoder}


class Loaded(NamedTuple):
    regions: Context
    references: Tensor
    drafts: Tensor | None = None  # stage 0, where it comes from outside


class Inputs:
    """From examples to their regions."""

    def __init__(self, config: Config, device: torch.device) -> None:
        self.config, self.device = config, device
        self.pictures = PictureFeatures(config, device, Cache())
        self.retriever = Retriever(self.pictures) if config.retrieve and config.stages else None
        outside = Drafts(config, device) if config.first_stage or config.drafts else None
        self.drafts = outside or self.retriever
        self.kind: Any = TopDown if config.model == "mssrd" else baselines.class_of(config.model)
        reads = issubclass(self.kind, Reader)
        self.articles = Articles(config, self.pictures.cache) if reads else None

    def fill(self, *sets: Split | list[Example]) -> None:
        sources = (example.source for example in chain(*sets))
        self.pictures.fill(("image", "objects"), (s for s in sources if "regions" not in s.brought))

    def encode(self, examples: list[Example], device: torch.device | None = None) -> Any:
        regions = self.pictures.regions([example.source for example in examples])
        found = padded([each["features"] for each in regions], device or self.device)
        if not getattr(self.kind, "reads_boxes", False):
            return found
        boxes = padded(list(map(self.boxes, examples, regions)), device or self.device)
        return Boxed(*found, boxes.features)

    def boxes(self, example: Example, regions: dict[str, Tensor]) -> Tensor:
        """As shares of their whole extent, which for our own regions is the picture."""
        boxes = regions.get("boxes")
        if boxes is None or boxes.shape != (len(regions["features"]), 4):
            raise UserError(
                f"--model {self.config.model} needs a box for each region, and {example.id} has "
                "none; add `boxes` to its features file, or choose another --model"
            )
        return boxes / torch.cat([boxes[:, 2:], torch.ones(1, 2)]).amax(0).repeat(2)

    def targets(self, examples: Iterable[Example]) -> Iterable[str]:
        """The texts that the vocabulary is drawn from."""
        texts = (target(example, self.config) for example in examples)
        return self.articles.targets(self.kind, texts) if self.articles else texts


class Captioner:
    """An MSSRD model with its encoders and its vocabulary."""

    def __init__(self, inputs: Inputs, setup: Setup) -> None:
        self.inputs, self.setup, self.config = inputs, setup, with_shortest(inputs.config, setup)
        self.vocabulary = Words(setup.vocabulary, self.config.split_endings)
        self.model = self.new_model().to(inputs.device).eval()
        if setup.sentences:  # the checkpoint holds their vectors, even if other drafts are given
            retriever = inputs.retriever or Retriever(inputs.pictures)
            retriever.keep_in(self.model, setup.sentences, setup.widths["regions"])

    def new_model(self) -> Any:
        config, kind, width = self.config, self.inputs.kind, self.setup.widths["regions"]
        if self.inputs.articles:
            return kind(config, self.vocabulary, width, self.inputs.articles.tag)
        if issubclass(kind, Baseline):
            return kind(config, self.vocabulary, width)
        first, again = None if self.setup.first_stage else kind, REDECODERS[config.redecoder]
        return MSSRD(config, self.vocabulary.tokens, width, first, again)

    def regions(self, examples: list[Example], device: torch.device | None = None) -> Any:
        """A `Context`, with the boxes or the article for a system that reads them."""
        self.check_origin(examples)
        regions = self.inputs.encode(examples, device)
        check_widths({"regions": regions.features.shape[-1]}, self.setup.widths)
        if articles := self.inputs.articles:
            text = articles.text(self.model, examples).to(regions.mask.device)
            return Story(regions.features, regions.mask, text)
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
            regions = self.regions(part := examples[start : start + AT_ONCE])
            given = self.rows(drafts[start : start + AT_ONCE], self.inputs.device)
            with autocast(self.inputs.device):
                written = self.model.write(regions, len(stages), given)
            for texts, paragraphs in zip(stages, written):
                texts += self.texts(paragraphs, regions, part)
        return [drafts or stages[0], *stages[1:]]

    def texts(self, written: Tensor, regions: Any, examples: list[Example]) -> Iterable[str]:
        if articles := self.inputs.articles:
            return self.model.captions(written, regions, list(map(articles.of, examples)))
        return map(self.vocabulary.decode, written.tolist())

    def drafts(self, examples: list[Example]) -> list[str]:
        """Stage 0, if it comes from outside."""
        outside = self.inputs.drafts
        if outside and self.config.first_stage and outside.origin != self.setup.first_stage:
            notice(
                f"Warning: this model was not trained behind {self.config.first_stage} as it is."
            )
        return outside.of(examples) if outside else []

    def rows(self, texts: list[str], device: torch.device) -> Tensor | None:
        """Drafts, as the re-decoder reads them. A retrieved one is longer than a paragraph."""
        tokens = self.vocabulary.tokens
        limit = max(self.config.max_tokens, SENTENCE * self.config.retrieve)
        rows = ([*self.vocabulary.encode(text)[:limit], tokens.end] for text in texts)
        return data.pad_rows(rows, tokens.pad).to(device) if texts else None

    def row(self, text: str, example: Example | None = None) -> list[int]:
        if example and (articles := self.inputs.articles):
            words = self.model.encode(text, articles.of(example))
        else:
            words = self.vocabulary.encode(text)
        return [*words[: self.config.max_tokens], self.vocabulary.tokens.end]

    def reference(self, example: Example) -> list[int]:
        return self.row(target(example, self.config), example)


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
        words = common(inputs.targets(train))
        if not words:
            raise UserError(
                f"no word is used {config.min_count} times in the training "
                f"{target_of(config)}s; add more of them, or lower --min-count"
            )
        if inputs.retriever:
            inputs.retriever.learn(train)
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
            sentences=inputs.retriever.sentences if inputs.retriever else (),
            tagger=inputs.articles.tagger.name if inputs.articles else "",
        )
        fill_together(inputs, train, self.val)
        torch.manual_seed(config.seed)
        self.captioner = Captioner(inputs, self.setup)
        self.model, self.val_drafts = (
            self.captioner.model,
            self.captioner.drafts([*chain(*self.val)]),
        )
        sample = list(chain(*train.articles(CALIBRATION_IMAGES)))
        features, mask, *more = self.captioner.regions(sample)
        if inputs.articles:
            self.model.fit(*more)
        if mask.any():
            words_used = torch.tensor(list(chain(*map(self.captioner.reference, sample))))
            self.model.calibrate(features[mask], words_used)

    def outside_drafts(self, drafts: Drafts | Retriever) -> dict[str, str]:
        """Those of the training examples, by id. They never change, so they are made once."""
        found: dict[str, str] = {}
        write = partial(drafts.of, training=True) if isinstance(drafts, Retriever) else drafts.of
        for start in range(0, len(self.train.groups), DRAFTED_AT_ONCE):
            groups = self.train.groups[start : start + DRAFTED_AT_ONCE]
            examples = list(Split(self.train.corpus, groups))
            found |= zip((example.id for example in examples), write(examples))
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
        return [word for text in (own, *others) for word in self.captioner.row(text, example)]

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
