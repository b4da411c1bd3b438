"""The read-only web server of `ade serve`. It sends pages made from the stores under a folder, and never a file."""

import os
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from http import HTTPStatus
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, urlsplit

import uvicorn
from markupsafe import Markup
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.routing import Route

from ade.errors import AdeError, InputError
from ade.memory.history import History
from ade.memory.ownership import is_owned
from ade.memory.store import DATABASE, Store
from ade.records.base import digest_of
from ade.records.summary import Summary
from ade.records.verdicts import Interval
from ade.report.kinds import reports_of
from ade.report.pages.index_page import Listed, gains_of, index_page
from ade.report.pages.shell import document, policy, render
from ade.report.pages.site import Site
from ade.report.records import Records
from ade.report.summary import summarize
from ade.report.text import printable

DEPTH = 4
RUNS_HELD, PAGES_HELD, SUMMARIES_HELD = 4, 32, 1024


class Page(NamedTuple):
    title: str
    body: Markup


class _Moment(NamedTuple):
    """While this is the same, so is all that can be said of a Run."""

    folder: Path
    database: tuple[int, int, int]
    live: bool


class RunIndex:
    def __init__(self, folder: Path) -> None:
        self._folder = folder.resolve()
        self._known: dict[str, Path] = {}
        self._one_at_a_time = threading.Lock()
        self._site = lru_cache(RUNS_HELD)(_site)
        self._page = lru_cache(PAGES_HELD)(lambda moment, route: self._site(moment).page(route))
        self._summary = lru_cache(SUMMARIES_HELD)(_summary)

    def index(self) -> Page:
        with self._one_at_a_time:
            listed = [self._listed(name, folder) for name, folder in self._search().items()]
        name = self._folder.name
        return Page(f"Runs in {name}", index_page(name, listed))

    def page(self, name: str, route: str) -> Page | None:
        """A name is only ever looked up among those found by searching, so no request can name a path."""
        with self._one_at_a_time:
            folder = self._known.get(name) or self._search().get(name)
            try:
                body = self._page(_moment(folder), route) if folder else None
            except (AdeError, OSError) as error:
                body = render("unreadable", error=error)
        return Page(name, body) if body else None

    def _listed(self, name: str, folder: Path) -> Listed:
        try:
            moment = _moment(folder)
            return Listed(name, moment.database[2] / 1e9, *self._summary(moment))
        except (AdeError, OSError) as error:
            return Listed(name, 0.0, None, fault=str(error))

    def _search(self) -> dict[str, Path]:
        """It follows no link, and does not look inside a Run."""
        found = {}
        for path, folders, names in os.walk(self._folder):
            within = Path(path).relative_to(self._folder)
            if DATABASE in names:
                found[printable(within.as_posix() if within.parts else self._folder.name)] = Path(path)
            deeper = DATABASE not in names and len(within.parts) < DEPTH
            folders[:] = sorted(each for each in folders if deeper and not each.startswith("."))
        self._known = found
        return found


def _moment(folder: Path) -> _Moment:
    live, status = is_owned(folder), (folder / DATABASE).stat()
    return _Moment(folder, (status.st_ino, status.st_size, status.st_mtime_ns), live)


def _summary(moment: _Moment) -> tuple[Summary, dict[str, Interval]]:
    history = History(Store.open(moment.folder))
    summary = summarize(history, moment.live)
    return summary, gains_of(history, summary)


def _site(moment: _Moment) -> Site:
    history = History(Store.open(moment.folder))
    return reports_of(history).site(history, summarize(history, moment.live), Records(history), True)


LAST_PORT = 65535


class Server:
    """It holds its port from the moment it is made."""

    def __init__(self, folder: Path, host: str, port: int) -> None:
        if not folder.is_dir():
            raise InputError(f"{folder} is not a folder. Give a Run's folder, or one that holds Runs.")
        self._run_index, self._socket = RunIndex(folder), _listen(host, port)
        address, port = self._socket.getsockname()[:2]
        self.private = ip_address(address).is_loopback
        self._names = {"localhost", host.lower(), *(() if self.private else (socket.gethostname().lower(),))}
        self.url = f"http://{f'[{address}]' if ':' in address else address}:{port}/"
        routes = [
            Route("/", self._index),
            Route("/runs/{name:path}/", self._run),
            Route("/runs/{name:path}", self._without_slash),
        ]
        app = Starlette(routes=routes, middleware=[] if self.private else [Middleware(GZipMiddleware, compresslevel=3)])
        app.router.redirect_slashes = False
        self._server = uvicorn.Server(uvicorn.Config(app, log_level="warning", server_header=False, lifespan="off"))

    def run(self) -> None:
        with self._socket, suppress(KeyboardInterrupt):
            self._server.run([self._socket])

    def stop(self) -> None:
        self._server.should_exit = True

    def _index(self, request: Request) -> Response:
        return self._answer(request, lambda route: None if route else self._run_index.index())

    def _run(self, request: Request) -> Response:
        return self._answer(request, lambda route: self._run_index.page(request.path_params["name"], route))

    def _without_slash(self, request: Request) -> Response:
        """Redirects by path alone: Starlette's own redirect would repeat the request's `Host`."""
        if (answer := self._run(request)).status_code != HTTPStatus.OK:
            return answer
        return RedirectResponse(f"/runs/{quote(request.path_params['name'])}/", HTTPStatus.TEMPORARY_REDIRECT)

    def _answer(self, request: Request, find: Callable[[str], Page | None]) -> Response:
        """The whole document; or with `?page=ROUTE`, that page for the document's script."""
        headers = {
            "Content-Security-Policy": f"{policy(live=True)}; frame-ancestors 'none'",
            "Cross-Origin-Resource-Policy": "same-origin",
            "X-Content-Type-Options": "nosniff",
            "Cache-Control": "no-store",
        }
        if not self._is_ours(request.headers.get("host", "")):
            return PlainTextResponse("Use this server's IP address, or localhost.", HTTPStatus.FORBIDDEN, headers)
        route = request.query_params.get("page")
        shown = find(route or "")
        title, body = shown or ("Not found", render("missing"))
        status = HTTPStatus.OK if shown else HTTPStatus.NOT_FOUND
        if route is None:
            return HTMLResponse(document(title, body, live=True), status, headers)
        headers["ETag"] = f'"{digest_of(body)[:32]}"'
        if request.headers.get("if-none-match") == headers["ETag"]:
            return Response(status_code=HTTPStatus.NOT_MODIFIED, headers=headers)
        return HTMLResponse(body, status, headers)

    def _is_ours(self, host: str) -> bool:
        """Any other name may be a web site's, pointed at this machine so that its scripts can read the Runs."""
        try:
            name = urlsplit(f"//{host}").hostname or ""
            return name in self._names or bool(ip_address(name))
        except ValueError:
            return False


def _listen(host: str, port: int) -> socket.socket:
    if not 0 <= port <= LAST_PORT:
        raise InputError(f"{port} is not a port. Give one from 1 to {LAST_PORT}, or 0 for any free one.")
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(f"Cannot listen on {host}, port {port}: {error}. Give another --port or --host.") from error
