"""Auditing a memory: tracing causes and effects, reverting writes, retention, and the traces of queries."""
