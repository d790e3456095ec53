"""Other people's detectors, run on batches. Each gives (K, 4) boxes for each image, in pixels."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor

from support.pretrained import undisturbed


def by_mtcnn(mtcnn: Any, images: list[Image]) -> list[Tensor]:
    """Faces, largest first."""

    def find(alike: list[Image]) -> list[Tensor]:
        smaller = [image.copy() for image in alike]
        for image in smaller:
            image.thumbnail((1600, 1600))  # bounds the memory that a huge photograph takes
        if min(smaller[0].size) < 20:  # below its smallest face, MTCNN fails
            return [torch.zeros(0, 4) for _ in alike]
        found = (np.array([] if b is None else b, np.float32) for b in mtcnn.detect(smaller)[0])
        scale = alike[0].width / smaller[0].width
        return [torch.from_numpy(boxes).view(-1, 4) * scale for boxes in found]

    return by_size(images, find)


def by_yolo(
    yolo: Any, images: list[Image], size: int, confidence: float, device: torch.device
) -> list[Tensor]:
    """Objects, surest first."""
    options = {"imgsz": size, "conf": confidence, "iou": 0.6}

    def find(alike: list[Image]) -> list[Tensor]:
        with undisturbed():
            found = yolo.predict(alike, verbose=False, device=device, **options)
        return [each.boxes.xyxy.cpu() for each in found]

    return by_size(images, find)


def by_detr(
    detr: Any, images: list[Image], size: int, confidence: float, pixels: Callable
) -> list[Tensor]:
    """Objects, surest first. `pixels(images, width, height)` makes the network's input."""

    def fitted(image: Image) -> tuple[int, ...]:
        return tuple(max(32, round(n * size / max(image.size))) for n in image.size)

    def surest(image: Image, scores: Tensor, boxes: Tensor) -> Tensor:
        order = scores.argsort(descending=True)
        centres, sides = boxes[order[scores[order] >= confidence]].split(2, -1)
        corners = torch.cat([centres - sides / 2, centres + sides / 2], -1)  # (K, 4) in 0..1
        return corners * torch.tensor(image.size * 2)

    def find(alike: list[Image]) -> list[Tensor]:
        output = detr(pixels(alike, *fitted(alike[0])))
        scores = output.logits.softmax(-1)[..., :-1].amax(-1)  # the last class is "no object"
        return list(map(surest, alike, scores.cpu(), output.pred_boxes.cpu()))

    return by_size(images, find, fitted)


def by_size(
    images: list[Image],
    find: Callable[[list[Image]], Sequence[Tensor]],
    size_of: Callable[[Image], Hashable] = lambda image: image.size,
) -> list[Tensor]:
    """Images of one size go together. Padding would make the boxes depend on the batch."""
    groups, found = defaultdict(list), dict[int, Tensor]()
    for number, image in enumerate(images):
        groups[size_of(image)].append(number)
    for numbers in groups.values():
        found.update(zip(numbers, find([images[number] for number in numbers])))
    return [found[number] for number in range(len(images))]
