"""After RP-GAN (Che, Fan, Xiong and Zhao, 2020): embed the regions' relations, and fool a critic.

Each region needs its box. The second phase, `--scst-steps`, is the adversarial one.

Our reading:
- The equations and sizes are ours, on the decoder of DAM.
- The corpora have no (subject, predicate, object) labels, so there is no relation loss. A region
  is related to the first ten regions only.
- The discriminator also reads the product of paragraph and scene, or it could not match the two.
  From the first step, it learns against shuffled words and other pictures' paragraphs.
"""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from baselines.common import Baseline, Boxed, masked_max, mlp
from baselines.dam import DAM
from config import Config
from mssrd import Reward, policy_loss
from support.device import in_fp32
from support.vocabulary import Words

PARTNERS = 10


class Relations(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.mlp = mlp(2 * width + 4, width, width)

    def forward(self, regions: Boxed) -> Tensor:
        """max over l ≠ k of e_kl = MLP([W r_k; W r_l; b_k - b_l]), (B, K, H)."""
        r, mask, b = regions
        pairs = torch.broadcast_tensors(r[:, :, None], r[:, None, :PARTNERS])
        e = self.mlp(torch.cat([*pairs, b[:, :, None] - b[:, None, :PARTNERS]], 3))
        others = ~torch.eye(*e.shape[1:3], dtype=torch.bool, device=e.device)
        return masked_max(e, mask[:, None, :PARTNERS] & others)


class Discriminator(nn.Module):
    def __init__(self, width: int, words: Words, region_width: int) -> None:
        super().__init__()
        self.pad, self.embedding = words.tokens.pad, nn.Embedding(words.tokens.size, width)
        self.lstm = nn.LSTM(width, width, batch_first=True)
        self.pool, self.output = nn.Linear(region_width, width), nn.Linear(3 * width, 1)

    def forward(self, paragraphs: Tensor, regions: Boxed) -> Tensor:
        """The logit of Q = σ(W [p; v; p ⊙ v]), (B,), with p the maximum of the LSTM's states."""
        with in_fp32(paragraphs):
            p = masked_max(self.lstm(self.embedding(paragraphs))[0], paragraphs != self.pad)
        v = masked_max(self.pool(regions.features), regions.mask).tanh()
        return self.output(torch.cat([p, v, p * v], 1)).squeeze(1).float()


class RPGAN(Baseline):
    decoder = staticmethod(partial(DAM, place=Relations))
    reads_boxes = True

    def __init__(self, config: Config, vocabulary: Words, region_width: int) -> None:
        super().__init__(config, vocabulary, region_width)
        self.first.critic = Discriminator(config.width, vocabulary, region_width)

    def judge(self, paragraphs: Tensor, regions: Any) -> Tensor:
        critic: Any = self.first.critic
        return critic(paragraphs, self.centred(regions))

    def with_critic(self, regions: Any, reference: Tensor, *fakes: Tensor) -> dict[str, Tensor]:
        """The word loss, and the discriminator's: -log Q(reference) - log(1 - Q(fake))."""
        words = (reference != self.tokens.pad) & (reference != self.tokens.end)
        noise = torch.rand_like(words, dtype=torch.float)
        order = noise.where(words, 1).argsort(dim=1, stable=True)  # the words, shuffled
        fakes = (*fakes, reference.gather(1, order), reference.roll(1, 0))
        wrong = torch.cat([self.judge(fake, regions) for fake in fakes])
        critic = F.softplus(-self.judge(reference, regions)).mean() + F.softplus(wrong).mean()
        terms = super().cross_entropy(regions, reference, 1)
        return terms | {"loss": terms["loss"] + critic, "discriminator": critic}

    def cross_entropy(
        self, regions: Any, reference: Tensor, *_: Any, **__: Any
    ) -> dict[str, Tensor]:
        return self.with_critic(regions, reference)

    def self_critical(
        self, regions: Any, reference: Tensor, reward: Reward, given: Tensor | None = None
    ) -> dict[str, Tensor]:
        """The adversarial phase adds -(Q(sample) - Q(greedy)) · log p(sample)."""
        ends = reference == self.tokens.end  # a row holds all the image's references; keep one
        reference = reference.masked_fill(ends.cumsum(1) > ends, self.tokens.pad)
        [greedy], (sample, logits) = self.write(regions, 1), self.explore(regions, [])
        with torch.no_grad():
            sampled, baseline = (self.judge(each, regions).sigmoid() for each in (sample, greedy))
        terms = self.with_critic(regions, reference, sample)
        policy = policy_loss(logits, sample, sampled - baseline, self.tokens)
        rewards = {"sample_reward": sampled.mean(), "greedy_reward": baseline.mean()}
        return terms | {"loss": terms["loss"] + policy, "policy": policy} | rewards
