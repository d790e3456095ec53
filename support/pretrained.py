"""Getting other people's weights. A model that can't be had is an error, never a random one."""

import json
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from inspect import signature
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from PIL import Image
from torch import nn

from support.console import UserError

YOLO_RELEASE = "https://github.com/ultralytics/assets/releases/download/v8.4.0"
RESNETS = ("resnet18", "resnet34", "resnet50", "resnet101", "resnet152")
PLAIN_RESNET = "torchvision"  # its class, with weights from there, from timm or from a file


@contextmanager
def loading(name: str, flag: str) -> Iterator[None]:
    """Turn whatever a library raises for a missing or broken model into one line."""
    try:
        with redirect_stdout(sys.stderr):  # downloads announce themselves, which would spoil --json
            yield
    except Exception as error:
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0][:200]
        raise UserError(
            f"could not load {name} ({cause}); check the name and the connection, "
            f"or choose another with {flag}"
        ) from error


def from_hub(load: Callable[..., Any], name: str, **options: Any) -> Any:
    """Use the copy on disk if there is one, so that a second run needs no network."""
    from huggingface_hub.utils import logging as hub_logging
    from transformers.utils import logging

    logging.set_verbosity_error()
    hub_logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        return load(name, local_files_only=True, **options)
    except (OSError, ValueError):
        return load(name, **options)


def hub_model(kind: Any, name: str, **options: Any) -> Any:
    """`kind.from_pretrained`, refusing a checkpoint that would leave weights random."""
    options.setdefault("dtype", torch.float32)
    model, report = from_hub(kind.from_pretrained, name, output_loading_info=True, **options)
    missing = [key for key in report["missing_keys"] if not key.startswith("pooler.")]
    if missing:
        raise ValueError(f"it has no weights for {missing[0]}")
    return frozen(model)


def frozen(model: nn.Module) -> Any:
    """With no gradient and no dropout."""
    return model.eval().requires_grad_(False)


def hub_tokenizer(name: str, **options: Any) -> Any:
    """`AutoTokenizer.from_pretrained`, refusing the empty one that it makes from no files."""
    from transformers import AutoTokenizer

    def load(name: str, **options: Any) -> Any:
        tokenizer = AutoTokenizer.from_pretrained(name, **options)
        if len(tokenizer) <= len(tokenizer.all_special_ids):
            raise ValueError("it has no tokenizer files")
        return tokenizer

    return from_hub(load, name, **options)


def load_tokenizer(name: str) -> Any:
    """A byte-pair tokenizer to which a literal "</s>" in a text is only text."""
    with loading(name, "--text-model"):
        tokenizer = hub_tokenizer(name, split_special_tokens=True)
        if None in (tokenizer.bos_token_id, tokenizer.eos_token_id, tokenizer.pad_token_id):
            raise ValueError("its tokenizer is not that of a RoBERTa or a BART")
    return tokenizer


def load_text_encoder(name: str, tokens: int) -> Any:
    """A RoBERTa, or the encoder half of a BART, that can read so many tokens."""
    from transformers import AutoModel

    with loading(name, "--text-model"):
        model = hub_model(AutoModel, name)
        if model.main_input_name != "input_ids":
            raise ValueError("it is not a text model")
    # RoBERTa counts its two unused positions, and BART does not.
    limit = model.config.max_position_embeddings - (0 if model.config.is_encoder_decoder else 2)
    if tokens > limit:
        raise UserError(f"{name} reads {limit} tokens; lower --text-tokens")
    return model.get_encoder() if model.config.is_encoder_decoder else model


def vision_type(name: str) -> str:
    """PLAIN_RESNET, or else transformers' `model_type`, as the model's own config.json has it."""
    from huggingface_hub import hf_hub_download

    if name in RESNETS or Path(name).is_file():
        return PLAIN_RESNET
    with loading(name, "--image-model"):
        local = Path(name).is_dir()
        file = (
            Path(name, "config.json")
            if local
            else from_hub(hf_hub_download, name, filename="config.json")
        )
        about = json.loads(Path(file).read_bytes())
    from_timm = not local and about.get("architecture") in RESNETS
    return PLAIN_RESNET if from_timm else about.get("model_type", "")


def load_processor(name: str) -> Any:
    from transformers import AutoImageProcessor

    with loading(name, "--image-model"):
        return from_hub(AutoImageProcessor.from_pretrained, name)


def load_vision(name: str) -> Any:
    """A vision encoder, such as DINOv2, ViT or ResNet, or the picture half of a SigLIP."""
    from transformers import AutoModel

    with loading(name, "--image-model"):
        model = hub_model(AutoModel, name)
        model = getattr(model, "vision_model", model)
        if "pixel_values" not in signature(model.forward).parameters:
            raise ValueError("it is not a vision model")
    for module in model.modules():
        if isinstance(module, nn.MultiheadAttention) and module.batch_first:  # SigLIP's pooling
            module.register_forward_pre_hook(patches_first)
    return model


def patches_first(_: nn.Module, inputs: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
    """The same values, in the order that it reads. Else it copies its weights for each patch."""
    return tuple(x.transpose(0, 1).contiguous().transpose(0, 1) for x in inputs)


def load_siglip(name: str) -> tuple[Any, Any]:
    """Its tokenizer and both its halves. The plain tokenizer class needs no sentencepiece."""
    from transformers import AutoModel, PreTrainedTokenizerFast

    with loading(name, "--image-model"):
        if vision_type(name) != "siglip":
            raise ValueError("only a SigLIP matches words; or use --context nearest")
        model = hub_model(AutoModel, name)
        return from_hub(PreTrainedTokenizerFast.from_pretrained, name), model


def load_resnet(name: str) -> nn.Module:
    """A torchvision ResNet up to its last block: images (B, 3, H, W) to (B, D, H/32, W/32)."""
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file
    from torchvision import models

    with loading(name, "--image-model"):
        if name in RESNETS:
            weights = models.get_model_weights(name)["IMAGENET1K_V1"].get_state_dict()
        elif not Path(name).is_file():
            weights = load_file(from_hub(hf_hub_download, name, filename="model.safetensors"))
        elif Path(name).suffix == ".safetensors":
            weights = load_file(name)
        else:
            weights = torch.load(name, map_location="cpu", weights_only=True)
        # A ResNet's number counts its layers: the first, the last, and those of its blocks.
        depth = 2 + sum(bool(re.fullmatch(r"layer\d\.\d+\.conv\d\.weight", key)) for key in weights)
        if f"resnet{depth}" not in RESNETS:
            raise ValueError(f"it holds none of {', '.join(RESNETS)}")
        resnet = models.get_model(f"resnet{depth}")
        resnet.load_state_dict(weights)
    resnet.to(memory_format=torch.channels_last)  # as the pixels come
    return frozen(nn.Sequential(*list(resnet.children())[:-2]))


def load_facenet(name: str) -> nn.Module:
    """FaceNet with the VGGFace2 weights, or with those in a file."""
    with loading(name, "--face-model"):
        from facenet_pytorch import InceptionResnetV1

        if name == "vggface2":
            return frozen(InceptionResnetV1(pretrained=name))
        weights = torch.load(name, map_location="cpu", weights_only=True)
        model = InceptionResnetV1()
        model.load_state_dict({k: v for k, v in weights.items() if not k.startswith("logits.")})
        return frozen(model)


def load_detr(name: str) -> Any:
    from transformers import DetrForObjectDetection

    with loading(name, "--detector"):
        return hub_model(DetrForObjectDetection, name)


def load_yolo(name: str) -> Any:
    """A YOLO file, or one of ultralytics' releases by name, with analytics and auto-install off.

    Never make the result a child module: its `train` and `eval` start a training run.
    """
    home = Path(torch.hub.get_dir()) / "ultralytics"
    with loading(name, "--detector"):
        home.mkdir(parents=True, exist_ok=True)
        file = Path(name)
        if not file.is_file():
            if not re.fullmatch(r"yolo[\w-]+\.pt", name):
                raise ValueError("no such file")
            file = home / name
            if not file.is_file():
                torch.hub.download_url_to_file(f"{YOLO_RELEASE}/{name}", str(file))
        os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_VERBOSE="0")
        os.environ.update(ULTRALYTICS_SAFE_LOAD="1")  # or it unpickles whatever the file holds
        os.environ.setdefault("YOLO_CONFIG_DIR", str(home))
        with undisturbed(), TemporaryDirectory() as scratch:
            from ultralytics import YOLO

            # It rewrites names: yolov3.pt becomes yolov3u.pt, and a path loses its apostrophes.
            return YOLO(shutil.copyfile(file, Path(scratch, "detector.pt")))


@contextmanager
def undisturbed() -> Iterator[None]:
    """Put back what ultralytics changes for the whole process."""
    kept, threads = (Image.open, torch.save), torch.get_num_threads()
    unset = not os.environ.get("OMP_NUM_THREADS")
    try:
        yield
    finally:
        Image.open, torch.save = kept
        torch.set_num_threads(threads)
        if unset:
            os.environ.pop("OMP_NUM_THREADS", None)
