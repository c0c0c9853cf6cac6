"""Projections: state that is computed from the log's events, such as memory, search and health."""
