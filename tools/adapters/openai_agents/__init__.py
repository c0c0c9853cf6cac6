"""A session for the OpenAI Agents SDK, stored as the messages of one `Memory`, and a memory for its tools."""

from eventstore.util.extras import require_extra

with require_extra("openai-agents", "AgentsSession"):
    from eventstore.tools.adapters.openai_agents.memory import AgentsMemory
    from eventstore.tools.adapters.openai_agents.session import AgentsSession
    from eventstore.tools.adapters.openai_agents.session_copy import copy_session

__all__ = ["AgentsMemory", "AgentsSession", "copy_session"]
