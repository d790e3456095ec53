"""The measure of MSSRD's gates, on gates that are known to work, or not to."""

from random import Random
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from config import preset
from mssrd import Selection
from pipeline import gates
from pipeline.mssrd import Captioner
from sources import toy_shop
from support.tensors import Context, pad_rows
from support.vocabulary import common_words

KINDS = sorted(toy_shop.TOYS)
cases = st.builds(gates.Case, st.sampled_from("ab"), st.booleans(), st.sampled_from([0, 0.25, 1.0]))


@given(st.lists(cases, max_size=12))
def test_the_area_is_the_share_of_pairs_of_one_name_that_are_in_order(found):
    pairs = [(a, b) for a in found for b in found if a.name == b.name and a.wrong and not b.wrong]
    wins = sum((a.suspicion > b.suspicion) + (a.suspicion == b.suspicion) / 2 for a, b in pairs)
    assert gates.area(found) == (pytest.approx(100 * wins / len(pairs)) if pairs else None)


def measured(word_gate, region_gate):
    """On drafts that mostly invent early kinds and omit late ones. A region is a kind's number."""
    rng, examples, records = Random(0), [], []
    for _ in range(300):
        trays = toy_shop.stock(rng)
        true = [tray.toy for tray in trays]
        invented = rng.choice([kind for kind in KINDS if kind not in true][:2])
        said = sorted({*true, invented} - {rng.choice(true[-3:])})
        draft = toy_shop.describe([toy_shop.Tray(kind, "") for kind in said])
        article = SimpleNamespace(id=toy_shop.ID_PREFIX)
        examples.append(SimpleNamespace(article=article, trays=[*map(KINDS.index, true), 99]))
        records.append({"stages": [draft], "references": [toy_shop.describe(trays)]})

    def regions(some):
        numbers = pad_rows([each.trays for each in some], 99)
        return Context(numbers[..., None].float(), numbers >= 0)

    def select(rows, seen):
        named = [toy_shop.KIND_OF.get(word.lower()) for word in captioner.vocabulary.words]
        said = torch.tensor([KINDS.index(kind) if kind else -1 for kind in named])[rows]
        same = said[:, :, None] == seen.features[:, None, :, 0]
        kept, missed = word_gate(same.any(2), said), region_gate(same.any(1), seen.features[..., 0])
        return Selection(None, None, kept.float(), missed.float())

    words = common_words([record["references"][0] for record in records], 1)
    setup = SimpleNamespace(vocabulary=words, widths={"regions": 1}, first_stage="", shortest=0)
    inputs = SimpleNamespace(config=preset("mssrd", redecoder_width=4), device=torch.device("cpu"))
    captioner = Captioner(inputs, setup)
    captioner.regions, captioner.model.again.select = regions, select
    return gates.measure(captioner, [examples], records)["gates"]


def test_perfect_gates_score_100_and_their_mismatched_control_does_not():
    found = measured(lambda matched, _: matched, lambda matched, _: ~matched)
    assert found["words"]["errors"] == 2 * 300 and found["regions"]["errors"] == 300
    for gate in found.values():
        assert gate["auc"] == 100 and abs(gate["mismatched"] - 50) < 6


def test_gates_that_only_know_which_kinds_are_usually_wrong_score_50():
    found = measured(lambda _, kind: kind / 10, lambda _, kind: kind / 10)
    assert [gate["auc"] for gate in found.values()] == [50, 50]
