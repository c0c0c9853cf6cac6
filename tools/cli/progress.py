"""Work that takes long, or goes on until it is stopped."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress

import click

from eventstore.progress import Progress


@contextmanager
def progress_bar(label: str) -> Iterator[Progress]:
    """Show a bar on a terminal, but only for work that takes more than one step."""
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
    """For a command that follows, Ctrl-C is the proper end, and no failure."""
    return suppress(KeyboardInterrupt) if follows else nullcontext()
