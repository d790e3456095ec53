"""Caption a split with a model or a baseline, save the captions, and score them."""

import json
from collections.abc import Sequence
from itertools import chain, groupby
from pathlib import Path
from typing import Any, TypeVar

import torch

import baselines
import data
from beyond.matching import Matcher
from metrics import Entity, Tally, agreement, entity_scores, percentage, score_systems
from pipeline.examples import TARGETS, Example, select, shuffled, target_of
from pipeline.features import PictureFeatures
from pipeline.trained import System
from sources import toy_shop
from support.cache import Cache
from support.corpus import Corpus
from support.device import CPU
from support.entities import Tagger
from support.java import one_line
from support.presets import Config, preset
from support.writing import write_whole

TEXTRANK_WORDS = 512  # the context that the paper gives its models

Record = dict[str, Any]
Value = TypeVar("Value")


def baseline(name: str, config: Config | None = None, device: torch.device = CPU) -> System:
    """`match` uses the image model of `config` if that matches texts, or else that of warm."""
    if name == "match":
        matched = config if config and config.context == "matched" else preset(preset="warm")
        return Matcher(PictureFeatures(matched, device, Cache())).best_sentences

    def caption(example: Example) -> str:
        if name == "lead":
            return baselines.lead(example.article, example.position)
        before, after = (side(example, way) for way in (-1, +1))
        return baselines.textrank("\n".join(before[::-1] + after)) or example.article.title

    def side(example: Example, way: int) -> list[str]:
        """Whole paragraphs, until they hold half of the context's words."""
        taken, words = [], 0
        for paragraph in data.paragraphs(example.article, example.position, way):
            if words < TEXTRANK_WORDS // 2:
                taken.append(paragraph)
                words += len(paragraph.split())
        return taken

    return lambda articles: [[caption(example) for example in chain(*articles)]]


def caption_split(
    system: System, corpus: Corpus, split: str, pictures: PictureFeatures, shuffle: str | None
) -> list[Record]:
    """The lines of captions.jsonl."""
    articles = select(corpus, split, pictures).articles()
    return caption_articles(
        system, articles, pictures.config.model, shuffle, target_of(pictures.config)
    )


def caption_articles(
    system: System, articles: list[list[Example]], model: str, shuffle: str | None, target: str = ""
) -> list[Record]:
    stages = system(shuffled(articles, shuffle) if shuffle else articles)
    return [
        {
            "id": example.id,
            "article": example.article.id,
            "title": example.article.title,
            "image": example.picture.path,
            "references": example.references(target or TARGETS[model]),
        }
        | outputs(model, texts)
        for example, *texts in zip(chain(*articles), *stages, strict=True)
    ]


def outputs(model: str, texts: Sequence[str]) -> Record:
    """A picture's text, with what it would have been without the paper's mechanism."""
    if model == "mssrd":
        return {"generated": texts[-1], "stages": list(texts)}
    return {"generated": texts[-1]} | ({"beam": texts[0]} if len(texts) > 1 else {})


def score_records(records: list[Record], protocol: str, tagger: Tagger | None) -> dict[str, Any]:
    """The final scores, with those of MSSRD's `stages`, or of ConCaps's `plain_beam` search."""
    references = [record["references"] for record in records]
    texts = (r.get("stages") or [r[k] for k in ("beam", "generated") if k in r] for r in records)
    stages = list(map(list, zip(*texts)))
    scores = score_systems(stages, references, protocol)
    for stage, each in zip(stages, scores):
        if checked := facts(records, stage):
            each["facts"] = percentage(checked)
    result = dict(scores[-1])
    if tagger:
        true = true_entities(tagger, references)
        result |= named(records, entities(tagger, stages[-1]), true) | {"tagger": tagger.name}
        if "article" in records[0]:
            result["reference_agreement"] = named(records, true, true)["agreement"]
        if "beam" in records[0]:
            scores[0] |= named(records, entities(tagger, stages[0]), true)
    if "stages" in records[0]:
        result["stages"] = scores
    return result | ({"plain_beam": scores[0]} if "beam" in records[0] else {})


def named(records: list[Record], ours: list[list[Entity]], true: list[list[Entity]]) -> Record:
    """The scores that rest on entities."""
    scores: Record = entity_scores(ours, true)
    if "article" in records[0]:
        scores["agreement"] = percentage(map(agreement, by_article(records, ours)))
    return scores


def facts(records: list[Record], texts: list[str]) -> list[Tally]:
    """Each text's right facts, among all. Only the toy shop's pictures have known contents."""
    if not all(toy_shop.is_shop(record.get("article", "")) for record in records):
        return []
    return [toy_shop.facts(text, record["references"][0]) for text, record in zip(texts, records)]


def by_article(records: list[Record], values: list[Value]) -> list[list[Value]]:
    groups = groupby(zip(records, values, strict=True), lambda pair: pair[0]["article"])
    return [[value for _, value in group] for _, group in groups]


def entities(tagger: Tagger, texts: list[str]) -> list[list[tuple[str, str]]]:
    texts = list(map(one_line, texts))
    tagged = zip(texts, tagger.tag(texts))
    return [[(text[a:b], label) for a, b, label in tags.entities] for text, tags in tagged]


def true_entities(tagger: Tagger, references: list[list[str]]) -> list[list[Entity]]:
    """Those of all an image's references together."""
    found = iter(entities(tagger, list(chain(*references))))
    return [[entity for _ in truths for entity in next(found)] for truths in references]


def save(path: Path, *values: Any, indent: int | None = None) -> None:
    """Write each value as JSON, with a line break after it."""
    text = "".join(json.dumps(value, indent=indent) + "\n" for value in values)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_whole(path, lambda file: file.write(text.encode()))
