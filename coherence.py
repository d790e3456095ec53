"""The coherence mechanisms of ConCaps §3.2-3.4, eq. 7-13, and the model that carries them.

A caption is summed up by the decoder's state at its end token. Three small heads read such states:

    vertical   is this the image's own caption, or its fake?
    horicoh1   beside this true caption, is the neighbour's true, or fake?
    horicoh2   are these two captions neighbours, or from different articles?

Shapes: B images, N captions of each, T tokens, D width. A head scores all B × B pairs at once, and
a mask says which of them count, so that every batch has the same shapes.

Departures from the paper:
- Eq. 7 names the state at the start token, which is the same for a caption and its fake.
- Eq. 10 and 12 print 1 - log σ, which has no lower bound. We use log(1 - σ), as in eq. 7.
- Each loss is a mean, not a sum: the published weights were used with means.
- Neighbours (eq. 8) are the images of one window of the batch. The cuts move from pass to pass.
- A caption with no entity has no fake, and is left out wherever it would be set against one.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from config import Coherence
from data import Batch
from decoder import Decoder, Memory, generation_loss
from encoders import ContextEncoder, Encoded
from support.vocabulary import Tokens


class Head(nn.Module):
    """A two-layer MLP from one or two states to a logit. One layer could not compare two states."""

    def __init__(self, config: Coherence, states: int) -> None:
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


def vertical_loss(
    head: nn.Module, true: Tensor, fake: Tensor, batch: Batch | None = None
) -> Tensor:
    """ConCaps eq. 7: each image's caption should score high, and its fake low."""
    # -log σ(MLP(true)) - log(1 - σ(MLP(fake))), where -log σ(x) = softplus(-x)
    losses = F.softplus(-head(true)) + F.softplus(head(fake))  # (B,)
    return mean(losses, batch.has_fake if batch else None)


def positive_mask(window: Tensor) -> Tensor:
    """ConCaps eq. 8: true at (i, j) for two images of one window. (B,) -> (B, B)."""
    itself = torch.eye(len(window), dtype=torch.bool, device=window.device)
    return (window[:, None] == window) & ~itself


def fake_mask(window: Tensor, has_fake: Tensor) -> Tensor:
    """ConCaps eq. 9: the same pairs, where caption j has a fake to put in its place."""
    return positive_mask(window) & has_fake


def stranger_mask(article: Tensor) -> Tensor:
    """ConCaps eq. 11: true at (i, j) for images of two different articles."""
    return article[:, None] != article


def horicoh1_loss(head: nn.Module, true: Tensor, fake: Tensor, batch: Batch) -> Tensor:
    """ConCaps eq. 10: true neighbours against a true caption with its neighbour's fake."""
    with_true, with_fake = head(true[:, None], true), head(true[:, None], fake)  # (B, B) each
    pairs = fake_mask(batch.window, batch.has_fake)  # on both sides, so that they balance
    return contrast(with_true, with_fake, pairs, pairs)


def horicoh2_loss(head: nn.Module, true: Tensor, batch: Batch) -> Tensor:
    """ConCaps eq. 12: true neighbours against true captions of different articles."""
    logits = head(true[:, None], true)  # (B, B)
    return contrast(logits, logits, positive_mask(batch.window), stranger_mask(batch.article))


def contrast(positive: Tensor, negative: Tensor, *masks: Tensor) -> Tensor:
    """-log σ(positive) and -log(1 - σ(negative)), averaged over the pairs in their two masks."""
    losses = torch.cat([F.softplus(-positive), F.softplus(negative)])
    return mean(losses, torch.cat(masks) if masks else None)


def mean(losses: Tensor, mask: Tensor | None = None) -> Tensor:
    """Of those in the mask. A batch may hold no pair or no fake. That costs 0, not NaN."""
    mask = torch.ones_like(losses, dtype=torch.bool) if mask is None else mask
    return losses.where(mask, 0).sum() / mask.sum().clamp(min=1)


class Term(NamedTuple):
    loss: Callable[..., Tensor]  # of (head, true, fake, batch), less a head or fake that it lacks
    states: int  # that its head reads: 1 for a vertical score in Fig. 3, 2 a horizontal, 0 no head
    fakes: bool


# To add a loss, write its function and give it a line at the end. --lambdas then takes one more.
COHERENCE = {
    "vertical": Term(vertical_loss, states=1, fakes=True),
    "horicoh1": Term(horicoh1_loss, states=2, fakes=True),
    "horicoh2": Term(horicoh2_loss, states=2, fakes=False),
}
TERMS = ("generation", *COHERENCE)  # in the order of --lambdas


def weights(config: Coherence) -> dict[str, float]:
    """The λ of each term that is on. Terms past the end of --lambdas are off."""
    return {name: weight for name, weight in zip(TERMS, config.lambdas) if weight}


def reads_fakes(config: Coherence) -> bool:
    return any(term.fakes for name, term in COHERENCE.items() if name in weights(config))


def coherence_score(head: nn.Module, states: Tensor) -> Tensor:
    """The metrics of ConCaps §3.7: a judge's mean probability over an article's pairs.

    A judge is this model, trained with one horizontal loss and no other. Its scores can't be
    compared with another judge's, such as those in the paper.
    """
    earlier, later = torch.triu_indices(len(states), len(states), offset=1)
    return head(states[earlier], states[later]).sigmoid().mean()  # (B, D) -> ()


class ConCaps(nn.Module):
    """The decoder, and a head for each coherence term whose weight is above 0.

    `widths` are those of the four contexts.
    """

    def __init__(
        self,
        config: Coherence,
        tokens: Tokens,
        widths: dict[str, int],
        text_states: int,
        decoder: Callable[..., Decoder] = Decoder,
    ) -> None:
        super().__init__()
        self.lambdas, self.reads_fakes = weights(config), reads_fakes(config)
        self.contexts = ContextEncoder(text_states, widths)
        self.decoder = decoder(config, tokens, widths)
        on = [name for name, term in COHERENCE.items() if name in self.lambdas and term.states]
        self.heads = nn.ModuleDict({name: Head(config, COHERENCE[name].states) for name in on})

    def remember(self, encoded: Encoded) -> Memory:
        """The four contexts, as the keys and values that the decoder attends to."""
        return self.decoder.remember(self.contexts(encoded))

    def forward(self, batch: Batch, encoded: Encoded) -> dict[str, Tensor]:
        """ConCaps eq. 13: each term that is on, and `loss`, their weighted sum."""
        captions = batch.captions if self.reads_fakes else batch.captions[:, :1]
        states, _ = self.decoder(captions, self.remember(encoded))  # (B, N, T, D)
        ends = end_states(states, captions, self.decoder.tokens.end)
        true, fake = ends[:, 0], ends[:, -1]  # (B, D) each

        terms = {}
        if "generation" in self.lambdas:
            terms["generation"] = generation_loss(self.decoder, states[:, 0], captions[:, 0])
        for name in filter(COHERENCE.get, self.lambdas):
            terms[name] = self.coherence_loss(name, true, fake, batch)
        loss = torch.stack([self.lambdas[name] * terms[name] for name in terms]).sum()
        return {"loss": loss, **terms}

    def coherence_loss(self, name: str, true: Tensor, fake: Tensor, batch: Batch) -> Tensor:
        term = COHERENCE[name]
        head = [self.heads[name]] if term.states else []
        read = [true, fake] if term.fakes else [true]
        return term.loss(*head, *read, batch)

    def vertical_score(self, states: Tensor) -> Tensor:
        """VertCohScore of ConCaps Fig. 3."""
        return self.score(states)

    def horizontal_score(self, earlier: Tensor, later: Tensor) -> Tensor:
        """HoriCohScore of ConCaps Fig. 3."""
        return self.score(*torch.broadcast_tensors(earlier, later))

    def score(self, *states: Tensor) -> Tensor:
        """log σ, averaged over the trained heads that read so many states; 0 if there is none."""
        scores = [F.logsigmoid(head(*states)) for head in self.heads_of(len(states))]
        if not scores:
            return torch.zeros(states[0].shape[:-1], device=states[0].device)
        return torch.stack(scores).mean(0)

    def heads_of(self, states: int) -> list[nn.Module]:
        return [head for name, head in self.heads.items() if COHERENCE[name].states == states]
