"""ConCaps's `warm` preset: BART's weights, a context that SigLIP chooses, and a steered search.

Each of the three has a file of its own: warm_start.py, matching.py and steering.py.

Worth: unmeasured on this code. The captions are fluent, but often hold a false detail.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import torch

import data
from beam import Candidates, Steer, likeliest
from beyond.matching import Matcher, common_words
from beyond.steering import Habits, bias, learn_habits
from beyond.warm_start import warm_start
from coherence import ConCaps
from config import Config
from decoder import Decoder, Memory
from pipeline import concaps
from pipeline.examples import LENGTH_SAMPLE, Example, Split
from pipeline.formats import Setup
from support.console import UserError
from support.vocabulary import BytePairs, Tokens


class Inputs(concaps.Inputs):
    def __init__(self, config: Config, device: torch.device) -> None:
        super().__init__(config, device)
        self.matcher, self.matched = Matcher(self.pictures), config.context == "matched"

    def around(self, example: Example, limit: int) -> list[int]:
        if self.matched:
            return self.pieces(self.matcher.text(example))[:limit]
        return super().around(example, limit)

    def nearby(self, example: Example) -> list[int]:
        """The text; or all the sentences that a matched one was chosen from."""
        if not self.matched:
            return list(self.text(example)[1:-1])
        title = data.without_captions(example.article.title, example.article)
        return self.pieces(" ".join(["", title, *self.matcher.ranked(example)]).rstrip())

    def fill(self, *sets: Split | list[Example]) -> None:
        super().fill(*sets)
        if self.matched and not self.config.cache_text:  # now, as workers can't use a GPU
            deque(map(self.text, chain(*sets)), maxlen=0)


class Captioner(concaps.Captioner):
    inputs: Inputs

    def __init__(self, inputs: Inputs, setup: Setup) -> None:
        inputs.matcher.words = setup.words
        super().__init__(inputs, setup)

    def new_vocabulary(self) -> BytePairs:
        return BytePairs(self.inputs.tokenizer, self.setup.vocabulary, self.config.warm_start)

    def new_model(self) -> ConCaps:
        model = super().new_model()
        model.contexts.no_face.requires_grad_(self.uses("faces"))
        model.contexts.no_object.requires_grad_(self.uses("objects"))
        return model

    def new_decoder(self, config: Config, tokens: Tokens, widths: dict[str, int]) -> Decoder:
        return super().new_decoder(config, tokens, {k: widths[k] for k in widths if self.uses(k)})

    def uses(self, context: str) -> bool:
        kept = {"faces": self.config.max_faces, "objects": self.config.max_objects}
        return not self.config.drop_unused or kept.get(context) != 0

    def steering(self, examples: list[Example]) -> Steer:
        config, inputs, plain = self.config, self.inputs, super().steering(examples)
        each = (bias(config, self.vocabulary, inputs.text(e), inputs.nearby(e)) for e in examples)
        biases = torch.stack(list(each))[:, None].to(inputs.device)  # (B, 1, V)
        if not needs_habits(config):
            return lambda log_probs, written: plain(log_probs, written) + biases
        if not self.setup.habits:
            raise UserError("only a run trained with --echo-penalty or --length-share takes either")
        pictures = inputs.pictures.wholes([example.source for example in examples])
        habits = Habits(config, self.vocabulary, self.setup.habits, pictures, inputs.device)
        return lambda log_probs, written: habits(plain(log_probs, written) + biases, written)

    def revised(
        self, examples: list[Example], memory: Memory, kept: Sequence[str], found: Candidates
    ) -> Candidates:
        """--match-weight: favour what SigLIP matches with the picture, and what is not cut off."""
        config, pad, beams = self.config, self.vocabulary.tokens.pad, found.scores.shape[1]
        if config.match_weight and beams > 1:
            texts = ([*map(self.vocabulary.decode, rows)] for rows in found.tokens.tolist())
            matches = found.scores.new_tensor([*map(self.inputs.matcher.match, examples, texts)])
            found.scores.add_(config.match_weight * (matches - matches.amax(1, keepdim=True)))
            found.scores.sub_(((found.tokens != pad).sum(2) > config.max_tokens).float())
            found = likeliest([found], pad, beams)
        return super().revised(examples, memory, kept, found)


class Training(concaps.Training):
    inputs: Inputs

    def __init__(self, inputs: Inputs, train: Split, val: Split, synthetic: bool) -> None:
        config = inputs.config
        if config.warm_start and (config.trim_vocabulary or config.mix_layers):
            raise UserError("--warm-start needs --no-trim-vocabulary and --no-mix-layers")
        if inputs.matched or config.match_weight:
            _ = inputs.matcher.model  # one that can't be had fails at once
        super().__init__(inputs, train, val, synthetic)
        if needs_habits(config):
            some = list(chain(*train.articles(LENGTH_SAMPLE)))
            captions = [self.captioner.vocabulary.encode(e.picture.caption) for e in some]
            habits = learn_habits(captions, inputs.pictures.wholes([e.source for e in some]))
            self.captioner.setup = replace(self.captioner.setup, habits=habits)

    def new_captioner(self, setup: Setup) -> Captioner:
        if self.config.picture_words:
            words = common_words(map(self.targets.caption, self.train))
            setup = replace(setup, words=tuple(words))
        captioner = Captioner(self.inputs, setup)
        if self.config.warm_start:
            warm_start(captioner.model.decoder, self.config)
        return captioner


def needs_habits(config: Config) -> bool:
    return bool(config.echo_penalty or config.length_share)
