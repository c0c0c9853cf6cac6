"""The store that is being shown, with what is known about it."""

from eventstore import IntegrityError
from eventstore.tools.viewer.checks import Checks
from eventstore.tools.viewer.chores import Chores
from eventstore.tools.viewer.opening import Opening
from eventstore.tools.viewer.outline import Outline
from eventstore.tools.viewer.reading import last_seq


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
        """Return a text that changes when a page may have."""
        check = self.checks.last
        try:
            head = self.outline and last_seq(self.outline.store)
        except IntegrityError:
            head = None
        return f"{head} {check.percent} {check.time}"

    def _open(self) -> None:
        try:
            self.outline, self.problem = self.outline or Outline(self._opening.open()), None
        except IntegrityError as error:
            self.problem = str(error)
