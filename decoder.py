"""The caption Transformer of ConCaps §3.1, eq. 2-6.

Shapes: B images, N captions of each (a true one and its fake, or the beams), T tokens, D width,
H heads, S items in a context, K taps of a convolution, V vocabulary.
`Tokens` numbers the `prompt` that opens a caption, its `end`, and the `banned`, such as <unk>.

Departures from the paper:
- It prints one layer, with no norms or feed-forward block; ours are those of Transform and Tell.
- The four contexts differ in width, so each has its own attention, and the outputs are joined.
- Eq. 5 needs a projection onto the vocabulary. It is the embedding table, used again.
- Positions are learned and the embeddings normalised, as in BART, so that its weights fit.
- Self-attention's values and output start 3 times as large as PyTorch's; `SelfAttention` says why.
"""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from config import Transformer
from support.tensors import Context
from support.vocabulary import Tokens

KERNELS = (3, 7, 15, 31)  # taps in the first, second, third and any later layer


class Keys(NamedTuple):
    """A context as one attention sees it. It is projected once, and serves all N captions."""

    keys: Tensor  # (B, H, S, D/H)
    values: Tensor  # (B, H, S, D/H)
    mask: Tensor  # True where a query may look; broadcasts to (B, H, queries, S)


Memory = list[dict[str, Keys]]  # for each layer, the four contexts by name
Past = list[Tensor]  # for each layer, what its mixer keeps of the tokens so far: (B, N, t, ·)


class Attention(nn.Module):
    """Multi-head attention: softmax(q·k / √d) · v."""

    def __init__(self, config: Transformer, source_width: int) -> None:
        super().__init__()
        self.heads, self.dropout = config.heads, config.dropout
        self.query = nn.Linear(config.width, config.width)
        self.key_value = nn.Linear(source_width, 2 * config.width)
        self.output = nn.Linear(config.width, config.width)

    def split_heads(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (self.heads, -1)).transpose(1, 2)  # (B, S, D) -> (B, H, S, D/H)

    def attend(self, x: Tensor, source: Keys) -> Tensor:
        """(B, queries, D) -> the same shape."""
        queries, dropout = self.split_heads(self.query(x)), self.dropout if self.training else 0.0
        heads = F.scaled_dot_product_attention(queries, *source, dropout)
        return self.output(heads.transpose(1, 2).flatten(2))


class SelfAttention(Attention):
    def __init__(self, config: Transformer, source_width: int) -> None:
        super().__init__(config, source_width)
        # Attention starts as a mean over the caption. At PyTorch's scale that mean is faint, so the
        # state at </s> hardly depends on a name, and the small coherence losses are slow to begin.
        for weight in (self.key_value.weight[config.width :], self.output.weight):
            weight.data *= 3

    def forward(self, x: Tensor, past: Tensor | None) -> tuple[Tensor, Tensor]:
        """ConCaps eq. 3 as printed: each token attends to itself and to those before it."""
        seen = self.key_value(x)  # (B, N, T, 2D)
        if past is not None:
            seen = torch.cat([past, seen], 2)
        new, total = x.shape[2], seen.shape[2]
        causal = torch.ones(new, total, dtype=torch.bool, device=x.device).tril(total - new)
        keys, values = map(self.split_heads, seen.flatten(0, 1).chunk(2, -1))
        y = self.attend(x.flatten(0, 1), Keys(keys, values, causal))
        return y.view_as(x), seen


class DynamicConvolution(nn.Module):
    """What the authors ran in place of self-attention."""

    def __init__(self, config: Transformer, taps: int) -> None:
        super().__init__()
        self.heads, self.taps, self.reach = config.heads, taps, taps - 1
        self.input = nn.Linear(config.width, 2 * config.width)
        self.kernel = nn.Linear(config.width, config.heads * taps, bias=False)
        self.output = nn.Linear(config.width, config.width)
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, x: Tensor, past: Tensor | None) -> tuple[Tensor, Tensor]:
        """ConCaps eq. 3, by convolution: each token chooses weights for the last K tokens."""
        x = F.glu(self.input(x))  # (B, N, T, D)
        seen = F.pad(x, (0, 0, self.reach, 0)) if past is None else torch.cat([past, x], 2)
        kernel = self.kernel(x).unflatten(-1, (self.heads, self.taps)).softmax(-1)
        kernel = self.dropout(kernel).transpose(2, 3)  # (B, N, H, T, K)
        # y_t = Σ_k kernel(t, k) · x_(t-K+1+k), as one product with a banded matrix
        y = banded(kernel) @ seen.unflatten(-1, (self.heads, -1)).transpose(2, 3)
        return self.output(y.transpose(2, 3).flatten(3)), seen[:, :, -self.reach :]


def banded(rows: Tensor) -> Tensor:
    """Move row t to the right by t places, with zeros around: (..., T, K) -> (..., T, T+K-1)."""
    length, taps = rows.shape[-2:]
    columns = torch.arange(length + taps - 1, device=rows.device).unfold(0, taps, 1)  # t + k
    zeros = rows.new_zeros(*rows.shape[:-1], length + taps - 1)
    return zeros.scatter(-1, columns.expand_as(rows), rows)


class CrossAttention(Attention):
    """Attention to one of the four contexts."""

    def project(self, context: Context) -> Keys:
        keys, values = map(self.split_heads, self.key_value(context.features).chunk(2, -1))
        return Keys(keys.contiguous(), values.contiguous(), context.mask[:, None, None])

    def forward(self, x: Tensor, source: Keys) -> Tensor:
        # All N · T tokens of an image are queries to one copy of its keys.
        return self.attend(x.flatten(1, 2), source).view_as(x)


class Residual(nn.Module):
    """norm(x + dropout(update)), which follows every block."""

    def __init__(self, config: Transformer) -> None:
        super().__init__()
        self.norm, self.dropout = nn.LayerNorm(config.width), nn.Dropout(config.dropout)

    def forward(self, x: Tensor, update: Tensor) -> Tensor:
        return self.norm(x + self.dropout(update))


class Layer(nn.Module):
    """Look back at the caption, look at the four contexts, then feed forward."""

    def __init__(self, config: Transformer, widths: dict[str, int], taps: int) -> None:
        super().__init__()
        self.mixer = (
            DynamicConvolution(config, taps)
            if config.mixer == "convolution"
            else SelfAttention(config, config.width)
        )
        self.cross = nn.ModuleDict({name: CrossAttention(config, widths[name]) for name in widths})
        self.join = nn.Linear(len(widths) * config.width, config.width)
        self.feed_forward = nn.Sequential(
            nn.Linear(config.width, config.feed_forward),
            nn.GELU() if config.activation == "gelu" else nn.ReLU(),
            nn.Linear(config.feed_forward, config.width),
        )
        blocks = ("mixer", *widths, "feed_forward")
        self.after = nn.ModuleDict({block: Residual(config) for block in blocks})

    def forward(
        self, x: Tensor, contexts: dict[str, Keys], past: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        # ConCaps eq. 3: mix each token with those before it
        mixed, past = self.mixer(x, past)
        x = self.after["mixer"](x, mixed)
        # ConCaps eq. 4: attend to the text, the image, the faces and the objects, and join the four
        views = []
        for name, attention in self.cross.items():
            views.append(self.after[name](x, attention(x, contexts[name])))
        x = self.join(torch.cat(views, -1))  # (B, N, T, 4D) -> (B, N, T, D)
        return self.after["feed_forward"](x, self.feed_forward(x)), past


class Decoder(nn.Module):
    """Reads captions, whole or a token at a time, and gives a state for each token."""

    def __init__(self, config: Transformer, tokens: Tokens, widths: dict[str, int]) -> None:
        super().__init__()
        self.tokens, self.max_tokens = tokens, config.max_tokens
        self.embedding = nn.Embedding(tokens.size, config.width)
        longest = len(tokens.prompt) + config.max_tokens + 1
        self.positions = nn.Embedding(longest, config.width)
        for table in (self.embedding, self.positions):
            nn.init.normal_(table.weight, std=config.width**-0.5)  # logits start near unit size
        self.norm, self.dropout = nn.LayerNorm(config.width), nn.Dropout(config.dropout)
        taps = [KERNELS[min(i, len(KERNELS) - 1)] for i in range(config.layers)]
        self.layers = nn.ModuleList(Layer(config, widths, each) for each in taps)
        self.banned = nn.Buffer(torch.tensor(tokens.banned, dtype=torch.long), persistent=False)

    def remember(self, contexts: dict[str, Context]) -> Memory:
        """Project the contexts' keys and values, once for all captions and all steps."""
        layers: Any = self.layers
        return [
            {name: attention.project(contexts[name]) for name, attention in layer.cross.items()}
            for layer in layers
        ]

    def forward(
        self, tokens: Tensor, memory: Memory, past: Past | None = None, start: int = 0
    ) -> tuple[Tensor, Past]:
        """ConCaps eq. 2: (B, N, T) tokens -> (B, N, T, D) states, and the new `past`.

        When decoding, `past` holds the caption's first `start` tokens, and these come next.
        Captions are padded on the right, where no real token looks, so they need no mask.
        """
        positions = self.positions(start + torch.arange(tokens.shape[2], device=tokens.device))
        x = self.dropout(self.norm(self.embedding(tokens) + positions))
        present = []
        for i, layer in enumerate(self.layers):
            x, kept = layer(x, memory[i], past[i] if past else None)
            present.append(kept)
        return x, present

    def logits(self, states: Tensor) -> Tensor:
        """ConCaps eq. 5, before the softmax: (..., D) -> (..., V), in fp32."""
        return F.linear(states, self.embedding.weight).float()


def generation_loss(decoder: Decoder, states: Tensor, captions: Tensor) -> Tensor:
    """ConCaps eq. 6: -log p(word | the true words before it, contexts), averaged over words."""
    first = len(decoder.tokens.prompt)
    states, targets = states[:, first - 1 : -1], captions[:, first:]  # (B, T, D), (B, T)
    logits = decoder.logits(states.flatten(0, 1))  # (B · T, V), as one product and not B
    return F.cross_entropy(logits, targets.flatten(), ignore_index=decoder.tokens.pad)
