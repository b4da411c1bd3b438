"""Every request that discovery makes: to public addresses only, paced, capped, and with a key for its service alone.

A request runs as a task so that it can be cancelled at any point, which a blocking read cannot.
"""

import asyncio
import math
import os
import re
import socket
import threading
from asyncio import sleep
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC
from email.utils import parsedate_to_datetime
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from time import monotonic, time
from typing import NamedTuple, TypeVar
from urllib.request import getproxies

import httpx2
from httpx2 import URL
from huggingface_hub.utils import parse_ratelimit_headers  # type: ignore[attr-defined, unused-ignore]
from pydantic import JsonValue, TypeAdapter, ValidationError
from pydantic_core import from_json

from ade.errors import AdeError
from ade.records.research.actions import Category, FaultKind
from ade.records.research.settings import MB, DiscoverySettings

PAGE_HITS = 10

T = TypeVar("T")


class DiscoveryFailed(AdeError):
    """`said` is the service's own explanation, which is outside text like any other."""

    def __init__(self, kind: FaultKind, message: str, said: str = "", category: Category | None = None) -> None:
        super().__init__(message)
        self.kind = kind
        self.said = said
        self.category = category


@dataclass(frozen=True)
class Hit:
    title: str
    url: str
    text: str | None = None
    facts: dict[str, JsonValue] = field(default_factory=dict)


@dataclass(frozen=True)
class Hits:
    hits: Sequence[Hit]
    more: bool | None
    """Whether there is a next page; None if the service does not say."""
    total: int | None = None

    @classmethod
    def counted(cls, hits: Sequence[Hit], page: int, total: int) -> "Hits":
        return cls(hits[:PAGE_HITS], total > page * PAGE_HITS, total)


@dataclass(frozen=True)
class Document:
    source: str
    text: str


def skipped(page: int) -> int:
    return (page - 1) * PAGE_HITS


def parsed(shape: type[T], body: bytes, service: str) -> T:
    try:
        return TypeAdapter(shape).validate_json(body)
    except ValidationError as error:
        raise undocumented(service) from error


def undocumented(service: str) -> DiscoveryFailed:
    return DiscoveryFailed("failed", f"{service} did not answer in its documented form. Use another source.")


PORTS = (None, 80, 443)
GLOBAL_UNICAST = ip_network("2000::/3")
NAT64 = ip_network("64:ff9b::/96")
# `is_global` passes these in some or all versions of Python. The first is Azure's host agent.
NOT_PUBLIC = tuple(
    map(ip_network, ("168.63.129.16/32", "192.0.0.0/24", "192.88.99.0/24", "2001::/23", "2002::/16", "3fff::/20"))
)
ENDS_IN_NUMBER = re.compile(r"(^|\.)(\d+|0x[0-9a-f]*)\.?$", re.IGNORECASE)


def is_public(address: IPv4Address | IPv6Address) -> bool:
    if address in NAT64:
        return is_public(IPv4Address(address.packed[-4:]))
    if isinstance(address, IPv6Address) and (address not in GLOBAL_UNICAST or address.scope_id):
        return False
    return address.is_global and not address.is_multicast and not any(address in each for each in NOT_PUBLIC)


async def public_address(url: URL) -> str:
    """Looks the host up once. The caller connects to the result, since a second lookup could give another."""
    if url.scheme not in ("http", "https") or not url.raw_host or url.userinfo or url.port not in PORTS:
        raise DiscoveryFailed("forbidden", "Only http:// and https:// are read, on port 80 or 443, with no user name.")
    addresses = await _addresses(url.raw_host.decode("ascii"))
    if not addresses or not all(map(is_public, addresses)):
        raise DiscoveryFailed(
            "forbidden",
            "That leads to an address that is not on the public internet. Only public pages can be read.",
            category=Category.OUT_OF_BOUNDS,
        )
    return str(min(addresses, key=lambda each: each.version))


async def _addresses(host: str) -> list[IPv4Address | IPv6Address]:
    try:
        return [ip_address(host)]
    except ValueError:
        # Resolvers disagree on what 2130706433, 0x7f.1 and 127.1 mean, and no site is named so.
        if ENDS_IN_NUMBER.search(host):
            return []
    try:
        found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise DiscoveryFailed("not_found", "The host's name was not found. Check the address.") from error
    return [ip_address(each[4][0]) for each in found]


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
