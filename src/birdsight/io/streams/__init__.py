"""Cameras that are filming now. This file reads their addresses and hides the passwords, and is quick to import."""

import hashlib
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote_to_bytes

from birdsight.core import InputError

SCHEMES = ("rtsp", "rtsps", "http", "https")
MASK = "***"
_ADDRESS = re.compile(r"(?i)\s*(?:[a-z][a-z\d+.-]+://|webcam:|env:|/dev/(?:video\d|v4l/))")
_EMBEDDED = re.compile(r"(?is)[a-z][a-z\d+.-]+://.*")
_MISTYPED = re.compile(r"(?s)[^\s=/:]+:.*@")  # with no scheme, or a slash too few
_HOST = re.compile(r"(\[[\da-fA-F:.%\w]+\]|[^\s:/?#@\[\]]+)(:\d{1,5})?(?=[/?#]|$)")
_SETTINGS_BEGIN = re.compile(r"(?:/|\?)[^@]*=")
# Makers name a secret in many ways, so only the settings that are known to choose a picture are shown.
_HARMLESS = re.compile(r"(?i)(?:^|[?&;/_])((?:channel|chn?|subtype|stream|camera|cam|id|profile)=\d{1,4})(?=[&;_.]|$)")
# Any part of a path may be a key too, so only those are shown that are made of makers' usual words and short numbers.
_USUAL_PART = re.compile(
    r"(?i)(?:[._-]|\d{1,3}(?!\d)|streaming|streams?|live|main|sub|channels?|chn?|cameras?|cam|video|media|mjpe?g|jpe?g"
    r"|h26[45]|hevc|mpeg4|mp4|m3u8|sdp|amp|cgi|bin|axis|onvif|isapi|realmonitor|profile|preview|snapshot|picture|image"
    r"|index|playlist|hls|unicast|tracks?|high|low|av)*+"
)
_stood_for: dict[str, str] = {}


@dataclass(frozen=True)
class Address:
    shown: str  # with no secret
    names: tuple[str, ...]  # for its camera: the usual one, and longer ones that tell it from its like
    secret: str = field(repr=False)  # for FFmpeg alone
    is_webcam: bool = False
    ca: Path | None = None  # the certificates to trust, in place of the system's

    @property
    def is_tls(self) -> bool:
        return self.shown.startswith(("https:", "rtsps:"))

    def __str__(self) -> str:
        return self.shown


def is_address(text: str) -> bool:
    return _ADDRESS.match(text) is not None


def split_name(text: str) -> tuple[str | None, str]:
    """NAME=ADDRESS, whose address may hold = too. Anything else is left whole."""
    name, _, rest = text.partition("=")
    return (name.strip() or None, rest) if not is_address(text) and is_address(rest) else (None, text)


def parse_address(text: str) -> Address:
    text = _stood_for.get(text, text).strip()
    if text.lower().startswith("env:"):
        if not is_address(value := os.environ.get(text[4:], "")) or value.lower().strip().startswith("env:"):
            raise InputError(f"The environment variable {redacted(text[4:])} must hold a stream's address.")
        text = value.strip()
    if "://" not in text:
        device = re.sub("(?i)^webcam:", "", text)
        return Address(text, (f"webcam{device}" if device.isdigit() else device.rpartition("/")[2],), device, True)
    if (address := _parsed(text)) is None:
        like = "Write it like rtsp://user:password@192.168.1.20:554/stream, with any other @ as %40."
        raise InputError(f"{redacted(text)} names no host, or not clearly. {like}")
    if (scheme := address.shown.partition(":")[0]) not in SCHEMES:
        raise InputError(f"birdsight reads {', '.join(SCHEMES)} and webcam:N, but not {scheme}:// addresses.")
    return address


def redacted(text: str) -> str:
    """Any text that ends in an address, without its secrets."""

    def masked(match: re.Match[str]) -> str:
        address = _parsed(match[0].strip())
        return address.shown if address else f"{match[0].partition(':')[0]}://{MASK}"

    return _EMBEDDED.sub(masked, text) if "://" in text else _MISTYPED.sub(f"{MASK}@", text)


def redact_argument(argument: str) -> str:
    """For a command line: no message can then repeat a password, and `parse_address` still finds it."""
    match = _EMBEDDED.search(argument)
    if not match or match[0].lower().startswith("mqtt") or (masked := redacted(match[0])) == match[0]:
        return argument
    while _stood_for.setdefault(masked, match[0]) != match[0]:
        masked += "*"
    return argument[: match.start()] + masked


def _parsed(text: str) -> Address | None:
    """A password may hold any character, typed as it is or percent-encoded."""
    scheme, _, rest = text.partition("://")
    settings = _SETTINGS_BEGIN.search(rest)
    for reach in (settings.start() if settings else len(rest), len(rest)):
        at = rest.rfind("@", 0, reach)
        if host := _HOST.match(rest, at + 1):
            break
    else:
        return None
    start, tail = f"{scheme.lower()}://", rest[host.end() :].replace("#", "%23")
    if "@" in tail and (at >= 0 or (host[2] and re.search(r"[./:]", tail.rpartition("@")[2]))):
        return None  # either @ may end the password, and a wrong guess would show it, or send it to another host
    user = ":".join(quote(unquote_to_bytes(os.fsencode(part)), safe="") for part in rest[:at].split(":", 1))
    secret = start + (f"{user}@" if at >= 0 else "") + host[0] + tail
    path = re.split(r"[?]|[^/?]*=", tail, maxsplit=1)[0]
    chosen = "&".join(_HARMLESS.findall(tail[len(path) :]))
    hidden = tail[len(path) :].lstrip("?") != chosen
    query = "&".join(filter(None, [chosen, MASK if hidden else ""]))
    parts = [part if _USUAL_PART.fullmatch(part) else MASK for part in path.split("/")]
    visible = start + (f"{MASK}@" if at >= 0 else "") + host[0] + "/".join(parts) + (f"?{query}" if query else "")
    plain = "/".join(part for part in parts if part != MASK).rstrip("/")
    longest = f"{host[0]}{plain}?{chosen}".rstrip("?")
    # Four digits of a hash tell one recorder's cameras apart, and are too few to confirm a guess at a key.
    hashed = f"{longest}~{hashlib.sha256(os.fsencode(path)).hexdigest()[:4]}"
    names = host[1] + plain, host[0] + plain, longest, hashed
    return Address(visible, names, secret)
