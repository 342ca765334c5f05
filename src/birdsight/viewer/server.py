"""The web server of `view` and `live`: FastAPI under uvicorn, in a background thread.

Its middleware checks the Host header against DNS rebinding and the Origin against cross-site requests, asks for a
bearer token or its cookie, and limits the size of requests.
"""

import errno
import hmac
import os
import re
import socket
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from ipaddress import ip_address
from threading import Thread
from urllib.parse import parse_qs

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.requests import HTTPConnection
from fastapi.responses import HTMLResponse, PlainTextResponse, RedirectResponse
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from birdsight.core import InputError
from birdsight.io import read_text
from birdsight.settings import LOOPBACK, PathLike
from birdsight.viewer.report import page_html

TOKEN_VARIABLE = "BIRDSIGHT_TOKEN"
TOKEN = re.compile(r"[!-~]{16,512}")  # fits a header, and is too long to guess
MAKE_TOKEN = 'Make one with: python -c "import secrets; print(secrets.token_urlsafe())"'
HOST_HEADER = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::\d+)?")

MOST_LOGIN_BYTES = 4096
TICKET_S = 400 * 24 * 3600  # the longest that browsers keep a cookie: a screen on a wall has no keyboard
CHALLENGE = {"WWW-Authenticate": "Bearer"}
HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}

MOST_CONNECTIONS = 256
MOST_WEBSOCKET_BYTES = 4096  # readers have nothing to say
SEND_BUFFER_BYTES = 1 << 17  # the system's own grows to megabytes: a slow reader would be shown old news from it


@dataclass(frozen=True)
class Access:
    """By default: this machine alone, with no token."""

    address: str = LOOPBACK
    names: frozenset[str] = frozenset({"localhost"})
    token: str | None = field(default=None, repr=False)
    in_address: bool = False  # the token is made for one server and comes as ?token=, so there is no login

    def knows(self, host_header: str) -> bool:
        """A stranger's site can point its own name at this machine, but cannot be an IP address of it."""
        if not (parts := HOST_HEADER.fullmatch(host_header.lower())):
            return False
        name = (parts[1] or parts[2]).rstrip(".")
        try:
            return ip_address(name).is_loopback or (self.token is not None and not self.in_address)
        except ValueError:
            return name in self.names

    def is_token(self, given: str) -> bool:
        return hmac.compare_digest(given.strip().encode(), (self.token or "").encode())

    @property
    def ticket(self) -> str:
        """What a browser keeps in place of the token. It outlasts a restart, so an open page finds its way back."""
        return hmac.new((self.token or "").encode(), b"birdsight page", "sha256").hexdigest()

    def is_ticket(self, given: str) -> bool:
        return hmac.compare_digest(given.encode(), self.ticket.encode())


def choose_access(host: str, other_names: Iterable[str], token_file: PathLike | None) -> Access:
    try:
        found = socket.getaddrinfo(host.strip("[] "), None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise InputError(f"--host takes an address of this machine, or 0.0.0.0 for all, not {host}.") from error
    address, token = str(min(found, key=lambda each: each[0])[4][0]), _token(token_file)
    names = {_name(name) for name in other_names}
    if not ip_address(address).is_loopback:
        machine = socket.gethostname().lower()
        names |= {machine, f"{machine.partition('.')[0]}.local"}
    if names and token is None:
        raise InputError(
            "A map that other machines can reach needs a token.\n"
            f"Put it in a file and give --token-file, or in the variable {TOKEN_VARIABLE}.\n{MAKE_TOKEN}"
        )
    return Access(address, frozenset({*names, "localhost", host.lower()}), token)


def _name(text: str) -> str:
    if not (parts := HOST_HEADER.fullmatch(text.strip().lower())):
        raise InputError(f"--allow-host takes a name such as map.example.org, not {text}.")
    return (parts[1] or parts[2]).rstrip(".")


def _token(file: PathLike | None) -> str | None:
    if file is not None and not os.path.exists(file):  # noqa: PTH110  It may be the token itself, and too long a name.
        raise InputError("--token-file takes a file that holds the token, and there is no such file.")
    text = os.environ.get(TOKEN_VARIABLE) if file is None else read_text(file)
    if text is not None and not TOKEN.fullmatch(text.strip()):
        source = file or TOKEN_VARIABLE
        raise InputError(f"The token in {source} must be 16 to 512 ASCII characters with no space.\n{MAKE_TOKEN}")
    return text and text.strip()


class Guard:
    """ASGI middleware, for WebSockets too."""

    def __init__(self, app: ASGIApp, access: Access, most_bytes: int) -> None:
        self._app, self._access, self._most_bytes = app, access, most_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        request = HTTPConnection(scope)
        has_login = self._access.token is not None and not self._access.in_address
        logs_in = has_login and (scope.get("method"), scope["path"]) == ("POST", "/")
        answer = self._refusal(request, MOST_LOGIN_BYTES if logs_in else self._most_bytes)
        if answer is None:
            answer = await self._log_in(Request(scope, receive)) if logs_in else self._challenge(request)
        await (answer or self._app)(scope, receive, send_with_headers)

    def _refusal(self, request: HTTPConnection, most_bytes: int) -> Response | None:
        host = request.headers.get("host", "")
        if not self._access.knows(host):
            return PlainTextResponse("birdsight is not known by this name. Use its IP address.", 403)
        if request.headers.get("origin") not in (None, f"http://{host}", f"https://{host}"):
            return PlainTextResponse("birdsight answers only its own page.", 403)
        if "transfer-encoding" in request.headers:
            return PlainTextResponse("birdsight needs a Content-Length.", 411)
        if int(request.headers.get("content-length", 0)) > most_bytes:
            return PlainTextResponse(f"birdsight takes up to {most_bytes:,} bytes here.", 413)
        return None

    def _challenge(self, request: HTTPConnection) -> Response | None:
        if self._access.in_address:  # no cookie, which a browser would send to other users' ports too
            advice = "birdsight needs its token. Open the whole address that `birdsight view` printed."
            given = request.query_params.get("token", "")
            return None if self._access.is_token(given) else PlainTextResponse(advice, 403)
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if (
            self._access.token is None
            or (scheme.lower() == "bearer" and self._access.is_token(given))
            or self._access.is_ticket(request.cookies.get(_cookie_name(request), ""))
        ):
            return None
        if request.scope["path"] == "/":
            return _login_page("")
        return PlainTextResponse("birdsight needs its token, as the header Authorization: Bearer TOKEN", 401, CHALLENGE)

    async def _log_in(self, request: Request) -> Response:
        form = parse_qs((await request.body()).decode(errors="replace"))
        if not self._access.is_token(form.get("token", [""])[0]):
            return _login_page("That is not the token.")
        response, secure = RedirectResponse("./", 303), request.headers.get("origin", "").startswith("https:")
        response.set_cookie(_cookie_name(request), self._access.ticket, TICKET_S, httponly=True, secure=secure)
        return response


def _cookie_name(request: HTTPConnection) -> str:
    """Browsers share cookies between a machine's ports, each of which may have a map."""
    return f"birdsight-{request.scope['server'][1]}"


def _login_page(fault: str) -> Response:
    return HTMLResponse(page_html("login", fault=fault), 401, CHALLENGE)


def guarded_app(access: Access, most_request_bytes: int) -> FastAPI:
    """An InputError in a route becomes its plain message, with status 400."""
    app = FastAPI(openapi_url=None)
    app.add_exception_handler(InputError, lambda _, error: PlainTextResponse(str(error), 400))
    app.add_middleware(Guard, access=access, most_bytes=most_request_bytes)
    return app


@contextmanager
def serving(app: FastAPI, access: Access, port: int) -> Iterator[str]:
    """Gives the address that opens it on this machine. Port 0 is any that is free."""
    config = uvicorn.Config(
        app,
        log_config=None,
        log_level="error",  # below that, it logs what clients send
        access_log=False,
        lifespan="off",
        proxy_headers=False,
        limit_concurrency=MOST_CONNECTIONS,
        ws_max_size=MOST_WEBSOCKET_BYTES,
        ws_per_message_deflate=False,  # it would pack each message again for each reader
        timeout_graceful_shutdown=2,
    )
    server = _Server(config)
    with _listener(access.address, port) as listener:
        host = {"0.0.0.0": LOOPBACK, "::": "::1"}.get(access.address, access.address)
        address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/"
        thread = Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield f"{address}?token={access.token}" if access.in_address else address
        finally:
            server.should_exit = True
            thread.join()


class _Server(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """A reader that has stopped reading is not waited for."""
        for connection in list(self.server_state.connections):
            if connection.transport.get_write_buffer_size():
                connection.transport.abort()
        await super().shutdown(sockets)


def _listener(address: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((address, port), family=socket.AF_INET6 if ":" in address else socket.AF_INET)
    except (OSError, OverflowError) as error:
        if isinstance(error, OSError) and error.errno == errno.EADDRNOTAVAIL:
            raise InputError(f"--host takes an address of this machine, and {address} is none.") from error
        raise InputError(f"Port {port} is taken or not allowed. Choose another --port, or 0 for any.") from error
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SEND_BUFFER_BYTES)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener
