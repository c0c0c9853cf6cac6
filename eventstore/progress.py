"""How long work tells its caller how far it has come."""

from collections.abc import Callable

Progress = Callable[[int, int], None]  # how much is done, and of what total
