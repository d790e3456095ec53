"""Run folders that earlier releases wrote still open, and still compute what they did then.

The folders are fixtures: tiny models that the release itself saved, with no outside data.
"""

import json

import pytest
import torch
from stored_runs import FORMAT_1, check_captions, check_losses

from beam import word_level
from coherence import ConCaps
from encoders import Context, Encoded
from mssrd import MSSRD
from pipeline import formats
from pipeline.examples import with_shortest
from pipeline.runs import Run
from support.console import UserError
from support.vocabulary import Tokens, Words

KINDS = ("concaps", "mssrd", "first-stage")


def context(items):
    features = torch.arange(2 * items * 3.0).sin().view(2, items, 3)
    return Context(features, torch.ones(2, items, dtype=torch.bool))


def opened(name):
    run = Run(FORMAT_1 / name)
    best = run.load("best.pt")
    config = with_shortest(best["config"], best["setup"])
    assert run.settings()[0] == config
    assert (config.accumulate, config.fakes, config.min_tokens) == (1, "corpus", 0)
    return config, best["setup"], best["model"]


def test_a_concaps_run_of_format_1():
    config, setup, weights = opened("concaps")
    model = ConCaps(config, Tokens(9, (0,), 2, 1, (0, 1, 3)), setup.widths, 1).eval()
    model.load_state_dict(weights)
    text = context(5)
    encoded = Encoded([text.features], text.mask, torch.arange(2), *map(context, (4, 1, 2)))
    found = word_level(model.decoder, model.remember(encoded), 3)
    assert found.tokens[:, 0].tolist() == [[8, 8, 6, 4, 8, 6, 2]] * 2
    assert model.horizontal_score(*found.states[:, 0]).item() == pytest.approx(-0.81958, abs=1e-4)


def test_an_mssrd_run_of_format_1():
    config, setup, weights = opened("mssrd")
    model = MSSRD(config, Words(setup.vocabulary).tokens, 3).eval()
    model.load_state_dict(weights)
    loss = model.cross_entropy(context(4), torch.tensor([[4, 5, 6, 2]] * 2), 3)["loss"]
    assert loss.item() == pytest.approx(6.46034, abs=1e-4)


@pytest.mark.parametrize("name", KINDS)
def test_a_stored_run_writes_the_same_captions(name, stored):
    check_captions(name)


@pytest.mark.parametrize("name", KINDS)
def test_a_stored_run_resumes_with_the_same_losses(name, stored):
    check_losses(name)


def test_no_stored_setting_is_guessed_or_dropped():
    file = FORMAT_1 / "concaps/config.json"
    settings = json.loads(file.read_text())
    with pytest.raises(UserError, match="'novelty', unknown here; upgrade"):
        formats.read_summary(settings | {"novelty": 1}, file)
    with pytest.raises(KeyError, match="width"):
        formats.read_summary({key: settings[key] for key in settings if key != "width"}, file)
