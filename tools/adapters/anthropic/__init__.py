"""Claude's memory tool, with its files stored as the entries of one `Memory`."""

from eventstore.util.extras import require_extra

with require_extra("anthropic", "The memory tool"):
    from eventstore.tools.adapters.anthropic.tool import AsyncMemoryTool, MemoryTool

__all__ = ["AsyncMemoryTool", "MemoryTool"]
