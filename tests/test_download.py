import socket
from dataclasses import replace
from email.utils import formatdate
from types import SimpleNamespace

import pytest
from serving import jpeg, serve

from support import download as module
from support.download import Policy, download, file_name

QUICK = Policy(rate=1000, attempts=3, back_off=0.01, timeout=5, max_bytes=1_000_000)


@pytest.fixture
def server():
    with serve() as server:
        yield server


@pytest.fixture
def clock(monkeypatch):
    """Sleeping only moves this clock."""
    clock = SimpleNamespace(now=0.0, time=lambda: 0.0)
    clock.monotonic = lambda: clock.now
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + seconds)
    monkeypatch.setattr(module, "time", clock)
    return clock


@pytest.mark.parametrize(
    ("name", "reason", "first", "after_rerun"),
    [
        ("404", "HTTP 404", 1, 1),
        ("html", "not an image", 1, 1),
        ("huge", "larger than 1 MB", 1, 1),
        ("endless", "larger than 1 MB", 1, 1),
        ("tofile", "not an http(s) address", 1, 1),
        ("loop", "too many redirects", 11, 11),
        ("403", "HTTP 403", 1, 2),
        ("429", "HTTP 429", 3, 6),
        ("500", "HTTP 500", 3, 6),
        ("cut", "damaged or cut off", 3, 6),
        ("unmeasured", "damaged or cut off", 3, 6),
    ],
)
def test_only_failures_that_may_pass_are_tried_again(
    server, tmp_path, name, reason, first, after_rerun
):
    url = server.url(name)
    for requests in (first, after_rerun):
        assert download([url], tmp_path, QUICK) == {url: reason}
        assert server.requests[name] == requests
    assert {path.suffix for path in tmp_path.glob("*/*")} <= {".dead"}


def test_a_stall_times_out(server, tmp_path):
    url = server.url("stall")
    assert download([url], tmp_path, replace(QUICK, timeout=0.1)) == {url: "timed out"}


def test_a_slow_file_meets_its_deadline(server, tmp_path):
    url = server.url("endless")
    assert download([url], tmp_path, replace(QUICK, deadline=-1)) == {url: "timed out"}


def test_passing_faults_end_in_whole_files_that_are_fetched_once(server, tmp_path):
    names = ["plain", "429-once", "500-once", "cut-once", "unmeasured-once"]
    urls = [server.url(name) for name in names]
    for _ in range(2):
        assert download(urls * 2, tmp_path, QUICK) == {}
        assert [server.requests[name] for name in names] == [1, 2, 2, 2, 2]
    assert [(tmp_path / file_name(url)).read_bytes() for url in urls] == list(map(jpeg, names))


def test_redirects_are_followed(server, tmp_path):
    assert download([server.url("moved")], tmp_path, QUICK) == {}
    assert (tmp_path / file_name(server.url("moved"))).read_bytes() == jpeg("new")


def test_only_web_addresses_are_fetched(tmp_path):
    (tmp_path / "a.jpg").write_bytes(jpeg())
    urls = [(tmp_path / "a.jpg").as_uri(), "a.jpg", "http://", "http://127.0.0.1:port/a.jpg"]
    reasons = list(download(urls, tmp_path / "out", QUICK).values())
    assert reasons == ["not an http(s) address"] * 2 + ["not a valid address"] * 2


def test_requests_to_a_host_are_spaced_out(server, tmp_path, clock):
    download([server.url(f"p{i}") for i in range(5)], tmp_path, replace(QUICK, rate=2))
    assert clock.now == 2


def test_the_back_off_doubles(server, tmp_path, clock):
    download([server.url("500")], tmp_path, replace(QUICK, attempts=4, back_off=1))
    assert clock.now == 1 + 2 + 4


@pytest.mark.parametrize(
    ("header", "seconds"), [("30", 30), (formatdate(45, usegmt=True), 45), ("9999", 120)]
)
def test_retry_after_is_obeyed(server, tmp_path, clock, header, seconds):
    server.retry_after = header
    assert download([server.url("429-once")], tmp_path, QUICK) == {}
    assert clock.now == pytest.approx(seconds)


def test_an_unreachable_host_is_given_up_for_this_run_only(tmp_path, clock):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        urls = [f"http://127.0.0.1:{deaf.getsockname()[1]}/{i}.jpg" for i in range(20)]
        policy = replace(QUICK, connections=1, attempts=2, back_off=1, patience=3)
        assert download(urls, tmp_path, policy) == dict.fromkeys(urls, "host unreachable")
    assert int(clock.now) == 3
    assert not list(tmp_path.glob("*/*"))
