"""Text to token numbers and back: byte pairs for ConCaps, whole words for MSSRD."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

ENDING = r"(?i:n['’]t|['’](?:s|re|ve|ll|d|m))\b"


class Tokens(NamedTuple):
    """All that a decoder knows about its vocabulary."""

    size: int
    prompt: tuple[int, ...]  # what it reads before its first word
    end: int
    pad: int
    banned: tuple[int, ...]  # never written: padding, the unknown token and the like
    stop: int = -1  # the full stop, where that is a word
    closers: tuple[int, ...] = ()  # all the words that end a sentence


class BytePairs:
    """The text model's byte pairs: all of them, or only those `kept`, numbered anew."""

    def __init__(self, tokenizer: Any, kept: Sequence[int] = (), bart: bool = False) -> None:
        self.tokenizer = tokenizer
        self.pieces = list(kept or range(len(tokenizer)))
        self.numbers = {piece: number for number, piece in enumerate(self.pieces)}
        start, end = self.numbers[tokenizer.bos_token_id], self.numbers[tokenizer.eos_token_id]
        self.unknown = self.numbers[tokenizer.unk_token_id]
        self.tokens = Tokens(
            size=len(self.pieces),
            prompt=(end, start) if bart else (start,),  # BART was trained to begin with </s><s>
            end=end,
            pad=self.numbers[tokenizer.pad_token_id],
            banned=tuple({self.numbers[piece] for piece in tokenizer.all_special_ids} - {end}),
        )

    def encode(self, text: str) -> list[int]:
        return [self.numbers.get(piece, self.unknown) for piece in pieces(self.tokenizer, text)]

    def decode(self, numbers: Iterable[int]) -> str:
        """The text before the end token, on one line."""
        ids = [self.pieces[n] for n in takewhile(self.tokens.end.__ne__, numbers)]
        return " ".join(self.tokenizer.decode(ids, clean_up_tokenization_spaces=False).split())


def pieces(tokenizer: Any, text: str) -> list[int]:
    return tokenizer.encode(text, add_special_tokens=False, verbose=False)


def used_pieces(tokenizer: Any, texts: Iterable[str]) -> list[int]:
    """The byte pairs that these texts need, with the special ones."""
    used = {piece for text in texts for piece in pieces(tokenizer, text)}
    return sorted(used.union(tokenizer.all_special_ids))


class Words:
    """Words and punctuation marks, with their case."""

    SPECIAL = ("<pad>", "<s>", "</s>", "<unk>")  # `split` never gives these

    def __init__(self, words: Sequence[str], endings: bool = False) -> None:
        self.words, self.endings = [*self.SPECIAL, *words], endings
        self.numbers = {word: number for number, word in enumerate(self.words)}
        self.unknown = 3
        stop = self.numbers.get(".", -1)
        closers = tuple(self.numbers[mark] for mark in ".!?" if mark in self.numbers)
        self.tokens = Tokens(
            len(self.words), (1,), end=2, pad=0, banned=(0, 1, 3), stop=stop, closers=closers
        )

    def encode(self, text: str) -> list[int]:
        return [self.numbers.get(word, self.unknown) for word in split(text, self.endings)]

    def decode(self, numbers: Iterable[int]) -> str:
        """The text before the end token."""
        return self.join(self.words[n] for n in takewhile(self.tokens.end.__ne__, numbers))

    def join(self, words: Iterable[str]) -> str:
        """With punctuation closed up."""
        text = " ".join(words)
        if self.endings:
            text = re.sub(rf" (?={ENDING})", "", text)
        return re.sub(r" (?=[.,;:!?)%]|'\w)|(?<=\() ", "", text)


def split(text: str, endings: bool = False) -> list[str]:
    """With `endings`, "man's" is "man" and "'s", as it is to spaCy and the paper's baseline."""
    if endings:
        return re.findall(rf"{ENDING}|\w(?:(?!{ENDING})['’-]?\w)*|[^\w\s]", text)
    return re.findall(r"\w+(?:['’-]\w+)*|'s\b|[^\w\s]", text)


def common_words(texts: Iterable[str], min_count: int, endings: bool = False) -> list[str]:
    counts = Counter(word for text in texts for word in split(text, endings))
    return sorted(word for word, count in counts.items() if count >= min_count)
