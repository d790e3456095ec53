"""From pictures to the tensors that vision networks read."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL.Image import Image, Resampling
from torch import Tensor

from support.device import moved


def resized(images: list[Image], width: int, height: int) -> Tensor:
    """(B, height, width, 3) bytes, on the CPU."""
    arrays = [np.asarray(image.resize((width, height), Resampling.BILINEAR)) for image in images]
    return torch.from_numpy(np.stack(arrays))


def processed(images: list[Image], processor: Any) -> Tensor:
    """The same, at the size that a hub model's processor gives them."""
    # A strip would become huge if only its short side were scaled.
    bounded = [i.resize((min(i.width, 4 * i.height), min(i.height, 4 * i.width))) for i in images]
    ready = processor(bounded, do_rescale=False, do_normalize=False, return_tensors="pt")
    return ready.pixel_values.permute(0, 2, 3, 1).byte()


def standard(scaled: Tensor, mean: Any, std: Any, device: torch.device) -> Tensor:
    """Those bytes as a network's input, (B, 3, height, width), on the device."""
    values, mean, std = (moved(torch.as_tensor(each), device) for each in (scaled, mean, std))
    return ((values / 255 - mean) / std).permute(0, 3, 1, 2)


def pooled(maps: Tensor, side: int) -> Tensor:
    """(B, D, ·, ·) -> (B, D, side, side). Apple's GPU pools only by whole factors."""
    return F.adaptive_avg_pool2d(maps.cpu() if maps.is_mps else maps, side)
