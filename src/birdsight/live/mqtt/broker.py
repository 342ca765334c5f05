"""A broker's address. No message repeats it, as it may hold a password."""

import os
import re
import ssl
from dataclasses import dataclass, field
from urllib.parse import unquote

from birdsight.core import InputError
from birdsight.io.files import PathLike
from birdsight.io.tls import tls_context

PASSWORD_VARIABLE = "BIRDSIGHT_MQTT_PASSWORD"
PORTS = {"mqtt": 1883, "mqtts": 8883}
# The login reaches to the last @, so that no part of a password can be taken for the host or the prefix.
ADDRESS = re.compile(
    r"(?:(?P<scheme>\w+)://)?(?:(?P<login>.*)@)?"
    r"(?P<host>\[[0-9a-fA-F:.]+\]|[\w-]{1,63}(?:\.[\w-]{1,63})*\.?)(?::(?P<port>\d{1,5}))?(?:/(?P<prefix>[^@]*))?",
    re.ASCII,
)


@dataclass(frozen=True)
class Broker:
    host: str
    port: int
    prefix: str
    tls: ssl.SSLContext | None
    user: str | None = field(repr=False)
    password: str | None = field(repr=False)


def parse_broker(address: str, ca: PathLike | None) -> Broker:
    parts = ADDRESS.fullmatch(address.strip())
    scheme = ((parts and parts["scheme"]) or "mqtt").lower()
    if not parts or scheme not in PORTS or not 0 < (port := int(parts["port"] or PORTS[scheme])) < 1 << 16:
        raise InputError("Write --mqtt like mqtt://HOST, or mqtts://USER@HOST:PORT/PREFIX for TLS and a login.")
    user, _, password = map(unquote, (parts["login"] or "").partition(":"))
    password = password or os.environ.get(PASSWORD_VARIABLE, "")
    if password and not user:
        raise InputError("The broker's password needs a user: --mqtt mqtt://USER@HOST.")
    if ca is not None and scheme != "mqtts":
        raise InputError("--mqtt-ca is for TLS, so the address must start with mqtts://.")
    prefix = (parts["prefix"] or "").strip("/") or "birdsight"
    tls = tls_context(ca) if scheme == "mqtts" else None
    return Broker(parts["host"].strip("[]"), port, prefix, tls, user or None, password or None)
