"""After CAPG-VAE (Chatterjee and Schwing, 2018): tie each topic to the sentence before, and to all.

A random code z stands for what the picture leaves open, so one picture has many paragraphs.

Our reading:
- The equations were not checked against the paper. The decoder keeps the shared LSTMs, where
  the paper has GRUs. The details of the VAE are ours.
- A VAE's decoder tends to ignore z, and its KL term then falls to 0. So that term's weight is
  annealed, and μ is batch-normalised to a fixed spread, which keeps different paragraphs' codes
  apart. Annealing or free bits alone leave them alike.
- The global topic sums the topics up to the model's own stop flag, in training too.
- When writing, the seed and the picture decide the draw of z, so that a score can be repeated.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from baselines.common import Baseline, normalised
from baselines.regions_hierarchical import RegionsHierarchical
from config import Config
from support.device import in_fp32
from support.tensors import masked_sum
from support.vocabulary import Tokens, Words
from topdown import State

ALPHA, BETA = 1.0, 1.5
CODE = 64  # Z, the width of z
SPREAD = 0.3  # γ, of μ over a batch; the KL term can't fall below Z γ² / 2, or 2.9 nats a paragraph


class Coded(NamedTuple):
    features: Tensor
    mask: Tensor
    z: Tensor  # (B, Z)


class Coherent(RegionsHierarchical):
    def __init__(self, config: Config, tokens: Tokens, region_width: int) -> None:
        super().__init__(config, tokens, region_width, told=CODE)
        width, self.seed = config.width, config.seed
        into, out = nn.Linear(width, width, bias=False), nn.Linear(width, 2 * width, bias=False)
        self.coherence = nn.Sequential(into, nn.SELU(), out)  # with no bias, so that C_1 = 0
        self.coupling = nn.GRUCell(2 * width, 2 * width)
        self.reader = nn.GRU(width, width, batch_first=True)
        self.posterior = nn.Linear(3 * width, 2 * CODE)
        self.posterior.bias.data[CODE:] = -4  # a small s at first, or the noise would hide μ

    def plan(self, regions: Any, *_: Tensor) -> State:
        z = regions.z if isinstance(regions, Coded) else self.draw(regions.features)
        memory, plans, topics, stops, _z = super().plan(regions, z)
        # G = Σ_i |t_i| t_i / Σ_i |t_i|, over the sentences up to the stop
        sizes = topics.norm(dim=2) * ((stops > 0).cumsum(1) == (stops > 0))
        whole = masked_sum(topics, sizes / sizes.sum(1, keepdim=True).clamp(min=1e-6))
        return memory, plans, topics, stops, whole

    def draw(self, features: Tensor) -> Tensor:
        """z from N(0, I). A picture's draw does not depend on the others in its batch."""
        seeds = (hash((self.seed, x)) for x in features[:, :1, :1].sum((1, 2)).tolist())
        draws = [torch.randn(CODE, generator=torch.Generator().manual_seed(s)) for s in seeds]
        return torch.stack(draws).to(features.device)

    def tell(self, scene: Tensor, h: Tensor, *given: Tensor) -> Tensor:
        """[v; z]"""
        return torch.cat([scene, *given], 1)

    def restart(self, topic: Tensor, h: Tensor, *given: Tensor) -> Tensor:
        """t'_i = GRU((α t_i + β C_i) / (α + β), G), with C_i = MLP(the last word state)."""
        return self.coupling((ALPHA * topic + BETA * self.coherence(h)) / (ALPHA + BETA), *given)

    def infer(self, regions: Any, reference: Tensor) -> tuple[Tensor, ...]:
        """m, log s² = W [v; LN(the mean state of GRU(reference))], and μ = γ BatchNorm(m)."""
        with in_fp32(reference):
            states = self.reader(self.embedding(reference))[0]
        words = reference != self.tokens.pad
        read = normalised(masked_sum(states, words / words.sum(1, keepdim=True)))
        both = self.posterior(torch.cat([self.scene(regions), read], 1))
        mean, log_variance = both.float().chunk(2, 1)  # (B, Z) each
        return SPREAD * normalised(mean.T).T, log_variance


class CAPGVAE(Baseline):
    decoder = Coherent
    first: Coherent

    def __init__(self, config: Config, vocabulary: Words, region_width: int) -> None:
        super().__init__(config, vocabulary, region_width)
        self.batches = nn.Buffer(torch.zeros(()))  # so far; a checkpoint holds it

    def cross_entropy(
        self, regions: Any, reference: Tensor, *_: Any, **__: Any
    ) -> dict[str, Tensor]:
        """-log p(reference | z) + KL(N(μ, s²) ‖ N(0, I)), by word, with z = μ + s ⊙ ε."""
        mean, log_variance = self.first.infer(self.centred(regions), reference)
        z = mean + (log_variance / 2).exp() * torch.randn_like(mean)
        coded: Any = Coded(regions.features, regions.mask, z)
        terms = super().cross_entropy(coded, reference, 1)
        kl = (mean**2 + log_variance.exp() - 1 - log_variance).sum() / 2
        kl = kl / (reference != self.tokens.pad).sum()
        # Its weight rises to 1 over the first quarter of the steps.
        self.batches.add_(1)
        weight = (4 * self.batches / (self.config.steps * self.config.accumulate)).clamp(max=1)
        return terms | {"loss": terms["loss"] + weight * kl, "kl": kl}
