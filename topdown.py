"""MSSRD §2.3: the first-stage decoder, and how any stage writes a paragraph word by word.

Both come from the paper's baseline, Melas-Kyriazi et al.'s: the top-down LSTM of Anderson et al.,
with a penalty on repeated trigrams. A "decoder" here is a module with the two methods of `TopDown`:
`start` gives its first state, and `forward` reads words and gives logits and a new state.

Shapes: B images, T words, K regions, D their width, H the decoder's width, V vocabulary.
A paragraph is a row of words, then </s>, then padding. A `Context` is a batch of vectors with a
mask. `Tokens` numbers <s> (`prompt`), </s> (`end`), the full stop, and the `banned`, such as <unk>.

Departures from the baseline:
- Some of the LSTM's cells start out slow to forget, so that a short run learns when to stop.
- `--min-tokens` and `--end-soon` set a paragraph's length. Both papers' presets leave them off.
- `--first-stage-sight` hides most of each region from it, so that toy drafts have errors to mend.
"""

from math import inf

import torch
from torch import Tensor, nn

from config import Paragraphs
from support.tensors import Context, masked_mean, masked_softmax, masked_sum
from support.vocabulary import Tokens

State = tuple[Tensor, ...]  # what a decoder carries from word to word


class TopDown(nn.Module):
    """The first stage: one LSTM decides where to look, and one speaks."""

    def __init__(self, config: Paragraphs, tokens: Tokens, region_width: int) -> None:
        super().__init__()
        width = config.width
        self.sight = region_width = min(config.first_stage_sight or region_width, region_width)

        def activated(layer: nn.Module) -> nn.Module:
            return nn.Sequential(layer, nn.ReLU(), nn.Dropout(config.dropout))

        self.embedding = activated(nn.Embedding(tokens.size, width))
        self.scene = activated(nn.Linear(region_width, width))
        self.regions = activated(nn.Linear(region_width, width))
        self.attention_lstm = nn.LSTMCell(3 * width, width)
        self.key, self.query = nn.Linear(width, width), nn.Linear(width, width, bias=False)
        self.score = nn.Linear(width, 1, bias=False)
        self.language_lstm = nn.LSTMCell(2 * width, width)
        lengthen_memory(self.language_lstm.bias_hh, config.max_tokens)
        self.dropout, self.output = nn.Dropout(config.dropout), nn.Linear(width, tokens.size)

    def start(self, regions: Context) -> State:
        """What stays the same for every word, then each LSTM's h and c."""
        features, mask = regions.features[..., : self.sight], regions.mask  # (B, K, D), (B, K)
        scene = self.scene(masked_mean(features, mask))  # (B, H)
        values, zeros = self.regions(features), torch.zeros_like(scene)
        return scene, self.key(values), values, mask, zeros, zeros, zeros, zeros

    def forward(self, words: Tensor, state: State) -> tuple[Tensor, State]:
        """(B, T) words -> (B, T, V) logits for the word after each."""
        scene, keys, values, mask, h1, c1, h2, c2 = state
        outputs = []
        for word in self.embedding(words).unbind(1):
            h1, c1 = self.attention_lstm(torch.cat([h2, scene, word], 1), (h1, c1))
            # weight_k = softmax over k of  w · tanh(key_k + W h1)
            scores = self.score(torch.tanh(keys + self.query(h1)[:, None])).squeeze(2)  # (B, K)
            seen = masked_sum(values, masked_softmax(scores, mask, 1) * mask)
            h2, c2 = self.language_lstm(torch.cat([seen, h1], 1), (h2, c2))
            outputs.append(h2)
        logits = self.output(self.dropout(torch.stack(outputs, 1))).float()
        return logits, (scene, keys, values, mask, h1, c1, h2, c2)


@torch.no_grad()
def lengthen_memory(bias: Tensor, span: int) -> None:
    """Make a quarter of an LSTM's cells start out slow to forget, for up to `span` words.

    A paragraph must end after the right number of sentences, which takes cells that can count.
    """
    let_in, keep, _, _ = (each[: len(each) // 4] for each in bias.chunk(4))
    keep.uniform_(1, span).log_()
    let_in.copy_(-keep)


@torch.no_grad()
def write_paragraph(
    decoder: nn.Module, state: State, tokens: Tokens, config: Paragraphs, sample: bool = False
) -> Tensor:
    """A paragraph for each image, (B, T): greedily, or for SCST by sampling."""
    words = opening(state[0], tokens)  # (B, 1): <s>
    done = torch.zeros_like(words, dtype=torch.bool)
    for t in range(config.max_tokens):
        last = words[:, -1:]
        logits, state = decoder(last, state)
        scores = allowed(logits, tokens, config, t)[:, 0]  # (B, V)
        if sample:
            word = torch.multinomial((scores / config.scst_temperature).softmax(1), 1)
        else:
            word = penalise_trigrams(scores, words, config.repeat_penalty).argmax(1, keepdim=True)
        if config.end_soon and 0 < config.min_tokens <= t:
            word = word.masked_fill(last == tokens.stop, tokens.end)
        words = torch.cat([words, word.masked_fill(done, tokens.pad)], 1)
        done = done | (word == tokens.end)
        if done.all():
            return words[:, 1:]
    closing = torch.where(done, tokens.pad, tokens.end)  # at the limit, a paragraph is cut off
    return torch.cat([words[:, 1:], closing], 1)


def opening(batch: Tensor, tokens: Tokens) -> Tensor:
    """<s> for each row of the batch: (B, 1)."""
    return torch.full((len(batch), 1), tokens.prompt[0], device=batch.device)


def shifted(paragraph: Tensor, tokens: Tokens) -> Tensor:
    """What a decoder reads to predict `paragraph`: <s>, then all but its last word."""
    return torch.cat([opening(paragraph, tokens), paragraph[:, :-1]], 1)


def allowed(logits: Tensor, tokens: Tokens, config: Paragraphs, start: int = 0) -> Tensor:
    """Bar the banned tokens, and </s> before `min_tokens`. The (B, T, V) begin at word `start`."""
    logits = logits.clone()
    for token in tokens.banned:
        logits[..., token] = -inf
    too_soon = max(0, min(config.min_tokens, config.max_tokens) - start)
    logits[:, :too_soon, tokens.end] = -inf
    return logits


def forced_ends(read: Tensor, tokens: Tokens, config: Paragraphs) -> Tensor:
    """Where `write_paragraph` leaves no choice but </s>, after each word `read`: (B, T)."""
    t = torch.arange(read.shape[1], device=read.device)
    forced = (t == config.max_tokens).expand_as(read)
    if config.end_soon and config.min_tokens:
        forced = forced | (read == tokens.stop) & (t >= config.min_tokens)
    return forced


def penalise_trigrams(scores: Tensor, words: Tensor, penalty: float) -> Tensor:
    """Take `penalty` off a word for each time that it has followed the last two words before."""
    if not penalty or words.shape[-1] < 3:
        return scores
    same = (words[..., :-2] == words[..., -2:-1]) & (words[..., 1:-1] == words[..., -1:])
    return scores.scatter_add(-1, words[..., 2:], -penalty * same.to(scores.dtype))


@torch.no_grad()
def scheduled_sample(decoder: nn.Module, state: State, inputs: Tensor, chance: float) -> Tensor:
    """Swap each input word, by chance, for one drawn from the decoder's own prediction."""
    if not chance:
        return inputs
    inputs, swap = inputs.clone(), torch.rand_like(inputs, dtype=torch.float) < chance
    for t in range(1, inputs.shape[1]):
        logits, state = decoder(inputs[:, t - 1 : t], state)
        drawn = torch.multinomial(logits[:, 0].softmax(1), 1)[:, 0]
        inputs[:, t] = torch.where(swap[:, t], drawn, inputs[:, t])
    return inputs


def habits(paragraphs: list[list[int]]) -> dict[str, Tensor]:
    """For the log: the two things that SCST is known to distort, as means over the paragraphs."""
    trigrams = [list(zip(words, words[1:], words[2:])) for words in paragraphs]
    return {
        "length": torch.tensor([len(words) - 1.0 for words in paragraphs]).mean(),
        "repeated_trigrams": torch.tensor([float(len(t) - len(set(t))) for t in trigrams]).mean(),
    }
