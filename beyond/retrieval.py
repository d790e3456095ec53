"""Stage 0 of the MSSRD runs that were stored with `retrieve` set. No new run has it.

Such a run has no first-stage decoder. Its draft is the training sentences that SigLIP matches best
with the picture, and its checkpoint holds them with their vectors. They were written about other
pictures, so they show only under caption.py's --each-stage.

Worth: unmeasured as these runs decode today, which is without the quoting that their preset had.

Shapes: B pictures, S sentences, D a picture's width.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from math import inf

import torch
import torch.nn.functional as F
from torch import Tensor

from beyond.matching import Matcher
from config import Config
from pipeline import mssrd
from pipeline.examples import Example, Record, Split, target_of
from pipeline.features import PictureFeatures
from pipeline.formats import Setup
from support.sentences import sentences

PICTURES = 4000  # whose sentences are kept
SENTENCE = 14  # tokens of room for each in a draft


class Retriever:
    origin = "retrieved"

    def __init__(self, pictures: PictureFeatures) -> None:
        self.pictures, self.config = pictures, pictures.config
        self.sentences: tuple[str, ...] = ()
        self.vectors = torch.zeros(0)  # (S, D)

    def learn(self, train: Split) -> None:
        own = map(self.own_sentences, chain(*train.articles(PICTURES)))
        self.sentences = tuple(dict.fromkeys(chain(*own)))
        self.vectors = Matcher(self.pictures).embed(self.sentences)

    def of(self, examples: Iterable[Example], training: bool = False) -> list[str]:
        """In `training`, a picture's own sentences have no part, as a new picture's will not."""
        examples, drafts = list(examples), []
        self.pictures.fill(["image"], (example.source for example in examples))
        vectors, numbers = self.vectors.float().cpu(), {s: i for i, s in enumerate(self.sentences)}
        for example in examples:
            matches = vectors @ F.normalize(self.pictures.wholes([example.source]).float())[0]
            if training:
                matches[[numbers[s] for s in self.own_sentences(example) if s in numbers]] = -inf
            best = matches.topk(min(self.config.retrieve, int(matches.isfinite().sum()))).indices
            drafts.append(" ".join(self.sentences[i] for i in best))
        return drafts

    def own_sentences(self, example: Example) -> list[str]:
        """Each with a closing mark, which a one-sentence caption often lacks."""
        found = chain(*map(sentences, example.references(target_of(self.config))))
        return [text if text.endswith((".", "!", "?")) else text + "." for text in found]


class Inputs(mssrd.Inputs):
    def __init__(self, config: Config, device: torch.device) -> None:
        super().__init__(config, device)
        self.retriever = Retriever(self.pictures)
        self.drafts = self.drafts or self.retriever


class Captioner(mssrd.Captioner):
    each_stage = False  # whether the user asked for the stages; caption.py sets it

    def __init__(self, inputs: Inputs, setup: Setup) -> None:
        super().__init__(inputs, setup)
        self.longest_draft = max(self.longest_draft, SENTENCE * self.config.retrieve)
        # The checkpoint's table has two layers, and the vectors are the first.
        table: Tensor = torch.zeros(2, len(setup.sentences), setup.widths["regions"]).half()
        if len(inputs.retriever.vectors):
            table[0] = inputs.retriever.vectors
        self.model.register_buffer("sentences", table.to(inputs.device))
        inputs.retriever.sentences = setup.sentences
        inputs.retriever.vectors = self.model.sentences[0]

    def write(
        self, articles: list[list[Example]], kept: Sequence[str] = (), decode: str = "greedy"
    ) -> list[Record]:
        records = super().write(articles)
        if self.each_stage or self.config.first_stage or self.config.drafts:
            return records
        return [{"generated": record["generated"]} for record in records]


class Training(mssrd.Training):
    """For --resume."""

    inputs: Inputs

    def training_drafts(self) -> dict[str, str]:
        self.inputs.retriever.learn(self.train)
        examples = list(self.train)
        drafts = self.inputs.retriever.of(examples, training=True)
        return {example.id: draft for example, draft in zip(examples, drafts)}

    def new_captioner(self, setup: Setup) -> Captioner:
        return Captioner(self.inputs, replace(setup, sentences=self.inputs.retriever.sentences))
