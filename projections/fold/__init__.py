"""Folding events into state, and caching that state."""
