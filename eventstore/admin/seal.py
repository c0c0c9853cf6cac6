"""Sealing a store: giving every record a MAC under a first secret or a new one."""

from eventstore.admin.purge import rewrite_volume
from eventstore.errors import IntegrityError, ReadOnlyError
from eventstore.log.copy import make_resealer
from eventstore.log.log import Log
from eventstore.log.seals import Secret, is_sealed
from eventstore.log.tombstones import Attribution
from eventstore.util import advice
from eventstore.util.reporting import Progress
from eventstore.verify.runner import VerifyOptions, verify_log


def seal(log: Log, secret: Secret, attribution: Attribution, progress: Progress | None) -> None:
    """Verify the log, rewrite it with new seals, and append an event that says who asked. No hash changes."""
    log.require_writable()
    request = attribution.request("seal")
    if log.secret is None and log.view(fresh=True).rows.read(is_sealed):
        raise ReadOnlyError("The store is sealed already. To change its secret, give the present one and a new one.")
    if faults := verify_log(log, VerifyOptions(log.secret, log.witness), progress).faults:
        raise IntegrityError(
            f"The store was not sealed, since it does not verify. {faults[0].message}",
            faults[0].seq,
            advice=advice.REPAIR,
        )
    rewrite_volume(log, progress, make_resealer(secret, log.backend.log_id))
    log.secret = secret
    log.append([request])
