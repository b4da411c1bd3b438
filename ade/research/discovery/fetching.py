"""Every request that discovery makes: paced, capped, ended by a halt, and with a key for its own service alone.

A request runs as a task so that it can be cancelled at any point, which a blocking read cannot.
"""

import asyncio
import math
import os
import threading
from asyncio import sleep
from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC
from email.utils import parsedate_to_datetime
from time import monotonic, time
from typing import NamedTuple
from urllib.request import getproxies

import httpx2
from httpx2 import URL
from huggingface_hub.utils import parse_ratelimit_headers  # type: ignore[attr-defined, unused-ignore]
from pydantic_core import from_json

from ade.records.discovery import MB, DiscoverySettings
from ade.research.discovery.addresses import public_address
from ade.research.discovery.found import DiscoveryFailed

LONGEST_PAUSE_S = 86_400.0


class Pace:
    """When each limit next admits a request. All threads share one, as they share the limits."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._free_at: dict[str, float] = {}

    async def take_turn(self, limit: str, interval_s: float, most_s: float) -> None:
        give_up = monotonic() + most_s
        while True:
            with self._lock:
                now = monotonic()
                free_at = self._free_at.get(limit, now)
                if free_at <= now:
                    self._free_at[limit] = now + interval_s
                    return
            if free_at > give_up:
                wait = math.ceil(free_at - now)
                raise DiscoveryFailed("over_quota", f"{limit} takes no request for {wait} s. Do other work first.")
            await sleep(free_at - now)

    def pause(self, limit: str, seconds: float) -> None:
        with self._lock:
            self._free_at[limit] = max(self._free_at.get(limit, 0), monotonic() + min(seconds, LONGEST_PAUSE_S))


def pause_asked(headers: Mapping[str, str]) -> float | None:
    """By `Retry-After`, or by the headers with which GitHub and the Hub say that a quota is spent."""
    try:
        if after := headers.get("retry-after", "").strip():
            if after.isdecimal():
                return float(after)
            date = parsedate_to_datetime(after)
            return date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time()
        if headers.get("x-ratelimit-remaining") == "0":
            return int(headers.get("x-ratelimit-reset", "")) - time()
        quota = parse_ratelimit_headers(headers)
        return float(quota.reset_in_seconds) if quota and not quota.remaining else None
    except (ValueError, OverflowError):
        return None


TRIES = 3
REDIRECTS = 5
FIRST_BACKOFF_S = 2.0
PASSING_FAULTS = (429, 500, 502, 503, 504)
PAGE_INTERVAL_S = 1.0
DOWNLOAD_TIMEOUTS = 20
POLL_S = 0.05
SHORTEST_KEY = 8
"""Anything shorter occurs in a response by chance."""
HEADERS = {"User-Agent": "ade-research", "Accept-Encoding": "gzip"}

Params = Mapping[str, str | int | list[str]]


@dataclass(frozen=True)
class Service:
    """The operator chose its address, which may therefore be a private one."""

    name: str
    """Each name has a rate limit of its own."""
    url: str
    interval_s: float
    key_env: str | None = None
    key_header: str = "Authorization"
    key_prefix: str = "Bearer "
    headers: Mapping[str, str] = field(default_factory=dict)

    @property
    def key(self) -> str:
        key = os.environ.get(self.key_env or "", "").strip()
        if not (key.isascii() and key.isprintable()):
            raise DiscoveryFailed("failed", f"{self.key_env} holds characters that no key has. The operator sets it.")
        return key

    def require_key(self) -> None:
        if not self.key:
            raise DiscoveryFailed("forbidden", f"{self.name} needs a key, and the operator has not set {self.key_env}.")

    def owns(self, url: URL) -> bool:
        own = URL(self.url)
        return (url.scheme, url.host, url.port) == (own.scheme, own.host, own.port)


class Fetched(NamedTuple):
    url: URL
    status: int
    headers: httpx2.Headers
    charset: str | None
    body: bytes


class Limits(NamedTuple):
    megabytes: float
    seconds: float


@dataclass(frozen=True)
class Fetcher:
    settings: DiscoverySettings
    pace: Pace
    stop_if_halted: Callable[[], None]

    def get(self, service: Service, path: str, params: Params | None = None) -> bytes:
        return self._run(self._tried(URL(service.url + path, params=params or {}), service, self._usual)).body

    def download(self, service: Service, path: str) -> bytes:
        limits = Limits(self.settings.download_mb, self.settings.timeout_s * DOWNLOAD_TIMEOUTS)
        return self._run(self._tried(URL(service.url + path), service, limits)).body

    def page(self, address: str) -> Fetched:
        """For an address that an agent chose."""
        try:
            url = URL(address.strip())
        except (httpx2.InvalidURL, ValueError) as error:
            raise DiscoveryFailed("malformed", "That is no address. Give one such as https://host/path.") from error
        return self._run(self._tried(url, None, self._usual))

    @property
    def _usual(self) -> Limits:
        return Limits(self.settings.response_mb, self.settings.timeout_s)

    def _run(self, request: Coroutine[None, None, Fetched]) -> Fetched:
        async def watched() -> Fetched:
            task = asyncio.create_task(request)
            while not task.done():
                self.stop_if_halted()
                await asyncio.wait([task], timeout=POLL_S)
            return task.result()

        return asyncio.run(watched())

    async def _tried(self, url: URL, service: Service | None, limits: Limits) -> Fetched:
        name = service.name if service else f"The site {url.raw_host.decode(errors='replace')}"
        for tried in range(TRIES):
            await self.pace.take_turn(name, service.interval_s if service else PAGE_INTERVAL_S, self.settings.wait_s)
            try:
                async with asyncio.timeout(limits.seconds):
                    fetched = await _followed(url, service, limits.megabytes)
            except TimeoutError as error:
                raise DiscoveryFailed("failed", f"{name} took over {limits.seconds:g} s. Try later.") from error
            except (httpx2.HTTPError, httpx2.InvalidURL, OSError, ValueError) as error:
                # The error's own words may hold a header or a signed address.
                cause = type(error).__name__
                raise DiscoveryFailed("failed", f"{name} could not be read ({cause}). Try later.") from None
            asked = pause_asked(fetched.headers)
            limited = fetched.status == 429 or (fetched.status == 403 and asked is not None)
            again = limited or fetched.status in PASSING_FAULTS
            self.pace.pause(name, max(asked or 0, FIRST_BACKOFF_S * 2**tried if again else 0))
            if not again:
                break
        if limited:
            raise DiscoveryFailed("over_quota", f"{name} is limiting requests. Do other work first.")
        if fetched.status != 200:
            raise _refusal(name, fetched, service)
        return fetched


async def _followed(url: URL, service: Service | None, megabytes: float) -> Fetched:
    at_service = service
    for _ in range(REDIRECTS + 1):
        fetched = await _exchanged(url, service, at_service is not None, megabytes)
        if fetched.status not in (301, 302, 303, 307, 308) or "location" not in fetched.headers:
            return fetched
        url = url.join(fetched.headers["location"])
        # For good: another host must not be able to aim the key at a path of its choice.
        if at_service and not at_service.owns(url):
            at_service = None
    raise DiscoveryFailed("failed", f"That redirects more than {REDIRECTS} times. Use another source.")


async def _exchanged(url: URL, service: Service | None, at_service: bool, megabytes: float) -> Fetched:
    headers, key = dict(HEADERS), service.key if service else ""
    if service and at_service:
        headers |= {**service.headers, **({service.key_header: service.key_prefix + key} if key else {})}
    # Behind a proxy, only the proxy can reach the storage to which a service redirects its downloads.
    if at_service or (service and url.scheme == "https" and "https" in getproxies()):
        target, transport, extensions = url, None, {}
    else:
        target = url.copy_with(host=await public_address(url))
        transport = httpx2.AsyncHTTPTransport()  # Given one, the client uses no proxy.
        headers["Host"] = url.netloc.decode("ascii")
        extensions = {"sni_hostname": url.raw_host.decode("ascii")}
    async with (
        httpx2.AsyncClient(transport=transport, timeout=None) as client,
        client.stream("GET", target, headers=headers, extensions=extensions) as response,
    ):
        body = b"" if response.has_redirect_location else await _capped(response, megabytes)
    if len(key) >= SHORTEST_KEY:
        body = body.replace(key.encode(), b"[key]")
    return Fetched(url, response.status_code, response.headers, response.charset_encoding, body)


async def _capped(response: httpx2.Response, megabytes: float) -> bytes:
    body = bytearray()
    async for unpacked in response.aiter_bytes():
        body += unpacked
        if len(body) > megabytes * MB:
            raise DiscoveryFailed("over_quota", f"The response is over this Run's {megabytes:g} MB. Ask for less.")
    return bytes(body)


def _refusal(name: str, fetched: Fetched, service: Service | None) -> DiscoveryFailed:
    said = ""
    with suppress(ValueError):
        if isinstance(answer := from_json(fetched.body), dict):
            said = str(answer.get("message") or answer.get("error") or "")
    if fetched.status in (404, 410):
        return DiscoveryFailed("not_found", f"{name} has nothing under that name. Search for it first.", said)
    if fetched.status in (401, 403):
        key = f" with the operator's {service.key_env}" if service and service.key_env else ""
        return DiscoveryFailed("forbidden", f"{name} gives no access to that{key}, or it does not exist.", said)
    return DiscoveryFailed("failed", f"{name} answered with status {fetched.status}. Ask otherwise, or later.", said)
