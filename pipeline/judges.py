"""HoriCohScore1 and 2 (ConCaps §3.7): separate models that judge how well captions go together."""

import re
from itertools import accumulate, chain, combinations, count, permutations
from pathlib import Path
from random import Random
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

import data
from coherence import coherence_score, weights
from metrics import Tally
from pipeline.bootstrap import interval
from pipeline.examples import Example, Split
from pipeline.runs import RUNS, Run
from pipeline.targets import near_miss, tagger_for
from support import rooms
from support.console import UserError, command, notice, printable, quoted

LAMBDAS = {"horicoh1": (0.0, 0.0, 1.0, 0.0), "horicoh2": (0.0, 0.0, 0.0, 1.0)}
PAIRS_AT_ONCE = 4096
WORD = re.compile(r" ?(?:\w+(?:['’]\w+)*|[^\w\s]+)")
NAMED = 20  # words in a warning

Pairs = list[tuple[int, int]]


class Judge:
    """A run that was trained with one horizontal loss and no other."""

    def __init__(self, folder: Path, device: torch.device) -> None:
        best = Run.find(folder, holding="best.pt").load("best.pt")
        config, self.folder, self.setup = best["config"], folder, best["setup"]
        terms = list(weights(config))
        if config.model != "concaps" or len(terms) != 1 or terms[0] not in LAMBDAS:
            raise UserError(
                f"{folder} is no judge, and a model must not judge its own captions; train the "
                f"judges with {command('train')} --judges"
            )
        self.key, pipeline = terms[0], rooms.asked("pipeline", vars(config))
        self.reader = pipeline.Captioner(pipeline.Inputs(config, device), self.setup)
        self.reader.model.load_state_dict(best["model"])
        self.head = self.reader.head(self.key)

    def states(self, articles: list[list[Example]], captions: list[str]) -> Tensor:
        """What the head reads of each caption: (B, D)."""
        return self.reader.states(list(chain(*articles)), captions)

    def unread(self, caption: str) -> list[str]:
        """The words that are outside its vocabulary, or come after all that it reads."""
        pieces = self.reader.inputs.pieces
        text, limit, known = self.reader.reading(" ".join(caption[: data.REACH].split()))
        words = WORD.findall(text)
        ends = accumulate(len(pieces(word)) for word in words)
        return [
            word.strip()
            for word, end in zip(words, ends)
            if end > limit or any(piece not in known for piece in pieces(word))
        ]

    @torch.no_grad()
    def scores(self, articles: list[list[Example]], captions: list[str]) -> list[float | None]:
        """Each article's score, from 0 to 100. One with a single picture has none."""
        states = self.states(articles, captions).split(list(map(len, articles)))
        return [100 * coherence_score(self.head, s).item() if len(s) > 1 else None for s in states]

    def score(self, articles: list[list[Example]], captions: list[str]) -> float | None:
        known = [score for score in self.scores(articles, captions) if score is not None]
        return fmean(known) if known else None

    @torch.no_grad()
    def pair_scores(self, article: list[Example], captions: list[str]) -> list[float]:
        """What `scores` is the mean of, in the order (0, 1), (0, 2), ... (1, 2), ..."""
        states, pairs = self.states([article], captions), combinations(range(len(article)), 2)
        return (100 * self.logits(states, states, list(pairs)).sigmoid()).tolist()

    def examine(self, split: Split) -> dict[str, Any]:
        """What the judge is worth: its accuracy, and its scores for true and spoiled captions."""
        if split.corpus.fingerprint != self.setup.fingerprint:
            notice(f"Warning: the judge {self.folder} was trained on another corpus.")
        articles, rng, inputs = split.articles(), Random("judge"), self.reader.inputs
        examples = list(chain(*articles))
        targets = rooms.asked("fakes", vars(inputs.config))(
            inputs, split, tagger_for(inputs.config)
        )
        true, fakes = map(list, zip(*targets.fakes(examples, rng)))
        spoiled = {"references": true, "fakes": fakes, "mixed": rng.sample(true, len(true))}
        scores: dict[str, Any] = {
            name: self.score(articles, captions) for name, captions in spoiled.items()
        }
        swaps = [
            near_miss(text, spans, targets.pool, rng) for text, spans in targets.tagged(examples)
        ]
        for name, tallies in {
            "accuracy": self.rights(articles, true, fakes),
            "falls": self.falls(articles, true, swaps),
        }.items():
            scores[name], scores[f"{name}_interval"] = interval(tallies)
        return {"run": str(self.folder)} | scores

    def rights(
        self, articles: list[list[Example]], true: list[str], fakes: list[str]
    ) -> list[Tally]:
        """Each negative pair has its positive one, so that merely having a name tells nothing."""
        states, neighbours = self.states(articles, true), self.neighbours(articles)
        if self.key == "horicoh1":
            positives = negatives = [(i, j) for i, j in neighbours if fakes[j] != true[j]]
            others = self.states(articles, fakes)
        else:
            article, others = article_numbers(articles), states
            drawn = Random("strangers").choices(range(len(true)), k=len(neighbours))
            apart = [(i, j, k) for (i, j), k in zip(neighbours, drawn) if article[i] != article[k]]
            positives, negatives = [(i, j) for i, j, _ in apart], [(i, k) for i, _, k in apart]
        accepted = self.logits(states, states, positives) > 0
        refused = self.logits(states, others, negatives) <= 0
        return tallied(articles, positives, 50.0 * accepted + 50.0 * refused)

    def falls(
        self, articles: list[list[Example]], true: list[str], swaps: list[str]
    ) -> list[Tally]:
        """§8: how often a pair's score falls when one of its captions is changed. A tie is half."""
        pairs = [(i, j) for i, j in self.neighbours(articles) if swaps[j] != true[j]]
        states = torch.cat([self.states(articles, captions) for captions in (true, swaps)])
        before, after = (  # a score reads the earlier caption first
            self.logits(states, states, [(i, j + n) if i < j else (j + n, i) for i, j in pairs])
            for n in (0, len(true))
        )
        return tallied(articles, pairs, 50 + 50 * (before - after).sign())

    def neighbours(self, articles: list[list[Example]]) -> Pairs:
        size = self.reader.config.window
        sizes = [len(each[i : i + size]) for each in articles for i in range(0, len(each), size)]
        windows = [range(end - size, end) for size, end in zip(sizes, accumulate(sizes))]
        return [pair for window in windows for pair in permutations(window, 2)]

    @torch.no_grad()
    def logits(self, first: Tensor, second: Tensor, pairs: Pairs) -> Tensor:
        parts = torch.tensor(pairs).split(PAIRS_AT_ONCE) if pairs else ()
        logits = [self.head(first[part[:, 0]], second[part[:, 1]]).cpu() for part in parts]
        return torch.cat([torch.zeros(0), *logits])


def article_numbers(articles: list[list[Example]]) -> list[int]:
    return [number for number, examples in enumerate(articles) for _ in examples]


def tallied(articles: list[list[Example]], pairs: Pairs, marks: Tensor) -> list[Tally]:
    """For each article, the sum of its pairs' marks, and their number."""
    article = torch.tensor(article_numbers(articles))[[i for i, _ in pairs]]
    return list(zip(article.bincount(marks).tolist(), article.bincount().tolist()))


def settings_of_first(wanted: dict[str, Any], resumed: bool) -> dict[str, Any]:
    """Of `train.py --judges`. Only the paper's preset has the data to train the paper's judges."""
    if "lambdas" in wanted or wanted.get("model", "concaps") != "concaps":
        raise UserError("--judges sets --lambdas and --model itself; leave them out")
    own = {"compare_words": wanted.get("preset") != "paper", "lambdas": LAMBDAS["horicoh1"]}
    if (own | wanted)["compare_words"] and not resumed:  # the user may not have typed that flag
        rooms.load(
            rooms.PARTS["pipeline"]["--compare-words"], "--judges without --no-compare-words"
        )
    return own | wanted


def folder_for_both(out: Path | None, resume: bool) -> Path:
    """Where `train.py --judges` puts its two runs: a new folder, or to resume, the latest."""
    new = next(n for n in count(1) if not (RUNS / f"judges-{n}").exists())
    folder = out or RUNS / f"judges-{max(1, new - resume)}"
    if resume and not (folder / "horicoh1").is_dir():
        raise UserError(f"{folder} holds no judges to go on with; name their folder with --out")
    return folder


def resuming(run: Path) -> str:
    """The flags that go on with a run; or with both judges, if it is one of such a pair."""
    paired = run.name in LAMBDAS and Run(run).is_judge
    return f"{'--judges ' * paired}--resume --out {quoted(run.parent if paired else run)}"


def load_judges(folders: list[Path], device: torch.device) -> list[Judge]:
    """A folder that `train.py --judges` filled stands for the two runs in it."""
    both = ([folder / key for key in LAMBDAS if (folder / key).is_dir()] for folder in folders)
    runs = chain(*(inside or [folder] for inside, folder in zip(both, folders)))
    judges = sorted((Judge(folder, device) for folder in runs), key=lambda judge: judge.key)
    if len({judge.key for judge in judges}) < len(judges):
        raise UserError(
            "give --judges one run with --lambdas 0,0,1,0 and one with 0,0,0,1, not two of a kind"
        )
    return judges


def unread(judges: list[Judge], captions: list[str]) -> dict[str, list[str]]:
    """The words that each judge cannot read, which are also named in a warning."""
    found = {judge.key: [*dict.fromkeys(chain(*map(judge.unread, captions)))] for judge in judges}
    for judge in judges:
        if words := found[judge.key]:
            more = f", and {len(words) - NAMED:,} more" * (len(words) > NAMED)
            notice(
                f"Warning: the judge {judge.folder} cannot read these words, which are outside its "
                f"vocabulary or past its {judge.reader.config.max_tokens} tokens: "
                f"{printable(', '.join(word[:30] for word in words[:NAMED]))}{more}."
            )
    return found


def verdicts(
    judges: list[Judge], split: Split, captions: list[str], examined: bool = True
) -> dict[str, Any]:
    """The judges' part of a result."""
    articles = split.articles()
    return {judge.key: judge.score(articles, captions) for judge in judges} | {
        "judged_articles": sum(len(article) > 1 for article in articles),
        "unread": unread(judges, captions),
        "judges": {judge.key: judge.examine(split) for judge in judges if examined},
    }
