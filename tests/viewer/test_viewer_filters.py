"""The text of the metadata filter, against what the library's `where` finds."""

from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eventstore import Entry, EventStore, InvalidInputError, Memory
from eventstore.tools.viewer.entries.filters import FilterBox, chips_of, parse_where

METADATA = {
    "a": {"team": "red", "year": 2025, "tags": ["air", "sea"], "done": True, "source": {"app": "mail"}},
    "b": {"team": "red sox", "year": "2025", "at": datetime(2026, 3, 2, tzinfo=UTC), "url": "http://x/?a=b"},
    "c": {"team": "blue", "year": 900, "at": "2026-02-01", "my name": "O'Neil, Jr."},
    "d": None,
}


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        (None, "abcd"),
        ("  ", "abcd"),
        ("{}", "abcd"),
        ("team=red", "a"),
        (" team == 'red' ", "a"),
        ("team:red", "a"),
        ("team = red sox", "b"),
        ("team=red sox year=2025", "b"),
        ("team: red, year: 2025", "a"),
        ("year=2025 AND team!=red", "b"),
        ('year="2025"', "b"),
        ("year!=2025", "cd"),
        ("year>=1000", "a"),
        ("tags=sea", "a"),
        ("done=True", "a"),
        ("team=null", "d"),
        ("source.app=mail", "a"),
        ("at>2026-01-01", "bc"),
        ("at>2026-03-01", "b"),
        ("url=http://x/?a=b", "b"),
        ('"my name"=O\'Neil, Jr.', "c"),
        ('{"$or": [{"team": "red"}, {"year": 900}]}', "ac"),
        ('{"at": {"$gt": {"$datetime": "2026-03-01T12:00Z"}}}', "b"),
    ],
)
def test_what_people_type_finds_what_they_mean(text, keys):
    with EventStore.in_memory() as store:
        for key, metadata in METADATA.items():
            Memory(store).put(key, 1, metadata=metadata)
        assert "".join(entry.key for entry in Memory(store).entries(where=parse_where(text))) == keys


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("red", "'red' is not a condition"),
        ("team=", "is not a condition"),
        ('team="red', "is not a condition"),
        ("year=>3", "is not a condition"),
        ("team=red or team=blue", 'For "or", write JSON'),
        (r'team="\q"', "bad escape"),
        ('{"team": ', "Line 1, column"),
        ("[1]", "must be a JSON object"),
        ('{"a": {"$like": 1}}', "no operator '.like'"),
        ("done>true", "have an order"),
        ('{"a":' * 500 + "1" + "}" * 500, "nested"),
        ("a=" + "b" * 5000, "longer than"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_filter_is_refused_with_its_cause(text, message):
    with pytest.raises(InvalidInputError, match=message):
        parse_where(text)


NAMES = st.text("ab. =,\"'$\\\n1", max_size=4)
LEAVES = NAMES | st.sampled_from(
    [
        None,
        True,
        0,
        -5,
        2**63,
        1.5,
        1e300,
        float("inf"),
        b"x",
        "true",
        "5",
        "2026-01-01",
        "a and b=c",
        METADATA["b"]["at"],
    ]
)
VALUES = st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner, max_size=2))


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.dictionaries(NAMES, VALUES, min_size=1, max_size=3))
def test_clicking_an_entrys_chips_in_turn_keeps_it_and_drops_others(metadata):
    entry, box = Entry("n", "k", 1, 1, 0, metadata=metadata), FilterBox(None)
    other = Entry("n", "k", 1, 1, 0, metadata=dict.fromkeys(metadata, "other"))
    for chip in (chip for chip in chips_of(entry) if chip.condition):
        box = FilterBox(box.narrowed(chip.condition))
        assert (box.problem, box.accepts(entry)) == (None, True)
        assert not box.accepts(other) or chip.value == "null"  # A missing path equals None.
        assert box.narrowed(chip.condition) == box.text


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.text("a1=<>!:,\"'\\{}$.- e&", max_size=14))
def test_any_text_is_a_filter_or_a_problem(text):
    box = FilterBox(text)
    assert box.text == text
    assert box.where is None or box.problem is None
