"""Copying the items of any of the Agents SDK's sessions to any other, through their public methods."""

import json

from agents.memory import Session

from eventstore.errors import ConflictError

_ALL = 2**31 - 1  # None would mean the limit in a session's settings, which a wrapper may not show.


async def copy_session(source: Session, target: Session) -> int:
    """Add to any session of the Agents SDK the items of any other that it lacks, and return how many those were.

    One of the two must begin with all of the other's items. Otherwise this raises ConflictError, and adds nothing. A
    session does not tell its items' times, so the copies have the time of copying.
    """
    items, there = await source.get_items(_ALL), await target.get_items(_ALL)
    for number, (one, other) in enumerate(zip(items, there, strict=False), 1):
        if one != other and _as_json(one) != _as_json(other):  # A session may have turned a tuple into a list.
            raise ConflictError(
                f"Item {number} of the target session {target.session_id!r} differs from the source's, so nothing was "
                "copied. Clear the target, or choose another."
            )
    if missing := items[len(there) :]:
        await target.add_items(missing)
    return len(missing)


def _as_json(item: object) -> str:
    return json.dumps(item, sort_keys=True, default=str)
