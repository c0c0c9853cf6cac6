"""Ordered key-value tables with transactions, on which the log is built."""
