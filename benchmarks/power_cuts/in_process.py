"""Verifying a store without the new interpreter that verification usually gets, which costs ten times as much."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any
from unittest.mock import patch

from eventstore import EventStoreError, StorageError
from eventstore.storage.lmdb.backend import LmdbBackend


@contextmanager
def verifying_in_process() -> Iterator[None]:
    """Within this context, a health check runs the same code in this process, which must not have the store open."""
    with patch("eventstore.verify.runner.run_isolated", _run_here):
        yield


def _run_here(job: Callable[..., None], *arguments: Any, meanwhile: Any = None, **_: Any) -> list[Any]:
    if meanwhile:
        meanwhile()
    results: list[Any] = []
    with ExitStack() as stack:

        def open_backend(folder: str, suspect: bool) -> LmdbBackend:
            return stack.enter_context(closing(LmdbBackend(folder, suspect=suspect)))

        replacements = {"send_result": results.append, "send_progress": None, "LmdbBackend": open_backend}
        stack.enter_context(patch.multiple("eventstore.verify.worker", **replacements))
        try:
            job(*arguments)
        except (EventStoreError, OSError) as error:  # as `run_isolated` does
            raise StorageError(str(error)) from error
    return results
