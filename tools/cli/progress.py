"""Progress bars and Ctrl-C handling for long-running commands."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress

import click

from eventstore.util.reporting import Progress


@contextmanager
def progress_bar(label: str) -> Iterator[Progress]:
    """Yield a progress callback. It draws a bar if stderr is a terminal and the work takes more than one step."""
    with ExitStack() as stack:
        bar = None

        def advance(done: int, total: int) -> None:
            nonlocal bar
            if bar is None and done < total and sys.stderr.isatty():
                bar = stack.enter_context(click.progressbar(length=total, label=label, file=sys.stderr))
            if bar is not None:
                bar.update(done - bar.pos)

        yield advance


def until_ctrl_c(follows: bool = True) -> AbstractContextManager[None]:
    """Return a context in which Ctrl-C ends a command normally, if `follows` is true."""
    return suppress(KeyboardInterrupt) if follows else nullcontext()
