"""Beyond the paper: a caption's names and figures, where a weak decoder is most often wrong."""

import re
from collections.abc import Iterable

from beyond.matching import NAME
from pipeline.keywords import words

COUNT = r"one|two|three|four|five|six|seven|eight|nine|ten|half|first|second|third"
MEASURE = r"(?:dozen|hundred|thousand|[mb]illion|decade|year|month|day|hour|minute|meter|mile)s?"
FIGURE = rf"\b\d(?:[\w,.]*\w)?|\b(?i:{COUNT}|{MEASURE}|kilometers?|centur(?:y|ies)|today)\b"
CLAIM = re.compile(rf"\b(?:[A-Z]\.){{2,}}(?!\w)|{NAME.pattern}|{FIGURE}")
FAIR_CHANCE = 0.3  # a claim counts for a caption above this chance, and against it below


def claims(text: str, chance: dict[str, float]) -> float:
    """By how much its names and figures beat a fair chance. Each is as weak as its weakest word."""
    found = CLAIM.findall(text)
    return sum(min(chance.get(word, 0) for word in words(each)) - FAIR_CHANCE for each in found)


def invents(text: str, sources: Iterable[str]) -> bool:
    """Whether it has a name or a figure that none of them has, as when two names run together."""
    source = "\n".join(sources)
    patterns = (rf"(?i)(?<!\w){re.escape(claim)}(?!\w)" for claim in CLAIM.findall(text))
    return not all(re.search(pattern, source) for pattern in patterns)
