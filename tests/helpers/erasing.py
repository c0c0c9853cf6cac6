"""What the tests of caches and erasure share: users with every kind of cache, and a scan for one user's data."""

import sys
from contextlib import contextmanager
from pathlib import Path

from eventstore import Embedder, Memory, project
from support import note

WORD = b"zebra"
VECTOR = (2400).to_bytes(2, "little") + (-3200).to_bytes(2, "little", signed=True)  # of a text with that word
ENTRIES = 36  # enough for an index to be saved


class Model:
    """An embedding model that lists the texts it was given, without the queries."""

    def __init__(self):
        self.texts = []
        self.embedder = Embedder("fixed", self._embed, lambda _: [1, 0, 1])

    def _embed(self, texts):
        self.texts += texts
        return [[3, -4, 0] if "zebra" in text else [1, 0, len(text) % 7] for text in texts]


class Values:
    """A projection that keeps all data, and counts the events it has applied."""

    name, version, applied = "values", 1, 0
    is_pure = True

    def initial(self):
        return []

    def apply(self, state, event):
        self.applied += 1
        state.append(repr(event.data))


def add_users(store):
    """Bob's oldest entry has the word, as key and as value, and a copy of it is in another namespace."""
    secret = Memory(store, "users/bob").put("zebra", "a zebra")
    store.append([note("the zebra again", namespace="team", sources=[secret])])
    for name in ("users/alice", "users/bob", "team"):
        with Memory(store, name).batch() as batch:
            for number in range(ENTRIES):
                batch.put(f"k{number}", f"tea {number} of {name}")


def read_all(store, model):
    """Read in ways that fill caches of each scope, and return the answers."""
    memories = [Memory(store, name, embedder=model.embedder) for name in ("users/alice", "users/bob", "team")]
    found = [each.search("tea zebra", None) for each in memories]
    found.append(Memory(store, "users", embedder=model.embedder).search("tea zebra", None, below=True))
    return (
        [[(hit.seq, hit.score) for hit in hits] for hits in found],
        [each.context(query="tea").text for each in memories],
        [project(store, Values(), name) for name in (None, "users", "users/alice")],
    )


def leaks(folder, pattern="**/*"):
    """Which of the word and its vector are in any file."""
    content = b"".join(file.read_bytes() for file in Path(folder).glob(pattern) if _may_be_opened(file))
    return [needle for needle in (WORD, VECTOR) if needle in content]


def leaks_in_caches(folder):
    return leaks(folder, "*/caches/**/*")


def _may_be_opened(file):
    return file.is_file() and file.name != "lock.mdb"  # Closing that one would drop LMDB's locks.


@contextmanager
def before_each_call(names, hook):
    """Call `hook` before each call in this thread of a built-in function with one of these names."""

    def profile(frame, kind, function):
        if kind == "c_call" and function.__name__ in names:
            hook()

    sys.setprofile(profile)
    try:
        yield
    finally:
        sys.setprofile(None)
