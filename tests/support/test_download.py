import os
import socket
from dataclasses import replace
from email.utils import formatdate
from types import SimpleNamespace

import pytest
from serving import Handler, jpeg, serve

from support import download as module
from support.console import UserError
from support.download import DOWN, PRIVATE, Policy, download, file_name, is_private, leads_inside

QUICK = Policy(rate=1000, attempts=3, back_off=0.01, timeout=5, max_bytes=1_000_000)
GUARDED = replace(QUICK, allow_private=False)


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
        ("429", "HTTP 429", 15, 30),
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
        assert download([url], tmp_path, replace(QUICK, back_off=0.001)) == {url: reason}
        assert server.requests[name] == requests
    assert {path.suffix for path in tmp_path.glob("*/*")} <= {".dead"}


def test_a_stall_times_out(server, tmp_path):
    url = server.url("stall")
    assert download([url], tmp_path, replace(QUICK, timeout=0.1)) == {url: "timed out"}


def test_passing_faults_end_in_whole_files_that_are_fetched_once(server, tmp_path):
    assert download([server.url("moved")], tmp_path, QUICK) == {} and server.requests["new"] == 1
    names = ["plain", "429-once", "500-once", "cut-once", "unmeasured-once"]
    urls = [server.url(name) for name in names]
    for _ in range(2):
        assert download(urls * 2, tmp_path, QUICK) == {}
        assert [server.requests[name] for name in names] == [1, 2, 2, 2, 2]
    assert [(tmp_path / file_name(url)).read_bytes() for url in urls] == list(map(jpeg, names))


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


@pytest.mark.parametrize(
    ("images", "reason", "pauses"), [(20, DOWN, 150), (2, "host unreachable", 0)]
)
def test_an_unreachable_host_is_given_up_for_this_run_only(tmp_path, clock, images, reason, pauses):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        urls = [f"http://127.0.0.1:{deaf.getsockname()[1]}/{i}.jpg" for i in range(images)]
        policy = replace(QUICK, connections=1, attempts=1, back_off=1, patience=3)
        failures = download(urls, tmp_path, policy)
    assert failures == dict.fromkeys(urls, reason) and int(clock.now) == pauses
    assert not list(tmp_path.glob("*/*"))
    with pytest.raises(UserError, match="same command later"):
        module.stop_if_down(failures, images, policy)


@pytest.mark.parametrize("images", [3, 40])
@pytest.mark.parametrize("status", [429, 503])
def test_no_image_is_lost_to_an_outage(server, tmp_path, clock, monkeypatch, status, images):
    def answer_later(handler):
        return answer(handler) if clock.now > 60 else handler.answer(status, b"", {})

    answer = Handler.do_GET
    monkeypatch.setattr(Handler, "do_GET", answer_later)
    urls = [server.url(f"p{n}") for n in range(images)]
    assert download(urls, tmp_path, replace(QUICK, connections=1, back_off=1)) == {}
    assert len(list(tmp_path.glob("*/*.jpg"))) == images


@pytest.mark.parametrize("reused", [False, True])
def test_headers_that_drip_meet_the_deadline(server, tmp_path, monkeypatch, reused):
    monkeypatch.setattr(Handler, "protocol_version", "HTTP/1.1")
    urls = [server.url("plain")] * reused + [server.url("drip")]
    policy = replace(QUICK, connections=1, deadline=1)
    assert download(urls, tmp_path, policy) == {server.url("drip"): "timed out"}
    assert server.requests["drip"] == 1


@pytest.mark.parametrize(
    "address",
    ["127.0.0.1", "127.8.9.1", "0.0.0.0", "10.1.2.3", "172.16.0.1", "192.168.1.1", "169.254.7.7"]
    + ["100.64.0.1", "224.0.0.1", "::1", "::", "fe80::1%eth0", "fd00::1", "fec0::1", "::7f00:1"]
    + ["::ffff:10.0.0.1", "64:ff9b::a00:1", "2002:a00:1::"],
)
def test_private_addresses(address):
    assert is_private(address)


@pytest.mark.parametrize("address", ["172.32.0.1", "2a00::1", "::ffff:11.0.0.1", "64:ff9b::b00:1"])
def test_public_addresses(address):
    assert not is_private(address)


def test_a_name_is_judged_by_all_that_it_resolves_to(monkeypatch):
    known = {"public.test": ["11.0.0.1"], "mixed.test": ["11.0.0.1", "10.0.0.1"]}

    def resolve(name, port):
        if name not in known:
            raise socket.gaierror
        return [(0, 0, 0, "", (address, 0)) for address in known[name]]

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    names = [*known, "unknown.test", "a.localhost."]
    assert list(map(leads_inside, names)) == [False, True, False, True]


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "2130706433"])
def test_this_machine_is_skipped_until_it_is_allowed(server, tmp_path, host):
    url = server.url("plain").replace("127.0.0.1", host)
    assert download([url], tmp_path, GUARDED) == {url: PRIVATE}
    assert not server.requests
    assert download([url], tmp_path, QUICK) == {}


def test_a_redirect_to_this_machine_is_skipped(server, tmp_path, monkeypatch):
    monkeypatch.setattr(module, "is_private", lambda address: False)
    monkeypatch.setattr(module, "leads_inside", lambda name: name == "localhost")
    server.away = server.url("secret").replace("127.0.0.1", "localhost")
    assert download([server.url("away")], tmp_path, GUARDED) == {server.url("away"): PRIVATE}
    assert list(server.requests) == ["away"]


def test_a_name_that_turns_private_after_its_check_is_skipped(server, tmp_path, monkeypatch):
    monkeypatch.setattr(module, "leads_inside", lambda name: False)
    assert download([server.url("plain")], tmp_path, GUARDED) == {server.url("plain"): PRIVATE}
    assert not server.requests


@pytest.fixture
def set_proxy(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    return lambda address: monkeypatch.setenv("ALL_PROXY", address)


def test_a_socks_proxy_on_this_machine_is_used(server, tmp_path, monkeypatch, set_proxy):
    def greet_then_serve(self):
        self.rfile.read(3), self.wfile.write(b"\5\0")
        asked.append(self.rfile.read(self.rfile.read(5)[-1] + 2)[:-2])
        self.wfile.write(b"\5\0\0\1" + bytes(6))
        self.handle_one_request()

    asked = []
    monkeypatch.setattr(Handler, "handle", greet_then_serve)
    monkeypatch.setattr(module, "leads_inside", lambda name: False)
    set_proxy(f"socks5://127.0.0.1:{server.server_port}")
    assert download(["http://pictures.test/a.jpg"], tmp_path, GUARDED) == {}
    assert asked == [b"pictures.test"]


def test_proxies_that_cannot_be_used(server, tmp_path, monkeypatch, set_proxy):
    monkeypatch.setattr(Handler, "handle", lambda self: self.wfile.write(b"no proxy here"))
    set_proxy(f"socks5://127.0.0.1:{server.server_port}")
    assert list(download([server.url("a")], tmp_path, QUICK)) == [server.url("a")]
    set_proxy(f"socks4://ann:secret@127.0.0.1:{server.server_port}")
    with pytest.raises(UserError, match="socks5://HOST:PORT") as raised:
        download([server.url("a")], tmp_path, QUICK)
    assert "secret" not in str(raised.value)
