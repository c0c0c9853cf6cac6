"""Finding and formatting entries and their changes, for the pages and the report."""
