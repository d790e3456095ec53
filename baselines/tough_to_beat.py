"""Tough-to-beat (Biten et al., 2019): take each name from the sentence that the LSTM attends to.

The sentence vectors are Arora, Liang and Ma's, 2017: rare words weigh more, and what all sentences
have in common is taken out. templates.py has the captioner.

Our reading:
- As in Arora et al., f is a relative frequency and U one direction; Biten's code has log counts
  and ten. Both are fitted to the sentences around about 500 training pictures.
- Its word vectors and its sentences are those of Pooled Embeddings.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from baselines.templates import Names, TemplateCaptioner, ranked

SMOOTHING = 1e-3  # a


class ToughToBeat(TemplateCaptioner):
    @torch.no_grad()
    def fit(self, text: Tensor) -> None:
        writer = self.first
        # g_w = a / (a + f_w)
        counts = text[text != 0].bincount(minlength=len(writer.weights))
        writer.weights.copy_(SMOOTHING / (SMOOTHING + counts / counts.sum().clamp(min=1)))
        # U = the first right singular vector of all the weighted means Ā, uncentred
        means = writer.vectors(text).flatten(0, 1)
        writer.directions.copy_(torch.linalg.eigh(means.T @ means).eigenvectors[:, -1])

    def insert(
        self, words: list[str], names: Names, vectors: Tensor, beta: Tensor
    ) -> Iterator[str]:
        """Attention insertion: the first name of the type, in the sentences by falling β_t."""
        return ("".join(ranked(names, weights, word)[:1]) for word, weights in zip(words, beta))
