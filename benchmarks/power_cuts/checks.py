"""What must be true of the files after a power cut or a failed call, given what had been promised by then."""

import os
import signal
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.power_cuts.crash_states import CrashState, Files, read_files, write_files
from benchmarks.power_cuts.in_process import verifying_in_process
from benchmarks.power_cuts.promises import ABSENT, AS_WRITTEN, Promises, promises_of
from benchmarks.power_cuts.recorder import scratch_folder
from benchmarks.power_cuts.session import (
    ALICE,
    ARCHIVE,
    BACKUP,
    BATCHES,
    EMBEDDER,
    ERASED_BYTES,
    STORE,
    WITNESS,
    open_store,
    recover,
)
from eventstore import EventStore, Memory, NewEvent, check_health
from eventstore.log.tombstones import PendingErasureError
from eventstore.log.witness import Witness
from eventstore.storage.kv import store_format
from eventstore.storage.lmdb.manifest import read_manifest
from eventstore.store import log_of
from eventstore.util.spans import seqs_in

_TIMEOUT_SECONDS = 120


class BrokenPromise(Exception):
    pass


def find_problems(states: Sequence[CrashState]) -> Iterator[tuple[CrashState, str]]:
    """Yield each state that fails, with the reason. They are checked in a child process, since LMDB may crash."""
    with tempfile.TemporaryDirectory(dir=scratch_folder()) as scratch:  # A child that is killed cannot tidy up.
        yield from _problems_in_children(states, scratch)


def _problems_in_children(states: Sequence[CrashState], scratch: str) -> Iterator[tuple[CrashState, str]]:
    done = 0
    while done < len(states):
        read_end, write_end = os.pipe()
        if not (child := os.fork()):
            os.close(read_end)
            _check_in_child(states[done:], scratch, write_end)
        os.close(write_end)
        try:
            with open(read_end) as verdicts:
                for verdict in verdicts:
                    done += 1
                    if verdict.strip():
                        yield states[done - 1], verdict.strip()
        finally:
            os.kill(child, signal.SIGKILL)
            status = os.waitpid(child, 0)[1]
        if done < len(states):
            done += 1
            yield states[done - 1], f"Using it ended the process with status {os.waitstatus_to_exitcode(status)}."


def _check_in_child(states: Sequence[CrashState], scratch: str, verdicts: int) -> None:
    try:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        for state in states:
            signal.alarm(_TIMEOUT_SECONDS)
            os.write(verdicts, _verdict(state, scratch).replace("\n", " ").encode() + b"\n")
    finally:
        os._exit(0)


def _verdict(state: CrashState, scratch: str) -> str:
    with tempfile.TemporaryDirectory(dir=scratch) as folder, verifying_in_process():
        root, files, promised = Path(folder, "root"), state.files(), promises_of(state.notes())
        write_files(files, root)
        try:
            for name, promises in promised.items():
                _check_files(state, files, name, promises)
                _check_store(root, name, promises)
            if STORE in promised and BACKUP in promised:
                _check_next_backup(root, promised[STORE])
        except Exception as error:
            return f"{type(error).__name__}: {error}".replace(f"{root}/", "")
    return ""


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise BrokenPromise(problem)


def _check_files(state: CrashState, files: Files, name: str, promises: Promises) -> None:
    if promises.purged:
        _require_no_erased_bytes(_under(files, name))
    for path, expected in promises.files.items():
        if expected == AS_WRITTEN:
            written = _written(state, path)
            _require(written and written.items() <= files.items(), f"{path} is not as it was written.")
        _require(expected != ABSENT or path not in files, f"{path} was deleted, and is back.")
    if ARCHIVE in files:
        written = CrashState(state.disk, state.moment).files()
        _require(files[ARCHIVE] and files[ARCHIVE] == written[ARCHIVE], "The export is there in part.")


def _written(state: CrashState, top: str) -> Files:
    """Return what is under `top` if nothing is lost, apart from data files that an interrupted repair had begun."""
    before = CrashState(state.disk, 0).files().values()
    written = _under(CrashState(state.disk, state.moment).files(), top)
    return {path: content for path, content in written.items() if not path.endswith("data.mdb") or content in before}


def _under(files: Files, top: str) -> Files:
    return {path: content for path, content in files.items() if f"{path}/".startswith(f"{top}/")}


def _require_no_erased_bytes(files: Files) -> None:
    for what, needle in ERASED_BYTES.items():
        holders = [path for path, content in files.items() if content and needle in content]
        _require(not holders, f"The erased {what} is in {holders}.")


def _check_store(root: Path, name: str, promises: Promises) -> None:
    """Verify the store as the cut left it, read it, and then go on working with it."""
    if promises.needs:
        recover(root, name, promises)
    if not (root / name / "store.json").exists():
        _require(not promises.stored, f"{name} is gone.")
        if name == BACKUP:
            return
        EventStore(root / name).close()
    with open_store(root, name, promises, readonly=True) as store:
        log = log_of(store)
        secret, is_live = log.secret.material if log.secret else None, log.backend.role == "primary"
        is_whole = _check_events(store, promises, is_live)
        _require(read_manifest(str(root / name)).format >= log.read(store_format), "The manifest's format is too low.")
    witness = _check_witness(root, promises)
    report = check_health(root / name, secret=secret, witness=witness)
    _require(not report.faults, f"{name} does not verify: {[fault.message for fault in report.faults[:2]]}")
    skipped = [phase.name for phase in report.phases if phase.verdict == "skipped"]
    unused = {"checkpoint", *([] if secret else ["seals"]), *([] if witness else ["witness"])}
    unused |= {*([] if is_whole else ["accounts"]), *(["head"] if promises.lost_head_file else [])}
    _require(set(skipped) <= unused or promises.needs or not promises.stored, f"The check of {name} skips {skipped}.")
    _require(is_live or (name == BACKUP and not promises.promoted), f"{name} is not a live store.")
    if is_live:
        with open_store(root, name, promises) as store:
            _check_further_use(store, root / name, promises)


def _check_witness(root: Path, promises: Promises) -> Path | None:
    """Return the witness's path, if it has been started."""
    witness = Witness(str(root / WITNESS))
    if not (promises.has_witness and witness.exists()):
        _require(not promises.witnessed, "The witness is gone.")
        return None
    _require(set(promises.witnessed_erased) <= set(seqs_in(witness.erased())), "The witness has lost an erasure.")
    return root / WITNESS


def _check_events(store: EventStore, promises: Promises, is_live: bool) -> bool:
    """Return False for a backup that was stopped just before an erasure. As documented, it cannot be read through."""
    last = max((seq for seq, _ in promises.stored), default=0)
    _require(store.head.seq >= last, f"Event {last} was acknowledged, and the log ends at {store.head.seq}.")
    try:
        events = {event.seq: event for event in store.read(placeholders=True)}
    except PendingErasureError:
        _require(not is_live and not promises.erased, "An erased event has no erasure.")
        return False
    for seq, acknowledged in promises.stored:
        _require(not seq or seq in promises.may_lack or events[seq].hash.hex() == acknowledged, f"Event {seq} changed.")
    empty = {seq for seq, event in events.items() if event.is_placeholder}
    _require(empty <= set(promises.may_lack), f"Events {sorted(empty - set(promises.may_lack))} have lost their data.")
    _require(empty >= set(promises.erased), f"The erased events {sorted(set(promises.erased) - empty)} are back.")
    sizes = Counter((event.key, event.data["size"]) for event in events.values() if event.namespace == BATCHES)
    _require(all(count == size for (_, size), count in sizes.items()), "A batch is there in part.")
    return True


def _check_further_use(store: EventStore, folder: Path, promises: Promises) -> None:
    """Write, search through whatever caches are left, and finish any erasure."""
    last = store.head.seq
    [event] = store.append([NewEvent(type="t")])
    _require(event.seq == last + 1 and list(store.read(after=last)) == [event], "A further write went wrong.")
    if any(folder.glob("*/caches/*")):
        memory = Memory(store, ALICE, embedder=EMBEDDER)
        found, keys = memory.search("tea", limit=None), sorted(entry.key for entry in memory.entries())
        _require(sorted(hit.entry.key for hit in found) == keys, "A search misses entries.")
    if not promises.purged and log_of(store).view().last_erasure():
        store.purge()
        _require_no_erased_bytes(read_files(folder))


def _check_next_backup(root: Path, promises: Promises) -> None:
    with open_store(root, STORE, promises) as store:
        _require(store.backup(root / BACKUP).head == store.head, "The next backup does not catch up.")
        if log_of(store).view().last_erasure():
            _require_no_erased_bytes(read_files(root / BACKUP))
