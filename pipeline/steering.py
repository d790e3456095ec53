"""Beyond the paper: what steers a weakly trained decoder, and picks among the captions it writes.

Such a decoder invents names, repeats itself, and has no sense of how long a caption should be. Its
likeliest caption is seldom its best: one that many of its samples agree with is safer.

Shapes: B images, C candidates, N samples, T tokens, V vocabulary, D a picture's width.
"""

from collections import Counter
from collections.abc import Sequence
from math import inf, log
from statistics import fmean
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from beam import Candidates, likeliest, next_word_scores
from decoder import Decoder, Memory
from metrics import CiderD
from support.presets import Config
from support.vocabulary import BytePairs

TEMPERATURE, LIKELIEST = 0.7, 20  # of the samples, which draw from so many words
BRACKET_COST = 3  # or "(a) (b) (c)" fills up a caption that is too short
LENGTH_SLACK, LENGTH_COST = 0.9, 4  # the best share of the expected length, and the cost of others
MATCHED = 5  # candidates that are matched with the picture, which is slow


def learn_habits(captions: Sequence[list[int]], pictures: Tensor) -> dict[str, Any]:
    """From training captions: how many use each token, and how long those of a picture are."""
    habits = {"captions": len(captions), "uses": dict(Counter(t for c in captions for t in {*c}))}
    lengths = torch.tensor([max(1.0, len(caption)) for caption in captions]).log()
    x = F.normalize(pictures)  # (·, D)
    centred = x - x.mean(0)
    # Ridge regression: log length = w · picture + b
    w = torch.linalg.solve(centred.T @ centred + torch.eye(x.shape[1]), centred.T @ lengths)
    return habits | {"w": w.tolist(), "b": (lengths.mean() - x.mean(0) @ w).item()}


class Steering:
    """For one batch of images. It changes the next word's scores, and ranks whole captions."""

    def __init__(
        self, config: Config, vocabulary: BytePairs, habits: dict[str, Any], pictures: Tensor
    ) -> None:
        self.config, self.tokens = config, vocabulary.tokens
        self.expected = (F.normalize(pictures) @ torch.tensor(habits["w"]) + habits["b"]).exp()
        self.shortest = (config.length_share * self.expected).clamp(max=0.9 * config.max_tokens)
        self.brackets = [vocabulary.encode(text)[-1] for text in ("(", " (")]
        self.similarity = CiderD([[]] * habits["captions"])  # by rare tokens; lengths come apart
        self.similarity.images_with = Counter({(t,): n for t, n in habits["uses"].items()})
        self.similarity.SIGMA = inf
        uses = torch.ones(self.tokens.size)
        uses[list(habits["uses"])] = torch.tensor(list(habits["uses"].values())).float()
        self.rarity = 1 - uses.log() / log(habits["captions"] + 1)  # (V,) from 0 to 1
        self.rarity[vocabulary.names] /= 2  # a name may well come twice
        self.rarity[self.tokens.pad] = 0

    def __call__(self, scores: Tensor, written: Tensor) -> Tensor:
        """(B, C, V) log-probabilities of the word that follows the (B, C, T) written ones."""
        early = (written.shape[2] < self.shortest)[:, None].to(scores.device)
        scores[..., self.tokens.end].masked_fill_(early, -inf)
        scores[..., self.brackets] -= BRACKET_COST * bool(self.config.length_share)
        echoes = self.config.echo_penalty * self.rarity.to(scores.device)[written]
        return scores.scatter_add_(2, written, -echoes)

    def sample(self, decoder: Decoder, memory: Memory, bias: Tensor | float) -> Candidates:
        """N random captions for each image. All share one seed, so batch mates change nothing."""
        config, tokens, device = self.config, self.tokens, decoder.embedding.weight.device
        prompt = torch.tensor(tokens.prompt, device=device).expand(
            len(self.expected), config.samples, -1
        )
        states, past = decoder(prompt, memory)
        written, ends = prompt[..., :0], states[:, :, -1]
        done, rng = prompt[..., 0] < 0, torch.Generator().manual_seed(0)
        while not done.all():
            scores = next_word_scores(
                decoder, states[:, :, -1], written, done, config.repeat_penalty, config.min_tokens
            )
            scores, words = self(scores.add_(bias), written).topk(min(LIKELIEST, tokens.size))
            gumbel = -torch.rand(scores.shape[1:], generator=rng).log().neg().log().to(device)
            word = words.gather(2, (scores / TEMPERATURE + gumbel).argmax(2, keepdim=True))
            states, past = decoder(word, memory, past, prompt.shape[2] + written.shape[2])
            written = torch.cat([written, word], 2)
            ends = torch.where(done[..., None], ends, states[:, :, 0])
            done = done | (word[..., 0] == tokens.end) | (written.shape[2] > config.max_tokens)
        return Candidates(written, torch.zeros_like(done).float(), decoder.summary(ends, written))

    def by_consensus(self, beams: Candidates, samples: Candidates) -> Candidates:
        """The best of both, by their mean similarity to the other samples and by their length."""
        scores = []
        for own, drawn, expected in zip(*map(self.words, (beams, samples)), self.expected.tolist()):
            scores.append([self.merit(caption, drawn, expected) for caption in own + drawn])
        merits = beams.scores.new_tensor(scores).split(
            [beams.scores.shape[1], self.config.samples], 1
        )
        sound = merits[0].masked_fill(~beams.scores.isfinite(), -inf)
        both = [beams._replace(scores=sound), samples._replace(scores=merits[1])]
        return likeliest(both, self.tokens.pad, max(MATCHED, self.config.beam))

    def merit(self, caption: list[int], samples: list[list[int]], expected: float) -> float:
        others = [self.similarity(caption, each) for each in samples if each is not caption]
        misfit = log(max(1, len(caption)) / (LENGTH_SLACK * expected)) ** 2
        return log(fmean(others or [0]) + 1e-6) - LENGTH_COST * misfit * bool(
            self.config.length_share
        )

    def words(self, found: Candidates) -> list[list[list[int]]]:
        marks = self.tokens.pad, self.tokens.end
        return [
            [[t for t in row if t not in marks] for row in rows] for rows in found.tokens.tolist()
        ]
