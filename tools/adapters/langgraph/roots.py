"""Which namespace a config or a thread id stands for, when the root may be a function of the config."""

from collections.abc import Callable
from typing import Any

from langchain_core.runnables import RunnableConfig

from eventstore import streams
from eventstore.errors import InvalidInputError
from eventstore.log import Log
from eventstore.names import check_namespace, check_writable_namespace
from eventstore.tools.adapters.langgraph.threads import Thread
from eventstore.tools.adapters.naming import segment

_THREADS = "/threads/"
_SPARE_KEY = "__eventstore_thread_id"  # LangGraph keeps keys that begin so out of the metadata.


class _RootedId(str):
    """A thread id that knows its root, for the configs that we return, which lack the user's own keys.

    LangGraph builds a subgraph's config from the thread id alone, so the root has to travel in it. Elsewhere it takes
    `str()` of the id and keeps the other keys, so a spare travels under one. No JSON from a client can forge either.
    """

    root: str


class Roots:
    def __init__(self, log: Log, root: str | Callable[[RunnableConfig], str]) -> None:
        self._log = log
        self._root = root if callable(root) else check_writable_namespace(root)

    def thread(self, config: RunnableConfig) -> Thread:
        if (thread_id := config.get("configurable", {}).get("thread_id")) is None:
            raise InvalidInputError('The config names no thread. Pass {"configurable": {"thread_id": ...}}.')
        return self._thread(self._root_for(config), thread_id)

    def threads(self, config: RunnableConfig | None = None) -> list[Thread]:
        """Return the config's thread, or all under its root, or with no config, under every root."""
        if config and config.get("configurable", {}).get("thread_id") is not None:
            return [self.thread(config)]
        if isinstance(self._root, str) or config is not None:
            wanted = self._root_for(config or {})
            return self._search(lambda root, _: root == wanted)
        return self._search(lambda *_: True)

    def named(self, thread_id: object) -> Thread | None:
        """Return the thread that a bare id means. A deleted one counts, or a second delete would hit another user's."""
        if isinstance(self._root, str):
            return self._thread(self._root, thread_id)
        if isinstance(thread_id, _RootedId):
            return self._thread(thread_id.root, thread_id)
        wanted = segment(str(thread_id))
        found = self._search(lambda _, name: name == wanted)
        if len(found) > 1:
            raise InvalidInputError(
                f"{len(found)} roots have a thread {str(thread_id)!r}, and an id alone does not say which is meant. "
                "Call this on LangGraphSaver(store, root), with the root of its user."
            )
        return found[0] if found else None

    def beside(self, source: Thread, source_id: object, target_id: object) -> Thread:
        """A copy goes under its source's root, unless roots follow from thread ids."""
        root = _root_of(source)
        if self._tried(_bare(source_id)) == root:
            root = self._root_for(_bare(target_id))
        return self._thread(root, target_id)

    def refuse_stray_edit(self, thread: Thread, thread_id: str, checkpoint_ns: str) -> None:
        """`update_state` strips a `task.state` of its root, and a function's default would then get a user's data."""
        if callable(self._root) and self._tried(_bare(thread_id)) == _root_of(thread):
            wanted = segment(thread_id)
            namesakes = self._search(lambda root, name: name == wanted and root != _root_of(thread))
            if any(each.find(checkpoint_ns, None) for each in namesakes):
                raise InvalidInputError(
                    f"The subgraph {checkpoint_ns!r} is under another root than the default. "
                    "Add to the config the keys that the saver's namespace function needs."
                )

    def config(self, thread: Thread, thread_id: str, checkpoint_ns: str, checkpoint_id: str) -> RunnableConfig:
        """Return a config that leads back to a checkpoint."""
        keys: dict[str, Any] = {"thread_id": thread_id, "checkpoint_ns": checkpoint_ns, "checkpoint_id": checkpoint_id}
        if callable(self._root):
            rooted = keys["thread_id"] = keys[_SPARE_KEY] = _RootedId(thread_id)
            rooted.root = _root_of(thread)
        return {"configurable": keys}

    def _root_for(self, config: RunnableConfig) -> str:
        if isinstance(self._root, str):
            return self._root
        # The user's keys overrule the id. Without them, the function fails or answers as it does for a bare id.
        rooted = _rooted_id(config)
        if rooted is not None and self._tried(config) in (KeyError, self._tried(_bare(rooted))):
            return rooted.root
        try:
            return check_writable_namespace(self._root(config))
        except KeyError as error:
            raise InvalidInputError(
                f"The config lacks {error}, which the saver's namespace function needs. Add it to the config."
            ) from error

    def _tried(self, config: RunnableConfig) -> str | type[Exception]:
        """Return the root for a config that its function was not written for, or the way in which that fails."""
        try:
            return self._root(config) if callable(self._root) else self._root
        except Exception as error:
            return type(error)

    def _thread(self, root: str, thread_id: object) -> Thread:
        return Thread(self._log.refresh(), check_namespace(root + _THREADS + segment(str(thread_id))))

    def _search(self, is_wanted: Callable[[str, str], bool]) -> list[Thread]:
        """This costs a seek for each namespace. A list of threads outside their roots would outlive an erasure."""
        found = []
        for namespace in sorted(streams.namespaces(self._log, self._log.seq(None))):
            root, _, name = namespace.rpartition(_THREADS)
            if root and "/" not in name and is_wanted(root, name):
                found.append(Thread(self._log, namespace))
        return [thread for thread in found if thread.exists()]


def _root_of(thread: Thread) -> str:
    return thread.namespace.rpartition(_THREADS)[0]


def _rooted_id(config: RunnableConfig) -> _RootedId | None:
    keys = config.get("configurable", {})
    ids = keys.get("thread_id"), keys.get(_SPARE_KEY)
    return next((each for each in ids if isinstance(each, _RootedId) and each == ids[0]), None)


def _bare(thread_id: object) -> RunnableConfig:
    """LangGraph gives every config these fields, so a function may count on them."""
    return {"configurable": {"thread_id": str(thread_id)}, "metadata": {}, "tags": []}
