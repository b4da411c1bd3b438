"""The read-only web server of `ade serve`. It sends pages made from stores, and never a file."""

import socket
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import quote, urlsplit

import uvicorn
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.routing import Route

from ade.errors import InputError
from ade.orchestrator.shelf import Page, Shelf
from ade.records.base import digest_of
from ade.report.pages.shell import document, policy, render

LAST_PORT = 65535


class Server:
    """It holds its port from the moment it is made."""

    def __init__(self, folder: Path, host: str, port: int) -> None:
        if not folder.is_dir():
            raise InputError(f"{folder} is not a folder. Give a Run's folder, or one that holds Runs.")
        self._shelf, self._socket = Shelf(folder), _listen(host, port)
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
        return self._answer(request, lambda route: None if route else self._shelf.index())

    def _run(self, request: Request) -> Response:
        return self._answer(request, lambda route: self._shelf.page(request.path_params["name"], route))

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
