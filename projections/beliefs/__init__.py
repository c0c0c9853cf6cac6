"""Beliefs: revising what a memory holds true, and learning facts from its chat."""
