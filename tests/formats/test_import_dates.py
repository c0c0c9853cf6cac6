import pytest

from eventstore import EventStore, InvalidInputError, Memory
from import_samples import load


def table(*dates):
    return "key;value;date\n" + "".join(f"k{number};v;{date}\n" for number, date in enumerate(dates))


def first_time(tmp_path, content, **options):
    with EventStore.in_memory() as store:
        load(store, tmp_path, content, **options)
        return Memory(store).get("k0").valid_from.strftime("%Y-%m-%d %H:%M")


@pytest.mark.parametrize(
    ("dates", "time"),
    [
        (["March 1st, 2024"], "2024-03-01 00:00"),
        (["1-Mar-24"], "2024-03-01 00:00"),
        (["1. März 2024 um 14:30 Uhr"], "2024-03-01 14:30"),
        (["1 de marzo de 2024"], "2024-03-01 00:00"),
        (["Fri, 01 Mar 2024 14:30:00 +0100"], "2024-03-01 13:30"),
        (["Fri Mar 01 2024 14:30:00 GMT-0500 (Eastern Standard Time)"], "2024-03-01 19:30"),
        (["Sept. 3, 2024 at 12:05\u202fAM"], "2024-09-03 00:05"),
        (["2024-03-01 2:30 pm"], "2024-03-01 14:30"),
        (["2024/3/1 9:05"], "2024-03-01 09:05"),
        (["1/2/2024 12pm", "13/2/2024"], "2024-02-01 12:00"),
        (["1/2/24 2.30 p.m.", "2024-01-01", "2/13/24"], "2024-01-02 14:30"),
        (["01.02.99", "31.12.99"], "1999-02-01 00:00"),
        (["01-02-2024", "25-02-2024"], "2024-02-01 00:00"),
        (["3/3/24"], "2024-03-03 00:00"),
        (["25/03/24"], "2024-03-25 00:00"),
    ],
)
def test_a_date_is_read_as_it_was_typed(tmp_path, dates, time):
    assert first_time(tmp_path, table(*dates)) == time


def test_a_date_takes_its_time_of_day_from_the_next_column(tmp_path):
    assert first_time(tmp_path, "key,value,date,time\nk0,v,1/2/24,3 PM\nk1,v,1/20/24,\n") == "2024-01-02 15:00"


@pytest.mark.parametrize(
    ("dates", "cause"),
    [
        (["01/02/2024", "03/04/2024"], "Line 2: The date '01/02/2024' is ambiguous.*--date-order dmy"),
        (["01.02.2024", "31.02.2024", "13 Feb 2024"], "ambiguous"),
        (["24-03-15"], "ambiguous.*--date-order ymd"),
        (["13/2/2024", "1/2/2024", "2/13/2024"], r"mix the order.*Line 2.*Line 4.*--date-order"),
    ],
)
def test_a_column_that_does_not_settle_its_order_is_refused(store, tmp_path, dates, cause):
    with pytest.raises(InvalidInputError, match=cause):
        load(store, tmp_path, table(*dates), skip_bad=True)
    assert store.head.seq == 0


def test_the_date_order_settles_it(tmp_path):
    days = [first_time(tmp_path, table("01/02/03"), date_order=order)[:10] for order in ("dmy", "mdy", "ymd")]
    assert days == ["2003-02-01", "2003-01-02", "2001-02-03"]
    with pytest.raises(InvalidInputError, match="Line 2: '13/2/24' is not a date with the month first"):
        first_time(tmp_path, table("13/2/24"), date_order="mdy")


@pytest.mark.parametrize("date", ["Mar-24", "30 Feb 2024", "1 Mar 2024 13:00 pm", "1 Mar 2024 9:00 CST", "1 jui 2024"])
def test_what_is_no_whole_date_is_a_bad_record(tmp_path, date):
    with pytest.raises(InvalidInputError, match=r"Line 2: .* is not a time"):
        first_time(tmp_path, table(date))


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_quoted_cell_keeps_its_line_ends(store, tmp_path, end):
    load(store, tmp_path, f'Title{end}key,value{end}k,"a\r\nb\rc\nd"{end}')
    assert Memory(store).get("k").value == "a\r\nb\rc\nd"


def test_a_cell_that_was_imported_with_line_feeds_is_recognised(store, tmp_path):
    load(store, tmp_path, 'key,value\nk,"a\nb"\nk,"c\nd"\n')
    assert load(store, tmp_path, 'key,value\r\nk,"a\r\nb"\r\nk,"c\r\nd"\r\n').added == 0
