"""Which database and which log a URL means, and where this host keeps its replica."""

import math
import os
import re

import psycopg
from blake3 import blake3
from psycopg.conninfo import conninfo_to_dict

from eventstore.errors import InvalidInputError
from eventstore.names import check_name
from eventstore.urls import Url, malformed

DEFAULT_NAME = "default"

_PLACE = {"host": "PGHOST", "hostaddr": "PGHOSTADDR", "port": "PGPORT", "dbname": "PGDATABASE", "service": "PGSERVICE"}


class Address:
    """`parameters` may hold a password. Nothing else here does."""

    def __init__(self, url: Url) -> None:
        try:
            self.parameters = {key: str(value) for key, value in conninfo_to_dict(url.text).items()}
        except (psycopg.Error, ValueError):
            raise malformed() from None
        if not re.fullmatch(r"[0-9,]*", self.parameters.get("port", "")):
            raise malformed()
        self.url = str(url)
        self.name = check_name(url.settings.get("name", DEFAULT_NAME), "log's name")
        if not self.name.isprintable():
            raise InvalidInputError(f"The log's name {self.name!r} holds a character that cannot be printed.")
        self.max_lag_seconds = _seconds(url.settings.get("max_lag_seconds", "0"))
        replica = url.settings.get("replica")
        if replica is not None and (not replica or "\0" in replica or "://" in replica):
            raise InvalidInputError("The replica must be the path of a folder on this machine.")
        self.replica = os.path.realpath(os.path.expanduser(replica or self._default_replica()))

    def __repr__(self) -> str:
        return self.url

    def _default_replica(self) -> str:
        """It goes by the place and not by the log's id, so that another log in that place is noticed."""
        place = {key: self.parameters.get(key) or os.environ.get(variable, "") for key, variable in _PLACE.items()}
        place["port"] = place["port"] or "5432"
        place["dbname"] = place["dbname"] or self.parameters.get("user") or os.environ.get("PGUSER", "")
        digest = blake3("\0".join((*place.values(), self.name)).encode(errors="replace")).hexdigest(8)
        label = re.sub(r"[^A-Za-z0-9_]+", "-", self.name).strip("-")[:40] or "log"
        home = os.environ.get("XDG_STATE_HOME") or "~/.local/state"
        return os.path.join(home, "eventstore", "replicas", f"{label}-{digest}")


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not seconds >= 0:
        raise InvalidInputError(f"max_lag_seconds must be a number from 0, not {text!r:.40}.")
    return seconds
