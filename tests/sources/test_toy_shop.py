import json
from functools import partial
from pathlib import Path
from random import Random
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import evaluate
import prepare
import train
from config import preset
from pipeline import opening
from pipeline.flags import flags
from report.results import samples, table
from sources import toy_shop
from support.console import UserError
from support.corpus import Corpus
from support.corpus_writer import write_corpus

KINDS = sorted(toy_shop.TOYS)
TRUE = "Balls bounce. Kites fly."
SUMS = "The shop has five toys. Two balls bounce. Three kites fly."  # of an earlier release's shop


@pytest.mark.parametrize(
    "paragraph, reference, tally",
    [
        (TRUE, TRUE, (2, 2)),
        ("The toys are three KITES and a ball", TRUE, (2, 2)),
        ("Balls bounce.", TRUE, (1, 2)),
        (f"{TRUE} Kites fly.", TRUE, (2, 3)),
        ("Balls bounce. Tents fold.", TRUE, (1, 3)),
        ("", TRUE, (0, 2)),
        ("I see THREE kites and two balls: five toys", SUMS, (3, 3)),
        (SUMS.replace("five", "six"), SUMS, (2, 3)),
        ("The shop has five toys. Three balls bounce. Two kites fly.", SUMS, (1, 3)),
        (f"{SUMS} Two drums rattle.", SUMS, (3, 4)),
        (f"{SUMS} The shop has six toys.", SUMS, (3, 4)),
    ],
)
def test_each_wrong_missing_invented_or_repeated_fact_is_one_error(paragraph, reference, tally):
    assert toy_shop.facts(paragraph, reference) == tally


@given(st.integers(0, 999))
def test_a_paragraph_names_each_boxs_three_toys_in_order_and_no_stray(seed):
    rng = Random(seed)
    trays = toy_shop.stock(rng)
    with mock.patch.object(toy_shop, "sprite", square):
        image, boxes = toy_shop.paint(trays, rng)
    said = toy_shop.kinds(toy_shop.describe(trays))
    for kind, box in zip(said, boxes, strict=True):
        colours = image.crop(box).getcolors()
        pixels = {KINDS[red]: count for count, (red, green, _) in colours if not green}
        assert pixels.pop(kind) == 3 * toy_shop.TOY_SIDE**2
        assert len(pixels) == 1 and not pixels.keys() & said


def square(kind, _):
    """In place of a drawing: a colour that tells its kind."""
    return Image.new("RGBA", (toy_shop.TOY_SIDE,) * 2, (KINDS.index(kind), 0, 0))


def test_an_earlier_releases_shop_is_left_alone_and_still_has_facts(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(toy_shop, "build", partial(toy_shop.build, articles=2))
    with write_corpus(toy_shop.SHOP) as writer, monkeypatch.context() as earlier:
        earlier.setattr(toy_shop, "ID_PREFIX", "synthetic-toy-shop-")
        toy_shop.build(writer)
    old = Corpus(toy_shop.SHOP)
    for _ in range(2):
        assert toy_shop.default_corpus("mssrd") == Path("corpora/toy-shop-2")
        assert "not this version's" in capsys.readouterr().err
    assert Corpus(toy_shop.SHOP).fingerprint == old.fingerprint and toy_shop.is_shop(old[0].id)


def test_it_is_the_default_for_mssrd_and_every_stage_gets_facts(
    tiny, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", "")  # no Java, which is slow to start
    prepare.main(["toy-shop", "--articles", "26"])
    train.main(flags(tiny.settings(model="mssrd", steps=20, rate=0.03, scst_steps=0)))
    assert "weakened on purpose" in capsys.readouterr().err
    evaluate.main(["--json"])
    result = json.loads(capsys.readouterr().out)
    assert result["synthetic"] and result["fingerprint"] == Corpus(toy_shop.SHOP).fingerprint
    lines = (tmp_path / "runs/mssrd-small-1/test/captions.jsonl").read_text().splitlines()
    for stage, scores in enumerate(result["stages"]):
        tallies = [
            toy_shop.facts(r["stages"][stage], *r["references"]) for r in map(json.loads, lines)
        ]
        right, count = map(sum, zip(*tallies))
        assert scores["facts"] == pytest.approx(100 * right / count)
        assert scores["errors"] == count - right
    assert result["facts"] == result["stages"][2]["facts"]
    assert result["gates"].keys() == {"words", "regions"}
    for shown in (table(result), Path("runs/mssrd-small-1/test/report.html").read_text("utf-8")):
        assert "weakened on purpose" in shown and "omitted trays: AUC" in shown


def test_an_unknown_fusion_is_refused_with_the_known_ones(tiny, tmp_path):
    with pytest.raises(UserError, match="--fusion sum .* concat, product, add"):
        tiny.train(tmp_path / "run", model="mssrd", fusion="sum")


def test_the_samples_begin_with_a_mended_paragraph_and_count_the_spoilt_too():
    stages = [(TRUE, TRUE), (TRUE, "Spoilt."), ("Wrong.", TRUE), ("Wrong.", TRUE), ("No.", "No.")]
    records = [
        {"article": str(i), "title": "", "references": [TRUE], "stages": s, "generated": s[-1]}
        for i, s in enumerate(stages)
    ]
    shown = samples(records, 2)
    assert "mended 2 " in shown and "spoilt 1." in shown
    assert shown.index("[2]") < shown.index("[0]") and shown.count("reference") == 2


def test_stage_0_is_weakened_only_in_the_shop_and_unless_a_flag_says_otherwise(tiny, tmp_path):
    with write_corpus(shop := tmp_path / "shop") as writer:
        toy_shop.build(writer, articles=2)

    def planned(data, **settings):
        settings["model"] = "mssrd"
        args = train.make_parser().parse_args(flags(settings | {"data": data, "out": shop / "run"}))
        config = opening.planned(args, preset(**settings)).config
        return config.first_stage_sight, config.width

    assert planned(shop) == (24, 32) and planned(shop, first_stage_sight=0) == (0, 32)
    assert planned(tiny.corpus) == (0, 128) and planned(shop, preset="paper") == (0, 512)
