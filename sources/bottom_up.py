"""Bottom-up region features (Anderson et al. 2018), converted to one .npz file per picture.

They come as .tsv files with a line per image, or as a folder of <image id>.npz. An image has any
number K of regions: `regions` is (K, D), and `boxes`, where the source has them, is (K, 4).
"""

import base64
import zipfile
import zlib
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import numpy as np

from support.console import UserError, notice, progress
from support.corpus_writer import CorpusWriter

TSV_COLUMNS = ("image_id", "image_w", "image_h", "num_boxes", "boxes", "features")
MAX_LINE_BYTES = 200_000_000  # 100 regions of 2048 values take 1.1 MB

Found = tuple[str, np.ndarray, np.ndarray | None]  # image id, regions, boxes


def convert(writer: CorpusWriter, sources: Sequence[Path], ids: Collection[str]) -> dict[str, str]:
    """Store the features of the images `ids`; return each one's value for `Picture.features`."""
    if not sources:
        return {}
    stored: dict[str, str] = {}
    widths = set()
    for source in sources:
        for name, regions, boxes in progress(read(source, ids), desc="features", unit=" images"):
            if name in stored or regions.shape[:1] == (0,):
                continue
            check(regions, boxes, f"{source}, image {name}")
            widths.add(regions.shape[1])
            if len(widths) > 1:
                raise UserError(
                    f"{source}, image {name}: regions of {min(widths)} and of {max(widths)} values "
                    "are mixed; give the features of one model"
                )
            stored[name] = f"features/{len(stored)}.npz"
            save(writer.place(stored[name]), regions, boxes)
    missing = sorted(set(ids) - set(stored))
    if missing and not stored:
        raise UserError(
            f"no features in {', '.join(map(str, sources))} for any image, such as {missing[0]}; "
            "give --features the .tsv files or the folder of <image id>.npz of this data set"
        )
    if missing:
        notice(f"No features for {len(missing):,} image(s), such as {missing[0]}.")
    return stored


def read(source: Path, ids: Collection[str]) -> Iterator[Found]:
    if not source.exists():
        raise UserError(f"{source} does not exist; give --features .tsv files or a folder of .npz")
    for path in sorted(source.iterdir()) if source.is_dir() else [source]:
        if path.suffix == ".npz":
            if path.stem in ids:
                yield read_npz(path)
        elif path == source or (".tsv" in path.suffixes and not path.name.startswith(".")):
            yield from read_tsv(path, ids)  # the released shards are named x.tsv.0, x.tsv.1


def read_tsv(path: Path, ids: Collection[str]) -> Iterator[Found]:
    """Streams the file, which can hold tens of gigabytes, and decodes only the wanted lines."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES), ""), 1):
            cells = line.strip().split("\t")
            if cells == [""] or cells[3:4] == ["0"]:  # an empty line, or no region
                continue
            try:
                name, _, _, count, boxes, features = cells
                if name in ids:
                    yield name, decode(features, int(count)), decode(boxes, int(count))
            except ValueError as error:
                raise UserError(
                    f"{path}, line {number}: cut off, or not the columns {', '.join(TSV_COLUMNS)} "
                    "with base64 arrays; get the file again, or give --features another one"
                ) from error


def decode(cell: str, rows: int) -> np.ndarray:
    """Base64 of raw float32 values. Python 3 scripts often leave it wrapped as b'...'."""
    raw = base64.b64decode(cell.removeprefix("b'").removesuffix("'"), validate=True)
    return np.frombuffer(raw, "<f4").reshape(rows, -1)


def read_npz(path: Path) -> Found:
    """Boxes lie in the same file, or for a folder x_att in x_box/<image id>.npy."""
    folder = path.absolute().parent
    box_file = folder.parent / (folder.name.removesuffix("_att") + "_box") / f"{path.stem}.npy"
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:  # never unpickles
            if "feat" not in arrays:
                raise UserError(
                    f"{path} holds {', '.join(arrays) or 'nothing'}; save the regions as 'feat'"
                )
            regions = arrays["feat"].astype(np.float32)
            boxes = arrays.get("boxes", arrays.get("bbox"))
        if boxes is None and box_file.is_file():
            boxes = np.load(box_file)
        return path.stem, regions, None if boxes is None else boxes.astype(np.float32)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(
            f"{path} or its boxes are damaged, or not arrays of numbers; get the file again"
        ) from error


def check(regions: np.ndarray, boxes: np.ndarray | None, where: str) -> None:
    if regions.ndim != 2 or not regions.size:
        problem = f"the features have the shape {regions.shape}, not (regions, values)"
    elif boxes is not None and boxes.shape != (len(regions), 4):
        problem = f"the boxes have the shape {boxes.shape}, not ({len(regions)}, 4)"
    elif not np.isfinite(regions).all() or (boxes is not None and not np.isfinite(boxes).all()):
        problem = "a value is NaN or infinite"
    else:
        return
    raise UserError(f"{where}: {problem}; extract that image again, or remove its features")


def save(path: Path, regions: np.ndarray, boxes: np.ndarray | None) -> None:
    """Half precision halves the corpus; values beyond its range stay in single precision."""
    if np.abs(regions).max() <= np.finfo(np.float16).max:
        regions = regions.astype(np.float16)
    if boxes is None:
        np.savez(path, regions=regions)
    else:
        np.savez(path, regions=regions, boxes=boxes)
