"""Output formatting that all the tools share: JSON, CSV and counts in words."""
