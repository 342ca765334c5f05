"""One spelling for names that look alike, wherever they were typed."""

import re
import unicodedata


def plain_name(name: str) -> str:
    """Of a column or key: 'Time (s)' and 'time_s' are the same."""
    return re.sub(r"[\W_]+", "_", name.lower()).strip("_")


def tidy_name(name: str) -> str:
    """Of a camera or point. macOS stores accents apart from their letters, and web pages hold odd spaces."""
    return unicodedata.normalize("NFC", re.sub(r"[^\S ]", " ", re.sub("[\0\u200b\ufeff]", "", name)).strip())
