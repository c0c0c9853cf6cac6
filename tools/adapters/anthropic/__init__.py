"""Claude's memory tool, with its files kept as the entries of one `Memory`."""

from eventstore.extras import needing

with needing("anthropic", "The memory tool"):
    from eventstore.tools.adapters.anthropic.tools import AsyncMemoryTool, MemoryTool

__all__ = ["AsyncMemoryTool", "MemoryTool"]
