"""TLS and logins for cameras: which certificates are trusted, and why a connection was refused.

FFmpeg checks the certificate and logs in, but never says what was wrong. It would also fetch an HLS playlist's segments
without the certificates to trust, so over TLS, Python fetches those.
"""

import errno
import re
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from http.client import HTTPException
from io import BytesIO
from urllib import request
from urllib.error import HTTPError, URLError
from urllib.parse import unquote, urljoin, urlsplit

import av

from birdsight.core import InputError
from birdsight.io.files import PathLike, existing_file, read_text
from birdsight.io.streams import Address

PORTS = {"http": 80, "https": 443, "rtsp": 554, "rtsps": 322}
ANSWER_S = 3.0  # allowed for a camera that has just refused a connection to say why
PEM = re.compile(f"(?s){ssl.PEM_HEADER}.+?{ssl.PEM_FOOTER}")
DIGESTS = ("MD5", "SHA-256") if av.library_versions["libavformat"] >= (63,) else ("MD5",)
WRONG_PASSWORD = "it refuses the user name or password"

MOST_BYTES = 1 << 28  # of one segment
LINKS = re.compile(r'(?m)^[^#\s].*|(?<=URI=")[^"]+')
UNREADABLE = re.compile(r"BYTERANGE[:=]|#EXT-X-KEY:(?!METHOD=NONE)")
REFUSALS = {401: av.HTTPUnauthorizedError, 403: av.HTTPForbiddenError, 404: av.HTTPNotFoundError}


def tls_context(ca: PathLike | None) -> ssl.SSLContext:
    """It trusts the system's authorities, or else the certificates in `ca` and what they have signed."""
    try:
        context = ssl.create_default_context(cafile=None if ca is None else existing_file(ca))
    except ssl.SSLError as error:
        raise InputError(f"{ca} holds no certificate in PEM format.") from error
    # From Python 3.13 on, the default refuses an authority from a plain `openssl req -x509`, which states no key usage.
    context.verify_flags = context.verify_flags & ~ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
    return context


class UntrustedCertificate(InputError):
    """The camera's certificate is not accepted, so nothing was sent to it."""

    def __init__(self, error: ssl.SSLCertVerificationError) -> None:
        cause = error.verify_message.rstrip(".")
        super().__init__(
            f"its certificate is not trusted ({cause}). If it is your camera's, give it as --camera-ca FILE"
        )


def tls_options(address: Address) -> dict[str, str]:
    """For any address, since a plain one may lead on to TLS. PyAV's FFmpeg does not find the system's authorities."""
    trusted = address.ca or ssl.get_default_verify_paths().cafile
    name = own_name(address)
    return {"tls_verify": "1"} | ({"ca_file": str(trusted)} if trusted else {}) | ({"verifyhost": name} if name else {})


@cache
def own_name(address: Address) -> str | None:
    """The name on the camera's certificate, if that very one is trusted. Cameras sign theirs for no real address."""
    if address.ca is None or not address.is_tls:
        return None
    context = tls_context(address.ca)
    context.check_hostname = False
    with suppress(OSError), _connected(address, context) as link:
        assert isinstance(link, ssl.SSLSocket)
        trusted = [ssl.PEM_cert_to_DER_cert(each) for each in PEM.findall(read_text(address.ca))]
        if link.getpeercert(binary_form=True) in trusted:
            about: dict[str, tuple] = link.getpeercert()  # type: ignore[type-arg,assignment]
            names = [name for kind, name in about.get("subjectAltName", ()) if kind in ("DNS", "IP Address")]
            names += [name for part in about["subject"] for kind, name in part if kind == "commonName"]
            return next(iter(names), None)
    return None


def address_context(address: Address) -> ssl.SSLContext:
    context = tls_context(address.ca)
    context.check_hostname = own_name(address) is None
    return context


def check_certificate(address: Address) -> None:
    """After a failure to connect: raises `UntrustedCertificate` if the certificate is the cause."""
    own_name.cache_clear()
    if address.is_tls:
        try:
            with _connected(address, address_context(address)):
                pass
        except ssl.SSLCertVerificationError as error:
            raise UntrustedCertificate(error) from None
        except OSError:
            pass


def login_fault(address: Address) -> str:
    """After a refusal. It asks with no password, to hear which kinds of login the camera takes."""
    parts, answer = urlsplit(address.secret), b""
    place = parts._replace(netloc=parts.netloc.rpartition("@")[2])
    if parts.scheme.startswith("rtsp"):
        request = f"DESCRIBE {place.geturl()} RTSP/1.0\r\nCSeq: 1\r\n\r\n"
    else:
        request = f"GET {parts.path or '/'}?{parts.query} HTTP/1.0\r\nHost: {place.netloc}\r\n\r\n"
    with suppress(OSError), _connected(address, address_context(address) if address.is_tls else None) as link:
        link.sendall(request.encode(errors="replace"))
        while b"\r\n\r\n" not in answer and len(answer) < 1 << 16 and (more := link.recv(4096)):
            answer += more
    offers = re.findall(r"(?im)^www-authenticate:(.*)", answer.decode(errors="replace"))
    kinds = [
        found[1].upper() if (found := re.search(r'(?i)algorithm="?(SHA-[\d-]*\d)', each)) else "MD5" for each in offers
    ]
    if not kinds or set(kinds) & set(DIGESTS):
        return WRONG_PASSWORD
    newer = ", or run birdsight on Python 3.12 or later" if "SHA-256" in kinds else ""
    return f"it demands a {kinds[0]} digest login, which this FFmpeg lacks. Let the camera accept MD5 digests{newer}"


@contextmanager
def _connected(address: Address, context: ssl.SSLContext | None) -> Iterator[socket.socket]:
    parts = urlsplit(address.secret)
    with (
        socket.create_connection((parts.hostname, parts.port or PORTS[parts.scheme]), ANSWER_S) as plain,
        context.wrap_socket(plain, server_hostname=parts.hostname) if context else plain as link,
    ):
        yield link


class HlsFetcher:
    """PyAV's `io_open`. The password goes to the address's own host alone."""

    def __init__(self, address: Address, timeout_s: float) -> None:
        parts, logins = urlsplit(address.secret), request.HTTPPasswordMgrWithDefaultRealm()
        host = parts.netloc.rpartition("@")[2]
        self.url, self._timeout_s = parts._replace(netloc=host).geturl(), timeout_s
        if parts.username:
            logins.add_password(None, f"https://{host}/", unquote(parts.username), unquote(parts.password or ""))
        self._opener = request.OpenerDirector()  # with no handler for plain HTTP, FTP or files
        for handler in (
            request.HTTPSHandler(context=address_context(address)),
            request.ProxyHandler(),
            request.UnknownHandler(),
            request.HTTPCookieProcessor(),
            request.HTTPRedirectHandler(),
            request.HTTPDigestAuthHandler(logins),
            request.HTTPBasicAuthHandler(logins),
            request.HTTPErrorProcessor(),
            request.HTTPDefaultErrorHandler(),
        ):
            self._opener.add_handler(handler)

    def __call__(self, url: str, flags: int, options: object) -> BytesIO:
        try:
            with self._opener.open(url, timeout=self._timeout_s) as answer:
                content, base = answer.read(MOST_BYTES), answer.url
        except (OSError, ValueError, HTTPException) as error:  # their messages may quote the address
            if isinstance(error, HTTPError) and error.code in REFUSALS:
                raise REFUSALS[error.code](errno.EACCES, "refused") from None
            if isinstance(error, URLError) and isinstance(error.reason, ssl.SSLCertVerificationError):
                raise UntrustedCertificate(error.reason) from None
            raise InputError("its playlist or a segment cannot be fetched over TLS") from None
        if not content.startswith(b"#EXTM3U"):
            return BytesIO(content)
        if UNREADABLE.search(playlist := content.decode(errors="replace")):
            raise InputError("its playlist has byte ranges or encrypted segments, which are not read over TLS")
        return BytesIO(LINKS.sub(lambda link: urljoin(base, link[0].strip()), playlist).encode())
