"""Maps a config or a thread id to a thread's namespace. The root namespace may be a function of the config."""

from collections.abc import Callable
from typing import Any

from langchain_core.runnables import RunnableConfig

from eventstore.errors import InvalidInputError
from eventstore.format.validate import check_namespace, check_writable_namespace
from eventstore.log.log import Log
from eventstore.tools.adapters.ids import segment
from eventstore.tools.adapters.langgraph.threads import LogThread

_THREADS = "/threads/"
_ROOTED_ID_KEY = "__eventstore_thread_id"  # LangGraph leaves keys that start with "__" out of the metadata.


class _RootedId(str):
    """A thread id that carries its root. The configs that the saver returns use it, since they lack the user's keys.

    LangGraph builds a subgraph's config from the thread id alone, so the id has to carry the root. In other places it
    calls `str()` on the id but keeps the other keys, so a second copy is stored under `_ROOTED_ID_KEY`. A client cannot
    forge either one through JSON.
    """

    root: str


class ThreadResolver:
    """Finds the threads that a config or an id refers to, under a fixed root or a root function."""

    def __init__(self, log: Log, root: str | Callable[[RunnableConfig], str]) -> None:
        self._log = log
        self._root = root if callable(root) else check_writable_namespace(root)

    def thread(self, config: RunnableConfig) -> LogThread:
        if (thread_id := config.get("configurable", {}).get("thread_id")) is None:
            raise InvalidInputError('The config names no thread. Pass {"configurable": {"thread_id": ...}}.')
        return self._thread(self._root_for(config), thread_id)

    def threads(self, config: RunnableConfig | None = None) -> list[LogThread]:
        """Return the config's thread, or all under its root, or with no config, under every root."""
        if config and config.get("configurable", {}).get("thread_id") is not None:
            return [self.thread(config)]
        if isinstance(self._root, str) or config is not None:
            wanted = self._root_for(config or {})
            return self._search(lambda root, _: root == wanted, under=wanted)
        return self._search(lambda *_: True)

    def thread_by_id(self, thread_id: object) -> LogThread | None:
        """Return the thread with this id, under any root.

        Deleted threads count too. Otherwise, repeating a delete would delete another user's thread with the same id.
        """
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

    def copy_target(self, source: LogThread, source_id: object, target_id: object) -> LogThread:
        """Return the thread to copy to. It is under the source's root, unless the root depends on the thread id."""
        root = _root_of(source)
        if self._try_root(_bare_config(source_id)) == root:
            root = self._root_for(_bare_config(target_id))
        return self._thread(root, target_id)

    def check_subgraph_root(self, thread: LogThread, thread_id: str, checkpoint_ns: str) -> None:
        """Refuse an edit of a subgraph that would go to the root function's default instead of the subgraph's root.

        `update_state` drops the root from a `task.state`, so a user's data would otherwise be stored under the default.
        """
        if callable(self._root) and self._try_root(_bare_config(thread_id)) == _root_of(thread):
            wanted = segment(thread_id)
            same_id = self._search(lambda root, name: name == wanted and root != _root_of(thread))
            if any(each.find(checkpoint_ns, None) for each in same_id):
                raise InvalidInputError(
                    f"The subgraph {checkpoint_ns!r} is under another root than the default. "
                    "Add to the config the keys that the saver's namespace function needs."
                )

    def config(self, thread: LogThread, thread_id: str, checkpoint_ns: str, checkpoint_id: str) -> RunnableConfig:
        """Return a config that refers to a checkpoint, including its root."""
        keys: dict[str, Any] = {"thread_id": thread_id, "checkpoint_ns": checkpoint_ns, "checkpoint_id": checkpoint_id}
        if callable(self._root):
            rooted = keys["thread_id"] = keys[_ROOTED_ID_KEY] = _RootedId(thread_id)
            rooted.root = _root_of(thread)
        return {"configurable": keys}

    def _root_for(self, config: RunnableConfig) -> str:
        if isinstance(self._root, str):
            return self._root
        # The user's keys take precedence over the id's root. They are absent if the function fails, or if it returns
        # the same root as for a bare id.
        rooted = _rooted_id(config)
        if rooted is not None and self._try_root(config) in (KeyError, self._try_root(_bare_config(rooted))):
            return rooted.root
        try:
            return check_writable_namespace(self._root(config))
        except KeyError as error:
            raise InvalidInputError(
                f"The config lacks {error}, which the saver's namespace function needs. Add it to the config."
            ) from error

    def _try_root(self, config: RunnableConfig) -> str | type[Exception]:
        """Call the root function with a config that it may not expect. Return the root, or the exception's type."""
        try:
            return self._root(config) if callable(self._root) else self._root
        except Exception as error:
            return type(error)

    def _thread(self, root: str, thread_id: object) -> LogThread:
        return LogThread(self._log.view(), check_namespace(root + _THREADS + segment(str(thread_id))))

    def _search(self, is_wanted: Callable[[str, str], bool], under: str | None = None) -> list[LogThread]:
        """Return the threads whose root and name match.

        This costs one seek per namespace, of all or of those `under` one. There is no list of threads, since one
        outside their roots would survive an erasure.
        """
        found = []
        log = self._log.view()
        for namespace in sorted(log.namespaces(log.seq(), under)):
            root, _, name = namespace.rpartition(_THREADS)
            if root and "/" not in name and is_wanted(root, name):
                found.append(LogThread(log, namespace))
        return [thread for thread in found if thread.exists()]


def _root_of(thread: LogThread) -> str:
    return thread.namespace.rpartition(_THREADS)[0]


def _rooted_id(config: RunnableConfig) -> _RootedId | None:
    keys = config.get("configurable", {})
    ids = keys.get("thread_id"), keys.get(_ROOTED_ID_KEY)
    return next((each for each in ids if isinstance(each, _RootedId) and each == ids[0]), None)


def _bare_config(thread_id: object) -> RunnableConfig:
    """Return a config with only a thread id, and the fields that LangGraph gives every config."""
    return {"configurable": {"thread_id": str(thread_id)}, "metadata": {}, "tags": []}
