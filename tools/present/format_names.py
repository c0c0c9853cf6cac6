"""The names of the import and export formats, as the commands and the library accept them."""

JSON, TRMM, CONTINUITY, QGC, ARCHIVE = _BOTH_WAYS = ("json", "trmm", "continuity", "qgc1", "archive")
CHAT, CHATGPT, CLAUDE, CLAUDE_CODE = CHATS = ("chat", "chatgpt", "claude", "claude-code")
FACTS, MCP, MEM0, SQLITE = _MEMORIES = ("facts", "mcp", "mem0", "sqlite")
MARKDOWN, CSV = _ONLY_EXPORTED = ("markdown", "csv")
IMPORTED = (*CHATS, *_MEMORIES, *_BOTH_WAYS)
EXPORTED = (*_BOTH_WAYS, *_ONLY_EXPORTED)
BINARY = (TRMM, CONTINUITY, QGC)
