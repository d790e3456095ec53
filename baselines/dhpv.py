"""After DHPV (Wu, Zha, Wang, Li and Wu, 2019): reward every word and sentence, not just the whole.

Each earns the CIDEr, F, that it adds. Two value networks learn what is still to come, so a word is
judged by how much better than expected its sentence and the later ones turned out.

Our reading:
- The equations and sizes are ours. The policy is Regions-Hierarchical, after cross-entropy.
- `</s>` counts as a sentence of its own, so what it earns goes to the choice to stop.
- The values' errors train the value networks alone.
"""

from collections import Counter
from math import exp, inf, log, sqrt
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from baselines.common import Baseline, mlp
from baselines.regions_hierarchical import SENTENCES, RegionsHierarchical
from config import Config
from metrics import CiderD
from support.device import without_dropout
from support.vocabulary import Tokens
from topdown import allowed, shifted, write_paragraph


def running_cider(cider: CiderD, words: list[int], references: list[int]) -> list[float]:
    """`cider` of the first 0, 1, 2 ... words, in one pass over them."""
    scores, several = [0.0] * (len(words) + 1), cider.apart(references)
    share = 10 / len(several) / len(cider.ORDERS)
    for reference, n in ((reference, n) for reference in several for n in cider.ORDERS):
        wanted, uses = cider.weights(reference, n), Counter[tuple]()
        size, squares, matched = sum(x * x for x in wanted.values()), 0.0, 0.0
        for t in range(n, len(words) + 1):
            gram = tuple(words[t - n : t])
            rarity, r = log(cider.images / cider.images_with.get(gram, 1)), wanted.get(gram, 0)
            old, new = uses[gram] * rarity, (uses[gram] + 1) * rarity
            uses[gram] += 1
            squares, matched = squares + new**2 - old**2, matched + (min(new, r) - min(old, r)) * r
            penalty = exp(-((t - len(reference)) ** 2) / (2 * cider.SIGMA**2))
            scores[t] += share * penalty * matched / sqrt(squares * size) if matched else 0
    return scores


def returns(rewards: Tensor, sentence: Tensor) -> tuple[Tensor, Tensor]:
    """From the words' rewards r_ij: R_ij = Σ_(n≥j) r_in, and R_(i+1) = Σ_(m>i) r_m. All (B, T)."""
    same = sentence[:, :, None] == sentence[:, None]
    later = sentence[:, :, None] < sentence[:, None]
    return (same.triu() * rewards[:, None]).sum(2), (later * rewards[:, None]).sum(2)


class Value(nn.Module):
    """It starts at 0, and counts in tens, CIDEr's range, so that a low rate can train it."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.mlp = mlp(width, width, 1)
        for weights in self.mlp[-1].parameters():
            nn.init.zeros_(weights)

    def forward(self, states: Tensor) -> Tensor:
        return 10 * self.mlp(states.detach()).squeeze(-1).float()


class PolicyValue(RegionsHierarchical):
    def __init__(self, config: Config, tokens: Tokens, region_width: int) -> None:
        super().__init__(config, tokens, region_width)
        self.word_value, self.sentence_value = Value(config.width), Value(config.width)


class DHPV(Baseline):
    decoder = PolicyValue
    first: PolicyValue

    def self_critical(
        self, regions: Any, reference: Tensor, reward: Any, given: Tensor | None = None
    ) -> dict[str, Tensor]:
        with without_dropout(self):
            policy, state = self.begin(regions, [])
            sample = write_paragraph(policy, state, self.tokens, self.config, sample=True)
            return self.learn_from(sample, self.rewards(sample, reference, reward), regions)

    def rewards(self, sample: Tensor, reference: Tensor, cider: CiderD) -> Tensor:
        """r_ij = F(through word ij) - F(before it), (B, T)."""
        pairs = zip(self.unpadded(sample), self.unpadded(reference))
        gains = [torch.tensor(running_cider(cider, *pair)).diff() for pair in pairs]
        rows = [F.pad(gain, (0, sample.shape[1] - len(gain))) for gain in gains]
        return torch.stack(rows).to(sample.device)

    def learn_from(self, sample: Tensor, rewards: Tensor, regions: Any) -> dict[str, Tensor]:
        policy, words, real = self.first, shifted(sample, self.tokens), sample != self.tokens.pad
        outputs, stops, (_, _, plans, *_) = policy.recur(words, self.begin(regions, [])[1])
        logits = policy.logits(words, outputs, stops) / self.config.scst_temperature
        logits = allowed(logits, self.tokens, self.config)
        # A sentence's first word is two choices: not to stop, and then that word.
        chooses, log_p = policy.closes[words], logits.log_softmax(2)
        both = log_p.gather(2, sample[..., None]).squeeze(2).where(real, 0)
        go_on = log_p.index_fill(2, sample.new_tensor([self.tokens.end]), -inf).logsumexp(2)
        stop_choice = both.where(sample == self.tokens.end, go_on) * (chooses & real)

        # R_ij - V_ij and R_(i+1) - V_i, with V_ij = MLP(word state) and V_i = MLP(h_i)
        sentence = chooses.cumsum(1)
        within, after = returns(rewards, sentence)
        expected = policy.sentence_value(plans).gather(1, sentence.clamp(max=SENTENCES - 1))
        of_word, of_sentence = within - policy.word_value(outputs), after - expected
        # The choice to stop belongs to the sentence before, which is one place to the left.
        gain = (of_word + of_sentence).detach() * (both - stop_choice)
        gain = gain + of_sentence.roll(1, 1).detach() * stop_choice
        loss, value = -gain[real].mean(), (of_word**2 + of_sentence**2)[real].mean()
        sampled = rewards.sum(1).mean()
        return {"loss": loss + value, "policy": loss, "value": value, "sample_reward": sampled}
