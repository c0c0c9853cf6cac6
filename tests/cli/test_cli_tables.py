"""The columns of the commands' tables lie under their headings."""

import pytest

from eventstore import EventStore, Memory
from support import cli


@pytest.mark.parametrize(
    ("command", "heading", "cell"),
    [
        (["search", "tea"], "Entry", "drink"),
        (["similar", "drink 0"], "Entry", "drink"),
        (["conversations"], "Conversation", "chat"),
        (["health", "--history"], "State", "healthy"),
    ],
)
def test_times_with_and_without_a_fraction_fill_one_column(path, clock, command, heading, cell):
    with EventStore(path, clock=clock) as store:
        for number, step in enumerate([0, 0, 1]):
            clock.move(microseconds=step)
            Memory(store).put(f"drink {number}", "tea")
            Memory(store).add_message("Hello", conversation=f"chat {number}")
    cli("health", path, "--record")
    header, *rows = cli(command[0], path, *command[1:]).stdout.splitlines()
    assert {row.index(cell) for row in rows if cell in row} == {header.index(heading)}
