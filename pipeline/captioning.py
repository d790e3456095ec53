"""From a user's documents to their captions: which pictures can be read, and what each gets."""

from collections.abc import Callable, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from pipeline.examples import Example, Record, examples_of, fault
from pipeline.features import PictureFeatures
from sources.collect import with_pictures
from sources.material import Document
from sources.user_files import fetch_pictures
from support.console import UserError, notice, printable
from support.corpus import Article, Picture
from support.download import Policy


class Job(NamedTuple):
    """A picture that can be captioned."""

    document: Document
    picture: Picture  # as the document has it
    name: str
    example: Example  # with its download, if it needed one

    def result(self, record: Record, stages: bool) -> Record:
        named = {"file": str(self.document.file), "article": self.document.article.id}
        keys = ("quoted", "kept", "candidates", *["stages"] * stages)
        asked = {key: record[key] for key in keys if key in record}
        return {"image": self.name, "caption": record["generated"]} | named | asked


def find_jobs(
    documents: Sequence[Document], pictures: PictureFeatures, downloads: Path, policy: Policy | None
) -> list[list[Job]]:
    """For each document. Without a `policy`, nothing is downloaded."""
    articles = [document.whole() for document in documents]
    every = Article("", "", "", tuple(chain(*(article.pictures for article in articles))))
    local = iter((fetch_pictures(every, downloads, policy) if policy else every).pictures)
    groups = []
    for document, article in zip(documents, articles):
        numbers = {id(picture): n for n, picture in enumerate(document.article.pictures)}
        examples = examples_of(with_pictures(article, lambda _: next(local)), Path())
        jobs = []
        for picture, example in zip(article.pictures, examples):
            name = document.name(picture, numbers.get(id(picture), 0))
            if reason := fault(example.source, pictures):
                remote = picture.url and not picture.path and not policy
                notice(printable(f"Skipped {name}: {'remote; add --fetch' if remote else reason}."))
            else:
                jobs.append(Job(document, picture, name, example))
        groups.append(jobs)
    if not any(groups):
        raise UserError("no picture could be read; the lines above say why")
    return groups


def write_captions(
    write: Callable[..., list[Record]],
    groups: list[list[Example]],
    target: str,
    keep: bool = False,
    candidates: int | None = None,
) -> list[Record]:
    """Records as evaluation makes them, with `kept` and `candidates` if those are asked for."""
    pictures = [example.picture for example in chain(*groups)]
    kept = [(getattr(picture, target) or picture.caption) if keep else "" for picture in pictures]
    records = write(groups, kept)
    for record, own in zip(records, kept):
        found = record.pop("candidates", [])
        record |= {"candidates": found[:candidates]} if candidates else {}
        record |= {"kept": bool(own), "generated": own or record["generated"]} if keep else {}
    return records
