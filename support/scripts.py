"""Which texts the scores' tokenizers, made for English, can't turn into their words.

A text is judged by most of its letters or words, so a foreign name in English counts for nothing.
"""

import unicodedata
from functools import cache
from itertools import groupby
from statistics import fmean

# By the start of their letters' names in Unicode.
UNSPACED = (
    *("CJK", "IDEOGRAPHIC", "HIRAGANA", "KATAKANA", "HALFWIDTH KATAKANA", "BOPOMOFO", "YI "),
    *("THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN", "TAI ", "NEW TAI", "JAVANESE", "BALINESE"),
)
KNOWN_TO_METEOR = ("LATIN", "CYRILLIC")
MAX_LONE_WIDTH = 4  # of a text with no space at all, which then is more than one word
MAX_MEAN_WIDTH = 7  # of real words: 3.5 Chinese characters, or 7 Thai letters


def words(text: str) -> list[str]:
    """The runs of letters, with their vowel signs and accents."""
    runs = groupby(text, lambda char: unicodedata.category(char)[0] in "LM")
    found = ("".join(run) for is_word, run in runs if is_word)
    return [word for word in found if any(map(str.isalpha, word))]


@cache
def width(char: str, scripts: tuple[str, ...] = ("",)) -> int:
    """2 for a wide letter, which says as much as several others; 0 for one of other scripts."""
    if not unicodedata.name(char, "").startswith(scripts):
        return 0
    return 2 if unicodedata.east_asian_width(char) == "W" else 1


def is_mostly(text: str, scripts: tuple[str, ...]) -> bool:
    letters = "".join(words(text))
    return 2 * sum(width(char, scripts) for char in letters) > sum(map(width, letters))


def is_foreign_to_meteor(text: str) -> bool:
    return not text.isascii() and bool(words(text)) and not is_mostly(text, KNOWN_TO_METEOR)


def is_unspaced(text: str) -> bool:
    """In a script that puts no spaces between its words, whether or not someone has added them."""
    return not text.isascii() and is_mostly(text, UNSPACED)


def is_unsplit(text: str) -> bool:
    widths = [sum(width(char, UNSPACED) for char in word) for word in words(text)]
    if " " not in text.strip() and sum(widths) > MAX_LONE_WIDTH:
        return True
    return any(widths) and fmean(filter(None, widths)) > MAX_MEAN_WIDTH


def is_damaged(text: str, tokenized: str) -> bool:
    """Most of its words have lost a letter or a vowel sign, or have been cut apart."""
    if text.isascii():
        return False
    own, tokenized = words(unicodedata.normalize("NFC", text)), tokenized.casefold()
    return 2 * sum(word.casefold() not in tokenized for word in own) > len(own)
