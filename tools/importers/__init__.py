"""Bringing files into a memory."""

from eventstore.tools.importers.importing import ImportResult, import_file

__all__ = ["ImportResult", "import_file"]
