"""Plain facts, and with them what all imports of keys promise: run again, stopped, at once, and reverted."""

import json
import random
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from eventstore import Beliefs, EventStore, InvalidInputError, Memory, check_health, erase_before, revert
from eventstore.tools.importers import import_file
from eventstore.tools.ingest import batching, record_checks
from eventstore.tools.textio import json_records
from support import COMMAND, cli, cli_json, peak_heap, running, values, wait_until

FACTS = {"home": "Tromsø; Norway", "zip": "0150", "motto": 'Say "hi",\nthen go', "sum": "=1+1"}
ROWS = [{"key": key, "value": value} for key, value in FACTS.items()]
CSV = 'key,value\nhome,Tromsø; Norway\nzip,0150\nmotto,"Say ""hi"",\nthen go"\nsum,=1+1\n'
SEMICOLONS = 'key;value\nhome;"Tromsø; Norway"\nzip;0150\nmotto;"Say ""hi"",\nthen go"\nsum;=1+1\n'


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def table(*rows, header="key,value"):
    return "\n".join((header, *rows))


def held(store):
    return {entry.key: entry.value for entry in Memory(store).entries()}


@pytest.fixture
def file(tmp_path):
    return tmp_path / "facts"


@pytest.fixture
def load(store, file):
    def load(content, **options):
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return import_file(store, file, **options)

    return load


@pytest.mark.parametrize(
    "content",
    [
        CSV,
        "\ufeff" + CSV.replace("\n", "\r\n").replace("\r\nthen", "\nthen"),
        "My facts, 2026\n\n" + CSV.replace("key,value", " Key ,VALUE").replace("0150\n", "0150\n\n,\n"),
        "sep=;\n" + SEMICOLONS,
        "[Export]\n" + SEMICOLONS.replace("zip;", "\ufeffKey;Value\nzip;"),
        'value\tkey\t\nTromsø; Norway\thome\t\n0150\tzip\n"Say ""hi"",\nthen go"\tmotto\n=1+1\tsum',
        'key, value\nhome, Tromsø; Norway\nzip , 0150\nmotto, "Say ""hi"",\nthen go"\nsum, =1+1\n',
        lines(ROWS),
        lines(ROWS).replace('"key"', '"Key"').replace("\n", "", 1),
        json.dumps(ROWS),
        json.dumps(ROWS, indent=2),
        json.dumps({"facts": ROWS}, indent=2),
        "\n".join(json.dumps(row, indent=2) for row in ROWS),
    ],
    ids=range(13),
)
@pytest.mark.parametrize("store", ["memory"], indirect=True)
def test_every_way_of_saving_gives_the_same_facts(store, load, content):
    result = load(content)
    assert (result.format, result.added, held(store)) == ("facts", 4, FACTS)
    assert len(result.notes) == content.startswith(("My facts", "[Export]"))
    assert (load(CSV).already_present, store.head.seq) == (4, 4)


def test_a_note_tells_of_what_stands_above_the_header(store, load):
    """Sorting a sheet can move its header down among the rows."""
    result = load("age,41\n,\nhome,Oslo\nkey,value\nzip,0150")
    assert held(store) == {"zip": "0150"}
    assert result.notes == ["Left out 2 lines above the header on line 4, beginning with 'age,41'."]


def test_json_values_keep_their_types_and_other_columns_are_named(store, load):
    result = load(lines([{"key": 7, "value": {"a": [1, None]}, "note": "x"}, {"key": "none", "value": None}]))
    assert (held(store), result.notes) == (
        {"7": {"a": [1, None]}, "none": None},
        ["Kept these columns as metadata: note."],
    )


def test_rows_with_times_are_a_keys_history_in_any_order(store, load):
    rows = ["home,Oslo,1717200000,", "home,Lyon,2024/1/1,2024-02-01", "home,Paris,2023-01-01 00:00,"]
    assert load(table(*rows, header="key,value,Valid From,valid_until")).added == 3
    memory = Memory(store)
    assert values(memory.history("home")) == ["Paris", "Lyon", "Oslo"]
    assert memory.get("home").valid_from == datetime(2024, 6, 1, tzinfo=UTC)
    then = [memory.get("home", valid_at=day) for day in ("2022-12-31", "2023-06-01", "2024-01-15", "2024-03-01")]
    assert [entry and entry.value for entry in then] == [None, "Paris", "Lyon", "Paris"]


def test_a_date_and_a_time_of_day_may_have_a_column_each(store, load):
    result = load(table("a,1,2024-03-05,9:30", "b,2,2024/3/6,", header="Key,Value,Date,Time"))
    starts = [datetime(2024, 3, 5, 9, 30, tzinfo=UTC), datetime(2024, 3, 6, tzinfo=UTC)]
    assert ([entry.valid_from for entry in Memory(store).entries()], result.notes) == (starts, [])


def test_a_note_tells_of_rows_that_are_not_valid_yet(store, load):
    result = load(table("dentist,Dr Lee,2031-05-01", "home,Oslo,2020-01-01", "pet,cat,", header="key,value,date"))
    assert held(store) == {"home": "Oslo", "pet": "cat"}
    assert result.notes == ["Found a future time in 1 record. Until then, get and search skip such an entry."]


def test_a_fact_that_has_since_got_an_end_ends(store, load, clock):
    memory = Memory(store)
    ongoing, ended = (
        table(f"job,Acme,2020-01-01,{end}", header="key,value,valid_from,valid_until") for end in ("", "2023-01-01")
    )
    load(ongoing)
    for _ in range(2):
        clock.move(minutes=1)
        result = load(ended)
        assert (result.added, load(ended).added, load(ongoing).added) == (1, 0, 0)
        assert (held(store), memory.search("Acme"), memory.long_term()) == ({}, [], [])
        assert memory.get("job", valid_at="2022-01-01").value == "Acme"
        revert(store, runs=[result.run])
        assert held(store) == {"job": "Acme"}


def test_kind_stratum_and_grade_are_taken(store, load):
    load(table("name,Ada,Anchor,identity,", "page,3,,navigation,guess", header="key,value,kind,stratum,grade"))
    name, page = Memory(store).entries()
    assert (name.kind, name.stratum, page.grade, page.expires_at is None) == ("anchor", "identity", "guess", False)


def test_of_rows_without_times_the_last_holds_also_after_an_edit(store, load):
    result = load(table("k,a", "k,b", "k,b", "k,a"))
    assert (result.added, values(Memory(store).history("k"))) == (3, ["a", "b", "a"])
    assert "1 key more than once" in result.notes[0]
    assert (load(table("k,a", "k,b", "k,b", "k,a")).added, load(table("k,c", "k,b")).added) == (0, 2)
    assert held(store) == {"k": "b"}


def test_a_second_import_adds_what_is_new_and_leaves_what_was_done_here(store, load):
    memory = Memory(store)
    memory.put("same", "1")
    assert load(table("same,1", "changed,1", "deleted,1", "updated,1")).added == 3
    memory.put("changed", "mine")
    memory.delete("deleted")
    for number in "12":
        result = load(table("same,1", *(f"{key},{number}" for key in ("changed", "deleted", "updated", "new"))))
        assert result.notes == ["Left out 2 entries that the namespace has changed or deleted since."]
    assert held(store) == {"same": "1", "changed": "mine", "updated": "2", "new": "2"}
    assert (load(table("updated,1")).added, held(store)["updated"]) == (0, "2")


def test_a_fact_that_was_here_before_the_first_import_stays_deleted_too(store, load):
    Memory(store).put("k", "1")
    assert load(table("k,1")).already_present == 1
    Memory(store).delete("k")
    assert (load(table("k,1")).added, held(store)) == (0, {})


def test_a_row_with_a_time_neither_hides_a_later_value_nor_revives_a_deleted_one(store, load, clock):
    memory = Memory(store)
    for key in ("kept", "deleted"):
        memory.put(key, "mine")
    memory.delete("deleted")
    clock.move(days=2)
    assert load(table("kept,old,2020-01-01", "deleted,old,2020-01-01", header="key,value,date")).added == 1
    assert held(store) == {"kept": "mine"}
    load(table("deleted,later,2026-03-02", header="key,value,date"))
    assert held(store)["deleted"] == "later"


@pytest.mark.parametrize("times", [("", ""), ("2020-01-01", "2021-01-01")])
def test_an_import_can_be_reverted_and_run_again(store, load, times):
    old, new = (table(f"k,{value},{time}", header="key,value,date") for value, time in zip("ab", times, strict=True))
    first = load(old)
    for _ in range(2):
        second = load(new)
        assert (second.added, held(store), values(Memory(store).long_term())) == (1, {"k": "b"}, ["b"])
        revert(store, runs=[second.run])
        assert held(store) == {"k": "a"}
    revert(store, runs=[first.run])
    assert held(store) == {}


def test_after_a_revert_to_a_value_of_ones_own_the_import_holds_again(store, load):
    Memory(store).put("k", "mine", valid_from="2019-01-01")
    for _ in range(2):
        result = load(table("k,theirs,2020-01-01", header="key,value,date"))
        assert held(store) == {"k": "theirs"}
        revert(store, runs=[result.run])
        assert held(store) == {"k": "mine"}


def test_a_confirmation_right_after_a_revert_is_not_taken_for_its_copy(store, load):
    memory = Memory(store)
    evidence = memory.put("said", "yes")
    load(table("k,x"))
    revert(store, seqs=[memory.put("k", "slip", valid_from="2000-01-01")])
    confirmed = Beliefs(memory).confirm("k", [evidence])
    load(table("k,old,2020-01-01", header="key,value,date"))
    assert memory.get("k") == confirmed


def test_a_reverts_copy_stays_once_what_it_copied_is_erased(store, load, clock):
    memory = Memory(store)
    memory.put("k", "mine")
    revert(store, seqs=[memory.put("k", "slip")])
    clock.move(days=1)
    erase_before(store, clock())
    assert (load(table("k,old,2020-01-01", header="key,value,date")).added, held(store)) == (1, {"k": "mine"})


@pytest.mark.parametrize("time", ["", "2020-01-01"])
def test_a_row_that_was_erased_as_old_does_not_come_back_over_the_one_after_it(store, load, clock, time):
    content = table(f"k,old,{time}", f"k,new,{time}", header="key,value,date")
    load(content)
    clock.move(days=1)
    assert erase_before(store, clock()).events == 1
    assert (load(content).added, held(store)) == (0, {"k": "new"})


@pytest.mark.parametrize("time", ["", "2020-01-01"])
def test_a_value_that_a_later_import_replaced_is_not_said_to_be_there(store, load, time):
    *_, last = (load(table(f"k,{value},{time}", header="key,value,date")) for value in "aba")
    assert (held(store), last.already_present) == ({"k": "b"}, 0)
    assert last.notes == ["Left out 1 entry that the namespace has changed or deleted since."]


@pytest.mark.parametrize("seed", range(4))
def test_an_import_that_is_stopped_after_every_batch_ends_as_one_that_ran_through(store, load, seed, monkeypatch):
    rng, times = random.Random(seed), ("", "", "2020-01-01", "2021-01-01")
    rows = [f"{rng.choice('abcd')},{rng.choice('xy')},{rng.choice(times)}" for _ in range(30)]
    content = table(*rows, header="key,value,date")
    monkeypatch.setattr(batching, "BATCH_RECORDS", 4)
    expected = load(content, dry_run=True)
    assert (store.head.seq, load(content, namespace="whole").added) == (0, expected.added)
    for stop_at in range(4, 30, 4):
        with pytest.raises(ZeroDivisionError):
            load(content, progress=lambda done, total, stop_at=stop_at: 1 / (done - stop_at))
    load(content)
    whole, stopped = (Memory(store, name).history() for name in ("whole", "default"))
    assert [(e.key, e.value, e.stated_from) for e in whole] == [(e.key, e.value, e.stated_from) for e in stopped]


def test_a_write_that_comes_between_the_look_and_the_append_is_kept(store, load, monkeypatch):
    load(table("k,1"))

    def overtaken(*arguments):
        monkeypatch.undo()
        Memory(store).put("k", "mine")
        return batching.commit(*arguments)

    monkeypatch.setattr(batching, "commit", overtaken)
    assert (load(table("k,2", "other,2")).added, held(store)) == (1, {"k": "mine", "other": "2"})


def test_imports_that_run_at_once_add_each_fact_once(store, file, monkeypatch):
    monkeypatch.setattr(batching, "BATCH_RECORDS", 50)
    file.write_text(table(*(f"k{number % 170},{number}" for number in range(500))))
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda _: import_file(store, file), range(3)))
    assert (sum(result.added for result in results), store.head.seq, held(store)["k0"]) == (500, 500, "340")


def test_an_import_that_was_killed_can_be_run_again(path, file):
    file.write_text(table(*(f"k{number},v" for number in range(4000))))
    with EventStore(path) as store:
        with running([COMMAND, "import", str(path), str(file)]):
            wait_until(lambda: store.head.seq)
        import_file(store, file)
        assert (store.head.seq, len(held(store)), check_health(store).ok) == (4000, 4000, True)


TIMED = "key,value,date\ngood,1,\n"
GOOD = '{"key": "good", "value": "1"}\n'


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        (TIMED + "k,v,31/02/2024", "Line 3: '31/02/2024' is not a time"),
        (TIMED + "k,v,45292", "Line 3: '45292' is not a time"),
        (TIMED + "\n\nk,one,,two", "Line 5 has more cells"),
        (TIMED + "Total", "Line 3: A fact needs a 'key' and a 'value'"),
        (TIMED + ',"two\nlines"', "Line 3: The key is empty"),
        (TIMED + "eventstore.settings,v", "Line 3: The key .* is reserved"),
        (TIMED + "k" * 1025 + ",v", "Line 3: The key takes 1,025 bytes"),
        (TIMED.encode() + "k,é".encode("cp1252"), "Line 3 is not UTF-8"),
        ("key,value,valid_until\ngood,1\nk,v,2020-01-01", "Line 3: .* needs a valid_from"),
        ("key,value,kind\ngood,1\nk,v,food", "Line 3: There is no kind 'food'"),
        ('{"key": "k", "val\n' + GOOD, "Line 1, column 14 is not valid JSON"),
        ('{"key": "k",\n' + GOOD, "Line 1, column 13 is not valid JSON"),
        ('{"key": "k", "value": [1\n\n' + GOOD, "Line 1, column 25 is not valid JSON"),
        (GOOD + '{"key": "k", "value": 1, "Value": 2}', "Line 2: Two of its fields"),
        (GOOD + '{"key": "k", "value": 99999999999999999999}', "Line 2: .*beyond 64 bits"),
        (f'[\n{GOOD},\n{{"key": null, "value": 1}}]', "Line 4, item 2: The key must be a str"),
        (f'[\n{{"key": "k", "value": 1, "key": "l"}},\n{GOOD}]', "line 2 .* field 'key' twice"),
        (f'{{"facts": [\n{GOOD},\n5]}}', "Line 4, item 2: A fact needs"),
        (TIMED + "k,v,202401151030", "Line 3: '202401151030' is not a time"),
    ],
    ids=range(19),
)
@pytest.mark.parametrize("store", ["memory"], indirect=True)
def test_a_bad_record_refuses_the_file_or_is_skipped_and_either_way_has_its_line(store, load, content, fault):
    with pytest.raises(InvalidInputError, match=fault) as refusal:
        load(content)
    assert store.head.seq == 0
    result = load(content, skip_bad=True)
    assert (held(store), result.skipped) == ({"good": "1"}, 1)
    assert result.faults[0] in str(refusal.value)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (TIMED + 'k,"open\nl,v\n', "row that begins on line 3 is not valid CSV"),
        (f"[\n{GOOD}{GOOD}]", "Line 3, column 1 is not valid JSON: Expecting ','"),
        ("key,value,Value\nk,1,2", "column 'value' twice"),
        ("name,text\nk,v", "columns 'key' and 'value'. It begins 'name,text'"),
        ('{"home": "Oslo"}', "not in a format that can be imported. This has 'home'"),
        ("key,value\n", "holds no records"),
        ("key,value\n,v", "no records that could be read. Line 2"),
        (CSV.encode("utf-16"), "not UTF-8"),
        ("key,value\nzip,1\n\nValue,Key\nLyon,town", "Line 4 is the header of another table"),
    ],
    ids=range(9),
)
@pytest.mark.parametrize("store", ["memory"], indirect=True)
def test_a_file_that_cannot_be_read_on_is_refused_even_with_skip_bad(store, load, content, cause):
    with pytest.raises(InvalidInputError, match=cause):
        load(content, skip_bad=True)
    assert store.head.seq == 0


def test_a_broken_line_can_be_skipped_after_a_long_first_one(store, load):
    result = load(
        lines([{"key": "long", "value": "x" * 2 * json_records.WINDOW_CHARACTERS}]) + "{cut\n" + GOOD, skip_bad=True
    )
    assert (result.added, result.skipped) == (2, 1)


def test_the_command_lists_the_first_records_that_it_skips(path, file, monkeypatch):
    monkeypatch.setattr(record_checks, "MAX_FAULTS_LISTED", 1)
    file.write_text(table("a,1", ",2", ",3"))
    assert "--skip-bad" in cli("import", path, file, exit_code=1).stderr
    assert cli("import", path, file, "--skip-bad", "--dry-run").stdout.splitlines() == [
        "Would add 1 entry to default.",
        "Would skip 2 bad records. The first 1:",
        "  Line 3: The key is empty.",
    ]
    assert not path.exists()
    [result] = cli_json("import", path, file, "--skip-bad", "--format", "facts")
    assert (result["added"], result["skipped"]) == (1, 2)


@pytest.mark.parametrize(
    "record",
    [
        lambda n: {"key": f"k{n}", "value": n},
        lambda n: {"role": "user", "content": str(n), "conversation": "c", "timestamp": n + 1},
    ],
    ids=["facts", "chat"],
)
def test_memory_does_not_grow_with_the_records(path, file, monkeypatch, record):
    """A dry run against the first half reads, matches and drafts as an import does, with no cache to blur it."""
    monkeypatch.setattr(batching, "BATCH_RECORDS", 20)
    monkeypatch.setattr(json_records, "WINDOW_CHARACTERS", 1000)
    monkeypatch.setattr("eventstore.tools.formats.detection._PREFIX_CHARACTERS", 1000)
    monkeypatch.setattr("eventstore.log.scan._ROWS_PER_FETCH", 16)
    monkeypatch.setattr("eventstore.tools.ingest.keyed.MAX_KEYS_PER_TXN", 16)
    peaks = []
    with EventStore(path) as store:
        for count in (200, 2200):
            file.write_text(lines(map(record, range(count // 2))))
            import_file(store, file)
            file.write_text(lines(map(record, range(count))))
            with peak_heap() as peak:
                assert import_file(store, file, dry_run=True).added == count // 2
            peaks += peak
    assert peaks[1] - peaks[0] < 2000 * 20


def test_an_edit_stays_protected_after_an_import_has_shortened_the_version_before_it(store, tmp_path):
    file = tmp_path / "facts.csv"
    file.write_text("key,value,valid_from,valid_until\nk,b,2020-01-01,2024-01-01\n")
    import_file(store, file)
    Memory(store).put("k", "mine")
    file.write_text("key,value,valid_from,valid_until\nk,b,2020-01-01,2023-01-01\nk,new,,\n")
    assert [import_file(store, file).added for _ in range(2)] == [1, 0]
    assert Memory(store).get("k").value == "mine"
