"""The baselines that copy a sentence of the article, and never look at the picture.

TextRank is Mihalcea and Tarau's, 2004. ConCaps gives no settings; here the caption is the top
sentence of the image's context. `lead` is not in the paper: it shows what the picture's place in
the article gives away.
"""

import math
import re
from itertools import chain, combinations

import numpy as np
import torch

import data
from config import Config
from pipeline.evaluation import Write
from pipeline.examples import Example
from support.corpus import Article
from support.sentences import sentences

DAMPING = 0.85
TOLERANCE = 1e-4
CONTEXT_WORDS = 512  # what the paper gives its models


def lead_system(config: Config, device: torch.device) -> Write:
    return lambda articles: [{"generated": lead(e.article, e.position)} for e in chain(*articles)]


def textrank_system(config: Config, device: torch.device) -> Write:
    def caption(example: Example) -> str:
        before, after = (side(example, way) for way in (-1, +1))
        return textrank("\n".join(before[::-1] + after)) or example.article.title

    return lambda articles: [{"generated": caption(example)} for example in chain(*articles)]


def side(example: Example, way: int) -> list[str]:
    """Whole paragraphs on one side of the picture, until they hold half of the context's words."""
    taken, words = [], 0
    for paragraph in data.paragraphs(example.article, example.position, way):
        if words < CONTEXT_WORDS // 2:
            taken.append(paragraph)
            words += len(paragraph.split())
    return taken


def lead(article: Article, position: int) -> str:
    """The first sentence of the nearest paragraph before `article.blocks[position]`.

    With no paragraph before the picture, the nearest after it; with none at all, the title.
    """
    before, after = article.blocks[:position], article.blocks[position + 1 :]
    for block in (*reversed(before), *after):
        if isinstance(block, str) and block.strip():
            return sentences(block)[0]
    return article.title


def textrank(text: str) -> str:
    """The sentence that ranks highest, the earliest among equals; "" for an empty text."""
    candidates = sentences(text)
    if not candidates:
        return ""
    ranks = pagerank(similarities(candidates))
    return candidates[int(ranks.round(9).argmax())]  # rounding errors must not break ties


def similarities(candidates: list[str]) -> np.ndarray:
    """The weights of the graph whose nodes are the sentences: (S, S), with no loops."""
    words = [re.findall(r"\w+", sentence.lower()) for sentence in candidates]
    weights = np.zeros((len(words), len(words)))
    for i, j in combinations(range(len(words)), 2):
        # w_ij = shared words / (log |S_i| + log |S_j|); two one-word sentences have no edge
        shared, lengths = len(set(words[i]) & set(words[j])), len(words[i]) * len(words[j])
        if lengths > 1:
            weights[i, j] = weights[j, i] = shared / math.log(lengths)
    return weights


def pagerank(weights: np.ndarray) -> np.ndarray:
    """Weighted PageRank, (S, S) -> (S,). A node without edges keeps the least rank, 1 - d."""
    totals = weights.sum(axis=1, keepdims=True)
    shares = weights / np.where(totals > 0, totals, 1)
    ranks = np.ones(len(weights))
    while True:
        # rank_i = (1 - d) + d · Σ_j rank_j · w_ji / Σ_k w_jk
        previous, ranks = ranks, (1 - DAMPING) + DAMPING * ranks @ shares
        if np.abs(ranks - previous).max() < TOLERANCE:
            return ranks
