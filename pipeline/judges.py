"""HoriCohScore1 and 2 (ConCaps §3.7): separate models that judge how well captions go together."""

from itertools import accumulate, chain, permutations
from pathlib import Path
from random import Random
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from coherence import coherence_score, weights
from pipeline.concaps import AT_ONCE, Captioner, Inputs, Targets, tagger_for
from pipeline.examples import Example, Split
from support.console import UserError, notice, progress
from support.device import autocast
from support.runs import Run

LAMBDAS = {"horicoh1": "0,0,1,0", "horicoh2": "0,0,0,1"}
PAIRS_AT_ONCE = 4096


class Judge:
    """A ConCaps model that was trained with one horizontal loss, and no other."""

    def __init__(self, folder: Path, device: torch.device) -> None:
        best = Run.find(folder, holding="best.pt").load("best.pt")
        config, self.folder = best["config"], folder
        terms = list(weights(config))
        if config.model != "concaps" or len(terms) != 1 or terms[0] not in LAMBDAS:
            raise UserError(
                f"{folder} is no judge, and a model must not judge its own captions; train one "
                f"with --lambdas {LAMBDAS['horicoh1']} or {LAMBDAS['horicoh2']}"
            )
        self.key = terms[0]
        self.reader = Captioner(Inputs(config, device), best["setup"])
        self.reader.model.load_state_dict(best["model"])
        self.head = self.reader.model.heads[self.key]

    @torch.no_grad()
    def states(self, articles: list[list[Example]], captions: list[str]) -> Tensor:
        """Each caption's end state, when it is read with its picture and its text: (B, D)."""
        reader, examples, states = self.reader, list(chain(*articles)), []
        reader.inputs.fill(examples)
        for i in progress(range(0, len(examples), AT_ONCE), delay=3, leave=False):
            with autocast(reader.inputs.device):
                memory = reader.remember(examples[i : i + AT_ONCE])
                states.append(reader.end_states(memory, captions[i : i + AT_ONCE]).float())
        return torch.cat(states)

    @torch.no_grad()
    def scores(self, articles: list[list[Example]], captions: list[str]) -> list[float | None]:
        """Each article's score, from 0 to 100. One with a single picture has none."""
        states = self.states(articles, captions).split(list(map(len, articles)))
        return [100 * coherence_score(self.head, s).item() if len(s) > 1 else None for s in states]

    def score(self, articles: list[list[Example]], captions: list[str]) -> float | None:
        known = [score for score in self.scores(articles, captions) if score is not None]
        return fmean(known) if known else None

    def examine(self, split: Split) -> dict[str, Any]:
        """What the judge is worth: its accuracy, and its scores for true and spoiled captions."""
        if split.corpus.fingerprint != self.reader.setup.fingerprint:
            notice(f"Warning: the judge {self.folder} was trained on another corpus.")
        articles, rng, inputs = split.articles(), Random("judge"), self.reader.inputs
        targets = Targets(inputs, split, tagger_for(inputs.config))
        true, fakes = map(list, zip(*targets.fakes(list(chain(*articles)), rng)))
        spoiled = {"references": true, "fakes": fakes, "mixed": rng.sample(true, len(true))}
        scores = {name: self.score(articles, captions) for name, captions in spoiled.items()}
        return {"run": str(self.folder), "accuracy": self.accuracy(articles, true, fakes)} | scores

    def accuracy(
        self, articles: list[list[Example]], true: list[str], fakes: list[str]
    ) -> float | None:
        """The mean of its accuracies on the positive and the negative pairs of its own loss."""
        size = self.reader.config.window
        sizes = [len(each[i : i + size]) for each in articles for i in range(0, len(each), size)]
        windows = [range(end - size, end) for size, end in zip(sizes, accumulate(sizes))]
        positives = [pair for window in windows for pair in permutations(window, 2)]
        states = self.states(articles, true)
        if self.key == "horicoh1":
            negatives = [(i, j) for i, j in positives if fakes[j] != true[j]]
            others = self.states(articles, fakes)
        else:
            article = [number for number, examples in enumerate(articles) for _ in examples]
            drawn = Random("strangers").choices(range(len(true)), k=len(positives))
            negatives = [(i, j) for (i, _), j in zip(positives, drawn) if article[i] != article[j]]
            others = states
        if not negatives:
            return None
        accepted = self.accepted(states, states, positives)
        return 100 * (accepted + 1 - self.accepted(states, others, negatives)) / 2

    @torch.no_grad()
    def accepted(self, first: Tensor, second: Tensor, pairs: list[tuple[int, int]]) -> float:
        """The share of the pairs that the head finds more likely coherent than not."""
        parts = torch.tensor(pairs).split(PAIRS_AT_ONCE)
        logits = torch.cat([self.head(first[part[:, 0]], second[part[:, 1]]) for part in parts])
        return (logits > 0).float().mean().item()


def load_judges(folders: list[Path], device: torch.device) -> list[Judge]:
    judges = sorted((Judge(folder, device) for folder in folders), key=lambda judge: judge.key)
    if len({judge.key for judge in judges}) < len(judges):
        raise UserError(
            f"give --judges one run with --lambdas {LAMBDAS['horicoh1']} and one with "
            f"{LAMBDAS['horicoh2']}, not two of a kind"
        )
    return judges


def verdicts(judges: list[Judge], split: Split, captions: list[str]) -> dict[str, Any]:
    """The judges' part of a result."""
    articles = split.articles()
    return {judge.key: judge.score(articles, captions) for judge in judges} | {
        "judged_articles": sum(len(article) > 1 for article in articles),
        "judges": {judge.key: judge.examine(split) for judge in judges},
    }
