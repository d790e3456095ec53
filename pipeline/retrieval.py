"""Beyond the paper: a stage 0 that knows more than the re-decoder can learn.

Two decoders that learn from the same few pictures know the same things, so one has little to tell
the other. This draft is the training sentences that SigLIP matches best with the picture. They were
written about other pictures, so they are fluent and partly false: there is something to select.
"""

from collections.abc import Iterable
from itertools import chain

import torch
from torch import Tensor, nn

from pipeline.examples import Example, Split, target_of
from pipeline.features import PictureFeatures
from pipeline.matching import Matcher
from support.console import progress
from support.device import CPU, in_fp32
from support.sentences import sentences

PICTURES = 4000  # whose sentences are kept
AT_ONCE = 256


class Retriever:
    """It stands where `Drafts` would."""

    origin = "retrieved"

    def __init__(self, pictures: PictureFeatures) -> None:
        self.pictures, self.config = pictures, pictures.config
        self.sentences: tuple[str, ...] = ()
        self.vectors: Tensor | None = None  # (sentences, D), of unit length

    def learn(self, train: Split) -> None:
        examples = chain(*train.articles(PICTURES))
        self.sentences = tuple(dict.fromkeys(chain(*map(self.own_sentences, examples))))
        starts = progress(range(0, len(self.sentences), AT_ONCE), desc="sentences", delay=3)
        embed = Matcher(self.pictures).embed
        self.vectors = torch.cat([embed(self.sentences[i : i + AT_ONCE]) for i in starts])

    def keep_in(self, model: nn.Module, kept: tuple[str, ...], width: int) -> None:
        """The vectors are saved and loaded with the model's weights."""
        vectors = torch.zeros(len(kept), width) if self.vectors is None else self.vectors
        model.register_buffer("sentences", vectors.half().to(self.pictures.encoder.device))
        self.sentences, self.vectors = kept, model.get_buffer("sentences")

    def of(self, examples: Iterable[Example], training: bool = False) -> list[str]:
        """In `training`, a picture is not shown its own sentences, as no new picture will be."""
        assert self.vectors is not None
        examples, drafts = list(examples), []
        self.pictures.fill(["image"], (example.source for example in examples))
        vectors = self.vectors.float().cpu()
        numbers = {text: i for i, text in enumerate(self.sentences)}
        for example in examples:
            with in_fp32(CPU):
                matches = vectors @ self.pictures.wholes([example.source])[0].float()
            own = {numbers.get(text, -1) for text in self.own_sentences(example) if training}
            order = matches.topk(min(self.config.retrieve + len(own), len(matches))).indices
            best = [i for i in order.tolist() if i not in own][: self.config.retrieve]
            drafts.append(" ".join(self.sentences[i] for i in best))
        return drafts

    def own_sentences(self, example: Example) -> list[str]:
        """Each with a closing mark, which a one-sentence caption often lacks."""
        found = chain(*map(sentences, example.references(target_of(self.config))))
        return [text if text.endswith((".", "!", "?")) else text + "." for text in found]
