"""The papers' scores: BLEU, METEOR, ROUGE-L, CIDEr-D, and entity precision and recall.

The two papers prepare text in different ways, and their scores cannot be compared:

    news (ConCaps)  case kept, punctuation deleted   "U.S." -> US     "Nasa's" -> Nasas
    coco (MSSRD)    lower case, PTB tokens           "U.S." -> u.s.   "Nasa's" -> nasa 's

Reported scores come from pycocoevalcap, as in the papers, and are × 100. What both papers call
CIDEr is CIDEr-D; `CiderD` spells it out, as the reward for SCST. More in docs/results.md.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import chain, pairwise
from statistics import fmean
from typing import Any

from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from support import java, scripts
from support.console import UserError
from support.sentences import has_words

PROTOCOLS = ("news", "coco")
COCO_WITHOUT_JAVA = "coco (simple Python tokenizer instead of PTB)"
MAX_CAPTION_WORDS = 500  # the time of ROUGE-L and METEOR grows with the product of the two
MAX_REFERENCE_WORDS = 1000
MAX_MISREAD = 0.1  # of the images; up to here, texts that the tokenizer misreads get only a note

Tokens = Sequence[Hashable]
Ngram = tuple[Hashable, ...]
Entity = tuple[str, str]  # text, label
Tally = tuple[float, int]  # so many, out of so many
Texts = list[list[str]]  # the references of each image, or the captions of each system
Tokenizer = Callable[[list[str]], list[str]]


class CiderD:
    """The SCST reward (MSSRD eq. 2-3): CIDEr-D of one candidate, from 0 to 10.

    N-grams are weighted by their rarity among the training images. Keep the `end` token in every
    sequence, or a paragraph that breaks off costs nothing. An image's several references come as
    one sequence, each closed by `end`.
    """

    ORDERS = (1, 2, 3, 4)
    SIGMA = 6.0

    def __init__(self, training_references: Iterable[Tokens], end: Hashable = None) -> None:
        self.images, self.end = 0, end
        self.images_with: Counter[Ngram] = Counter()
        for references in map(self.apart, training_references):
            self.images += 1
            self.images_with.update(
                {gram for each in references for n in self.ORDERS for gram in ngrams(each, n)}
            )
        if not self.images:
            raise UserError("CIDEr-D needs training references; give the train split some")

    def __call__(self, candidate: Tokens, reference: Tokens) -> float:
        return fmean(self.against(candidate, each) for each in self.apart(reference))

    def apart(self, references: Tokens) -> list[Tokens]:
        cuts = [i + 1 for i, token in enumerate(references[:-1]) if token == self.end]
        return [references[a:b] for a, b in pairwise([0, *cuts, len(references)])]

    def against(self, candidate: Tokens, reference: Tokens) -> float:
        # 10 · exp(-(l_c - l_r)² / 2σ²) · mean over n of  min(c, r) · r / (|c| |r|)
        similarity = 0.0
        for n in self.ORDERS:
            c, r = self.weights(candidate, n), self.weights(reference, n)
            norms = math.hypot(*c.values()) * math.hypot(*r.values())
            if norms:
                similarity += (
                    sum(min(c[gram], r[gram]) * r[gram] for gram in c if gram in r) / norms
                )
        penalty = math.exp(-((len(candidate) - len(reference)) ** 2) / (2 * self.SIGMA**2))
        return 10 * penalty * similarity / len(self.ORDERS)

    def weights(self, tokens: Tokens, n: int) -> dict[Ngram, float]:
        """TF-IDF: count · log(images / images with the n-gram). Unseen counts as seen once."""
        return {
            gram: count * math.log(self.images / self.images_with.get(gram, 1))
            for gram, count in Counter(ngrams(tokens, n)).items()
        }


def ngrams(tokens: Tokens, n: int) -> Iterable[Ngram]:
    return zip(*(tokens[start:] for start in range(n)))


def entity_scores(
    generated: list[list[Entity]], references: list[list[Entity]]
) -> dict[str, float]:
    """Entity precision and recall, pooled over the images. Text and label must both match."""

    def share_found(mentions: list[list[Entity]], others: list[list[Entity]]) -> float:
        return percentage(found(a, b) for a, b in zip(mentions, others, strict=True)) or 0.0

    return {
        "ne_precision": share_found(generated, references),
        "ne_recall": share_found(references, generated),
    }


def found(mentions: list[Entity], others: list[Entity]) -> Tally:
    """Every mention counts, so a right name said twice is right twice."""
    return sum(entity in others for entity in mentions), len(mentions)


def agreement(captions: list[list[Entity]]) -> Tally:
    """Beyond the paper: of one article's neighbouring captions, those that agree on entities.

    Two agree if one names nothing that the other lacks. A pair counts if both name something.
    """
    names = [{text for text, _ in entities} for entities in captions]
    agree = [a <= b or b <= a for a, b in pairwise(names) if a and b]
    return sum(agree), len(agree)


def repeats(captions: list[str]) -> Tally:
    """Beyond the paper: an article's captions that share half their trigrams with the others."""
    trigrams = [set(ngrams(text.lower().split(), 3)) for text in news_tokenize(captions)]
    uses = Counter(chain(*trigrams))
    taken = [2 * sum(uses[gram] > 1 for gram in own) >= len(own) > 0 for own in trigrams]
    return (sum(taken), len(taken)) if len(taken) > 1 else (0, 0)


def percentage(tallies: Iterable[Tally]) -> float | None:
    tallies = list(tallies)
    total = sum(count for _, count in tallies)
    return 100 * sum(hits for hits, _ in tallies) / total if total else None


def score(generated: list[str], references: Texts, protocol: str) -> dict[str, Any]:
    """Score one caption an image against that image's references."""
    return score_systems([generated], references, protocol)[0]


def score_systems(
    systems: Texts, references: Texts, protocol: str, with_meteor: bool = True
) -> list[dict[str, Any]]:
    """`score` for several systems on the same images; each Java program starts only once."""
    _check(systems, references, protocol)
    check_lengths(systems, references)
    notes, written = [], (systems, references)
    try:
        tokenizer = news_tokenize if protocol == "news" else java.ptb_tokenize
        systems, references = _tokenize(systems, references, tokenizer)
    except java.JavaError as error:
        systems, references = _tokenize(systems, references, simple_tokenize)
        protocol = COCO_WITHOUT_JAVA
        notes.append(f"The scores are not comparable with published COCO scores: {error}.")
    notes += check_scripts(*written, references, protocol)
    meteors: list[float | None] = [None] * len(systems)
    try:
        if 2 * sum(scripts.is_foreign_to_meteor(r[0]) for r in references) > len(references):
            notes.append("METEOR is missing: it reads only the Latin and Cyrillic scripts.")
        elif with_meteor:
            meteors = [100 * value for value in java.meteor(systems, references)]
    except java.JavaError as error:
        notes.append(f"METEOR is missing: {error}.")
    if len(references) == 1:
        notes.append(
            "CIDEr is 0 for a single image: it weighs words by their rarity among the images "
            "scored; score several together."
        )

    results = []
    for generated, meteor in zip(systems, meteors):
        pair = _by_image(generated, references)
        bleus = Bleu(4).compute_score(*pair, verbose=0)[0]
        results.append(
            {f"bleu{n}": 100 * float(bleu) for n, bleu in enumerate(bleus, 1)}
            | {
                "meteor": meteor,
                "rouge": 100 * float(Rouge().compute_score(*pair)[0]),
                "cider": 100 * float(Cider().compute_score(*pair)[0]),
                "images": len(references),
                "protocol": protocol,
                "notes": list(notes),
            }
        )
    return results


def image_ciders(generated: list[str], references: Texts, protocol: str) -> list[float]:
    """Each image's CIDEr, whose mean is the `cider` of a result with this `protocol`."""
    exact = {"news": news_tokenize, "coco": java.ptb_tokenize}
    (generated,), references = _tokenize(
        [generated], references, exact.get(protocol, simple_tokenize)
    )
    return (100 * Cider().compute_score(*_by_image(generated, references))[1]).tolist()


def quick_cider(generated: list[str], references: Texts, protocol: str) -> float:
    """CIDEr without Java, for validation: exact under news, and close under coco."""
    _check([generated], references, protocol)
    tokenizer = news_tokenize if protocol == "news" else simple_tokenize
    (generated,), references = _tokenize([generated], references, tokenizer)
    return 100 * float(Cider().compute_score(*_by_image(generated, references))[0])


def news_tokenize(texts: list[str]) -> list[str]:
    """Delete punctuation. A lone dash leaves two spaces, which ROUGE-L counts, as in the paper."""
    return [re.sub(r"[^\w\s]", "", java.one_line(text)) for text in texts]


def simple_tokenize(texts: list[str]) -> list[str]:
    """A stand-in for PTB: lower-case words, with endings such as 's and n't split off."""
    token = re.compile(
        r"(?:[a-z]\.){2,}|\w+(?=n't\b)|n't\b|(?<=\w)'(?:s|re|ve|ll|d|m)\b|\w+(?:[-/]\w+)*"
    )
    return [" ".join(token.findall(java.one_line(t).lower().replace("’", "'"))) for t in texts]


def too_long(text: str, words: int) -> bool:
    return len(text) > 20 * words or len(re.findall(r"\w+", text)) > words


def check_lengths(systems: Texts, references: Texts) -> None:
    for number, (truths, *captions) in enumerate(zip(references, *systems), 1):
        limits = (
            ("caption", captions, MAX_CAPTION_WORDS),
            ("reference", truths, MAX_REFERENCE_WORDS),
        )
        for kind, texts, words in limits:
            if any(too_long(text, words) for text in texts):
                raise UserError(
                    f"a {kind} of image {number} has more than {words:,} words or {20 * words:,} "
                    "characters, which is too slow to score; shorten it, or leave it out"
                )


def check_scripts(systems: Texts, references: Texts, tokenized: Texts, protocol: str) -> list[str]:
    """Refuse what the tokenizer misreads, or return a note if that is little.

    The references decide the language: beside English ones, a foreign caption is simply wrong.
    """
    unsplit, damaged = [], []
    for number, (truths, tokens, *captions) in enumerate(zip(references, tokenized, *systems), 1):
        if any(map(scripts.is_unspaced, truths)) and any(
            map(scripts.is_unsplit, truths + captions)
        ):
            unsplit.append(number)
        if any(map(scripts.is_damaged, truths, tokens)):
            damaged.append(number)
    other = "try --protocol coco, with Java" if protocol != "coco" else "transliterate the texts"
    faults = (
        (damaged, f"the tokenizer of the protocol {protocol} damages the words", other),
        (unsplit, "no spaces part the words", "segment the captions and the references alike"),
    )
    notes = []
    for images, cause, cure in faults:
        if images:
            fault = f"{cause} of {len(images):,} image(s), such as image {images[0]}; {cure}"
            if len(images) > MAX_MISREAD * len(references):
                raise UserError(fault)
            notes.append(f"The scores are slightly off: {fault}.")
    return notes


def _check(systems: Texts, references: Texts, protocol: str) -> None:
    if protocol not in PROTOCOLS:
        raise UserError(f"{protocol!r} is not a scoring protocol; choose news or coco")
    if not systems or not references:
        raise UserError("there is nothing to score; give at least one caption with a reference")
    for generated in systems:
        if len(generated) != len(references):
            raise UserError(
                f"{len(generated)} caption(s) for {len(references)} image(s); give one for each"
            )
    for number, truths in enumerate(references, 1):
        if not truths or not all(map(has_words, truths)):
            raise UserError(f"image {number} has an empty reference; write one, or leave it out")


def _tokenize(systems: Texts, references: Texts, tokenizer: Tokenizer) -> tuple[Texts, Texts]:
    """Pass all the texts through one call of `tokenizer`, and put them back in their lists."""
    groups = systems + references
    tokenized = iter(tokenizer(list(chain(*groups))))
    groups = [[next(tokenized) for _ in group] for group in groups]
    systems, references = groups[: len(systems)], groups[len(systems) :]
    for number, truths in enumerate(references, 1):
        if not all(truths):
            raise UserError(
                f"the tokenizer knows no word in a reference of image {number}; leave it out"
            )
    return systems, references


def _by_image(generated: list[str], references: Texts) -> tuple[dict, dict]:
    """The two arguments that pycocoevalcap's scorers take."""
    return dict(enumerate(references)), {i: [caption] for i, caption in enumerate(generated)}
