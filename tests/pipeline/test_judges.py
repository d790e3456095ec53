import json
import os
import shutil
from itertools import chain, combinations
from statistics import fmean

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import evaluate
from metrics import agreement
from pipeline.bootstrap import interval
from pipeline.examples import select
from pipeline.judges import Judge, resuming, unread
from pipeline.runs import Run
from support.console import UserError
from support.corpus import Corpus
from support.device import CPU


@pytest.fixture(scope="module")
def judges(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("judges")
    return [tiny.train(folder / weights, lambdas=weights) for weights in ("0,0,1,0", "0,0,0,1")]


def held_out(judge, tiny):
    split = select(Corpus(tiny.corpus), "train", judge.reader.inputs.pictures)
    return split, split.articles(), [example.picture.caption for example in split]


@torch.no_grad()
def test_the_score_equals_a_loop_over_captions_read_one_at_a_time(judges, tiny):
    judge = Judge(judges[0], CPU)
    _, articles, captions = held_out(judge, tiny)
    reader, tokens, expected = judge.reader, judge.reader.vocabulary.tokens, []
    for article in articles:
        states = []
        for example in article:
            row = [*tokens.prompt, *reader.vocabulary.encode(example.picture.caption), tokens.end]
            every, _ = reader.model.decoder(torch.tensor([[row]]), reader.remember([example]))
            states.append(every[0, 0, -1])
        pairs = [judge.head(a, b).sigmoid().item() for a, b in combinations(states, 2)]
        expected += [100 * fmean(pairs)] if pairs else []
    assert 1 < len(expected) < len(articles)  # some articles have one picture, and do not count
    assert judge.score(articles, captions) == pytest.approx(fmean(expected), abs=1e-3)


@pytest.mark.parametrize("kind", [0, 1])
def test_accuracy_is_100_for_a_perfect_judge_and_50_for_a_stubborn_one(judges, tiny, kind):
    judge = Judge(judges[kind], CPU)
    _, articles, captions = held_out(judge, tiny)
    numbers = list(chain(*([n] * len(article) for n, article in enumerate(articles))))
    judge.states = lambda _, texts: torch.tensor(
        [[-1.0 if text == "fake" else n] for n, text in zip(numbers, texts)]
    )
    fakes = ["fake" if i % 3 else caption for i, caption in enumerate(captions)]
    judge.head = lambda a, b: (a == b)[:, 0].float() - 0.5
    assert judge.accuracy(articles, captions, fakes) == 100
    judge.head = lambda a, b: torch.ones(len(a))
    assert judge.accuracy(articles, captions, fakes) == 50


def test_a_judge_that_suspects_every_name_is_at_chance(judges, tiny):
    judge = Judge(judges[0], CPU)
    _, articles, captions = held_out(judge, tiny)
    true = ["Ann" if i % 2 else "nobody" for i in range(len(captions))]
    fakes = [text.replace("Ann", "Bob") for text in true]
    judge.states = lambda _, texts: torch.tensor([[float(t.islower())] for t in texts])
    judge.head = lambda a, b: b[:, 0] - 0.5
    assert judge.accuracy(articles, true, fakes) == 50
    assert interval(judge.falls(articles, true, fakes)) == (50, [50, 50])
    # It is blind to the earlier caption of a pair, and there it ties.
    assert interval(judge.falls(articles, ["nobody"] * len(true), fakes))[0] == 75


def test_words_that_a_judge_cannot_read_are_named(judges, tiny, capsys):
    judge = Judge(judges[0], CPU)
    _, articles, captions = held_out(judge, tiny)
    known = min(captions, key=len).rstrip(".")
    assert judge.unread(known) == [] and judge.unread(f"{known} Zoë.") == ["Zoë"]
    assert judge.unread(" ".join([known] * 9))[-1] == known.split()[-1]  # past its last token
    assert unread([judge], ["Zoë", known, "Zoë"]) == {"horicoh1": ["Zoë"]}
    assert capsys.readouterr().err.endswith("tokens: Zoë.\n")


def test_the_latest_run_is_never_a_judge(judges, tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(judges[0], "runs/judge")
    with pytest.raises(UserError, match="other than judges"):
        Run.find(None, "best.pt")
    shutil.copytree(tiny.concaps_run, "runs/older")
    os.utime("runs/judge/best.pt")
    assert Run.find(None, "best.pt").folder.name == "older"


def test_evaluate_reports_scores_accuracy_and_counts(judges, tiny, capsys, monkeypatch):
    monkeypatch.setenv("PATH", "")  # no Java, which is slow to start
    asked = ["--split", "val", "--json", "--judges", *map(str, judges[::-1])]
    run = str(tiny.concaps_run)
    results = []
    for system in (["--run", run], ["--baseline", "lead", "--run", run]):
        capsys.readouterr()
        evaluate.main(system + asked)
        results.append(json.loads(capsys.readouterr().out))
    several = [a for a in Corpus(tiny.corpus) if a.split == "val" and len(a.pictures) > 1]
    for result in results:
        assert result["judged_articles"] == len(several) and result["reference_agreement"] == 100
        assert 0 < result["horicoh1"] < 100 and 0 < result["horicoh2"] < 100
    assert results[0]["horicoh1"] != results[1]["horicoh1"]
    assert results[0]["judges"] == results[1]["judges"]
    assert results[0]["judges"]["horicoh1"]["run"] == str(judges[0])


def test_a_captioner_is_no_judge_and_two_of_a_kind_are_refused(judges, tiny):
    for run, given_judges, message in (
        (tiny.concaps_run, [tiny.concaps_run], "is no judge"),
        (tiny.concaps_run, [judges[0], judges[0]], "two of a kind"),
        (tiny.mssrd_run, judges, "not MSSRD's paragraphs"),
    ):
        with pytest.raises(UserError, match=message):
            evaluate.main(["--run", str(run), "--judges", *map(str, given_judges)])


def test_neighbours_agree_unless_each_names_what_the_other_lacks():
    ann, bob, oslo = ("Ann", "PERSON"), ("Bob", "PERSON"), ("Oslo", "GPE")
    assert agreement([[ann, oslo], [oslo, ("Ann", "ORG")], [bob, oslo]]) == (1, 2)
    assert agreement([[ann, oslo], [oslo], [], [bob]]) == (1, 1)
    assert agreement([[ann]]) == (0, 0)


@given(st.lists(st.lists(st.tuples(st.sampled_from("abc"), st.just("GPE")), max_size=3)))
def test_agreement_does_not_depend_on_the_reading_direction(captions):
    hits, pairs = agreement(captions)
    assert agreement(captions[::-1]) == (hits, pairs) and hits <= pairs <= max(0, len(captions) - 1)


def test_a_judge_validates_on_text_states_in_bf16(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr("pipeline.features.half_precision", lambda device: torch.bfloat16)
    monkeypatch.setattr("support.device.amp_type", lambda device, cpu_amp: torch.bfloat16)
    run = tiny.train(tmp_path / "horicoh1", steps=1, cache_text=False, lambdas=(0, 0, 1, 0))
    assert json.loads((run / "log.jsonl").read_text())["val_loss"] > 0
    assert resuming(run) == f"--judges --resume --out {tmp_path}"
    assert resuming(tiny.concaps_run) == f"--resume --out {tiny.concaps_run}"
