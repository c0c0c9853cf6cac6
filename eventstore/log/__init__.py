"""The hash-chained log: appending to it, indexing it and reading it."""
