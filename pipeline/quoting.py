"""Beyond the paper: captions in the decoder's words, the article's, or both.

The longer a weak decoder writes, the more it invents. So a caption is put together from its
sentences and those near the picture, whole or trimmed. Such captions are ranked by the CIDEr that
they can expect, from keywords.py's chances and the picture's usual length.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import chain, combinations, islice
from math import hypot, inf
from typing import Any, Protocol

import torch
from torch import Tensor

from metrics import CiderD
from pipeline.claims import claims, invents
from pipeline.keywords import Evidence, Keywords, Known, learn_keywords, words
from pipeline.steering import expected_lengths
from pipeline.trimming import trims
from support.presets import Config
from support.sentences import sentences
from support.vocabulary import BytePairs

WHOLE = re.compile(r"[^a-z].*[.!][\"'”’)]*")  # not a heading, a question or part of a list
LEANING = re.compile(r"(He|She|It|They|His|Her|Its|Their)\b")  # on a sentence that may be gone
POOL, MOST_PIECES = 16, 3  # the best pieces alone are joined, so many at a time
OVERLAP_WEIGHT = 6  # it sets the scale on which the caption level adds its own scores
QUANTILES = 25  # of the captions' lengths
TRUST = 0.04  # that the decoder wrote a word raises its chance by this share of the way to 1
CLAIM_WEIGHT = 0.4  # trades CIDEr for entity precision


class Score(Protocol):
    def __call__(self, text: str, whole: bool = True) -> float: ...


def learn_quoting(articles: Sequence[Sequence[Known]], habits: dict[str, Any]) -> dict[str, Any]:
    """The keywords, and how the captions' lengths in words spread around the expected ones."""
    keywords = learn_keywords(articles)
    lengths = torch.tensor([len(words(caption)) for caption in keywords["captions"]])
    ratios = lengths / expected_lengths(habits, keywords["pictures"].float())
    shares = (torch.arange(QUANTILES) + 0.5) / QUANTILES
    return {"keywords": keywords, "spread": ratios.quantile(shares)}


def mended(text: str) -> str:
    """A decoder that may not end yet repeats its full stop, or goes on with no space."""
    return re.sub(r"(?<=[a-z]{2})(?:\.(?: ?\.)+$|\.(?=[A-Z][a-z]* ))", ". ", text).rstrip()


def pieces(written: Sequence[str], evidence: Evidence) -> dict[str, int]:
    """What a caption is made of, each with its place: the decoder's, then the text's in order."""
    own = [*chain(*(enumerate(sentences(text)) for text in written))]
    reading = enumerate([*evidence.before[::-1], *evidence.after], len(own))
    places: dict[str, int] = {}
    sources = [evidence.title, *evidence.ranked]
    for place, sentence in [*own, *(each for each in reading if each[1] in evidence.ranked)]:
        for text in trims(sentence) if WHOLE.fullmatch(sentence) else ():
            if not LEANING.match(text) and not (evidence.ranked and invents(text, sources)):
                places.setdefault(text, place)
    return places


def joined(texts: Iterable[str], places: dict[str, int]) -> Iterator[str]:
    """Every way to join some of them, in order, with no two for the same place."""
    ordered = sorted(texts, key=places.__getitem__)
    for some in chain(*(combinations(ordered, n + 1) for n in range(1, MOST_PIECES))):
        if len({places[text] for text in some}) == len(some):
            yield " ".join(some)


def overlap(said: list[str], chance: dict[str, float], rarity: Callable[[str], float]) -> float:
    """CIDEr's expected cosine of single words, but for the true caption's norm."""
    uses = Counter(said)
    norm = hypot(*(count * rarity(word) for word, count in uses.items()))
    return sum(chance[word] * rarity(word) ** 2 for word in uses) / norm if norm else 0.0


def length_fit(likely: Tensor, length: int) -> float:
    """CIDEr-D's penalty, averaged over equally `likely` true lengths."""
    return (-((length - likely) ** 2) / (2 * CiderD.SIGMA**2)).exp().mean().item()


class Quoter:
    def __init__(self, config: Config, vocabulary: BytePairs, habits: dict[str, Any]) -> None:
        self.config, self.vocabulary, self.habits = config, vocabulary, habits
        self.keywords = Keywords(**habits["keywords"])

    def best(self, evidence: Evidence, written: list[str]) -> list[tuple[str, float]]:
        """`--beam` captions with their scores, the best first. -inf marks those that fill up."""
        written = [*map(mended, written)]
        places = pieces(written, evidence)
        score = self.scorer(evidence, written, words(*places, *written))
        pool = sorted(places, key=partial(score, whole=False), reverse=True)[:POOL]
        texts = sorted(dict.fromkeys([*places, *joined(pool, places)]), key=score, reverse=True)
        kept = [*islice(filter(self.fits, texts), self.config.beam)] or written
        scored = [(text, score(text)) for text in sorted(kept, key=score, reverse=True)]
        return (scored + [(scored[0][0], -inf)] * self.config.beam)[: self.config.beam]

    def fits(self, text: str) -> bool:
        least, most = self.config.min_tokens, self.config.max_tokens
        return least <= len(self.vocabulary.encode(text)) <= most

    def scorer(self, evidence: Evidence, written: list[str], asked: list[str]) -> Score:
        """For a text of the `asked` words: a stand-in for its expected CIDEr, plus its claims.

        The overlap is squared, as longer n-grams match only where the single words do. A text that
        is not the `whole` caption loses nothing for being short.
        """
        chance = self.keywords.chances(evidence, sorted({*asked}))
        own = {*words(*written)}
        trusted = {word: p + TRUST * (1 - p) * (word in own) for word, p in chance.items()}
        likely = self.habits["spread"] * expected_lengths(self.habits, evidence.picture[None])
        fit = cache(partial(length_fit, likely))
        ideal = max(range(self.config.max_tokens), key=fit)

        @cache
        def score(text: str, whole: bool = True) -> float:
            said = words(text)
            length = len(said) if whole else max(len(said), ideal)
            expected = overlap(said, trusted, self.keywords.rarity) ** 2 * fit(length)
            return OVERLAP_WEIGHT * expected + CLAIM_WEIGHT * claims(text, chance)

        return score
