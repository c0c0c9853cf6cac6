"""The store that is being shown, with what is known about it."""

import time

from eventstore import EventStoreError, IntegrityError, UnavailableError
from eventstore.tools.viewer.checks import Checks
from eventstore.tools.viewer.chores import Chores
from eventstore.tools.viewer.opening import Opening
from eventstore.tools.viewer.outline import Outline
from eventstore.tools.viewer.reading import last_seq

_SECONDS_BETWEEN_LOOKS = 2


class Site:
    """A store that is too damaged to open has a `problem` and no `outline`, until a check finds it sound."""

    def __init__(self, opening: Opening, problem: str | None) -> None:
        self.name = opening.name
        self.problem = problem
        self.outline: Outline | None = None
        self.checks = Checks(opening, self._open)
        self.chores = Chores()
        self._opening = opening
        if problem is None:
            self._open()

    def pulse(self) -> str:
        """Return a text that changes when a page may have. Its first word changes when the past does."""
        check, past, head = self.checks.last, None, None
        try:
            if outline := self.outline:
                past = outline.catch_up(head := last_seq(outline.store))
        except (IntegrityError, UnavailableError):
            pass  # A page says which.
        except EventStoreError as error:
            self.outline, self.problem = None, str(error)
            self.checks.start()
        return f"{past} {check.percent} {check.time} {head}"

    def stay_current(self) -> None:
        """After a purge, a process holds the old file, with the erased bytes, until it next reads."""
        while True:
            time.sleep(_SECONDS_BETWEEN_LOOKS)
            self.pulse()

    def _open(self) -> None:
        try:
            self.outline, self.problem = self.outline or Outline(self._opening.open()), None
        except IntegrityError as error:
            self.problem = str(error)
