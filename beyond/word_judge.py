"""Beyond the paper: a judge that looks up a caption's words in the other caption and its text.

The paper's judge is a whole decoder, and a few thousand real captions do not teach it that a name
is out of place. This one is told which words recur, and learns only what that is worth. Its pairs
and its losses are those of ConCaps eq. 8-12. It does not see the pictures.

Shapes: B images, P pairs, T tokens of a caption, S tokens of a text, D width, V vocabulary.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import islice
from random import Random
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import data
from coherence import contrast, fake_mask, positive_mask, stranger_mask, weights
from pipeline.concaps import Inputs, Targets, learning_rate
from pipeline.examples import Example, Split, setup_for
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
        wanted, (ordered, places) = (
            phrases(caption, shifts),
            phrases(source, shifts).sort(stable=True),
        )
        first, last = (torch.searchsorted(ordered, wanted, right=side) for side in (False, True))
        return last - first, places.gather(1, first.clamp(max=source.shape[1] - 1))

    uses, place = find(1)
    together = [find(*shifts)[0] > 0 for shifts in ((0, 1), (1, 2), (0, 1, 2))]
    return [uses > 0, uses.log1p() / 2, (uses > 0) * (1 - place.log1p() / 8), *together]


class WordJudge(nn.Module):
    """That head, and the way from captions to its states."""

    def __init__(self, inputs: Inputs) -> None:
        super().__init__()
        self.inputs, self.config, [self.key] = inputs, inputs.config, weights(inputs.config)
        self.head = WordHead(inputs).to(inputs.device)
        self.text = lru_cache(TEXTS_KEPT)(inputs.text)

    def states(self, examples: Sequence[Example], captions: Sequence[str]) -> Tensor:
        """(B, T + S): each caption's tokens, then those of its text, nearest first."""
        limit, end = self.config.max_tokens, self.inputs.tokenizer.eos_token_id
        size = len(examples), limit + self.config.text_tokens
        states = torch.full(size, self.head.pad, dtype=torch.int)
        for state, example, caption in zip(states, examples, captions):
            spaced = " ".join(["", *caption[: data.REACH].split()])  # the first word like any other
            tokens, text = [*self.inputs.pieces(spaced), end][:limit], self.text(example)
            state[: len(tokens)] = torch.tensor(tokens)
            state[limit : limit + len(text)] = torch.tensor(text)
        return states.to(self.inputs.device)

    def forward(self, true: Tensor, fake: Tensor, window: Tensor, article: Tensor) -> Tensor:
        """ConCaps eq. 10 or 12, with as many negative pairs as positive ones."""
        if self.key == "horicoh1":
            positive = negative = fake_mask(window, (true != fake).any(1)).nonzero()
        else:
            positive, strangers = positive_mask(window).nonzero(), stranger_mask(article).nonzero()
            negative, fake = strangers[torch.randperm(len(strangers))[: len(positive)]], true
        if not len(negative):
            return 0 * self.head.bias
        (i, j), (k, m) = positive.T, negative.T
        return contrast(self.head(true[i], true[j]), self.head(true[k], fake[m]))


class Swaps(Targets):
    """The paper's fakes, with two changes. A name is drawn as often as the true captions use it, so
    that its rarity gives nothing away. And a caption with no name has its long words swapped, as
    nouns are in §8.
    """

    def __init__(self, inputs: Inputs, train: Split) -> None:
        super().__init__(inputs, train)
        self.pool = defaultdict(list)
        for caption, spans in self.tagged(train):
            for start, end, label in spans:
                self.pool[label].append(caption[start:end])

    def tagged(self, examples: Iterable[Example]) -> Iterator[tuple[str, list[Span]]]:
        for caption, entities in super().tagged(examples):
            names = [entity for entity in entities if entity.label in data.FAKED_TYPES]
            yield caption, names or [Span(*w.span(), "word") for w in LONG_WORD.finditer(caption)]


def task(inputs: Inputs, train: Split, val: Split, synthetic: bool) -> Task:
    """What the loop in train.py needs."""
    config = inputs.config
    learned, held_out = ([g for g in s.groups if len(g.positions) > 1] for s in (train, val))
    if len(learned) < 2:
        raise UserError(
            f"{train.corpus.folder} has {len(learned)} training article(s) with several pictures, "
            "and a judge learns from pairs; choose other --data"
        )
    torch.manual_seed(config.seed)
    model, swaps = WordJudge(inputs), Swaps(inputs, train)
    batches = partial(
        data.window_batches, window=config.window, size=config.batch, seed=config.seed
    )

    def terms(groups: list[data.Group], step: int, split: Split = train) -> dict[str, Tensor]:
        examples = [example for group in groups for example in split.load(group)]
        sides = zip(*swaps.fakes(examples, Random(f"fakes {config.seed} {step}")))
        true, fake = (model.states(examples, captions) for captions in sides)
        places = [(n, group.article) for n, group in enumerate(groups) for _ in group.positions]
        loss = model(true, fake, *true.new_tensor(places).T)
        return {"loss": loss, model.key: loss}

    def validate() -> Validation:
        steps = -(-min(config.val_images, len(val)) // config.batch)
        torch.manual_seed(config.seed)  # the same strangers each time
        some = enumerate(islice(batches(held_out), steps))
        loss = sum(terms(groups, n, val)["loss"].item() for n, groups in some) / steps
        return Validation(-loss, {"val_loss": loss}, [])

    tagger = swaps.tagger.name if swaps.tagger else ""
    facts: dict[str, Any] = {"vocabulary": [], "widths": {}, "brought": [], "tagger": tagger}
    setup = setup_for(config, train, synthetic, lambda _: 0, **facts)
    clip = partial(nn.utils.clip_grad_norm_, max_norm=config.clip)
    phase = Phase("judge", config.steps, partial(learning_rate, config), terms, clip)
    return Task(config, setup, model, batches(learned), [phase], validate if held_out else None)
