"""Escapes a framework's ids for use in namespaces and keys. An id may be any text, and two ids never collide."""

import re
from urllib.parse import unquote

from blake3 import blake3

_MAX_SEGMENT_BYTES, _KEPT_CHARACTERS = 200, 40
_UNSAFE = re.compile("[%/\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_EMPTY, _TRUNCATED = "%", "%~"


def segment(name: str) -> str:
    """Return a name as one namespace segment. Stored data is looked up by the result, so the rules must never change.

    A percent sign, a slash or a control code is percent-encoded as in a URL, and the empty name becomes a single
    percent sign. A result of over 200 bytes is truncated, and ends in `%~` and a hash.
    """
    escaped = escape(name)
    if len(escaped.encode()) > _MAX_SEGMENT_BYTES:
        return escaped[:_KEPT_CHARACTERS] + _TRUNCATED + blake3(escaped.encode()).hexdigest(16)
    return escaped


def escape(name: str) -> str:
    """Escape a name as `segment` does, but without truncation, so that `unescape` restores it."""
    return _UNSAFE.sub(lambda match: "%" + match[0].encode(errors="surrogatepass").hex("%").upper(), name) or _EMPTY


def unescape(escaped: str) -> str:
    return "" if escaped == _EMPTY else unquote(escaped, errors="surrogatepass")
