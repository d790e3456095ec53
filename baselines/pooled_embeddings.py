"""Pooled Embeddings (Biten et al., 2019): take the names from the sentences most like the template.

A sentence's vector is the plain mean of its words'. templates.py has the captioner.

Our reading:
- The word vectors are the text model's embeddings of byte pairs, in place of spaCy's.
- It reads the 55 sentences nearest to the picture, not the first 54 and the mean of the rest.
"""

from collections.abc import Iterator
from itertools import cycle

import torch.nn.functional as F
from torch import Tensor

from baselines.templates import PLACEHOLDER, Names, TemplateCaptioner, ranked


class PooledEmbeddings(TemplateCaptioner):
    def insert(
        self, words: list[str], names: Names, vectors: Tensor, beta: Tensor
    ) -> Iterator[str]:
        """Context insertion: each type's names queue by their best sentence's cosine."""
        plain = self.vocabulary.join(word for word in words if not PLACEHOLDER.fullmatch(word))
        template = self.first.vectors(self.read((plain,)).to(vectors.device))
        cosines = F.cosine_similarity(vectors, template)
        # A placeholder takes the name in front, which then goes to the back.
        queues = {word: cycle(ranked(names, cosines, word)) for word in set(words)}
        return (next(queues[word], "") for word in words)
