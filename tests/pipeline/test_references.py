"""An image with several texts is one image with several references."""

import json
import random
from unittest import mock

import pytest
from building import prepared, save_image, save_json
from pycocoevalcap.cider.cider import Cider

import evaluate
import metrics
import pipeline.concaps
import pipeline.mssrd
from mssrd import MSSRD
from pipeline.examples import select
from pipeline.features import PictureFeatures
from support.cache import Cache
from support.console import UserError
from support.corpus import Article, Corpus, Picture
from support.corpus_writer import write_corpus
from support.device import CPU

pytestmark = pytest.mark.usefixtures("no_java")

TEXTS = {
    f"{n}.png": [f"The {name} stands by the old mill.", f"Somebody has drawn one {name} here."]
    for n, name in enumerate(["fox", "hen", "cow", "elk", "owl", "ram"])
}
SPLITS = ["train", "train", "val", "val", "test", "test"]


def corpus_of(folder, article=False):
    """The rows are not grouped by image."""
    rows = [
        {"image": image, "split": split, "caption": texts[i], "description": texts[i]}
        | ({"article": split, "text": "Farm news."} if article else {})
        for i in range(2)
        for (image, texts), split in zip(TEXTS.items(), SPLITS)
    ]
    for n, image in enumerate(TEXTS):
        save_image(folder / image, (40 * n, 0, 0))
    save_json(folder / "table.json", rows)
    prepared(folder / "corpus", "table", folder / "table.json")
    return folder / "corpus"


def scored(capsys, *flags):
    capsys.readouterr()
    evaluate.main([*map(str, flags), "--json"])
    return json.loads(capsys.readouterr().out)


def chosen(tiny, folder, split):
    return select(Corpus(folder), split, PictureFeatures(tiny.config(), CPU, Cache()))


@pytest.mark.parametrize("article", [False, True])
def test_training_sees_every_text_and_scoring_every_image_once(tiny, tmp_path, capsys, article):
    split = chosen(tiny, corpus_of(tmp_path, article), "train")
    assert "6 pictures (2 train, 2 val, 2 test).\nThey have 12 texts." in capsys.readouterr().out
    expected = list(TEXTS.values())[:2]
    assert sorted(example.picture.caption for example in split) == sorted(sum(expected, []))
    assert [e.references("caption") for e in sum(split.articles(), [])] == expected


def test_one_file_with_other_text_around_it_is_another_image(tiny, tmp_path):
    picture = Picture("1.png", "A fox.")
    with write_corpus(tmp_path / "corpus") as writer:
        save_image(writer.place("1.png"))
        writer.add(Article("a", "test", "", (picture, "Later.", picture)))
        writer.add(Article("a#2", "test", "", (picture, "Other news.")))
        writer.add(Article("b", "test", "", (picture,)))
    examples = sum(chosen(tiny, tmp_path / "corpus", "test").articles(), [])
    assert [example.id for example in examples] == ["a/0", "a/1", "a#2/0", "b/0"]


@pytest.mark.parametrize("model", ["concaps", "mssrd"])
def test_validation_reads_all_the_references(tiny, tmp_path, monkeypatch, model):
    spy = mock.Mock(wraps=metrics.quick_cider)
    monkeypatch.setattr(getattr(pipeline, model), "quick_cider", spy)
    tiny.train(tmp_path / "run", data=corpus_of(tmp_path), model=model, steps=1, scst_steps=0)
    assert spy.call_args.args[1] == list(TEXTS.values())[2:4]


def test_cross_entropy_learns_each_text_and_scst_is_paid_by_all(tiny, tmp_path, monkeypatch):
    seen = {}

    def watch(name):
        def watched(self, regions, reference, *more, **named):
            seen[name] = self.unpadded(reference), more, self.tokens.end
            return original(self, regions, reference, *more, **named)

        original = getattr(MSSRD, name)
        monkeypatch.setattr(MSSRD, name, watched)

    watch("cross_entropy")
    watch("self_critical")
    settings = {"model": "mssrd", "steps": 1, "scst_steps": 1, "batch": 4}
    tiny.train(tmp_path / "run", data=corpus_of(tmp_path), **settings)
    rows, _, end = seen["cross_entropy"]
    assert len(set(map(tuple, rows))) == 4 and {row.count(end) for row in rows} == {1}
    rows, more, _ = seen["self_critical"]
    assert {row.count(end) for row in rows} == {2}
    assert [each.images for each in more if isinstance(each, metrics.CiderD)] == [2]


def test_the_reward_of_several_references_is_pycocoevalcaps():
    rng = random.Random(0)

    def text():
        return [*rng.choices("abcdef", k=rng.randint(1, 12)), "."]

    references = [[text() for _ in range(rng.randint(1, 5))] for _ in range(30)]
    candidates = [text() for _ in references]
    reward = metrics.CiderD((sum(each, []) for each in references), end=".")
    _, expected = Cider().compute_score(
        {i: list(map(" ".join, each)) for i, each in enumerate(references)},
        {i: [" ".join(each)] for i, each in enumerate(candidates)},
    )
    ours = [reward(c, sum(each, [])) for c, each in zip(candidates, references)]
    assert ours == pytest.approx(expected.tolist())


def test_coco_results_score_as_the_same_captions_do_with_their_references(tmp_path, capsys):
    notes = [{"image_id": n, "caption": t} for n, each in enumerate(TEXTS.values()) for t in each]
    images = [{"id": n, "file_name": f"{5 - n}.jpg"} for n in range(6)]
    save_json(tmp_path / "notes.json", {"images": images, "annotations": notes})
    said = {3: "An elk by the mill.", 0: "One fox stands here.", 1: "A hen."}
    save_json(tmp_path / "coco.json", [{"image_id": n, "caption": t} for n, t in said.items()])
    ours = [{"generated": t, "references": TEXTS[f"{n}.png"]} for n, t in said.items()]
    save_json(tmp_path / "ours.json", ours)
    flags = ["--captions", tmp_path / "coco.json", "--references", tmp_path / "notes.json"]
    expected = scored(capsys, "--captions", tmp_path / "ours.json", "--protocol", "coco")
    assert scored(capsys, *flags) == expected | {"system": "coco.json"}
    with pytest.raises(UserError, match="need --references"):
        scored(capsys, *flags[:2], "--protocol", "coco")
    for ids, cause in [([9], "no image 9"), ([0, "5.jpg"], "item 1 has the id")]:
        save_json(tmp_path / "coco.json", [{"image_id": n, "caption": "A."} for n in ids])
        with pytest.raises(UserError, match=cause):
            scored(capsys, *flags)


def test_the_spelling_of_an_accent_changes_no_score(tiny, tmp_path, capsys):
    import spacy

    nlp = spacy.blank("en")
    nlp.add_pipe("entity_ruler").add_patterns([{"label": "PERSON", "pattern": "Zo\u00eb"}])
    nlp.to_disk(tmp_path / "tagger")
    apart, joined = "Zoe\u0308 sits in a cafe\u0301", "Zo\u00eb sits in a caf\u00e9"
    save_json(tmp_path / "a.json", [{"generated": apart, "references": joined}])
    for protocol in metrics.PROTOCOLS:
        flags = ["--protocol", protocol, "--ner", tmp_path / "tagger"]
        result = scored(capsys, "--captions", tmp_path / "a.json", *flags)
        assert [result[key] for key in ("bleu4", "ne_recall")] == pytest.approx([100, 100])


@pytest.mark.parametrize(
    ("caption", "reference"),
    [("a " * 501, "a"), ("a", "a " * 1001), ("a" * 10_001, "a")],
    ids=range(3),
)
def test_a_text_that_is_too_long_to_score_is_refused(caption, reference):
    with pytest.raises(UserError, match="image 2 has more than"):
        metrics.score(["a", caption], [["a"], [reference]], "news")


def test_files_outside_a_corpus_are_used_with_a_notice(tiny, tmp_path, capsys):
    paths = ["in.png", "../out.png", str(save_image(tmp_path / "out.png"))]
    with write_corpus(tmp_path / "corpus") as writer:
        save_image(writer.place("in.png"))
        writer.add(Article("a", "test", "", tuple(Picture(path, "A fox.") for path in paths)))
    assert len(chosen(tiny, tmp_path / "corpus", "test")) == 3
    assert "2 file(s) lie outside" in capsys.readouterr().err
