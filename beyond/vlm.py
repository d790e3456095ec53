"""Two pretrained models behind the disk cache: a vision-language model (VLM), and SigLIP.

The VLM answers a question about a picture, and SigLIP scores how well a text matches one.
pretrained.py makes captions of the two. `FirstStage` gives MSSRD the VLM's words as its drafts.
"""

import json
from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

import torch
from PIL.Image import Image

from pipeline.examples import Example
from support import manifest
from support.cache import Cache, key, model_identity
from support.console import UserError, notice, progress
from support.device import amp_type, autocast
from support.pretrained import from_hub, hub_model, loading
from support.sentences import sentences

VLM = "HuggingFaceTB/SmolVLM-500M-Instruct"
SIGLIP = "google/siglip2-base-patch16-224"

PARAGRAPH, SUBJECT = "Describe this image in three short sentences.", "This is a picture of"
BEAMS, SENTENCE_TOKENS, PARAGRAPH_TOKENS = 3, 20, 40
STOP_BONUS = 1.0  # for the full stop's log-probability: the VLM errs most in a sentence's tail
LONGEST_SIDE = 1024  # pixels
AT_ONCE = 8  # pictures, in beam search


class Sentence(NamedTuple):
    text: str
    score: float  # a log-probability


class Question(NamedTuple):
    example: Example
    prompt: str
    opening: str  # the answer's first words, which the VLM goes on from


class FirstStage:
    """--first-stage pretrained: the VLM's greedy paragraph, with its errors left for the gates."""

    origin = "pretrained"

    def __init__(self, config: object, device: torch.device) -> None:
        self.models = Models(device, VLM)

    def of(self, examples: Iterable[Example]) -> list[str]:
        asked = [Question(example, PARAGRAPH, SUBJECT) for example in examples]
        if lacking := [each.example.id for each in asked if not each.example.source.file.is_file()]:
            raise UserError(f"the first stage can't read {lacking[0]}; it needs the image file")
        size, drafts = BEAMS * AT_ONCE, []
        for i in progress(range(0, len(asked), size), desc="drafts", delay=3, leave=False):
            for (said,) in self.models.say(asked[i : i + size], paragraph=True):
                text = said.text[:1].upper() + said.text[1:]
                drafts.append(" ".join(s for s in sentences(text) if s.endswith(".")) or text)
        return drafts


class Models:
    """Each is loaded when it is first needed."""

    def __init__(self, device: torch.device, name: str) -> None:
        self.device, self.name, self.cache = device, name, Cache()
        self.dtype = amp_type(device, cpu_amp=True) or torch.float32

    def say(self, questions: list[Question], paragraph: bool = False) -> list[list[Sentence]]:
        """The VLM's likeliest ways to finish each answer's first sentence; or its `paragraph`."""

        def compute(new: list[Question]) -> list[bytes]:
            return [json.dumps(said).encode() for said in self.generate(new, paragraph)]

        search = [PARAGRAPH_TOKENS] if paragraph else [BEAMS, SENTENCE_TOKENS, STOP_BONUS]
        keys = [self.key(self.name, example, (*texts, *search)) for example, *texts in questions]
        stored = self.cache.fetch(keys, questions, compute)
        return [[Sentence(*each) for each in json.loads(value)] for value in stored]

    def match(self, example: Example, texts: list[str]) -> list[float]:
        """SigLIP's logit for the picture with each text."""

        def compute(new: list[str]) -> list[bytes]:
            return [json.dumps(logit).encode() for logit in self.logits(load(example), new)]

        picture = self.key(SIGLIP, example, "match")
        keys = [key(picture, text) for text in texts]
        return [json.loads(value) for value in self.cache.fetch(keys, texts, compute)]

    def key(self, model: str, example: Example, asked: object) -> bytes:
        digest = bytes.fromhex(manifest.digest(example.source.file))
        return key("pretrained", model_identity(model), self.dtype, asked, LONGEST_SIDE, digest)

    def generate(self, questions: list[Question], paragraph: bool) -> list[list[Sentence]]:
        processor, model = self.vlm
        inputs = processor.apply_chat_template(
            [chat(question, processor.tokenizer.get_added_vocab()) for question in questions],
            continue_final_message=True,
            tokenize=True,
            padding=True,
            return_dict=True,
            return_tensors="pt",
        ).to(self.device, self.dtype)
        stop, end = processor.tokenizer.convert_tokens_to_ids("."), processor.tokenizer.eos_token_id
        sentence = {
            "num_beams": BEAMS,
            "num_return_sequences": BEAMS,
            "length_penalty": 0.0,  # a score is the whole sentence's log-probability
            "early_stopping": True,
            "max_new_tokens": SENTENCE_TOKENS,
            "eos_token_id": [stop, end],
            "sequence_bias": [[[stop], STOP_BONUS]],
            "output_scores": True,
        }
        search = (
            {"max_new_tokens": PARAGRAPH_TOKENS, "eos_token_id": end} if paragraph else sentence
        )
        found = model.generate(
            **inputs, **search, do_sample=False, pad_token_id=end, return_dict_in_generate=True
        )
        written = found.sequences[:, inputs["input_ids"].shape[1] :]
        texts = [text.strip() for text in processor.batch_decode(written, skip_special_tokens=True)]
        if paragraph:
            return [[Sentence(text, 0.0)] for text in texts]
        said = [*map(Sentence, texts, (found.sequences_scores - STOP_BONUS).tolist())]
        return [said[i : i + BEAMS] for i in range(0, len(said), BEAMS)]

    def logits(self, image: Image, texts: list[str]) -> list[float]:
        """SigLIP was trained on lower-case texts, padded to its full length."""
        tokenizer, processor, model = self.siglip
        length, lower = model.config.text_config.max_position_embeddings, [*map(str.lower, texts)]
        tokens = tokenizer(lower, padding="max_length", truncation=True, max_length=length)
        pixels = processor(images=image, return_tensors="pt").to(self.device)
        ids = torch.tensor(tokens.input_ids, device=self.device)
        with autocast(self.device, cpu_amp=True):
            return model(input_ids=ids, **pixels).logits_per_image[0].tolist()

    @cached_property
    def vlm(self) -> tuple[Any, Any]:
        from transformers import AutoModelForImageTextToText, AutoProcessor

        vars(self).pop("siglip", None)  # for a moment, loading takes half as much memory again
        notice(f"Loading {self.name}. Its first use downloads it, unless it is a folder.")
        with loading(self.name, "--vlm"):
            model = hub_model(AutoModelForImageTextToText, self.name, dtype=self.dtype)
            processor = from_hub(AutoProcessor.from_pretrained, self.name, do_image_splitting=False)
            if not processor.chat_template:
                raise ValueError("it has no chat template, so it can't be asked")
            processor.tokenizer.padding_side = "left"
        return processor, model.to(self.device)

    @cached_property
    def siglip(self) -> tuple[Any, Any, Any]:
        from transformers import AutoImageProcessor, AutoModel, PreTrainedTokenizerFast

        with loading(SIGLIP, "--run"):
            model = hub_model(AutoModel, SIGLIP)  # as stored, so most of its words stay on disk
            tokenizer = from_hub(PreTrainedTokenizerFast.from_pretrained, SIGLIP)
            processor = from_hub(AutoImageProcessor.from_pretrained, SIGLIP)
        return tokenizer, processor, model.to(self.device)


def chat(question: Question, special: Iterable[str]) -> list[dict[str, Any]]:
    """The prompt may hold an article's words, which must not pass for a `special` token."""
    image, prompt = {"type": "image", "image": load(question.example)}, question.prompt
    for token in filter(str.strip, special):
        prompt = prompt.replace(token, " ")
    return [
        {"role": "user", "content": [image, {"type": "text", "text": prompt}]},
        {"role": "assistant", "content": [{"type": "text", "text": question.opening}]},
    ]


def load(example: Example) -> Image:
    image = example.source.image
    image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    return image
