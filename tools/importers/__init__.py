"""Bringing other systems' files into a memory."""

from eventstore.tools.importers.chat import ImportResult, import_chat

__all__ = ["ImportResult", "import_chat"]
