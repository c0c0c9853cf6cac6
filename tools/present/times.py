"""Times as the viewer and the report print them: without the zone if it is UTC, which a page names once."""

from datetime import datetime


def time_text(moment: datetime, timespec: str = "seconds") -> str:
    return moment.isoformat(" ", timespec).removesuffix("+00:00")


def time_of_day(moment: datetime) -> str:
    return time_text(moment).partition(" ")[2]
