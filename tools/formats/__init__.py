"""The layouts of the files that are both imported and exported, and of what several tools store alike."""

JSON, TRMM, CONTINUITY, QGC, ARCHIVE = EXPORTED = ("json", "trmm", "continuity", "qgc1", "archive")
CHAT, CHATGPT, FACTS, MCP, MEM0 = _ONLY_IMPORTED = ("chat", "chatgpt", "facts", "mcp", "mem0")
IMPORTED = (*_ONLY_IMPORTED, *EXPORTED)
