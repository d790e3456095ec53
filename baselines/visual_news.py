"""The Visual News Captioner (Liu, Wang, Wang and Ordonez, 2021): copy words from the article.

A Transformer, trained from scratch, reads the article, the article's entities and the picture. Each
word is either generated, or pointed at in one of the two texts. The picture gates what is read.

Shapes: L words of a text, N heads.

Our reading:
- It follows the authors' code, but uses the gated text, which that code computes and drops.
- One softmax shares out generating and the two ways of copying; that code has two sigmoids.
- An article's unknown words get numbers past the vocabulary, so they can be copied, and no tag
  needs cleaning. Positions are learned, as in the code; the paper's come from an LSTM.
"""

from collections import ChainMap
from copy import copy
from itertools import count, takewhile

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from baselines.common import Reader, Sentences, Story, Tag, mlp
from config import Config
from support.tensors import masked_mean, masked_softmax, pad_rows
from support.vocabulary import Tokens, Words, split
from topdown import State


class AoA(nn.Module):
    """Attention on attention: σ(W z) ⊙ W z, with z = [MultiHead(q, X, X); q]."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        width, self.heads = config.width, config.heads
        self.query, self.key_value = nn.Linear(width, width), nn.Linear(width, 2 * width)
        self.gate, self.dropout = nn.Linear(2 * width, 2 * width), nn.Dropout(config.dropout)

    def forward(self, x: Tensor, keys_values: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """(B, T, H), and the heads' mean weights, (B, T, L). `mask` is (B, T or 1, L)."""
        parts = self.query(x), *keys_values.chunk(2, 2)
        q, k, v = (part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in parts)
        weights = masked_softmax(q @ k.transpose(2, 3) / q.shape[3] ** 0.5, mask[:, None], 3)
        seen = (weights @ v).transpose(1, 2).flatten(2) * mask.any(2, keepdim=True)
        return self.dropout(F.glu(self.gate(torch.cat([seen, x], 2)))), weights.mean(1)


class Encoder(nn.Module):
    """The visual selective layer. One serves the article and the entities."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        width = config.width
        self.own, self.select, self.gate = AoA(config), AoA(config), nn.Linear(width, width)
        self.feed_forward = mlp(width, config.feed_forward, width)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))

    def forward(self, x: Tensor, mask: Tensor, scene: Tensor) -> Tensor:
        x = self.norms[0](x + self.own(x, self.own.key_value(x), mask[:, None])[0])
        # g = tanh(W AoA(mean X, {mean I, mean X}))
        both = torch.stack([scene, masked_mean(x, mask)], 1)
        g, _ = self.select(both[:, 1:], self.select.key_value(both), mask.new_ones(1, 1, 2))
        # X = LN(X + FFN(g ⊙ X))
        return self.norms[1](x + self.feed_forward(self.gate(g).tanh() * x))


class Layer(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.own, self.cross = AoA(config), nn.ModuleList(AoA(config) for _ in range(3))
        self.feed_forward = mlp(config.width, config.feed_forward, config.width)
        self.norms = nn.ModuleList(nn.LayerNorm(config.width) for _ in range(3))

    def forward(self, x: Tensor, masks: State, past: Tensor, *sources: Tensor) -> tuple:
        """Also gives what it has read so far, and its looks at article, entities and picture."""
        seen = torch.cat([past, self.own.key_value(x)], 1)
        causal = masks[0].new_ones(1, x.shape[1], seen.shape[1]).tril(past.shape[1])
        x = self.norms[0](x + self.own(x, seen, causal)[0])
        # x = LN(x + c_A + c_E + c_I)
        looks = [aoa(x, each, mask[:, None]) for aoa, each, mask in zip(self.cross, sources, masks)]
        x = self.norms[1](x + sum(c for c, _ in looks))
        return self.norms[2](x + self.feed_forward(x)), seen, looks


class Pointing(nn.Module):
    def __init__(self, config: Config, tokens: Tokens, region_width: int) -> None:
        super().__init__()
        width, self.known = config.width, tokens.size - config.text_tokens
        self.embedding, self.dropout = nn.Embedding(tokens.size, width), nn.Dropout(config.dropout)
        self.positions = nn.Embedding(max(config.text_tokens, config.max_tokens) + 2, width)
        self.image = nn.Sequential(nn.Linear(region_width, width), nn.LayerNorm(width))
        self.encoder = Encoder(config)
        self.layers = nn.ModuleList(Layer(config) for _ in range(config.layers))
        self.switch, self.output = nn.Linear(4 * width, 3), nn.Linear(width, tokens.size)

    def embed(self, words: Tensor, start: int = 0) -> Tensor:
        return self.dropout(self.embedding(words) + self.positions.weight[start:][: words.shape[1]])

    def start(self, story: Story) -> State:
        image, texts = self.image(story.features), [t[:, t.any(0)] for t in story.text.unbind(1)]
        scene, kept = masked_mean(image, story.mask), []
        sources = [*(self.encoder(self.embed(text), text != 0, scene) for text in texts), image]
        for layer in self.layers:
            cross: nn.ModuleList = layer.get_submodule("cross")  # type: ignore[assignment]
            kept += [image.new_zeros(len(image), 0, 2 * image.shape[2])]
            kept += [aoa.get_submodule("key_value")(each) for aoa, each in zip(cross, sources)]
        return *texts, story.mask, *kept

    def forward(self, words: Tensor, state: State) -> tuple[Tensor, State]:
        """(B, T) words -> (B, T, V) log-probabilities for the word after each."""
        article, entities, regions, *kept = state
        x = e = self.embed(words, kept[0].shape[1])
        for i, layer in zip(count(0, 4), self.layers):
            x, kept[i], looks = layer(x, (article != 0, entities != 0, regions), *kept[i : i + 4])
        # p, q, 1 - p - q = softmax(W [e; c_A; c_E; c_I])
        shares = self.switch(torch.cat([e, *(c for c, _ in looks)], 2)).float().softmax(2)
        # P = (1 - p - q) softmax(W x) + p P_A + q P_E, where a word gets the weights of its places
        generated = self.output(x)[..., : self.known].float().softmax(2) * shares[..., 2:]
        p = F.pad(generated, (0, self.output.out_features - self.known))
        for text, (_, weights), share in zip((article, entities), looks, shares.split(1, 2)):
            p = p.scatter_add(2, text[:, None].expand_as(weights), share * weights)
        return (p + 1e-12).log(), (*state[:3], *kept)


class VisualNews(Reader):
    decoder = Pointing

    def __init__(self, config: Config, vocabulary: Words, region_width: int, tag: Tag) -> None:
        wider, tokens = copy(vocabulary), vocabulary.tokens
        wider.tokens = tokens._replace(size=tokens.size + config.text_tokens)
        super().__init__(config, wider, region_width, tag)

    def words(self, article: Sentences) -> list[str]:
        text = " ".join(article)[: 30 * self.config.text_tokens]
        return split(text, self.vocabulary.endings)[: self.config.text_tokens]

    def unknown(self, article: Sentences) -> list[str]:
        return [w for w in dict.fromkeys(self.words(article)) if w not in self.vocabulary.numbers]

    def encode(self, caption: str, article: Sentences) -> list[int]:
        known = self.vocabulary
        numbers = ChainMap(known.numbers, dict(zip(self.unknown(article), count(len(known.words)))))
        return [numbers.get(word, known.unknown) for word in split(caption, known.endings)]

    def read(self, article: Sentences) -> Tensor:
        """(2, L): the article's first words, and the entities among them. Each begins with <s>."""
        text = self.vocabulary.join(self.words(article))
        names = " , ".join(dict.fromkeys(text[a:b] for a, b, _ in self.tag([text])[0]))
        rows = (self.encode(each, article)[: self.config.text_tokens] for each in (text, names))
        return pad_rows(([*self.tokens.prompt, *row] for row in rows), 0)

    def captions(self, written: Tensor, story: Story, articles: list[Sentences]) -> list[str]:
        texts = []
        for row, article in zip(written.tolist(), articles):
            words = dict(enumerate(self.vocabulary.words + self.unknown(article)))
            numbers = takewhile(self.tokens.end.__ne__, row)
            texts.append(self.vocabulary.join(words[n] for n in numbers if n in words))
        return texts
