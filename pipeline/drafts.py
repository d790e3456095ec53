"""Stage 0 from outside: what a frozen run of ours writes, or another system's texts in a file."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import torch

from config import Config
from pipeline.examples import Example, fault, target_of
from pipeline.runs import Run
from pipeline.trained import load_captioner
from support.console import UserError
from support.corpus import Corpus
from support.manifest import digest


class FrozenRun:
    """--first-stage."""

    def __init__(self, config: Config, device: torch.device) -> None:
        self.config, self.device = config, device

    def of(self, examples: Iterable[Example]) -> list[str]:
        """Give whole articles, as ConCaps captions an article's pictures together."""
        articles = [list(each) for _, each in groupby(examples, lambda example: example.article)]
        for example in chain(*articles):
            if reason := fault(example.source, self.captioner.inputs.pictures):
                raise UserError(
                    f"the first stage can't read {example.id} ({reason}); it needs the image file"
                )
        return [record["generated"] for record in self.captioner.write(articles)]

    @cached_property
    def captioner(self) -> Any:
        return load_captioner(frozen_run(self.config), self.device)

    @cached_property
    def origin(self) -> str:
        """What `Setup.first_stage` records."""
        return digest(frozen_run(self.config).folder / "best.pt")[:16]


class DraftsFile:
    """--drafts: for MSSRD, a text for each picture; for ConCaps, one or several."""

    origin = "file"

    def __init__(self, config: Config, device: torch.device) -> None:
        self.config = config

    def of(self, examples: Iterable[Example]) -> list[str]:
        return [self.look_up(example)[0] for example in examples]

    @cached_property
    def listed(self) -> dict[str, list[str]]:
        from sources.captions_file import read_drafts  # late: training needs no table readers

        config = self.config
        return read_drafts(Path(config.drafts), config.encoding or None, config.model == "concaps")

    def look_up(self, example: Example) -> list[str]:
        path, alone = example.picture.path, len(example.article.pictures) == 1
        article = example.article.id if alone else ""
        others = (example.picture.url, article, Path(path).name, Path(path).stem)
        for name in (example.id, path, *others):
            if name in self.listed:
                return self.listed[name]
        raise UserError(
            f"{self.config.drafts} has no draft for {path or example.id}; give --drafts a file "
            f'with a line like {{"id": "{path or example.id}", "generated": "A dog."}}'
        )


def is_run(first_stage: str) -> bool:
    """A run of that name would have been given its full path."""
    return first_stage not in ("", "pretrained")


def frozen_run(config: Config) -> Run:
    if not Path(config.first_stage, "best.pt").is_file():
        raise UserError(
            f"the first stage, {config.first_stage}, has no best.pt; give --first-stage the "
            "folder of a trained run"
        )
    return Run(Path(config.first_stage))


def with_target(config: Config, corpus: Corpus) -> Config:
    """Drafts of captions are re-decoded into captions, and so are any where there is no more."""
    if config.target or config.model != "mssrd" or not (config.first_stage or config.drafts):
        return config
    first = "description"
    if is_run(config.first_stage):
        first = target_of(frozen_run(config).settings()[0])
    for target in (first, "description", "caption"):
        if any(getattr(picture, target) for article in corpus for picture in article.pictures):
            return replace(config, target=target)
    return config
