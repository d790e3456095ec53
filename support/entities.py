"""Named-entity tagging, by a spaCy pipeline or a hub model, with spaCy's labels either way."""

import importlib.util
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from support.cache import Cache, key, model_identity
from support.console import UserError, notice

PIPELINES = ("en_core_web_sm", "en_core_web_lg", "en_core_web_md")
FALLBACK = "dslim/bert-base-NER"
SPACY_LABELS = {"PER": "PERSON", "LOC": "GPE"}
# spaCy's memory grows with a text, and it refuses a million characters. Cut at a stop or a space.
PIECE = re.compile(r".{1,20000}\Z|.{10000,20000}[.!?]\s|.{10000,20000}\s|.{20000}", re.S)
CHARACTERS_AT_ONCE = 200_000


class Span(NamedTuple):
    start: int  # character offsets; the end is exclusive
    end: int
    label: str


class Tags(NamedTuple):
    entities: list[Span]
    words: list[Span]  # labelled with their part of speech; a hub tagger gives none


@dataclass(frozen=True)
class Tagger:
    name: str
    version: object
    tag: Callable[[Sequence[str]], list[Tags]]

    def entities(self, texts: Sequence[str], cache: Cache) -> list[list[Span]]:
        """The entities of each text, which is tagged only the first time that it is seen."""

        def compute(new: list[str]) -> list[bytes]:
            return [json.dumps(tags.entities).encode() for tags in self.tag(new)]

        keys = [key("entities", self.name, self.version, text) for text in texts]
        return [[Span(*s) for s in json.loads(v)] for v in cache.fetch(keys, texts, compute)]


def load_tagger(name: str | None = None, prefer: str = PIPELINES[0]) -> Tagger:
    """The named tagger. With no name: `prefer`, else another English pipeline, else a hub model."""
    if not name:
        name = next(filter(_installed, (prefer, *PIPELINES)), FALLBACK)
        if name != prefer:
            notice(
                f"spaCy's {prefer} is not installed, so {name} tags the entities. "
                f"To get it: python -m spacy download {prefer}"
            )
    from_spacy = Path(name, "config.cfg").is_file() if Path(name).is_dir() else "/" not in name
    return _spacy_tagger(name) if from_spacy else _hub_tagger(name)


def _installed(package: str) -> bool:
    return importlib.util.find_spec(package) is not None


def _spacy_tagger(name: str) -> Tagger:
    try:
        import spacy

        nlp = spacy.load(name, exclude=["parser", "lemmatizer"])
    except (ImportError, OSError, ValueError, AttributeError) as error:
        raise UserError(
            f"could not load the spaCy pipeline {name}; get it with "
            f"`python -m spacy download {name}`, or choose another tagger with --ner"
        ) from error

    def tag(texts: Sequence[str]) -> list[Tags]:
        found = [Tags([], []) for _ in texts]
        pieces = [
            (piece[0], (tags, piece.start()))
            for text, tags in zip(texts, found)
            for piece in PIECE.finditer(text)
        ]
        longest = max((len(text) for text, _ in pieces), default=1)
        size = min(nlp.batch_size, CHARACTERS_AT_ONCE // longest)
        for doc, (tags, at) in nlp.pipe(pieces, as_tuples=True, batch_size=size):
            tags.entities.extend(
                Span(at + e.start_char, at + e.end_char, e.label_) for e in doc.ents
            )
            tags.words.extend(Span(at + w.idx, at + w.idx + len(w), w.pos_) for w in doc if w.pos_)
        return found

    return Tagger(name, nlp.meta["version"], tag)


def _hub_tagger(name: str) -> Tagger:
    from transformers import AutoModelForTokenClassification, pipeline

    from support.pretrained import hub_model, hub_tokenizer, loading

    with loading(name, "--ner"):
        tagger = pipeline(
            "token-classification",
            model=hub_model(AutoModelForTokenClassification, name),
            tokenizer=hub_tokenizer(name),
            aggregation_strategy="first",
            device="cpu",
        )

    def entities(text: str) -> list[Span]:
        found = [(e["start"], e["end"], e["entity_group"]) for e in tagger(text)]
        return [Span(int(a), int(b), SPACY_LABELS.get(label, label)) for a, b, label in found]

    def tag(texts: Sequence[str]) -> list[Tags]:
        return [Tags(entities(text) if text.strip() else [], []) for text in texts]

    return Tagger(name, (model_identity(name), len(tagger.tokenizer or ())), tag)
