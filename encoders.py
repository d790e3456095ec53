"""The four encoders of ConCaps §3.1: text, image, faces and objects.

All four are frozen, and are plain objects rather than modules: no checkpoint holds them, and no
`.train()` reaches them. What is learned on top of them is `ContextEncoder`, below.

Shapes: B images, U distinct texts, S items in a context, D its feature width, K boxes.
A `Context` is (B, S, D) features, with a (B, S) mask that is false for padding.

Departures from the paper:
- RoBERTa-large is 1024 wide, not 2048, and the mix covers its embeddings too: 25 states.
- The whole picture is scaled to a square, so that every patch has a place in it.
- A vision encoder from the hub can take the ResNet's place, with its own scaling.
- An image may have no face or no object, so those contexts begin with a learned "nothing".
"""

from dataclasses import dataclass
from functools import cached_property
from math import isqrt
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from PIL.Image import Image
from torch import Tensor, nn

from config import Pictures, Texts
from support import detectors, pretrained
from support.device import autocast, cast_for_amp
from support.pixels import pooled, processed, resized, standard
from support.tensors import Context

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
CROPS_AT_ONCE = 64


class TextEncoder:
    """§3.1, encoder 1: the hidden states of RoBERTa, or of BART's encoder."""

    def __init__(self, config: Texts, device: torch.device) -> None:
        self.model = pretrained.load_text_encoder(config.text_model, config.text_tokens).to(device)
        self.all_layers = config.mix_layers

    @torch.no_grad()
    def __call__(self, tokens: Tensor, mask: Tensor) -> list[Tensor]:
        """(U, S) tokens -> a list of (U, S, D) states."""
        tokens, mask = tokens.to(self.model.device), mask.to(self.model.device)
        output = self.model(tokens, mask, output_hidden_states=self.all_layers)
        return list(output.hidden_states) if self.all_layers else [output.last_hidden_state]


class PictureEncoder:
    """§3.1, encoders 2-4. Each network is loaded when it is first needed.

    Boxes are (K, 4) tensors of left, top, right and bottom, in pixels.
    """

    def __init__(self, config: Pictures, device: torch.device) -> None:
        self.config, self.device = config, device

    @torch.no_grad()
    def look(self, scaled: Tensor) -> tuple[Tensor, Tensor]:
        """Encoder 2: the ResNet's last block before pooling; 7 x 7 patches at 224 pixels.

        (B, height, width, 3) bytes -> the patches, (B, S, D), and the whole picture, (B, D).
        """
        if not self.from_hub:
            maps = self.resnet(standard(scaled, IMAGENET_MEAN, IMAGENET_STD, self.device))
            whole = maps.mean((2, 3))
        else:
            mean, std = self.processor.image_mean, self.processor.image_std
            with autocast(self.device, self.config.cpu_amp):
                output = self.vision(standard(scaled, mean, std, self.device))
            maps, whole = output.last_hidden_state.float(), output.pooler_output
            if maps.dim() == 3:  # a Transformer's tokens: any class token, then the patches
                side = isqrt(maps.shape[1])
                whole = maps[:, 0] if maps.shape[1] > side**2 else whole
                maps = maps[:, -(side**2) :].transpose(1, 2).unflatten(2, (side, side))
        if self.config.image_grid:
            maps = pooled(maps, self.config.image_grid)  # (B, D, side, side)
        return maps.flatten(2).transpose(1, 2), whole.flatten(1).float()

    @torch.no_grad()
    def face_boxes(self, images: list[Image]) -> list[Tensor]:
        """Encoder 3, first half: MTCNN's boxes in each image, largest first."""
        return [boxes[: self.config.max_faces] for boxes in detectors.by_mtcnn(self.mtcnn, images)]

    @torch.no_grad()
    def faces(self, crops: list[Image]) -> Tensor:
        """Encoder 3, second half: FaceNet's embedding of each crop, or the ResNet's."""
        if self.config.face_model == "resnet":
            return self.objects(crops)
        return self.facenet(self.pixels(crops, 160, 160, mean=127.5 / 255, std=128 / 255))

    @torch.no_grad()
    def object_boxes(self, images: list[Image]) -> list[Tensor]:
        """Encoder 4, first half: the boxes of YOLO or DETR in each image, surest first."""
        size, least = self.config.detector_size, self.config.confidence
        if Path(self.config.detector).suffix == ".pt":
            found = detectors.by_yolo(self.yolo, images, size, least, self.device)
        else:
            found = detectors.by_detr(self.detr, images, size, least, self.pixels)
        return [boxes[: self.config.max_objects] for boxes in found]

    @torch.no_grad()
    def objects(self, crops: list[Image]) -> Tensor:
        """Encoder 4, second half: the ResNet's pooled features of each crop, (K, D)."""
        size = self.config.crop_size
        parts = [crops[i : i + CROPS_AT_ONCE] for i in range(0, len(crops), CROPS_AT_ONCE)]
        return torch.cat([self.look(self.scaled(p, size))[1] for p in parts])

    def scaled(self, images: list[Image], size: int) -> Tensor:
        """As the image model wants them: (B, height, width, 3) bytes, on the CPU."""
        return processed(images, self.processor) if self.from_hub else resized(images, size, size)

    def pixels(
        self,
        images: list[Image],
        width: int,
        height: int,
        mean: Any = IMAGENET_MEAN,
        std: Any = IMAGENET_STD,
    ) -> Tensor:
        """Scale and standardise: (B, 3, height, width)."""
        return standard(resized(images, width, height), mean, std, self.device)

    @cached_property
    def from_hub(self) -> bool:
        """Whether the image model is one of transformers', in place of the paper's ResNet."""
        return pretrained.vision_type(self.config.image_model) != pretrained.PLAIN_RESNET

    @cached_property
    def vision(self) -> Any:
        model = pretrained.load_vision(self.config.image_model).to(self.device)
        cast_for_amp(model, self.device, self.config.cpu_amp)
        return model

    @cached_property
    def processor(self) -> Any:
        return pretrained.load_processor(self.config.image_model)

    @cached_property
    def resnet(self) -> nn.Module:
        return pretrained.load_resnet(self.config.image_model).to(self.device)

    @cached_property
    def mtcnn(self) -> Any:
        from facenet_pytorch import MTCNN

        device = "cpu" if self.device.type == "mps" else self.device  # see `pooled`
        return MTCNN(keep_all=True, select_largest=True, device=device).eval()

    @cached_property
    def facenet(self) -> nn.Module:
        return pretrained.load_facenet(self.config.face_model).to(self.device)

    @cached_property
    def detr(self) -> Any:
        return pretrained.load_detr(self.config.detector).to(self.device)

    @cached_property
    def yolo(self) -> Any:
        return pretrained.load_yolo(self.config.detector)


@dataclass
class Encoded:
    """What the frozen encoders make of a batch."""

    text_states: list[Tensor]  # a (U, S, D) for each layer; images may share a text
    text_mask: Tensor  # (U, S)
    text_of: Tensor  # (B,) which of the U texts each image has
    image: Context
    faces: Context
    objects: Context


class ContextEncoder(nn.Module):
    """The learned part of §3.1: from the frozen encoders' output to X^T, X^I, X^F and X^O."""

    def __init__(self, text_states: int, widths: dict[str, int]) -> None:
        super().__init__()
        self.layer_mix = nn.Parameter(torch.zeros(text_states), requires_grad=text_states > 1)
        self.no_face = nn.Parameter(torch.randn(widths["faces"]))
        self.no_object = nn.Parameter(torch.randn(widths["objects"]))

    def forward(self, encoded: Encoded) -> dict[str, Context]:
        # X^T = Σ_l softmax(w)_l · state_l, term by term: a stack of all states would be large
        weights = self.layer_mix.softmax(0)
        text = weights[0] * encoded.text_states[0]
        for weight, state in zip(weights[1:], encoded.text_states[1:]):
            text = text + weight * state
        return {
            "text": Context(text[encoded.text_of], encoded.text_mask[encoded.text_of]),
            "image": standardised(encoded.image),
            "faces": prepend(self.no_face, standardised(encoded.faces)),
            "objects": prepend(self.no_object, standardised(encoded.objects)),
        }


def standardised(context: Context) -> Context:
    """Give each vector mean 0 and variance 1; the vision networks' scales differ widely."""
    features, mask = context
    return Context(F.layer_norm(features, features.shape[-1:]), mask)


def prepend(vector: Tensor, context: Context) -> Context:
    """Add an item that is always there, so that attention never faces an empty set."""
    features, mask = context
    first = vector.expand(len(features), 1, -1)
    return Context(torch.cat([first, features], 1), F.pad(mask, (1, 0), value=True))
