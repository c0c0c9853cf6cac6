"""`AgentsMemory`: a `Memory` whose writes take part in the lineage of the run that makes them."""

import msgspec

from eventstore.log.lineage import READ
from eventstore.projections.entries.writer import EntryWriter
from eventstore.projections.memory.memory import Memory
from eventstore.tools.adapters.openai_agents.runs import current_run_id, seen_by_tool, watch_reads


class AgentsMemory(Memory):
    """A `Memory` for tools and hooks. In a run, its writes get the run's id, and cite what the run has seen.

    That is the history, the turn so far, and what the tool has read from any memory of the store. One object serves any
    number of runs. Outside a run it is a plain `Memory`.
    """

    __slots__ = ("_plain_writer",)

    @property
    def _writer(self) -> EntryWriter:
        writer = self._plain_writer.exposed_to(seen_by_tool(self._log.log_id), READ)
        return msgspec.structs.replace(writer, run=writer.run or current_run_id())

    @_writer.setter
    def _writer(self, writer: EntryWriter) -> None:
        self._plain_writer = writer
        watch_reads()
