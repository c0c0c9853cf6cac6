"""Checking the data file's meta pages before LMDB opens it.

LMDB has no checksums. One wrong bit in these few fields makes it sort rows another way, abort on the next write,
or ask for a map of petabytes. Our files always hold the same values there, so a wrong one is easy to detect.
"""

import os
import struct

from eventstore.errors import IntegrityError
from eventstore.util import advice

# After the page's header: magic, version, page size, the free list's flags, our table's flags, last page, commit.
_META = struct.Struct("@P8xII P N IH2x5N 4xH2x5N NN")
_MAGIC, _VERSION, _INTEGER_KEYS = 0xBEEFC0DE, 1, 0x08
_PAGE_SIZES = {1 << bits for bits in range(12, 17)}
_MAX_UNWRITTEN_BYTES = 1 << 30  # A healthy file may end before its last page, but not by much.


def checked_size(data_path: str) -> int:
    """Return the data file's size, or raise IntegrityError. LMDB would take a missing or empty one for a new store."""
    try:
        with open(data_path, "rb", buffering=0) as file:
            problem = _find_problem(file.fileno())
            size = os.fstat(file.fileno()).st_size
    except FileNotFoundError:
        problem = "is missing"
    if problem:
        raise IntegrityError(f"The data file {data_path} {problem}.", advice=advice.REPAIR)
    return size


def _find_problem(descriptor: int) -> str | None:
    metas = []
    offset = 0
    for _ in range(2):
        page = os.pread(descriptor, _META.size, offset)
        if len(page) < _META.size:
            return "is cut short" if page or offset else "is empty"
        _, magic, version, _, _, page_size, free_flags, *fields, last_page, commit = _META.unpack(page)
        if (magic, version) != (_MAGIC, _VERSION) or page_size not in _PAGE_SIZES or offset not in (0, page_size):
            return "has a damaged meta page"
        metas.append((commit, free_flags, fields[5], last_page))
        offset = page_size
    _, free_flags, table_flags, last_page = max(metas)
    if (free_flags, table_flags) != (_INTEGER_KEYS, 0):
        return "has a damaged meta page"
    if last_page * page_size > os.fstat(descriptor).st_size + _MAX_UNWRITTEN_BYTES:
        return "is cut short, or has a damaged meta page"
    return None
