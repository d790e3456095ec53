"""MSSRD put to work: from pictures to regions, to paragraphs, and to a training task.

The Show Attend Tell baseline runs here too, as another first stage that learns captions.
"""

from dataclasses import replace
from functools import cache, partial
from itertools import chain
from typing import NamedTuple

import torch
from torch import Tensor, nn

import data
from baselines import ShowAttendTell
from encoders import Context
from extras.examples import (
    TARGETS,
    Example,
    Split,
    fill_together,
    setup_for,
    still_usable,
    with_shortest,
)
from extras.features import PictureFeatures, check_widths, padded
from metrics import CiderD, quick_cider
from mssrd import MSSRD, TopDown
from support.cache import Cache
from support.console import UserError, notice, progress
from support.device import CPU, autocast, moved
from support.presets import PROTOCOL_OF, Config
from support.runs import Setup
from support.training import Phase, Task, Validation
from support.vocabulary import Words, common_words, split

AT_ONCE = 64
CALIBRATION_IMAGES = 500


class Loaded(NamedTuple):
    regions: Context
    references: Tensor


class Inputs:
    """From examples to their regions."""

    def __init__(self, config: Config, device: torch.device) -> None:
        self.config, self.device = config, device
        self.pictures = PictureFeatures(config, device, Cache())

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
        self.vocabulary = Words(setup.vocabulary)
        first = TopDown if self.config.model == "mssrd" else ShowAttendTell
        self.model = MSSRD(self.config, self.vocabulary.tokens, setup.widths["regions"], first)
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

    def stages(self, examples: list[Example]) -> list[list[str]]:
        """For each stage, a paragraph for each example."""
        self.check_origin(examples)
        self.inputs.fill(examples)
        stages: list[list[str]] = [[] for _ in range(self.config.stages + 1)]
        for start in progress(
            range(0, len(examples), AT_ONCE), desc="decoding", delay=3, leave=False
        ):
            regions = self.regions(examples[start : start + AT_ONCE])
            with autocast(self.inputs.device):
                written = self.model.write(regions, len(stages))
            for texts, paragraphs in zip(stages, written):
                texts += map(self.vocabulary.decode, paragraphs.tolist())
        return stages

    def reference(self, example: Example) -> list[int]:
        words = self.vocabulary.encode(target(example, self.config))[: self.config.max_tokens]
        return [*words, self.vocabulary.tokens.end]


def target(example: Example, config: Config) -> str:
    return getattr(example.picture, TARGETS[config.model])


def learning_rate(config: Config, step: int) -> float:
    """The baseline's schedule, × 0.8 after every 3 of its 30 epochs, stretched to --steps."""
    return config.rate * 0.8 ** (10 * step // config.steps)


def sampling_chance(config: Config, step: int) -> float:
    """The baseline's scheduled sampling: from 0 to its highest chance, in six equal stretches."""
    return config.scheduled_sampling * (6 * step // config.steps) / 5


def training_task(inputs: Inputs, train: Split, val: Split, synthetic: bool) -> Task:
    config = inputs.config
    val_articles = val.articles(config.val_images) if val.groups else []
    val_examples = list(chain(*val_articles))
    words = common_words((target(example, config) for example in train), config.min_count)
    if not words:
        raise UserError(
            f"no word is used {config.min_count} times in the training {TARGETS[config.model]}s; "
            "add more of them, or lower --min-count"
        )
    first = next(iter(train))
    setup = setup_for(
        config,
        train,
        synthetic,
        lambda example: len(split(target(example, config))),
        vocabulary=words,
        widths={"regions": inputs.encode([first]).features.shape[-1]},
        brought=["regions"] if "regions" in first.source.brought else [],
    )
    fill_together(inputs, train, val_articles)
    torch.manual_seed(config.seed)
    captioner = Captioner(inputs, setup)
    model, barren_steps = captioner.model, 0
    sample = list(chain(*train.articles(CALIBRATION_IMAGES)))
    features, mask = captioner.regions(sample)
    if mask.any():
        words_used = torch.tensor(list(chain(*map(captioner.reference, sample))))
        model.calibrate(features[mask], words_used)

    def load(groups: list[data.Group], _: int = 0) -> Loaded:
        examples = [example for group in groups for example in train.load(group)]
        references = data.pad_rows(map(captioner.reference, examples), model.tokens.pad)
        with still_usable(examples, inputs.pictures):
            return Loaded(captioner.regions(examples, CPU), references)

    def tensors(batch: list[data.Group] | Loaded) -> Loaded:
        return moved(batch if isinstance(batch, Loaded) else load(batch), inputs.device)

    def cross_entropy(batch: list[data.Group] | Loaded, step: int) -> dict[str, Tensor]:
        alone = step < int(config.first_stage_share * config.steps)  # drafts are noise at first
        count = 1 if alone else config.stages + 1
        return model.cross_entropy(*tensors(batch), count, sampling_chance(config, step))

    @cache
    def reward() -> CiderD:
        return CiderD(map(captioner.reference, train))

    def self_critical(batch: list[data.Group] | Loaded, _: int) -> dict[str, Tensor]:
        nonlocal barren_steps
        terms = model.self_critical(*tensors(batch), reward())
        barren_steps = 0 if terms["sample_reward"] or terms["greedy_reward"] else barren_steps + 1
        if barren_steps == 5:
            notice(
                "Warning: every reward is 0, so SCST learns nothing; it needs more --steps first."
            )
        return terms

    def validate() -> Validation:
        stages = captioner.stages(val_examples)
        references = [target(example, config) for example in val_examples]
        protocol = PROTOCOL_OF[config.model]
        ciders = [quick_cider(texts, [[r] for r in references], protocol) for texts in stages]
        logged = {f"val_cider_stage{i}": cider for i, cider in enumerate(ciders[:-1])}
        samples = [(stages[-1][0], references[0])]
        return Validation(ciders[-1], logged | {"val_cider": ciders[-1]}, samples)

    clip = partial(nn.utils.clip_grad_value_, clip_value=config.clip)
    phases = [
        Phase("cross-entropy", config.steps, partial(learning_rate, config), cross_entropy, clip),
        Phase(
            "scst",
            config.scst_steps,
            lambda _: config.scst_rate,
            self_critical,
            clip,
            config.scst_epsilon,
        ),
    ]
    batches = data.window_batches(train.groups, 1, config.batch, config.seed)
    task = Task(config, setup, model, batches, phases, validate if val_examples else None)
    return task if inputs.pictures.live else replace(task, load=load)  # workers can't use a GPU
