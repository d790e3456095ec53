"""The coherence mechanisms of ConCaps §3.2-3.4, eq. 7-13, and the model that carries them.

A caption is summed up by the decoder's state at its end token. Three small heads read such states:

    vertical   is this the image's own caption, or its fake?
    horicoh1   beside this true caption, is the neighbour's true, or fake?
    horicoh2   are these two captions neighbours, or from different articles?

Shapes: B images, N captions of each, T tokens, D width, P pairs.

Departures from the paper:
- Eq. 7 names the state at the start token, which is the same for a caption and its fake.
- Eq. 10 and 12 print 1 - log σ, which has no lower bound. We use log(1 - σ), as in eq. 7.
- Each loss is a mean, not a sum: the published weights were used with means.
- A caption with no entity has no fake, and is left out wherever it would be set against one.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from data import Batch
from decoder import Decoder, Memory, generation_loss
from encoders import ContextEncoder, Encoded
from support.presets import Config
from support.vocabulary import Tokens

TERMS = ("generation", "vertical", "horicoh1", "horicoh2")  # in the order of --lambdas


class Head(nn.Module):
    """A two-layer MLP from one or two states to a logit. One layer could not compare two states."""

    def __init__(self, config: Config, states: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(states * config.width, config.head_width)
        self.output = nn.Linear(config.head_width, 1)
        if states == 2:
            # Start as a distance, -Σ |v| · relu(w · (a - b)). From random weights, a head gets
            # almost no gradient towards comparing its inputs, and can stay at chance for good.
            w = self.hidden.weight.data[:, : config.width]
            self.hidden.weight.data = torch.cat([w, -w], 1)
            self.output.weight.data = -self.output.weight.data.abs()

    def forward(self, *states: Tensor) -> Tensor:
        joined = torch.cat(torch.broadcast_tensors(*states), -1)
        return self.output(self.hidden(joined).relu()).squeeze(-1).float()  # (..., D) -> (...)


def end_states(states: Tensor, captions: Tensor, end: int) -> Tensor:
    """The state that has read the whole caption, </s> included: (B, N, T, D) -> (B, N, D)."""
    places = torch.arange(captions.shape[2], device=captions.device)
    place = ((captions == end) * places).argmax(-1)  # the last one: BART's prompt holds one too
    return states.take_along_dim(place[..., None, None], 2).squeeze(2)


def vertical_loss(head: nn.Module, true: Tensor, fake: Tensor) -> Tensor:
    """ConCaps eq. 7: each image's caption should score high, and its fake low."""
    # -log σ(MLP(true)) - log(1 - σ(MLP(fake))), where -log σ(x) = softplus(-x)
    return mean(F.softplus(-head(true)) + F.softplus(head(fake)))


def positive_pairs(window: Tensor) -> Tensor:
    """ConCaps eq. 8: every ordered pair of two images in one window, as (P, 2) row numbers."""
    return (window[:, None] == window).fill_diagonal_(False).nonzero()


def fake_pairs(window: Tensor, has_fake: Tensor) -> Tensor:
    """ConCaps eq. 9: the same pairs, where the second caption has a fake to put in its place."""
    pairs = positive_pairs(window)
    return pairs[has_fake[pairs[:, 1]]]


def stranger_pairs(article: Tensor) -> Tensor:
    """ConCaps eq. 11: every ordered pair of images from two different articles."""
    return (article[:, None] != article).nonzero()


def horicoh1_loss(head: nn.Module, true: Tensor, fake: Tensor, batch: Batch) -> Tensor:
    """ConCaps eq. 10: true neighbours against a true caption with its neighbour's fake."""
    i, j = fake_pairs(batch.window, batch.has_fake).T
    return contrast(head(true[i], true[j]), head(true[i], fake[j]))


def horicoh2_loss(head: nn.Module, true: Tensor, batch: Batch) -> Tensor:
    """ConCaps eq. 12: true neighbours against true captions of different articles."""
    i, j = positive_pairs(batch.window).T
    k, m = stranger_pairs(batch.article).T
    return contrast(head(true[i], true[j]), head(true[k], true[m]))


def contrast(positive: Tensor, negative: Tensor) -> Tensor:
    """-log σ(positive) and -log(1 - σ(negative)), averaged over all the pairs."""
    return mean(torch.cat([F.softplus(-positive), F.softplus(negative)]))


def mean(losses: Tensor) -> Tensor:
    """A batch may hold no pair or no fake. That costs 0, not NaN."""
    return losses.sum() / max(1, len(losses))


def coherence_score(head: nn.Module, states: Tensor) -> Tensor:
    """The metrics of ConCaps §3.7: a judge's mean probability over an article's pairs."""
    earlier, later = torch.triu_indices(len(states), len(states), offset=1)
    return head(states[earlier], states[later]).sigmoid().mean()  # (B, D) -> ()


class ConCaps(nn.Module):
    """The decoder, and a head for each coherence term whose weight is above 0."""

    def __init__(
        self, config: Config, tokens: Tokens, widths: dict[str, int], text_states: int
    ) -> None:
        super().__init__()
        self.lambdas = {term: weight for term, weight in zip(TERMS, config.lambdas) if weight}
        self.contexts = ContextEncoder(text_states, widths)
        self.decoder = Decoder(config, tokens, widths)
        states = {"vertical": 1, "horicoh1": 2, "horicoh2": 2}
        self.heads = nn.ModuleDict(
            {term: Head(config, states[term]) for term in states if term in self.lambdas}
        )

    def remember(self, encoded: Encoded) -> Memory:
        return self.decoder.remember(self.contexts(encoded))

    def forward(self, batch: Batch, encoded: Encoded) -> dict[str, Tensor]:
        """ConCaps eq. 13: each term that is on, and `loss`, their weighted sum."""
        reads_fakes = "vertical" in self.heads or "horicoh1" in self.heads
        captions = batch.captions if reads_fakes else batch.captions[:, :1]
        states, _ = self.decoder(captions, self.remember(encoded))  # (B, N, T, D)
        ends = end_states(states, captions, self.decoder.tokens.end)
        true, fake = ends[:, 0], ends[:, -1]  # one and the same if no fake was read
        faked = batch.has_fake

        terms = {}
        if "generation" in self.lambdas:
            terms["generation"] = generation_loss(self.decoder, states[:, 0], captions[:, 0])
        if "vertical" in self.lambdas:
            terms["vertical"] = vertical_loss(self.heads["vertical"], true[faked], fake[faked])
        if "horicoh1" in self.lambdas:
            terms["horicoh1"] = horicoh1_loss(self.heads["horicoh1"], true, fake, batch)
        if "horicoh2" in self.lambdas:
            terms["horicoh2"] = horicoh2_loss(self.heads["horicoh2"], true, batch)
        loss = torch.stack([self.lambdas[term] * terms[term] for term in terms]).sum()
        return {"loss": loss, **terms}

    def vertical_score(self, states: Tensor) -> Tensor:
        """VertCohScore of ConCaps Fig. 3: log σ of the vertical head; 0 if that was not trained."""
        if "vertical" not in self.heads:
            return torch.zeros(states.shape[:-1], device=states.device)
        return F.logsigmoid(self.heads["vertical"](states))

    def horizontal_score(self, earlier: Tensor, later: Tensor) -> Tensor:
        """HoriCohScore of ConCaps Fig. 3: log σ, averaged over the trained horizontal heads."""
        heads = [head for term, head in self.heads.items() if term != "vertical"]
        if not heads:
            shape = torch.broadcast_shapes(earlier.shape, later.shape)[:-1]
            return torch.zeros(shape, device=earlier.device)
        return torch.stack([F.logsigmoid(head(earlier, later)) for head in heads]).mean(0)
