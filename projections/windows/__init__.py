"""Short-term and long-term memory: two bounded caches of entries, called windows, with score-based eviction.

An evicted entry stays in the log, and can still be read and searched.
"""
