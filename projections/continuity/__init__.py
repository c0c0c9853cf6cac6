"""Tracks an agent's memory over time: snapshots, comparisons between them, and handovers to a successor."""
