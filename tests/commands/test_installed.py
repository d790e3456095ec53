"""The commands as a user meets them: in a process of their own, installed outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PIP = (sys.executable, "-m", "pip", "--quiet")
OFFLINE = ("--no-deps", "--no-index", "--no-build-isolation")
NOTEBOOK = """
import sys, concaps, concaps.coherence, concaps.evaluate
from concaps.beam import word_level
assert concaps.evaluate()["images"] and concaps.coherence.ConCaps
assert not {"data", "train", "evaluate", "support", "pipeline"} & sys.modules.keys()
import evaluate
assert evaluate.THEIRS and concaps.evaluate(split="val")["images"]
"""


def run(*command, cwd, check=True, **env):
    command = list(map(str, command))
    done = subprocess.run(command, cwd=cwd, env=os.environ | env, capture_output=True, text=True)
    assert not check or done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize("origin", ["wheel", "git"])
@pytest.mark.slow
def test_the_installed_command_trains_and_evaluates(tiny, tmp_path, origin):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "corpora", "runs", "build"))
    if origin == "wheel":
        run(*PIP, "wheel", *OFFLINE, source, cwd=tmp_path)
        [package] = tmp_path.glob("*.whl")
    else:
        git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.org")
        for words in ("init", "add .", "commit --no-gpg-sign -m all"):
            run(*git, *words.split(), cwd=source)
        package = f"git+{source.as_uri()}"
    run(*PIP, "install", *OFFLINE, "--target", site, package, cwd=tmp_path)
    shutil.rmtree(source)
    assert {path.name for path in site.iterdir() if "dist-info" not in path.name} == {
        "bin",
        "concaps",
    }

    def concaps(*words):
        # With no PATH there is no Java, whose absence the result must explain.
        return run(site / "bin/concaps", *words, cwd=tmp_path, PYTHONPATH=str(site), PATH="").stdout

    assert "Next: concaps evaluate" in concaps("train", *tiny.flags())
    result = json.loads(concaps("evaluate", "--json"))
    assert result["run"] == "runs/concaps-small-1" and result["images"] > 0
    assert result["meteor"] is None and "METEOR is missing" in result["notes"][0]
    for command in ("caption", "prepare", "build-dm800k"):
        assert "usage:" in concaps(command, "--help")
    wanted = {file.relative_to(ROOT) for file in ROOT.glob("[!t.]*/**/*.py")}
    wanted = {file for file in wanted if (ROOT / file.parts[0] / "__init__.py").exists()}
    assert [
        f for f in wanted if not {site / "concaps/flat" / f, site / f} & {*site.rglob(f.name)}
    ] == []

    (tmp_path / "evaluate.py").write_text("THEIRS = True")
    run(sys.executable, "-c", NOTEBOOK, cwd=tmp_path, PYTHONPATH=str(site), PATH="")


@pytest.mark.parametrize("name", ["train", "evaluate", "caption", "prepare", "build_dm800k"])
def test_help_does_not_wait_for_pytorch(name):
    done = run(sys.executable, "-X", "importtime", f"{name}.py", "--help", cwd=ROOT)
    assert "usage:" in done.stdout and " torch\n" not in done.stderr


@pytest.mark.slow
def test_a_model_that_cannot_be_downloaded_gets_one_line(tiny, tmp_path):
    class EmptyHub(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(404)

        do_HEAD = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), EmptyHub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path)}
        flags = tiny.flags(text_model="nobody/nothing")
        done = run(sys.executable, ROOT / "train.py", *flags, cwd=tmp_path, check=False, **env)
        hub.shutdown()
    _, line = done.stderr.splitlines()  # after the device
    assert (
        done.returncode == 1 and "could not load nobody/nothing" in line and "--text-model" in line
    )
