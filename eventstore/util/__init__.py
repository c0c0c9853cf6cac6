"""Helpers that do not depend on events or the log: files, times, URLs, forks and child processes."""
