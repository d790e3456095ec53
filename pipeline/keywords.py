"""Beyond the paper: the chance that a picture's caption uses each word.

A short run teaches the decoder a caption's style, but hardly which of its text's words to keep. A
small MLP learns that in a minute, from clues that hold for any word and from the word's state in
the text encoder, so it needs no vocabulary.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain, count, repeat
from math import exp, inf, log, log1p
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from metrics import news_tokenize

HIDDEN, STEPS, BATCH, RATE = 32, 2000, 1024, 1e-2
DECAY = 2e-5  # of the weights that read the states, which could learn the captions by heart
ALIKE, SHARPNESS = 30, 20  # training pictures whose captions vote, by a softmax of their cosines
USUAL = 50  # of the captions' commonest words, which it learns from even where the text lacks them
STEM = 5  # letters that tell a word, whatever its ending
LEAST_SPREAD, NAME_SHARPNESS = 1e-3, 50  # of a name's cosines with pictures
UNNAMED = [0.0] * 4  # the last clues, for a word that is in no name


class Evidence(NamedTuple):
    """What is known of a picture before its caption is written."""

    picture: Tensor  # (D,), of unit length
    title: str
    ranked: dict[str, float]  # the nearby sentences from best to worst, with SigLIP's logits
    paragraph: str  # the one before the picture
    before: list[str]  # sentences, the nearest first
    after: list[str]
    states: dict[str, Tensor]  # the text encoder's, of unit length; that of "" is for other words
    names: dict[str, Tensor]  # those of the title and the ranked sentences, as SigLIP embeds them

    def state(self, word: str) -> Tensor:
        return self.states.get(word, self.states[""])


Known = tuple[Evidence, str]  # with the true caption


def words(*texts: str) -> list[str]:
    """As CIDEr counts them."""
    return news_tokenize([" ".join(texts)])[0].split()


def word_states(owners: Sequence[str], states: Tensor) -> dict[str, Tensor]:
    """For `Evidence`: each word's mean state, given the word that each token is part of."""
    rows: dict[str, list[int]] = defaultdict(list, {"": []})
    for row, word in enumerate(news_tokenize(list(owners[: len(states)]))):
        rows[word] += [row] if word else []
    sums = torch.stack([states[each].sum(0) for each in rows.values()])
    return dict(zip(rows, F.normalize(sums).half()))


def votes(texts: Iterable[str], weights: Iterable[float]) -> dict[str, float]:
    """For each word, the summed weights of the texts that have it."""
    total: dict[str, float] = defaultdict(float)
    for text, weight in zip(texts, weights):
        for word in set(words(text)):
            total[word] += weight
    return total


def tally(pictures: Iterable[Known]) -> list[Counter[str]]:
    """For each word: how many captions have it, how many pictures' texts do, and how many both."""
    counts: list[Counter[str]] = [Counter(), Counter(), Counter()]
    for evidence, caption in pictures:
        said, near = set(words(caption)), set(words(*evidence.ranked))
        for kind, found in zip(counts, (said, near, said & near)):
            kind.update(sorted(found))
    return counts


class Keywords:
    """What the training pictures and captions say about a new picture's words."""

    def __init__(
        self, pictures: Tensor, captions: list[str], counts: list[Any], weights: Any = None
    ) -> None:
        self.pictures, self.captions = pictures.float(), captions
        self.counts = [Counter(kind) for kind in counts]
        self.usual = [word for word, _ in self.counts[0].most_common(USUAL)]
        if weights:
            widths = (weights[f"{part}.weight"].shape[1] for part in ("clues", "states"))
            self.mlp = Network(*widths).eval()
            self.mlp.load_state_dict(weights)

    def offered(self, evidence: Evidence) -> list[str]:
        """The words of the picture's text, and those that any caption may well use."""
        return list(dict.fromkeys(words(evidence.title, *evidence.ranked) + self.usual))

    @torch.no_grad()
    def chances(self, evidence: Evidence, asked: Sequence[str]) -> dict[str, float]:
        if not asked:
            return {}
        clues = self.clues(evidence, asked)[:, : self.mlp.clues.in_features]  # those it learned
        logits = self.mlp(clues, [*map(evidence.state, asked)])
        return dict(zip(asked, logits.sigmoid().tolist()))

    def rarity(self, word: str) -> float:
        """CIDEr's weight, scaled to run from 0 to 1."""
        return 1 - log(max(1, self.counts[0][word]), len(self.captions) + 1)

    def clues(self, evidence: Evidence, asked: Sequence[str], unseen: slice = slice(0)) -> Tensor:
        """A row for each word. The `unseen` training pictures have no vote."""
        picture, title, ranked, paragraph, before, after, *_ = evidence
        cosines = self.pictures @ picture
        cosines[unseen] = -1
        cosines, alike = cosines.topk(min(ALIKE, len(cosines)))
        best = max(ranked.values(), default=-inf)
        tables = [
            votes(ranked, (1 / n**2 for n in count(1))),
            votes(ranked, (exp((logit - best) / 3) for logit in ranked.values())),
            votes(ranked, repeat(1)),
            votes(before + after, repeat(1)),
            *(votes(side, (1 / n for n in count(1))) for side in (before, after)),
            *(votes([text], [1]) for text in (title, paragraph)),
            votes((self.captions[i] for i in alike), (SHARPNESS * cosines).softmax(0).tolist()),
        ]
        stems = Counter(word.lower()[:STEM] for word in words(*ranked))
        shared = [cosines[0].item(), log1p(len(before + after))]
        named = self.named(evidence)

        def row(word: str) -> list[float]:
            captions, texts, both = (kind[word] for kind in self.counts)
            uses = [table.get(word, 0) for table in tables] + [stems[word.lower()[:STEM]]]
            habit = [log1p(captions), log1p(texts), log((both + 0.3) / (texts + 3))]
            form = [word[0].isupper(), word[0].isdigit(), log(len(word))]
            return [*map(log1p, uses), *habit, *form, *shared, *named.get(word, UNNAMED)]

        return torch.tensor([row(word) for word in asked])

    def named(self, evidence: Evidence) -> dict[str, list[float]]:
        """For each word of a name: 1, and how well the best name that has it matches the picture.

        Some names match every picture, so the first measure is in standard deviations above the
        name's cosines with the training pictures. The last compares it with the best name.
        """
        if not evidence.names:
            return {}
        vectors = torch.stack([*evidence.names.values()]).float()  # (names, D)
        cosines, usual = vectors @ evidence.picture, vectors @ self.pictures.T
        above = (cosines - usual.mean(1)) / (usual.std(1, correction=0) + LEAST_SPREAD)
        lead = (NAME_SHARPNESS * (cosines - cosines.max())).exp()
        rows = sorted(zip(torch.stack([above, cosines, lead], 1).tolist(), evidence.names))
        return {word: [1, *row] for row, name in rows for word in words(name)}


class Network(nn.Module):
    """From words' clues and states to the logits of their chances."""

    def __init__(self, clues: int, width: int) -> None:
        super().__init__()
        self.norm, self.clues = nn.BatchNorm1d(clues, affine=False), nn.Linear(clues, HIDDEN)
        self.states, self.output = nn.Linear(width, HIDDEN, bias=False), nn.Linear(HIDDEN, 1)

    def forward(self, clues: Tensor, states: list[Tensor]) -> Tensor:
        hidden = self.clues(self.norm(clues)) + self.states(torch.stack(states).float())
        return self.output(hidden.relu())[:, 0]


def learn_keywords(articles: Sequence[Sequence[Known]]) -> dict[str, Any]:
    """From the training articles, the arguments of `Keywords`."""
    evidence, captions = zip(*chain(*articles))
    learned: dict[str, Any] = {
        "pictures": torch.stack([each.picture for each in evidence]).half(),
        "captions": list(captions),
        "counts": [dict(kind) for kind in tally(chain(*articles))],
    }
    keywords, rows, used = Keywords(**learned), list[Tensor](), list[bool]()
    states: list[Tensor] = []
    for article in articles:  # each is left out in its turn, or it would give its captions away
        own, unseen = tally(article), slice(len(rows), len(rows) + len(article))
        for kind, mine in zip(keywords.counts, own):
            kind.subtract(mine)
        for known, caption in article:
            asked = keywords.offered(known)
            rows.append(keywords.clues(known, asked, unseen))
            states += map(known.state, asked)
            used += map(set(words(caption)).__contains__, asked)
        for kind, mine in zip(keywords.counts, own):
            kind.update(mine)
    mlp = fitted(torch.cat(rows), states, torch.tensor(used).float())
    return learned | {"weights": dict(mlp.state_dict())}


def fitted(clues: Tensor, states: list[Tensor], used: Tensor) -> nn.Module:
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        mlp = Network(clues.shape[1], len(states[0]))
        adam = torch.optim.Adam(mlp.parameters())
        for step in range(STEPS):
            adam.param_groups[0]["lr"] = RATE * (1 - step / STEPS)
            some = torch.randint(len(clues), (BATCH,))
            logits = mlp(clues[some], [states[row] for row in some.tolist()])
            loss = F.binary_cross_entropy_with_logits(logits, used[some])
            adam.zero_grad()
            (loss + DECAY / 2 * mlp.states.weight.square().sum()).backward()
            adam.step()
    return mlp
