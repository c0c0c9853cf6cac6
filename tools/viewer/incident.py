"""An incident: what an event, a run or an actor reached, and what a revert of it would do."""

from collections import Counter
from collections.abc import Iterator

import msgspec

from eventstore import (
    Effect,
    Entry,
    Event,
    EventStore,
    InvalidInputError,
    Memory,
    MemoryView,
    NotAWriterError,
    Point,
    Reversion,
    impact,
    revert,
)
from eventstore.tools.present.event_content import MarkedEntry, Marker, entry_in, is_thread_step
from eventstore.tools.present.revert_command import revert_command
from eventstore.util.reporting import Progress

DEFAULT_DEPTH = 1


class IncidentChoice(msgspec.Struct, frozen=True, kw_only=True):
    """The events at which an incident starts: those that match all of `seq`, `run` and `actor` that are set.

    `depth`, `rewind` and `as_actor` are for the revert: its `depth`, `rewind_threads` and `actor`.
    """

    seq: int | None = None
    run: str | None = None
    actor: str | None = None
    depth: int = DEFAULT_DEPTH
    rewind: bool = False
    as_actor: str | None = None

    def command(self, store: str, witness: str | None = None) -> str | None:
        """Return the command that makes the revert in the store at a path or URL, or None if no shell could pass it."""
        chosen = {"run": self.run, "actor": self.actor, "depth": self.depth, "rewind-threads": self.rewind}
        return revert_command(store, self.seq, chosen | {"as-actor": self.as_actor, "witness": witness})


class Reached(msgspec.Struct, frozen=True):
    """An event that an incident reached, with its entry if it has one. A thread's step may have several."""

    effect: Effect
    marked: MarkedEntry | None

    @property
    def is_live(self) -> bool:
        """Whether it wrote its key's current entry."""
        status = self.marked.status if self.marked else None
        return bool(status and status.current and status.current.seq == self.effect.seq)


class Place(msgspec.Struct):
    """A namespace, or one of its conversations, with the number of its reached events by `via`."""

    namespace: str
    conversation: str | None
    first_seq: int
    is_thread: bool = False
    counts: Counter[str] = msgspec.field(default_factory=Counter)


class Incident(msgspec.Struct, frozen=True):
    """What the chosen events had reached by a `point`. `reached` is by `via`, oldest first.

    `plan` is the dry run of the revert. There is none at a past point, if nothing matches, or if the revert would meet
    the `refusal`.
    """

    choice: IncidentChoice
    point: Point
    matches: int
    reached: dict[str, list[Reached]]
    namespaces: list[Place]
    conversations: list[Place]
    plan: Reversion | None
    refusal: str | None

    @property
    def has_effects(self) -> bool:
        places = (*self.namespaces, *self.conversations)
        return any(place.counts["derivation"] or place.counts["exposure"] for place in places)

    @property
    def later_items(self) -> list[Entry]:
        return [item for thread in (self.plan.threads if self.plan else ()) for item in thread.later_items]

    @property
    def not_undone(self) -> list[Event]:
        """The events that the revert cannot undo, other than the steps of the threads that it lists."""
        threads = {thread.namespace for thread in self.plan.threads} if self.plan else set()
        return [event for event in (self.plan.not_undone if self.plan else ()) if event.namespace not in threads]

    @property
    def left(self) -> list[Reached]:
        """The reached entries that are live, and that the revert does not come to, as those beyond its depth."""
        if self.plan is None:
            return []
        handled = {*self.plan.reverted, *(event.seq for event in self.plan.not_undone)}
        handled |= {conflict.kept.seq for conflict in self.plan.conflicts}
        handled |= {change.before.seq for change in self.plan.changes if change.before}
        rewound = {thread.namespace for thread in self.plan.threads if thread.is_rewound}
        return [
            each
            for each in (*self.reached["derivation"], *self.reached["exposure"])
            if each.is_live and each.effect.seq not in handled and each.effect.namespace not in rewound
        ]

    def facts(self, via: str) -> int:
        """Count the keys, other than messages, that have a version which was reached in this way."""
        entries = (each.marked.entry for each in self.reached[via] if each.marked)
        return len({(entry.namespace, entry.key) for entry in entries if entry.kind != "message"})


def build_incident(
    store: EventStore, choice: IncidentChoice, at: Point | None = None, progress: Progress | None = None
) -> Incident:
    """Return an incident as it is now, or without a plan, as it was at a past point. It only reads the store."""
    if choice.seq is None and choice.run is None and choice.actor is None:
        raise InvalidInputError("An incident starts at an event, a run or an actor. Give one.")
    view, scans = Memory(store).at(at), 1 if at else 2
    seqs, runs = [] if choice.seq is None else [choice.seq], [] if choice.run is None else [choice.run]
    effects = impact(
        view,
        seqs=seqs,
        runs=runs,
        written_by=choice.actor,
        include_chosen=True,
        follow_reverts=False,
        progress=_part_of(progress, 0, scans),
    )
    plan = refusal = None
    try:
        if effects and at is None:
            plan = revert(
                store,
                seqs=seqs,
                runs=runs,
                written_by=choice.actor,
                depth=choice.depth,
                rewind_threads=choice.rewind,
                dry_run=True,
                actor=choice.as_actor,
                progress=_part_of(progress, 1, scans),
            )
    except NotAWriterError as error:
        refusal = str(error)
    reached: dict[str, list[Reached]] = {"chosen": [], "derivation": [], "exposure": []}
    for each in _with_entries(store, view, effects):
        reached[each.effect.via].append(each)
    matches = sum(effect.via == "chosen" for effect in effects)
    return Incident(choice, view.point, matches, reached, *_places(effects), plan, refusal)


def _part_of(progress: Progress | None, number: int, parts: int) -> Progress | None:
    return (lambda done, total: progress(number * total + done, parts * total)) if progress else None


def _with_entries(store: EventStore, view: MemoryView, effects: list[Effect]) -> Iterator[Reached]:
    """Yield the events with their entries. A thread's steps are given by the messages that they wrote."""
    marker = Marker(view)
    messages: dict[int, list[MarkedEntry]] = {}
    steps = {effect.seq: effect.namespace for effect in effects if is_thread_step(effect)}
    for namespace in set(steps.values()):
        for message in Memory(store, namespace).at(view.point).history():
            if message.seq in steps and not message.deleted:
                messages.setdefault(message.seq, []).append(marker.mark(message))
    for effect in effects:
        if entry := entry_in(effect):
            yield Reached(effect, marker.mark(entry))
        elif effect.seq in steps and (effect.seq in messages or effect.via != "chosen"):
            yield from (Reached(effect, message) for message in messages.get(effect.seq, ()))
        else:
            yield Reached(effect, None)


def _places(effects: list[Effect]) -> tuple[list[Place], list[Place]]:
    """Return the namespaces, and the threads and conversations. Those with most derived events come first."""
    namespaces: dict[str, Place] = {}
    conversations: dict[tuple[str, str | None], Place] = {}
    for effect in (each for each in effects if not each.is_placeholder):
        name, is_thread, entry = effect.namespace, is_thread_step(effect), entry_in(effect)
        if not is_thread:
            namespaces.setdefault(name, Place(name, None, effect.seq)).counts[effect.via] += 1
        if is_thread or (entry and entry.message is not None):
            place = Place(name, entry.conversation if entry else None, effect.seq, is_thread)
            conversations.setdefault((name, place.conversation), place).counts[effect.via] += 1
    return sorted(namespaces.values(), key=_worst_first), sorted(conversations.values(), key=_worst_first)


def _worst_first(place: Place) -> tuple[int, int, str]:
    return -place.counts["chosen"] - place.counts["derivation"], -place.counts["exposure"], place.namespace
