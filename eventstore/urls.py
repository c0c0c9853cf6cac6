"""The URL of a shared log, in which a password may stand. This loads no driver."""

import re

from eventstore.errors import InvalidInputError

SCHEMES = ("postgresql://", "postgres://")
OWN_SETTINGS = ("name", "replica", "max_lag_seconds")  # All other parameters are libpq's.

_URL = re.compile(
    r"(?P<scheme>[a-z]+://)(?:(?P<user>[^@/:]*)(?P<password>:[^@/]*)?@)?(?P<place>[^?]*)\??(?P<query>.*)", re.DOTALL
)
_SECRET = re.compile("pass|pwd|secret|_key$", re.IGNORECASE)


class Url:
    """`text` is for libpq, and `settings` are ours. As a string, it has those too, and no password."""

    def __init__(self, url: str, **given: object) -> None:
        from urllib.parse import quote, unquote  # slow to import, and seldom needed

        parts = _URL.fullmatch(url.strip())
        assert parts is not None
        pairs = [(unquote(pair.partition("=")[0]), pair) for pair in parts["query"].split("&") if pair]
        is_torn = "@" in parts["place"] or re.search(r"\?\w+=", f"{parts['user']}{parts['password']}") or "\0" in url
        if is_torn or not all("=" in pair and re.fullmatch(r"\w+", key) for key, pair in pairs):
            raise malformed()
        self.settings = {key: unquote(pair.partition("=")[2]) for key, pair in pairs if key in OWN_SETTINGS}
        for key, value in given.items():
            if value is not None and self.settings.setdefault(key, str(value)) != str(value):
                raise InvalidInputError(f"The URL has another {key} than the argument. Give it in one place.")
        theirs = [(key, pair) for key, pair in pairs if key not in OWN_SETTINGS]
        ours = [f"{key}={quote(value, errors='surrogateescape')}" for key, value in self.settings.items()]

        def joined(password: str, query: list[str]) -> str:
            user = "" if parts["user"] is None else f"{parts['user']}{password}@"
            return f"{parts['scheme']}{user}{parts['place']}{'?' if query else ''}{'&'.join(query)}"

        self.text = joined(parts["password"] or "", [pair for _, pair in theirs])
        self._shown = joined(
            "", [*(pair for key, pair in theirs if key == "passfile" or not _SECRET.search(key)), *ours]
        )

    def __repr__(self) -> str:
        return self._shown


def is_url(path: object) -> bool:
    return isinstance(path, str) and path.lstrip().startswith(SCHEMES)


def looks_remote(path: str) -> bool:
    """Say whether a path is more likely a database's address. As a folder's name, it would show a password."""
    return re.search(r"://|^\s*postgres(ql)?:/|(^|\s)(password|dbname)\s*=", path, re.IGNORECASE) is not None


def shown(path: str) -> str:
    """Return a store's path or URL, fit for a message."""
    try:
        return str(Url(path)) if is_url(path) else "a URL" if looks_remote(path) else path
    except InvalidInputError:
        return "a malformed URL"


def malformed() -> InvalidInputError:
    """It quotes nothing, since any part of such a URL may be part of a password."""
    return InvalidInputError(
        "The URL is malformed, or has a parameter that is neither libpq's nor name, replica or max_lag_seconds. Write "
        "postgresql://user@host:port/database?name=agents. In a password, write @ as %40, / as %2F, ? as %3F, and % "
        "as %25."
    )
