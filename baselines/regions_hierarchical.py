"""Regions-Hierarchical (Krause, Johnson, Krishna and Fei-Fei, 2017): plan, then write.

One LSTM steps once for each sentence, and gives it a topic and a stop flag. Another starts afresh
from each topic, and writes that sentence's words. The other paragraph systems build on this file.

Our reading:
- The pooled regions and the topics are layer-normalised, or they would saturate the LSTMs.
- The topic is the word LSTM's first state, as in a third party's code, not its first input.
- The stop flag is the chance of `</s>` after a sentence, so its loss has weight 1, not 5.
- Sentences past the sixth share the sixth's topic and flag.
"""

from math import inf
from typing import Any

import torch
from torch import Tensor, nn

from baselines.common import masked_max, mlp, normalised
from config import Config
from support.vocabulary import Tokens
from topdown import State

SENTENCES = 6


class BySentence(nn.Module):
    """Lets a decoder that writes sentence by sentence read a paragraph as one row of words.

    A state begins with how many sentences have ended, (B,). The rest is for the subclass.
    """

    def __init__(self, config: Config, tokens: Tokens) -> None:
        super().__init__()
        self.tokens, self.dropout = tokens, nn.Dropout(config.dropout)
        self.embedding = nn.Embedding(tokens.size, config.width)
        self.output = nn.Linear(config.width, tokens.size)
        closers = torch.tensor(tokens.closers, dtype=torch.long)
        self.closes = nn.Buffer(torch.isin(torch.arange(tokens.size), closers), persistent=False)

    def start(self, regions: Any) -> State:
        return regions.mask.new_zeros(len(regions.mask), dtype=torch.long), *self.plan(regions)

    def forward(self, words: Tensor, state: State) -> tuple[Tensor, State]:
        """(B, T) words -> (B, T, V) logits for the word after each."""
        outputs, stops, state = self.recur(words, state)
        return self.logits(words, outputs, stops), state

    def recur(self, words: Tensor, state: State) -> tuple[Tensor, Tensor, State]:
        """A sentence's last mark is read as the next one's <s>."""
        closes, start = self.closes[words], self.tokens.prompt[0]
        ended = state[0][:, None] + closes.cumsum(1)  # (B, T)
        words = words.masked_fill(closes, start)
        embedded, opens = self.dropout(self.embedding(words)), (words == start)[..., None]
        outputs, stops, own = self.speak(embedded, opens, ended.clamp(max=SENTENCES - 1), state[1:])
        return outputs, stops.gather(1, (ended - 1).clamp(0, SENTENCES - 1)), (ended[:, -1], *own)

    def logits(self, words: Tensor, outputs: Tensor, stops: Tensor) -> Tensor:
        """After sentence i, </s> gets the probability σ(stop_i), and the words share the rest."""
        logits, end = self.output(self.dropout(outputs)).float(), self.tokens.end
        is_end = torch.arange(logits.shape[2], device=logits.device) == end
        flag = stops + logits.masked_fill(is_end, -inf).logsumexp(2)
        return torch.where(self.closes[words][..., None] & is_end, flag[..., None], logits)

    def plan(self, regions: Any) -> State:
        """All that is worked out before the first word."""
        raise NotImplementedError

    def speak(
        self, words: Tensor, opens: Tensor, sentence: Tensor, state: State
    ) -> tuple[Tensor, Tensor, State]:
        """Gives the word states, (B, T, H), the stop logits, (B, S), and the new state.

        words     (B, T, H), embedded
        opens     (B, T, 1), True where a sentence begins
        sentence  (B, T), the number of the sentence that is being written
        """
        raise NotImplementedError


def of_each_word(by_sentence: Tensor, sentence: Tensor) -> Tensor:
    """(B, S, H), (B, T) -> (B, T, H)."""
    return by_sentence.take_along_dim(sentence[..., None], 1)


class RegionsHierarchical(BySentence):
    """A subclass can widen what the sentence LSTM is `told`, and what the word LSTM is `shown`."""

    def __init__(
        self, config: Config, tokens: Tokens, region_width: int, told: int = 0, shown: int = 0
    ) -> None:
        super().__init__(config, tokens)
        width = config.width
        self.pool = nn.Linear(region_width, 2 * width)
        self.sentence_lstm = nn.LSTMCell(2 * width + told, width)
        self.stop, self.topic = nn.Linear(width, 1), mlp(width, 2 * width, 2 * width)
        inputs = [width + shown] + [width] * (config.layers - 1)
        self.word_lstms = nn.ModuleList(nn.LSTMCell(each, width) for each in inputs)

    def scene(self, regions: Any) -> Tensor:
        """v = max_k W r_k, (B, 2H)."""
        return normalised(masked_max(self.pool(regions.features), regions.mask))

    def plan(self, regions: Any, *given: Tensor) -> State:
        """What a subclass has `given` is handed to its `tell`, `show` and `restart`."""
        scene, plans = self.dropout(self.scene(regions)), []
        h = c = scene.new_zeros(len(scene), self.sentence_lstm.hidden_size)
        for _ in range(SENTENCES):
            # h_i = SentenceLSTM(v, h_(i-1))
            h, c = self.sentence_lstm(self.tell(scene, h, *given), (h, c))
            plans.append(h)
        h = torch.stack(plans, 1)  # (B, S, H)
        memory = h.new_zeros(len(h), 2 * len(self.word_lstms), h.shape[2])  # each layer's h and c
        # t_i = LN(W ReLU(W h_i)),  stop_i = W h_i
        return memory.float(), h, normalised(self.topic(h)), self.stop(h).squeeze(2), *given

    def speak(
        self, words: Tensor, opens: Tensor, sentence: Tensor, state: State
    ) -> tuple[Tensor, Tensor, State]:
        memory, _, topics, stops, *given = state
        lstms, kept, outputs = self.word_lstms, list(memory.unbind(1)), []
        each = words, opens, of_each_word(topics, sentence)
        for word, fresh, topic in zip(*(part.unbind(1) for part in each)):
            # p_ij = softmax(W WordLSTM(t_i, <s>, y_i1 ... y_i(j-1)))
            first = self.restart(topic, kept[-2], *given).chunk(2, 1) * len(lstms)
            kept = [torch.where(fresh, new, old) for new, old in zip(first, kept)]
            x = self.show(word, kept[-2], *given)
            for i, lstm in zip(range(0, len(kept), 2), lstms):
                x, _ = kept[i : i + 2] = lstm(x, (kept[i], kept[i + 1]))
            outputs.append(x)
        return torch.stack(outputs, 1), stops, (torch.stack(kept, 1).float(), *state[1:])

    def tell(self, scene: Tensor, h: Tensor, *given: Tensor) -> Tensor:
        """The sentence LSTM's input."""
        return scene

    def show(self, word: Tensor, h: Tensor, *given: Tensor) -> Tensor:
        """The word LSTM's input."""
        return word

    def restart(self, topic: Tensor, h: Tensor, *given: Tensor) -> Tensor:
        """The word LSTM's [h; c] as a sentence begins, where it ended the one before with `h`."""
        return topic
