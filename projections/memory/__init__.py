"""An agent's memory: keyed entries and messages, with all their history.

`entries` has the event types, `resolution` finds the version that counts, `view` reads, `writes` drafts the
events, and `memory` puts it together.
"""
