"""Beyond the paper: captions in the decoder's words, the article's, or both.

The longer a weak decoder writes, the more it invents. So its captions may be cut after any
sentence, and sentences from near the picture may follow them or stand in for them. All are ranked
by the CIDEr that they can expect, from keywords.py's chances and the picture's usual length.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from itertools import accumulate, chain, combinations
from math import hypot, inf, log
from typing import Any

import torch
from torch import Tensor

from metrics import CiderD
from pipeline.keywords import Evidence, Keywords, Known, learn_keywords, words
from pipeline.matching import NAME
from pipeline.steering import expected_lengths
from support.presets import Config
from support.sentences import sentences
from support.vocabulary import BytePairs

WHOLE = re.compile(r"[^a-z].*[.!?][\"'”’)]*")  # not a heading, or part of a list
CLAIM = re.compile(rf"{NAME.pattern}|\d+")
QUANTILES = 25  # of the captions' lengths
TRUST = 0.12  # that the decoder wrote a word raises its chance by this share of the way to 1
CLAIM_WEIGHT, FAIR_CHANCE = 0.4, 0.3  # a name or a number counts for a caption above that chance


def learn_quoting(articles: Sequence[Sequence[Known]], habits: dict[str, Any]) -> dict[str, Any]:
    """The keywords, and how the captions' lengths in words spread around the expected ones."""
    keywords = learn_keywords(articles)
    lengths = torch.tensor([len(words(caption)) for caption in keywords["captions"]])
    ratios = lengths / expected_lengths(habits, keywords["pictures"].float())
    shares = (torch.arange(QUANTILES) + 0.5) / QUANTILES
    return {"keywords": keywords, "spread": ratios.quantile(shares)}


def variants(written: Iterable[str], nearby: Iterable[str]) -> list[str]:
    """A written caption up to any sentence's end, or a quotation; then one more, or none."""
    cuts = chain(*(accumulate(sentences(text), "{} {}".format) for text in written))
    openings, quotes = ([*filter(WHOLE.fullmatch, texts)] for texts in (cuts, nearby))
    pairs = [*((a, b) for a in openings for b in quotes), *combinations(quotes, 2)]
    return list(dict.fromkeys([*openings, *quotes, *(f"{a} {b}" for a, b in pairs if b not in a)]))


def overlap(said: list[str], chance: dict[str, float], rarity: Callable[[str], float]) -> float:
    """CIDEr's expected cosine of single words, but for the true caption's norm."""
    uses = Counter(said)
    norm = hypot(*(count * rarity(word) for word, count in uses.items()))
    return sum(chance[word] * rarity(word) ** 2 for word in uses) / norm if norm else 0.0


def length_fit(likely: Tensor, length: int) -> float:
    """CIDEr-D's penalty, averaged over equally `likely` true lengths."""
    return (-((length - likely) ** 2) / (2 * CiderD.SIGMA**2)).exp().mean().item()


def claims(text: str, chance: dict[str, float]) -> float:
    """By how much its names and numbers beat a fair chance. Each is as weak as its weakest word."""
    found = CLAIM.findall(text)
    return sum(min(chance.get(word, 0) for word in words(each)) - FAIR_CHANCE for each in found)


class Quoter:
    def __init__(self, config: Config, vocabulary: BytePairs, habits: dict[str, Any]) -> None:
        self.config, self.vocabulary, self.habits = config, vocabulary, habits
        self.keywords = Keywords(**habits["keywords"])

    def best(self, evidence: Evidence, written: list[str]) -> list[tuple[str, float]]:
        """`--beam` captions with their scores, the best first. -inf marks those that fill up."""
        texts = [*filter(self.fits, variants(written, evidence.ranked))] or written
        scored = sorted(zip(texts, self.scores(evidence, written, texts)), key=lambda x: -x[1])
        return (scored + [(scored[0][0], -inf)] * self.config.beam)[: self.config.beam]

    def fits(self, text: str) -> bool:
        least, most = self.config.min_tokens, self.config.max_tokens
        return least <= len(self.vocabulary.encode(text)) <= most

    def scores(self, evidence: Evidence, written: list[str], texts: list[str]) -> list[float]:
        """For each text, the log of its expected CIDEr, less a constant, plus its claims."""
        chance = self.keywords.chances(evidence, sorted({*words(*texts)}))
        own = {*words(*written)}
        trusted = {word: p + TRUST * (1 - p) * (word in own) for word, p in chance.items()}
        likely = self.habits["spread"] * expected_lengths(self.habits, evidence.picture[None])
        fit = cache(partial(length_fit, likely))

        def score(text: str) -> float:
            said = words(text)
            expected = overlap(said, trusted, self.keywords.rarity) * fit(len(said))
            return log(expected + 1e-9) + CLAIM_WEIGHT * claims(text, chance)

        return list(map(score, texts))
