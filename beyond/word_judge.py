"""--compare-words: a judge that looks up a caption's words in the other caption and its text.

The paper's judge is a whole decoder, and a few thousand real captions do not teach it that a name
is out of place. This one is told which words recur, and learns only what that is worth. Its pairs
and its losses are those of ConCaps eq. 8-12. It does not see the pictures.

Worth: unmeasured on this code; `evaluate.py --judges` prints its accuracy. It knows no facts, and
can score text that is copied from the article above the true captions.

Shapes: B images, P pairs, T tokens of a caption, S tokens of a text, D width, V vocabulary.
"""

import re
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from random import Random
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import data
from beyond.agreeing import NearMisses
from coherence import contrast, fake_mask, positive_mask, stranger_mask, weights
from pipeline.examples import Example, Split, setup_for
from pipeline.formats import Setup
from pipeline.inputs import Inputs
from pipeline.training import Phase, Task, Validation
from support.console import UserError
from support.device import in_fp32
from support.entities import Span
from support.pretrained import load_text_encoder

CLUES = 22
NEAR = 256  # tokens of a text that give its subject
PAIRS_AT_ONCE = 64
TEXTS_KEPT = 5000
LONG_WORD = re.compile(r"\b[a-z]{5,}\b")


class WordHead(nn.Module):
    """From two states to a logit, like `coherence.Head`. A state is T + S token numbers."""

    vectors: Tensor  # (V, D) the text model's embeddings, frozen
    plain: Tensor  # (V,) equal for tokens that differ only in case, or in a leading space
    kinds: Tensor  # (V, 4) rarity; and whether it begins a word, with a capital, with a digit

    def __init__(self, inputs: Inputs) -> None:
        super().__init__()
        config, tokenizer = inputs.config, inputs.tokenizer
        self.length, self.pad, width = config.max_tokens, tokenizer.pad_token_id, config.head_width
        hidden = nn.Linear(CLUES, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()
        self.layers = nn.Sequential(*hidden, nn.Linear(width, 2))
        self.bias = nn.Parameter(torch.zeros(()))

        texts = tokenizer.batch_decode([[number] for number in range(len(tokenizer))])
        numbers = {text.strip().lower(): number for number, text in enumerate(texts)}
        table = load_text_encoder(config.text_model, 0).get_input_embeddings().weight[: len(texts)]
        rarity = torch.arange(len(texts)).log1p() / 10  # byte pairs are numbered by frequency
        forms = [(t[:1] == " ", t.strip()[:1].isupper(), t.strip()[:1].isdigit()) for t in texts]
        for name, value in {
            "vectors": F.normalize(table - table.mean(0)),
            "plain": torch.tensor([numbers[text.strip().lower()] for text in texts]),
            "kinds": torch.cat([rarity[:, None], torch.tensor(forms)], 1),
        }.items():
            self.register_buffer(name, value, persistent=False)

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        """(P, T + S) each -> (P,). A pair is as doubtful as its more doubtful caption."""
        parts = zip(first.split(PAIRS_AT_ONCE), second.split(PAIRS_AT_ONCE))
        with in_fp32(first):
            doubts = [torch.logaddexp(self.doubt(a, b), self.doubt(b, a)) for a, b in parts]
        return self.bias - torch.cat(doubts)

    def doubt(self, mine: Tensor, other: Tensor) -> Tensor:
        """The mean doubt about a caption's tokens. A learned gate picks those that matter."""
        caption = self.trimmed(mine[:, : self.length])  # (P, T)
        neighbour, text = map(self.trimmed, other.tensor_split([self.length], 1))
        gate, doubt = self.layers(self.clues(caption, neighbour, text)).unbind(-1)
        gate = gate.sigmoid() * (caption != self.pad)
        return 3 * (gate * doubt).sum(1) / (1 + gate.sum(1))

    def clues(self, caption: Tensor, neighbour: Tensor, text: Tensor) -> Tensor:
        """What kind each token is, and what bears it out: (P, T, CLUES), of about unit size."""
        plain, vectors = self.plain[caption], F.embedding(caption, self.vectors)  # (P, T, D)
        clues = []
        for source in (neighbour, text):
            clues += recurrences(plain, self.plain[source], len(self.plain), self.pad)
            near = source[:, :NEAR]
            telling = self.telling(near)
            subject = F.embedding_bag(near, self.vectors, mode="sum", per_sample_weights=telling)
            clues.append(4 * (vectors @ F.normalize(subject)[..., None])[..., 0])
        cosines = vectors @ F.embedding(neighbour, self.vectors).mT
        clues.append((cosines * (neighbour != self.pad)[:, None]).amax(2).relu())

        # The rest of its own caption: the same token again, the likest other, and all the others.
        places = torch.arange(caption.shape[1], device=caption.device)
        rest = ((places[:, None] - places).abs() > 2) & (caption != self.pad)[:, None]  # (P, T, T)
        same = plain[..., None] == plain[:, None]
        cosines = vectors @ vectors.mT * (rest & ~same)
        related = (cosines * self.telling(caption)[:, None]).sum(2) / (1 + rest.sum(2)).sqrt()
        clues += [(rest & same).any(2), 2 * cosines.amax(2), 4 * related]
        return torch.cat([self.kinds[caption], torch.stack(clues, -1)], -1)

    def telling(self, tokens: Tensor) -> Tensor:
        """Rare words tell what a text is about."""
        return self.kinds[tokens, 0] ** 4 * (tokens != self.pad)

    def trimmed(self, rows: Tensor) -> Tensor:
        return rows[:, : int((rows != self.pad).sum(1).max())].long()


def recurrences(caption: Tensor, source: Tensor, size: int, pad: int) -> list[Tensor]:
    """For each token, (P, T): whether the source has it, how often, and how early. Then whether it
    has it with the token before, with the token after, and with both.
    """

    def phrases(rows: Tensor, shifts: tuple[int, ...]) -> Tensor:
        digits = F.pad(rows, (1, 1), value=pad).unfold(1, 3, 1)  # before, itself, after
        return torch.stack([digits[..., shift] * size**shift for shift in shifts]).sum(0)

    def find(*shifts: int) -> tuple[Tensor, Tensor]:
        wanted = phrases(caption, shifts)
        ordered, places = phrases(source, shifts).sort(stable=True)
        first, last = (torch.searchsorted(ordered, wanted, right=side) for side in (False, True))
        return last - first, places.gather(1, first.clamp(max=source.shape[1] - 1))

    uses, place = find(1)
    together = [find(*shifts)[0] > 0 for shifts in ((0, 1), (1, 2), (0, 1, 2))]
    return [uses > 0, uses.log1p() / 2, (uses > 0) * (1 - place.log1p() / 8), *together]


class WordJudge(nn.Module):
    """That head, and its loss."""

    def __init__(self, inputs: Inputs) -> None:
        super().__init__()
        self.head, [self.key] = WordHead(inputs), weights(inputs.config)

    def forward(
        self, true: Tensor, fake: Tensor, window: Tensor, article: Tensor
    ) -> dict[str, Tensor]:
        """ConCaps eq. 10 or 12, with as many negative pairs as positive ones."""
        if self.key == "horicoh1":
            positive = negative = fake_mask(window, (true != fake).any(1)).nonzero()
        else:
            positive, strangers = positive_mask(window).nonzero(), stranger_mask(article).nonzero()
            negative, fake = strangers[torch.randperm(len(strangers))[: len(positive)]], true
        loss = 0 * self.head.bias
        if len(negative):
            (i, j), (k, m) = positive.T, negative.T
            loss = contrast(self.head(true[i], true[j]), self.head(true[k], fake[m]))
        return {"loss": loss, self.key: loss}


class Swaps(NearMisses):
    """The paper's fakes, with two changes. A name is drawn as often as the true captions use it, so
    that its rarity gives nothing away. And a caption with no name has its long words swapped, as
    nouns are in §8.
    """

    def names(self, train: Split) -> dict[str, list[str]]:
        self.from_captions, pool = self.config.fakes == "corpus", defaultdict(list)
        for caption, spans in self.tagged(train):
            for start, end, label in spans:
                pool[label].append(caption[start:end])
        return pool

    def tagged(self, examples: Iterable[Example]) -> Iterator[tuple[str, list[Span]]]:
        for caption, entities in super().tagged(examples):
            names = [entity for entity in entities if entity.label in data.FAKED_TYPES]
            yield caption, names or [Span(*w.span(), "word") for w in LONG_WORD.finditer(caption)]


class Captioner:
    """It writes none: this is what pipeline/judges.py asks of a paper's captioner."""

    sees_pictures = False

    def __init__(self, inputs: Inputs, setup: Setup) -> None:
        self.inputs, self.setup, self.config = inputs, setup, inputs.config
        self.model = WordJudge(inputs).to(inputs.device)
        self.text = lru_cache(TEXTS_KEPT)(inputs.text)

    def head(self, name: str) -> nn.Module:
        return self.model.head

    def states(self, examples: Sequence[Example], captions: Sequence[str]) -> Tensor:
        """(B, T + S): each caption's tokens, then those of its text, nearest first."""
        limit, end = self.config.max_tokens, self.inputs.tokenizer.eos_token_id
        size = len(examples), limit + self.config.text_tokens
        states = torch.full(size, self.model.head.pad, dtype=torch.int)
        for state, example, caption in zip(states, examples, captions):
            spaced = " ".join(["", *caption[: data.REACH].split()])  # the first word like any other
            tokens, text = [*self.inputs.pieces(spaced), end][:limit], self.text(example)
            state[: len(tokens)] = torch.tensor(tokens)
            state[limit : limit + len(text)] = torch.tensor(text)
        return states.to(self.inputs.device)

    def reading(self, caption: str) -> tuple[str, int, Container[int]]:
        return " " + caption, self.config.max_tokens, range(len(self.inputs.tokenizer))


class Training:
    """A new judge, with its batches and its validation, for `train.concaps_task`."""

    def __init__(self, inputs: Inputs, train: Split, val: Split, synthetic: bool) -> None:
        self.config = inputs.config
        self.train, self.val = (
            replace(split, groups=[group for group in split.groups if len(group.positions) > 1])
            for split in (train, val)
        )
        if len(self.train.groups) < 2:
            raise UserError(
                f"{train.corpus.folder} has {len(self.train.groups)} training article(s) with "
                "several pictures, and a judge learns from pairs; choose other --data"
            )
        self.swaps = Swaps(inputs, train)
        tagger = self.swaps.tagger.name if self.swaps.tagger else ""
        facts: dict[str, Any] = {"vocabulary": [], "widths": {}, "brought": [], "tagger": tagger}
        setup = setup_for(self.config, train, synthetic, lambda _: 0, **facts)
        torch.manual_seed(self.config.seed)
        self.reader = Captioner(inputs, setup)
        self.model = self.reader.model

    def task(self, phase: Phase) -> Task:
        return Task(
            self.config,
            self.reader.setup,
            self.model,
            [replace(phase, name="judge", epsilon=1e-8)],
            self.batches(self.train),
            partial(self.load, self.train),
            self.validate if self.val.groups else None,
            loads_on_cpu=False,
        )

    def batches(self, split: Split) -> Iterator[list[data.Group]]:
        config = self.config
        return data.window_batches(split.groups, config.window, config.batch, config.seed)

    def load(self, split: Split, groups: list[data.Group], number: int) -> tuple[Tensor, ...]:
        examples = [example for group in groups for example in split.load(group)]
        sides = zip(*self.swaps.fakes(examples, Random(f"fakes {self.config.seed} {number}")))
        true, fake = (self.reader.states(examples, captions) for captions in sides)
        places = [(n, group.article) for n, group in enumerate(groups) for _ in group.positions]
        return true, fake, *true.new_tensor(places).T

    def tensors(self, loaded: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return loaded

    def validate(self) -> Validation:
        steps = -(-min(self.config.val_images, len(self.val)) // self.config.batch)
        torch.manual_seed(self.config.seed)  # the same strangers each time
        batches = map(partial(self.load, self.val), self.batches(self.val), range(steps))
        loss = sum(self.model(*batch)["loss"].item() for batch in batches) / steps
        return Validation(-loss, {"val_loss": loss}, [])
