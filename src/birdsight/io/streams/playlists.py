"""HLS over TLS, fetched by Python. FFmpeg would ask for a playlist's segments without the certificates to trust."""

import errno
import re
import ssl
from http.client import HTTPException
from io import BytesIO
from urllib import request
from urllib.error import HTTPError, URLError
from urllib.parse import unquote, urljoin, urlsplit

import av

from birdsight.core import InputError
from birdsight.io.streams.addresses import Address
from birdsight.io.streams.security import Untrusted, address_context

MOST_BYTES = 1 << 28  # of one segment
LINKS = re.compile(r'(?m)^[^#\s].*|(?<=URI=")[^"]+')
UNREADABLE = re.compile(r"BYTERANGE[:=]|#EXT-X-KEY:(?!METHOD=NONE)")
REFUSALS = {401: av.HTTPUnauthorizedError, 403: av.HTTPForbiddenError, 404: av.HTTPNotFoundError}


class Fetcher:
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
                raise Untrusted(error.reason) from None
            raise InputError("its playlist or a segment cannot be fetched over TLS") from None
        if not content.startswith(b"#EXTM3U"):
            return BytesIO(content)
        if UNREADABLE.search(playlist := content.decode(errors="replace")):
            raise InputError("its playlist has byte ranges or encrypted segments, which are not read over TLS")
        return BytesIO(LINKS.sub(lambda link: urljoin(base, link[0].strip()), playlist).encode())
