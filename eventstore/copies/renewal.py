"""Purging and sealing: the log is written into a fresh volume while others go on using it."""

from eventstore import bookkeeping
from eventstore.backends.base import Table
from eventstore.bookkeeping import Asker
from eventstore.checks.inspection import Against, inspect_log
from eventstore.copies.copying import Amend, catch_up, resealing
from eventstore.copies.filling import fill_table
from eventstore.errors import IntegrityError, ReadOnlyError
from eventstore.log import Log
from eventstore.progress import Progress
from eventstore.seals import Secret, is_sealed

_FEW_EVENTS = 2000  # Copying so many takes some hundredths of a second, for which writers can wait.
_MOST_ROUNDS = 20


def purge(log: Log, progress: Progress | None) -> bool:
    """Rid the store's files of erased bytes, and say whether they had any. An erasure meanwhile takes another round."""
    log.require_writable()
    log.refresh(at_once=True)
    was_needed = log.backend.drop_leftovers(log.deadline())
    while log.read(bookkeeping.holds_erased_bytes):
        renew(log, progress)
        was_needed = True
    return (log.shared is not None and log.shared.purge_database()) or was_needed


def seal(log: Log, secret: Secret, asker: Asker, progress: Progress | None) -> None:
    log.require_writable()
    request = asker.request("seal")
    if log.refresh(at_once=True).secret is None and log.read(is_sealed):
        raise ReadOnlyError("The store is sealed already. To change its secret, give the present one and a new one.")
    if faults := inspect_log(log, Against(log.secret, log.witness), progress).faults:
        raise IntegrityError(f"The store was not sealed, since it does not verify. {faults[0].message}", faults[0].seq)
    renew(log, progress, resealing(secret, log.backend.log_id))
    log.secret = secret
    log.append([request])


def renew(log: Log, progress: Progress | None, amend: Amend | None = None) -> None:
    def fill(fresh: Table, is_last: bool) -> None:
        for _ in range(1 if is_last else _MOST_ROUNDS):
            if catch_up(log, fresh, fill_table, None if is_last else progress, amend) <= _FEW_EVENTS:
                break

    if amend and log.shared:
        log.shared.renew_everywhere(fill)
    else:
        log.backend.renew(fill, log.deadline)
