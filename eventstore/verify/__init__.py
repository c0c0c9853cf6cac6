"""Checking a stored log against its hashes, seals and indexes."""
