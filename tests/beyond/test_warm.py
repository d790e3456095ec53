"""The `warm` preset of both papers, by the commands."""

import json
from functools import partial

import pytest
import torch
from lxml import html
from tiny import edited, log

import evaluate
from config import preset
from pipeline.runs import Run
from pipeline.trained import load_captioner
from support.console import UserError
from support.corpus import Corpus
from support.device import CPU

pytestmark = pytest.mark.usefixtures("no_java")


def trained(tiny, out, model="concaps", **more):
    own = {"text_model": tiny.bart, "layers": 2} if model == "concaps" else {}
    settings = {"model": model, "preset": "warm", "image_model": tiny.siglip, "steps": 2}
    return tiny.train(out, **settings | own | more)


@pytest.fixture(scope="module")
def run(tiny, tmp_path_factory):
    return trained(tiny, tmp_path_factory.mktemp("warm") / "run")


def test_a_run_keeps_its_words_and_is_scored_beside_the_best_sentence(tiny, run, tmp_path):
    captioner = load_captioner(Run(run), CPU)
    assert "beach" in captioner.inputs.matcher.words
    assert list(captioner.model.decoder.layers[0].cross) == ["text", "image"]
    evaluate.main(["--run", str(run)])
    page = html.parse(run / "test/report.html").getroot().text_content()
    assert "began as BART" in page and "Faces:" not in page

    evaluate.main(["--run", str(run), "--baseline", "match", "--out", str(tmp_path)])
    texts = {article.id: " ".join(article.paragraphs) for article in Corpus(tiny.corpus)}
    records = [*map(json.loads, (tmp_path / "captions.jsonl").read_text().splitlines())]
    assert records and all(each["generated"] in texts[each["article"]] for each in records)


@pytest.mark.slow
def test_workers_read_the_same_matched_texts(tiny, run, tmp_path):
    assert log(trained(tiny, tmp_path / "run", workers=1)) == log(run)


def leaves(value):
    if isinstance(value, dict):
        return [leaf for pair in value.items() for part in pair for leaf in leaves(part)]
    if isinstance(value, list | tuple):
        return [leaf for part in value for leaf in leaves(part)]
    return [value]


@pytest.mark.parametrize("model", ["concaps", "mssrd"])
def test_a_checkpoint_holds_no_training_text_beyond_its_vocabulary(tiny, tmp_path, model):
    def setup_after(name, reorder):
        def change(record, pictures):
            for picture in pictures:
                for key in ("caption", "description"):
                    first, *rest = picture[key].split(" ")
                    picture[key] = " ".join([first, *reorder(rest)])

        corpus = edited(tiny, tmp_path / name, change)
        lines = (corpus / "articles.jsonl").read_text().splitlines(keepends=True)
        (corpus / "articles.jsonl").write_text("".join(reorder(lines)))
        run = trained(tiny, tmp_path / f"{name}-run", model, data=corpus)
        for file in ("best.pt", "last.pt"):
            stored = torch.load(run / file, weights_only=True)
            texts = {leaf for leaf in leaves(stored) if isinstance(leaf, str)}
            assert {text for text in texts if " " in text and "/" not in text} == set()
            assert all(x.is_floating_point() for x in leaves(stored) if torch.is_tensor(x))
        # No table is kept beside the weights, as one of sentences' vectors would be.
        weights = dict(load_captioner(Run(run), CPU).model.named_parameters())
        assert stored["model"].keys() - weights.keys() <= {"centre", "spread"}
        return leaves(stored["setup"] | {"data": "", "fingerprint": ""})

    # With the words of each text backwards, and the articles too, the rest is the same.
    assert setup_after("a", list) == pytest.approx(setup_after("b", reversed), abs=1e-3)


def test_an_image_model_that_cannot_match_is_refused_unless_warm_does_without(tiny, tmp_path):
    with pytest.raises(UserError, match="only a SigLIP.*--context nearest"):
        tiny.train(tmp_path / "run", context="matched")
    assert preset(preset="warm", image_model=tiny.resnet).context == "nearest"


def test_its_judges_compare_words_unless_told_not_to():
    warm = partial(preset, preset="warm", lambdas=(0, 0, 1, 0))
    assert warm().compare_words and warm(compare_words=False).warm_start
    assert not warm(lambdas=(1, 0, 1, 0)).compare_words and not warm(preset="small").compare_words
