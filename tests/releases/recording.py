"""What a release says of each event of a store, and of the memory just after it, as plain data."""

from hashlib import sha256

from eventstore import Beliefs, Continuity, EventStore, Memory

SECRET = "the second secret of the sealed stores"
_LONGEST_DATA = 400


def opened(path, **options):
    return EventStore(path, create=False, secret=secret_of(path), **options)


def secret_of(path):
    return SECRET if path.name.startswith("sealed") else None


def record(store, until=None):
    """Its fields are named one by one, so that a later release is free to add its own."""
    events = [_event(event) | _memory_after(store, event) for event in store.read(until=until, placeholders=True)]
    return {"log_id": store.log_id, "checkpoint": store.checkpoint(until), "events": events}


def _event(event):
    data = ascii(event.data)
    fields = "seq", "type", "version", "namespace", "key", "actor", "run", "reason", "idempotency_key", "ends_batch"
    return {name: getattr(event, name) for name in fields} | {
        "data": data if len(data) <= _LONGEST_DATA else f"sha256 {sha256(data.encode()).hexdigest()}",
        "causes": list(event.causes),
        "sources": list(event.sources),
        "time": event.time.isoformat(),
        "valid_from": event.valid_from and event.valid_from.isoformat(),
        "hash": event.hash.hex(),
    }


def _memory_after(store, event):
    if event.type in ("langgraph.checkpoint", "langgraph.deletion"):
        return {"messages": [[each.seq, each.key] for each in Memory(store, event.namespace).at(event.seq).messages()]}
    if not event.type.startswith("memory."):
        return {}
    view = Memory(store, event.namespace).at(event.seq)
    is_prompt = event.type == "memory.receipt" and event.version == 2
    return ({"shown": view.shown(event).text} if is_prompt else {}) | {
        "entries": [entry.seq for entry in view.entries()],
        "short_term": [entry.seq for entry in view.short_term()],
        "long_term": [entry.seq for entry in view.long_term()],
        "scores": {key: round(score.score, 9) for key, score in view.scores().items()},
        "context": [piece.seq for piece in view.context(60).pieces],
        "review": [[doubt.entry.seq, doubt.why] for doubt in Beliefs(view).review()],
        "digest": Continuity(view).digest().hex(),
    }
