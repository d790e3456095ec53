"""Stand-ins that need no download: tiny pretrained models on disk, and random model inputs."""

import json
import os
import shutil
from functools import cached_property
from unittest import mock

import torch

import data
import evaluate
import train
from coherence import ConCaps
from config import preset
from encoders import Encoded
from mssrd import MSSRD, ReDecoder
from pipeline.flags import flags
from sources import toy
from support.corpus import Corpus
from support.corpus_writer import write_corpus
from support.tensors import Context, pad_rows
from support.vocabulary import Tokens, Words

TOKENS = Tokens(size=12, prompt=(0,), end=2, pad=1, banned=(0, 1, 3))
WIDTHS = {"text": 10, "image": 6, "faces": 5, "objects": 6}
SIZES = {"width": 16, "heads": 2, "feed_forward": 24, "head_width": 8, "redecoder_width": 12}
LAYERS = {"layers": 2, "mixer": "convolution", "dropout": 0.0}  # more to go wrong than in `small`


def concaps(tokens=TOKENS, **settings):
    torch.manual_seed(settings.get("seed", 0))
    config = preset(**SIZES | LAYERS | {"max_tokens": 12} | settings)
    return ConCaps(config, tokens, WIDTHS, text_states=3).eval(), config


WORDS = Words(list("abcdefgh")).tokens
REFERENCES = pad_rows([[4, 5, 6, 7, 2], [8, 2], [9, 10, 11, 2]], WORDS.pad)


def mssrd(again=ReDecoder, **settings):
    """A model, and the regions of three images."""
    torch.manual_seed(0)
    config = preset("mssrd", **SIZES | {"max_tokens": 8} | settings)
    return MSSRD(config, WORDS, 6, redecoder=again).eval(), context([5, 2, 3], 6)


def words(row):
    return [word for word in row.tolist() if word != TOKENS.pad]


def context(lengths, width):
    """Padding holds random numbers too, so that a leak shows."""
    lengths = torch.tensor(lengths)
    features = torch.randn(len(lengths), int(lengths.max()), width)
    return Context(features, torch.arange(features.shape[1]) < lengths[:, None])


def encoded(images, widths=WIDTHS):
    """Texts of several lengths; every third image has no face, and every fourth no object."""
    text = context([3 + i % 4 for i in range(images)], widths["text"])
    return Encoded(
        [text.features, torch.randn_like(text.features), torch.randn_like(text.features)],
        text.mask,
        torch.arange(images),
        context([4] * images, widths["image"]),
        context([i % 3 for i in range(images)], widths["faces"]),
        context([i % 4 for i in range(images)], widths["objects"]),
    )


def alone(batch, row):
    """One image of an `Encoded`, with no padding."""

    def cut(features, mask):
        return Context(features[row][mask[row]][None], mask[row][mask[row]][None])

    texts = [cut(states, batch.text_mask) for states in batch.text_states]
    parts = [cut(*part) for part in (batch.image, batch.faces, batch.objects)]
    return Encoded([text.features for text in texts], texts[0].mask, torch.tensor([0]), *parts)


def batch(sizes, articles=None, without_fake=(), tokens=TOKENS):
    """Windows of the given sizes, with random captions."""
    articles = articles or range(len(sizes))
    groups = [data.Group(article, tuple(range(n))) for article, n in zip(articles, sizes)]

    def caption(length):
        return torch.randint(4, tokens.size, (length,)).tolist()

    true = [caption(2 + i % 5) for i in range(sum(sizes))]
    fake = [row if i in without_fake else caption(len(row) + 1) for i, row in enumerate(true)]
    return data.make_batch(groups, true, fake, tokens)


class Tiny:
    """Each model is made when it is first asked for."""

    def __init__(self, folder):
        self.folder = folder

    @cached_property
    def corpus(self):
        with write_corpus(self.folder / "toy") as writer:
            toy.build(writer, articles=14)
        return self.folder / "toy"

    @cached_property
    def tokenizer(self):
        from transformers import RobertaTokenizer

        special = {name: i for i, name in enumerate(["<s>", "<pad>", "</s>", "<unk>", "<mask>"])}
        articles = list(Corpus(self.corpus))
        texts = [text for a in articles for text in a.paragraphs + [p.caption for p in a.pictures]]
        blank = RobertaTokenizer(vocab=special, merges=[], model_max_length=256)
        return blank.train_new_from_iterator(texts, 600, show_progress=False)

    def saved(self, name, kind, config):
        torch.manual_seed(0)
        kind(config).save_pretrained(self.folder / name)
        self.tokenizer.save_pretrained(self.folder / name)
        return str(self.folder / name)

    @cached_property
    def roberta(self):
        from transformers import RobertaConfig, RobertaModel

        config = RobertaConfig(
            vocab_size=len(self.tokenizer),
            hidden_size=16,
            num_hidden_layers=2,
            num_attention_heads=2,
            intermediate_size=16,
            max_position_embeddings=258,
        )
        return self.saved("roberta", RobertaModel, config)

    @cached_property
    def bart(self):
        from transformers import BartConfig, BartForConditionalGeneration

        sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": SIZES["feed_forward"]}
        sides = {f"{side}_{k}": v for side in ("encoder", "decoder") for k, v in sizes.items()}
        config = BartConfig(vocab_size=len(self.tokenizer), d_model=16, init_std=0.4, **sides)
        return self.saved("bart", BartForConditionalGeneration, config)

    @cached_property
    def detr(self):
        from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig

        backbone = ResNetConfig(embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4)
        sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 8}
        sides = {f"{side}_{k}": v for side in ("encoder", "decoder") for k, v in sizes.items()}
        config = DetrConfig(backbone_config=backbone, d_model=16, num_queries=3, **sides)
        return self.saved("detr", DetrForObjectDetection, config)

    @cached_property
    def resnet(self):
        from torchvision.models import resnet18

        torch.manual_seed(0)
        torch.save(resnet18().state_dict(), self.folder / "resnet18.pt")
        return str(self.folder / "resnet18.pt")

    @cached_property
    def siglip(self):
        from transformers import SiglipConfig, SiglipImageProcessor, SiglipModel

        sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
        sizes["num_attention_heads"] = 2
        ids = {"vocab_size": len(self.tokenizer), "bos_token_id": 0, "eos_token_id": 2}
        config = SiglipConfig(text_config=sizes | ids, vision_config=sizes | {"image_size": 64})
        SiglipImageProcessor(size={"height": 64, "width": 64}).save_pretrained(
            self.folder / "siglip"
        )
        return self.saved("siglip", SiglipModel, config)

    @cached_property
    def tagger(self):
        """A spaCy pipeline that knows the toy corpus's names, and only those."""
        import spacy

        nlp = spacy.blank("en")
        people = [{"label": "PERSON", "pattern": name} for name in sum(toy.CAST.values(), ())]
        cities = [{"label": "GPE", "pattern": city} for city in toy.CITIES]
        nlp.add_pipe("entity_ruler").add_patterns(people + cities)
        nlp.to_disk(self.folder / "tagger")
        return str(self.folder / "tagger")

    def settings(self, **more):
        models = {"text_model": self.roberta, "image_model": self.resnet, "detector": self.detr}
        pictures = {"image_size": 64, "crop_size": 32, "detector_size": 64, "confidence": 0.1}
        short = {"steps": 4, "batch": 6, "max_tokens": 24, "min_count": 1, "ner": self.tagger}
        return SIZES | models | pictures | short | {"cpu_amp": False} | more

    def config(self, **more):
        return preset(**self.settings(**more))

    def flags(self, **more):
        return flags(self.settings(**{"data": self.corpus, "device": "cpu"} | more))

    def train(self, out, **more):
        train.main(self.flags(out=out, **more))
        return out

    def trained_and_scored(self, corpus, **more):
        """The scores of a short run on `corpus`, without the slow Java ones."""
        run = self.train(corpus.with_name("run"), data=corpus, steps=2, **more)
        with mock.patch.dict(os.environ, PATH=""):
            evaluate.main(["--run", str(run)])
        [file] = run.glob("*/metrics.json")
        return json.loads(file.read_text())

    @cached_property
    def concaps_run(self):
        return self.train(self.folder / "concaps", steps=40, rate=0.02, validate_every=20)

    @cached_property
    def mssrd_run(self):
        settings = {"steps": 12, "scst_steps": 3, "rate": 0.02, "validate_every": 6}
        return self.train(self.folder / "mssrd", model="mssrd", **settings)


def log(run):
    return [json.loads(line) for line in (run / "log.jsonl").read_text().splitlines()]


def weights(run, name="last.pt"):
    return torch.load(run / name, weights_only=True)["model"]


def edited(tiny, folder, change):
    """A copy of the tiny corpus, with `change` applied to each article's record."""
    shutil.copytree(tiny.corpus, folder)
    records = [json.loads(line) for line in (folder / "articles.jsonl").read_text().splitlines()]
    for record in records:
        change(record, [block for block in record["blocks"] if block["type"] == "image"])
    (folder / "articles.jsonl").write_text("".join(json.dumps(r) + "\n" for r in records))
    return folder
