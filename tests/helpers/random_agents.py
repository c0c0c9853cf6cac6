"""A random agent, and all that can be read of it."""

from contextlib import suppress
from datetime import timedelta

from eventstore import Beliefs, ConflictError, Continuity, InvalidInputError, Memory, NotFoundError, revert
from eventstore.projections.entries.attributes import GRADES, KINDS, STRATA
from support import note


def projections(view):
    continuity = Continuity(view)
    return {
        "entries": view.entries(),
        "short_term": view.short_term(),
        "long_term": view.long_term(),
        "scores": view.scores(),
        "tails": [view.tail(stratum) for stratum in STRATA],
        "settings": view.settings(),
        "conversations": (view.conversations(), view.messages("c0")),
        "contexts": (view.context(60), view.context(conversation="c1")),
        "review": Beliefs(view).review(),
        "unlearned": Beliefs(view).unlearned(),
        "snapshots": (continuity.snapshots(), continuity.digest(), continuity.trajectories()),
        "steps": continuity.steps(),
        "handover": (continuity.handover_due(), continuity.resume()),
    }


def act(rng, store, memory, clock):
    beliefs, continuity = Beliefs(memory), Continuity(memory)
    key, other, value = f"k{rng.randrange(9)}", f"k{rng.randrange(9)}", rng.randrange(3)
    any_key = rng.choice([key, *(entry.key for entry in memory.short_term())])

    def moment():
        return rng.choice([None, None, None, clock.now + timedelta(hours=rng.randint(-9, 9))])

    def put():
        traits = {"kind": rng.choice([*KINDS, "fact", "fact"]), "stratum": rng.choice([*STRATA, "learning"])}
        traits |= {
            "grade": rng.choice(GRADES),
            "weight": rng.choice([None, 0.5]),
            "ttl": rng.choice([None] * 4 + [7200]),
        }
        memory.put(key, value, valid_from=moment(), valid_until=moment(), **traits)

    def configure():
        capacities = {name: rng.randint(1, 8) for name in ("short_term_capacity", "long_term_capacity")}
        memory.configure(decay=rng.choice([0.2, 0.6]), promote_after_touches=1, stale_after_seconds=9e4, **capacities)

    actions = {
        put: 12,
        configure: 1,
        lambda: memory.add_message(f"Topic {key}.", conversation=rng.choice(["c0", "c1", None])): 8,
        lambda: memory.add_message(None, role="assistant", tool_calls=[{"id": "1"}]): 1,
        lambda: memory.add_message("ok", role="tool", tool_call_id="1"): 1,
        lambda: memory.delete(any_key): 2,
        lambda: memory.touch(any_key): 4,
        lambda: memory.record(memory.context(40)): 2,
        memory.maintain: 3,
        memory.complete_task: 1,
        lambda: beliefs.observe(key, value, grade="guess"): 3,
        lambda: beliefs.confirm(any_key, [1]): 1,
        lambda: beliefs.refute(key, [1]): 1,
        lambda: beliefs.merge([key, other], rng.choice([key, "merged"]), value): 2,
        lambda: revert(store, seqs=[rng.randint(0, store.head.seq)], run="undo"): 2,
        lambda: continuity.snapshot(energy=value): 3,
        lambda: continuity.handover(value): 1,
        lambda: clock.move(hours=rng.choice([1, 1, 2, 13])): 5,
        lambda: store.append([note(namespace=memory.namespace, key=key)]): 1,
        lambda: Memory(store, "agent/below").put(key, value): 1,
    }
    with suppress(NotFoundError, InvalidInputError, ConflictError):
        rng.choices(list(actions), list(actions.values()))[0]()
