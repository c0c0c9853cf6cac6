"""A travel agent over three working periods. It needs no model: run it with `python three_periods.py`."""

from datetime import UTC, datetime, timedelta

from eventstore import Beliefs, Continuity, EventStore, Memory

now = datetime(2026, 3, 2, 9, tzinfo=UTC)
store = EventStore.in_memory(clock=lambda: now)  # EventStore("agent.mem") keeps it on disk.


def begin(period: int) -> Memory:
    """Each period has a new agent, which knows nothing but what it resumes."""
    memory = Memory(store, "users/alice", actor="assistant", run=f"period-{period}")
    found = Continuity(memory).resume(budget_tokens=500)
    print(f"Period {period}. Notes: {found.notes}. To check: {[guess.key for guess in found.guesses]}")
    return memory


# The first agent learns, and makes a guess.
memory = begin(1)
memory.put("rule", "Ask before paying.", kind="anchor")
memory.put("name", "Alice", stratum="identity")
memory.put("goal", "Book a trip to Lisbon", stratum="working_task")
asked = memory.add_message("I need a flight from Paris to Lisbon on 14 May.", author="Alice")
memory.add_message("Sure! Let me have a look.", role="assistant")
told = memory.add_message("Thanks. I never eat fish, by the way.", author="Alice")
Beliefs(memory).observe("diet", "no fish", stratum="preference", causes=[told])
Beliefs(memory).observe("home", "Paris", grade="guess", reason="she flies from there", causes=[asked])
first = Continuity(memory).handover("The flight is found, not paid")

# The second is corrected, and finishes the task.
now += timedelta(hours=14)
memory = begin(2)
said = memory.add_message("I only visit Paris. I live in Oslo. Yes, pay.", author="Alice")
shown = memory.record(memory.context(budget_tokens=500))
Beliefs(memory).refute("home", evidence=[said])
Beliefs(memory).observe("home", "Oslo", causes=[shown])
memory.complete_task()
Continuity(memory).handover("The trip is booked")

# By the end of the third, the first period's talk has faded into a summary.
now += timedelta(days=7)
memory = begin(3)
last = Continuity(memory).handover("Nothing is open")
print(memory.context(budget_tokens=500))

# What did it believe in the first period, and what became of that?
then = memory.at(first.snapshot).get("home")
[gone] = memory.departures("home")
print(f"In period 1, home was {then.value}: a {then.grade}, since {then.reason}.")
print(f"That was {gone.why} on {gone.time:%-d %B}. Now it is {memory.get('home').value}.")
print(Continuity(memory).compare(first.snapshot, last.snapshot).total)
