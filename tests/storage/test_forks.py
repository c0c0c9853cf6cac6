"""A fork while another thread is importing, or filling a cache. Each case needs a process of its own."""

import subprocess
import sys
import textwrap

import pytest

from support import PATIENCE_SECONDS

pytestmark = pytest.mark.in_ram

PRELUDE = """
import os, signal, sys, threading, time, warnings
from eventstore import Embedder, EventStore, Memory
path = sys.argv[1]
warnings.simplefilter("ignore", DeprecationWarning)  # Python 3.12 frowns on forking with threads.
signal.alarm(25)  # before a fork gives up waiting for an import
sys.path.insert(0, os.path.dirname(path))
store = EventStore(path)
Memory(store).put("drink", "tea")

def search(embed):
    return Memory(store, embedder=Embedder("e", lambda texts: embed() or [[1, 2]] * len(texts))).search("tea")

def in_child(work):
    if not (child := os.fork()):
        signal.alarm(20)
        work()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0

def beside(work, has_begun):
    thread = threading.Thread(target=work)
    thread.start()
    while thread.is_alive() and not has_begun():
        time.sleep(0.0005)
    return thread
"""


def run(path, code, **modules):
    for name, source in modules.items():
        path.with_name(f"{name}.py").write_text(textwrap.dedent(source))
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code), path]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize(
    ("call", "module"),
    [
        ("search(lambda: None)", "eventstore.projections.search.query"),
        ("search(lambda: None)", "numpy._core"),
        ("store.afollow()", "asyncio"),
        ("__import__('eventstore.tools.mcp.graph')", "eventstore.tools.mcp.graph"),
        ("__import__('eventstore.postgres.backend')", "psycopg"),
        ("__import__('eventstore.log.aio')", "concurrent.futures.thread"),
    ],
)
def test_a_child_can_make_the_call_that_another_thread_was_importing_for(path, call, module):
    code = f"""
        def work():
            {call}

        assert {module!r} not in sys.modules
        thread = beside(work, lambda: {module!r} in sys.modules)
        in_child(work)
        thread.join()
    """
    run(path, code)


@pytest.mark.parametrize("is_logging_loaded", [False, True])
def test_the_import_that_a_fork_waits_for_may_use_logging_and_thread_pools(path, is_logging_loaded):
    model = """
        import time
        time.sleep(0.2)
        import concurrent.futures.thread, logging
        logging.getLogger("model")
    """
    code = f"""
        assert "logging" not in sys.modules
        if {is_logging_loaded}:
            import logging
        def work():
            search(lambda: __import__("model") and None)
            sys.modules["logging"].getLogger(str(threading.get_ident()))
            sys.modules["concurrent.futures"].ThreadPoolExecutor().submit(int).result()

        thread = beside(work, lambda: "model" in sys.modules)
        in_child(work)
        thread.join()
        beside(work, bool).join()
    """
    run(path, code, model=model)


def test_a_fork_from_within_an_import_does_not_wait_for_those_who_wait_for_it(path):
    app = """
        import time
        from __main__ import beside, in_child, search, store
        thread = beside(lambda: search(lambda: __import__("app") and None), lambda: True)
        time.sleep(0.3)
        in_child(lambda: search(lambda: None))
    """
    run(path, "search(lambda: None); store.erase('default'); Memory(store).put('k', 'tea'); import app", app=app)


def test_a_fork_does_not_wait_for_a_program_that_runs_inside_its_import(path):
    app = """
        from __main__ import beside, in_child, store
        events = store.follow()
        thread = beside(lambda: (in_child(lambda: store.head), store.close()), lambda: True)
        list(events)
        thread.join()
    """
    run(path, "import app", app=app)


def test_a_child_can_search_while_another_thread_was_embedding(path):
    code = """
        embedding, forked = threading.Event(), threading.Event()
        thread = beside(lambda: search(lambda: embedding.set() or not forked.wait()), embedding.is_set)
        in_child(lambda: search(lambda: None)[0])
        forked.set()
        thread.join()
    """
    run(path, code)


def test_a_child_can_search_while_another_thread_was_indexing(path):
    code = """
        indexing, forked = threading.Event(), threading.Event()
        memory = Memory(store)
        pause = lambda *_: (indexing.set(), forked.wait())
        thread = beside(lambda: memory.search("tea", progress=pause), indexing.is_set)
        in_child(lambda: memory.search("tea")[0])
        forked.set()
        thread.join()
    """
    run(path, code)


def test_a_child_keeps_the_index_that_nobody_was_using(path):
    code = """
        from eventstore.store import log_of
        search(lambda: None)
        kept = dict(log_of(store).derived)
        assert kept
        in_child(lambda: os._exit(log_of(store).derived != kept))
    """
    run(path, code)
