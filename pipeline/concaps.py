"""ConCaps put to work: from articles to its tensors, to captions, and to what train.py needs."""

from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, chain, cycle, groupby, islice, repeat
from math import inf
from random import Random
from typing import NamedTuple

import torch
from torch import Tensor, nn

import data
from beam import Candidates, Steer, choose, two_level
from coherence import TERMS, ConCaps, end_states
from config import Config
from decoder import Decoder, Memory, generation_loss
from encoders import Encoded
from metrics import quick_cider
from pipeline.caching import check_widths
from pipeline.drafts import DraftsFile
from pipeline.examples import (
    Example,
    Record,
    Split,
    fill_together,
    setup_for,
    still_usable,
    with_shortest,
)
from pipeline.formats import Setup
from pipeline.inputs import PARTS, Inputs, Read, widths
from pipeline.training import Phase, Task, Validation
from support import rooms
from support.console import UserError, progress
from support.device import autocast, moved
from support.tensors import pad_rows
from support.vocabulary import BytePairs, Tokens, used_pieces
from topdown import penalise_trigrams

BEAMS_AT_ONCE = 10  # for each image of --batch, so that this flag also bounds the search's memory


class Loaded(NamedTuple):
    batch: data.Batch
    read: Read


class Captioner:
    """A ConCaps model with its encoders and its vocabulary."""

    decodings = ("two-level", "beam", "greedy")  # the first is the default
    sees_pictures = True

    def __init__(self, inputs: Inputs, setup: Setup) -> None:
        self.inputs, self.setup, self.config = inputs, setup, with_shortest(inputs.config, setup)
        self.vocabulary = self.new_vocabulary()
        self.drafts = DraftsFile(self.config, inputs.device) if self.config.drafts else None
        self.model = self.new_model().to(inputs.device).eval()

    def new_vocabulary(self) -> BytePairs:
        return BytePairs(self.inputs.tokenizer, self.setup.vocabulary)

    def new_model(self) -> ConCaps:
        setup, tokens = self.setup, self.vocabulary.tokens
        return ConCaps(self.config, tokens, setup.widths, setup.text_states, self.new_decoder)

    def new_decoder(self, config: Config, tokens: Tokens, widths: dict[str, int]) -> Decoder:
        return rooms.asked("decoder", vars(config))(config, tokens, widths)

    def write(
        self, articles: list[list[Example]], kept: Sequence[str] = (), decode: str = "two-level"
    ) -> list[Record]:
        """For each example, its caption, and its distinct `candidates` with their GenScores.

        A caption in `kept` is its example's only candidate, so the others must fit in with it.
        Two-level search also tells, at no cost, what plain `beam` search would have written: the
        first candidate, which with --drafts is the first in the file.
        """
        self.inputs.fill(*articles)
        records, given = [], chain(kept, repeat(""))
        for part in progress(list(self.parts(articles)), delay=3, leave=False):
            own = list(islice(given, sum(map(len, part))))
            _, found, choices = self.search(part, decode == "greedy", own)
            each = self.texts(list(chain(*part)), found, own)
            for texts, scores, choice in zip(each, found.scores.tolist(), choices.tolist()):
                if decode == "two-level":
                    records.append(ranked(texts, scores, choice) | {"beam": texts[0]})
                else:
                    records.append(ranked(texts, scores, 0))
        return [record | {"drafts": True} for record in records] if self.drafts else records

    def parts(self, articles: list[list[Example]]) -> Iterator[list[list[Example]]]:
        """The windows that are searched, as many at a time as memory allows."""
        config = self.config
        size = max(config.span, config.window)
        windows = [a[i : i + size] for a in articles for i in range(0, len(a), size)]
        beams = map(len, self.drafts.listed.values()) if self.drafts else [config.beam]
        images = max(1, BEAMS_AT_ONCE * config.batch // max([3, *beams]))
        ends = accumulate(map(len, windows))
        for _, part in groupby(windows, lambda _: (next(ends) - 1) // images):
            yield list(part)

    @torch.no_grad()
    def search(
        self, windows: list[list[Example]], greedy: bool = False, kept: Sequence[str] = ()
    ) -> tuple[Memory, Candidates, Tensor]:
        """What the decoder saw, each image's candidates, and the caption level's choices."""
        examples, sizes = list(chain(*windows)), list(map(len, windows))
        config = replace(self.config, beam=1) if greedy else self.config
        with autocast(self.inputs.device, self.inputs.texts.amp):
            memory = self.remember(examples)
            if self.drafts:
                found = self.with_kept(memory, kept, self.drafted(examples, memory, kept))
                return memory, found, choose(self.model, found, sizes, config)
            steer, revise = self.steering(examples), partial(self.with_kept, memory, kept)
            return memory, *two_level(self.model, memory, sizes, config, steer, revise)

    def offered(self, examples: list[Example], kept: Sequence[str]) -> list[list[str]]:
        """--drafts: each example's candidates. One with a kept caption needs none in the file."""
        assert self.drafts
        pairs = zip(examples, chain(kept, repeat("")))
        return [[own] if own else self.drafts.look_up(example) for example, own in pairs]

    def drafted(self, examples: list[Example], memory: Memory, kept: Sequence[str]) -> Candidates:
        offered = self.offered(examples, kept)
        most = max(map(len, offered))
        rows = self.rows(text for texts in offered for text in islice(cycle(texts), most))
        found = given_candidates(self.model.decoder, memory, rows.unflatten(0, (-1, most)))
        for scores, texts in zip(found.scores, offered):
            scores[len(texts) :] = -inf
        return found

    def texts(
        self, examples: list[Example], found: Candidates, kept: Sequence[str] = ()
    ) -> list[list[str]]:
        """Of each example's candidates. What a user or another system wrote stays as it was."""
        if self.drafts:
            return self.offered(examples, kept)
        each = zip(found.tokens.tolist(), chain(kept, repeat("")))
        return [[own] if own else [*map(self.vocabulary.decode, rows)] for rows, own in each]

    def steering(self, examples: list[Example]) -> Steer:
        """--repeat-penalty and --min-tokens, which the paper's search does without."""
        config, end = self.config, self.vocabulary.tokens.end

        def steer(log_probs: Tensor, written: Tensor) -> Tensor:
            if written.shape[2] < min(config.min_tokens, config.max_tokens):
                log_probs[..., end] = -inf
            return penalise_trigrams(log_probs, written, config.repeat_penalty)

        return steer

    def with_kept(self, memory: Memory, kept: Sequence[str], found: Candidates) -> Candidates:
        """A kept caption takes the place of its image's candidates."""
        if rows := [row for row, text in enumerate(kept) if text]:
            found.states[rows] = self.end_states(memory, kept)[rows, None].float()
            found.scores[rows, 0], found.scores[rows, 1:] = 0, -inf
        return found

    def rows(self, captions: Iterable[str]) -> Tensor:
        """As the decoder reads them: (captions, T)."""
        tokens, limit = self.vocabulary.tokens, self.config.max_tokens
        texts = (data.shortened(text[: data.REACH], self.inputs.pieces, limit) for text in captions)
        rows = ([*tokens.prompt, *self.vocabulary.encode(t)[:limit], tokens.end] for t in texts)
        return pad_rows(rows, tokens.pad).to(self.inputs.device)

    def end_states(self, memory: Memory, captions: Sequence[str]) -> Tensor:
        """What the coherence heads see of these captions, one for each image: (B, D)."""
        read, decoder = self.rows(captions)[:, None], self.model.decoder
        return end_states(decoder(read, memory)[0], read, decoder.tokens.end)[:, 0]

    def head(self, name: str) -> nn.Module:
        """For pipeline/judges.py, as are the next two."""
        return self.model.heads[name]

    @torch.no_grad()
    def states(self, examples: list[Example], captions: list[str]) -> Tensor:
        """Each caption's end state, when it is read with its picture and its text: (B, D)."""
        self.inputs.fill(examples)
        size, states = 3 * self.config.batch, []
        for i in progress(range(0, len(examples), size), delay=3, leave=False):
            with autocast(self.inputs.device):
                memory = self.remember(examples[i : i + size])
                states.append(self.end_states(memory, captions[i : i + size]).float())
        return torch.cat(states)

    def reading(self, caption: str) -> tuple[str, int, Container[int]]:
        """The text that it reads, up to how many byte pairs, and which of them it knows."""
        pieces, limit = self.inputs.pieces, self.config.max_tokens
        length = len(pieces(data.shortened(caption, pieces, limit)))
        return caption, min(limit, length), self.vocabulary.numbers

    def remember(self, examples: list[Example]) -> Memory:
        encoded = self.inputs.encode(examples)
        check_widths(widths(encoded), self.setup.widths)
        return self.model.remember(encoded)


@torch.no_grad()
def given_candidates(decoder: Decoder, memory: Memory, captions: Tensor) -> Candidates:
    """For --drafts, in place of Fig. 3's step 1: read (B, C, T) captions, <s> and all."""
    states, _ = decoder(captions, memory)  # (B, C, T, D)
    first = len(decoder.tokens.prompt)
    each = zip(states.flatten(0, 1).split(1), captions.flatten(0, 1).split(1))
    scores = -torch.stack([generation_loss(decoder, *one) for one in each])  # GenScore is -eq. 6
    ends = end_states(states, captions, decoder.tokens.end)
    return Candidates(captions[..., first:], scores.view(captions.shape[:2]), ends.float())


def ranked(texts: list[str], scores: list[float], choice: int) -> Record:
    """The chosen candidate, then the others that were finished."""
    distinct = {texts[choice]: scores[choice]}
    for text, score in zip(texts, scores):
        if score > -inf:
            distinct.setdefault(text, score)
    candidates = [{"caption": text, "score": round(score, 4)} for text, score in distinct.items()]
    return {"generated": texts[choice], "candidates": candidates}


class Training:
    """A new model, with its batches and its validation."""

    def __init__(self, inputs: Inputs, train: Split, val: Split, synthetic: bool) -> None:
        self.inputs, self.config, self.train, self.val = inputs, inputs.config, train, val
        if len(self.config.lambdas) > len(TERMS):
            raise UserError(f"--lambdas has too many weights; give one each for {', '.join(TERMS)}")
        if self.config.drafts:
            raise UserError(
                "ConCaps needs no --drafts to train; give it to evaluate.py or caption.py"
            )
        self.targets = targets = rooms.asked("fakes", vars(self.config))(inputs, train)
        self.val_articles = val.articles(self.config.val_images)
        first = next(iter(train))
        _ = inputs.texts.encoder  # a model that can't be had, or can't read so much, fails at once
        sample = inputs.encode([first])

        kept = []
        if self.config.trim_vocabulary:
            names = [space + name for name in chain(*targets.pool.values()) for space in ("", " ")]
            kept = used_pieces(inputs.tokenizer, chain(map(targets.caption, train), names))
        setup = setup_for(
            self.config,
            train,
            synthetic,
            lambda example: len(inputs.pieces(targets.caption(example))),
            vocabulary=kept,
            widths=widths(sample),
            brought=[part for part in PARTS if part in first.source.brought],
            text_states=len(sample.text_states),
            tagger=targets.tagger.name if targets.tagger else "",
        )
        torch.manual_seed(self.config.seed)
        self.captioner = self.new_captioner(setup)
        self.model = self.captioner.model
        fill_together(inputs, train, self.val_articles)

    def new_captioner(self, setup: Setup) -> Captioner:
        return Captioner(self.inputs, setup)

    def task(self, *phases: Phase) -> Task:
        validate = self.by_captions if self.config.lambdas[0] else self.by_loss
        return Task(
            self.config,
            self.captioner.setup,
            self.model,
            [*phases],
            self.batches(self.train),
            self.load,
            validate if self.val_articles else None,
            self.rehearse,
        )

    def batches(self, split: Split) -> Iterator[list[data.Group]]:
        config = self.config
        return data.window_batches(split.groups, config.window, config.batch, config.seed)

    def load(self, groups: list[data.Group], number: int) -> Loaded:
        """Read a batch, on the CPU. Its `number` decides its fakes."""
        examples = [example for group in groups for example in self.train.load(group)]
        rng = Random(f"fakes {self.config.seed} {number}")
        batch = self.targets.batch(groups, examples, self.captioner.vocabulary, rng)
        with still_usable(examples, self.inputs.pictures):
            return Loaded(batch, self.inputs.read(examples))

    def tensors(self, loaded: Loaded) -> tuple[data.Batch, Encoded]:
        """Move it to the device, and run any encoder whose output is not cached."""
        encoded = self.inputs.finish(loaded.read)
        check_widths(widths(encoded), self.captioner.setup.widths)
        return moved(loaded.batch, self.inputs.device), encoded

    def check_heads(self) -> None:
        """A head that its loss ignores would stay untrained, and still steer the search."""
        batch = moved(self.load(next(self.batches(self.train)), 0).batch, self.inputs.device)
        states = torch.ones(len(batch.window), self.config.width, device=self.inputs.device)
        for name in self.model.heads:
            if not self.model.coherence_loss(name, states, -states, batch).requires_grad:
                raise UserError(
                    f"the loss {name!r} does not use its head; in coherence.py, take out that "
                    "argument, and give its Term states=0"
                )

    def rehearse(self) -> None:
        self.check_heads()
        if self.val_articles and self.config.lambdas[0]:
            self.captioner.search(next(self.captioner.parts(self.val_articles)))

    def by_captions(self) -> Validation:
        generated = [record["generated"] for record in self.captioner.write(self.val_articles)]
        references = [example.references("caption") for example in chain(*self.val_articles)]
        cider = quick_cider(generated, references, "news")
        samples = [(text, truths[0]) for text, truths in zip(generated[:2], references)]
        return Validation(cider, {"val_cider": cider}, samples)

    def by_loss(self) -> Validation:
        """A model with no generation term writes no captions to judge it by."""
        steps = -(-min(self.config.val_images, len(self.val)) // self.config.batch)
        batches = map(self.load, self.batches(self.val), range(steps))
        with autocast(self.inputs.device, self.inputs.texts.amp):
            loss = sum(self.model(*self.tensors(each))["loss"].item() for each in batches) / steps
        return Validation(-loss, {"val_loss": loss}, [])
