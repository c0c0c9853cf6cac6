"""Memory's entries: their event types, and reading and writing the versions of a key."""
