"""Beyond the papers: captions with no training, from the two pretrained models of vlm.py.

SigLIP chooses a whole sentence of the article, which supplies the facts. Told that one sentence,
a vision-language model (VLM) says in a few words what it sees. A picture with no article gets a
sentence on its background instead. Whatever SigLIP doubts is left out, so a caption may be empty.
ConCaps's caption level then chooses an article's captions together.

Worth: docs/pretrained.md has how often its captions are false.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, combinations, islice, product, repeat
from math import inf
from typing import NamedTuple

import torch
import torch.nn.functional as F

import data
from beam import caption_level
from beyond.vlm import AT_ONCE, BEAMS, SUBJECT, VLM, Models, Question, Sentence
from pipeline.examples import Example, Record
from support.console import progress
from support.sentences import sentences

PROMPT = "Describe this image in one short sentence."
TOLD = (
    'The picture comes from a text that says: "{}"\n'
    "What does the picture show? Answer in a few words."
)
BACKGROUND = "In the background there"  # how its second answer begins
WINDOW, CAPTION_BEAMS = 16, 8  # pictures that are chosen together, and the paths that are kept

NEARBY = {-1: 8, +1: 4}  # sentences before and after the picture that may be quoted
QUOTE_WORDS = range(6, 46)
DOUBTED, OFF_TOPIC = -5.0, -3.0  # SigLIP's least logit for the VLM's sentence, and for a quote
SURE = -3.5  # the least log-probability, by the VLM, of a sentence on the background
LEFT_OUT = -12.0  # the score of a missing part, which a sentence must beat

NEUTRAL = {
    **dict.fromkeys(("man", "woman", "lady", "guy"), "person"),
    **dict.fromkeys(("men", "women", "ladies", "guys"), "people"),
    **dict.fromkeys(("boy", "girl"), "child"),
    **dict.fromkeys(("boys", "girls"), "children"),
}
PRONOUN = r"(?:he|she|it|they|him|them|his|her|its|their|those|such|both|others?)\b"
LEANS = re.compile(
    rf"^(?:\S+ ){{0,4}}{PRONOUN}|, {PRONOUN}"  # a pronoun early in the sentence, or after a comma
    r"|^(?:\w+,|(?:and|but|or|so|yet|then|that|here|soon|later|in addition|as a result)\b)"
    r"|\b(?:also(?! called| known)|however|thus|therefore|instead|for example|for instance"
    r"|this|these|another|the same|the former|the latter"
    r"|we|our|you|note that|notice that|the figure|figure \d+|chapter)\b",  # the author's asides
    re.IGNORECASE,
)


class Candidate(NamedTuple):
    parts: tuple[str, ...]
    quoted: str
    score: float


NOTHING, EMPTY = Sentence("", LEFT_OUT), Candidate((), "", 2 * LEFT_OUT)


def pretrained_system(
    config: object, device: torch.device, vlm: str | None = None
) -> Callable[..., list[Record]]:
    return Captioner(Models(device, vlm or VLM)).write


class Captioner:
    def __init__(self, models: Models) -> None:
        self.models = models

    def write(self, articles: list[list[Example]], kept: Sequence[str] = ()) -> list[Record]:
        """For each example, its caption, the sentence of it that is `quoted`, and `candidates`."""
        examples = list(chain(*articles))
        own = list(islice(chain(kept, repeat("")), len(examples)))
        wanted = [example for example, text in zip(examples, own) if not text]
        batches = [wanted[i : i + AT_ONCE] for i in range(0, len(wanted), AT_ONCE)]
        each = chain.from_iterable(map(self.candidates, batches))
        found = iter(list(progress(each, total=len(wanted), desc="pictures", delay=3, leave=False)))
        records: list[Record] = []
        for article in articles:
            theirs = own[len(records) : len(records) + len(article)]
            records += choose([[EMPTY] if text else next(found) for text in theirs], theirs)
        return records

    def candidates(self, batch: list[Example]) -> Iterator[list[Candidate]]:
        quotes = [self.believed(example, quotable(example), OFF_TOPIC) for example in batch]
        prompts = [TOLD.format(found[0].text) if found else PROMPT for found in quotes]
        said = self.models.say([*map(Question, batch, prompts, repeat(SUBJECT))])
        alone = [Question(e, PROMPT, BACKGROUND) for e in batch if not e.article.paragraphs]
        behind = iter(self.models.say(alone))
        for example, subjects, found in zip(batch, said, quotes):
            seen = self.believed(example, grounded(subjects, example, found[:1]), DOUBTED)
            if example.article.paragraphs:
                yield with_quote(seen, found)
            else:
                yield self.with_background(example, seen, next(behind))

    def believed(
        self, example: Example, found: list[Sentence], least: float, after: str = ""
    ) -> list[Sentence]:
        """Those with that logit from SigLIP, best first. Each score gains log P(it matches).

        That term levels off at 0, so a risky detail can't win by pleasing SigLIP.
        """
        logits = self.models.match(example, [f"{after} {s.text}".strip() for s in found])
        matches = F.logsigmoid(torch.tensor(logits)).tolist()
        scored = [Sentence(s.text, s.score + match) for s, match in zip(found, matches)]
        passed = [s for s, logit in zip(scored, logits) if logit >= least and s.score > LEFT_OUT]
        return sorted(passed, key=lambda s: -s.score)

    def with_background(
        self, example: Example, seen: list[Sentence], endings: list[Sentence]
    ) -> list[Candidate]:
        """A sentence on the background must be a sure one, and name something new."""
        whole = [Sentence(f"{BACKGROUND.lower()} {s.text}", s.score) for s in endings]
        sure = [s for s in grounded(whole, example) if s.score >= SURE]
        found = [EMPTY]
        for first in seen:
            new = [s for s in sure if words(s.text)[-1] not in words(first.text)]
            seconds = self.believed(example, new[:1], DOUBTED, after=first.text)
            found += [joined(first, second) for second in [*seconds, NOTHING]]
        return found


def joined(first: Sentence, second: Sentence, quoted: str = "") -> Candidate:
    parts = tuple(filter(None, (first.text, second.text)))
    return Candidate(parts, quoted, first.score + second.score)


def with_quote(seen: list[Sentence], quotes: list[Sentence]) -> list[Candidate]:
    pairs = product([*seen, NOTHING], [*quotes[:BEAMS], NOTHING])
    return [joined(first, quote, quote.text) for first, quote in pairs]


def words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())


def holds(text: str, phrase: str) -> bool:
    """Whatever their capitals and punctuation."""
    return f" {' '.join(words(phrase))} " in f" {' '.join(words(text))} "


def neutral(text: str) -> str:
    """The VLM often mistakes a woman for a man, or the reverse, and SigLIP does not notice."""
    text = re.sub(r"[\w-]+", lambda word: NEUTRAL.get(word[0], word[0]), text)
    text = re.sub(r"\ba person and (?:a )?person\b", "two people", text)
    text = re.sub(r"\ba child and (?:a )?child\b", "two children", text)
    return re.sub(r"\b(people|children) and \1\b", r"\1", text)


def grounded(
    said: list[Sentence], example: Example, told: Sequence[Sentence] = ()
) -> list[Sentence]:
    """The VLM's whole sentences, but for any with a name or number that the nearby text lacks."""
    article = example.article
    sides = (islice(data.paragraphs(article, example.position, way), 3) for way in NEARBY)
    texts = [data.without_captions(article.title, article), *chain(*sides), *(s.text for s in told)]
    known = set(words(" ".join(texts)))
    found: dict[str, Sentence] = {}
    for sentence in said:
        text = neutral(sentence.text)
        ends = text.endswith(".") and sentences(f"{text} Next") == [text, "Next"]  # unlike "St."
        names = " ".join(word for word in re.findall(r"\w+", text) if not word.islower())
        if ends and words(text) and known.issuperset(words(names)):
            found.setdefault(text, Sentence(text[0].upper() + text[1:], sentence.score))
    return list(found.values())


def quotable(example: Example) -> list[Sentence]:
    """The nearest sentences that stand alone and are no caption's. A paragraph away costs 1."""
    article, position = example.article, example.position
    captions = [text for p in article.pictures for text in (p.caption, p.description) if text]

    def outwards(way: int) -> Iterator[Sentence]:
        blocks = article.blocks[position + 1 :] if way > 0 else article.blocks[:position][::-1]
        for distance, paragraph in enumerate(b for b in blocks if isinstance(b, str)):
            for text in filter(stands_alone, sentences(paragraph)[::way]):
                copied = any(holds(caption, text) for caption in captions)
                if not copied and data.without_captions(text, article) == text:
                    yield Sentence(text, -distance)

    return [found for way, count in NEARBY.items() for found in islice(outwards(way), count)]


def stands_alone(text: str) -> bool:
    """A whole statement of a caption's length, with no word that leans on its neighbours."""
    closed = all(text.count(a) == text.count(b) for a, b in ("()", "[]", "“”"))
    whole = text[0].isupper() and text.rstrip('"”)').endswith(".") and text.count('"') % 2 == 0
    return closed and whole and len(text.split()) in QUOTE_WORDS and not LEANS.search(text)


def choose(options: list[list[Candidate]], kept: list[str]) -> list[Record]:
    """An article's captions. None has a sentence of another, or of a kept one."""
    taken, records = [text for text in kept if text], list[Record]()
    for start in range(0, len(options), WINDOW):
        window = []
        for found in options[start : start + WINDOW]:
            free = [c for c in found if not any(p in text for p in c.parts for text in taken)]
            window.append(sorted(free, key=lambda c: -c.score))
        for found, choice, own in zip(window, together(window), kept[start:]):
            chosen = Candidate((own,), "", 0) if own else found.pop(choice)
            taken += chosen.parts
            listed = [c for c in [chosen, *found] if c.parts]
            shown = [{"caption": " ".join(c.parts), "score": round(c.score, 4)} for c in listed]
            caption = " ".join(chosen.parts)
            records.append({"generated": caption, "quoted": chosen.quoted, "candidates": shown})
    return records


def together(window: list[list[Candidate]]) -> list[int]:
    """ConCaps Fig. 3, step 2, where the horizontal score only forbids a shared sentence."""
    images, most = len(window), max(map(len, window))
    single, pairs = torch.full((images, most), -inf), torch.zeros(images, images, most, most)
    for i, found in enumerate(window):
        single[i, : len(found)] = torch.tensor([c.score for c in found])
    for i, j in combinations(range(images), 2):
        for (a, first), (b, second) in product(enumerate(window[i]), enumerate(window[j])):
            if set(first.parts) & set(second.parts):
                pairs[i, j, a, b] = -inf
    return caption_level(single[None], pairs[None], CAPTION_BEAMS)[0].tolist()
