import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("stored_runs")
settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def outside_data():
    """The folder of other people's data, which the repository does not hold."""
    folder = os.environ.get("CONCAPS_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("CONCAPS_TEST_DATA does not name the folder of outside data")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def downloads():
    """Leave to fetch pretrained models, about 3 GB of them."""
    if not os.environ.get("CONCAPS_TEST_DOWNLOADS"):
        pytest.skip("CONCAPS_TEST_DOWNLOADS=1 lets the tests download pretrained models")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """No test reads or fills the user's feature cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONCAPS_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Small random models of the real classes, on disk, and a small toy corpus."""
    from tiny import Tiny

    return Tiny(tmp_path_factory.mktemp("tiny"))


@pytest.fixture
def stored(tiny, tmp_path, monkeypatch):
    """Work in a copy of the runs that earlier releases stored, with their corpus."""
    here = shutil.copytree(Path(__file__).with_name("format-1") / "runs", tmp_path / "here")
    for made in (tiny.resnet, tiny.tagger):  # the runs name them by relative paths
        (here / Path(made).name).symlink_to(made)
    monkeypatch.chdir(here)
    monkeypatch.setenv("PATH", "")  # no Java, which is slow to start


@pytest.fixture
def no_java(monkeypatch):
    """Score without it, as it is slow to start."""
    monkeypatch.setenv("PATH", "")
