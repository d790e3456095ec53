"""Beyond the paper: re-decoders that look back at the draft and the regions for every word.

The paper's module sees both through one vector. These have that vector too, and the same gates.

Shapes: B images, T words written, S words of the draft or regions, M the re-decoder's width.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from encoders import Context
from mssrd import ReDecoder, State, masked_softmax, selection
from support.presets import Config
from support.vocabulary import Tokens


class AttentiveReDecoder(ReDecoder):
    def __init__(self, config: Config, tokens: Tokens, region_width: int) -> None:
        super().__init__(config, tokens, region_width)
        width = config.redecoder_width
        self.queries, self.mix = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)
        nn.init.zeros_(self.mix.weight)  # it starts as the paper's module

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
        return self.output(self.dropout(outputs + self.mix(seen).tanh())).float(), (
            *own,
            *state[3:],
        )


def bounded(items: Context) -> Context:
    """Nothing holds U's size, and at a high rate it would grow until it drowned out the LSTM."""
    return Context(items.features.tanh(), items.mask)


def attend(queries: Tensor, items: Tensor, mask: Tensor, gates: Tensor) -> Tensor:
    """Σ_s softmax(q · x_s / √M) · gate_s · x_s: (B, T, M), (B, S, M) -> (B, T, M)."""
    scores = (queries @ items.transpose(1, 2)).float() / items.shape[-1] ** 0.5
    return (masked_softmax(scores, mask[:, None], 2) * gates[:, None]) @ items


class QuotingReDecoder(AttentiveReDecoder):
    """Once it has begun to write a phrase of the draft, it tends to go on with it.

    Only in writing: trained by cross-entropy, these weights fall to almost nothing, as a reference
    seldom has the draft's very words. Yet a small LSTM, left to itself, writes worse.
    """

    PULL, LONGEST, GROWTH, FADING = 6, 5, 3.0, 0.8

    def __init__(self, config: Config, tokens: Tokens, region_width: int) -> None:
        super().__init__(config, tokens, region_width)
        self.tokens = tokens

    def start(self, draft: Tensor, regions: Context) -> State:
        state = super().start(draft, regions)
        _, _, kept = state[3:6]  # R of eq. 7, for each word that was read
        draft = F.pad(draft, (0, 1), value=self.pad)[:, : kept.shape[1]]
        worded = ~torch.isin(draft, draft.new_tensor([*self.tokens.banned, self.end]))
        pulls = self.PULL * kept * self.FADING ** self.sentence_of(draft)  # the first pull most
        pulls = pulls * worded * (self.config.draft != "blank")
        return *state, draft, pulls, torch.zeros_like(draft)

    def forward(self, words: Tensor, state: State) -> tuple[Tensor, State]:
        logits, own = super().forward(words, state[:-3])
        if self.dropout.training:  # which writing turns off, even in the midst of training
            return logits, (*own, *state[-3:])
        (draft, pulls, runs), quotes = state[-3:], []
        for word in words.unbind(1):
            pulls = pulls * ~self.spent(runs, draft, word[:, None])
            runs = self.extended(runs, draft, word[:, None])
            # p(w) ∝ p_LSTM(w) + Σ_s [draft_s = w] · pull_s · 3^(run_s - 5), for runs of 2 or more
            quotes.append(pulls * (runs > 1) * self.GROWTH ** (runs - self.LONGEST))
        added = torch.stack(quotes, 1)  # (B, T, S)
        p = logits.softmax(2).scatter_add(2, draft[:, None].expand_as(added), added)
        return p.clamp(min=1e-30).log(), (*own, draft, pulls, runs)

    def sentence_of(self, draft: Tensor) -> Tensor:
        """For each place, its sentence's number, from 0."""
        return F.pad(draft == self.tokens.stop, (1, -1)).cumsum(1)

    def spent(self, runs: Tensor, draft: Tensor, word: Tensor) -> Tensor:
        """The places of the sentences whose last three words and full stop were just written."""
        closed = (word == self.tokens.stop) & (draft == word) & (runs >= 3)  # (B, S)
        number = self.sentence_of(draft)
        return torch.zeros_like(number).scatter_add(1, number, closed.long()).gather(1, number) > 0

    def extended(self, runs: Tensor, draft: Tensor, word: Tensor) -> Tensor:
        """For each place in the draft, how many of the words before it are the last ones written.

        At the start of a sentence, all the draft's sentences match in full.
        """
        opening, stop = self.tokens.prompt[-1], self.tokens.stop
        before = F.pad(draft.masked_fill(draft == stop, opening), (1, -1), value=opening)
        word = word.masked_fill(word == stop, opening)
        longer = (F.pad(runs, (1, -1)) + 1).masked_fill(word == opening, self.LONGEST)
        return longer.clamp(max=self.LONGEST) * (before == word)
