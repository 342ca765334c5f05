"""A guarded web application, served in the background."""

import errno
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Thread

import uvicorn
from fastapi import FastAPI
from fastapi.responses import PlainTextResponse

from birdsight.core import InputError
from birdsight.defaults import LOOPBACK
from birdsight.viewer.access import Access
from birdsight.viewer.guard import Guard

MOST_CONNECTIONS = 256
MOST_WEBSOCKET_BYTES = 4096  # readers have nothing to say
SEND_BUFFER_BYTES = 1 << 17  # the system's own grows to megabytes: a slow reader would be shown old news from it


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
