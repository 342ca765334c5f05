"""Turns away other sites' pages, strangers without the token, and requests that are too large."""

from urllib.parse import parse_qs

from fastapi import Request, Response
from fastapi.requests import HTTPConnection
from fastapi.responses import HTMLResponse, PlainTextResponse, RedirectResponse
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from birdsight.viewer.access import Access
from birdsight.viewer.pages import page_html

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
            return (
                None if self._access.is_token(request.query_params.get("token", "")) else PlainTextResponse(advice, 403)
            )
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
