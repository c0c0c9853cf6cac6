"""Jobs in a child process: what comes back from them, and how they fail."""

import os
import signal
import sys

import pytest

from eventstore import Head, InvalidInputError, StorageError
from eventstore.util.isolation import Crashed, run_isolated, send_progress, send_result

NOT_UTF8 = os.fsdecode(b"caf\xe9\n.mem")


def advance(head: Head, steps: int):
    for step in range(1, steps + 1):
        print("other output", file=sys.stderr)
        send_progress(step, steps)
        send_result(Head(head.seq + step, head.hash))


def refuse(path: str):
    raise InvalidInputError(f"Cannot use {path}.")


def crash(partial_line: bytes):
    send_result("before")
    os.write(1, partial_line)
    signal.raise_signal(signal.SIGBUS)


def divide_by_zero():
    send_result(1 / 0)


def wait_forever():
    send_result(os.getpid())
    signal.pause()


def test_typed_results_and_progress_come_back_in_order():
    calls = []
    results = run_isolated(advance, Head(5, b"\xff\n"), 3, result_type=Head, progress=lambda *call: calls.append(call))
    assert list(results) == [Head(seq, b"\xff\n") for seq in (6, 7, 8)]
    assert (calls[0], calls[-1]) == ((1, 3), (3, 3))


def test_an_error_keeps_its_message_even_with_a_file_name_that_is_not_utf8():
    with pytest.raises(StorageError) as raised:
        list(run_isolated(refuse, NOT_UTF8))
    assert str(raised.value) == f"Cannot use {NOT_UTF8}."


@pytest.mark.parametrize("partial_line", [b"", b"eventstore> qQLa", b"eventstore> qQLmdb.c:1: Assertion failed\n"])
def test_results_survive_a_later_crash(partial_line):
    results = run_isolated(crash, partial_line)
    assert next(results) == "before"
    with pytest.raises(Crashed, match="SIGBUS"):
        next(results)


def test_a_bug_in_a_job_is_reported_with_its_exception():
    with pytest.raises(StorageError, match=r"status 1\. ZeroDivisionError"):
        list(run_isolated(divide_by_zero))


def test_the_child_ends_when_the_caller_stops_iterating():
    results = run_isolated(wait_forever)
    pid = next(results)
    results.close()
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)
