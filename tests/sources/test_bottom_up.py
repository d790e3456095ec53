import numpy as np
import pytest
from building import prepared, refusal, tsv_line

RNG = np.random.default_rng(0)
REGIONS = {"1": RNG.random((3, 2048)), "2": RNG.random((100, 2048))}
BOXES = {name: RNG.integers(0, 500, (len(rows), 4)) for name, rows in REGIONS.items()}
LINES = [tsv_line(name, REGIONS[name], BOXES[name]) for name in REGIONS]


@pytest.fixture
def command(tmp_path):
    (tmp_path / "table.csv").write_text("image,description\n1.jpg,A boat.\n2.jpg,Gulls.\n")
    (tmp_path / "bu_att").mkdir()
    return tmp_path / "out", "table", tmp_path / "table.csv", "--features", tmp_path / "bu_att"


def stored(command):
    """The arrays of each picture, in the table's order."""
    names = [article.pictures[0].features for article in prepared(*command)]
    return [dict(np.load(command[0] / name)) if name else None for name in names]


def assert_all_stored(command):
    for arrays, name in zip(stored(command), REGIONS, strict=True):
        np.testing.assert_allclose(arrays["regions"], REGIONS[name], atol=1e-3)
        assert np.array_equal(arrays["boxes"], BOXES[name])


@pytest.mark.parametrize(
    "shards",
    [
        ["".join(LINES)],
        [LINES[1], tsv_line("9", [[1]], [[0, 0, 1, 1]]), LINES[0]],
        ["\ufeff" + "\n".join(LINES).replace("\n", "\r\n")],
        ["image_id\timage_w\timage_h\tnum_boxes\tboxes\tfeatures\n" + "".join(LINES)],
        ["{}\t{}\t{}\t{}\tb'{}'\tb'{}'\n".format(*line.split()) for line in LINES],
    ],
    ids=["one file", "shards", "windows", "header", "python 3"],
)
def test_tsv_files_with_any_number_of_regions(command, shards):
    for number, shard in enumerate(shards):
        (command[-1] / f"all.tsv.{number}").write_bytes(shard.encode())
    assert_all_stored(command)


def test_npz_files_with_boxes_inside_or_beside(tmp_path, command):
    (tmp_path / "bu_box").mkdir()
    np.savez(tmp_path / "bu_att/1.npz", feat=REGIONS["1"], boxes=BOXES["1"])
    np.savez_compressed(tmp_path / "bu_att/2.npz", feat=REGIONS["2"])
    np.save(tmp_path / "bu_box/2.npy", BOXES["2"])
    assert_all_stored(command)


def test_boxes_are_optional_and_large_values_survive(command):
    np.savez(command[-1] / "1.npz", feat=[[1e6, 0.5]])
    first, second = stored(command)
    assert (list(first), first["regions"].tolist(), second) == (["regions"], [[1e6, 0.5]], None)


def test_an_image_with_no_region_is_counted(command, capsys):
    (command[-1] / "all.tsv").write_text(LINES[0] + tsv_line("2", [], []))
    assert stored(command)[1] is None
    assert "No features for 1 image(s), such as 2" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (LINES[1][:-1002], "line 2: cut off"),
        (LINES[1].replace("\t", ","), "line 2: cut off, or not the columns"),
        (tsv_line("2", [[1, 2]], [[0, 0, 1, 1]]), "2 and of 2048 values are mixed"),
        (tsv_line("2", [[np.nan]], [[0, 0, 1, 1]]), "NaN"),
        (tsv_line("2", [[1]], [[0, 0, 1]]), "the boxes have the shape (1, 3)"),
    ],
    ids=["cut off", "commas", "widths", "nan", "boxes"],
)
def test_a_bad_tsv_line(command, line, cause):
    (command[-1] / "all.tsv").write_text(LINES[0] + line)
    assert cause in refusal(*command)


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": [[1.0]]}, "save the regions as 'feat'"),
        ({"feat": [1.0, 2.0]}, "not (regions, values)"),
        ({"feat": np.array([{}])}, "not arrays of numbers"),
    ],
)
def test_a_bad_npz_file(command, arrays, cause):
    np.savez(command[-1] / "1.npz", **arrays)
    assert cause in refusal(*command)


def test_a_missing_an_empty_and_a_damaged_source(tmp_path, command):
    assert "does not exist" in refusal(*command[:-1], tmp_path / "nowhere")
    assert "no features in" in refusal(*command)
    (command[-1] / "1.npz").write_bytes(b"PK\x03\x04")
    assert "damaged" in refusal(*command)


def test_two_images_of_one_name_cannot_share_features(command):
    command[2].write_text("image,description\na/1.jpg,A boat.\nb/1.jpg,Gulls.\n")
    assert "would get the same features" in refusal(*command)
