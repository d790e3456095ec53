"""The compared systems put to work. Each runs in MSSRD's pipeline, as a lone first stage."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from baselines import class_of
from baselines.articles import Articles
from baselines.common import Baseline, Boxed, Reader, Story
from config import Config
from mssrd import MSSRD
from pipeline import mssrd
from pipeline.caching import padded
from pipeline.examples import Example, Record
from pipeline.formats import Setup
from support.console import UserError


class Inputs(mssrd.Inputs):
    """Some systems also read the regions' boxes, or the article."""

    def __init__(self, config: Config, device: torch.device) -> None:
        super().__init__(config, device)
        self.kind = class_of(config.model)
        reads = issubclass(self.kind, Reader)
        self.articles = Articles(config, self.pictures.cache) if reads else None

    def encode(self, examples: list[Example], device: torch.device) -> Any:
        found = super().encode(examples, device)
        if not getattr(self.kind, "reads_boxes", False):
            return found
        return Boxed(*found, padded(list(map(self.boxes, examples)), device).features)

    def boxes(self, example: Example) -> Tensor:
        """As shares of their whole extent, which for our own regions is the picture."""
        [regions] = self.pictures.regions([example.source])
        boxes = regions.get("boxes")
        if boxes is None or boxes.shape != (len(regions["features"]), 4):
            raise UserError(
                f"--model {self.config.model} needs a box for each region, and {example.id} has "
                "none; add `boxes` to its features file, or choose another --model"
            )
        return boxes / torch.cat([boxes[:, 2:], torch.ones(1, 2)]).amax(0).repeat(2)

    def targets(self, examples: Iterable[Example]) -> Iterable[str]:
        texts = iter(super().targets(examples))
        return self.articles.targets(self.kind, texts) if self.articles else texts


class Captioner(mssrd.Captioner):
    inputs: Inputs

    def new_model(self) -> Any:
        config, kind, width = self.config, self.inputs.kind, self.setup.widths["regions"]
        if self.inputs.articles:
            return kind(config, self.vocabulary, width, self.inputs.articles.tag)
        if issubclass(kind, Baseline):
            return kind(config, self.vocabulary, width)
        return MSSRD(config, self.vocabulary.tokens, width, kind)

    def write(
        self, articles: list[list[Example]], kept: Sequence[str] = (), decode: str = "greedy"
    ) -> list[Record]:
        return [{"generated": text} for text in self.stages(list(chain(*articles)))[0]]

    def regions(self, examples: list[Example], device: torch.device | None = None) -> Any:
        regions = super().regions(examples, device)
        if articles := self.inputs.articles:
            text = articles.text(self.model, examples).to(regions.mask.device)
            return Story(regions.features, regions.mask, text)
        return regions

    def texts(self, written: Tensor, regions: Any, examples: list[Example]) -> Iterable[str]:
        if articles := self.inputs.articles:
            return self.model.captions(written, regions, list(map(articles.of, examples)))
        return super().texts(written, regions, examples)

    def row(self, text: str, example: Example) -> list[int]:
        if articles := self.inputs.articles:
            words = self.model.encode(text, articles.of(example))
            return [*words[: self.config.max_tokens], self.vocabulary.tokens.end]
        return super().row(text, example)


class Training(mssrd.Training):
    inputs: Inputs

    def new_captioner(self, setup: Setup) -> Captioner:
        tagger = self.inputs.articles.tagger.name if self.inputs.articles else ""
        return Captioner(self.inputs, replace(setup, tagger=tagger))

    def calibrate(self, sample: list[Example]) -> None:
        if self.inputs.articles:
            self.model.fit(self.captioner.regions(sample).text)
        super().calibrate(sample)
