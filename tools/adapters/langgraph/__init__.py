"""A checkpointer and a long-term store for LangGraph, both backed by the log."""

from eventstore.util.extras import require_extra

with require_extra("langgraph", "The LangGraph adapter"):
    from eventstore.tools.adapters.langgraph.calls import CopyResult
    from eventstore.tools.adapters.langgraph.checkpoint_copy import acopy_checkpoints, copy_checkpoints
    from eventstore.tools.adapters.langgraph.item_copy import acopy_items, copy_items
    from eventstore.tools.adapters.langgraph.saver import LangGraphSaver
    from eventstore.tools.adapters.langgraph.store import LangGraphStore

__all__ = [
    "CopyResult",
    "LangGraphSaver",
    "LangGraphStore",
    "acopy_checkpoints",
    "acopy_items",
    "copy_checkpoints",
    "copy_items",
]
