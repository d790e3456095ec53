"""ConCaps §8, with the judges that one command trains."""

import json
import shutil
from functools import partial
from math import log1p
from pathlib import Path
from statistics import fmean

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import concaps
import evaluate
import train
from beyond.word_judge import recurrences
from config import preset
from pipeline.examples import examples_of
from pipeline.flags import flags
from pipeline.judges import load_judges
from sources import toy
from support.console import UserError
from support.corpus import Corpus
from support.device import CPU

KEYS = ("horicoh1", "horicoh2")


def command(tiny, **more):
    models = {"data": tiny.corpus, "text_model": tiny.roberta, "ner": tiny.tagger, "device": "cpu"}
    return ["--judges", *flags(models | {"steps": 60, "text_tokens": 200} | more)]


@pytest.fixture(scope="module")
def both(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("study") / "judges"
    train.main(command(tiny, out=folder))
    return folder


@pytest.fixture(scope="module")
def case(tiny):
    """An article that the judges have not seen, its captions, and those with one name swapped."""
    article = next(a for a in Corpus(tiny.corpus) if a.split != "train" and len(a.pictures) > 2)
    own, text = [picture.caption for picture in article.pictures], " ".join(article.paragraphs)
    cast = sum(toy.CAST.values(), ())
    name, stranger = next(n for n in cast if n in own[0]), next(n for n in cast if n not in text)
    return article, own, [own[0].replace(name, stranger), *own[1:]]


@pytest.fixture
def scored(both, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("PATH", "")  # no Java, which is slow to start

    def run(records, *more):
        (file := tmp_path / "mine.jsonl").write_text("\n".join(map(json.dumps, records)))
        capsys.readouterr()
        evaluate.main(["--captions", str(file), "--judges", str(both), *map(str, more)])
        out = capsys.readouterr().out
        return json.loads(out) if "--json" in more else out

    return run


def lines(article, captions):
    return [{"id": f"{article.id}/{n}", "generated": text} for n, text in enumerate(captions)]


def test_a_swapped_name_lowers_its_own_pairs_and_no_others(scored, case, both, tiny):
    article, own, swapped = case
    result = scored(lines(article, swapped)[::-1], "--data", tiny.corpus, "--json")
    [studied] = result["articles"]
    for pair in studied["pairs"]:
        changes = [pair[key] - pair[f"reference_{key}"] for key in KEYS]
        assert (
            changes[0] < -5 if 0 in pair["pictures"] else changes == pytest.approx([0, 0], abs=1e-3)
        )
    assert result["horicoh1"] == pytest.approx(fmean(p["horicoh1"] for p in studied["pairs"]))
    assert 50 < result["bleu1"] < 100 and result["unread"] == {key: [] for key in KEYS}

    shown, first = scored(lines(article, swapped)), studied["pairs"][0]
    row = next(line for line in shown.splitlines() if line.startswith("  0 and 1")).split()
    assert row[3:5] == [
        f"{first['horicoh1']:.2f}",
        f"{first['horicoh1'] - first['reference_horicoh1']:+.2f}",
    ]

    judges = concaps.load_judges(*(both / key for key in KEYS))
    assert judges.score(article.id, swapped) == studied | {"unread": result["unread"]}
    assert judges.score(article.id) == judges.score(article.id, own, data=tiny.corpus)
    assert judges.score(article.id, [None, *own[1:]])["pairs"][0]["pictures"] == [1, 2]
    for arguments, message in (
        ((article.id, own[1:]), "a string for each"),
        ((article.id, "x" * len(own)), "a string for each"),
        (("nothing",), "neither a file nor"),
    ):
        with pytest.raises(concaps.UserError, match=message):
            judges.score(*arguments)


def test_a_page_of_ones_own_is_judged(both, tmp_path):
    (page := tmp_path / "a.md").write_text("Ann sails.\n\n![](a.jpg)\n\nShe lands.\n\n![](b.jpg)\n")
    result = concaps.load_judges(both).score(page, ["Ann sails off.", ""])
    assert 0 < result["horicoh1"] < 100 and result["pairs"][0]["reference_horicoh1"] is None


def test_a_runs_saved_captions_score_as_the_run_did(scored, both, tiny, tmp_path, capsys):
    asked = ["--run", tiny.concaps_run, "--judges", both, "--split", "val", "--out", tmp_path]
    evaluate.main(list(map(str, asked)))
    run = json.loads((tmp_path / "metrics.json").read_text())
    file = scored(map(json.loads, (tmp_path / "captions.jsonl").read_text().splitlines()), "--json")
    assert all(file[key] == run[key] for key in (*KEYS, "cider", "agreement", "judges"))
    assert all(run["judges"][key]["accuracy"] > 75 for key in KEYS)


def test_mistakes_are_named(scored, case, tiny):
    first, second = lines(case[0], case[1])[:2]
    for records, message in (
        ([first, second | {"id": "gone/0"}], "line 2: .* has no picture 'gone/0'"),
        ([first, first], "line 2: line 1 has the id"),
        ([first, {"generated": "A dog."}], 'line 2: there is no "id"'),
        ([first], "no two captions of one article"),
    ):
        with pytest.raises(UserError, match=message):
            scored(records)
    with pytest.raises(UserError, match="sets --lambdas"):
        train.main(command(tiny, lambdas="0,0,1,0"))
    with pytest.raises(UserError, match="is for a judge"):
        train.main(["--compare-words"])


def test_the_same_command_trains_the_papers_own_judges(tiny, tmp_path, case):
    train.main(["--judges", *tiny.flags(out=tmp_path / "both", compare_words=False)])
    result = concaps.load_judges(tmp_path / "both").score(case[0].id, ["Zoë", *case[1][1:]])
    assert all("Zoë" in result["unread"][key] for key in KEYS)
    assert result["pairs"][0]["horicoh2"] != result["pairs"][0]["reference_horicoh2"]


def test_warms_judges_compare_words_unless_told_not_to():
    warm = partial(preset, preset="warm", lambdas=(0, 0, 1, 0))
    assert warm().compare_words and warm(compare_words=False).warm_start
    assert not warm(lambdas=(1, 0, 1, 0)).compare_words and not warm(preset="small").compare_words


def test_resuming_gives_the_second_judge_the_first_ones_settings(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    train.main(command(tiny, steps=3))
    second = Path("runs/judges-1/horicoh2")
    log = (second / "log.jsonl").read_text()
    shutil.rmtree(second)
    train.main(["--judges", "--resume", "--device", "cpu"])
    assert (second / "log.jsonl").read_text() == log


@torch.no_grad()
def test_a_pairs_score_depends_neither_on_its_order_nor_on_other_pairs(both, tiny):
    judge = load_judges([both], CPU)[0]
    examples = [examples_of(article, tiny.corpus)[0] for article in Corpus(tiny.corpus)]
    states = judge.states([examples], [e.picture.caption[: 9 * i] for i, e in enumerate(examples)])
    alone = [judge.head(b[None], a[None]) for a, b in zip(states, states.roll(1, 0))]
    assert torch.allclose(judge.head(states, states.roll(1, 0)), torch.cat(alone), atol=1e-4)


@given(*[st.lists(st.integers(1, 4), min_size=1, max_size=9)] * 2)
def test_recurrences_equal_a_search_through_strings(caption, source):
    found = recurrences(torch.tensor([caption]), torch.tensor([source]), size=5, pad=0)
    mine, theirs = ("".join(map(str, [0, *row, 0])) for row in (caption, source))
    for t, token in enumerate(caption):
        there = token in source
        early = there and 1 - log1p(source.index(token)) / 8
        phrases = [mine[t + a : t + b] in theirs for a, b in ((0, 2), (1, 3), (0, 3))]
        expected = [there, log1p(source.count(token)) / 2, early, *phrases]
        assert [float(clue[0, t]) for clue in found] == pytest.approx([*map(float, expected)])
