"""One namespace's live memory as a JSON document, by stratum, for people to read and edit."""

from typing import Annotated, Any

import msgspec
from msgspec import UNSET, Meta, UnsetType

from eventstore.errors import InvalidInputError
from eventstore.projections.memory.traits import FACT, STATED
from eventstore.tools.formats import trmm
from eventstore.tools.json_values import unspell

NAME = "eventstore.memory"
VERSION = 1


class _Fields(msgspec.Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """A field that is misspelled must not be dropped in silence."""


class Origin(_Fields):
    """The figures are those of a TRMM record. `fields` is what mem0 or ChatGPT kept beside the text."""

    format: str
    relevance: Annotated[float, Meta(ge=0, le=trmm.MOST_COUNTED / trmm.RELEVANCE_SCALE)] | UnsetType = UNSET
    uses: Annotated[int, Meta(ge=0, le=trmm.MOST_USES)] | UnsetType = UNSET
    timestamp: Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] | UnsetType = UNSET
    content: Annotated[bytes, Meta(max_length=trmm.CONTENT_BYTES)] | UnsetType = UNSET
    fields: dict[str, Any] | UnsetType = UNSET


class _Written(_Fields, kw_only=True):
    conversation: str | None = None
    origin: Origin | None = None
    seq: int | None = None
    actor: str | None = None
    reason: str | None = None


class Item(_Written):
    """Without `expires_at` it gets the TTL of its stratum, and with null it never expires."""

    key: str
    value: Any
    kind: str = FACT
    grade: str = STATED
    weight: float | None = None
    probe: str | None = None
    valid_from: str | None = None
    valid_until: str | None = None
    expires_at: str | UnsetType | None = UNSET
    sources: list[int] = []


class Message(_Written):
    message: dict[str, Any]
    timestamp: str | None = None


class Document(_Fields):
    format: str
    version: int
    log_id: str | None = None
    namespace: str | None = None
    seq: int | None = None
    time: str | None = None
    settings: dict[str, Any] = {}
    strata: dict[str, list[Item]] = {}
    messages: list[Message] = []


def looks_like(document: Any) -> bool:
    return type(document) is dict and document.get("format") == NAME


def decode(document: Any) -> Document:
    if not looks_like(document):
        raise InvalidInputError(f'It is no exported memory: those are an object with "format": "{NAME}".')
    if type(document.get("version")) is int and document["version"] != VERSION:
        raise InvalidInputError(f"It is version {document['version']} of the export, and this release reads {VERSION}.")
    try:
        return msgspec.convert(unspell(document), Document)
    except msgspec.ValidationError as error:
        raise InvalidInputError(f"{error}.") from None
    except RecursionError:
        raise InvalidInputError("It is nested too deep.") from None
