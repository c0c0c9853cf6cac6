"""Bringing files into a memory, or an archive back as a store."""

from eventstore.tools.formats.qgc_checks import QgcReport
from eventstore.tools.importers.from_qgc import check_qgc
from eventstore.tools.importers.importing import ImportResult, import_archive, import_file

__all__ = ["ImportResult", "QgcReport", "check_qgc", "import_archive", "import_file"]
