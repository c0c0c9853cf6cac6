"""Parses PostgreSQL URLs and redacts their passwords, without loading a driver."""

import re

from eventstore.errors import InvalidInputError

SCHEMES = ("postgresql://", "postgres://")
OWN_SETTINGS = ("name", "replica", "max_lag_seconds")  # All other parameters are libpq's.

_URL = re.compile(
    r"(?P<scheme>[a-z]+://)(?:(?P<user>[^@/:]*)(?P<password>:[^@/]*)?@)?(?P<location>[^?]*)\??(?P<query>.*)", re.DOTALL
)
_SECRET = re.compile("pass|pwd|secret|_key$", re.IGNORECASE)


class Url:
    """A PostgreSQL URL, split into libpq's part and our own settings.

    `text` is the URL for libpq, `settings` are our parameters, and `full_url` has both. `str()` and `repr()` give the
    full URL without passwords.
    """

    def __init__(self, url: str, **given: object) -> None:
        from urllib.parse import quote, unquote  # slow to import, and seldom needed

        parts = _URL.fullmatch(url.strip())
        assert parts is not None
        pairs = [(unquote(pair.partition("=")[0]), pair) for pair in parts["query"].split("&") if pair]
        is_ambiguous = (
            "@" in parts["location"] or re.search(r"\?\w+=", f"{parts['user']}{parts['password']}") or "\0" in url
        )
        if is_ambiguous or not all("=" in pair and re.fullmatch(r"\w+", key) for key, pair in pairs):
            raise malformed_url_error()
        self.settings = {key: unquote(pair.partition("=")[2]) for key, pair in pairs if key in OWN_SETTINGS}
        for key, value in given.items():
            if value is not None and self.settings.setdefault(key, str(value)) != str(value):
                raise InvalidInputError(f"The URL and the argument have different values for {key}. Give only one.")
        libpq_pairs = [(key, pair) for key, pair in pairs if key not in OWN_SETTINGS]
        own_pairs = [f"{key}={quote(value, errors='surrogateescape')}" for key, value in self.settings.items()]

        def joined(password: str, query: list[str]) -> str:
            user = "" if parts["user"] is None else f"{parts['user']}{password}@"
            return f"{parts['scheme']}{user}{parts['location']}{'?' if query else ''}{'&'.join(query)}"

        self.text = joined(parts["password"] or "", [pair for _, pair in libpq_pairs])
        self.full_url = joined(parts["password"] or "", [*(pair for _, pair in libpq_pairs), *own_pairs])
        self._redacted = joined(
            "", [*(pair for key, pair in libpq_pairs if key == "passfile" or not _SECRET.search(key)), *own_pairs]
        )

    def __repr__(self) -> str:
        return self._redacted


def is_url(path: object) -> bool:
    return isinstance(path, str) and path.lstrip().startswith(SCHEMES)


def looks_remote(path: str) -> bool:
    """Return whether a path looks like a database address. Used as a folder's name, it could expose a password."""
    return re.search(r"://|^\s*postgres(ql)?:/|(^|\s)(password|dbname)\s*=", path, re.IGNORECASE) is not None


def redact_location(path: str) -> str:
    """Return a store's path or URL without any password, for use in a message."""
    try:
        return str(Url(path)) if is_url(path) else "a URL" if looks_remote(path) else path
    except InvalidInputError:
        return "a malformed URL"


def malformed_url_error() -> InvalidInputError:
    """Return the error for a malformed URL. It quotes nothing, since any part may belong to a password."""
    return InvalidInputError(
        "The URL is malformed, or has a parameter that is neither libpq's nor name, replica or max_lag_seconds. Write "
        "postgresql://user@host:port/database?name=agents. In a password, write @ as %40, / as %2F, ? as %3F, and % "
        "as %25."
    )
