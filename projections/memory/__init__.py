"""An agent's memory: keyed entries and messages, with all their history, and the part of them that is at hand.

`entries` has the event types, `reading` and `writes` are the two ways to the log, and `view` and `memory` are their
public faces. `retention` folds the events into the two `windows`, on which `context` and `maintenance` work.
"""
