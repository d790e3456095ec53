"""A corpus that is split by image, or has features only, trains and scores as it is."""

import numpy as np
import pytest
from building import prepared, save_image, save_json, tsv_line

import caption
from support.console import UserError

SPLITS = {"1": "train", "2": "train", "3": "val", "4": "test", "5": "test"}
TEXT = "Anna Adler sails a red boat."


def test_goodnews(tiny, tmp_path):
    record = {"article": "Boats came.", "images": dict.fromkeys(SPLITS, TEXT)}
    save_json(tmp_path / "raw/captioning_dataset.json", {"a": record})
    save_json(tmp_path / "raw/img_splits.json", {f"a_{n}": split for n, split in SPLITS.items()})
    for n in SPLITS:
        save_image(tmp_path / f"raw/images/a_{n}.jpg")
    prepared(tmp_path / "out", "goodnews", tmp_path / "raw")
    assert tiny.trained_and_scored(tmp_path / "out")["images"] == 2


def test_stanford_with_any_number_of_bottom_up_regions_and_no_images(tiny, tmp_path):
    paragraphs = [{"image_id": int(n), "url": "", "paragraph": TEXT} for n in SPLITS]
    save_json(tmp_path / "paragraphs_v1.json", paragraphs)
    for split in set(SPLITS.values()):
        save_json(tmp_path / f"{split}_split.json", [int(n) for n in SPLITS if SPLITS[n] == split])
    lines = [tsv_line(n, np.eye(int(n), 512), [[0, 0, 4, 4]] * int(n)) for n in SPLITS]
    (tmp_path / "a.tsv").write_text("".join(lines))
    prepared(tmp_path / "out", "stanford", tmp_path, "--features", tmp_path / "a.tsv")
    assert tiny.trained_and_scored(tmp_path / "out", model="mssrd", scst_steps=1)["images"] == 2
    with pytest.raises(UserError, match="region features that came with its corpus"):
        caption.main([str(save_image(tmp_path / "a.jpg")), "--run", str(tmp_path / "run")])
