"""The web viewer that `eventstore view` serves, and the single-file HTML audit report."""

from eventstore.util.extras import require_extra

with require_extra("viewer", "The viewer"):
    from eventstore.tools.viewer.report.write import write_report

__all__ = ["write_report"]
