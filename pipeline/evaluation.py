"""Caption a split with a model or a baseline, and score the captions."""

from collections.abc import Callable
from itertools import chain, groupby
from typing import Any, TypeVar

from metrics import Entity, Tally, agreement, entity_scores, percentage, score_systems
from pipeline.examples import Example, Record, shuffled
from sources import toy_shop
from support.entities import Tagger
from support.java import one_line

Value = TypeVar("Value")
Write = Callable[[list[list[Example]]], list[Record]]  # a record for each example of the articles


def caption_articles(
    write: Write, articles: list[list[Example]], target: str, shuffle: str | None = None
) -> list[Record]:
    """The lines of captions.jsonl. `target` says whether captions or descriptions are right."""
    written = write(shuffled(articles, shuffle) if shuffle else articles)
    return [
        {
            "id": example.id,
            "article": example.article.id,
            "title": example.article.title,
            "image": example.picture.path,
            "references": example.references(target),
        }
        | record
        for example, record in zip(chain(*articles), written, strict=True)
    ]


def score_records(records: list[Record], protocol: str, tagger: Tagger | None) -> dict[str, Any]:
    """The final scores, with those of MSSRD's `stages`, or of ConCaps's `plain_beam` search."""
    references = [record["references"] for record in records]
    texts = (r.get("stages") or [r[k] for k in ("beam", "generated") if k in r] for r in records)
    stages = list(map(list, zip(*texts)))
    scores = score_systems(stages, references, protocol)
    for stage, each in zip(stages, scores):
        if checked := facts(records, stage):
            each["facts"] = percentage(checked)
            each["errors"] = sum(count - right for right, count in checked)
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
