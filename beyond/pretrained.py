"""Beyond the papers: captions with no training, from two pretrained models.

A vision-language model (VLM) says what it sees, in one short sentence. It never reads the article,
which supplies the names and facts in one whole sentence of its own. A picture with no article gets
a sentence on its background instead. SigLIP scores each sentence against the picture, and those
that it doubts are left out, so a caption may be empty. ConCaps's caption level then chooses an
article's captions together. docs/pretrained.md has what this was measured to be worth.
"""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import chain, combinations, islice, product, repeat
from math import inf
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from PIL.Image import Image

import data
from beam import caption_level
from pipeline.examples import Example, Record
from support import manifest
from support.cache import Cache, key, model_identity
from support.console import notice, progress
from support.device import amp_type
from support.pretrained import from_hub, hub_model, loading
from support.sentences import sentences

VLM = "HuggingFaceTB/SmolVLM-500M-Instruct"
SIGLIP = "google/siglip-base-patch16-224"

PROMPT = "Describe this image in one short sentence."
SUBJECT, BACKGROUND = "This is a picture of", "In the background there"  # how its answers begin
BEAMS, MAX_TOKENS = 3, 20
STOP_BONUS = 1.0  # for the full stop's log-probability: the VLM errs most in a sentence's tail
LONGEST_SIDE = 1024  # pixels
AT_ONCE = 8  # pictures, for the VLM
WINDOW, CAPTION_BEAMS = 16, 8  # pictures that are chosen together, and the paths that are kept

NEARBY = {-1: 8, +1: 4}  # sentences before and after the picture that may be quoted
QUOTE_WORDS = range(6, 46)
DOUBTED = -5.0  # SigLIP's logit, below which a sentence is left out
SURE = -3.5  # the least log-probability, by the VLM, of a sentence on the background
LEFT_OUT = -12.0  # the score of a missing part, which a sentence must beat

NEUTRAL = {
    **dict.fromkeys(("man", "woman", "lady", "guy"), "person"),
    **dict.fromkeys(("men", "women", "ladies", "guys"), "people"),
    **dict.fromkeys(("boy", "girl"), "child"),
    **dict.fromkeys(("boys", "girls"), "children"),
}
PRONOUN = r"(?:he|she|it|they|him|them|his|her|its|their|those|such|both|others?)\b"
LEANS = re.compile(
    rf"^(?:\S+ ){{0,4}}{PRONOUN}|, {PRONOUN}"  # a pronoun early in the sentence, or after a comma
    r"|^(?:\w+,|(?:and|but|or|so|yet|then|that|here|soon|later|in addition|as a result)\b)"
    r"|\b(?:also(?! called| known)|however|thus|therefore|instead|for example|for instance"
    r"|this|these|another|the same|the former|the latter"
    r"|we|our|you|note that|notice that|the figure|figure \d+|chapter)\b",  # the author's asides
    re.IGNORECASE,
)


class Sentence(NamedTuple):
    text: str
    score: float  # a log-probability


class Candidate(NamedTuple):
    parts: tuple[str, ...]
    quoted: str
    score: float


NOTHING, EMPTY = Sentence("", LEFT_OUT), Candidate((), "", 2 * LEFT_OUT)


def pretrained_system(
    config: object, device: torch.device, vlm: str | None = None
) -> Callable[..., list[Record]]:
    return Captioner(Models(device, vlm or VLM)).write


class Captioner:
    def __init__(self, models: "Models") -> None:
        self.models = models

    def write(self, articles: list[list[Example]], kept: Sequence[str] = ()) -> list[Record]:
        """For each example, its caption, the sentence of it that is `quoted`, and `candidates`."""
        examples = list(chain(*articles))
        own = list(islice(chain(kept, repeat("")), len(examples)))
        wanted = [example for example, text in zip(examples, own) if not text]
        batches = [wanted[i : i + AT_ONCE] for i in range(0, len(wanted), AT_ONCE)]
        each = chain.from_iterable(map(self.candidates, batches))
        found = iter(list(progress(each, total=len(wanted), desc="pictures", delay=3, leave=False)))
        records: list[Record] = []
        for article in articles:
            theirs = own[len(records) : len(records) + len(article)]
            records += choose([[EMPTY] if text else next(found) for text in theirs], theirs)
        return records

    def candidates(self, batch: list[Example]) -> Iterator[list[Candidate]]:
        said = self.models.say(batch, SUBJECT)
        behind = iter(self.models.say([e for e in batch if not e.article.paragraphs], BACKGROUND))
        for example, subjects in zip(batch, said):
            seen = self.believed(example, grounded(subjects, example))
            if example.article.paragraphs:
                yield with_quote(seen, self.believed(example, quotable(example)))
            else:
                yield self.with_background(example, seen, next(behind))

    def believed(self, example: Example, found: list[Sentence], after: str = "") -> list[Sentence]:
        """Those that SigLIP does not doubt, best first. Each score gains log P(it matches).

        That term levels off at 0, so a risky detail can't win by pleasing SigLIP.
        """
        logits = self.models.match(example, [f"{after} {s.text}".strip() for s in found])
        matches = F.logsigmoid(torch.tensor(logits)).tolist()
        scored = [Sentence(s.text, s.score + match) for s, match in zip(found, matches)]
        passed = [s for s, logit in zip(scored, logits) if logit >= DOUBTED and s.score > LEFT_OUT]
        return sorted(passed, key=lambda s: -s.score)

    def with_background(
        self, example: Example, seen: list[Sentence], endings: list[Sentence]
    ) -> list[Candidate]:
        """A sentence on the background must be a sure one, and name something new."""
        whole = [Sentence(f"{BACKGROUND.lower()} {s.text}", s.score) for s in endings]
        sure = [s for s in grounded(whole, example) if s.score >= SURE]
        found = [EMPTY]
        for first in seen:
            new = [s for s in sure if words(s.text)[-1] not in words(first.text)]
            seconds = self.believed(example, new[:1], after=first.text)
            found += [joined(first, second) for second in [*seconds, NOTHING]]
        return found


def joined(first: Sentence, second: Sentence, quoted: str = "") -> Candidate:
    parts = tuple(filter(None, (first.text, second.text)))
    return Candidate(parts, quoted, first.score + second.score)


def with_quote(seen: list[Sentence], quotes: list[Sentence]) -> list[Candidate]:
    pairs = product([*seen, NOTHING], [*quotes[:BEAMS], NOTHING])
    return [joined(first, quote, quote.text) for first, quote in pairs]


def words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())


def holds(text: str, phrase: str) -> bool:
    """Whatever their capitals and punctuation."""
    return f" {' '.join(words(phrase))} " in f" {' '.join(words(text))} "


def neutral(text: str) -> str:
    """The VLM often mistakes a woman for a man, or the reverse, and SigLIP does not notice."""
    text = re.sub(r"[\w-]+", lambda word: NEUTRAL.get(word[0], word[0]), text)
    text = re.sub(r"\ba person and (?:a )?person\b", "two people", text)
    text = re.sub(r"\ba child and (?:a )?child\b", "two children", text)
    return re.sub(r"\b(people|children) and \1\b", r"\1", text)


def grounded(said: list[Sentence], example: Example) -> list[Sentence]:
    """The VLM's whole sentences, but for any with a name or number that the nearby text lacks."""
    article = example.article
    sides = (islice(data.paragraphs(article, example.position, way), 3) for way in NEARBY)
    known = set(words(" ".join([data.without_captions(article.title, article), *chain(*sides)])))
    found: dict[str, Sentence] = {}
    for sentence in said:
        text = neutral(sentence.text)
        ends = text.endswith(".") and sentences(f"{text} Next") == [text, "Next"]  # unlike "St."
        names = " ".join(word for word in re.findall(r"\w+", text) if not word.islower())
        if ends and words(text) and known.issuperset(words(names)):
            found.setdefault(text, Sentence(text[0].upper() + text[1:], sentence.score))
    return list(found.values())


def quotable(example: Example) -> list[Sentence]:
    """The nearest sentences that stand alone and are no caption's. A paragraph away costs 1."""
    article, position = example.article, example.position
    captions = [text for p in article.pictures for text in (p.caption, p.description) if text]

    def outwards(way: int) -> Iterator[Sentence]:
        blocks = article.blocks[position + 1 :] if way > 0 else article.blocks[:position][::-1]
        for distance, paragraph in enumerate(b for b in blocks if isinstance(b, str)):
            for text in filter(stands_alone, sentences(paragraph)[::way]):
                copied = any(holds(caption, text) for caption in captions)
                if not copied and data.without_captions(text, article) == text:
                    yield Sentence(text, -distance)

    return [found for way, count in NEARBY.items() for found in islice(outwards(way), count)]


def stands_alone(text: str) -> bool:
    """A whole statement of a caption's length, with no word that leans on its neighbours."""
    closed = all(text.count(a) == text.count(b) for a, b in ("()", "[]", "“”"))
    whole = text[0].isupper() and text.rstrip('"”)').endswith(".") and text.count('"') % 2 == 0
    return closed and whole and len(text.split()) in QUOTE_WORDS and not LEANS.search(text)


def choose(options: list[list[Candidate]], kept: list[str]) -> list[Record]:
    """An article's captions. None has a sentence of another, or of a kept one."""
    taken, records = [text for text in kept if text], list[Record]()
    for start in range(0, len(options), WINDOW):
        window = []
        for found in options[start : start + WINDOW]:
            free = [c for c in found if not any(p in text for p in c.parts for text in taken)]
            window.append(sorted(free, key=lambda c: -c.score))
        for found, choice, own in zip(window, together(window), kept[start:]):
            chosen = Candidate((own,), "", 0) if own else found.pop(choice)
            taken += chosen.parts
            listed = [c for c in [chosen, *found] if c.parts]
            shown = [{"caption": " ".join(c.parts), "score": round(c.score, 4)} for c in listed]
            caption = " ".join(chosen.parts)
            records.append({"generated": caption, "quoted": chosen.quoted, "candidates": shown})
    return records


def together(window: list[list[Candidate]]) -> list[int]:
    """ConCaps Fig. 3, step 2, where the horizontal score only forbids a shared sentence."""
    images, most = len(window), max(map(len, window))
    single, pairs = torch.full((images, most), -inf), torch.zeros(images, images, most, most)
    for i, found in enumerate(window):
        single[i, : len(found)] = torch.tensor([c.score for c in found])
    for i, j in combinations(range(images), 2):
        for (a, first), (b, second) in product(enumerate(window[i]), enumerate(window[j])):
            if set(first.parts) & set(second.parts):
                pairs[i, j, a, b] = -inf
    return caption_level(single[None], pairs[None], CAPTION_BEAMS)[0].tolist()


class Models:
    """The VLM and SigLIP behind the disk cache. Each is loaded when it is first needed."""

    def __init__(self, device: torch.device, name: str) -> None:
        self.device, self.name, self.cache = device, name, Cache()
        self.dtype = amp_type(device, cpu_amp=True) or torch.float32

    def say(self, examples: list[Example], opening: str) -> list[list[Sentence]]:
        """For each picture, the VLM's likeliest ways to finish a sentence that begins so."""

        def compute(new: list[Example]) -> list[bytes]:
            return [json.dumps(s).encode() for s in self.generate(list(map(load, new)), opening)]

        asked = PROMPT, opening, BEAMS, MAX_TOKENS, STOP_BONUS
        keys = [self.key(self.name, example, asked) for example in examples]
        stored = self.cache.fetch(keys, examples, compute)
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

    def generate(self, images: list[Image], opening: str) -> list[list[Sentence]]:
        processor, model = self.vlm
        ask = {"type": "text", "text": PROMPT}
        answer = {"role": "assistant", "content": [{"type": "text", "text": opening}]}
        chats = [
            [{"role": "user", "content": [{"type": "image", "image": image}, ask]}, answer]
            for image in images
        ]
        inputs = processor.apply_chat_template(
            chats,
            continue_final_message=True,
            tokenize=True,
            padding=True,
            return_dict=True,
            return_tensors="pt",
        ).to(self.device, self.dtype)
        stop = processor.tokenizer.convert_tokens_to_ids(".")
        found = model.generate(
            **inputs,
            do_sample=False,
            num_beams=BEAMS,
            num_return_sequences=BEAMS,
            length_penalty=0.0,  # a score is the whole sentence's log-probability
            early_stopping=True,
            max_new_tokens=MAX_TOKENS,
            eos_token_id=[stop, processor.tokenizer.eos_token_id],
            pad_token_id=processor.tokenizer.eos_token_id,
            sequence_bias=[[[stop], STOP_BONUS]],
            output_scores=True,
            return_dict_in_generate=True,
        )
        written = found.sequences[:, inputs["input_ids"].shape[1] :]
        texts = processor.batch_decode(written, skip_special_tokens=True)
        scores = (found.sequences_scores - STOP_BONUS).tolist()
        said = [Sentence(text.strip(), score) for text, score in zip(texts, scores)]
        return [said[i : i + BEAMS] for i in range(0, len(said), BEAMS)]

    def logits(self, image: Image, texts: list[str]) -> list[float]:
        """SigLIP was trained on texts padded to its full length."""
        tokenizer, processor, model = self.siglip
        length = model.config.text_config.max_position_embeddings
        tokens = tokenizer(texts, padding="max_length", truncation=True, max_length=length)
        pixels = processor(images=image, return_tensors="pt").to(self.device, self.dtype)
        ids = torch.tensor(tokens.input_ids, device=self.device)
        return model(input_ids=ids, **pixels).logits_per_image[0].tolist()

    @cached_property
    def vlm(self) -> tuple[Any, Any]:
        from transformers import AutoModelForImageTextToText, AutoProcessor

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
            model = hub_model(AutoModel, SIGLIP, dtype=self.dtype)
            tokenizer = from_hub(PreTrainedTokenizerFast.from_pretrained, SIGLIP)
            processor = from_hub(AutoImageProcessor.from_pretrained, SIGLIP)
        return tokenizer, processor, model.to(self.device)


def load(example: Example) -> Image:
    image = example.source.image
    image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    return image
