"""Building a prompt from a memory, within a budget of tokens."""
