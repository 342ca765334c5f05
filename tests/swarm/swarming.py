import socket
import time

from birdsight.live.swarm.transport import Address


def free_port():
    while True:
        with socket.create_server(("127.0.0.1", 0)) as server:
            address = Address(*server.getsockname())
        if not address.obstacle() and not address.for_mappers.obstacle():
            return address.port


def wait_until(condition, most_s=120):
    end_s = time.monotonic() + most_s
    while not (result := condition()):
        assert time.monotonic() < end_s, "it did not happen in time"
        time.sleep(0.02)
    return result
