"""The Markdown and CSV exports, which are for people to read."""
