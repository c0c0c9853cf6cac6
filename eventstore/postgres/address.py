"""Parsing a store's URL: the database, the log in it, and the folder of this host's replica."""

import math
import os
import re

import psycopg
from blake3 import blake3
from psycopg.conninfo import conninfo_to_dict

from eventstore.errors import InvalidInputError
from eventstore.format.validate import check_name
from eventstore.util.temporary import choose_replica_folder
from eventstore.util.urls import Url, malformed_url_error

DEFAULT_NAME = "default"

_LOCATION_VARIABLES = {
    "host": "PGHOST",
    "hostaddr": "PGHOSTADDR",
    "port": "PGPORT",
    "dbname": "PGDATABASE",
    "service": "PGSERVICE",
}


class Address:
    """The location of a shared log. Only `parameters` can hold a password."""

    def __init__(self, url: Url) -> None:
        try:
            self.parameters = {key: str(value) for key, value in conninfo_to_dict(url.text).items()}
        except (psycopg.Error, ValueError):
            raise malformed_url_error() from None
        if not re.fullmatch(r"[0-9,]*", self.parameters.get("port", "")):
            raise malformed_url_error()
        self.url = str(url)
        self.name = check_name(url.settings.get("name", DEFAULT_NAME), "log's name")
        if not self.name.isprintable():
            raise InvalidInputError(f"The log's name {self.name!r} holds a character that cannot be printed.")
        self.max_lag_seconds = _parse_lag(url.settings.get("max_lag_seconds", "0"))
        replica = url.settings.get("replica")
        if replica is not None and (not replica or "\0" in replica or "://" in replica):
            raise InvalidInputError("The replica must be the path of a folder on this machine.")
        self.replica = os.path.realpath(os.path.expanduser(choose_replica_folder(replica, self._default_replica())))

    def __repr__(self) -> str:
        return self.url

    def _default_replica(self) -> str:
        """Return the default replica folder.

        Its name depends on the database's location and the log's name, not on the log's id, so that a replaced log is
        noticed.
        """
        location = {
            key: self.parameters.get(key) or os.environ.get(variable, "")
            for key, variable in _LOCATION_VARIABLES.items()
        }
        location["port"] = location["port"] or "5432"
        location["dbname"] = location["dbname"] or self.parameters.get("user") or os.environ.get("PGUSER", "")
        digest = blake3("\0".join((*location.values(), self.name)).encode(errors="replace")).hexdigest(8)
        label = re.sub(r"[^A-Za-z0-9_]+", "-", self.name).strip("-")[:40] or "log"
        home = os.path.expanduser(os.environ.get("XDG_STATE_HOME") or "~/.local/state")
        return os.path.join(home, "eventstore", "replicas", f"{label}-{digest}")


def _parse_lag(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not seconds >= 0:
        raise InvalidInputError(f"max_lag_seconds must be a number from 0, not {text!r:.40}.")
    return seconds
