"""`MemoryView`: reading the memory of one namespace, now or at a point."""

import heapq
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

import msgspec

from eventstore.errors import InvalidInputError
from eventstore.format.events import HasSeq
from eventstore.format.validate import check_name, check_text
from eventstore.log.log import Log
from eventstore.log.points import At, Point, check_seq, is_time
from eventstore.projections.context.build import DEFAULT_BUDGET_TOKENS, HITS_OFFERED, Context, Source, build_context
from eventstore.projections.context.shown import Shown, rebuild_shown
from eventstore.projections.entries import resolve
from eventstore.projections.entries.attributes import STRATA, Choices, check_choice
from eventstore.projections.entries.changes import differences
from eventstore.projections.entries.conversations import Conversation, conversation_totals
from eventstore.projections.entries.models import from_plain
from eventstore.projections.entries.reader import EntryReader, Probes, can_expire
from eventstore.projections.entries.schema import Change, Entry, entry_of, is_thread_message_key
from eventstore.projections.entries.settings import Settings
from eventstore.projections.entries.tokens import TokenCounter, check_counter
from eventstore.projections.memory.reads import observers
from eventstore.projections.search.types import Embedder, Hit
from eventstore.projections.windows import state as window_state
from eventstore.projections.windows.departures import Departure, departures
from eventstore.projections.windows.state import Score
from eventstore.util.reporting import Progress
from eventstore.util.times import When, format_us

if TYPE_CHECKING:
    from eventstore.projections.entries.transcript_types import Branch, ConversationInfo, Transcript


class MemoryView:
    """Read access to the memory of one namespace.

    A view from `at()` is pinned to its point, and gives the same answers years later.
    """

    __slots__ = ("_embedder", "_log", "_namespace", "_point", "_probes")

    def __init__(
        self, log: Log, namespace: str, point: Point | None, embedder: Embedder | None, probes: Probes | None = None
    ) -> None:
        self._log = log
        self._namespace = namespace
        self._point = point
        self._embedder = embedder
        self._probes = probes

    @property
    def namespace(self) -> str:
        return self._namespace

    @property
    def point(self) -> Point:
        """The view's point in history. For a `Memory`, that is now."""
        return self._point or self._log.view().point()

    def get(
        self, key: str, *, valid_at: When | None = None, include_expired: bool = False, type: Any = None
    ) -> Entry | None:
        """Return the key's entry, or None if it has none that is valid at `valid_at`: by default, the view's time.

        With `type`, the entry's value is converted to that dataclass, Struct, pydantic model or typing form.
        """
        check_name(key, "key")
        entry = None
        if valid_at is None:  # Most entries read the same at any time, and so need no point pinned.
            event = self._log.read_key(self._namespace, key, resolve.current, self._point)
            if event is not None:
                entry = entry_of(event)
            elif not is_thread_message_key(key):
                if observers:
                    self._report([])
                return None
        if entry is None or entry.probe or can_expire(entry):
            entry = reader_of(self).get(key, valid_at, include_expired=include_expired)
        for observer in observers:  # Calling `_report` would slow every get.
            observer(self._log, (entry,) if entry else ())
        if type is None or entry is None or (entry.probe and not entry.probed):
            return entry
        return msgspec.structs.replace(entry, value=from_plain(entry.value, type, key))

    def entries(
        self,
        *,
        where: Mapping[str, Any] | None = None,
        kind: Choices | None = None,
        after: str | None = None,
        limit: int | None = None,
        valid_at: When | None = None,
        include_expired: bool = False,
    ) -> list[Entry]:
        """Return the live entries, sorted by key. Messages are among them, and their keys sort in log order.

        `where` filters by metadata, and `kind` takes a name or several. Both apply before `limit`. For the next page,
        pass the last key of this one as `after`. A LangGraph thread's messages are not listed.
        """
        reader = reader_of(self)
        if where is None and kind is None and after is None and limit is None:  # One pass over the index is faster.
            entries = sorted(reader.entries(valid_at, include_expired=include_expired), key=lambda entry: entry.key)
        else:
            from eventstore.projections.entries.listing import sorted_entries

            start = "" if after is None else check_text(after, "key to start after")
            found = sorted_entries(reader, where, kind, start, valid_at, include_expired)
            entries = list(islice(found, check_limit(limit)))
        return self._report(reader.probed(entries) if valid_at is None else entries)

    def messages(self, conversation: str | None = None, *, limit: int | None = None) -> list[Entry]:
        """Return the messages in log order: all or those of one conversation, and with `limit`, the last ones.

        For a LangGraph thread, they are those of the graph's state on its current branch, in their order there. Its
        other lists of messages, such as an interrupted subgraph's, are given only by their conversation's name.
        """
        if conversation is not None:
            check_name(conversation, "conversation")
        reader, limit = reader_of(self), check_limit(limit)
        newest: Iterable[Entry] = reader.newest_messages(conversation)
        if thread := reader.thread():
            newest = _newest_first(newest, thread.newest_first(conversation))
        return self._report(list(islice(newest, limit))[::-1])

    def conversations(self, *, count_tokens: TokenCounter | None = None) -> list[Conversation]:
        """Count each conversation's messages, turns and tokens. It reads all the messages."""
        reader = reader_of(self)
        newest: Iterable[Entry] = reader.newest_messages(None)
        if thread := reader.thread():
            newest = _newest_first(newest, reversed(list(thread.entries())))
        return conversation_totals(newest, check_counter(count_tokens))

    def list_conversations(
        self,
        *,
        below: bool = False,
        after: str | None = None,
        limit: int | None = None,
        where: Mapping[str, Any] | None = None,
        valid_at: When | None = None,
        written_after: int = 0,
    ) -> "list[ConversationInfo]":
        """List the conversations, sessions and threads, by namespace and then in the order in which they began.

        `below` takes in the namespaces under this one. For the next page, pass the last `cursor` of this one as
        `after`. The filters are those of `transcript`: only messages that pass them are counted.
        """
        from eventstore.projections.entries.conversation_list import list_conversations
        from eventstore.projections.entries.transcript_types import check_filter

        reader = reader_of(self)
        chosen = check_filter(reader.point, where, valid_at, written_after)
        found = list(islice(list_conversations(reader, chosen, bool(below), after), check_limit(limit)))
        self._report([each.opening.entry for each in found if each.opening])
        return found

    def transcript(
        self,
        conversation: str | None = None,
        *,
        branch: str | None = None,
        after: str | None = None,
        before: str | None = None,
        around: str | int | None = None,
        last: bool = False,
        limit: int | None = 50,
        where: Mapping[str, Any] | None = None,
        valid_at: When | None = None,
        written_after: int = 0,
    ) -> "Transcript":
        """Return a page of one conversation, oldest first, with its removed messages marked in their places.

        None is the conversation without a name, such as a session or a thread's main list. The page is the first one,
        the `last` one, or the one `after` or `before` a message's key. `around` takes a message's key or an event's
        seq, and finds the conversation and the branch too. `where` filters by metadata, `valid_at` by the time of
        sending, and `written_after` by seq.
        """
        from eventstore.projections.entries.transcript import check_position, read_transcript
        from eventstore.projections.entries.transcript_types import check_filter

        reader = reader_of(self)
        name = None if conversation is None else check_name(conversation, "conversation")
        branch = None if branch is None else check_name(branch, "branch")
        position = check_position(after, before, around, bool(last), check_limit(limit))
        found = read_transcript(
            reader, name, branch, position, check_filter(reader.point, where, valid_at, written_after)
        )
        self._report([message.entry for message in found.messages])
        return found

    def branches(self, *, limit: int | None = None, valid_at: When | None = None) -> "list[Branch]":
        """Return the branches of a LangGraph thread: the current one, and then the others, the latest first."""
        from eventstore.projections.entries.thread_transcript import open_thread
        from eventstore.projections.entries.transcript_types import check_filter

        reader, limit = reader_of(self), check_limit(limit)
        thread = open_thread(reader, check_filter(reader.point, None, valid_at, 0))
        found = list(islice(thread.branches(), limit)) if thread else []
        self._report([each.first.entry for each in found if each.first])
        return found

    def tail(self, stratum: str, *, limit: int | None = None) -> list[Entry]:
        """Return a stratum's live entries in the order of their writing, and with `limit`, the last ones."""
        reader = reader_of(self)
        newest_first = reversed(reader.tail(check_choice(stratum, STRATA, "stratum")))
        return self._report(reader.probed(islice(newest_first, check_limit(limit)))[::-1])

    def short_term(self) -> list[Entry]:
        """Return what the short-term window holds, oldest first."""
        reader = reader_of(self)
        return self._report(window_state.entries_in(reader, window_state.window_state_of(reader).short.items.values()))

    def long_term(self) -> list[Entry]:
        """Return what the long-term window holds, oldest first."""
        reader = reader_of(self)
        return self._report(window_state.entries_in(reader, window_state.window_state_of(reader).long.items.values()))

    def scores(self) -> dict[str, Score]:
        """Return, by key, the retention score of each entry in the two windows."""
        return window_state.scores(reader_of(self))

    def departures(self, key: str | None = None) -> list[Departure]:
        """Return when and why a key's entries, or all, left a window or the memory. It replays from the first on."""
        return departures(reader_of(self), None if key is None else check_name(key, "key"))

    def search(
        self,
        query: str,
        limit: int | None = 10,
        *,
        where: Mapping[str, Any] | None = None,
        kind: Choices | None = None,
        stratum: Choices | None = None,
        grade: Choices | None = None,
        conversation: Choices | None = None,
        since: When | None = None,
        until: When | None = None,
        valid_since: When | None = None,
        valid_at: When | None = None,
        below: bool = False,
        all_words: bool = False,
        progress: Progress | None = None,
    ) -> list[Hit]:
        """Return the live entries that best match a text, best first: by its words and, with an embedder, its meaning.

        Any one word is enough, unless `all_words` is set. A query may have "quoted phrases" and prefixes, as in paint*.

        `where` filters by metadata, and the next four filters take a name or several. `since` and `until` bound the
        time of writing, and `valid_since` and `valid_at` valid time. All apply before `limit`. `below` takes in the
        namespaces under this one.
        """
        from eventstore.projections.search.filters import check_filters
        from eventstore.projections.search.query import Searcher  # Only a search should pay for loading these.

        reader = reader_of(self)
        chosen = kind, stratum, grade, conversation, since, until, valid_since, valid_at
        filters = check_filters(reader.point.time_us, *chosen)
        searcher = Searcher(reader, self._embedder, filters, bool(below), progress, all_words=bool(all_words))
        hits = searcher.search(check_text(query, "query"), check_limit(limit), where)
        if self._probes and valid_at is None:
            hits[:] = [_probed(reader, hit) for hit in hits]
        self._report([hit.entry for hit in hits])
        return hits

    def similar(self, key: str, limit: int | None = 10) -> list[Hit]:
        """Return the entries whose values are most like the key's, as candidates for a merge. Scores run up to 1."""
        from eventstore.projections.search.query import Searcher

        hits = Searcher(reader_of(self), self._embedder).similar(check_name(key, "key"), check_limit(limit))
        self._report([hit.entry for hit in hits])
        return hits

    def context(
        self,
        budget_tokens: int = DEFAULT_BUDGET_TOKENS,
        *,
        query: str | None = None,
        conversation: str | None = None,
        count_tokens: TokenCounter | None = None,
        include: "Sequence[MemoryView]" = (),
    ) -> Context:
        """Return what an agent should be shown, within a budget, and with the best hits for a `query`.

        With `conversation`, only its messages are recent. The memories in `include`, such as a team's, add their
        entries and hits to the same budget, and each piece then names its namespace.
        """
        own = reader_of(self)
        memories = [(self, own), *_included(own, include, is_past=self._point is not None)]
        sources = [_source(view, reader, query) for view, reader in memories]
        context = build_context(sources, budget_tokens, conversation, count_tokens)
        self._report([piece.entry for piece in context.pieces])
        return context

    def shown(self, receipt: int | HasSeq) -> Shown:
        """Return what a receipt says that a model was shown: for a context, its exact text, whatever happened since.

        Pieces that were erased appear as erased.
        """
        reader = reader_of(self)
        return rebuild_shown(reader.log, reader.log.event(check_seq(receipt, reader.point.seq)))

    def settings(self) -> Settings:
        return reader_of(self).settings()

    def history(self, key: str | None = None, *, limit: int | None = None) -> list[Entry]:
        """Return every write to a key, or to the whole namespace, oldest first, and with `limit`, the last ones.

        Deletions have `deleted` set. For a LangGraph thread, it lists each message that joined or left the current
        branch, or was edited.
        """
        log = self._log.view()
        until = Point(log.seq(self._point), 0)  # This reads no event, and so works next to a damaged one.
        reader, key = EntryReader(log, self._namespace, until), None if key is None else check_name(key, "key")
        newest, limit = reader.history(key, reverse=True), check_limit(limit)
        if key is None and (thread := reader.thread()):
            newest = _newest_first(newest, reversed(thread.history()))
        return self._report(list(islice(newest, limit))[::-1])

    def diff(self, start: At, end: At | None = None, *, keys: Iterable[str] | None = None) -> list[Change]:
        """Return, by key, how the memory at `end` (by default, this view) differs from that at `start`.

        A key that ends with the value and metadata that it began with is not listed. With `keys`, only those are read.
        """
        if keys is not None and (isinstance(keys, str) or not isinstance(keys, Iterable)):
            raise InvalidInputError(f"keys must be a list of keys, not {keys!r:.40}.")
        chosen = None if keys is None else {check_name(key, "key") for key in keys}
        return differences(reader_of(self.at(start)), reader_of(self.at(end)), chosen)

    def at(self, point: At | None) -> "MemoryView":
        """Return the memory as it was at a seq, a time or a tag. It has every read method, and no write method.

        None pins this view's own point.
        """
        is_own_day = self._point and str(point) == self._point.time.date().isoformat()  # A view's today.
        pinned = self.point if point is None or is_own_day else self._log.view().point(point)
        if self._point and is_time(point):  # A write that was in progress at the view's time is not part of it.
            pinned = Point(min(pinned.seq, self._point.seq), pinned.time_us)
        if self._point and (pinned.seq > self._point.seq or pinned.time_us > self._point.time_us):
            raise InvalidInputError(
                f"That point is later than this view, which ends at seq {self._point.seq}, "
                f"{format_us(self._point.time_us)}."
            )
        return MemoryView(self._log, self._namespace, pinned, self._embedder)

    def __repr__(self) -> str:
        return f"<memory of {self._namespace!r}{f' at {self._point.seq}' if self._point else ''}>"

    def _report(self, entries: list[Entry]) -> list[Entry]:
        """Tell the observers of reads that these entries go to the caller, and return them."""
        for observer in observers:
            observer(self._log, entries)
        return entries


class _InnerView(MemoryView):
    """A view whose answers do not go to the caller as they are, such as the hits that a context chooses from."""

    def _report(self, entries: list[Entry]) -> list[Entry]:
        return entries


def check_view(view: object) -> MemoryView:
    if not isinstance(view, MemoryView):
        raise InvalidInputError(f"Expected a Memory, or a view from its at(), not {type(view).__name__}.")
    return view


def reader_of(view: MemoryView) -> EntryReader:
    """Return a reader that is pinned to the view's point, or to now, for the length of one call."""
    log = view._log.view()  # Even the past may have been erased by another host.
    return EntryReader(log, view._namespace, view._point or log.point(), view._probes)


def _included(
    own: EntryReader, include: Sequence[MemoryView], *, is_past: bool
) -> list[tuple[MemoryView, EntryReader]]:
    """Return the other memories of a context, each once, with readers that go no further than the context's point."""
    if not isinstance(include, list | tuple):
        raise InvalidInputError(f"include takes a list of memories, not {type(include).__name__}.")
    found: dict[str, tuple[MemoryView, EntryReader]] = {}
    for view in map(check_view, include):
        if view._log.log_id != own.log.log_id:
            raise InvalidInputError(f"The included memory {view.namespace!r} is in another store.")
        point = min(own.point, view._point or own.point, key=lambda each: (each.seq, each.time_us))
        if view.namespace != own.namespace:
            probes = None if is_past else view._probes
            found.setdefault(view.namespace, (view, EntryReader(own.log, view.namespace, point, probes)))
    return list(found.values())


def _source(view: MemoryView, reader: EntryReader, query: str | None) -> Source:
    state = window_state.window_state_of(reader)
    if query is None:
        return Source(reader, state)
    from eventstore.projections.search.matches import matcher_for
    from eventstore.projections.search.parsing import message_as_query

    query = message_as_query(check_text(query, "query"))
    hits = _InnerView(reader.log.handle, reader.namespace, reader.point, view._embedder).search(query, HITS_OFFERED)
    found = [hit.entry for hit in hits if not is_thread_message_key(hit.entry.key)]  # A piece needs a seq of its own.
    return Source(reader, state, found, matcher_for(query, state.meta.settings.language))


def _newest_first(own: Iterable[Entry], of_thread: Iterable[Entry]) -> Iterator[Entry]:
    """Merge a namespace's own entries with those of its LangGraph thread. Each keep their order."""
    return heapq.merge(own, of_thread, key=lambda entry: entry.seq, reverse=True)


def _probed(reader: EntryReader, hit: Hit) -> Hit:
    """Return a hit with its probe called, unless it is from another namespace, whose probes these are not."""
    is_own = hit.entry.namespace == reader.namespace
    return msgspec.structs.replace(hit, entry=reader.probed([hit.entry])[0]) if is_own else hit


def check_limit(limit: int | None, what: str = "limit") -> int | None:
    """Return a limit, or None for no limit. It raises for anything but a whole number from 0."""
    if limit is not None and (type(limit) is not int or limit < 0):
        raise InvalidInputError(f"{what} must be 0 or more, not {limit!r}.")
    return limit and min(limit, sys.maxsize)
