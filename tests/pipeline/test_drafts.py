"""Either paper behind another captioner."""

import json
import shutil
from itertools import combinations, product
from pathlib import Path
from tempfile import mkdtemp

import pytest
import torch
from tiny import log

import caption
import evaluate
import train
from pipeline import opening
from pipeline.examples import examples_of, protocol_of
from pipeline.flags import flags
from pipeline.runs import Run
from pipeline.trained import load_captioner
from sources.captions_file import read_drafts
from support.console import UserError
from support.corpus import Corpus
from support.device import CPU

pytestmark = pytest.mark.usefixtures("no_java")


def written(run, *more):
    out = Path(mkdtemp(dir=run.parent))
    evaluate.main(["--run", str(run), "--out", str(out), *map(str, more)])
    return list(map(json.loads, (out / "captions.jsonl").read_text().splitlines()))


def captioned(capsys, *words):
    capsys.readouterr()
    caption.main(list(map(str, words)))
    return capsys.readouterr().out


def save(file, records):
    file.write_text("".join(json.dumps(record) + "\n" for record in records))
    return file


@pytest.mark.parametrize("model, protocol", [("concaps", "news"), ("mssrd", "coco")])
def test_stage_0_is_what_the_frozen_run_writes(tiny, tmp_path, capsys, model, protocol):
    first = shutil.copytree(getattr(tiny, f"{model}_run"), tmp_path / "first")
    weights, run = (first / "best.pt").read_bytes(), tmp_path / "run"
    train.main(flags(tiny.settings(model="mssrd", first_stage=first, scst_steps=1, out=run)))
    train.main(["--resume", "--out", str(run)])
    assert (first / "best.pt").read_bytes() == weights
    assert not any(name.startswith("first.") for name in Run(run).load("best.pt")["model"])
    own, ours = written(first), written(run)
    assert [(r["generated"], r["references"]) for r in own] == [
        (r["stages"][0], r["references"]) for r in ours
    ]
    assert protocol_of(Run(run).settings()[0]) == protocol

    picture = tiny.corpus / "images/0000-0.jpg"
    [alone] = json.loads(captioned(capsys, picture, "--run", first, "--json"))
    [staged] = json.loads(captioned(capsys, picture, "--run", run, "--json"))
    assert staged["stages"][::2] == [alone["caption"], staged["caption"]]

    moved = first.rename(tmp_path / "moved")
    with pytest.raises(UserError, match="give --first-stage"):
        written(run)
    assert written(run, "--first-stage", moved) == ours
    assert "not trained behind" not in capsys.readouterr().err
    other = tiny.mssrd_run if model == "concaps" else tiny.concaps_run
    written(run, "--first-stage", other)
    assert "not trained behind" in capsys.readouterr().err


def test_drafts_from_a_file_are_read_and_learned_from(tiny, tmp_path, capsys):
    examples = [e for article in Corpus(tiny.corpus) for e in examples_of(article, tiny.corpus)]
    drafts = {e.id: f"Zebra: {e.picture.description}" for e in examples}
    file = save(tmp_path / "d.jsonl", ({"id": k, "generated": v} for k, v in drafts.items()))
    settings = {"model": "mssrd", "drafts": file, "scst_steps": 0}
    run = tiny.train(tmp_path / "run", **settings)
    assert all(record["stages"][0] == drafts[record["id"]] for record in written(run))

    save(file, ({"image": e.picture.path, "generated": "Zebra:"} for e in examples))
    assert log(tiny.train(tmp_path / "other", **settings))[0]["loss"] != log(run)[0]["loss"]

    picture = shutil.copy(tiny.corpus / "images/0000-0.jpg", tmp_path / "new.jpg")
    with pytest.raises(UserError, match="no draft for .*new.jpg"):
        captioned(capsys, picture, "--run", run)
    new = save(tmp_path / "new.jsonl", [{"id": "new.jpg", "generated": ""}])
    asked = ["--run", run, "--drafts", new, "--report", tmp_path / "r.html"]
    lines = captioned(capsys, picture, *asked).splitlines()[1:]
    assert [line.split(":")[0].strip() for line in lines] == ["stage 0", "stage 1", "stage 2"]


@pytest.mark.parametrize(
    "record, cause",
    [
        ({"id": 1, "generated": "Again."}, "line 2: '1' has a draft already"),
        ({"generated": "Whose?"}, 'line 2: there is no "id"'),
        ({"id": 2, "generated": None}, 'line 2: there is no "generated"'),
    ],
)
def test_a_bad_line_is_named(tmp_path, record, cause):
    with pytest.raises(UserError, match=cause):
        read_drafts(save(tmp_path / "d.jsonl", [{"id": "1", "generated": "A dog."}, record]))


@pytest.mark.parametrize(
    "settings, cause",
    [
        ({"first_stage": "nowhere"}, "has no best.pt"),
        ({"drafts": "nowhere"}, "not a file"),
        ({"drafts": "a", "first_stage": "b"}, "leave one of them out"),
        ({"drafts": "a", "stages": 0}, "give 1 or more"),
        ({"drafts": "a", "model": "concaps"}, "give it to evaluate.py"),
    ],
)
def test_a_mistake_leaves_no_run(tiny, tmp_path, settings, cause):
    with pytest.raises(UserError, match=cause):
        tiny.train(tmp_path / "run", **{"model": "mssrd"} | settings)
    assert not (tmp_path / "run").exists()


def test_a_folder_named_pretrained_is_a_first_stage_only_if_it_is_a_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    args = train.make_parser().parse_args(["--first-stage", "pretrained"])
    Path("pretrained").mkdir()
    assert opening.settings(args)["first_stage"] == "pretrained"
    Path("pretrained/best.pt").touch()
    assert opening.settings(args)["first_stage"] == str(Path("pretrained").resolve())


def test_drafts_are_read_in_the_encoding_that_is_named(tiny, tmp_path):
    ids = [record["id"] for record in written(tiny.mssrd_run)]
    lines = (json.dumps({"id": name, "generated": "Łódź."}, ensure_ascii=False) for name in ids)
    (file := tmp_path / "drafts.jsonl").write_text("\n".join(lines), "cp1250")
    records = written(tiny.mssrd_run, "--drafts", file, "--encoding", "cp1250")
    assert {record["stages"][0] for record in records} == {"Łódź."}


@torch.no_grad()
def test_concaps_chooses_the_best_path_through_candidates_that_it_did_not_write(tiny, tmp_path):
    articles = (examples_of(article, tiny.corpus) for article in Corpus(tiny.corpus))
    examples = next(each for each in articles if len(each) == 3)
    offered = [
        ["Zebra  «Łódź»!", "The chef Elena Evans.", "A kite. " * 40],
        ["Elena Evans in Oslo."],
        ["Ben Brooks in Oslo.", "Elena Evans in Tokyo."],
    ]
    lines = ({"id": e.id, "generated": texts} for e, texts in zip(examples, offered))
    file = str(save(tmp_path / "d.jsonl", lines))
    captioner = load_captioner(Run(tiny.concaps_run), CPU, drafts=file, caption_beam=6)
    model, records = captioner.model, captioner.write([examples])

    def read(example, text):
        [row] = captioner.rows([text])
        states = model.decoder(row[None, None], captioner.remember([example]))[0][0, 0]
        log_probs = model.decoder.logits(states).log_softmax(1)
        return sum(log_probs[t, word] for t, word in enumerate(row[1:])) / len(row[1:]), states[-1]

    def worth(path):
        scores, states = zip(*map(read, examples, path))
        single = sum(scores) + sum(map(model.vertical_score, states))
        return single + sum(model.horizontal_score(*pair) for pair in combinations(states, 2))

    assert tuple(record["generated"] for record in records) == max(product(*offered), key=worth)
    for example, record, texts in zip(examples, records, offered):
        scores = {each["caption"]: each["score"] for each in record["candidates"]}
        assert scores == pytest.approx({t: read(example, t)[0].item() for t in texts}, abs=1e-3)
        assert record["beam"] == texts[0]


def test_one_runs_results_are_anothers_candidates(tiny, tmp_path):
    own = written(tiny.concaps_run)
    again = written(tiny.concaps_run, "--drafts", save(tmp_path / "d.jsonl", own))
    for first, second in zip(own, again, strict=True):
        assert second["beam"] == first["generated"]
        assert second["generated"] in [each["caption"] for each in first["candidates"]]


def test_a_kept_caption_needs_no_draft(tiny, tmp_path, capsys):
    for name in "ab":
        shutil.copy(tiny.corpus / "images/0000-0.jpg", tmp_path / f"{name}.jpg")
    (table := tmp_path / "t.csv").write_text("article,image,caption\n1,a.jpg,Mine.\n1,b.jpg,\n")
    file = save(tmp_path / "d.jsonl", [{"image": "b.jpg", "caption": "<b>Theirs.</b>"}])
    asked = ["--run", tiny.concaps_run, "--drafts", file, "--report", tmp_path / "r.html"]
    found = json.loads(captioned(capsys, table, *asked, "--keep", "--json"))
    assert [each["caption"] for each in found] == ["Mine.", "<b>Theirs.</b>"]
    page = (tmp_path / "r.html").read_text("utf-8")
    assert "&lt;b&gt;Theirs." in page and "first draft" in page and "plain beam" not in page


def test_several_candidates_may_come_as_lines_or_lists_up_to_a_limit(tmp_path):
    lines = [
        {"id": 1, "generated": "A.", "candidates": [{"caption": "A."}, {"caption": "B."}]},
        {"id": 2, "candidates": ["C.", " "]},
        {"id": 1, "generated": ["D.", "B."]},
        {"id": 3, "generated": ""},
    ]
    file = save(tmp_path / "d.jsonl", lines)
    assert read_drafts(file, several=True) == {"1": ["A.", "B.", "D."], "2": ["C."], "3": [""]}
    assert read_drafts(save(file, lines[:1])) == {"1": ["A."]}
    with pytest.raises(UserError, match="line 51: '1' has over 50"):
        read_drafts(save(file, ({"id": 1, "generated": str(n)} for n in range(60))), several=True)
