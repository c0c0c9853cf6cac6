"""A framework's ids as parts of a namespace or as keys. They may be any text, and must never run into each other."""

import re
from urllib.parse import unquote

from blake3 import blake3

_LONGEST_BYTES, _KEPT_CHARACTERS = 200, 40
_UNSAFE = re.compile("[%/\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_EMPTY, _CUT = "%", "%~"


def segment(name: str) -> str:
    """Return one segment, which is the name itself if that can be. Stored data is found by it, so it never changes.

    A percent sign, a slash or a control code is written as in a URL, and the empty name as a lone percent sign.
    A name that then has over 200 bytes is cut, and ends in `%~` and a hash.
    """
    escaped = escape(name)
    if len(escaped.encode()) > _LONGEST_BYTES:
        return escaped[:_KEPT_CHARACTERS] + _CUT + blake3(escaped.encode()).hexdigest(16)
    return escaped


def escape(name: str) -> str:
    """Like `segment`, but never cut, so that `unescape` gives the name back."""
    return _UNSAFE.sub(lambda match: "%" + match[0].encode(errors="surrogatepass").hex("%").upper(), name) or _EMPTY


def unescape(escaped: str) -> str:
    return "" if escaped == _EMPTY else unquote(escaped, errors="surrogatepass")
