"""Download images: several at a time, gently, with retries, and never the same one twice."""

import hashlib
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from multiprocessing.pool import ThreadPool
from pathlib import Path

import httpx

from support.console import progress
from support.images import BadImage, load_image

HEADERS = {"User-Agent": "concaps/1 (image captioning research)", "Accept-Encoding": "identity"}
MAX_REDIRECTS = 10
MAX_PAUSE = 120  # seconds, whatever Retry-After asks for
UNREACHABLE = "host unreachable"


@dataclass(frozen=True)
class Policy:
    connections: int = 8
    rate: float = 20  # requests a second to one host
    attempts: int = 4
    back_off: float = 1  # seconds before the second attempt; it doubles each time
    timeout: float = 10  # seconds of silence
    deadline: float = 120  # seconds for one file
    max_bytes: int = 50_000_000
    patience: int = 24  # a host is given up after failing to connect for this many images in a row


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
        self.failures = 0

    def wait(self) -> None:
        with self.lock:
            while (delay := self.free_at - time.monotonic()) > 0:  # `pause` may move it meanwhile
                time.sleep(delay)
            self.pause(self.gap)

    def pause(self, seconds: float) -> None:
        self.free_at = max(self.free_at, time.monotonic() + min(seconds, MAX_PAUSE))


def download(urls: Iterable[str], folder: Path, policy: Policy | None = None) -> dict[str, str]:
    """Fetch each image to `folder / file_name(url)`. Returns the reason for each one that fails."""
    wanted = list(dict.fromkeys(urls))
    if not wanted:
        return {}
    policy = policy or Policy()
    limits = httpx.Limits(max_connections=policy.connections)
    with (
        httpx.Client(headers=HEADERS, timeout=policy.timeout, limits=limits) as client,
        ThreadPool(policy.connections) as pool,
    ):
        outcomes = pool.imap_unordered(Downloader(client, folder, policy).outcome, wanted)
        failed = {u: why for u, why in progress(outcomes, desc="images", total=len(wanted)) if why}
    return {url: failed[url] for url in wanted if url in failed}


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

    def outcome(self, url: str) -> tuple[str, str]:
        """The address, and why it failed: "" if its file is there."""
        target = self.folder / file_name(url)
        partial, dead = target.with_suffix(".part"), target.with_suffix(".dead")
        if target.is_file():
            return url, ""
        if dead.is_file() and (reason := dead.read_text(encoding="utf-8")):
            return url, reason
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            self.fetch_with_retries(web_address(url), partial)
            partial.replace(target)
        except Failure as failure:
            if isinstance(failure, Dead):
                dead.write_text(str(failure), encoding="utf-8")
            return url, str(failure)
        finally:
            partial.unlink(missing_ok=True)
        return url, ""

    def host(self, url: httpx.URL) -> Host:
        return self.hosts.setdefault(url.netloc, Host(self.policy.rate))

    def fetch_with_retries(self, url: httpx.URL, file: Path) -> None:
        host, reason = self.host(url), UNREACHABLE
        for attempt in range(self.policy.attempts):
            if host.failures >= self.policy.patience:
                break
            time.sleep(self.policy.back_off * 2 ** (attempt - 1) if attempt else 0)
            try:
                self.fetch(url, file)
                load_image(file)
                return
            except BadImage as error:
                reason = str(error)
                if "cut off" not in reason:  # without a Content-Length, only decoding shows a cut
                    raise Dead(reason) from error
            except Passing as error:
                reason = str(error)
        host.failures += reason == UNREACHABLE
        raise Failure(reason)

    def fetch(self, url: httpx.URL, file: Path) -> None:
        """Redirects are followed here, so that each hop is checked and waits for its turn."""
        try:
            for _ in range(MAX_REDIRECTS + 1):
                host = self.host(url)
                host.wait()
                with self.client.stream("GET", url) as response:
                    host.failures = 0
                    if response.next_request is None:
                        self.check_status(response, host)
                        self.save(response, file)
                        return
                    url = web_address(str(response.next_request.url))
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            raise Passing(UNREACHABLE) from error
        except httpx.TimeoutException as error:
            raise Passing("timed out") from error
        except httpx.HTTPError as error:
            raise Passing("damaged or cut off") from error
        except (httpx.InvalidURL, UnicodeError) as error:
            raise Dead("not a valid address") from error
        raise Dead("too many redirects")

    def check_status(self, response: httpx.Response, host: Host) -> None:
        status, reason = response.status_code, f"HTTP {response.status_code}"
        if status in (429, 503):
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
        end = time.monotonic() + self.policy.deadline
        with file.open("wb") as out:
            for chunk in response.iter_bytes():
                out.write(chunk)
                if out.tell() > self.policy.max_bytes:
                    raise too_large
                if time.monotonic() > end:
                    raise Failure("timed out")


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


def retry_after(header: str, default: float) -> float:
    """The header gives either seconds or a date."""
    if header.isdecimal():
        return float(header)
    date = parsedate_tz(header)
    return mktime_tz(date) - time.time() if date and date[0] < 10_000 else default
