"""Writing a memory to a file, for people or for other systems."""

from eventstore.tools.exporters.exporting import ExportResult, export_file

__all__ = ["ExportResult", "export_file"]
