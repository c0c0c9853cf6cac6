"""The change feed."""

import socket
import threading

from eventstore import Memory, NewEvent
from eventstore.tools.access import revoke_token
from eventstore.tools.server import Limits
from serving import serving
from support import note, seqs, wait_until

ALICE = "users/alice"


def test_it_resumes_with_no_gap_and_no_repeat_while_others_write(api, store):
    def write():
        for number in range(60):
            store.append([note(number, namespace=name) for name in (ALICE, "users/bob", f"{ALICE}/work")])

    with api.feed() as feed:
        last_id = feed.last_id  # The connection is lost before the first event.
    (writer := threading.Thread(target=write)).start()
    received = []
    for count in (1, 30, 7, 82):
        with api.feed({"Last-Event-ID": last_id}, after=0) as feed:
            received += feed.take(count)
            last_id = feed.last_id
    writer.join()
    assert [event["seq"] for event in received] == seqs(store.read(namespace=ALICE))


def test_it_begins_now_or_after_a_point_and_takes_filters(api, store):
    memory = Memory(store, ALICE)
    old = memory.put("k", "line one\n\ndata: forged\r\nid: 1")
    with api.feed() as new, api.feed(after=0, type="memory.put") as puts, api.feed(namespace=f"{ALICE}/w") as work:
        said, put, at_work = memory.add_message("hi"), memory.put("k", 2), Memory(store, f"{ALICE}/w").put("k", 3)
        assert [event["seq"] for event in new.take(3)] == seqs([said, put, at_work])
        assert [event["data"]["value"] for event in puts.take(3)] == [old.value, 2, 3]
        assert work.take(1)[0]["seq"] == at_work.seq
    for bad in ("x", "-1", "99999", "²"):
        api.get("feed", headers={"Last-Event-ID": bad.encode("latin-1")}, status=400)


def test_a_revocation_ends_it_before_any_later_event(api, store):
    with api.feed() as feed:
        revoke_token(store, "app")
        Memory(store, ALICE).put("k", "too late")
        assert [message["error"]["code"] for message in feed] == ["unauthorized"]


def test_a_client_that_does_not_read_holds_up_nobody_and_gets_nothing_that_was_erased_meanwhile(folder):
    with serving(folder) as server, socket.socket() as stalled:
        api = server.api()
        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        stalled.connect(("127.0.0.1", server.port))
        stalled.sendall(
            f"GET /v1/feed?after=0 HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {api.token}\r\n\r\n".encode()
        )
        with api.feed() as feed:
            folder.append([NewEvent(type="note", namespace=ALICE, data="x" * 500_000) for _ in range(40)])
            api.put("secret", "to be erased")
            assert feed.take(41)[-1]["key"] == "secret"
        api.post("erase", namespace=ALICE, key="secret")
        api.put("last", "the end")
        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 20)
        received = bytearray()
        while b"the end" not in received[-2000:]:
            received += stalled.recv(1 << 20)
        assert (received.count(b'"type":"note"'), b"to be erased" in received) == (40, False)


def test_open_streams_are_limited_and_a_closed_one_frees_its_place(folder):
    with serving(folder, limits=Limits(max_streams=2, max_total_streams=3)) as server:
        one, other = server.api(), server.api()
        with one.feed(), one.feed(), other.feed():
            assert "This token has 2 open streams" in one.get("feed", status=429)["message"]
            assert "This server has 3" in other.get("export", status=429)["message"]
            one.put("k", 1)
        wait_until(lambda: one.send("GET", "/v1/export").status_code == 200)
