"""Lets an adapter see which entries the program reads from any memory, so that what is written next can cite them.

An observer is called in the reader's own thread and context, with the log and the entries, also if there are none.
"""

from collections.abc import Callable, Iterable

from eventstore.log.log import Log
from eventstore.projections.entries.schema import Entry

observers: list[Callable[[Log, Iterable[Entry]], None]] = []
