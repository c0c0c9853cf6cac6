"""Keeps the vectors of a thread's messages when retention erases the steps that first wrote them.

A vector's row is named by the events that its text came from, and is erased with any of them. A message that stays is
from then on read from a later checkpoint. So its vector is saved under that name too, just before the erasure.
"""

from collections import defaultdict
from collections.abc import Collection, Container, Iterator

import msgspec
from blake3 import blake3

from eventstore.format.cache_rows import RowName
from eventstore.log.view import LogView, scopes_of
from eventstore.projections.entries.thread_messages import is_step, read_entry
from eventstore.projections.fold.cache import ScopeBlobs
from eventstore.projections.search.thread_documents import ThreadIndexer, label_of
from eventstore.projections.search.vector_cache import Segments, saved_groups
from eventstore.projections.threads.payloads import Payloads

_Content = tuple[str, bytes]  # a namespace, and the hash of a message


def keep_vectors(log: LogView, threads: Collection[str], erased: Container[int]) -> None:
    """Copy the saved vectors of these threads' messages to the names that they have without the `erased` events."""
    if not threads or not (groups := saved_groups(log)):
        return
    scopes = [ScopeBlobs(log, scope) for scope in {scope for thread in threads for scope in scopes_of(thread)}]
    contents: dict[RowName, _Content] = {}
    new_names: dict[_Content, list[RowName]] = defaultdict(list)
    for thread in threads:
        contents.update(_messages(log, thread, ()))
        for name, content in _messages(log, thread, erased):
            if name not in contents:
                new_names[content].append(name)
    for segments in (Segments(log, scope.blobs, group) for scope in scopes for group in groups):
        rows = (row for seq in segments.seqs() for row in segments.load(seq))
        vectors = {contents[name]: vector for name, vector in rows if contents.get(name) in new_names}
        by_thread: dict[str, list[tuple[RowName, bytes]]] = defaultdict(list)
        for content, vector in vectors.items():
            by_thread[content[0]] += ((name, vector) for name in new_names[content])
        for copies in by_thread.values():
            segments.save(copies)


def _messages(log: LogView, namespace: str, erased: Container[int]) -> Iterator[tuple[RowName, _Content]]:
    """Yield the row name and the content of each document that an index has for a thread, without some events."""
    indexer = ThreadIndexer()
    for event in log.events_in(namespace, 0, log.seq(), below=False):
        if event.seq in erased or not is_step(event):
            continue
        first = len(indexer.messages)
        indexer.apply(log, event, first)
        for message in map(indexer.messages.__getitem__, range(first, len(indexer.messages))):
            view = log.recording()
            if entry := read_entry(Payloads(view, namespace), message, None):
                name = RowName(event.seq, label_of(message), tuple(sorted(view.seqs - {event.seq})))
                yield name, (namespace, blake3(msgspec.msgpack.encode(entry.message)).digest())
