"""What to do about damage, in the words that every error, command and page uses.

A backup always comes first. Accepting a loss is named last, and with its cost.
"""

REPAIR_COMMAND = "`eventstore repair STORE --from BACKUP`"

REPAIR = f"Repair the store with {REPAIR_COMMAND}. Leave out `--from` only if there is no backup."

LAST_RESORT = (
    "The last resort, if no backup has the events, is to add `--accept-loss`. Reads then leave them out, so an older "
    "or deleted value may come back, and the store stays degraded."
)

RESTORE_LOST = (
    f"A backup from before the damage can still restore lost events: run {REPAIR_COMMAND}. Do that before you erase "
    "anything, since an erasure makes the loss final."
)

REPAIR_SHARED = (
    f"Run {REPAIR_COMMAND} on the host that saw the most. Without a backup, leave out `--from`, and it uses that "
    "host's replica. The last resort, if no host and no backup has the events, is to promote the newest backup, which "
    "loses what was written since its last run."
)


def on_missing_events(*, has_backup: bool, promoting: bool = False) -> str:
    """Return what to do when a repair or a promotion finds no good copy of some events."""
    if promoting:
        first = (
            f"If anything is left of the store's folder, run {REPAIR_COMMAND} instead, which keeps its later events. "
            "Otherwise promote a newer backup."
        )
    elif has_backup:
        first = f"Try any other backup with {REPAIR_COMMAND}, and keep `--from` in whatever you run next."
    else:
        first = f"No backup was given, and one may have them: run {REPAIR_COMMAND}."
    return f"{first} {LAST_RESORT}"
