"""One item of a readable export: a paragraph in Markdown, and a row in CSV."""

from datetime import datetime

import msgspec


class Row(msgspec.Struct, kw_only=True, gc=False):
    """One item of an export.

    `section` is the heading that it goes under, and `name` is its key, speaker or event type. `details` are short
    remarks, such as "replaced". `seq` is the number by which other rows cite it.
    """

    namespace: str
    section: str
    name: str
    text: str = ""
    time: datetime | None = None
    details: list[str] = []
    actor: str | None = None
    run: str | None = None
    reason: str | None = None
    seq: int | None = None
