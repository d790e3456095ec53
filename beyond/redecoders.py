"""--redecoder attention: a re-decoder that looks back at the draft and the regions for every word.

The paper's module sees both through one vector. This one has that vector too, and the same gates.
It tells whether that vector is the limit.

Worth: unmeasured on this code. Compare it with `--draft blank`: its added weights alone may gain.

Shapes: B images, T words written, S words of the draft or regions, M the re-decoder's width.
"""

import torch
from torch import Tensor, nn

from config import ReDecoding
from mssrd import ReDecoder, selection
from support.tensors import Context, masked_softmax
from support.vocabulary import Tokens
from topdown import State


class AttentiveReDecoder(ReDecoder):
    def __init__(self, config: ReDecoding, tokens: Tokens, region_width: int) -> None:
        super().__init__(config, tokens, region_width)
        width = config.redecoder_width
        self.queries, self.mix = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)
        nn.init.zeros_(self.mix.weight)  # at first, what it attends to has no effect

    def start(self, draft: Tensor, regions: Context) -> State:
        words, regions = self.encode(draft, regions)
        selected = selection(words, regions, self.config)
        looks = (*bounded(words), selected.words, *bounded(regions), selected.regions)
        return *self.state_from(selected), *looks

    def forward(self, words: Tensor, state: State) -> tuple[Tensor, State]:
        """(B, T) words -> (B, T, V) logits. The LSTM never waits for attention, so it is quick."""
        outputs, own = self.recur(words, state[:3])
        for_words, for_regions = self.queries(outputs).chunk(2, -1)
        seen = torch.cat([attend(for_words, *state[3:6]), attend(for_regions, *state[6:])], -1)
        logits = self.output(self.dropout(outputs + self.mix(seen).tanh())).float()
        return logits, (*own, *state[3:])


def bounded(items: Context) -> Context:
    """Nothing holds U's size, and at a high rate it would grow until it drowned out the LSTM."""
    return Context(items.features.tanh(), items.mask)


def attend(queries: Tensor, items: Tensor, mask: Tensor, gates: Tensor) -> Tensor:
    """Σ_s softmax(q · x_s / √M) · gate_s · x_s: (B, T, M), (B, S, M) -> (B, T, M)."""
    scores = (queries @ items.transpose(1, 2)).float() / items.shape[-1] ** 0.5
    return (masked_softmax(scores, mask[:, None], 2) * gates[:, None]) @ items
