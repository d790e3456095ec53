"""A generated corpus, and encoders with random weights, for timing train.py with no download."""

from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import torch
from PIL import Image

from experiments.timed_pairs import WIDTHS, Size
from support.corpus import Article, Picture, write_corpus

PICTURES = 200  # distinct files and captions, which the records use over and over
PICTURES_EACH, PARAGRAPHS_EACH = 4, 20


def words(rng: Random, size: Size, count: int) -> str:
    """Each word is one token."""
    return " ".join(f"w{number}" for number in rng.choices(range(5, size.vocabulary), k=count))


def write_articles(folder: Path, records: int, size: Size, brought: bool) -> Path:
    """Articles twice as long as a context, so that every picture has a text of its own.

    The pictures come with their faces and objects, as `brought` features or else as boxes.
    """
    rng, noise = Random(0), np.random.default_rng(0)
    paragraphs = [words(rng, size, 2 * size.text // PARAGRAPHS_EACH) for _ in range(20_000)]
    with write_corpus(folder) as writer:
        pictures = []
        for n in range(min(records, PICTURES)):
            pixels = noise.integers(256, size=(30, 40, 3), dtype=np.uint8)
            Image.fromarray(pixels).resize((640, 480)).save(writer.place(f"{n}.jpg"))
            shapes = {part: (getattr(size, part), WIDTHS[part]) for part in ("faces", "objects")}
            arrays: Any = {k: noise.random(shape).astype(np.float16) for k, shape in shapes.items()}
            np.savez(writer.place(f"{n}.npz"), **arrays)
            caption = words(rng, size, size.caption)
            box = ((0, 0, 99, 99),)
            found: Any = {"features": f"{n}.npz"} if brought else {"faces": box, "objects": box}
            pictures.append(Picture(f"{n}.jpg", caption, **found))
        for n in range(records // PICTURES_EACH):
            blocks: list[str | Picture] = [*rng.choices(paragraphs, k=PARAGRAPHS_EACH)]
            for i in range(PICTURES_EACH):
                blocks.insert(PARAGRAPHS_EACH // 3 + 3 * i, rng.choice(pictures))
            writer.add(Article(str(n), "train", words(rng, size, 8), tuple(blocks)))
    return folder


def write_models(folder: Path, size: Size, large: bool) -> dict[str, str]:
    """RoBERTa-large and ResNet-152, or small ones, and a tagger. Gives the settings for them."""
    from tokenizers import Tokenizer, models, pre_tokenizers
    from torchvision.models import get_model
    from transformers import (
        PreTrainedTokenizerFast,
        RobertaConfig,
        RobertaForTokenClassification,
        RobertaModel,
    )
    from transformers.utils import logging

    logging.disable_progress_bar()
    torch.manual_seed(0)
    special = {"bos": "<s>", "pad": "<pad>", "eos": "</s>", "unk": "<unk>", "mask": "<mask>"}
    names = [*special.values(), *(f"w{number}" for number in range(5, size.vocabulary))]
    core = Tokenizer(models.WordLevel({name: n for n, name in enumerate(names)}, "<unk>"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    roles = {f"{role}_token": name for role, name in special.items()}
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=core, **roles)

    def shape(layers: int, width: int, **more: Any) -> Any:
        return RobertaConfig(
            vocab_size=size.vocabulary,
            hidden_size=width,
            num_hidden_layers=layers,
            num_attention_heads=width // 64,
            intermediate_size=4 * width,
            max_position_embeddings=size.text + 2,
            **more,
        )

    labels = dict(enumerate(("O", "B-PER", "B-ORG")))
    made: dict[str, Any] = {
        "text_model": RobertaModel(shape(24, 1024) if large else shape(1, 64)),
        "ner": RobertaForTokenClassification(shape(1, 64, id2label=labels)),
    }
    for name, model in made.items():
        model.save_pretrained(folder / name)
        tokenizer.save_pretrained(folder / name)
    resnet = folder / ("resnet152.pt" if large else "resnet18.pt")
    torch.save(get_model(resnet.stem, zero_init_residual=True).state_dict(), resnet)
    return {name: str(folder / name) for name in made} | {"image_model": str(resnet)}
