"""LangGraph's checkpoints and its long-term store, in one log."""

from eventstore.extras import needing

with needing("langgraph", "The LangGraph adapter"):
    from eventstore.tools.adapters.langgraph.saver import LangGraphSaver
    from eventstore.tools.adapters.langgraph.store import LangGraphStore

__all__ = ["LangGraphSaver", "LangGraphStore"]
