"""MSSRD: a first decoder drafts a paragraph, and a second writes it again, selectively (eq. 1-10).

The re-decoder keeps the draft's words that match the image, and the regions that those words
leave undescribed. It asks only for a draft and regions, so any captioner can stand before it.
The paper's own first decoder, and the loop that writes a paragraph, are in topdown.py.

Shapes: B images, T words, K regions, D their width, M the re-decoder's width, V vocabulary.
Vectors: E holds the draft's words, e_t, and U the projected regions, u_k. E' and V' are what the
module keeps of each.

Departures from the paper, whose equations do not work as printed:
- Regions are projected from D to M first, so that they can be compared with words.
  `--region-scale` then shrinks them, which softens the softmaxes of eq. 5 and 8.
- A cosine can be negative, so a gate clamps it at 0, or with `--gate shift` takes (1 + cosine) / 2.
- Eq. 9 has its two indices put right.
- The sums of eq. 7 and 10 grow with length, so each is layer-normalised before the LSTM.
- It does not say how the stages are trained. Each has its own loss against the reference, reads
  the greedy output of the one before, and all but the first share one re-decoder.
- Its regions come from a Faster R-CNN. A corpus may bring those; otherwise ours are the detected
  objects and a grid over the image (`regions`, in pipeline/features.py).
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from config import ReDecoding
from support.device import in_fp32, without_dropout
from support.tensors import Context, masked_softmax, masked_sum
from support.vocabulary import Tokens
from topdown import (
    State,
    TopDown,
    allowed,
    forced_ends,
    habits,
    lengthen_memory,
    scheduled_sample,
    shifted,
    write_paragraph,
)

Reward = Callable[[list[int], list[int]], float]  # of a paragraph, given its reference


def similarity(words: Context, regions: Context) -> Tensor:
    """MSSRD eq. 4: S(t, k) = e_t · u_k, (B, T, K)."""
    return (words.features @ regions.features.transpose(1, 2)).float()


def gate(context: Tensor, vectors: Tensor, config: ReDecoding) -> Tensor:
    """R of the paper: how well each vector matches its context, from 0 to 1."""
    cosine = F.cosine_similarity(context.float(), vectors.float(), dim=-1, eps=1e-6)
    return cosine.clamp(min=0) if config.gate == "clamp" else (1 + cosine) / 2


def select_words(words: Context, regions: Context, config: ReDecoding) -> tuple[Tensor, Tensor]:
    """Keep the words that the image bears out. Gives E', (B, M), and each word's R, (B, T)."""
    # MSSRD eq. 5: A = softmax of S over the words
    a = masked_softmax(similarity(words, regions), words.mask[:, :, None], 1)
    # MSSRD eq. 6: c_t = Σ_k α(t, k) · u_k, with α = softmax of γA over the regions
    alpha = masked_softmax(config.gamma * a, regions.mask[:, None, :], 2) * regions.mask[:, None, :]
    kept = gate(alpha @ regions.features, words.features, config) * words.mask
    # MSSRD eq. 7: E' = Σ_t R(c_t, e_t) · e_t
    return masked_sum(words.features, kept), kept


def select_regions(
    words: Context, regions: Context, kept: Tensor, config: ReDecoding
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


def concatenate(words: Tensor, regions: Tensor) -> Tensor:
    return torch.cat([words, regions], -1)


# --fusion: from M, each entry makes what joins E' and V'. That can be a module with weights, and
# its output can have any width. These three are the paper's.
FUSIONS: dict[str, Callable[[int], Callable[[Tensor, Tensor], Tensor]]] = {
    "concat": lambda width: concatenate,
    "product": lambda width: torch.mul,
    "add": lambda width: torch.add,
}


class Selection(NamedTuple):
    e: Tensor  # (B, M): E'
    v: Tensor  # (B, M): V'
    words: Tensor  # (B, T): R of eq. 7
    regions: Tensor  # (B, K): 1 - R of eq. 10


def selection(words: Context, regions: Context, config: ReDecoding) -> Selection:
    """The selective module of the paper's Fig. 2: from E and U to E' and V'."""
    if config.gate == "open":  # a control: plain sums
        kept, missed = words.mask.float(), regions.mask.float()
        e, v = masked_sum(words.features, kept), masked_sum(regions.features, missed)
    else:
        e, kept = select_words(words, regions, config)
        v, missed = select_regions(words, regions, kept, config)
    e, v = (F.layer_norm(x, x.shape[-1:]) for x in (e, v))
    return Selection(e, v, kept, missed)


class ReDecoder(nn.Module):
    """The paper's module: a draft and regions in, a new paragraph out."""

    def __init__(self, config: ReDecoding, tokens: Tokens, region_width: int) -> None:
        super().__init__()
        self.config, self.pad, self.end = config, tokens.pad, tokens.end
        width = config.redecoder_width
        self.fuse = FUSIONS[config.fusion](width)
        fused = self.fuse(torch.zeros(2, width), torch.zeros(2, width)).shape[-1]
        self.embedding = nn.Embedding(tokens.size, width)
        nn.init.normal_(self.embedding.weight, std=0.3)  # or the words drown out the selection
        self.gru = nn.GRU(width, width, batch_first=True, bidirectional=True)
        self.project = nn.Linear(region_width, width, bias=False)  # W_v
        self.first_state = nn.Linear(fused, width)
        self.reminder = nn.Linear(fused, width)
        self.lstm = nn.LSTM(width, width, batch_first=True)
        lengthen_memory(self.lstm.get_parameter("bias_hh_l0"), config.max_tokens)
        self.dropout, self.output = nn.Dropout(config.dropout), nn.Linear(width, tokens.size)

    def read(self, draft: Tensor) -> Context:
        """E: the Bi-GRU's two states at each word, averaged."""
        draft = F.pad(draft, (0, 0 if draft.shape[1] else 1), value=self.pad)
        mask = draft != self.pad
        embedded, lengths = self.dropout(self.embedding(draft)), mask.sum(1).clamp(min=1)
        packed = pack_padded_sequence(embedded, lengths.cpu(), True, enforce_sorted=False)
        with in_fp32(embedded):
            states, _ = pad_packed_sequence(self.gru(packed)[0], True, total_length=draft.shape[1])
        return Context(states.unflatten(2, (2, -1)).mean(2), mask)  # (B, T, 2M) -> (B, T, M)

    def encode(self, draft: Tensor, regions: Context) -> tuple[Context, Context]:
        """E and U."""
        if self.config.draft == "blank":  # a control: as many weights, and nothing to read
            draft = draft.new_full((len(draft), 1), self.end)
        words = self.read(draft)
        projected = self.config.region_scale * self.project(self.dropout(regions.features))
        return words, Context(projected, regions.mask)

    def select(self, draft: Tensor, regions: Context) -> Selection:
        return selection(*self.encode(draft, regions), self.config)

    def start(self, draft: Tensor, regions: Context) -> State:
        return self.state_from(self.select(draft, regions))

    def state_from(self, selected: Selection) -> State:
        """The fused vector gives the LSTM a reminder for every step, and its first h."""
        fused = self.config.selection_scale * self.dropout(self.fuse(selected.e, selected.v))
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
        with in_fp32(inputs):
            outputs, (hidden, cell) = self.lstm(inputs, (hidden, cell))
        return outputs, (reminder, hidden, cell)


class MSSRD(nn.Module):
    """All the stages. A paragraph is a row of words, then </s>, then padding.

    With no `first_stage`, another captioner's paragraphs are `given` as stage 0.
    """

    def __init__(
        self,
        config: ReDecoding,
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
                decoder, state = self.begin(regions, paragraphs)
                paragraphs.append(write_paragraph(decoder, state, self.tokens, self.config))
        return paragraphs

    def cross_entropy(
        self,
        regions: Context,
        reference: Tensor,
        count: int,
        chance: float = 0,
        given: Tensor | None = None,
    ) -> dict[str, Tensor]:
        """MSSRD eq. 1, for each of the first `count` stages: -log p(reference), a mean by word.

        `chance` is that of scheduled sampling. A stage 0 that is `given` has no loss.
        """
        unread, losses = self.config.draft == "blank", {}  # then none need be written
        drafts = [reference[:, :0]] * count if unread else self.write(regions, count - 1, given)
        for stage in range(given is not None, count):
            decoder, state = self.begin(regions, drafts[:stage])
            inputs = scheduled_sample(decoder, state, shifted(reference, self.tokens), chance)
            logits = decoder(inputs, state)[0].flatten(0, 1)
            loss = F.cross_entropy(logits, reference.flatten(), ignore_index=self.tokens.pad)
            losses[f"stage{stage}"] = loss
        return {"loss": torch.stack(list(losses.values())).sum(), **losses}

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
            sample = write_paragraph(decoder, state, self.tokens, self.config, sample=True)
            read = shifted(sample, self.tokens)
            logits, _ = decoder(read, state)
        forced = forced_ends(read, self.tokens, self.config)[..., None]
        logits = torch.where(forced, logits.detach(), logits)  # those were not the model's choice
        return sample, allowed(logits / self.config.scst_temperature, self.tokens, self.config)

    def unpadded(self, paragraphs: Tensor) -> list[list[int]]:
        """The words with their end token, which the reward must see."""
        return [[word for word in row if word != self.tokens.pad] for row in paragraphs.tolist()]


def policy_loss(logits: Tensor, sample: Tensor, advantage: Tensor, tokens: Tokens) -> Tensor:
    """MSSRD eq. 3: -(r(sample) - r(greedy)) · log p(sample), a mean by word."""
    words = logits.flatten(0, 1), sample.flatten()
    surprise = F.cross_entropy(*words, ignore_index=tokens.pad, reduction="none")  # -log p, by word
    return (advantage[:, None] * surprise.view_as(sample)).sum() / (sample != tokens.pad).sum()
