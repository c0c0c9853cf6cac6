"""The layouts of the files that are both imported and exported."""

CHAT, TRMM, CONTINUITY, JSON = "chat", "trmm", "continuity", "json"
IMPORTED = (CHAT, JSON, TRMM, CONTINUITY)
EXPORTED = (JSON, TRMM, CONTINUITY)
