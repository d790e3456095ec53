"""The systems that ConCaps is compared with (§5.2).

TextRank (Mihalcea and Tarau, 2004) copies a sentence and never looks at the picture. The paper
gives no settings; here the caption is the top sentence of the image's context. `lead` is not in
the paper: it shows what the picture's place in the article gives away.

Show Attend Tell (Xu et al., 2015) looks at the picture and never reads the article. Transform and
Tell needs no code here: it is ConCaps with `--lambdas 1,0,0,0`.
"""

import math
import re
from itertools import combinations

import numpy as np
import torch
from torch import Tensor, nn

from encoders import Context
from mssrd import State, masked_softmax, masked_sum
from support.corpus import Article
from support.presets import Config
from support.recurrence import unrolled
from support.sentences import sentences
from support.vocabulary import Tokens

DAMPING = 0.85
TOLERANCE = 1e-4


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


class ShowAttendTell(nn.Module):
    """One LSTM with gated soft attention over the image grid, in the form of `mssrd.TopDown`."""

    def __init__(self, config: Config, tokens: Tokens, region_width: int) -> None:
        super().__init__()
        width = config.width
        self.embedding = nn.Embedding(tokens.size, width)
        self.first_state = nn.Linear(region_width, 2 * width)
        self.key, self.query = nn.Linear(region_width, width), nn.Linear(width, width, bias=False)
        self.score, self.gate = nn.Linear(width, 1, bias=False), nn.Linear(width, 1)
        self.lstm = nn.LSTMCell(width + region_width, width)
        self.dropout, self.output = nn.Dropout(config.dropout), nn.Linear(width, tokens.size)

    def start(self, grid: Context) -> State:
        patches, mask = grid
        mean = masked_sum(patches, mask) / mask.sum(1, keepdim=True).clamp(min=1)
        return self.key(patches), patches, mask, *self.first_state(mean).tanh().chunk(2, 1)

    def forward(self, words: Tensor, state: State) -> tuple[Tensor, State]:
        """(B, T) words -> (B, T, V) logits for the word after each."""
        keys, patches, mask, h, c = state
        lstm, outputs = unrolled(self.lstm), []
        for word in self.embedding(words).unbind(1):
            # z = σ(gate(h)) · Σ_k α_k · patch_k, with α = softmax of  w · tanh(key_k + W h)
            scores = self.score(torch.tanh(keys + self.query(h)[:, None])).squeeze(2)
            seen = masked_sum(patches, masked_softmax(scores, mask, 1) * mask)
            h, c = lstm(torch.cat([word, self.gate(h).sigmoid() * seen], 1), (h, c))
            outputs.append(h)
        logits = self.output(self.dropout(torch.stack(outputs, 1))).float()
        return logits, (keys, patches, mask, h, c)
