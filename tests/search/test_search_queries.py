"""Identifiers, compounds, Arabic and Hebrew spellings, phrases, prefixes, all words, and the limits of a query."""
# ruff: noqa: RUF001

import tracemalloc

import pytest

from eventstore import Embedder, EventStore, InvalidInputError, Memory
from eventstore.projections.search import analysis
from eventstore.projections.search.matches import matcher_for
from eventstore.projections.search.parsing import MAX_QUERY_CHARACTERS
from sampling import amount


def holding(*texts, language="english", embedder=None):
    memory = Memory(EventStore.in_memory(), embedder=embedder)
    memory.configure(language=language)
    for number, text in enumerate(texts):
        memory.put("k" + "x" * number, text)
    return memory


def found(memory, query, **options):
    return [hit.entry.value for hit in memory.search(query, **options)]


LOOK_ALIKES = """
10.0.1.2 10.0.2.1 10.0.1.20 10.0.1.2.7 110.0.1.2 10.0.1 10.0.1.2:80
fe80::1 fe80::1:1 1::fe80 fe80:1
::1 1 fe80::1
2001:db8:: 2001:db8::1 db8:2001
kim.lee@example.org lee.kim@example.org kim.lee@example.org.uk jo.kim.lee@example.org kim_lee@example.org
https://a.org/x?a=1&b=2 https://a.org/x?a=2&b=1 https://a.org/x?a=1&b=2&c=3
3.11.2 2.11.3 3.11.2-rc1 3.11 3.11.21
2026-03-04 2026-04-03 04-03-2026
10:30 30:10 10:30:10 10.30
/var/log/app /var/app/log /var/log/app/old /var/log/app.1 var/log/app
C:\\Users\\kim C:\\kim\\Users
PROJ-12 PROJ-123 12-PROJ PROJ-12-1
#123 123
550e8400-e29b-41d4-a716-446655440000 550e8400-41d4-e29b-a716-446655440000
C++ C# C C+ C++17
C# C++ C
.NET net ASP.NET
node.js js.node node-js node.json
A- A+ A
AB+ AB- AB
--force force --force-push
user_id id_user user-id
""".strip().splitlines()


@pytest.mark.parametrize("line", LOOK_ALIKES)
@pytest.mark.parametrize("around", ["{}", "({}).", "{}.", "“{}”,", "`{}`?", "**{}**", "<{}>", "{}'s", "{}: ", "是{}的"])
@pytest.mark.in_turn("around")
def test_the_holder_of_an_identifier_ranks_first(line, around):
    wanted, *others = line.split()
    right = f"After a long talk we wrote down {around.format(wanted)} and went home for the day"
    texts = [right, *others, *(f"{other} {other} {other}" for other in others)]
    misleading = Embedder(
        "short", lambda texts: [[len(text) < 40, len(text) >= 40] for text in texts], lambda _: [1, 0]
    )
    talk = holding()
    for text in texts:
        talk.add_message(text + " ?" * (text != right))
    for memory in holding(*texts), holding(*texts, embedder=misleading), talk:
        for query in wanted, f"what about {wanted}?", f"({wanted})":
            hits = memory.search(query, None)
            assert hits[0].entry.value == right
            assert [hit.score for hit in hits] == sorted((hit.score for hit in hits), reverse=True)


@pytest.mark.parametrize(
    ("query", "right", "other"),
    [
        ("10.0.1.2", "see it at http://10.0.1.2:8080/admin", "10.0.1.2.7"),
        ("2026-03-04", "it is at 2026-03-04T10:30:00Z", "2026-04-03"),
        ("3.11.2", "we now run on v3.11.2", "3.11.2.1"),
        ("main.py", "look in src/main.py:42", "py.main"),
        ("getUser", "then we call getUser()", "getUsers"),
        ("api-prod", "it runs on api-prod", "prod-api"),
        ("http server", "the HTTPServerError", "httpd"),
        ("größe", "maxGrößeWert", "maximal"),
    ],
)
def test_an_identifier_is_found_inside_a_longer_one(query, right, other):
    assert found(holding(right, other), query)[0] == right


@pytest.mark.parametrize(
    ("language", "query", "text", "other"),
    [
        ("german", "Versicherungen", "Krankenversicherung", "sicher"),
        ("german", "Kranken", "Krankenversicherung", "Kran"),
        ("german", "Tür", "Haustüren", "natürlich"),
        ("german", "Reis", "Milchreis", "Preis"),
        ("german", "Haus", "Krankenhausaufenthalt", "Maus"),
        ("dutch", "verzekering", "ziektekostenverzekeringen", "zeker"),
        ("dutch", "fiets", "fietsenstalling", "iets"),
        ("swedish", "försäkring", "sjukförsäkringen", "säker"),
        ("swedish", "bil", "lastbilen", "bild"),
        ("danish", "forsikring", "sygeforsikringen", "sikker"),
        ("norwegian", "hage", "barnehagen", "hake"),
        ("finnish", "vakuutus", "sairausvakuutus", "vakaa"),
        *(
            (language, *case)
            for language in ("arabic", "english")
            for case in [
                ("مدرسه", "وبالمدرسة", "مدينة"),
                ("المدرسة", "للمدرسة", "المدينة"),
                ("احمد", "لأَحْمَد", "حامد"),
                ("مستشفي", "المستشفـــى", "مستقبل"),
                ("مسئول", "المسؤول", "سائل"),
                ("2026", "٢٠٢٦", "٢٠٢٥"),
            ]
        ),
        ("english", "ירושלים", "וכשבירושלים", "ירוק"),
        ("none", "בירושלים", "מִירוּשָׁלַיִם", "ירוק"),
        ("none", "הבית", "בבית", "בת"),
        ("none", "שולחן", "השלחן", "שלח"),
        ("none", "תכניה", "בתוכנייה", "תכנית"),
        ("none", 'צה"ל', "בצה״ל", "צהוב"),
        ("none", "גירפה", "ג'ירפה", "גיר"),
        ("none", "שלומ", "שלום", "בלום"),
        ("none", "שיר", "השיר", "שור"),
    ],
)
def test_a_word_is_found_in_compounds_behind_prefixes_and_in_other_spellings(language, query, text, other):
    memory = holding(text, other, language=language)
    assert found(memory, query) == found(memory, query, all_words=True) == [text]
    assert [match[:2] for match in matcher_for(query, language)(f"- {text}.")][:1] == [(2, 2 + len(text))]


def test_the_word_itself_ranks_above_a_compound():
    texts = "Die Versicherung läuft im Mai aus", "Autoversicherung"
    assert found(holding(*texts, language="german"), "Versicherung") == list(texts)


@pytest.mark.parametrize("quotes", ['""', "“”", "„“", "«»", "»«", "””", "「」", "‘’"])
def test_a_phrase_is_demanded_alone_and_preferred_among_words(quotes):
    right = "She likes a cup of tea now and then"
    memory, phrase = holding(right, "tea cup", "cup with tea of cake"), "cup of tea".join(quotes)
    assert found(memory, phrase) == [right]
    assert found(memory, f"{phrase} cake") == [right, "cup with tea of cake", "tea cup"]
    assert found(memory, f"{phrase} cake", all_words=True) == found(memory, "tea of cup".join(quotes)) == []


@pytest.mark.parametrize(
    "message", ['"tea is what I want"', 'a 27" tea 30"', 'tea " "', "*tea* *", "x " * 60_000 + "tea"], ids=range(5)
)
def test_a_chat_message_always_recalls(message):
    assert holding("tea").context(query=message).pieces[0].entry.value == "tea"
    memory = holding()
    memory.add_message("Green tea", conversation="old")
    assert "Green tea" in memory.context(query=message, conversation="new").text


def test_a_prefix_may_be_longer_than_the_stem_and_later_words_leave_the_past_alone():
    memory = holding("run", "rung")
    before = memory.at(None)
    memory.put("later", "running")
    assert "running" in found(memory, "runn*")
    assert "rung" not in found(memory, "runn*")
    assert found(before, "runn*") == []


def test_all_words_leaves_out_neighbours_and_is_in_the_receipt():
    memory = holding("green tea", "green hat", embedder=Embedder("same", lambda texts: [[1]] * len(texts)))
    for text in ("Green teas?", "Yes"):
        memory.add_message(text)
    hits = memory.search("the gre* tea", all_words=True)
    assert {hit.entry.value for hit in hits} == {"green tea", "Green teas?"}
    receipt = memory.record(hits)
    assert memory.at(receipt.data["point"]).search("the gre* tea", **receipt.data["options"]) == hits


def test_a_query_past_the_limit_is_refused_but_a_long_value_has_similar_ones():
    long = "tea " * (MAX_QUERY_CHARACTERS // 4)
    memory = holding(long + "cake", "tea")
    assert len(memory.search(long)) == 2
    with pytest.raises(InvalidInputError, match="limit is 100,000"):
        memory.search(long + "s")
    assert [hit.entry.value for hit in memory.similar("k")] == ["tea"]


@pytest.mark.parametrize("unit", ["word ", "x", "a,", "成语", "\u0301\u0316"])
def test_a_large_value_is_indexed_without_a_list_of_all_its_words(unit, monkeypatch):
    monkeypatch.setattr(analysis, "SLICE_CHARACTERS", analysis.SLICE_CHARACTERS // (scale := amount(4, long=1)))
    text = unit * (1_000_000 // scale // len(unit)) + " needle"
    memory = holding(text)
    tracemalloc.start()
    hits = memory.search("needle")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(hits) == 1
    assert peak < 40 * len(text)


@pytest.mark.parametrize(
    ("query", "right", "other"),
    [
        ("C", "C", "C++ C#"),
        ("written in C?", "written in C and C++", "written in C#"),
        ("50%", "50%", "50"),
        ("__init__", "pkg/__init__.py", "init"),
        ("invoiceTotal", "parseInvoiceTotal", "totally"),
        ("getUserId", "get_user_id", "x"),
        ("base64", "toBase64String", "base 64"),
        ("utf8 decoder", "UTF8Decoder", "utf"),
        ("bucket", "S3Bucket", "x"),
        ("10.0.*", "10.0.1.2", "0.10.1"),
        ("PROJ-1*", "PROJ-123", "1-PROJ"),
        ("/var/log/*", "/var/log/app", "/log/var"),
        ("*10.0.1.2* pri*", "10.0.1.2", "10.0.2.1"),
        ("iphone", "الـiPhone", "x"),
        ("2024", "ב2024", "x"),
    ],
)
def test_what_was_typed_ranks_above_a_shorter_look_alike(query, right, other):
    text = f"After a long talk we put down {right} and went home"
    assert found(holding(text, other), query)[0] == text


def test_a_compound_may_begin_with_two_letters():
    assert found(holding("elbilen", "bilde", language="norwegian"), "bil") == ["elbilen"]


def test_all_words_finds_a_name_inside_a_longer_one():
    assert found(holding("parseInvoiceTotal", "invoice"), "invoiceTotal", all_words=True) == ["parseInvoiceTotal"]
    assert found(holding("on youtube", "a tube"), "YouTube", all_words=True) == ["on youtube"]


def test_a_phrase_may_end_in_a_prefix():
    memory = holding("green teapots", "teapots green", "green hat, tea", "green")
    assert found(memory, '"green te*"') == found(memory, '"green teapots*"') == ["green teapots"]
    assert len(found(memory, '"teap*"')) == 2


def test_a_phrase_does_not_run_from_one_text_into_the_next():
    memory = holding(["is green", "tea is not"], {"green": "tea"}, ["green\ntea"])
    memory.put("green", "tea")
    assert found(memory, '"green tea"') == [["green\ntea"]]


@pytest.mark.parametrize("pattern", ["java.util.*", "foo.*", "/var/log/*"])
def test_a_pattern_with_an_asterisk_finds_itself(pattern):
    memory = holding(f"use {pattern}")
    assert found(memory, f'"{pattern}"') == found(memory, pattern, all_words=True) == [f"use {pattern}"]
