"""ConCaps put to work: from articles to its tensors, to captions, and to what train.py needs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import accumulate, chain, groupby, islice, repeat
from math import inf
from random import Random
from typing import Any, NamedTuple

import torch
from torch import Tensor

import data
from beam import Candidates, choose, likeliest, word_level
from beyond.matching import common_words
from beyond.warm_start import warm_start
from coherence import ConCaps, end_states
from decoder import Memory
from encoders import Encoded
from metrics import quick_cider
from pipeline.examples import (
    LENGTH_SAMPLE,
    Example,
    Split,
    fill_together,
    setup_for,
    still_usable,
    with_shortest,
)
from pipeline.features import check_widths
from pipeline.inputs import PARTS, Inputs, Read, widths
from pipeline.keywords import Evidence
from pipeline.quoting import Quoter, learn_quoting
from pipeline.runs import Setup
from pipeline.steering import Steer, Steering, by_chance, doubts, hints, learn_habits, spend
from pipeline.targets import Targets
from pipeline.training import Phase, Task, Validation
from support.console import UserError, progress
from support.device import CPU, autocast, in_fp32, moved
from support.presets import Config
from support.vocabulary import BytePairs, used_pieces

AT_ONCE = 48  # images that are decoded together
BIASES = ("unseen_penalty", "name_penalty", "doubt_penalty", "keyword_weight")
WARM_UP = 0.05  # share of the steps


class Loaded(NamedTuple):
    batch: data.Batch
    read: Read


class Captioner:
    """A ConCaps model with its encoders and its vocabulary."""

    def __init__(self, inputs: Inputs, setup: Setup) -> None:
        self.inputs, self.setup, self.config = inputs, setup, with_shortest(inputs.config, setup)
        inputs.matcher.words = setup.words
        self.vocabulary = BytePairs(inputs.tokenizer, setup.vocabulary, self.config.warm_start)
        self.model = ConCaps(self.config, self.vocabulary.tokens, setup.widths, setup.text_states)
        self.model.to(inputs.device).eval()

    def caption(self, articles: list[list[Example]], decode: str = "two-level") -> list[str]:
        """A caption for each example, by `greedy`, `beam` or `two-level` decoding."""
        return self.captions(articles, decode)[decode]

    def captions(self, articles: list[list[Example]], decode: str) -> dict[str, list[str]]:
        """The same, by the name of the decoding. `two-level` gives `beam` too, at no cost."""
        found = list(self.candidates(articles, greedy=decode == "greedy"))
        plain = [texts[0] for texts, _, _ in found]
        if decode == "two-level":
            return {"beam": plain, "two-level": [texts[choice] for texts, _, choice in found]}
        return {decode: plain}

    def ranked(
        self,
        articles: list[list[Example]],
        kept: list[str] | None = None,
        decode: str = "two-level",
    ) -> list[list[tuple[str, float]]]:
        """Each example's distinct candidates with their GenScores, the chosen one first.

        A caption in `kept` is its example's only candidate, so the others must fit in with it.
        """
        ranked = []
        for texts, scores, choice in self.candidates(articles, kept, decode == "greedy"):
            distinct = {texts[choice]: scores[choice]} if decode == "two-level" else {}
            for text, score in zip(texts, scores):
                if score > -inf or not distinct:
                    distinct.setdefault(text, score)
            ranked.append(list(distinct.items()))
        return ranked

    def candidates(
        self, articles: list[list[Example]], kept: list[str] | None = None, greedy: bool = False
    ) -> Iterator[tuple[list[str], list[float], int]]:
        """For each example: its candidates, their scores, and the caption level's choice."""
        self.inputs.fill(*articles)
        at_once = AT_ONCE * 3 // max(3, self.config.beam)
        given = chain(kept or (), repeat(""))
        for part in progress(list(parts(self.windows(articles), at_once)), delay=3, leave=False):
            own = list(islice(given, sum(map(len, part))))
            _, found, choices = self.search(part, greedy, own)
            for mine, rows, scores, choice in zip(own, found.tokens, found.scores, choices):
                texts = [mine or self.vocabulary.decode(row) for row in rows.tolist()]
                yield texts, scores.tolist(), int(choice)

    def windows(self, articles: list[list[Example]]) -> list[list[Example]]:
        """The pictures that are searched together."""
        size = max(self.config.span, self.config.window)
        return [a[i : i + size] for a in articles for i in range(0, len(a), size)]

    @torch.no_grad()
    def search(
        self, windows: list[list[Example]], greedy: bool = False, kept: Sequence[str] = ()
    ) -> tuple[Memory, Candidates, Tensor]:
        """Both levels of Fig. 3: what the decoder saw, the candidates, and each image's choice."""
        config, examples = self.config, list(chain(*windows))
        with autocast(self.inputs.device, self.inputs.texts.amp):
            memory = self.remember(examples)
            found = self.write(examples, memory, greedy)
            found = found._replace(states=found.states.float())
            if rows := [row for row, text in enumerate(kept) if text]:
                found.states[rows] = self.end_states(memory, kept)[rows, None].float()
                found.scores[rows, 0], found.scores[rows, 1:] = 0, -inf
            return memory, found, choose(self.model, found, list(map(len, windows)), config)

    def write(self, examples: list[Example], memory: Memory, greedy: bool) -> Candidates:
        """The word level. With none of the settings that go beyond the paper, plain beam search."""
        config, decoder = self.config, self.model.decoder
        beams = 1 if greedy else config.beam
        quoting = config.quote and beams > 1
        with in_fp32(CPU):
            known = [self.inputs.evidence(e) for e in examples if quoting or config.keyword_weight]
            bias, steer = self.guidance(examples, known)
        found = word_level(
            decoder, memory, beams, config.repeat_penalty, config.min_tokens, bias, steer
        )
        if config.match_weight and beams > 1:
            texts = ([*map(self.vocabulary.decode, rows)] for rows in found.tokens.tolist())
            matches = found.scores.new_tensor([*map(self.inputs.matcher.match, examples, texts)])
            found.scores.add_(config.match_weight * (matches - matches.amax(1, keepdim=True)))
            cut_off = (found.tokens != decoder.tokens.pad).sum(2) > config.max_tokens
            found.scores.sub_(cut_off.float())
            found = likeliest([found], decoder.tokens.pad, beams)
        return self.quoted(known, memory, found) if quoting else found

    def guidance(self, examples: list[Example], known: list[Evidence]) -> tuple[Any, Steer]:
        """Beyond the paper: each image's (B, 1, V) bias or 0, and what steers it word by word."""
        config, vocabulary, device = self.config, self.vocabulary, self.inputs.device
        steer: Steer = self.steering(examples) if is_steered(config) else lambda scores, _: scores
        if not any(getattr(config, name) for name in BIASES):
            return 0, steer
        bias = self.grounding(examples)
        if config.doubt_penalty:
            doubt = torch.stack([doubts(vocabulary, self.inputs.nearby(e)) for e in examples])
            bias -= config.doubt_penalty * doubt[:, None].to(device)
        if not config.keyword_weight:
            return bias, steer
        hinted = [hints(vocabulary, self.quoter.keywords, evidence) for evidence in known]
        chance, worth = torch.stack(hinted, 1)[:, :, None].to(device)
        bias = by_chance(bias, chance, vocabulary.names, config.doubt_penalty)
        bonus = config.keyword_weight * worth
        return bias + bonus, partial(spend, bonus, steer)

    def quoted(self, known: list[Evidence], memory: Memory, found: Candidates) -> Candidates:
        """Candidates in place of those `found`, cut or quoting the text. The decoder reads each."""
        vocabulary, best = self.vocabulary, []
        for evidence, rows, scores in zip(known, found.tokens.tolist(), found.scores.tolist()):
            written = [vocabulary.decode(r) for r, s in zip(rows, scores) if s > -inf] or [""]
            with in_fp32(CPU):
                best.append(self.quoter.best(evidence, written))
        texts = [[text for text, _ in each] for each in best]
        rows = ([*vocabulary.encode(text), vocabulary.tokens.end] for text in chain(*texts))
        tokens = data.pad_rows(rows, vocabulary.tokens.pad).unflatten(0, (len(best), -1))
        scores = found.scores.new_tensor([[score for _, score in each] for each in best])
        states = torch.stack([self.end_states(memory, each) for each in zip(*texts)], 1)
        return Candidates(tokens.to(scores.device), scores, states)

    @cached_property
    def quoter(self) -> Quoter:
        habits = self.setup.habits or {}
        if "states.weight" not in habits.get("keywords", {}).get("weights", {}):
            raise UserError(
                "this run lacks what --quote and --keyword-weight need; use --no-quote "
                "--keyword-weight 0, or train a new one"
            )
        return Quoter(self.config, self.vocabulary, habits)

    def steering(self, examples: list[Example]) -> Steering:
        if not self.setup.habits:
            raise UserError("only a run trained with --echo-penalty or --length-share takes either")
        pictures = self.inputs.pictures.wholes([example.source for example in examples])
        habits, device = self.setup.habits, self.inputs.device
        return Steering(self.config, self.vocabulary, habits, pictures, device)

    def end_states(self, memory: Memory, captions: Sequence[str]) -> Tensor:
        """What the coherence heads see of these captions, one for each image: (B, D)."""
        tokens, limit = self.vocabulary.tokens, self.config.max_tokens
        texts = (data.shortened(text[: data.REACH], self.inputs.pieces, limit) for text in captions)
        rows = ([*tokens.prompt, *self.vocabulary.encode(t)[:limit], tokens.end] for t in texts)
        read = data.pad_rows(rows, tokens.pad)[:, None].to(self.inputs.device)
        ends = end_states(self.model.decoder(read, memory)[0], read, tokens.end)
        return self.model.decoder.summary(ends, read)[:, 0]

    def grounding(self, examples: list[Example]) -> Tensor:
        """Beyond the paper: a bias against the tokens that an image's text lacks, (B, 1, V).

        Names and numbers pay extra, as those that are not copied are nearly always invented.
        """
        config, vocabulary = self.config, self.vocabulary
        bias = torch.zeros(len(examples), 1, vocabulary.tokens.size) - config.unseen_penalty
        bias[..., vocabulary.names] -= config.name_penalty
        bias[..., [vocabulary.tokens.end, vocabulary.tokens.pad]] = 0
        for row, text in zip(bias, map(self.inputs.text, examples)):
            row[0, [vocabulary.numbers[p] for p in text if p in vocabulary.numbers]] = 0
        return bias.to(self.inputs.device)

    def remember(self, examples: list[Example]) -> Memory:
        encoded = self.inputs.encode(examples)
        check_widths(widths(encoded), self.setup.widths)
        return self.model.remember(encoded)


def is_steered(config: Config) -> bool:
    return bool(config.echo_penalty or config.length_share)


def needs_keywords(config: Config) -> bool:
    return bool(config.quote or config.keyword_weight)


def parts(windows: list[list[Example]], images: int) -> Iterator[list[list[Example]]]:
    """Whole windows, with about so many images at a time."""
    ends = accumulate(map(len, windows))
    for _, part in groupby(windows, lambda _: (next(ends) - 1) // max(1, images)):
        yield list(part)


def learning_rate(config: Config, step: int) -> float:
    """ConCaps §5.1: straight up over the first 5% of the steps, then straight down towards 0."""
    rise = max(1, round(WARM_UP * config.steps))
    return config.rate * min((step + 1) / rise, (config.steps - step) / max(1, config.steps - rise))


class Training:
    """A new model, with its batches and its validation."""

    def __init__(self, inputs: Inputs, train: Split, val: Split, synthetic: bool) -> None:
        self.inputs, self.config, self.train, self.val = inputs, inputs.config, train, val
        self.targets = targets = Targets(inputs, train)
        self.val_articles = val.articles(self.config.val_images)
        first = next(iter(train))
        _ = inputs.texts.encoder  # a model that can't be had, or can't read so much, fails at once
        if (
            self.config.context == "matched"
            or self.config.match_weight
            or needs_keywords(self.config)
        ):
            _ = inputs.matcher.model
        sample = inputs.encode([first])

        kept = []
        if self.config.trim_vocabulary:
            names = [space + name for name in chain(*targets.pool.values()) for space in ("", " ")]
            kept = used_pieces(inputs.tokenizer, chain(map(targets.caption, train), names))
        self.setup = setup_for(
            self.config,
            train,
            synthetic,
            lambda example: len(inputs.pieces(targets.caption(example))),
            vocabulary=kept,
            widths=widths(sample),
            brought=[part for part in PARTS if part in first.source.brought],
            text_states=len(sample.text_states),
            tagger=targets.tagger.name if targets.tagger else "",
            words=common_words(map(targets.caption, train)) if self.config.picture_words else (),
        )
        torch.manual_seed(self.config.seed)
        self.captioner = Captioner(inputs, self.setup)
        self.model = self.captioner.model
        if self.config.warm_start:
            warm_start(self.model.decoder, self.config)
        fill_together(inputs, train, self.val_articles)
        if is_steered(self.config) or needs_keywords(self.config):
            self.setup = self.captioner.setup = replace(self.setup, habits=self.habits())

    def habits(self) -> dict[str, Any]:
        """What decoding needs to know of the training captions."""
        articles, inputs = self.train.articles(LENGTH_SAMPLE), self.inputs
        some = list(chain(*articles))
        captions = [self.captioner.vocabulary.encode(e.picture.caption) for e in some]
        habits = learn_habits(captions, inputs.pictures.wholes([e.source for e in some]))
        if needs_keywords(self.config):
            shown = progress(articles, desc="keywords", delay=3, leave=False)
            known = [[(inputs.evidence(e), e.picture.caption) for e in each] for each in shown]
            habits |= learn_quoting(known, habits)
        return habits

    def task(self, *phases: Phase) -> Task:
        validate = self.by_captions if self.config.lambdas[0] else self.by_loss
        chosen, batches = validate if self.val_articles else None, self.batches(self.train)
        return Task(self.config, self.setup, self.model, batches, [*phases], chosen, self.load)

    def batches(self, split: Split) -> Iterator[list[data.Group]]:
        config = self.config
        return data.window_batches(split.groups, config.window, config.batch, config.seed)

    def load(self, groups: list[data.Group], number: int) -> Loaded:
        examples = [example for group in groups for example in self.train.load(group)]
        rng = Random(f"fakes {self.config.seed} {number}")
        batch = self.targets.batch(groups, examples, self.captioner.vocabulary, rng, CPU)
        with still_usable(examples, self.inputs.pictures):
            return Loaded(batch, self.inputs.read(examples))

    def tensors(self, batch: list[data.Group] | Loaded, number: int) -> tuple[data.Batch, Encoded]:
        loaded = batch if isinstance(batch, Loaded) else self.load(batch, number)
        encoded = self.inputs.finish(loaded.read)
        check_widths(widths(encoded), self.setup.widths)
        return moved(loaded.batch, self.inputs.device), encoded

    def by_captions(self) -> Validation:
        generated = self.captioner.caption(self.val_articles)
        references = [example.references("caption") for example in chain(*self.val_articles)]
        cider = quick_cider(generated, references, "news")
        samples = [(text, truths[0]) for text, truths in zip(generated[:2], references)]
        return Validation(cider, {"val_cider": cider}, samples)

    def by_loss(self) -> Validation:
        """A model with no generation term writes no captions to judge it by."""
        steps = -(-min(self.config.val_images, len(self.val)) // self.config.batch)
        batches = zip(self.batches(self.val), range(steps))
        with autocast(self.inputs.device, self.inputs.texts.amp):
            loss = sum(self.model(*self.tensors(*each))["loss"].item() for each in batches) / steps
        return Validation(-loss, {"val_loss": loss}, [])
