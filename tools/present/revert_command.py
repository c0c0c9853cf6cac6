"""Writes a revert as a command line that a person can copy."""

from collections.abc import Mapping

from eventstore.store import address_of
from eventstore.tools.present.shell_words import quote_word
from eventstore.util.urls import Url, is_url, redact_location


def revert_command(store: str, seq: int | None, flags: Mapping[str, str | int | bool | None]) -> str | None:
    """Return the command for a store's path or URL, or None if a name has a NUL, which no argument can hold.

    `flags` are the command's, by name. Those that are None or False are left out. A URL loses its passwords.
    """
    options = [
        f"--{name}" if value is True else f"--{name}={quote_word(str(value))}"
        for name, value in flags.items()
        if value is not None and value is not False
    ]
    if any("\0" in str(value) for value in flags.values()):
        return None
    arguments = [quote_word(_without_default_replica(redact_location(store))), *([] if seq is None else [str(seq)])]
    words = [*options, "--", *arguments] if store.startswith("-") else [*arguments, *options]
    return " ".join(["eventstore", "revert", *words])


def _without_default_replica(store: str) -> str:
    """Return a URL without the replica that a command has added to it for its child processes."""
    if not is_url(store) or (replica := Url(store).settings.get("replica")) is None:
        return store
    location, _, query = store.partition("?")
    kept = "&".join(pair for pair in query.split("&") if not pair.startswith("replica="))
    shorter = f"{location}?{kept}" if kept else location
    address = address_of(shorter)
    return shorter if address and address.replica == replica else store
