"""Seals: a MAC on each record, which proves that its writer had the secret.

    key    = BLAKE3-derive_key("eventstore 2026-12 seal key", secret)
    key id = BLAKE3-derive_key("eventstore 2026-12 seal key id", secret)[:8]
    seal   = key id || keyed BLAKE3(key, "S" || log_id || hash)[:16]

A seal is outside the chain, so a new secret changes no hash, and an erased record keeps its seal.
"""

from collections.abc import Collection

from blake3 import blake3

from eventstore.errors import InvalidInputError
from eventstore.format import records
from eventstore.storage.kv import LOG_ID_KEY, KvReader, KvWriter, Row

MIN_SECRET_BYTES = 16

KEY_ID_BYTES, _TAG_BYTES = 8, 16


class Secret:
    """A store's secret, and the MAC key that is derived from it."""

    def __init__(self, secret: bytes | str) -> None:
        if not isinstance(secret, bytes | str):
            raise InvalidInputError(f"The secret must be bytes or text, not {type(secret).__name__}.")
        self.material = secret.encode(errors="surrogateescape") if isinstance(secret, str) else secret
        if len(self.material) < MIN_SECRET_BYTES:
            raise InvalidInputError(
                f"The secret must have at least {MIN_SECRET_BYTES} bytes, and should be random: whoever can read the "
                "store can test guesses at it. `eventstore keygen --secret FILE` makes one."
            )
        from hmac import compare_digest  # slow to import, and most stores have no secret

        self.are_equal = compare_digest  # in constant time
        self._key = blake3(self.material, derive_key_context="eventstore 2026-12 seal key").digest()
        self.key_id = blake3(self.material, derive_key_context="eventstore 2026-12 seal key id").digest(KEY_ID_BYTES)

    def seal(self, log_id: bytes, record: bytes) -> bytes:
        """Return the record with this secret's seal, replacing any other."""
        return records.with_seal(record, self.seal_for(log_id, records.unverified_hash(record)))

    def problem_with(self, log_id: bytes, record: bytes) -> str | None:
        """Return what is wrong with a record's seal, as a phrase that follows "Event N", or None if it is valid."""
        seal = records.seal_of(record)
        if self.are_equal(seal, self.seal_for(log_id, records.unverified_hash(record))):
            return None
        if not seal:
            return "has no seal"
        return "does not match its seal" if seal.startswith(self.key_id) else "is sealed with another secret"

    def seal_for(self, log_id: bytes, event_hash: bytes) -> bytes:
        """Return the seal that an event with this hash must have."""
        return self.key_id + blake3(b"S" + log_id + event_hash, key=self._key).digest(_TAG_BYTES)


class SealedReader:
    """A reader that checks seals. It replaces a record that fails with a `RejectedRecord`, which raises if decoded."""

    def __init__(self, reader: KvReader, secret: Secret) -> None:
        self._reader = reader
        self._secret = secret
        self._log_id = reader.get(LOG_ID_KEY) or b""

    def get(self, key: bytes) -> bytes | None:
        value = self._reader.get(key)
        if value is None or not key.startswith(records.TABLE):
            return value
        expected = self._secret.seal_for(self._log_id, records.unverified_hash(value))
        return value if self._secret.are_equal(records.seal_of(value), expected) else self._checked((key, value))[1]

    def before(self, key: bytes) -> Row | None:
        row = self._reader.before(key)
        return row and self._checked(row)

    def scan(self, low: bytes, high: bytes, limit: int, reverse: bool) -> list[Row]:
        return [self._checked(row) for row in self._reader.scan(low, high, limit, reverse)]

    def _checked(self, row: Row) -> Row:
        if row[0].startswith(records.TABLE) and (problem := self._secret.problem_with(self._log_id, row[1])):
            return row[0], records.RejectedRecord(problem)
        return row


class SealingWriter(SealedReader):
    """A writer that seals the records that it appends, and checks those that it reads."""

    def __init__(self, writer: KvWriter, secret: Secret) -> None:
        super().__init__(writer, secret)
        self.put, self.put_index_row, self.delete = writer.put, writer.put_index_row, writer.delete
        self.time_source = writer.time_source
        self._writer = writer

    def append(self, rows: Collection[Row]) -> None:
        self._writer.append([(key, self._secret.seal(self._log_id, record)) for key, record in rows])


def is_sealed(reader: KvReader) -> bool:
    """Return whether the last record has a seal. A handle with a secret never asks: it always requires seals."""
    row = reader.before(records.TABLE_END)
    return row is not None and row[0].startswith(records.TABLE) and records.looks_sealed(row[1])
