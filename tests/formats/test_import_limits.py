"""The limits on the JSON that an import parses at once, and the large files that stream past them."""

import io
import json

import pytest

from eventstore import EventStore, InvalidInputError, Memory
from eventstore.tools.exporters import export_file
from eventstore.tools.importers import import_file
from eventstore.tools.textio import json_limits, json_records, records
from support import peak_heap

pytestmark = pytest.mark.in_ram

EXPORT = '{"format": "eventstore.memory", "version": 1, %s}'


@pytest.fixture
def small_limits(monkeypatch):
    monkeypatch.setattr(records, "MAX_RECORD_CHARACTERS", 20_000)
    for name in ("MAX_VALUES", "MAX_EMPTY_RECORDS", "MAX_FIELDS"):
        monkeypatch.setattr(json_limits, name, 1000)
    monkeypatch.setattr(json_records, "WINDOW_CHARACTERS", 100)
    monkeypatch.setattr(json_records, "PART_VALUES", 200)
    monkeypatch.setattr(json_records, "PART_CHARACTERS", 4000)


@pytest.fixture
def here():
    with EventStore.in_memory() as store:
        yield store


def load(store, folder, text, **options):
    (folder / "file").write_text(text)
    return import_file(store, folder / "file", **options)


def read(text):
    return list(json_records.read_json(io.StringIO(text)))


@pytest.mark.parametrize("item", ["[]", "{}", '"a"', "0", '{"a":{"b":0}}'])
@pytest.mark.parametrize("shape", ['[{"mapping": [%s]}]', '{"messages": [%s]}', '{"a": {"b": [%s]}}'])
def test_many_values_are_refused_before_they_are_parsed(small_limits, item, shape):
    file = io.StringIO(shape % ",".join([item] * 100_000))
    with peak_heap() as peak, pytest.raises(InvalidInputError, match="line 1 has over 1,000 values"):
        list(json_records.read_json(file))
    assert peak[0] < 400_000


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('["' + "a" * 30_000 + '"]', "over 20,000 characters"),
        ('{"key": "a", "value": 1}\n"' + "a" * 30_000 + '"', "line 2 has over 20,000 characters"),
        ('{"key": "a", "value": 1}\n[' + "0," * 2000 + "0]", "line 2 has over 1,000 values"),
        (json.dumps(dict.fromkeys(range(2000))), "over 1,000 (fields|values)"),
        (json.dumps([[]] * 2000), "1,000 empty records in a row"),
        (EXPORT % f'"strata": {json.dumps({"learning": [[]] * 5000})}', "values, which is the limit"),
        ('{"key": "a", "value": ' + "9" * 5000 + "}", "over 4,300 digits"),
        ('{"key": "a", "value": 1, "valid_from": ' + "[" * 600 + "]" * 600 + "}", "over 500 levels"),
        (
            EXPORT % '"events": [{"seq": 1, "time": "2020-01-01", "type": "\\ud800", "hash": "0000000000000000"}]',
            "type",
        ),
        ("[" * 15_000, "nested too deep"),
        (EXPORT % f'"seq": {2**64}', "seq"),
        (EXPORT % '"seq": "\\ud800"', "not valid Unicode"),
    ],
    ids=range(12),
)
def test_a_refusal_names_its_cause(small_limits, here, tmp_path, text, message):
    with pytest.raises(InvalidInputError, match=message):
        load(here, tmp_path, text)
    assert here.head.seq == 0


@pytest.mark.parametrize("shape", ['[\n{"a": [%s]}]', '{"a":\n[%s]}'])
def test_the_limit_on_values_is_exact(small_limits, shape):
    assert len(read(shape % ",".join("0" * 999))[-1].value["a"]) == 999
    with pytest.raises(InvalidInputError, match="over 1,000 values"):
        read(shape % ",".join("0" * 1000))


def test_brackets_and_commas_in_text_are_not_values(small_limits):
    value = {"text": '[{,"\\' * 2000}
    assert [record.value for record in read(json.dumps([value, value]))] == [value, value]


@pytest.mark.parametrize("indent", [None, 1])
def test_a_large_wrapper_is_read_in_parts(small_limits, here, tmp_path, indent):
    memories = [{"id": number, "memory": f"text {number}"} for number in range(700)]
    text = json.dumps({"count": 700, "results": memories, "relations": [1]}, indent=indent)
    parts = read(text)
    items = [item for part in parts for item in part.items("results")]
    assert [item.value for item in items] == memories
    assert items[-1].location == f"Line {4 + 4 * 699 if indent else 1}, item 700"
    assert {part.value["count"] for part in parts} == {700}
    result = load(here, tmp_path, text)
    assert (result.added, result.notes) == (700, ["Left out the relations of mem0's graph."])


def test_an_export_may_be_larger_than_a_record(small_limits, here, tmp_path):
    for namespace in ("a", "a/b"):
        for number in range(150):
            Memory(here, namespace).put(f"k{number}", "text " * 40)
    export_file(Memory(here, "a"), tmp_path / "export.json")
    assert import_file(here, tmp_path / "export.json", "copy").added == 300


def test_a_document_whose_second_line_opens_an_object_is_not_json_lines(here, tmp_path):
    load(here, tmp_path, '{"key": "a", "value":\n{"x": 1}}\n')
    assert Memory(here).get("a").value == {"x": 1}


def test_a_device_is_refused(here):
    with pytest.raises(InvalidInputError, match="It is a device"):
        import_file(here, "/dev/zero")


def test_records_of_no_known_format_are_not_held_in_memory(here, tmp_path):
    (tmp_path / "file").write_text((json.dumps({"unknown": [[0]] * 10_000}) + "\n") * 20)
    with peak_heap() as peak, pytest.raises(InvalidInputError, match="Line 1 is not in a format"):
        import_file(here, tmp_path / "file")
    assert peak[0] < 8_000_000  # One record takes about 1 MB.


def test_a_wrapper_keeps_its_item_numbers_while_its_format_is_unknown(small_limits, here, tmp_path):
    others = [{"other": number} for number in range(501)]
    result = load(
        here, tmp_path, json.dumps({"conversations": [*others, {"role": "user", "content": "Hi"}]}), skip_bad=True
    )
    assert (result.added, result.skipped) == (1, 501)
    assert "conversation 501" in result.faults[-1]


@pytest.mark.parametrize("namespace", ["a", "a/b"])
@pytest.mark.parametrize("value", [[0] * 1100, "\x01" * 4000], ids=["values", "characters"])
def test_an_export_says_if_one_item_is_too_large_to_import(small_limits, here, tmp_path, namespace, value):
    Memory(here, namespace).put("k", value)
    result = export_file(Memory(here, "a"), tmp_path / "export.json")
    assert "An import will refuse it, since one of its items has over" in repr(result)
    with pytest.raises(InvalidInputError, match="which is the limit"):
        import_file(here, tmp_path / "export.json", "copy")
