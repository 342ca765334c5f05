"""Where a server listens, by which names it is known, and the token that it asks for."""

import hmac
import os
import re
import socket
from collections.abc import Iterable
from dataclasses import dataclass, field
from ipaddress import ip_address

from birdsight.core import InputError
from birdsight.defaults import LOOPBACK
from birdsight.io.files import PathLike, read_text

TOKEN_VARIABLE = "BIRDSIGHT_TOKEN"
TOKEN = re.compile(r"[!-~]{16,512}")  # fits a header, and is too long to guess
MAKE_TOKEN = 'Make one with: python -c "import secrets; print(secrets.token_urlsafe())"'
HOST_HEADER = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::\d+)?")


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
