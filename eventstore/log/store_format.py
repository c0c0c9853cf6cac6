"""Moving a store to a newer format with the first event that an earlier release would misuse.

A new version of an event type makes an earlier release refuse to read that event. But release 0.1.0 erases by causes
alone, without looking at versions, and would destroy all that was written after merely reading the erased data. So a
store has format 2 once it holds an exposure that an adapter has recorded, and 0.1.0 then refuses to open it.

The format is a row of the table. A backend copies it into its manifest, or into the database, before the commit.
"""

from collections.abc import Iterable

from eventstore.format.events import Event
from eventstore.log.lineage import has_adapter_exposures
from eventstore.storage.kv import FORMAT_KEY, KvWriter


def record_format(writer: KvWriter, events: Iterable[Event]) -> None:
    """Record the format that these events need, in the transaction that adds them."""
    with_causes = (event for event in events if event.causes)
    if any(map(has_adapter_exposures, with_causes)) and writer.get(FORMAT_KEY) is None:
        writer.put([(FORMAT_KEY, b"")])
