"""The layouts of the files that are both imported and exported."""

CHAT, JSON, TRMM, CONTINUITY, QGC, ARCHIVE = IMPORTED = ("chat", "json", "trmm", "continuity", "qgc1", "archive")
EXPORTED = IMPORTED[1:]
