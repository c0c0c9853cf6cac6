"""Idempotency keys for erasures and reverts. The request event that opens the batch carries the key.

All callers share the namespace of requests, so what is stored is a hash of the key with the actor and the arguments.
One caller therefore cannot meet another's key, and the same key with other arguments is a new request.
"""

from collections.abc import Iterator

from blake3 import blake3

from eventstore.format.events import Event
from eventstore.format.validate import canonical_bytes, check_name
from eventstore.log.drafts import Draft
from eventstore.log.tombstones import REQUEST_NAMESPACE
from eventstore.log.txn import ReadTxn
from eventstore.log.view import LogView


def keyed(request: Draft, idempotency_key: str, arguments: object) -> Draft:
    """Return a request with the key by which a retry finds it."""
    key = check_name(idempotency_key, "idempotency key")
    hashed = canonical_bytes([key, request.body.data, request.body.actor, arguments])
    return request.with_idempotency_key(blake3(hashed, derive_key_context="eventstore request key").hexdigest())


def earlier_batch(log: LogView, request: Draft) -> Iterator[Event]:
    """Yield the batch that was appended for the same keyed request, if there is one."""
    return batch_under(log, REQUEST_NAMESPACE, request.body.idempotency_key)


def batch_under(log: LogView, namespace: str, idempotency_key: str | None) -> Iterator[Event]:
    """Yield the batch that was appended under an idempotency key, if there is one."""
    seq = idempotency_key and log.read(ReadTxn.seq_of_idempotency_key, namespace, idempotency_key)
    while seq:
        yield (event := log.event(seq))
        seq = 0 if event.ends_batch else seq + 1
