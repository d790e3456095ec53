"""The papers' judges (ConCaps §3.7), and the case study of §8."""

import json
import os
import shutil
from itertools import chain, combinations
from statistics import fmean

import pytest
import torch
from tiny import log

import concaps
import evaluate
import train
from metrics import agreement
from pipeline.bootstrap import interval
from pipeline.examples import select
from pipeline.judges import Judge, resuming, unread
from pipeline.runs import Run
from support.console import UserError
from support.corpus import Corpus, article_record
from support.device import CPU

pytestmark = pytest.mark.usefixtures("no_java")


@pytest.fixture(scope="module")
def judges(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("study") / "judges"
    train.main(["--judges", *tiny.flags(out=folder, compare_words=False)])
    return [folder / "horicoh1", folder / "horicoh2"]


@pytest.fixture(scope="module")
def article(tiny):
    return next(a for a in Corpus(tiny.corpus) if a.split != "train" and len(a.pictures) > 2)


@pytest.fixture
def scored(judges, tmp_path, capsys):
    def run(records, *more):
        (file := tmp_path / "mine.jsonl").write_text("\n".join(map(json.dumps, records)))
        capsys.readouterr()
        evaluate.main(["--captions", str(file), "--judges", str(judges[0].parent), *more])
        out = capsys.readouterr().out
        return json.loads(out) if "--json" in more else out

    return run


def true_captions(judge, tiny):
    split = select(Corpus(tiny.corpus), "train", judge.reader.inputs.pictures)
    return split.articles(), [example.picture.caption for example in split]


@torch.no_grad()
def test_the_score_equals_a_loop_over_captions_read_one_at_a_time(judges, tiny):
    judge = Judge(judges[0], CPU)
    articles, captions = true_captions(judge, tiny)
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
    articles, captions = true_captions(judge, tiny)
    numbers = list(chain(*([n] * len(article) for n, article in enumerate(articles))))
    judge.states = lambda _, texts: torch.tensor(
        [[-1.0 if text == "fake" else n] for n, text in zip(numbers, texts)]
    )
    fakes = ["fake" if i % 3 else caption for i, caption in enumerate(captions)]
    judge.head = lambda a, b: (a == b)[:, 0].float() - 0.5
    assert interval(judge.rights(articles, captions, fakes))[0] == 100
    judge.head = lambda a, b: torch.ones(len(a))
    assert interval(judge.rights(articles, captions, fakes))[0] == 50


def test_a_judge_that_suspects_every_name_is_at_chance(judges, tiny):
    judge = Judge(judges[0], CPU)
    articles, captions = true_captions(judge, tiny)
    true = ["Ann" if i % 2 else "nobody" for i in range(len(captions))]
    fakes = [text.replace("Ann", "Bob") for text in true]
    judge.states = lambda _, texts: torch.tensor([[float(t.islower())] for t in texts])
    judge.head = lambda a, b: b[:, 0] - 0.5
    assert interval(judge.rights(articles, true, fakes))[0] == 50
    assert interval(judge.falls(articles, true, fakes)) == (50, [50, 50])
    # It is blind to the earlier caption of a pair, and there it ties.
    assert interval(judge.falls(articles, ["nobody"] * len(true), fakes))[0] == 75


def test_words_that_a_judge_cannot_read_are_named(judges, tiny, capsys):
    judge = Judge(judges[0], CPU)
    articles, captions = true_captions(judge, tiny)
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


def test_a_runs_saved_captions_score_as_the_run_did(scored, judges, tiny, tmp_path):
    asked = ["--run", tiny.concaps_run, "--split", "val", "--out", tmp_path / "out", "--judges"]
    evaluate.main(list(map(str, asked + judges[::-1])))
    run = json.loads((tmp_path / "out/metrics.json").read_text())
    several = [a for a in Corpus(tiny.corpus) if a.split == "val" and len(a.pictures) > 1]
    assert run["judged_articles"] == len(several) and run["reference_agreement"] == 100
    assert run["judges"]["horicoh1"]["run"] == str(judges[0])
    records = map(json.loads, (tmp_path / "out/captions.jsonl").read_text().splitlines())
    file = scored(records, "--json")
    assert all(file[key] == run[key] for key in ("horicoh1", "horicoh2", "cider", "judges"))


def test_a_changed_caption_changes_only_its_pairs(scored, judges, article, tiny, tmp_path):
    captions = ["Zoë waves.", *(picture.caption for picture in article.pictures[1:])]
    records = [{"id": f"{article.id}/{n}", "generated": text} for n, text in enumerate(captions)]
    result = scored(records[::-1], "--json")
    [studied], unknown = result["articles"], result["unread"]
    pairs = studied["pairs"]
    changes = [pair["horicoh2"] - pair["reference_horicoh2"] for pair in pairs]
    assert [abs(change) > 1e-3 for change in changes] == [0 in pair["pictures"] for pair in pairs]
    assert result["horicoh1"] == pytest.approx(fmean(pair["horicoh1"] for pair in pairs))
    assert 50 < result["bleu1"] < 100 and "Zoë" in unknown["horicoh1"]
    row = next(line for line in scored(records).splitlines() if line.startswith("  0 and 1"))
    assert row.split()[5:] == [f"{pairs[0]['horicoh2']:.2f}", f"{changes[0]:+z.2f}"]

    score = concaps.load_judges(*judges).score
    assert score(article.id, captions) == studied | {"unread": unknown}
    assert score(article.id, [None, *captions[1:]])["pairs"][0]["pictures"] == [1, 2]
    text = json.dumps(article_record(article)).replace("images/", f"{tiny.corpus}/images/")
    (tmp_path / "own.json").write_text(text)
    assert score(tmp_path / "own.json")["pairs"] == score(article.id)["pairs"]
    for arguments, cause in (((article.id, captions[1:]), "a string for each"), ("?", "neither")):
        with pytest.raises(concaps.UserError, match=cause):
            score(*arguments)


def test_a_bad_file_of_captions_is_named(scored, article):
    first = {"id": f"{article.id}/0", "generated": "A dog."}
    for records, message in (
        ([first, first | {"id": "gone/0"}], "line 2: .* has no picture 'gone/0'"),
        ([first, first], "line 2: line 1 has the id"),
        ([first, {"generated": "A dog."}], 'line 2: there is no "id"'),
        ([first], "no two captions of one article"),
    ):
        with pytest.raises(UserError, match=message):
            scored(records)


def test_resuming_gives_the_second_judge_the_first_ones_settings(judges, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(judges[0], "runs/judges-1/horicoh1")
    train.main(["--judges", "--resume", "--device", "cpu"])
    assert log(tmp_path / "runs/judges-1/horicoh2") == log(judges[1])
    assert resuming(judges[0]) == f"--judges --resume --out {judges[0].parent}"
    with pytest.raises(UserError, match="sets --lambdas"):
        train.main(["--judges", "--lambdas", "0,0,1,0"])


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


def test_a_judge_validates_on_text_states_in_bf16(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr("pipeline.text_features.half_precision", lambda device: torch.bfloat16)
    monkeypatch.setattr("support.device.amp_type", lambda device, cpu_amp: torch.bfloat16)
    run = tiny.train(tmp_path / "horicoh1", steps=1, cache_text=False, lambdas=(0, 0, 1, 0))
    assert log(run)[0]["val_loss"] > 0
