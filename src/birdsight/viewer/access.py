"""Who may use a server: the names that it answers to, its token, and the tickets of the browsers that gave it."""

import hmac
import logging
import os
import re
import secrets
import socket
from collections.abc import Iterable
from dataclasses import dataclass, field
from ipaddress import ip_address
from pathlib import Path

from birdsight.core import InputError
from birdsight.io import read_text
from birdsight.settings import LOOPBACK, PathLike

log = logging.getLogger(__name__)

TOKEN_VARIABLE = "BIRDSIGHT_TOKEN"
TOKEN = re.compile(r"[!-~]{16,512}")  # fits a header, and is too long to guess
MAKE_TOKEN = 'Make one with: python -c "import secrets; print(secrets.token_urlsafe())"'
HOST_HEADER = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::\d+)?")
SIGNATURE_LETTERS = 64


@dataclass
class Access:
    """By default: this machine alone, with no token."""

    address: str = LOOPBACK
    names: frozenset[str] = frozenset({"localhost"})
    token: str | None = field(default=None, repr=False)
    in_address: bool = False  # the token is made for one server and comes as ?token=, so there is no login
    token_file: Path | None = None  # is followed as it changes
    _content: bytes | None = field(default=None, repr=False)  # of that file
    _signed_out: set[str] = field(default_factory=set, repr=False)

    @property
    def has_login(self) -> bool:
        return self.token is not None and not self.in_address

    def knows(self, host_header: str) -> bool:
        """A stranger's site can point its own name at this machine, but cannot be an IP address of it."""
        if not (parts := HOST_HEADER.fullmatch(host_header.lower())):
            return False
        name = (parts[1] or parts[2]).rstrip(".")
        try:
            return ip_address(name).is_loopback or self.has_login
        except ValueError:
            return name in self.names

    def is_token(self, given: str) -> bool:
        return hmac.compare_digest(given.strip().encode(), self._present_token().encode())

    def new_ticket(self) -> str:
        """What a browser keeps in place of the token. It outlasts a restart, so an open page finds its way back."""
        return self._signed(secrets.token_hex(8))

    def is_ticket(self, given: str) -> bool:
        is_signed = hmac.compare_digest(given.encode(), self._signed(given[:-SIGNATURE_LETTERS]).encode())
        return is_signed and given not in self._signed_out

    def sign_out(self, ticket: str) -> None:
        """The browser forgets its ticket. This stops its other pages too."""
        if self.is_ticket(ticket):
            self._signed_out.add(ticket)

    def _signed(self, nonce: str) -> str:
        return nonce + hmac.new(self._present_token().encode(), f"birdsight page{nonce}".encode(), "sha256").hexdigest()

    def _present_token(self) -> str:
        """While the file holds no token, it is one that nobody knows."""
        if self.token_file:
            try:
                content = self.token_file.read_bytes()
            except OSError:
                content = b""
            if content != self._content:
                self._content, self.token = content, secrets.token_urlsafe()
                try:
                    self.token = _token(self.token_file)
                except (InputError, OSError):
                    log.warning("%s holds no usable token, so nobody is let in until it does.", self.token_file)
        return self.token or ""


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
    followed = Path(token_file).absolute() if token_file and Path(token_file).is_file() else None  # and not a pipe
    return Access(address, frozenset({*names, "localhost", host.lower()}), token, token_file=followed)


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
