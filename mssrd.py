"""MSSRD: a first decoder drafts a paragraph, and a second writes it again, selectively (eq. 1-10).

The re-decoder keeps the draft's words that match the image, and the regions that those words
leave undescribed. It asks only for a draft and regions, so any captioner can stand before it.

Shapes: B images, T words, K regions, D their width, M the re-decoder's width, V vocabulary.

Departures from the paper, whose equations do not work as printed:
- Regions are projected from D to M first, so that they can be compared with words.
- A cosine can be negative, so the gates clamp it at 0. Eq. 9 has its two indices put right.
- The sums of eq. 7 and 10 grow with length, so each is layer-normalised before the LSTM.
- It does not say how the stages are trained. Each has its own loss against the reference, reads
  the greedy output of the one before, and all but the first share one re-decoder.
"""

from collections.abc import Callable
from math import inf
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from beam import penalise_trigrams
from encoders import Context
from support.device import without_dropout
from support.graphs import compiled_for, until_done
from support.presets import Config
from support.products import Linear
from support.recurrence import both_directions, lengthen_memory, one_direction, tanh, unrolled
from support.sampling import draw, habits, true_rows
from support.vocabulary import Tokens

SELECTION_SCALE = Config.selection_scale  # the same at every step, it can saturate the LSTM

State = tuple[Tensor, ...]  # what a decoder carries from word to word
Reward = Callable[[list[int], list[int]], float]  # of a paragraph, given its reference


class TopDown(nn.Module):
    """The first stage, and the paper's baseline: one LSTM decides where to look, one speaks."""

    def __init__(self, config: Config, tokens: Tokens, region_width: int) -> None:
        super().__init__()
        width = config.width

        def activated(layer: nn.Module) -> nn.Module:
            return nn.Sequential(layer, nn.ReLU(), nn.Dropout(config.dropout))

        self.embedding = activated(nn.Embedding(tokens.size, width))
        self.scene = activated(Linear(region_width, width))
        self.regions = activated(Linear(region_width, width))
        self.attention_lstm = nn.LSTMCell(3 * width, width)
        self.key, self.query = Linear(width, width), Linear(width, width, bias=False)
        self.score = Linear(width, 1, bias=False)
        self.language_lstm = nn.LSTMCell(2 * width, width)
        lengthen_memory(self.language_lstm.bias_hh, config.max_tokens)
        self.dropout, self.output = nn.Dropout(config.dropout), Linear(width, tokens.size)

    def start(self, regions: Context) -> State:
        features, mask = regions
        scene = self.scene(masked_sum(features, mask) / mask.sum(1, keepdim=True).clamp(min=1))
        values, zeros = self.regions(features), torch.zeros_like(scene)
        return scene, self.key(values), values, mask, zeros, zeros, zeros, zeros

    def forward(self, words: Tensor, state: State) -> tuple[Tensor, State]:
        """(B, T) words -> (B, T, V) logits for the word after each."""
        scene, keys, values, mask, h1, c1, h2, c2 = state
        attention_lstm, language_lstm = unrolled(self.attention_lstm), unrolled(self.language_lstm)
        outputs = []
        for word in self.embedding(words).unbind(1):
            h1, c1 = attention_lstm(torch.cat([h2, scene, word], 1), (h1, c1))
            # weight_k = softmax over k of  w · tanh(key_k + W h1)
            scores = self.score(tanh(keys + self.query(h1)[:, None])).squeeze(2)  # (B, K)
            seen = masked_sum(values, masked_softmax(scores, mask, 1) * mask)
            h2, c2 = language_lstm(torch.cat([seen, h1], 1), (h2, c2))
            outputs.append(h2)
        logits = self.output(self.dropout(torch.stack(outputs, 1))).float()
        return logits, (scene, keys, values, mask, h1, c1, h2, c2)


def masked_softmax(scores: Tensor, mask: Tensor, dim: int) -> Tensor:
    """Padding gets no weight. The least number, unlike -inf, gives no NaN if all is padding."""
    return scores.masked_fill(~mask, torch.finfo(scores.dtype).min).softmax(dim)


def masked_sum(vectors: Tensor, weights: Tensor) -> Tensor:
    """Σ_i weight_i · vector_i, where padding has weight 0: (B, I, M), (B, I) -> (B, M)."""
    return (weights.to(vectors.dtype)[:, None] @ vectors).squeeze(1)


def gate(context: Tensor, vectors: Tensor, config: Config) -> Tensor:
    """R of the paper: how well each vector matches its context, from 0 to 1."""
    cosine = F.cosine_similarity(context.float(), vectors.float(), dim=-1, eps=1e-6)
    return cosine.clamp(min=0) if config.gate == "clamp" else (1 + cosine) / 2


def similarity(words: Context, regions: Context) -> Tensor:
    """MSSRD eq. 4: S(t, k) = e_t · u_k, (B, T, K)."""
    return (words.features @ regions.features.transpose(1, 2)).float()


def select_words(words: Context, regions: Context, config: Config) -> tuple[Tensor, Tensor]:
    """Keep the words that the image bears out. Gives E', (B, M), and each word's R, (B, T)."""
    # MSSRD eq. 5: A = softmax of S over the words
    a = masked_softmax(similarity(words, regions), words.mask[:, :, None], 1)
    # MSSRD eq. 6: c_t = Σ_k α(t, k) · u_k, with α = softmax of γA over the regions
    alpha = masked_softmax(config.gamma * a, regions.mask[:, None, :], 2) * regions.mask[:, None, :]
    kept = gate(alpha @ regions.features, words.features, config) * words.mask
    # MSSRD eq. 7: E' = Σ_t R(c_t, e_t) · e_t
    return masked_sum(words.features, kept), kept


def select_regions(
    words: Context, regions: Context, kept: Tensor, config: Config
) -> tuple[Tensor, Tensor]:
    """Keep the regions that the kept words miss. Gives V', (B, M), and each 1 - R, (B, K)."""
    # MSSRD eq. 8: A' = softmax of S over the regions
    a = masked_softmax(similarity(words, regions), regions.mask[:, None, :], 2)
    # MSSRD eq. 9: c'_k = Σ_t β(t, k) · R_t · e_t, with β = softmax of γA' over the words
    beta = masked_softmax(config.gamma * a, words.mask[:, :, None], 1)
    context = beta.transpose(1, 2) @ (kept[..., None] * words.features)  # (B, K, M)
    missed = (1 - gate(context, regions.features, config)) * regions.mask
    # MSSRD eq. 10: V' = Σ_k (1 - R(c'_k, u_k)) · u_k
    return masked_sum(regions.features, missed), missed


def fuse(words: Tensor, regions: Tensor, fusion: str) -> Tensor:
    """The paper's three ways to join E' and V'."""
    if fusion == "concat":
        return torch.cat([words, regions], -1)
    return words * regions if fusion == "product" else words + regions


class Selection(NamedTuple):
    fused: Tensor  # (B, M), or (B, 2M) when concatenated
    words: Tensor  # (B, T): R of eq. 7
    regions: Tensor  # (B, K): 1 - R of eq. 10


def selection(words: Context, regions: Context, config: Config) -> Selection:
    if config.gate == "open":  # a control: plain sums
        kept, missed = words.mask.float(), regions.mask.float()
        e, v = masked_sum(words.features, kept), masked_sum(regions.features, missed)
    else:
        e, kept = select_words(words, regions, config)
        v, missed = select_regions(words, regions, kept, config)
    e, v = (F.layer_norm(x, x.shape[-1:]) for x in (e, v))
    return Selection(fuse(e, v, config.fusion), kept, missed)


class ReDecoder(nn.Module):
    """The paper's module: a draft and regions in, a new paragraph out."""

    def __init__(self, config: Config, tokens: Tokens, region_width: int) -> None:
        super().__init__()
        self.config, self.pad, self.end = config, tokens.pad, tokens.end
        width = config.redecoder_width
        fused = 2 * width if config.fusion == "concat" else width
        self.embedding = nn.Embedding(tokens.size, width)
        nn.init.normal_(self.embedding.weight, std=0.3)  # or the words drown out the selection
        self.gru = nn.GRU(width, width, batch_first=True, bidirectional=True)
        self.project = Linear(region_width, width, bias=False)  # W_v
        self.first_state = Linear(fused, width)
        self.reminder = Linear(fused, width)
        self.lstm = nn.LSTM(width, width, batch_first=True)
        lengthen_memory(self.lstm.get_parameter("bias_hh_l0"), config.max_tokens)
        self.dropout, self.output = nn.Dropout(config.dropout), Linear(width, tokens.size)

    def read(self, draft: Tensor) -> Context:
        """E: the Bi-GRU's two states at each word, averaged."""
        draft = F.pad(draft, (0, 0 if draft.shape[1] else 1), value=self.pad)
        mask = draft != self.pad
        embedded, lengths = self.dropout(self.embedding(draft)), mask.sum(1).clamp(min=1)
        return Context(both_directions(self.gru, embedded, lengths).mean(2), mask)

    def encode(self, draft: Tensor, regions: Context) -> tuple[Context, Context]:
        """E and U."""
        if self.config.draft == "blank":  # a control: as many weights, and nothing to read
            draft = draft.new_full((len(draft), 1), self.end)
        return self.read(draft), Context(self.project(self.dropout(regions.features)), regions.mask)

    def select(self, draft: Tensor, regions: Context) -> Selection:
        return selection(*self.encode(draft, regions), self.config)

    def start(self, draft: Tensor, regions: Context) -> State:
        return self.state_from(self.select(draft, regions))

    def state_from(self, selected: Selection) -> State:
        fused = self.config.selection_scale * self.dropout(selected.fused)
        hidden = self.first_state(fused).tanh()[None].float()
        return self.reminder(fused), hidden, torch.zeros_like(hidden)

    def forward(self, words: Tensor, state: State) -> tuple[Tensor, State]:
        """(B, T) words -> (B, T, V) logits."""
        outputs, state = self.recur(words, state)
        return self.output(self.dropout(outputs)).float(), state

    def recur(self, words: Tensor, state: State) -> tuple[Tensor, State]:
        """The LSTM. Each step reads the selection, or it would fade."""
        reminder, hidden, cell = state
        inputs = self.dropout(self.embedding(words)) + reminder[:, None]
        outputs, (hidden, cell) = one_direction(self.lstm, inputs, (hidden, cell))
        return outputs, (reminder, hidden, cell)


class Writing(NamedTuple):
    """Paragraphs, between two words."""

    words: Tensor  # (B, T): padding, then <s> and the words so far, so that T never changes
    length: Tensor  # how many words so far
    done: Tensor  # (B, 1)
    state: State


class MSSRD(nn.Module):
    """All the stages. A paragraph is a row of words, then </s>, then padding.

    With no `first_stage`, another captioner's paragraphs are `given` as stage 0.
    """

    def __init__(
        self,
        config: Config,
        tokens: Tokens,
        region_width: int,
        first_stage: Callable | None = TopDown,
        redecoder: Callable = ReDecoder,
    ) -> None:
        super().__init__()
        self.config, self.tokens = config, tokens
        if first_stage:
            self.first = first_stage(config, tokens, region_width)
        if config.stages:
            self.again = redecoder(config, tokens, region_width)
        self.centre = nn.Buffer(torch.zeros(region_width))
        self.spread = nn.Buffer(torch.ones(()))
        self.banned = nn.Buffer(torch.tensor(tokens.banned, dtype=torch.long), persistent=False)

    @torch.no_grad()
    def calibrate(self, regions: Tensor, words: Tensor) -> None:
        """Before training, take in a sample of the regions, (·, D), and of the words.

        An LSTM that must itself learn the words' frequencies, or the regions' mean, saturates.
        """
        self.centre.copy_(regions.mean(0))
        self.spread.copy_((regions - self.centre).square().mean().sqrt().clamp(min=1e-3))
        counts = words.bincount(minlength=self.tokens.size) + 1
        for decoder in self.children():
            decoder.get_parameter("output.bias").copy_((counts / counts.sum()).log())

    def centred(self, regions: Context) -> Context:
        """What the decoders read. A named tuple with more fields, such as boxes, keeps them."""
        return regions._replace(features=(regions.features - self.centre) / self.spread)

    def begin(self, regions: Context, earlier: list[Tensor]) -> tuple[nn.Module, State]:
        """The decoder and first state of the stage that follows the `earlier` paragraphs."""
        regions = self.centred(regions)
        if not earlier:
            return self.first, self.first.start(regions)
        return self.again, self.again.start(earlier[-1], regions)

    @torch.no_grad()
    def write(self, regions: Context, count: int, given: Tensor | None = None) -> list[Tensor]:
        """The greedy paragraphs of the first `count` stages. No reference comes near them."""
        paragraphs = [] if given is None else [given]
        with without_dropout(self):
            for _ in range(len(paragraphs), count):
                paragraphs.append(self.decode(*self.begin(regions, paragraphs), sample=False))
        return paragraphs

    @torch.no_grad()
    def decode(self, decoder: nn.Module, state: State, sample: bool) -> Tensor:
        """Word by word: by sampling, or greedily with the trigram penalty."""
        limit, pad, end = self.config.max_tokens, self.tokens.pad, self.tokens.end
        words = F.pad(self.prompt(state[0]), (limit - 1, 0), value=pad)
        empty = Writing(words, words.new_zeros(()), words[:, -1:] == end, state)
        written, ended = until_done(self.next_word, empty, limit, decoder, sample)
        if not ended:  # a paragraph is closed at the limit
            written.append(torch.where((written[-1] == end) | (written[-1] == pad), pad, end))
        return torch.cat(written, 1)

    def next_word(self, old: Writing, decoder: nn.Module, sample: bool) -> tuple[Writing, Tensor]:
        """One step of `decode`: the paragraphs with a word more, and that word, (B, 1)."""
        config, tokens, last = self.config, self.tokens, old.words[:, -1:]
        logits, state = decoder(last, old.state)
        scores = self.allowed(logits, old.length)[:, 0]  # (B, V)
        if sample:
            word = draw(scores / config.scst_temperature)
        else:
            word = penalise_trigrams(scores, old.words, config.repeat_penalty).argmax(1, True)
        if config.end_soon and config.min_tokens:
            enough = (old.length >= config.min_tokens) & (last == tokens.stop)
            word = word.masked_fill(enough, tokens.end)
        word = word.masked_fill(old.done, tokens.pad)
        words, done = torch.cat([old.words[:, 1:], word], 1), old.done | (word == tokens.end)
        return Writing(words, old.length + 1, done, state), word

    def prompt(self, batch: Tensor) -> Tensor:
        return torch.full((len(batch), 1), self.tokens.prompt[0], device=batch.device)

    def inputs(self, paragraph: Tensor) -> Tensor:
        """What a decoder reads to predict `paragraph`: <s>, then all but its last word."""
        return torch.cat([self.prompt(paragraph), paragraph[:, :-1]], 1)

    def allowed(self, logits: Tensor, start: Tensor | int = 0) -> Tensor:
        """Bar the banned tokens, and </s> before `min_tokens`. The logits begin at word `start`."""
        logits = logits.index_fill(-1, self.banned, -inf)
        length = start + torch.arange(logits.shape[-2], device=logits.device)
        too_soon = length < min(self.config.min_tokens, self.config.max_tokens)
        logits[..., self.tokens.end].masked_fill_(too_soon, -inf)
        return logits

    def cross_entropy(
        self,
        regions: Context,
        reference: Tensor,
        count: int,
        chance: float = 0,
        given: Tensor | None = None,
    ) -> dict[str, Tensor]:
        """MSSRD eq. 1, for each of the first `count` stages: -log p(reference), a mean by word."""
        unread, losses = self.config.draft == "blank", {}  # then none need be written
        drafts = [reference[:, :0]] * count if unread else self.write(regions, count - 1, given)
        for stage in range(given is not None, count):
            decoder, state = self.begin(regions, drafts[:stage])
            inputs = self.scheduled_sample(decoder, state, self.inputs(reference), chance)
            logits = decoder(inputs, state)[0].flatten(0, 1)
            loss = F.cross_entropy(logits, reference.flatten(), ignore_index=self.tokens.pad)
            losses[f"stage{stage}"] = loss
        return {"loss": torch.stack(list(losses.values())).sum(), **losses}

    @torch.no_grad()
    def scheduled_sample(
        self, decoder: nn.Module, state: State, inputs: Tensor, chance: float
    ) -> Tensor:
        """Swap each input word, by chance, for one drawn from the decoder's own prediction."""
        if not chance:
            return inputs
        inputs, swap = inputs.clone(), torch.rand_like(inputs, dtype=torch.float) < chance
        read, swapped = compiled_for(decoder, decoder), true_rows(swap)
        for t in range(1, inputs.shape[1]):
            logits, state = read(inputs[:, t - 1 : t], state)
            inputs[swapped[t], t] = draw(logits[swapped[t], 0])[:, 0]
        return inputs

    def self_critical(
        self, regions: Context, reference: Tensor, reward: Reward, given: Tensor | None = None
    ) -> dict[str, Tensor]:
        """SCST for every stage. The log describes the last."""
        greedy, losses = self.write(regions, self.config.stages + 1, given), {}

        def rewards(paragraphs: Tensor) -> Tensor:
            values = map(reward, self.unpadded(paragraphs), self.unpadded(reference))
            return torch.tensor(list(values), device=reference.device)

        for stage in range(given is not None, len(greedy)):
            # MSSRD eq. 2: the expected reward, estimated from one sample
            sample, logits = self.explore(regions, greedy[:stage])
            sampled, baseline = rewards(sample), rewards(greedy[stage])
            losses[f"stage{stage}"] = policy_loss(logits, sample, sampled - baseline, self.tokens)
        return {
            "loss": torch.stack(list(losses.values())).sum(),
            **losses,
            "sample_reward": sampled.mean(),
            "greedy_reward": baseline.mean(),
            "advantage": (sampled - baseline).mean(),
            **habits(self.unpadded(greedy[-1])),
        }

    def explore(self, regions: Context, earlier: list[Tensor]) -> tuple[Tensor, Tensor]:
        """A sampled paragraph, (B, T), and the logits that it was drawn from, with a gradient."""
        with without_dropout(self):  # so that a sample is scored by the very model that drew it
            decoder, state = self.begin(regions, earlier)
            sample = self.decode(decoder, state, sample=True)
            logits, _ = decoder(self.inputs(sample), state)
        return sample, self.allowed(logits / self.config.scst_temperature)

    def unpadded(self, paragraphs: Tensor) -> list[list[int]]:
        """The words with their end token, which the reward must see."""
        return [[word for word in row if word != self.tokens.pad] for row in paragraphs.tolist()]


def policy_loss(logits: Tensor, sample: Tensor, advantage: Tensor, tokens: Tokens) -> Tensor:
    """MSSRD eq. 3: -(r(sample) - r(greedy)) · log p(sample), a mean by word."""
    words = logits.flatten(0, 1), sample.flatten()
    surprise = F.cross_entropy(*words, ignore_index=tokens.pad, reduction="none")  # -log p, by word
    return (advantage[:, None] * surprise.view_as(sample)).sum() / (sample != tokens.pad).sum()
