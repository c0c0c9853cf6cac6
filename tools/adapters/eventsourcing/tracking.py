"""Stores how far a follower or a view has processed each leader. Each leader has a key, whose last event counts."""

from eventsourcing.persistence import Tracking

from eventstore.errors import ConflictError, InvalidInputError
from eventstore.format.events import NewEvent
from eventstore.format.validate import RESERVED_KEY_PREFIX
from eventstore.log.drafts import Draft, draft_events
from eventstore.log.tombstones import Attribution
from eventstore.log.txn import ReadTxn
from eventstore.tools.adapters.eventsourcing.mapping import (
    NOTIFICATION_ID,
    checked_data,
)
from eventstore.tools.adapters.ids import segment

_TYPE = "eventsourcing.tracking"


def draft_position(namespace: str, tracking: Tracking, attribution: Attribution) -> Draft:
    """Return the event that records a position."""
    if type(tracking.notification_id) is not int:
        raise InvalidInputError(f"A notification id must be a whole number, not {tracking.notification_id!r:.40}.")
    event = NewEvent(
        type=_TYPE,
        namespace=namespace,
        key=_key_of(tracking.application_name),
        data={NOTIFICATION_ID: tracking.notification_id},
        actor=attribution.actor,
        run=attribution.run,
        reason=attribution.reason,
    )
    return draft_events([event])[0]


def max_tracking_id(txn: ReadTxn, namespace: str, application_name: str) -> int | None:
    key = _key_of(application_name)
    if not (seq := txn.last_seq(namespace, key)):
        return None
    event = txn.key(namespace, key).event(seq)
    return int(checked_data(event, _TYPE)[NOTIFICATION_ID])


def require_new(txn: ReadTxn, namespace: str, tracking: Tracking) -> None:
    """Raise ConflictError if the notification was already processed."""
    reached = max_tracking_id(txn, namespace, tracking.application_name)
    if reached is not None and reached >= tracking.notification_id:
        raise ConflictError(
            f"Notification {tracking.notification_id} of {tracking.application_name!r} was already processed: "
            f"{namespace!r} has reached {reached}."
        )


def _key_of(application_name: str) -> str:
    """Return a leader's key. It is reserved so that retention keeps it, or an idle follower would start over."""
    return f"{RESERVED_KEY_PREFIX}position/{segment(application_name)}"
