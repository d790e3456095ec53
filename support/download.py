"""Download images: several at a time, gently, with retries, and never the same one twice."""

import hashlib
import ipaddress
import socket
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from functools import partial
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any

import httpx
from socksio import SOCKSError

from support.console import UserError, notice, progress
from support.images import BadImage, load_image

HEADERS = {"User-Agent": "concaps/1 (image captioning research)", "Accept-Encoding": "identity"}
MAX_REDIRECTS = 10
MAX_PAUSE = 120  # seconds, whatever Retry-After asks for
UNREACHABLE = "host unreachable"
BUSY = ("HTTP 429", "HTTP 503")
DOWN = "its host stays down"
NOT_ASKED = "not asked for"
PRIVATE = "on this machine or a private network; --allow-private fetches it"
NAT64 = ipaddress.ip_network("64:ff9b::/96")  # these end in the IPv4 address that they stand for


@dataclass(frozen=True)
class Policy:
    connections: int = 8
    rate: float = 20  # requests a second to one host
    attempts: int = 4
    back_off: float = 1  # seconds before the second attempt; it doubles each time
    timeout: float = 10  # seconds of silence
    deadline: float = 120  # seconds for one file
    max_bytes: int = 50_000_000
    patience: int = 24  # a host is left alone once so many of its images have failed in a row
    pauses: tuple[int, ...] = (10, 20, 40, 80)  # times `back_off`, before it is asked again
    skip_down_hosts: bool = False  # whether a corpus is written without such a host's images
    allow_private: bool = True  # loopback, private and link-local hosts; the commands say no


class Failure(Exception):
    """The message is a short reason with no address in it, so that failures can be counted."""


class Passing(Failure):
    """Worth another attempt in a moment."""


class Dead(Failure):
    """The same answer would come again, so it is remembered between runs."""


class Host:
    """Spaces out the requests of all threads to one server."""

    def __init__(self, rate: float) -> None:
        self.gap, self.free_at, self.lock = 1 / rate, 0.0, threading.Lock()
        self.failures = 0  # in a row
        self.was_left = False  # in this round, for too many of those
        self.has_served = False
        self.private: bool | None = None  # until its name is looked up

    def count_failure(self, patience: int) -> None:
        self.failures += 1
        self.was_left |= self.failures >= patience

    def wait(self) -> None:
        with self.lock:
            while (delay := self.free_at - time.monotonic()) > 0:  # `pause` may move it meanwhile
                time.sleep(delay)
            self.pause(self.gap)

    def pause(self, seconds: float) -> None:
        self.free_at = max(self.free_at, time.monotonic() + min(seconds, MAX_PAUSE))


class Watch:
    """Stands between httpx and its connections, where every byte passes, be it of a header."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.thread = threading.local()  # `url` and `end`: what each is fetching, and until when

    def trace(self, event: str, info: dict[str, Any]) -> None:
        if event.endswith("connect_tcp.started"):  # else to a proxy, which may well be private
            self.thread.direct = info["host"] == self.thread.url.raw_host.decode()
        elif event.endswith(("connect_tcp.complete", "start_tls.complete")):
            stream = info["return_value"]
            stream.read = partial(self.read, stream.read)
            # A name can resolve to one address when it is checked, and to another when it is used.
            checked = self.thread.direct and not self.policy.allow_private
            if checked and is_private(stream.get_extra_info("server_addr")[0]):
                stream.close()
                raise Failure(PRIVATE)

    def read(self, read: Callable[..., bytes], max_bytes: int, timeout: Any = None) -> bytes:
        if time.monotonic() > self.thread.end:
            raise Failure("timed out")
        return read(max_bytes, timeout or self.policy.timeout)


def download(urls: Iterable[str], folder: Path, policy: Policy | None = None) -> dict[str, str]:
    """Fetch each image to `folder / file_name(url)`. Returns the reason for each one that fails."""
    wanted = list(dict.fromkeys(urls))
    if not wanted:
        return {}
    policy = policy or Policy()
    failed: dict[str, str] = {}
    with make_client(policy) as client, ThreadPool(policy.connections) as pool:
        downloader, waiting, pauses = Downloader(client, folder, policy), wanted, policy.pauses
        while True:
            outcomes = pool.imap_unordered(downloader.outcome, waiting)
            failed.update(progress(outcomes, desc="images", total=len(waiting)))
            if not all(failed[url] for url in waiting):  # some came, so there is hope
                pauses = policy.pauses
            waiting = [url for url in waiting if downloader.may_come_later(url, failed[url])]
            if not waiting or not pauses:
                break
            seconds, pauses = pauses[0] * policy.back_off, pauses[1:]
            notice(f"{len(waiting):,} image(s) wait for their host; trying again in {seconds:g} s.")
            time.sleep(seconds)
            waiting.sort(key=lambda url: failed[url] != NOT_ASKED)  # the others may be the cause
            for host in downloader.hosts.values():
                host.failures, host.was_left = 0, False
    failed |= {url: DOWN for url in waiting if downloader.is_down(url, failed[url])}
    return {url: failed[url] for url in wanted if failed[url]}


def stop_if_down(failures: dict[str, str], links: int, policy: Policy) -> None:
    """A corpus is not written with a hole where a host's images should be."""
    away = [url for url, reason in failures.items() if reason in (DOWN, UNREACHABLE, *BUSY)]
    if (DOWN in failures.values() or 2 * len(away) > links) and not policy.skip_down_hosts:
        host = httpx.URL(max(away, key=lambda url: failures[url] == DOWN)).host
        raise UserError(
            f"{len(away):,} image(s) are on hosts that are down or busy, such as {host}; run the "
            "same command later, which goes on from here, or add --skip-down-hosts"
        )


def make_client(policy: Policy) -> httpx.Client:
    limits = httpx.Limits(max_connections=policy.connections)
    try:
        return httpx.Client(headers=HEADERS, timeout=policy.timeout, limits=limits)
    except (ValueError, httpx.InvalidURL):  # its message may hold the proxy's password
        raise UserError(
            "ALL_PROXY, HTTPS_PROXY, HTTP_PROXY or NO_PROXY is set to something that can't be "
            "used; give the proxy as http://HOST:PORT or socks5://HOST:PORT, or unset it"
        ) from None


def file_name(url: str) -> str:
    """The same on every run, and safe whatever the address holds."""
    digest = hashlib.sha256(url.encode(errors="replace")).hexdigest()[:32]
    suffix = url.partition("?")[0].rpartition(".")[2].lower()
    return f"{digest[:2]}/{digest}.{suffix if suffix in ('png', 'gif', 'webp', 'avif') else 'jpg'}"


class Downloader:
    """A file gets its name only when it is whole and decodes, so the folder is the only state."""

    def __init__(self, client: httpx.Client, folder: Path, policy: Policy) -> None:
        self.client, self.folder, self.policy = client, folder, policy
        self.hosts: dict[bytes, Host] = {}
        self.watch = Watch(policy)
        self.passing: set[str] = set()  # the addresses whose last failure may pass

    def outcome(self, url: str) -> tuple[str, str]:
        """The address, and why it failed: "" if its file is there."""
        target = self.folder / file_name(url)
        part, dead = target.with_suffix(".part"), target.with_suffix(".dead")
        self.passing.discard(url)
        if target.is_file():
            self.host(web_address(url)).has_served = True
            return url, ""
        if dead.is_file() and (reason := dead.read_text(encoding="utf-8")):
            return url, reason
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            self.fetch_with_retries(web_address(url), part)
            part.replace(target)
        except Failure as failure:
            if isinstance(failure, Dead):
                dead.write_text(str(failure), encoding="utf-8")
            elif isinstance(failure, Passing):
                self.passing.add(url)
            return url, str(failure)
        finally:
            part.unlink(missing_ok=True)
        return url, ""

    def host(self, url: httpx.URL) -> Host:
        return self.hosts.setdefault(url.netloc, Host(self.policy.rate))

    def is_down(self, url: str, reason: str) -> bool:
        """Not so a host that was never reached and has few images: those are dead links."""
        host = self.host(web_address(url))
        return host.was_left or (reason == UNREACHABLE and host.has_served)

    def may_come_later(self, url: str, reason: str) -> bool:
        return url in self.passing and (reason in BUSY or self.is_down(url, reason))

    def fetch_with_retries(self, url: httpx.URL, file: Path) -> None:
        host, reason = self.host(url), NOT_ASKED
        for attempt in range(self.policy.attempts):
            if host.was_left:
                raise Passing(reason)
            time.sleep(self.policy.back_off * 2 ** (attempt - 1) if attempt else 0)
            try:
                self.fetch(url, file)
                host.failures, host.has_served = 0, True
                load_image(file)
                return
            except BadImage as error:
                reason = str(error)
                if "cut off" not in reason:  # without a Content-Length, only decoding shows a cut
                    raise Dead(reason) from error
            except Passing as error:
                reason = str(error)
                if reason in BUSY:  # the host says so of itself, so each request counts
                    host.count_failure(self.policy.patience)
            except Failure:  # a refusal is an answer too
                host.failures = 0
                raise
        host.count_failure(self.policy.patience)
        raise Passing(reason)

    def fetch(self, url: httpx.URL, file: Path) -> None:
        """Redirects are followed here, so that each hop is checked and waits for its turn."""
        mine, left = self.watch.thread, self.policy.deadline
        traced = {"trace": self.watch.trace}
        try:
            for _ in range(MAX_REDIRECTS + 1):
                host = self.host(url)
                self.check_host(url, host)
                host.wait()
                mine.url, mine.end = url, time.monotonic() + left
                with self.client.stream("GET", url, extensions=traced) as response:
                    if response.next_request is None:
                        self.check_status(response, host)
                        self.save(response, file)
                        return
                    url = web_address(str(response.next_request.url))
                left = mine.end - time.monotonic()
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError, SOCKSError) as error:
            raise Passing(UNREACHABLE) from error
        except httpx.TimeoutException as error:
            raise Passing("timed out") from error
        except httpx.HTTPError as error:
            raise Passing("damaged or cut off") from error
        except (httpx.InvalidURL, UnicodeError) as error:
            raise Dead("not a valid address") from error
        raise Dead("too many redirects")

    def check_host(self, url: httpx.URL, host: Host) -> None:
        if not self.policy.allow_private:
            if host.private is None:
                host.private = leads_inside(url.raw_host.decode())
            if host.private:
                raise Failure(PRIVATE)

    def check_status(self, response: httpx.Response, host: Host) -> None:
        status, reason = response.status_code, f"HTTP {response.status_code}"
        if reason in BUSY:
            host.pause(retry_after(response.headers.get("Retry-After", ""), self.policy.back_off))
        if status in (408, 429) or status >= 500:
            raise Passing(reason)
        if status != 200:
            raise Dead(reason) if status in (404, 410) else Failure(reason)

    def save(self, response: httpx.Response, file: Path) -> None:
        too_large = Dead(f"larger than {self.policy.max_bytes / 10**6:g} MB")
        length = response.headers.get("Content-Length", "")
        if length.isdecimal() and int(length) > self.policy.max_bytes:
            raise too_large
        with file.open("wb") as out:
            for chunk in response.iter_bytes():
                out.write(chunk)
                if out.tell() > self.policy.max_bytes:
                    raise too_large


def web_address(text: str) -> httpx.URL:
    try:
        url = httpx.URL(text)
        if url.scheme not in ("http", "https"):
            raise Dead("not an http(s) address")
        if url.host and 0 <= (url.port or 0) < 2**16:
            return url
    except (httpx.InvalidURL, UnicodeError):
        pass
    raise Dead("not a valid address")


def leads_inside(name: str) -> bool:
    """Whether any of a host's addresses is private. Behind a proxy, public names may have none."""
    try:
        return any(is_private(str(found[4][0])) for found in socket.getaddrinfo(name, None))
    except OSError:
        last = name.rstrip(".").rpartition(".")[2]
        return last in ("localhost", "local", "internal") or last.isdecimal() or ":" in name


def is_private(address: str) -> bool:
    """Anything but one machine on the public internet."""
    ip = ipaddress.ip_address(address)
    if isinstance(ip, ipaddress.IPv6Address):
        if ip.is_site_local:
            return True
        translated = ipaddress.IPv4Address(ip.packed[-4:]) if ip in NAT64 else None
        ip = ip.ipv4_mapped or ip.sixtofour or translated or ip
    return not ip.is_global or ip.is_multicast or ip.is_reserved


def retry_after(header: str, default: float) -> float:
    """The header gives either seconds or a date."""
    if header.isdecimal():
        return float(header)
    date = parsedate_tz(header)
    return mktime_tz(date) - time.time() if date and date[0] < 10_000 else default
