"""Shorter forms of a sentence, made by cutting branches from its parse tree.

A branch may go if it only adds to the main clause. What limits that clause stays: a condition, a
source, a restrictive clause, a speaker's words, and the rest of a clause that negates.
"""

import re
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from itertools import chain, combinations
from typing import Any

from support.console import notice
from support.entities import PIPELINES

MARKS = (",", "—", ";", ":")  # that set a branch off
VERBS = ("VERB", "AUX")
COMPLEMENTS = ("dobj", "attr", "acomp", "oprd", "prep", "agent")
LIMIT = re.compile(r"if|unless|until|except|without|only|whether|according|perhaps|[a-z]+edly")
NEGATION = re.compile(r"(?i)\b(not?|never|neither|nor|none|few|rarely|hardly|only|cannot)\b|n['’]t")
CIRCUMSTANCE = re.compile(
    "in|on|at|by|for|with|near|over|under|along|across|around|through(out)?"
    "|before|during|after|since|because|despite"
)
LEAST_WORDS, MOST_BRANCHES, MOST_CUTS = 6, 6, 3
LONGEST = 1000  # characters of a sentence that is parsed


@cache
def parser() -> Any:
    """spaCy's, if one of its English pipelines is installed."""
    import spacy

    if name := next(filter(find_spec, PIPELINES), None):
        return spacy.load(name, exclude=["ner", "lemmatizer"])
    notice(f"Sentences are quoted whole. To trim them: python -m spacy download {PIPELINES[0]}")
    return None


def trims(sentence: str) -> list[str]:
    """The sentence, then its shorter forms."""
    return forms(parser()(sentence)) if len(sentence) <= LONGEST and parser() else [sentence]


def forms(doc: Any) -> list[str]:
    """The same, of a parsed sentence. One with no main verb stays whole."""
    verbs = {word.i for word in doc if word.dep_ == "ROOT" and word.pos_ in VERBS}
    found = {*brackets(doc), *map(branch, filter(is_optional, doc))}
    branches = sorted(found, key=lambda each: (-len(each), each.start))[:MOST_BRANCHES]
    cuts = ({*chain(*some)} for n in range(MOST_CUTS) for some in combinations(branches, n + 1))
    shorter = (without(doc, cut) for cut in cuts if verbs - cut)
    return list(dict.fromkeys([doc.text, *filter(stands, shorter)]))


def brackets(doc: Any) -> Iterator[range]:
    for found in re.finditer(r"(?<= )\([^()]*\)", doc.text):
        if span := doc.char_span(*found.span()):
            yield range(span.start, span.end)


def is_optional(word: Any) -> bool:
    """Whether the sentence stands without the branch that hangs from this word."""
    doc, head, kind = word.doc, word.head, word.dep_
    before = doc[: word.left_edge.i].text
    if LIMIT.fullmatch(word.lower_) or LIMIT.fullmatch(word.left_edge.lower_) or not paired(before):
        return False
    if word.i < head.i:  # an opening: "But …", "However, …", "In 1914, …"
        opens = kind in ("advmod", "prep", "advcl") and doc[branch(word)[-1]].text == ","
        return head.dep_ == "ROOT" and (kind == "cc" or opens)
    if kind in ("appos", "relcl", "acl", "advcl", "prep") and doc[branch(word).start].text in MARKS:
        return True  # an aside
    if head.dep_ != "ROOT" or NEGATION.search(before):
        return False
    if kind == "conj":  # a further clause
        return word.pos_ in VERBS
    adds = kind == "advcl" or (kind == "prep" and CIRCUMSTANCE.fullmatch(word.text))
    return bool(adds) and any(each.dep_ in COMPLEMENTS and each.i < word.i for each in head.rights)


def branch(word: Any) -> range:
    """Its words' numbers, with the marks and the conjunction that tie it on."""
    doc, start, end = word.doc, word.left_edge.i, word.right_edge.i + 1
    stop, following = len(doc) - 1, doc[end : end + 1].text
    if word.i < word.head.i:
        return range(start - doc[:start].text.endswith(","), end + (following == ","))
    while start and (doc[start - 1].text in MARKS or doc[start - 1].dep_ == "cc"):
        start -= 1
    if doc[start].text not in MARKS or word.dep_ == "conj":  # what follows may lean on it
        return range(start, stop)
    return range(start, min(stop, end + (following == doc[start].text != ";")))


def without(doc: Any, cut: set[int]) -> str:
    text = "".join(" " if word.i in cut else word.text_with_ws for word in doc)
    text = re.sub(r" (?=[.,;:](?!\w))", "", " ".join(text.split()))
    return text[:1].upper() + text[1:]


def paired(text: str) -> bool:
    closed = all(text.count(left) == text.count(right) for left, right in ("“”", "()", "[]"))
    return closed and text.count('"') % 2 == 0


def stands(text: str) -> bool:
    return paired(text) and len(text.split()) >= LEAST_WORDS
