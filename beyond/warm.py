"""ConCaps's `warm` preset: BART's weights, a context that SigLIP chooses, and a steered search.

Each of the three has a file of its own: warm_start.py, matching.py and steering.py.

Worth: docs/results.md has its scores. The captions are fluent, but often hold a false detail.
"""

from collections import deque
from dataclasses import replace
from itertools import chain

import torch

from beam import Steer
from beyond.matching import Matcher, common_words
from beyond.steering import bias
from beyond.warm_start import warm_start
from coherence import ConCaps
from config import Config
from decoder import Decoder
from pipeline import concaps
from pipeline.examples import Example, Split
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
        each = [bias(config, self.vocabulary, inputs.text(example)) for example in examples]
        biases = torch.stack(each)[:, None].to(inputs.device)  # (B, 1, V)
        return lambda log_probs, written: plain(log_probs, written) + biases


class Training(concaps.Training):
    inputs: Inputs

    def __init__(self, inputs: Inputs, train: Split, val: Split, synthetic: bool) -> None:
        config = inputs.config
        if config.warm_start and (config.trim_vocabulary or config.mix_layers):
            raise UserError("--warm-start needs --no-trim-vocabulary and --no-mix-layers")
        if inputs.matched:
            _ = inputs.matcher.model  # one that can't be had fails at once
        super().__init__(inputs, train, val, synthetic)

    def new_captioner(self, setup: Setup) -> Captioner:
        if self.config.picture_words:
            words = common_words(map(self.targets.caption, self.train))
            setup = replace(setup, words=tuple(words))
        captioner = Captioner(self.inputs, setup)
        if self.config.warm_start:
            warm_start(captioner.model.decoder, self.config)
        return captioner
