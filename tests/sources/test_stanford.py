from collections import Counter

import numpy as np
import pytest
from building import prepared, refusal, save_image, save_json, tsv_line

from support.corpus import Article, Picture

PARAGRAPHS = [
    {"image_id": 1, "url": "u1", "paragraph": "A boat.  It is\nred. "},
    {"image_id": 2, "url": "u2", "paragraph": "Two gulls."},
    {"image_id": 1, "url": "u1", "paragraph": "A second opinion."},
    {"image_id": 3, "url": "u3", "paragraph": "A pier."},
    {"image_id": 4, "url": "u4", "paragraph": "In no split."},
]


@pytest.fixture
def source(tmp_path):
    save_json(tmp_path / "raw/paragraphs_v1.json", PARAGRAPHS)
    for split, ids in {"train": [1, 9], "val": [2], "test": [3]}.items():
        save_json(tmp_path / f"raw/{split}_split.json", ids)
    return tmp_path / "raw"


def test_official_splits_first_paragraphs_and_both_image_folders(tmp_path, source, capsys):
    save_image(tmp_path / "vg/VG_100K/1.jpg")
    save_image(tmp_path / "disk/2.jpg")
    (tmp_path / "vg/VG_100K_2").symlink_to(tmp_path / "disk")
    (tmp_path / "disk/loop").symlink_to(tmp_path / "vg")
    assert prepared(tmp_path / "out", "stanford", source, "--images", tmp_path / "vg") == [
        Article("1", "train", "", (Picture("images/1.jpg", "", "A boat. It is red.", url="u1"),)),
        Article("2", "val", "", (Picture("images/2.jpg", "", "Two gulls.", url="u2"),)),
        Article("3", "test", "", (Picture("", "", "A pier.", url="u3"),)),
    ]
    notices = capsys.readouterr().err
    for words in ("1 further", "1 paragraph(s) that no split", "1 image(s) of", "missing file (1"):
        assert words in notices


def test_features_stand_in_for_images(tmp_path, source, capsys):
    (tmp_path / "a.tsv").write_text(tsv_line("2", [[1, 2]], [[0, 0, 4, 4]]))
    articles = prepared(tmp_path / "out", "stanford", source, "--features", tmp_path / "a.tsv")
    with np.load(tmp_path / "out" / articles[1].pictures[0].features) as arrays:
        assert arrays["regions"].tolist() == [[1, 2]]
    assert "--model mssrd" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("paragraphs_v1.json", None, "paragraphs_v1.json does not exist"),
        ("paragraphs_v1.json", "{}", "not a list of paragraphs"),
        ("paragraphs_v1.json", '[{"image_id": 1}]', "item 1: needs"),
        ("paragraphs_v1.json", '[\n{"image_id": 1', "line 2: not valid JSON"),
        ("val_split.json", None, "val_split.json does not exist"),
        ("val_split.json", "[[2]]", "not a list of image ids"),
        ("val_split.json", "[1]", "image 1 is in train too"),
    ],
)
def test_a_missing_or_wrong_file(tmp_path, source, name, content, cause):
    (source / name).unlink()
    if content:
        (source / name).write_text(content)
    assert cause in refusal(tmp_path / "out", "stanford", source)


def test_a_wrong_image_folder(tmp_path, source):
    assert "no usable image" in refusal(tmp_path / "out", "stanford", source, "--images", source)


def test_the_real_files(tmp_path, outside_data, capsys):
    articles = prepared(tmp_path / "out", "stanford", outside_data / "stanford")
    assert Counter(article.split for article in articles) == {"val": 2487, "test": 2489}
    assert all(article.pictures[0].description for article in articles)
    assert "nothing can be trained yet" in capsys.readouterr().out
