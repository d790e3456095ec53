"""ConCaps §8: the judges' score for each pair of an article's captions, whoever wrote them."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path
from statistics import fmean

from data import Group
from pipeline.examples import Example, Record, Split, examples_of, fault
from pipeline.judges import Judge, unread, verdicts
from sources.captions_file import read_placed
from sources.material import read_material
from support.console import UserError, notice
from support.corpus import Corpus
from support.sentences import has_words


def placed(path: Path, corpus: Corpus, encoding: str | None = None) -> tuple[Split, list[Record]]:
    """The pictures that a file captions, from any split, and its records in their order."""
    waiting, records = read_placed(path, encoding), []
    positions: dict[int, list[int]] = defaultdict(list)
    for number, article in enumerate(corpus):
        for example in examples_of(article, corpus.folder):
            if example.id in waiting:
                _, text, references = waiting.pop(example.id)
                own = list(filter(has_words, [example.picture.caption]))
                record = {"id": example.id, "article": article.id, "generated": text}
                records.append(record | {"references": references or own})
                positions[number].append(example.position)
    for name, (place, _, _) in waiting.items():
        raise UserError(
            f"{path}, {place}: {corpus.folder} has no picture {name[:80]!r}; check --data. An id "
            "is the article's, a slash, and the picture's number from 0"
        )
    groups = [Group(number, tuple(each)) for number, each in positions.items()]
    if len(groups) == len(records):
        raise UserError(f"{path} has no two captions of one article; the judges score pairs")
    return Split(corpus, groups), records


def file_verdicts(judges: list[Judge], split: Split, records: list[Record]) -> Record:
    """What `verdicts` gives for a run, and each article's pairs."""
    captions, articles = [record["generated"] for record in records], split.articles()
    if seen := sum((e.picture.split or e.article.split) == "train" for e in split):
        notice(f"Warning: {seen:,} of the pictures are in the train split, which flatters a judge.")
    rest = iter(captions)
    cases = [(article, [next(rest) for _ in article]) for article in articles]
    studied = [study(judges, *case) for case in cases if len(case[0]) > 1]
    examined = len(articles) > 1 and all(has_words(example.picture.caption) for example in split)
    return verdicts(judges, split, captions, examined) | {"articles": studied}


def study(judges: list[Judge], article: list[Example], captions: list[str]) -> Record:
    """Each pair's scores. Beside them, those of the article's own captions, if it has them."""
    own, numbers = [e.picture.caption for e in article], [e.number for e in article]
    pairs: list[Record] = [{"pictures": list(pair)} for pair in combinations(numbers, 2)]
    means = {}
    for judge in judges:
        for example in article if judge.reader.sees_pictures else ():
            if reason := fault(example.source, judge.reader.inputs.pictures):
                raise UserError(f"the judge must see {example.id} ({reason}); leave that one out")
        scores = judge.pair_scores(article, captions)
        true = judge.pair_scores(article, own) if all(map(has_words, own)) else [None] * len(pairs)
        for pair, score, reference in zip(pairs, scores, true):
            pair |= {judge.key: score, f"reference_{judge.key}": reference}
        means[judge.key] = fmean(scores)
    shown = [{"picture": number, "caption": text} for number, text in zip(numbers, captions)]
    return {"article": article[0].article.id, "captions": shown} | means | {"pairs": pairs}


def study_one(
    judges: list[Judge], name: str, captions: Sequence[str | None] | None, data: Path | None
) -> Record:
    """Of a document's file, or of an article of the corpus. None leaves a picture out."""
    examples = find_article(name, data or Path(judges[0].setup.data))
    captions = [e.picture.caption or None for e in examples] if captions is None else captions
    texts = isinstance(captions, list | tuple) and all(isinstance(c, str | None) for c in captions)
    if not texts or len(captions) != len(examples):
        raise UserError(
            f"{name} has {len(examples)} picture(s); give a list with a string for each"
        )
    article = [example for example, text in zip(examples, captions) if text is not None]
    given = [text for text in captions if text is not None]
    if len(given) < 2:
        raise UserError(f"{name} has {len(given)} caption(s), and the judges score pairs; add more")
    return study(judges, article, given) | {"unread": unread(judges, given)}


def find_article(name: str, data: Path) -> list[Example]:
    if Path(name).is_file():
        documents = read_material([Path(name)], {}, None)
        if len(documents) != 1:
            raise UserError(f"{name} holds {len(documents)} articles; give a file with one")
        return examples_of(documents[0].whole(), Path())
    for article in Corpus(data):
        if article.id == name:
            return examples_of(article, data)
    raise UserError(f"{name} is neither a file nor the id of an article in {data}; check it")
