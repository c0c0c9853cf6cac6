"""How far an application or a view has processed each of its leaders: a key for each, whose last event counts."""

from eventsourcing.persistence import Tracking

from eventstore import indexes, lookups
from eventstore.backends.base import Reader
from eventstore.bookkeeping import Asker
from eventstore.drafts import Draft, draft_events
from eventstore.errors import ConflictError, InvalidInputError
from eventstore.events import NewEvent
from eventstore.names import RESERVED_KEY_PREFIX
from eventstore.tools.adapters.eventsourcing.stored import NOTIFICATION_ID, checked_data
from eventstore.tools.adapters.naming import segment

_TYPE = "eventsourcing.tracking"


def draft(namespace: str, tracking: Tracking, asker: Asker) -> Draft:
    if type(tracking.notification_id) is not int:
        raise InvalidInputError(f"A notification id must be a whole number, not {tracking.notification_id!r:.40}.")
    event = NewEvent(
        type=_TYPE,
        namespace=namespace,
        key=_key_of(tracking.application_name),
        data={NOTIFICATION_ID: tracking.notification_id},
        actor=asker.actor,
        run=asker.run,
        reason=asker.reason,
    )
    return draft_events([event])[0]


def max_id(reader: Reader, namespace: str, application_name: str) -> int | None:
    key = _key_of(application_name)
    if not (seq := lookups.last_seq_of(reader, namespace, key)):
        return None
    event = lookups.event_in_slot(reader, indexes.slot_of(namespace, key), seq)
    return int(checked_data(event, _TYPE)[NOTIFICATION_ID])


def require_new(reader: Reader, namespace: str, tracking: Tracking) -> None:
    reached = max_id(reader, namespace, tracking.application_name)
    if reached is not None and reached >= tracking.notification_id:
        raise ConflictError(
            f"Notification {tracking.notification_id} of {tracking.application_name!r} has been processed: "
            f"{namespace!r} has reached {reached}."
        )


def _key_of(application_name: str) -> str:
    """Retention spares a reserved key. Without its position, an idle follower would process all again."""
    return f"{RESERVED_KEY_PREFIX}position/{segment(application_name)}"
