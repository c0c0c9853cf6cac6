"""What a namespace, a key and the other names on an event may be."""

import re
from functools import lru_cache

from eventstore.errors import InvalidInputError

MAX_NAME_BYTES = 1024
DEFAULT_NAMESPACE = "default"
RESERVED_TYPE_PREFIXES = ("eventstore.", "memory.")
RESERVED_NAMESPACE_PREFIX = "."
RESERVED_KEY_PREFIX = "eventstore."  # of our own events that hold no values, and stand among those of users

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def check_text(text: object, what: str) -> str:
    """Refuse all but a plain str that UTF-8 can hold."""
    if type(text) is not str:
        raise InvalidInputError(f"The {what} must be a str, not {type(text).__name__}.")
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise InvalidInputError(
                f"The {what} is not valid Unicode: it has a lone surrogate at character {error.start}."
            ) from None
    return text


def check_name(name: object, what: str) -> str:
    """Refuse all but text of 1 to 1,024 bytes."""
    if type(name) is str and name.isascii() and 0 < len(name) <= MAX_NAME_BYTES:
        return name
    name = check_text(name, what)
    size = len(name.encode())
    if not size:
        raise InvalidInputError(f"The {what} is empty.")
    if size > MAX_NAME_BYTES:
        raise InvalidInputError(f"The {what} takes {size:,} bytes, and the limit is {MAX_NAME_BYTES:,}.")
    return name


def check_namespace(namespace: object) -> str:
    """Refuse all but a path such as `users/alice`."""
    return _check_path(check_name(namespace, "namespace"))


def check_writable_namespace(namespace: object) -> str:
    namespace = check_namespace(namespace)
    if namespace.startswith(RESERVED_NAMESPACE_PREFIX):
        raise InvalidInputError(
            f"The namespace {namespace!r} is reserved: those that begin with a dot belong to the store itself."
        )
    return namespace


def check_writable_type(event_type: object) -> str:
    event_type = check_name(event_type, "type")
    if event_type.startswith(RESERVED_TYPE_PREFIXES):
        prefixes = " and ".join(map(repr, RESERVED_TYPE_PREFIXES))
        raise InvalidInputError(f"The type {event_type!r} is reserved. Choose a prefix other than {prefixes}.")
    return event_type


def is_under(namespace: str, prefix: str) -> bool:
    """Say whether `prefix` matches whole segments at the start of `namespace`."""
    return namespace == prefix or namespace.startswith(prefix + "/")


@lru_cache(maxsize=1024)
def _check_path(namespace: str) -> str:
    if "" in namespace.split("/"):
        raise InvalidInputError(
            f"The namespace {namespace!r} has an empty segment. "
            "Write it like 'users/alice', with no slash at either end and none doubled."
        )
    if _CONTROL.search(namespace):
        raise InvalidInputError(f"The namespace {namespace!r} holds a control character.")
    return namespace
