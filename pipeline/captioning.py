"""From a user's documents to their captions: which pictures can be read, and what each gets."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from itertools import chain
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from pipeline import concaps
from pipeline.evaluation import Record, outputs
from pipeline.examples import Example, examples_of, fault, target_of
from pipeline.trained import Captioner, decoding, trained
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

    def result(self, record: Record) -> Record:
        named = {"file": str(self.document.file), "article": self.document.article.id}
        asked = {key: record[key] for key in ("kept", "candidates") if key in record}
        return {"image": self.name, "caption": record["generated"]} | named | asked


def find_jobs(
    documents: Sequence[Document], captioner: Captioner, downloads: Path, policy: Policy | None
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
            if reason := fault(example.source, captioner.inputs.pictures):
                remote = picture.url and not picture.path and not policy
                notice(printable(f"Skipped {name}: {'remote; add --fetch' if remote else reason}."))
            else:
                jobs.append(Job(document, picture, name, example))
        groups.append(jobs)
    if not any(groups):
        raise UserError("no picture could be read; the lines above say why")
    return groups


def widened(captioner: Captioner, candidates: int | None, decode: str | None) -> Captioner:
    """The same model, with a beam that is wide enough to find so many."""
    if not candidates:
        return captioner
    if decoding(captioner.config.model, decode) == "greedy":
        raise UserError(
            "greedy decoding finds one caption only; --candidates needs a ConCaps run, "
            "and its beam or two-level search"
        )
    wide = copy(captioner)
    wide.config = replace(wide.config, beam=max(wide.config.beam, candidates))
    return wide


def write_captions(
    captioner: Captioner,
    groups: list[list[Example]],
    decode: str | None,
    keep: bool = False,
    candidates: int | None = None,
) -> list[Record]:
    """Records as evaluation makes them, with `kept` and `candidates` if those are asked for."""
    model, pictures = captioner.config.model, [example.picture for example in chain(*groups)]
    kept = [
        (getattr(p, target_of(captioner.config)) or p.caption) if keep else "" for p in pictures
    ]
    if isinstance(captioner, concaps.Captioner) and (candidates or any(kept)):
        ranked = captioner.ranked(groups, kept, method := decoding(model, decode))
        stages = ([max(found, key=itemgetter(1))[0], found[0][0]] for found in ranked)
        records = [outputs(model, both if method == "two-level" else both[1:]) for both in stages]
        for record, found in zip(records, ranked) if candidates else ():
            best = found[:candidates]
            record["candidates"] = [{"caption": c, "score": round(s, 4)} for c, s in best]
    else:
        records = [outputs(model, texts) for texts in zip(*trained(captioner, decode)(groups))]
    for record, own in zip(records, kept) if keep else ():
        record |= {"kept": bool(own), "generated": own or record["generated"]}
    return records
