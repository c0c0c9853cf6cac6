"""Verifying a log. `inspection` starts it, `screening` clears the ordinary events, and `verification` does the rest."""
