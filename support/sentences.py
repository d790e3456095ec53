"""A small rule-based sentence splitter for English."""

import re

# Stops and any closing quotes or brackets, where a space and more text follow.
STOP = re.compile(r"""(?<![.!?…])([.!?…]+)["'”’)\]]* (?=["'“‘(\[]*(\w+\.?))""")
OPENING_MARKS = "\"'“‘(["

# These stand before a name or a number, so they do not end a sentence.
PREFIXES = re.compile(
    r"Mrs?|Ms|Messrs|Dr|Prof|Rev|Fr|Hon|Pres|Gov|Sen|Rep|Gen|Col|Maj|Capt|Lt|Sgt|Cpl|Adm|Det|Insp"
    r"|Mt|Ft|vs?|cf|e\.g|i\.e"
)
BEFORE_NUMBERS = re.compile(
    r"ca?|[bdr]|fl|pp?|nos?|figs?|vol|ch|art|approx|est|jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec",
    re.IGNORECASE,
)
# These may end one: "in the U.S. The army…", but "the U.S. Army" and "John F. Kennedy".
SHORT_FORMS = re.compile(r"[A-Z]|(\w{1,2}\.)+[A-Za-z]|St|Jr|Sr|Inc|Co|Corp|Ltd|Bros|Ave|etc|al")
SENTENCE_OPENERS = re.compile(
    r"The|An?|This|That|These|Those|There|It|Its|He|His|She|Her|They|Their|We|In|On|At|As|By|For"
    r"|But|However|When|While|After|Although|If|Many|Some"
)


def has_words(reference: str) -> bool:
    """Whether a reference can be scored: punctuation alone leaves nothing to match."""
    return re.search(r"\w", reference) is not None


def sentences(text: str) -> list[str]:
    """The sentences of `text`, with single spaces. A line break always ends one."""
    found = []
    for line in text.splitlines():
        line, start = " ".join(line.split()), 0
        for stop in STOP.finditer(line):
            word = line[line.rfind(" ", 0, stop.start()) + 1 : stop.start()]
            if _ends_sentence(word, mark=stop[1], following=stop[2]):
                found.append(line[start : stop.end()].rstrip())
                start = stop.end()
        if line:
            found.append(line[start:])
    return found


def _ends_sentence(word: str, mark: str, following: str) -> bool:
    word = re.split("[-–—/]", word)[-1].lstrip(OPENING_MARKS)
    if following[0].islower():
        return False
    if mark != ".":
        return True
    if PREFIXES.fullmatch(word) or (following[0].isdigit() and BEFORE_NUMBERS.fullmatch(word)):
        return False
    if SHORT_FORMS.fullmatch(word):
        return bool(SENTENCE_OPENERS.fullmatch(following))
    return True
