"""--context matched: let the picture choose its own text, with a model that can match the two.

A short run can't teach a decoder to see. SigLIP already scores a picture against any words, so the
context opens with the sentences that it matches best, and with the best of some common `words`.

Worth: not measured by itself. To do so, compare `warm` with a run that has `--context nearest`.
"""

import re
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import chain, islice
from math import log1p
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import data
from beyond.presets import WARM
from config import Config
from pipeline.evaluation import Write
from pipeline.examples import Example, Record
from pipeline.features import PictureFeatures
from support import pretrained
from support.cache import Cache, key, model_identity
from support.console import progress
from support.device import autocast, cast_for_amp, in_fp32
from support.sentences import sentences

NEARBY = {-1: 8, +1: 4}  # sentences before and after the picture that are ranked
DISTANCE_COST, AFTER_COST = 4, 3  # in SigLIP's logits; the first is for each log(1 + paragraphs)
WORDS, LEAST_USES = 2000, 3
AT_ONCE = 32
NAME = re.compile(  # capitalised words; at the start of a sentence, two or more
    r"(?:(?<=[\w,] )|\b(?=[A-Z]\w{3,} [A-Z])(?!When|While|After|With|From|During|This|These))"
    r"[A-Z][\w-]+(?: (?:of |de )?(?:[A-Z]\. )?[A-Z][\w-]+)*"
)


class Matcher:
    def __init__(self, pictures: PictureFeatures) -> None:
        self.pictures, self.config, self.device = pictures, pictures.config, pictures.encoder.device
        self.maker = model_identity(self.config.image_model), self.config.cpu_amp
        self.words: Sequence[str] = ()
        self.embed = lru_cache(4)(self._embed)  # the words come up for every picture

    def text(self, example: Example) -> str:
        """The picture's likeliest names and words, its sentences from best to worst, the title."""
        ranked = self.ranked(example)
        title = data.without_captions(example.article.title, example.article)
        scored = sorted(zip(self.match(example, self.words), self.words), reverse=True)
        words = [word for _, word in scored[: self.config.picture_words]]
        cues = ", ".join(names(ranked)[: self.config.picture_names] + words)
        return " ".join(filter(None, [cues and f"{cues}:", *ranked[:3], title, *ranked[3:]]))

    def ranked(self, example: Example) -> list[str]:
        """The sentences near the picture, by how well they match it, less a cost for distance."""
        costs = {
            text: DISTANCE_COST * log1p(distance) + AFTER_COST * (way > 0)
            for way in (+1, -1)
            for distance, text in islice(outwards(example, way), NEARBY[way])
        }
        matches = dict(zip(costs, self.match(example, list(costs))))
        return sorted(matches, key=lambda text: costs[text] - matches[text])

    def match(self, example: Example, texts: Sequence[str]) -> list[float]:
        """SigLIP's logit for the picture with each text, but for its constant bias."""

        def compute(_: object) -> list[bytes]:
            vectors, whole = self.embed(tuple(texts)), self.pictures.wholes([source])
            with in_fp32(whole):
                cosines = vectors @ F.normalize(whole)[0]
            return [array("f", (self.model[2] * cosines).tolist()).tobytes()]

        if not texts:
            return []
        source = example.source
        name = key("match", self.pictures.key("image", source), tuple(texts))
        return array("f", self.pictures.cache.fetch([name], [None], compute)[0]).tolist()

    @torch.no_grad()
    def _embed(self, texts: tuple[str, ...]) -> Tensor:
        """(texts, D), of unit length. SigLIP was trained on texts padded to its full length."""

        def compute(new: list[str]) -> list[bytes]:
            tokenizer, tower, _ = self.model
            length = tower.config.max_position_embeddings
            tokens = tokenizer(new, padding="max_length", truncation=True, max_length=length)
            with autocast(self.device, self.config.cpu_amp):
                parts = torch.tensor(tokens.input_ids, device=self.device).split(AT_ONCE)
                vectors = torch.cat([tower(part).pooler_output for part in parts])
            return [row.tobytes() for row in F.normalize(vectors.float()).half().cpu().numpy()]

        keys = [key("matching text", self.maker, text) for text in texts]
        stored = bytearray(b"".join(self.pictures.cache.fetch(keys, texts, compute)))
        return torch.frombuffer(stored, dtype=torch.half).view(len(texts), -1).float()

    @cached_property
    def model(self) -> tuple[Any, Any, float]:
        """The tokenizer, the text half, and the scale of the logits."""
        tokenizer, siglip = pretrained.load_siglip(self.config.image_model)
        cast_for_amp(siglip.text_model, self.device, self.config.cpu_amp)
        return tokenizer, siglip.text_model.to(self.device), siglip.logit_scale.exp().item()


def match_system(config: Config, device: torch.device) -> Write:
    """--baseline match: copy the sentence that ranks first, by the run's SigLIP or else warm's."""
    matched = config if config.context == "matched" else WARM["concaps"]
    matcher = Matcher(PictureFeatures(matched, device, Cache()))

    def write(articles: list[list[Example]]) -> list[Record]:
        matcher.pictures.fill(["image"], (example.source for example in chain(*articles)))
        examples = progress(list(chain(*articles)), desc="matching", delay=3, leave=False)
        return [{"generated": (matcher.ranked(e) or [e.article.title])[0]} for e in examples]

    return write


def outwards(example: Example, way: int) -> Iterator[tuple[int, str]]:
    """The sentences on one side of the picture, nearest first, each with its paragraph's number."""
    for distance, paragraph in enumerate(data.paragraphs(example.article, example.position, way)):
        yield from ((distance, text) for text in sentences(paragraph)[::way])


def names(ranked: list[str]) -> list[str]:
    """The capitalised phrases within these sentences. Those of the first ones count for most."""
    votes: dict[str, float] = {}
    for name in NAME.findall("\n".join(ranked)):
        votes[name] = sum(text.count(name) / (rank + 2) for rank, text in enumerate(ranked))
    return sorted(votes, key=lambda name: -votes[name])


def common_words(captions: Iterable[str]) -> list[str]:
    """What the training captions often say, names and function words apart."""
    from spacy.lang.en.stop_words import STOP_WORDS

    words = (word.strip(".,;:") for caption in captions for word in dict.fromkeys(caption.split()))
    counts = Counter(w for w in words if w.isalpha() and w.islower() and w not in STOP_WORDS)
    return sorted(word for word, uses in counts.most_common(WORDS) if uses >= LEAST_USES)
