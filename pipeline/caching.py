"""What the features of pictures and of texts share: into the cache, and out of it as a batch."""

import shutil
from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
from safetensors.torch import save
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from support import parallel
from support.cache import Cache
from support.console import UserError, notice, progress
from support.device import moved
from support.tensors import Context

Item = TypeVar("Item")
CHUNK = 16  # pictures or texts that go through an encoder, and into the cache, together
FULLEST = 0.9  # share of the free disk that the cache may take; checkpoints need some too


def pack(features: Tensor, **others: Tensor) -> bytes:
    return save({"features": features.half().cpu().contiguous(), **others})


def padded(tables: Sequence[Tensor], device: torch.device) -> Context:
    """Stack tables of different lengths, as fp32."""
    if len(widths := {table.shape[-1] for table in tables}) > 1:
        raise UserError(
            f"the pictures' features have different widths, {sorted(widths)}; "
            "give every picture of the corpus its own features, or none"
        )
    features = pad_sequence(list(tables), batch_first=True).to(device).float()
    lengths = moved(torch.tensor([len(table) for table in tables]), device)
    return Context(features, torch.arange(features.shape[1], device=device) < lengths[:, None])


class NoRoom(UserError):
    def __init__(self, sizes: str) -> None:
        self.sizes = sizes
        super().__init__(
            f"{sizes}; set CONCAPS_CACHE to a folder with more room "
            "(for texts, --no-cache-text also helps)"
        )


def fill(
    cache: Cache, what: str, items: list[Item], compute: Callable[[list[Item]], object]
) -> None:
    """Run `compute` over items that are not cached yet, after saying what room they will take."""
    if not items:
        return
    if len(items) <= CHUNK:
        compute(items)
        return
    # A sample from all over the corpus tells the size.
    sample, before = items[:: len(items) // CHUNK][:CHUNK], cache.written
    compute(sample)
    count = len(items) * parallel.on_this_machine()[1]  # each process has as many
    need = (cache.written - before) * count / len(sample)
    free = shutil.disk_usage(cache.file).free
    notice(f"Caching {count:,} {what}: about {need / 1e6:,.0f} MB in {cache.file}")
    if need > FULLEST * free:
        raise NoRoom(f"The {what} need {need / 1e9:,.1f} GB and the disk has {free / 1e9:,.1f} GB")
    with progress(total=len(items), desc=what) as bar:
        for start in range(0, len(items), CHUNK):
            chunk = items[start : start + CHUNK]
            compute(chunk)
            bar.update(len(chunk))


def check_widths(found: dict[str, int], trained: dict[str, int]) -> None:
    for part, width in found.items():
        if width != trained[part]:
            raise UserError(
                f"the model reads {part} features of width {trained[part]}, not {width}; "
                "give it pictures whose features were made like those that it was trained on"
            )
