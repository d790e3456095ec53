"""Dual-CNN (Li, Liang, Shi, Feng and Wang, 2020): gated convolutions in place of both LSTMs.

One runs over the sentences, and one over each sentence's words. Both are causal, so a whole
paragraph is trained in one pass, with no loop over its words.

Our reading:
- It follows the authors' code, which warns that it may differ from the paper.
- The topic takes the place of `<s>`. The word layers are stacked, so that late words see it.
- Decoding is greedy, as for every system here; that code has two beams.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm

from baselines.common import masked_max, mlp
from baselines.regions_hierarchical import SENTENCES, BySentence, of_each_word
from config import Config
from support.tensors import masked_softmax
from support.vocabulary import Tokens
from topdown import State

SENTENCE_TAPS, WORD_TAPS = 3, 10
HALF = 0.5**0.5  # keeps the variance of a sum of two


class GatedConvolution(nn.Module):
    def __init__(self, inputs: int, width: int, taps: int) -> None:
        super().__init__()
        self.taps, self.kernel = taps, weight_norm(nn.Linear(inputs * taps, 2 * width))

    def forward(self, x: Tensor, visible: Tensor | bool = True) -> Tensor:
        """GLU(conv(x)): (B, taps - 1 + T, ·) -> (B, T, H). `visible` is (B, T, 1, taps)."""
        return F.glu(self.kernel((x.unfold(1, self.taps, 1) * visible).flatten(2)))


class DualCNN(BySentence):
    def __init__(self, config: Config, tokens: Tokens, region_width: int) -> None:
        super().__init__(config, tokens)
        width = config.width
        self.project, self.skip = nn.Linear(region_width, width), nn.Linear(2 * width, width)
        self.sentence_cnn = GatedConvolution(2 * width, width, SENTENCE_TAPS)
        self.norm, self.topic = nn.LayerNorm(width), mlp(width, width, width)
        self.stop = nn.Linear(width, 1)
        layers = (GatedConvolution(width, width, WORD_TAPS) for _ in range(config.layers))
        self.word_cnn = nn.ModuleList(layers)

    def plan(self, regions: Any) -> State:
        """R = ReLU(W r), then room for the sentences so far, and for each layer's last inputs."""
        r = self.dropout(self.project(regions.features).relu()).float()
        said = r.new_zeros(len(r), 1 + SENTENCES, r.shape[2])
        pasts = r.new_zeros(len(self.word_cnn), len(r), WORD_TAPS - 1, r.shape[2])
        return r, regions.mask, said, pasts[0, ..., 0], *pasts

    def topics(self, r: Tensor, mask: Tensor, said: Tensor) -> Tensor:
        # x_i = [v; max over the embeddings of sentence i - 1], with v = max_k R_k
        x = torch.cat([masked_max(r, mask)[:, None].expand_as(said), said], 2)  # (B, S, 2H)
        # g = LN(GLU(conv(x))),  c = softmax(g Rᵀ / √H) R
        g = self.norm(self.sentence_cnn(F.pad(x, (0, 0, SENTENCE_TAPS - 1, 0))))
        scores = g @ r.transpose(1, 2) / r.shape[2] ** 0.5
        c = (masked_softmax(scores, mask[:, None], 2) * mask[:, None]) @ r
        # t_i = ReLU(W ReLU(W s_i)), with s = ((g + c) / √2 + W x) / √2
        return self.topic(((g + c) * HALF + self.skip(x)) * HALF).relu()

    def speak(
        self, words: Tensor, opens: Tensor, sentence: Tensor, state: State
    ) -> tuple[Tensor, Tensor, State]:
        r, mask, said, opened, *pasts = state
        said = said.scatter_reduce(1, 1 + sentence[..., None].expand_as(words), words, "amax")
        topics = self.topics(r, mask, said[:, :-1])
        # A tap sees a word only if no sentence has begun since.
        opened = torch.cat([opened, opens[..., 0]], 1)
        windows = opened.cumsum(1).unfold(1, WORD_TAPS, 1)[:, :, None]
        visible = windows == windows[..., -1:]
        # u = [t_i, y_i1, y_i2 ...], and in each layer, u = (GLU(conv(u)) + u) / √2
        u, kept = torch.where(opens, of_each_word(topics, sentence), words), []
        for layer, past in zip(self.word_cnn, pasts):
            seen = torch.cat([past, u], 1)
            u = (layer(seen, visible) + u) * HALF
            kept.append(seen[:, 1 - WORD_TAPS :])
        return u, self.stop(topics).squeeze(2), (r, mask, said, opened[:, 1 - WORD_TAPS :], *kept)
