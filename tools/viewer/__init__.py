"""A store in the browser: the pages that `eventstore view` serves, and the report that is one file."""

from eventstore.extras import needing

with needing("viewer", "The viewer"):
    from eventstore.tools.viewer.report import write_report

__all__ = ["write_report"]
