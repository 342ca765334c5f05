"""Which TLS certificates are trusted, for cameras and brokers alike."""

import ssl

from birdsight.core import InputError
from birdsight.io.files import PathLike, existing_file


def tls_context(ca: PathLike | None) -> ssl.SSLContext:
    """It trusts the system's authorities, or else the certificates in `ca` and what they have signed."""
    try:
        context = ssl.create_default_context(cafile=None if ca is None else existing_file(ca))
    except ssl.SSLError as error:
        raise InputError(f"{ca} holds no certificate in PEM format.") from error
    # From Python 3.13 on, the default refuses an authority from a plain `openssl req -x509`, which states no key usage.
    context.verify_flags = context.verify_flags & ~ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
    return context
