"""A session of the OpenAI Agents SDK, kept as the messages of one `Memory`."""

from eventstore.extras import needing

with needing("openai-agents", "AgentsSession"):
    from eventstore.tools.adapters.openai_agents.session import AgentsSession

__all__ = ["AgentsSession"]
