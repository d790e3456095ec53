"""`import concaps`, and the promise that a new loss is one function and one line."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from tiny import log

import caption
import coherence
import concaps
import evaluate
import train
from pipeline import flags
from pipeline.runs import Run
from pipeline.trained import load_captioner
from support.console import Parser, UserError
from support.device import CPU

ROOT = Path(__file__).parents[2]


def test_the_calls_give_what_the_commands_do(tiny, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", "")  # no Java, which is slow to start
    settings = {"lambdas": (1, 0, 0.5, 0), "mix_layers": False, "device": "cpu"}
    run = concaps.train(data=tiny.corpus, **tiny.settings(**settings))
    assert run == "runs/concaps-small-1" and log(Path(run)) == log(
        tiny.train(tmp_path / "a", **settings)
    )
    shutil.copy(tiny.corpus / "images/0000-0.jpg", "-a.jpg")
    Path("a.csv").write_text("image,text\n./-a.jpg,Anna Adler came.\n")

    capsys.readouterr()
    scores = concaps.evaluate(run, split="val", beam=2)
    captions = concaps.load(Path(run), beam=2).caption("a.csv", Path("-a.jpg"))
    assert capsys.readouterr().out == "" and len(captions) == 2
    evaluate.main(["--run", run, "--split", "val", "--beam", "2", "--json"])
    assert scores == json.loads(capsys.readouterr().out)
    caption.main(["--run", run, "--beam", "2", "--json", "--", "a.csv", "-a.jpg"])
    assert captions == json.loads(capsys.readouterr().out)


def test_mistakes_are_exceptions(tiny):
    for call, message in (
        (lambda: concaps.train(step=3), "no setting 'step'"),
        (lambda: concaps.train(help=True), "no setting 'help'"),
        (lambda: concaps.train(steps=2.5), "invalid int"),
        (lambda: concaps.train(model="gpt"), "invalid choice"),
        (lambda: concaps.train(**tiny.settings(data=tiny.corpus, lambdas=[1] * 9)), "too many"),
        (lambda: concaps.load("nowhere"), "has no best.pt"),
        (lambda: concaps.load(tiny.concaps_run).caption("none.csv"), "not a file"),
        (
            lambda: concaps.load(tiny.concaps_run).caption(
                tiny.corpus / "images/0000-0.jpg", beam=9
            ),
            "load",
        ),
    ):
        with pytest.raises(concaps.UserError, match=message):
            call()


def test_help_shows_a_dozen_flags_and_help_all_the_rest(capsys):
    shown = []
    for flag in ("--help", "--help-all"):
        with pytest.raises(SystemExit):
            train.main([flag])
        shown.append(capsys.readouterr().out)
    assert shown[0].count("\n  --") <= 14 and "--gamma" not in shown[0]
    assert "--window" in shown[1].partition("\nConCaps's search")[2].partition("\n\n")[0]
    assert "--gamma" in shown[1].partition("\nMSSRD's module")[2]


LOSS = """
def apart_loss(head, true, fake, batch):
    return mean(F.softplus(head(true) - head(true - fake)) * (true - fake).norm(dim=1))


"""
LINE = '    "apart": Term(apart_loss, states=1, fakes=True),\n'
SCRIPT = """
import json, sys, torch, concaps
settings, old = json.loads(sys.argv[1]), sys.argv[2]
model = concaps.load(concaps.train(**settings))._loaded.captioner.model
states = torch.randn(2, 16)
assert model.vertical_score(states).all() and not model.horizontal_score(states, states).any()
assert concaps.load(old).caption(settings["data"] + "/images/0000-0.jpg")
"""


@pytest.mark.slow
def test_a_new_loss_is_one_function_and_one_line(tiny, tmp_path):
    ignored = shutil.ignore_patterns(".*", "corpora", "runs", "tests", "docs")
    copy = shutil.copytree(ROOT, tmp_path / "copy", ignore=ignored)
    source = (copy / "coherence.py").read_text("utf-8").replace("class Term(", LOSS + "class Term(")
    (copy / "coherence.py").write_text(source.replace("}\nTERMS", LINE + "}\nTERMS"), "utf-8")
    settings = tiny.settings(data=str(tiny.corpus), lambdas="1,0,0,0,0.5", out="run", device="cpu")
    words = [sys.executable, "-c", SCRIPT, json.dumps(settings), tiny.concaps_run]
    done = subprocess.run(words, cwd=copy, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for line in log(copy / "run"):  # with no fakes made, it would be 0
        assert line["apart"] > 0.01
        assert line["loss"] == pytest.approx(line["generation"] + line["apart"] / 2, abs=1e-4)


def test_no_flag_of_a_command_is_taken_for_a_setting():
    def settings(parser):
        args = parser.parse_known_args(["photo.jpg"])[0]
        vars(args).update(dict.fromkeys(vars(args), 1))
        return flags.given(args).keys()

    decoding = Parser()
    flags.add_decoding_flags(decoding)
    assert "beam" in settings(decoding)
    for parser in (caption.make_parser(), flags.evaluation_parser()):
        assert settings(parser) == settings(decoding)


def test_a_loss_that_uses_no_head_puts_none_in_the_search(tiny, tmp_path, monkeypatch):
    def distance(true, fake, batch):
        return -(true - fake).square().mean()

    def trained(term):
        monkeypatch.setitem(coherence.COHERENCE, "vertical", term)
        return tiny.train(tmp_path / "run", lambdas=(1, 0.5, 0, 0))

    with pytest.raises(UserError, match="'vertical' does not use its head.*states=0"):
        trained(coherence.Term(lambda head, *rest: distance(*rest), states=1, fakes=True))
    run = trained(coherence.Term(distance, states=0, fakes=True))
    assert log(run)[0]["vertical"] < 0
    assert not load_captioner(Run(run), CPU).model.vertical_score(torch.randn(2, 16)).any()
