"""The template captioner of Biten, Gomez, Rusiñol and Karatzas, 2019: write first, name later.

An LSTM looks at the picture and at a fixed vector for each of the article's sentences, and writes
"PERSON_ opens the fair in GPE_." The names are then put in from the article. Pooled Embeddings and
Tough-to-beat differ in those vectors, and in how they choose the names. Their two files list our
reading of the paper.

Shapes: L byte pairs in a sentence, E the width of their vectors.
"""

import re
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from baselines.common import Attention, Reader, Sentences, Story, Tag, normalised
from config import Config
from support.device import in_fp32
from support.pretrained import load_text_encoder, load_tokenizer
from support.tensors import masked_mean, pad_rows
from support.vocabulary import Tokens, Words, pieces
from topdown import State, shifted

LONGEST = 64  # L
PLACEHOLDER = re.compile(r"[A-Z][A-Z_]+_")

Names = list[list[tuple[str, str]]]  # for each sentence: a placeholder, and a name that fits it


class TemplateWriter(nn.Module):
    def __init__(self, config: Config, tokens: Tokens, region_width: int) -> None:
        super().__init__()
        width, encoder = config.width, load_text_encoder(config.text_model, 0)
        table = encoder.get_input_embeddings().weight.detach()
        self.table = nn.Buffer(table, persistent=False)  # e_w, frozen
        self.weights = nn.Buffer(torch.ones(len(table)))  # g_w; Tough-to-beat sets these two
        self.directions = nn.Buffer(torch.zeros(1, table.shape[1]))  # U
        self.embedding = nn.Embedding(tokens.size, width)
        self.image, self.article = nn.Linear(region_width, width), nn.Linear(table.shape[1], width)
        self.look, self.consult = Attention(width, width, width), Attention(width, width, width)
        self.first_state, self.lstm = nn.Linear(width, width), nn.LSTMCell(3 * width, width)
        self.dropout, self.output = nn.Dropout(config.dropout), nn.Linear(width, tokens.size)

    def vectors(self, text: Tensor) -> Tensor:
        """A_s = Ā_s - UᵀU Ā_s, with Ā_s = Σ_w g_w e_w / Σ_w g_w: (..., L) -> (..., E)."""
        rows = text.flatten(0, -2)
        g = self.weights[rows] * (rows != 0)
        g = g / g.sum(1, keepdim=True).clamp(min=1e-9)
        with in_fp32(text):
            means = F.embedding_bag(rows, self.table, None, mode="sum", per_sample_weights=g)
            return (means - means @ self.directions.T @ self.directions).view(*text.shape[:-1], -1)

    def start(self, story: Story) -> State:
        a = self.dropout(self.article(normalised(self.vectors(story.text))).relu())
        i = self.dropout(self.image(story.features).relu())
        # h_0 = c_0 = W mean(I)
        h = self.first_state(masked_mean(i, story.mask)).float()
        return h, h, self.look.key(i), i, story.mask, self.consult.key(a), a, story.text.any(2)

    def forward(self, words: Tensor, state: State) -> tuple[Tensor, State]:
        """(B, T) words -> (B, T, V) logits for the word after each."""
        outputs, _, state = self.recur(words, state)
        return self.output(self.dropout(outputs)).float(), state

    def recur(self, words: Tensor, state: State) -> tuple[Tensor, Tensor, State]:
        """The LSTM's states, and β, its weights for the sentences: (B, T, S)."""
        (h, c, *given), outputs, betas = state, [], []
        for word in self.dropout(self.embedding(words)).unbind(1):
            # h_t = LSTM([embed(y_(t-1)); Att(h_(t-1), I); Att(h_(t-1), A)])
            (seen, _), (read, beta) = self.look(h, *given[:3]), self.consult(h, *given[3:])
            h, c = self.lstm(torch.cat([word, seen, read], 1), (h, c))
            outputs.append(h)
            betas.append(beta)
        return torch.stack(outputs, 1), torch.stack(betas, 1), (h, c, *given)


class TemplateCaptioner(Reader):
    decoder = TemplateWriter
    first: TemplateWriter

    def __init__(self, config: Config, vocabulary: Words, region_width: int, tag: Tag) -> None:
        super().__init__(config, vocabulary, region_width, tag)
        self.tokenizer = load_tokenizer(config.text_model)

    @staticmethod
    def targets(captions: list[str], tag: Tag) -> list[str]:
        """Each entity gives way to the placeholder of its type."""
        templates = []
        for caption, entities in zip(captions, tag(captions)):
            for start, end, label in sorted(entities, reverse=True):
                caption = f"{caption[:start]} {label}_ {caption[end:]}"
            templates.append(caption)
        return templates

    def encode(self, caption: str, article: Sentences) -> list[int]:
        return self.vocabulary.encode(self.targets([caption], self.tag)[0])

    def read(self, article: Sentences) -> Tensor:
        """(S, L). An article with no text is one empty sentence."""
        rows = (pieces(self.tokenizer, " " + text)[:LONGEST] for text in article)
        return pad_rows([*rows] or [[0]], 0)

    @torch.no_grad()
    def captions(self, written: Tensor, story: Any, articles: list[Sentences]) -> list[str]:
        _, betas, _ = self.first.recur(shifted(written, self.tokens), self.begin(story, [])[1])
        texts = []
        for row, article, vectors, beta in zip(
            written.tolist(), articles, self.first.vectors(story.text), betas
        ):
            words = [self.vocabulary.words[n] for n in takewhile(self.tokens.end.__ne__, row)]
            tagged = zip(article, self.tag(article))
            names = [[(f"{kind}_", text[a:b]) for a, b, kind in spans] for text, spans in tagged]
            found = self.insert(words, names, vectors[: len(names)], beta[:, : len(names)])
            # Where the article has no entity of a type, the type's name stays.
            filled = (
                name or (word[:-1] if PLACEHOLDER.fullmatch(word) else word)
                for word, name in zip(words, found)
            )
            texts.append(self.vocabulary.join(filled))
        return texts

    def insert(
        self, words: list[str], names: Names, vectors: Tensor, beta: Tensor
    ) -> Iterator[str]:
        """For each word of a template, its name, or "". `vectors` is (S, E), and `beta` (T, S)."""
        raise NotImplementedError


def ranked(names: Names, scores: Tensor, placeholder: str) -> list[str]:
    """The names of one type, from the sentence with the highest score down; in one, in order."""
    order = scores.argsort(descending=True, stable=True).tolist()
    found = (name for s in order for kind, name in names[s] if kind == placeholder)
    return list(dict.fromkeys(found))
