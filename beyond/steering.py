"""The penalties and the least length that steer a weakly trained decoder as it writes.

Such a decoder repeats itself, borrows any name or date in its text, and has no sense of how long
a picture's caption should be.

Worth: unmeasured on this code. `make tables ROWS=parts` has rows without it.

Shapes: B images, C candidates, T tokens, V vocabulary, D a picture's width.
"""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from math import inf, log
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from config import Beyond, Config
from support.device import CPU
from support.vocabulary import BytePairs

BRACKET_COST = 3  # or "(a) (b) (c)" fills up a caption that is too short
NAME_DOUBT, FIGURE_DOUBT = (1, 0.3, 0, 0), (1, 1, 1, 0)  # if used 0, 1, 2, or 3 and more times

# Digits, and the pieces that rarer ordinals fall into, as in " sevent|eenth|-|century".
PART_OF_FIGURE = re.compile(r"\d|^ [Ss]event$|^ fif$|eenth$|^(venth|elfth|ixties|eties|century)$")
TIME = re.compile(
    "today|day|year|decade|century|millennium|january|february|april|june|july|august|september"
    "|october|november|december|mid"  # as in " mid|-|tw|ent|ies", whose other pieces are common
)


def bias(config: Beyond, vocabulary: BytePairs, text: Sequence[int], nearby: list[int]) -> Tensor:
    """What is added to each token's score for one picture, given the byte pairs it reads: (V,).

    A token that the text lacks pays. Names and numbers pay extra, as those that are not copied are
    nearly always invented.
    """
    found = torch.zeros(vocabulary.tokens.size) - config.unseen_penalty
    found[kinds(vocabulary).names] -= config.name_penalty
    found[[vocabulary.tokens.end, vocabulary.tokens.pad]] = 0
    found[[vocabulary.numbers[piece] for piece in text if piece in vocabulary.numbers]] = 0
    return found - config.doubt_penalty * doubts(vocabulary, nearby)


class Kinds(NamedTuple):
    names: list[int]  # the tokens that begin a capitalised word or a number, within a text
    figures: list[int]  # those that state a number, a rank or a time, in digits or in words
    counts: list[int]  # the figures that a picture shows at a glance


@lru_cache(1)
def kinds(vocabulary: BytePairs) -> Kinds:
    from spacy.lang.en.lex_attrs import like_num

    def is_name(text: str) -> bool:
        return text[:1] == " " and (text[1:2].isupper() or text[1:2].isdigit())

    def is_figure(text: str) -> bool:
        word = text.strip().lower() if text[:1] == " " or text[:1].isupper() else ""
        word = re.sub("ies$", "y", word).removesuffix("s")
        return bool(PART_OF_FIGURE.search(text) or TIME.fullmatch(word) or like_num(word))

    texts = vocabulary.tokenizer.backend_tokenizer.decode_batch([[p] for p in vocabulary.pieces])
    figures = [number for number, text in enumerate(texts) if is_figure(text)]
    few = ("one", "two", "three", "four", "five")
    return Kinds(
        [number for number, text in enumerate(texts) if is_name(text)],
        figures,
        [number for number in figures if texts[number].strip().lower() in few],
    )


def doubts(vocabulary: BytePairs, nearby: list[int]) -> Tensor:
    """How far to distrust each token, from 0 to 1, given the byte pairs around a picture: (V,).

    The more often the text uses a name, the likelier it is the picture's. A date or a count is
    nearly always about something else; but with no text, "two dogs" is about the picture.
    """
    known = [vocabulary.numbers[piece] for piece in nearby if piece in vocabulary.numbers]
    uses = torch.tensor(known, dtype=torch.long).bincount(minlength=vocabulary.tokens.size)
    doubt, (names, figures, counts) = torch.zeros(len(uses)), kinds(vocabulary)
    for kind, by_uses in ((names, NAME_DOUBT), (figures, FIGURE_DOUBT)):
        doubt[kind] = torch.tensor(by_uses).float()[uses[kind].clamp(max=3)]
    if not nearby:
        doubt[counts] = 0
    return doubt


def learn_habits(captions: Sequence[list[int]], pictures: Tensor) -> dict[str, Any]:
    """From training captions: how many use each token, and how long those of a picture are."""
    # A checkpoint holds this. In the order of first use, it would give the first captions away.
    uses = dict(sorted(Counter(token for caption in captions for token in {*caption}).items()))
    lengths = torch.tensor([max(1.0, len(caption)) for caption in captions]).log()
    x = F.normalize(pictures)  # (·, D)
    centred = x - x.mean(0)
    # Ridge regression: log length = w · picture + b
    w = torch.linalg.solve(centred.T @ centred + torch.eye(x.shape[1]), centred.T @ lengths)
    b = lengths.mean() - x.mean(0) @ w
    return {"captions": len(captions), "uses": uses, "w": w.tolist(), "b": b.item()}


def expected_lengths(habits: dict[str, Any], pictures: Tensor) -> Tensor:
    """Of their captions, in tokens: (B, D) -> (B,)."""
    return (F.normalize(pictures) @ torch.tensor(habits["w"]) + habits["b"]).exp()


class Habits:
    """--echo-penalty and --length-share, for one batch of images. It changes the scores."""

    def __init__(
        self,
        config: Config,
        vocabulary: BytePairs,
        habits: dict[str, Any],
        pictures: Tensor,
        device: torch.device = CPU,
    ) -> None:
        self.config, self.tokens = config, vocabulary.tokens
        shortest = config.length_share * expected_lengths(habits, pictures)
        self.shortest = shortest.clamp(max=0.9 * config.max_tokens)
        self.brackets = [vocabulary.encode(text)[-1] for text in ("(", " (")]
        uses = torch.ones(self.tokens.size)
        uses[list(habits["uses"])] = torch.tensor(list(habits["uses"].values())).float()
        self.rarity = 1 - uses.log() / log(habits["captions"] + 1)  # (V,) from 0 to 1
        self.rarity[kinds(vocabulary).names] /= 2  # a name may well come twice
        self.rarity[self.tokens.pad] = 0
        self.shortest, self.rarity = self.shortest.to(device), self.rarity.to(device)

    def __call__(self, scores: Tensor, written: Tensor) -> Tensor:
        """(B, C, V) log-probabilities of the next word. `written` has the tokens so far."""
        early = (written != self.tokens.pad).sum(2) < self.shortest[:, None]
        scores[..., self.tokens.end].masked_fill_(early, -inf)
        for bracket in {*self.brackets}:
            scores[..., bracket] -= BRACKET_COST * bool(self.config.length_share)
        echoes = self.config.echo_penalty * self.rarity[written]
        return scores.scatter_add_(2, written, -echoes)
