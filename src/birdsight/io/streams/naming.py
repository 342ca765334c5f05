"""A name for each stream's camera."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from birdsight.core import InputError
from birdsight.io.files import PathLike
from birdsight.io.names import tidy_name
from birdsight.io.streams.addresses import Address, parse_address
from birdsight.io.tls import tls_context


def named_streams(
    named: Sequence[tuple[str | None, str]], taken: Collection[str] = (), ca: PathLike | None = None
) -> dict[str, Address]:
    """From addresses, each with the name that the user gave it, if any. `taken` are the other inputs' cameras."""
    if ca is not None:
        tls_context(ca)  # so that a file with no certificate is refused at once
    parsed = [(name, replace(parse_address(text), ca=None if ca is None else Path(ca))) for name, text in named]
    shared = Counter(choice for name, address in parsed if not name for choice in enumerate(address.names))
    streams: dict[str, Address] = {}
    for given, address in parsed:
        own = (name for length, name in enumerate(address.names) if shared[length, name] == 1)
        name = tidy_name(given or next(own, address.names[0]))
        if name in streams or name in taken:
            raise InputError(f"Two inputs would both be camera {name}. Name each, as in door={address}.")
        streams[name] = address
    return dict(sorted(streams.items()))
