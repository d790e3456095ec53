"""What a trained model did on its way to a text, as plain numbers: scores, attention and gates.

Shapes: W images in a window, C candidates, T tokens, H heads, S items in a context.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from itertools import combinations, pairwise
from statistics import fmean
from typing import Any, NamedTuple

import torch
from torch import Tensor

import pipeline.concaps
import pipeline.mssrd
from decoder import CrossAttention, Decoder, Keys, Memory
from pipeline.examples import Example
from support.device import autocast


class Candidate(NamedTuple):
    text: str
    generation: float | None
    vertical: float | None  # None where that head was not trained
    horizontal: float | None  # the mean beside the other images' chosen captions, if there are any


class Gaze(NamedTuple):
    """Where the decoder looked as it began each word of a caption."""

    words: list[str]
    text: list[str]  # the words that it read, each with the space before it; <s> and </s> too
    weights: dict[str, list[list[float]]]  # by context, a row for each word; a row sums to 1


class Window(NamedTuple):
    candidates: list[list[Candidate]]  # for each image, the likeliest first
    choices: list[int]  # the caption level's path
    totals: tuple[float, float]  # the CapSeqScores of plain beam's path, and of that one
    gazes: list[Gaze]


class Stage(NamedTuple):
    """A paragraph, and the gates that the next stage put on it. The last stage has none."""

    text: str
    words: list[str]  # with </s>, which the re-decoder reads too
    kept: list[float]  # R of eq. 7, for each word
    missed: list[float]  # 1 - R of eq. 10, for each region


@torch.no_grad()
def trace_window(
    captioner: pipeline.concaps.Captioner,
    window: list[Example],
    captions: list[str],
    kept: Sequence[str] = (),
) -> Window:
    """Search one window again, and follow the decoder through the `captions` that it was given."""
    model, config, vocabulary = captioner.model, captioner.config, captioner.vocabulary
    memory, found, choices = captioner.search([window], kept=kept)
    texts = captioner.texts(window, found, kept)
    with autocast(captioner.inputs.device):
        states = found.states
        vertical = model.vertical_score(states)  # (W, C)
        pairs = model.horizontal_score(states[:, None, :, None], states[None, :, None, :])
    images, chosen = range(len(window)), choices.tolist()
    has_vertical, has_horizontal = model.heads_of(1), model.heads_of(2)

    def horizontal(path: list[int], holding: int | None = None) -> float | None:
        """The mean over the path's pairs, or over those that hold one image."""
        among = [pair for pair in combinations(images, 2) if holding in (None, *pair)]
        scores = [pairs[i, j, path[i], path[j]].item() for i, j in among if j - i < config.window]
        return fmean(scores) if scores and has_horizontal else None

    def candidate(i: int, a: int) -> Candidate:
        return Candidate(
            texts[i][a],
            found.scores[i, a].item(),
            vertical[i, a].item() if has_vertical else None,
            horizontal([*chosen[:i], a, *chosen[i + 1 :]], i),
        )

    def total(path: list[int]) -> float:
        g, v = (scores[list(images), path].mean().item() for scores in (found.scores, vertical))
        return g + config.vertical_weight * v + config.horizontal_weight * (horizontal(path) or 0)

    def tokens(i: int) -> list[int]:
        """A text can be spelt in other byte pairs than were written, so look for those first."""
        rows = found.tokens[i].tolist()
        if captions[i] not in texts[i]:
            rows = captioner.search([[window[i]]], greedy=True)[1].tokens[0].tolist()
        for row in rows:
            if vocabulary.decode(row) == captions[i]:
                return row[: row.index(vocabulary.tokens.end)]
        return vocabulary.encode(captions[i])[: config.max_tokens]

    return Window(
        [[candidate(i, a) for a in range(len(texts[i]))] for i in images],
        chosen,
        (total([0] * len(window)), total(chosen)),
        [gaze(captioner, window[i], one_image(memory, i), tokens(i)) for i in images],
    )


def one_image(memory: Memory, i: int) -> Memory:
    return [
        {name: Keys(*(part[i : i + 1] for part in keys)) for name, keys in layer.items()}
        for layer in memory
    ]


def gaze(
    captioner: pipeline.concaps.Captioner, example: Example, memory: Memory, tokens: list[int]
) -> Gaze:
    tokenizer, read = captioner.inputs.tokenizer, captioner.inputs.text(example)
    with autocast(captioner.inputs.device, captioner.inputs.texts.amp):
        weights = attention(captioner.model.decoder, memory, tokens)
    text = whole_words(tokenizer, read)
    weights["text"] = torch.stack([weights["text"][:, at].sum(1) for _, at in text], 1)
    written = whole_words(tokenizer, [captioner.vocabulary.pieces[token] for token in tokens])
    starts = {at.start: " ".join(word.split()) for word, at in written if word.strip()}
    return Gaze(
        list(starts.values()),
        [word for word, _ in text],
        {name: rows[list(starts)].tolist() for name, rows in weights.items()},
    )


def whole_words(tokenizer: Any, pieces: Sequence[int]) -> list[tuple[str, slice]]:
    """Join byte pairs into words, each with its place among them. Special tokens stand alone."""
    decode = partial(tokenizer.decode, clean_up_tokenization_spaces=False)
    special = set(tokenizer.all_special_ids)
    starts = [
        i
        for i, piece in enumerate(pieces)
        if i == 0 or special & {pieces[i - 1], piece} or decode([piece])[:1].isspace()
    ]
    return [(decode(list(pieces[a:b])), slice(a, b)) for a, b in pairwise([*starts, len(pieces)])]


def attention(decoder: Decoder, memory: Memory, tokens: list[int]) -> dict[str, Tensor]:
    """For one image: a (T + 1, S) for each context, as a mean over layers and heads.

    Row t belongs to the state that predicts token t, which has read only the tokens before it.
    """
    seen, prompt = defaultdict(list), decoder.tokens.prompt

    def keep(name: str, look: CrossAttention, inputs: tuple[Tensor, Keys], _: Tensor) -> None:
        real = inputs[1].mask.flatten()
        seen[name].append(attention_weights(look, *inputs)[0, :, len(prompt) - 1 :, real])

    layers: Any = decoder.layers
    with ExitStack() as hooks:
        for layer in layers:
            for name, look in layer.cross.items():
                hooks.enter_context(look.register_forward_hook(partial(keep, name)))
        decoder(torch.tensor([[[*prompt, *tokens]]], device=memory[0]["text"].keys.device), memory)
    return {name: torch.cat(heads).mean(0) for name, heads in seen.items()}


def attention_weights(look: CrossAttention, x: Tensor, source: Keys) -> Tensor:
    """softmax(q·k / √d), which the fused kernel never hands out: (B, H, queries, S)."""
    queries = look.split_heads(look.query(x.flatten(1, 2)))
    scores = (queries @ source.keys.transpose(2, 3)).float() / queries.shape[-1] ** 0.5
    return scores.masked_fill(~source.mask, -torch.inf).softmax(-1)


@torch.no_grad()
def trace_stages(
    captioner: pipeline.mssrd.Captioner, example: Example, first: str | None = None
) -> list[Stage]:
    """Write one image's paragraphs again, and keep the gates. `first` is its known stage 0."""
    model, vocabulary, regions = captioner.model, captioner.vocabulary, captioner.regions([example])
    centred = model.centred(regions)
    outside = (
        [first] if first is not None and captioner.inputs.drafts else captioner.drafts([example])
    )
    stages, given = [], captioner.rows(outside, captioner.inputs.device)
    with autocast(captioner.inputs.device):
        drafts = model.write(regions, captioner.config.stages + 1, given)
        for draft in drafts:
            tokens, kept, missed = draft[0].tolist(), [], []
            if draft is not drafts[-1]:
                selection = model.again.select(draft, centred)
                kept, missed = selection.words[0].tolist(), selection.regions[0].tolist()
            words = [vocabulary.words[token] for token in tokens]
            if kept and captioner.config.draft == "blank":
                words = words[-1:]  # </s> is all that it read
            text = outside[0] if draft is given else vocabulary.decode(tokens)
            stages.append(Stage(text, words, kept, missed))
    return stages
