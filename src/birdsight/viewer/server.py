"""The web server of `view` and `live`: FastAPI under uvicorn, in a background thread.

Its middleware checks the Host header against DNS rebinding and the Origin against cross-site requests, asks for a
bearer token or its cookie, and limits the size of requests.
"""

import errno
import json
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Thread
from typing import Annotated, Any, TypeAlias
from urllib.parse import parse_qs

import uvicorn
from fastapi import Depends, FastAPI, Request, Response, WebSocketDisconnect
from fastapi.exceptions import RequestValidationError
from fastapi.requests import HTTPConnection
from fastapi.responses import HTMLResponse, PlainTextResponse, RedirectResponse
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from birdsight.core import InputError
from birdsight.io import ConflictError
from birdsight.settings import LOOPBACK
from birdsight.viewer.access import Access
from birdsight.viewer.report import page_html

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

POLICY_VIOLATION = 1008  # a WebSocket's closing code
MOST_CONNECTIONS = 256
MOST_WEBSOCKET_BYTES = 4096  # readers have nothing to say
SEND_BUFFER_BYTES = 1 << 17  # the system's own grows to megabytes: a slow reader would be shown old news from it


class Guard:
    """ASGI middleware, for WebSockets too."""

    def __init__(self, app: ASGIApp, access: Access, most_bytes: int) -> None:
        self._app, self._access, self._most_bytes = app, access, most_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            if message["type"] == "websocket.send" and self._challenge(request):  # its token or ticket has lapsed
                await send(
                    {"type": "websocket.close", "code": POLICY_VIOLATION, "reason": "birdsight needs its token."}
                )
                raise WebSocketDisconnect(POLICY_VIOLATION)
            await send(message)

        request = HTTPConnection(scope)
        forms = {("POST", "/"): self._log_in, ("POST", "/sign-out"): self._sign_out} if self._access.has_login else {}
        form = forms.get((scope.get("method", ""), scope["path"]))
        answer = self._refusal(request, MOST_LOGIN_BYTES if form else self._most_bytes)
        if answer is None:
            answer = await form(Request(scope, receive)) if form else self._challenge(request)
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
        response.set_cookie(_cookie_name(request), self._access.new_ticket(), TICKET_S, httponly=True, secure=secure)
        return response

    async def _sign_out(self, request: Request) -> Response:
        self._access.sign_out(request.cookies.get(_cookie_name(request), ""))
        (response := RedirectResponse("./", 303)).delete_cookie(_cookie_name(request))
        return response


def _cookie_name(request: HTTPConnection) -> str:
    """Browsers share cookies between a machine's ports, each of which may have a map."""
    return f"birdsight-{request.scope['server'][1]}"


def _login_page(fault: str) -> Response:
    return HTMLResponse(page_html("login", fault=fault), 401, CHALLENGE)


async def _json_body(request: Request) -> Any:
    try:
        return json.loads(await request.body())
    except (ValueError, RecursionError) as error:
        raise InputError(f"The request's body is not JSON: {error}.") from error


JsonBody: TypeAlias = Annotated[Any, Depends(_json_body)]


def _invalid_request(_: Request, error: Any) -> Response:
    return PlainTextResponse(" ".join(f"{each['loc'][-1]}: {each['msg']}." for each in error.errors()), 400)


def _failed_write(request: Request, error: Any) -> Response:
    outcome = "Not read" if request.method == "GET" else "Not saved"
    return PlainTextResponse(f"{outcome}: {error.strerror or error}.", 507 if error.errno == errno.ENOSPC else 503)


def guarded_app(access: Access, most_request_bytes: int) -> FastAPI:
    """A fault of the request or of the disk is answered with its cause, as text."""
    app = FastAPI(openapi_url=None)
    app.add_exception_handler(InputError, lambda _, error: PlainTextResponse(str(error), 400))
    app.add_exception_handler(ConflictError, lambda _, error: PlainTextResponse(str(error), 409))
    app.add_exception_handler(RequestValidationError, _invalid_request)
    app.add_exception_handler(OSError, _failed_write)
    app.add_middleware(Guard, access=access, most_bytes=most_request_bytes)
    return app


@contextmanager
def serving(app: FastAPI, access: Access, port: int, preferred_port: int = 0) -> Iterator[str]:
    """Gives the address that opens it on this machine. Port 0 is the preferred one, or else any that is free."""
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
    with _listener(access.address, port, preferred_port) as listener:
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


def _listener(address: str, port: int, preferred_port: int = 0) -> socket.socket:
    if preferred_port and not port:
        with suppress(InputError):
            return _listener(address, preferred_port)
    try:
        listener = socket.create_server((address, port), family=socket.AF_INET6 if ":" in address else socket.AF_INET)
    except (OSError, OverflowError) as error:
        if isinstance(error, OSError) and error.errno == errno.EADDRNOTAVAIL:
            raise InputError(f"--host takes an address of this machine, and {address} is none.") from error
        raise InputError(f"Port {port} is taken or not allowed. Choose another --port, or 0 for any.") from error
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SEND_BUFFER_BYTES)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener
