"""Beyond the paper: a stage 0 that knows more than the re-decoder can learn.

Two decoders that learn from the same few pictures know the same things, so one has little to tell
the other. This draft is training sentences that SigLIP matches well with the picture. They were
written about other pictures, so they are fluent and partly false: there is something to select.

Each good match also has words of its own, which are seldom true of a new picture. So, of the best
`--shortlist`, it takes those that together have the words that such a picture usually has.

Shapes: B pictures, P training ones, S their sentences, D a picture's width, V words and word pairs.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain, pairwise
from math import inf, log

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from beyond.matching import Matcher
from pipeline.examples import Example, Split, target_of
from pipeline.features import PictureFeatures
from support.console import progress
from support.device import CPU, in_fp32
from support.sentences import sentences
from support.vocabulary import split

PICTURES = 4000  # whose sentences are kept
AT_ONCE = 256
RIDGE = 0.3  # λ


def tf_idf(texts: Sequence[str]) -> Tensor:
    """count · log(S / texts that have it), for each word and word pair: a sparse (S, V)."""
    words = ([word for word in split(text.lower()) if word[0].isalnum()] for text in texts)
    counts = [Counter([*each, *pairwise(each)]) for each in words]
    uses = Counter(chain(*counts))
    column = {term: i for i, term in enumerate(uses)}
    places = [(row, column[term]) for row, each in enumerate(counts) for term in each]
    weights = [n * log(len(texts) / uses[term]) for each in counts for term, n in each.items()]
    indices, size = torch.tensor(places).long().view(-1, 2).T, (len(texts), len(uses))
    return torch.sparse_coo_tensor(indices, weights, size, check_invariants=True).coalesce()


def voters(pictures: Tensor) -> Tensor:
    """Ridge regression from a picture x to its words, as a vote on each training picture's words.

    It predicts Σ_p (voter_p · x) · words_p, where voters = X (XᵀX + λI)⁻¹: (P, D) -> (P, D).
    """
    gram = pictures.T @ pictures + RIDGE * torch.eye(pictures.shape[1])
    return torch.linalg.solve(gram, pictures.T).T


def closest_together(rows: Tensor, target: Tensor, count: int) -> list[int]:
    """One by one, the rows that give the highest cos(Σ rows taken, target)."""
    taken: list[int] = []
    for _ in range(min(count, len(rows))):
        cosines = F.cosine_similarity(rows[taken].sum(0) + rows, target)
        cosines[taken] = -1
        taken.append(int(cosines.argmax()))
    return taken


class Retriever:
    """It stands where `Drafts` would."""

    origin = "retrieved"

    def __init__(self, pictures: PictureFeatures) -> None:
        self.pictures, self.config = pictures, pictures.config
        self.keep(())
        self.vectors: Tensor | None = None  # (2, S, D): SigLIP's, of unit length, and the voters

    def learn(self, train: Split) -> None:
        examples = list(chain(*train.articles(PICTURES)))
        own = list(map(self.own_sentences, examples))
        self.keep(tuple(dict.fromkeys(chain(*own))))
        starts = progress(range(0, len(self.sentences), AT_ONCE), desc="sentences", delay=3)
        embed = Matcher(self.pictures).embed
        embedded = torch.cat([embed(self.sentences[i : i + AT_ONCE]) for i in starts])
        voting = torch.zeros_like(embedded)
        for texts, voter in zip(own, voters(self.wholes(examples))):
            voting[[self.numbers[text] for text in texts]] += voter
        self.vectors = torch.stack([embedded, voting])

    def keep_in(self, model: nn.Module, kept: tuple[str, ...], width: int) -> None:
        """The vectors are saved and loaded with the model's weights."""
        vectors = torch.zeros(2, len(kept), width) if self.vectors is None else self.vectors
        model.register_buffer("sentences", vectors.half().to(self.pictures.encoder.device))
        self.vectors = model.get_buffer("sentences")
        self.keep(kept)

    def keep(self, texts: tuple[str, ...]) -> None:
        self.sentences, self.words = texts, tf_idf(texts)
        self.numbers = {text: i for i, text in enumerate(texts)}

    def of(self, examples: Iterable[Example], training: bool = False) -> list[str]:
        """In `training`, a picture's own sentences have no part, as a new picture's will not."""
        assert self.vectors is not None
        examples = list(examples)
        drafts: list[str] = []
        pictures, vectors = self.wholes(examples), self.vectors.float().cpu()
        for start in range(0, len(examples), AT_ONCE):
            with in_fp32(CPU):
                matches, votes = pictures[start : start + AT_ONCE] @ vectors.mT  # (B, S) each
                for row, example in enumerate(examples[start : start + AT_ONCE] * training):
                    known = filter(self.numbers.__contains__, self.own_sentences(example))
                    own = [self.numbers[text] for text in known]
                    # No vote is the same as a fit without that picture, but for a factor.
                    matches[row, own], votes[row, own] = -inf, 0
                drafts += map(self.draft, matches, (votes @ self.words).clamp(min=0))
        return drafts

    def draft(self, matches: Tensor, expected: Tensor) -> str:
        """From a picture's match with each sentence, (S,), and the words expected of it, (V,)."""
        count, shortlist = self.config.retrieve, self.config.shortlist
        best = matches.topk(min(max(count, shortlist), int(matches.isfinite().sum()))).indices
        if shortlist > count:
            rows = self.words.index_select(0, best).coalesce()
            used = rows.indices()[1].unique()  # the other words would scale all the cosines alike
            best = best[closest_together(rows.to_dense()[:, used], expected[used], count)]
        return " ".join(self.sentences[i] for i in best)

    def wholes(self, examples: list[Example]) -> Tensor:
        sources = [example.source for example in examples]
        self.pictures.fill(["image"], sources)
        return F.normalize(self.pictures.wholes(sources).float())

    def own_sentences(self, example: Example) -> list[str]:
        """Each with a closing mark, which a one-sentence caption often lacks."""
        found = chain(*map(sentences, example.references(target_of(self.config))))
        return [text if text.endswith((".", "!", "?")) else text + "." for text in found]
