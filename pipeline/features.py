"""The frozen picture encoders behind the disk cache, for training and captioning alike."""

import json
import os
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL.Image import Image
from safetensors.torch import load, save
from torch import Tensor

from config import Config
from encoders import PictureEncoder
from pipeline.caching import CHUNK, NoRoom, fill, pack, padded
from support import manifest
from support.cache import Cache, key, model_identity
from support.console import notice
from support.corpus import Picture
from support.device import CPU, in_fp32, moved
from support.images import BadImage, load_image
from support.tensors import Context

PIXELS_AT_ONCE = 8_000_000  # large photographs, and their crops, go in smaller groups
BROUGHT = ("faces", "objects", "regions", "boxes")


@dataclass
class Source:
    """A picture and the folder that its paths start from. Files are read when first needed."""

    picture: Picture
    folder: Path
    digest: bytes = field(default=b"", compare=False, repr=False)  # of its file, once known

    @property
    def file(self) -> Path:
        return self.folder / self.picture.path

    @cached_property
    def image(self) -> Image:
        return load_image(self.file)

    @cached_property
    def brought(self) -> dict[str, Tensor]:
        """The arrays that the corpus has for this picture, in place of our own encoders'."""
        if not self.picture.features:
            return {}
        try:
            with np.load(self.folder / self.picture.features) as file:
                names = [name for name in BROUGHT if name in file]
                arrays = {name: torch.from_numpy(file[name].astype(np.float32)) for name in names}
        except (OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
            raise BadImage("unreadable features file") from error
        if not all(array.dim() == 2 and array.isfinite().all() for array in arrays.values()):
            raise BadImage("features that are not a table of finite numbers")
        return arrays


class PictureFeatures:
    """The parts of a picture: its `image` grid, its `faces` and its `objects`."""

    def __init__(self, config: Config, device: torch.device, cache: Cache) -> None:
        self.config, self.cache = config, cache
        self.encoder = PictureEncoder(config, device)
        self.live = False  # whether image grids are computed at each use, for want of disk
        self.nothing: dict[str, Tensor] = {}  # by part, a table with no row

    @cached_property
    def makers(self) -> dict[str, object]:
        """For each part, everything that decides its cached value, besides the picture."""
        config = self.config
        resnet: object = model_identity(config.image_model)
        if self.encoder.from_hub or config.image_grid:
            resnet = resnet, config.image_grid, config.cpu_amp
        return {
            "image": (resnet, config.image_size),
            "faces": (resnet, config.crop_size, model_identity(config.face_model)),
            "objects": (resnet, config.crop_size),
            "faces boxes": ("mtcnn", config.max_faces),
            "objects boxes": (
                model_identity(config.detector),
                (config.detector_size, config.confidence, config.max_objects),
            ),
        }

    def digest(self, source: Source) -> bytes:
        """The hash of the picture's file. Raises BadImage; the verdict is kept until it changes."""

        def examine(_: object) -> list[bytes]:
            try:
                load_image(source.file)
            except BadImage as reason:
                return [json.dumps(["", str(reason)]).encode()]
            return [json.dumps([manifest.digest(source.file), ""]).encode()]

        if not os.path.isfile(source.file):  # noqa: PTH113  (pathlib raises on overlong names)
            raise BadImage("missing file" if source.picture.path else "not downloaded")
        stat = source.file.stat()
        stamp = key(str(source.file.absolute()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
        digest, reason = json.loads(self.cache.fetch([stamp], [source], examine)[0])
        if reason:
            raise BadImage(reason)
        return bytes.fromhex(digest)

    def key(self, part: str, source: Source) -> bytes:
        boxes = None
        if part in ("faces", "objects"):
            boxes = getattr(source.picture, part), self.makers[f"{part} boxes"]
        source.digest = source.digest or self.digest(source)
        return key(part, self.makers[part], boxes, source.digest)

    def fill(self, parts: Sequence[str], sources: Iterable[Source]) -> None:
        """Cache these parts of these pictures. `replace` gives a source with no file in memory."""
        parts = [part for part in parts if not (self.live and part == "image")]

        def lacking(source: Source) -> bool:
            own = (part for part in parts if part not in source.brought)
            return any(self.key(part, source) not in self.cache for part in own)

        def compute(chunk: list[Source]) -> None:
            together: list[Source] = []
            for source in filter(lacking, map(replace, chunk)):  # a copy of it may have come first
                if sum(s.image.width * s.image.height for s in together) > PIXELS_AT_ONCE:
                    store(together)
                together.append(source)
            store(together)

        def store(together: list[Source]) -> None:
            for part in parts:
                self.get(part, together)
            together.clear()

        new = [replace(source) for source in sources if lacking(source)]
        try:
            fill(self.cache, "pictures", new, compute)
        except NoRoom as lack:
            if "image" not in parts:
                raise
            notice(f"{lack.sizes}, so the image grids will be computed at each step, not cached.")
            self.live = True
            self.fill(parts, (replace(source) for source in new))

    def read(self, part: str, sources: Sequence[Source]) -> Context:
        """A part of a batch, on the CPU, as a worker can make it. A live grid is still pixels."""
        if not (self.live and part == "image"):
            return padded([each["features"] for each in self.get(part, sources)], CPU)
        pixels = self.encoder.scaled([source.image for source in sources], self.config.image_size)
        return Context(pixels, torch.ones(len(sources), 1, dtype=torch.bool))

    def finish(self, read: Context) -> Context:
        """The features of what `read` gave, on the device."""
        if read.features.dtype != torch.uint8:
            return moved(read, self.encoder.device)
        with in_fp32(self.encoder.device):
            grids, _ = self.encoder.look(read.features)
        return padded([grid.half() for grid in grids], self.encoder.device)  # as the cache rounds

    def get(self, part: str, sources: Sequence[Source]) -> list[dict[str, Tensor]]:
        """For each picture, the part's `features` (K, D), with its `boxes` where they are known."""
        own = [source for source in sources if part not in source.brought]
        compute = self._grids if part == "image" else partial(self._crops, part)
        stored: Iterator[bytes]
        if self.live and part == "image":  # a few at a time, and no image stays in memory
            chunks = (own[i : i + CHUNK] for i in range(0, len(own), CHUNK))
            stored = chain.from_iterable(compute(list(map(replace, chunk))) for chunk in chunks)
        else:
            stored = iter(self.cache.fetch([self.key(part, s) for s in own], own, compute))
        limit = self._limit(part)
        return [
            {"features": s.brought[part][:limit]} if part in s.brought else load(next(stored))
            for s in sources
        ]

    def wholes(self, sources: Sequence[Source]) -> Tensor:
        """One vector for each picture, (B, D): a hub encoder's own, or else the patches' mean."""
        parts = (self.get("image", [replace(source)])[0] for source in sources)
        return torch.stack([p.get("whole", p["features"].float().mean(0)) for p in parts])

    def regions(self, sources: Sequence[Source]) -> list[dict[str, Tensor]]:
        """MSSRD's V: the corpus's own `regions`, or else the objects and a coarse image grid."""
        own = [source for source in sources if "regions" not in source.brought]
        ours = map(self._join, self.get("objects", own), self.get("image", own))
        return [
            {"features": s.brought["regions"]}
            | {k: v for k, v in s.brought.items() if k == "boxes"}
            if "regions" in s.brought
            else next(ours)
            for s in sources
        ]

    def _join(self, objects: dict[str, Tensor], image: dict[str, Tensor]) -> dict[str, Tensor]:
        patches, side = image["features"].float(), self.config.region_grid
        maps = patches.T.unflatten(1, (round(len(patches) ** 0.5), -1))  # (D, 7, 7)
        patches = F.adaptive_avg_pool2d(maps, side).flatten(1).T  # (side², D)
        corners = torch.cartesian_prod(torch.arange(side), torch.arange(side)).flip(1)
        boxes = torch.cat([corners, corners + 1], 1) * image["size"].repeat(2) / side
        if "whole" in image:  # the best single feature, so it weighs as much as all the patches
            whole = F.normalize(image["whole"].float(), dim=0) * patches.norm(dim=1).sum()
            patches = torch.cat([whole[None], patches])
            boxes = torch.cat([F.pad(image["size"], (2, 0))[None], boxes])
        if "boxes" not in objects:  # the corpus brought these objects, from another network
            return {"features": patches, "boxes": boxes}
        return {
            "features": torch.cat([objects["features"].float(), patches]),
            "boxes": torch.cat([objects["boxes"], boxes]),
        }

    def _limit(self, part: str) -> int | None:
        return {"faces": self.config.max_faces, "objects": self.config.max_objects}.get(part)

    def _grids(self, sources: list[Source]) -> list[bytes]:
        """A hub encoder also gives a vector for the `whole` picture."""
        encoder, images = self.encoder, [source.image for source in sources]
        sizes = [torch.tensor(image.size) for image in images]
        with in_fp32(encoder.device):
            grids, wholes = encoder.look(encoder.scaled(images, self.config.image_size))
        more = [{"whole": whole.cpu()} if encoder.from_hub else {} for whole in wholes]
        return [pack(grid, size=size, **whole) for grid, size, whole in zip(grids, sizes, more)]

    def _crops(self, part: str, sources: list[Source]) -> list[bytes]:
        boxes = [inside(each, s.image) for each, s in zip(self._boxes(part, sources), sources)]
        crops = [s.image.crop(box) for s, each in zip(sources, boxes) for box in each.tolist()]
        embed = self.encoder.faces if part == "faces" else self.encoder.objects
        # With no crop at all, one stand-in tells the width of the empty tables.
        if not crops and part not in self.nothing:
            self.nothing[part] = embed([sources[0].image])[:0]
        features = embed(crops) if crops else self.nothing[part]
        tables = features.split([len(each) for each in boxes])
        return [pack(table, boxes=each) for table, each in zip(tables, boxes)]

    def _boxes(self, part: str, sources: list[Source]) -> list[Tensor]:
        """Those that the corpus gives, or else a detector's."""
        limit, given = self._limit(part), [getattr(source.picture, part) for source in sources]
        find = self.encoder.face_boxes if part == "faces" else self.encoder.object_boxes

        def detect(new: list[Source]) -> list[bytes]:
            return [save({"boxes": each.contiguous()}) for each in find([s.image for s in new])]

        lacking = [source for source, boxes in zip(sources, given) if boxes is None and limit]
        keys = [self.key(f"{part} boxes", source) for source in lacking]
        stored = iter(self.cache.fetch(keys, lacking, detect))
        return [
            load(next(stored))["boxes"]
            if boxes is None and limit
            else torch.tensor(boxes or (), dtype=torch.float32).view(-1, 4)[:limit]
            for boxes in given
        ]


def inside(boxes: Tensor, image: Image) -> Tensor:
    """Clip boxes to the image's pixels, and drop those that leave none."""
    boxes = boxes.round().clamp(min=0).minimum(torch.tensor(image.size * 2))
    return boxes[(boxes[:, 2:] > boxes[:, :2]).all(1)]
