"""Retention: erasing what is old and no longer counts."""

from collections import defaultdict
from collections.abc import Collection
from itertools import takewhile

from eventstore import streams
from eventstore.backends.base import Reader, Source
from eventstore.bookkeeping import Asker
from eventstore.erasure import Erasure, Selection, erase
from eventstore.errors import InvalidInputError
from eventstore.events import Event
from eventstore.indexes import slot_of
from eventstore.names import RESERVED_KEY_PREFIX, RESERVED_NAMESPACE_PREFIX, check_namespace, is_under
from eventstore.points import Point
from eventstore.progress import Progress
from eventstore.projections.memory import resolution
from eventstore.projections.memory.entries import MESSAGE, PUT, RETRACTION, TRACE, TYPES, entry_of
from eventstore.projections.memory.reading import as_seen
from eventstore.projections.memory.traits import SUMMARY
from eventstore.records import MAX_SEQ
from eventstore.store import EventStore, log_of
from eventstore.times import When, start_us, to_us

_AGING = frozenset({*TYPES, RETRACTION, TRACE})


def erase_before(
    store: EventStore,
    before: When,
    namespace: str | None = None,
    *,
    purge: bool = True,
    dry_run: bool = False,
    actor: str | None = None,
    run: str | None = None,
    reason: str | None = None,
    progress: Progress | None = None,
) -> Erasure:
    """Erase what was written before a time and no longer counts, everywhere or under a prefix.

    That is messages with their summaries, traces, and versions that were replaced, deleted or have expired. Settings
    and current facts stay. A namespace of other event types goes only as a whole, if it has been idle since.
    """
    log, before_us = log_of(store), start_us(before)
    if before_us > (now := log.refresh(at_once=True).point(None)).time_us:
        raise InvalidInputError(f"{before} is in the future. A time without a zone means UTC.")
    selection = _Aged(before_us, now.time_us, None if namespace is None else check_namespace(namespace))
    return erase(log, selection, Asker(actor, run, reason), purging=purge, dry_run=dry_run, progress=progress)


class _Aged(Selection):
    def __init__(self, before_us: int, now_us: int, prefix: str | None) -> None:
        super().__init__()
        self._before_us, self._now_us, self._prefix = before_us, now_us, prefix
        self._whole: set[str] | None = None  # the namespaces that go as a whole, once they have been looked at

    def extend(self, source: Source, after: int, until: int) -> None:
        self._point = Point(until, self._now_us)
        if self._whole is None:
            self._whole = set()
            for namespace in streams.namespaces(source, until):
                is_wanted = self._prefix is None or is_under(namespace, self._prefix)
                if is_wanted and not namespace.startswith(RESERVED_NAMESPACE_PREFIX):
                    self._choose_in(source, namespace, self._whole)
        else:  # A namespace that has woken up, or in which a revert has made an old version count, waits its turn.
            recent = streams.all_events(source, after, until)
            busy = {event.namespace for event in recent if event.namespace in self._whole or event.type == RETRACTION}
            if busy:
                self.namespaces = {seq: name for seq, name in self.namespaces.items() if name not in busy}
        self.take_copies(source, after, until)

    def is_spared(self, copy: Event) -> bool:
        """A memory's other copies go in their own time, once they are old and no longer count."""
        return copy.type in _AGING and (copy.type != PUT or entry_of(copy).kind != SUMMARY)

    def _choose_in(self, source: Source, namespace: str, whole: set[str]) -> None:
        old: dict[str, list[int]] = defaultdict(list)
        others, is_memory, is_idle = [], False, True
        for event in streams.in_namespace(source, namespace, 0, self._point.seq, below=False):
            is_memory |= event.type.startswith("memory.")
            is_idle = event.time_us < self._before_us
            if is_idle and event.type == MESSAGE:
                self.take(source, event, self._point.seq)
            elif is_idle and event.type in _AGING and event.seq not in self.namespaces:
                old[str(event.key)].append(event.seq)
            elif not is_memory and not (event.key or "").startswith(RESERVED_KEY_PREFIX):  # Those hold no values.
                others.append(event.seq)
        if is_idle and not is_memory:
            whole.add(namespace)
            self.namespaces |= dict.fromkeys(others, namespace)
        for key in old:
            history = list(streams.of_key(source, namespace, key, 0, self._point.seq))
            answers = source.read(self._answers, history, ())
            needed = min(filter(None, answers), default=MAX_SEQ)
            aged = takewhile(lambda each: each.type in _AGING and each.time_us < self._before_us, history)
            seqs = {event.seq for event in aged if event.seq < needed}
            if source.read(self._answers, history, seqs) == answers:
                self.namespaces |= dict.fromkeys(seqs, namespace)

    def _answers(self, reader: Reader, history: list[Event], without: Collection[int]) -> list[int]:
        """Return the seq of the key's entry, or 0, for now and for each time to come at which that may change."""
        slot, point = slot_of(history[0].namespace, str(history[0].key)), self._point
        bounds = (
            bound for each in history if each.type == PUT for bound in (each.valid_from, each.data.get("valid_until"))
        )
        times = sorted({point.time_us, *(to_us(bound) for bound in bounds if bound and bound > point.time)})
        events = (resolution.current_without(reader, slot, Point(point.seq, time_us), without) for time_us in times)
        entries = (as_seen(reader, event, point, False) for event in events)
        return [entry.seq if entry else 0 for entry in entries]
