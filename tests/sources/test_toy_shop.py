import json
from random import Random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ImageColor

import evaluate
import prepare
import train
from pipeline.flags import flags
from report.results import samples
from sources import toy_shop
from sources.toy_pictures import COLOURS
from support.corpus import Corpus

TRUE = "The shop has five toys. Two balls bounce. Three kites fly."


@pytest.mark.parametrize(
    "paragraph, tally",
    [
        (TRUE, (3, 3)),
        ("I see THREE kites and two balls: five toys", (3, 3)),
        (TRUE.replace("five", "six"), (2, 3)),
        ("The shop has five toys. Three balls bounce. Two kites fly.", (1, 3)),
        ("The shop has five toys. Two balls bounce.", (2, 3)),
        (f"{TRUE} Three kites fly.", (3, 4)),
        (f"{TRUE} Two drums rattle.", (3, 4)),
        (f"{TRUE} The shop has six toys.", (3, 4)),
        ("", (0, 3)),
    ],
)
def test_each_wrong_missing_invented_or_repeated_fact_is_one_error(paragraph, tally):
    assert toy_shop.facts(paragraph, TRUE) == tally


@given(st.integers(0, 999))
def test_a_paragraph_states_what_its_picture_holds(seed):
    rng = Random(seed)
    trays = toy_shop.stock(rng)
    image, boxes = toy_shop.paint(trays, rng)

    def area(image, colour):
        return (np.asarray(image.convert("RGB")) == ImageColor.getrgb(COLOURS[colour])).all(2).sum()

    counted = {}
    for (toy, colour, _), box in zip(trays, boxes, strict=True):
        one = image.crop((0, 0, toy_shop.TOY_SIDE, toy_shop.TOY_SIDE))
        one.paste("white", (0, 0, *one.size))
        one.paste(drawn := toy_shop.sprite(toy, colour), mask=drawn)
        counted[toy] = round(area(image.crop(box), colour) / area(one, colour))
    counted["toy"] = sum(counted.values())
    said = toy_shop.claims(toy_shop.describe(trays))
    assert {kind: toy_shop.NUMBERS.index(number) for kind, number in said} == counted


def test_it_is_the_default_for_mssrd_and_every_stage_gets_facts(
    tiny, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", "")  # no Java, which is slow to start
    prepare.main(["toy-shop", "--articles", "26"])
    train.main(flags(tiny.settings(model="mssrd", steps=20, rate=0.03, scst_steps=0)))
    capsys.readouterr()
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
    assert result["facts"] == result["stages"][2]["facts"]


def test_the_samples_begin_with_a_mended_paragraph_and_count_the_spoilt_too():
    stages = [(TRUE, TRUE), (TRUE, "Spoilt."), ("Wrong.", TRUE), ("Wrong.", TRUE), ("No.", "No.")]
    records = [
        {"article": str(i), "title": "", "references": [TRUE], "stages": s, "generated": s[-1]}
        for i, s in enumerate(stages)
    ]
    shown = samples(records, 2)
    assert "mended 2 " in shown and "spoilt 1." in shown
    assert shown.index("[2]") < shown.index("[0]") and shown.count("reference") == 2
