"""Show, Attend and Tell (Xu et al., 2015): look at another part of the picture for each word.

It never reads the article.

Our reading:
- This is the paper's soft attention, without its deep output and its penalty on the attention.
"""

import torch
from torch import Tensor, nn

from config import Config
from support.tensors import Context, masked_mean, masked_softmax, masked_sum
from support.vocabulary import Tokens
from topdown import State


class ShowAttendTell(nn.Module):
    """One LSTM with gated soft attention over the image grid, in the form of `topdown.TopDown`."""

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
        mean = masked_mean(patches, mask)
        return self.key(patches), patches, mask, *self.first_state(mean).tanh().chunk(2, 1)

    def forward(self, words: Tensor, state: State) -> tuple[Tensor, State]:
        """(B, T) words -> (B, T, V) logits for the word after each."""
        keys, patches, mask, h, c = state
        outputs = []
        for word in self.embedding(words).unbind(1):
            # z = σ(gate(h)) · Σ_k α_k · patch_k, with α = softmax of  w · tanh(key_k + W h)
            scores = self.score(torch.tanh(keys + self.query(h)[:, None])).squeeze(2)
            seen = masked_sum(patches, masked_softmax(scores, mask, 1) * mask)
            h, c = self.lstm(torch.cat([word, self.gate(h).sigmoid() * seen], 1), (h, c))
            outputs.append(h)
        logits = self.output(self.dropout(torch.stack(outputs, 1))).float()
        return logits, (keys, patches, mask, h, c)
