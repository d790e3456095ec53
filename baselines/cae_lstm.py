"""After CAE-LSTM (Wang, Pan, Yao, Tang and Mei, 2019): topics that can rebuild the regions.

A convolution with the regions as its channels gives all the topics at once, and a transposed one
must get the regions back from them. The decoder is `topdown.TopDown` with a topic.

Our reading:
- The equations and sizes were not checked against the paper.
- R is layer-normalised, and as the target gets no gradient, or it would shrink to nothing.
- The objects of the coverage reward are the 1,000 commonest words that are not stop words.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from baselines.common import Attention, Baseline, normalised
from baselines.regions_hierarchical import SENTENCES, BySentence, of_each_word
from config import Config
from metrics import CiderD
from support.tensors import masked_mean
from support.vocabulary import Tokens
from topdown import State

CHANNELS, TAPS = 50, 26  # regions, surest first; a width of 1024 gives topics of 500
OBJECTS, COVERAGE_WEIGHT = 1000, 8


class TopicTopDown(BySentence):
    def __init__(self, config: Config, tokens: Tokens, region_width: int) -> None:
        super().__init__(config, tokens)
        width, taps = config.width, min(TAPS, (config.width + 1) // 2)
        topic, odd = (width - taps) // 2 + 1, (width - taps) % 2
        self.project, self.stop = nn.Linear(region_width, width), nn.Linear(topic, 1)
        self.convolution = nn.Conv1d(CHANNELS, SENTENCES, taps, stride=2)
        self.deconvolution = nn.ConvTranspose1d(SENTENCES, CHANNELS, taps, 2, output_padding=odd)
        self.paragraph_lstm = nn.LSTMCell(3 * width, width)
        self.attention = Attention(width + topic, width, width)
        self.sentence_lstm = nn.LSTMCell(2 * width + topic, width)

    def encode(self, regions: Any) -> tuple[Tensor, Tensor]:
        """R = W r, (B, K, H), and t = ReLU(conv(R)), (B, S, ·)."""
        r = normalised(self.project(regions.features)) * regions.mask[..., None]
        return r, self.convolution(F.pad(r, (0, 0, 0, CHANNELS - r.shape[1]))).relu()

    def rebuilding_error(self, r: Tensor, topics: Tensor, mask: Tensor) -> Tensor:
        """|deconv(t) - R|, a mean over the real regions' numbers."""
        errors = (self.deconvolution(topics)[:, : r.shape[1]] - r[:, :CHANNELS].detach()).abs()
        return masked_mean(errors, mask[:, :CHANNELS]).mean()

    def plan(self, regions: Any) -> State:
        r, topics = self.encode(regions)
        r = self.dropout(r)
        scene = masked_mean(r, regions.mask).float()
        return topics, scene, self.attention.key(r), r, regions.mask, *[scene * 0] * 4

    def speak(
        self, words: Tensor, opens: Tensor, sentence: Tensor, state: State
    ) -> tuple[Tensor, Tensor, State]:
        topics, scene, keys, r, mask, hp, cp, hs, cs = state
        each, outputs = (words, ~opens, of_each_word(topics, sentence)), []
        for word, goes_on, topic in zip(*(part.unbind(1) for part in each)):
            # h^p = ParagraphLSTM([h^s; mean R; embed(y)])
            hp, cp = self.paragraph_lstm(torch.cat([hs, scene, word], 1), (hp, cp))
            # h^s = SentenceLSTM([Att([h^p; t_i], R); t_i; h^p]), from zeros in each sentence
            seen, _ = self.attention(torch.cat([hp, topic], 1), keys, r, mask)
            hs, cs = self.sentence_lstm(
                torch.cat([seen, topic, hp], 1), (hs * goes_on, cs * goes_on)
            )
            outputs.append(hs)
        return torch.stack(outputs, 1), self.stop(topics).squeeze(2), (*state[:5], hp, cp, hs, cs)


def coverage(words: list[int], reference: list[int], objects: set[int]) -> float:
    """The share of the reference's objects that these words name."""
    wanted = objects.intersection(reference)
    return len(wanted.intersection(words)) / max(1, len(wanted))


class CAELSTM(Baseline):
    decoder = TopicTopDown
    first: TopicTopDown

    def cross_entropy(
        self, regions: Any, reference: Tensor, *_: Any, **__: Any
    ) -> dict[str, Tensor]:
        terms = super().cross_entropy(regions, reference, 1)
        error = self.first.rebuilding_error(*self.first.encode(self.centred(regions)), regions.mask)
        return terms | {"loss": terms["loss"] + error, "rebuilding": error}

    def self_critical(
        self, regions: Any, reference: Tensor, reward: Any, given: Tensor | None = None
    ) -> dict[str, Tensor]:
        """SCST, with the reward CIDEr + 8 · coverage."""
        objects = self.objects(reward)

        def both(words: list[int], truth: list[int]) -> float:
            return reward(words, truth) + COVERAGE_WEIGHT * coverage(words, truth, objects)

        return super().self_critical(regions, reference, both)

    def objects(self, cider: CiderD) -> set[int]:
        from spacy.lang.en.stop_words import STOP_WORDS

        words = enumerate(self.vocabulary.words)
        found = [n for n, word in words if word.isalpha() and word.lower() not in STOP_WORDS]
        return set(sorted(found, key=lambda n: -cider.images_with[n,])[:OBJECTS])
