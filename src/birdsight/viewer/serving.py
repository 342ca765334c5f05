"""A web application on loopback, closed to other machines and to other sites' pages."""

import socket
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from threading import Thread

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.responses import PlainTextResponse

from birdsight.core import InputError

LOOPBACK = "127.0.0.1"
OWN_HOSTS = (LOOPBACK, "localhost")  # any other name may be a stranger's site that has been pointed at this machine
MOST_REQUEST_BYTES = 64_000_000
HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


def guarded_app() -> FastAPI:
    """An InputError in a route becomes its plain message, with status 400."""
    app = FastAPI(openapi_url=None)
    app.add_exception_handler(InputError, lambda _, error: PlainTextResponse(str(error), 400))

    @app.middleware("http")
    async def guard(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
        host = request.headers.get("host", "")
        if (
            host.partition(":")[0] not in OWN_HOSTS
            or request.headers.get("origin", f"http://{host}") != f"http://{host}"
        ):
            return PlainTextResponse("birdsight answers only its own page.", 403)
        if int(request.headers.get("content-length", 0)) > MOST_REQUEST_BYTES:
            return PlainTextResponse(f"birdsight takes up to {MOST_REQUEST_BYTES // 10**6} MB at once.", 413)
        response = await answer(request)
        response.headers.update(HEADERS)
        return response

    return app


@contextmanager
def serving(app: FastAPI, port: int) -> Iterator[str]:
    """Serves in the background, and gives the address. Port 0 is any that is free."""
    try:
        listener = socket.create_server((LOOPBACK, port))
    except (OSError, OverflowError) as error:
        raise InputError(f"Port {port} is taken or not allowed. Choose another --port, or leave it out.") from error
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=2))
    thread = Thread(target=server.run, args=([listener],), daemon=True)
    with listener:
        address = f"http://{LOOPBACK}:{listener.getsockname()[1]}/"
        thread.start()
        try:
            yield address
        finally:
            server.should_exit = True
            thread.join()
