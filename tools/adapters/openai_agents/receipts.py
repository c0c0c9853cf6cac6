"""The receipt of the history that a run read, which the model's items cite.

A list of the whole history in each run would grow quadratically. So a receipt lists as shown only the items that the
prompt has gained, and cites the earlier receipt that covers the rest. That link adds no depth: an answer is one
prompt away from every item that it saw, however old. `total` and `checksum` describe the seqs of the whole prompt, by
which a later run knows that its own begins with them.
"""

import struct
from bisect import bisect_left
from collections.abc import Sequence

import msgspec
from blake3 import blake3

from eventstore.log.lineage import RECEIPT, SHOWN
from eventstore.log.txn import ReadTxn
from eventstore.log.view import LogView
from eventstore.projections.entries import system_events
from eventstore.projections.entries.writer import EntryWriter, PendingWrite

_OF = "history"
_MAX_RECEIPTS_SEARCHED = 64


def history_receipt(log: LogView, writer: EntryWriter, history: Sequence[int]) -> PendingWrite:
    """Return the receipt for a prompt with these items, which are in log order. It goes just before the run's input."""
    earlier, covered = log.read(_earlier_receipt, writer.namespace, history)
    data = {"of": _OF, SHOWN: len(history) - covered, "total": len(history), "checksum": _checksum(history)}
    return msgspec.structs.replace(writer, causes=(*history[covered:], *earlier)).system_event(RECEIPT, data)


def _earlier_receipt(txn: ReadTxn, namespace: str, history: Sequence[int]) -> tuple[list[int], int]:
    """Return the receipt that covers the start of a history, if there is one, and how many items it covers.

    Its run's input must be in the history too, which that of a concurrent run or a popped one is not.
    """
    until = history[-1] - 1
    for _ in range(_MAX_RECEIPTS_SEARCHED):
        if (receipt := system_events.last(txn, namespace, RECEIPT, until)) is None:
            break
        if receipt.data["of"] == _OF and history[bisect_left(history, receipt.seq + 1)] == receipt.seq + 1:
            total = receipt.data.get("total")
            if type(total) is int and receipt.data.get("checksum") == _checksum(history[:total]):
                return [receipt.seq], len(history[:total])
            break
        until = receipt.seq - 1
    return [], 0


def _checksum(seqs: Sequence[int]) -> str:
    return blake3(b"H" + struct.pack(f">{len(seqs)}Q", *seqs)).hexdigest(8)
