"""Numbers and dates as people write them, and how a column's one notation is settled."""

from datetime import UTC, date, datetime

import pytest
from babel.dates import format_date
from babel.numbers import format_currency, format_decimal
from hypothesis import given, settings
from hypothesis import strategies as st

from rowwise.encoding.notation import Notation, amount_of, number_of
from rowwise_tasks.data.columns import Columns
from rowwise_tasks.data.sources import BadFile
from tests.logs import as_json_lines
from tests.tasks.data.reading import read_file

SEEDED = settings(derandomize=True, deadline=None, max_examples=60)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("notations")


def column(cells, delimiter=";"):
    return f"id{delimiter}x\n" + "".join(f'a{delimiter}"{cell}"\n' for cell in cells)


def numbers(folder, cells, delimiter=";", **form):
    columns = Columns(("id",), ("x",))
    rows, notes = read_file(folder / "a.csv", column(cells, delimiter), columns, **form)
    return rows["numeric_0"], notes


def times(folder, cells, **form):
    columns = Columns(("id",), (), time="x")
    rows, notes = read_file(folder / "a.csv", column(cells), columns, **form)
    return [datetime.fromtimestamp(x, UTC).isoformat()[:19] for x in rows["time"]], notes


@SEEDED
@given(
    st.lists(st.integers(-(10**11), 10**11), min_size=1, max_size=8),
    st.sampled_from(["en_US", "de_DE", "fr_FR", "de_CH", "en_IN", "sv_SE", "pl_PL", "pt_BR"]),
    st.sampled_from([None, "USD", "EUR", "PLN", "BRL"]),
    st.sampled_from(["standard", "accounting"]),
)
def test_amounts_read_back_from_any_usual_locale(folder, cents, locale, currency, style):
    values = [x / 100 for x in cents]
    texts = [
        format_currency(x, currency, locale=locale, format_type=style)
        if currency
        else format_decimal(x, locale=locale)
        for x in values
    ]
    assert numbers(folder, [*texts, format_decimal(0.5, locale=locale)]) == ([*values, 0.5], [])


@pytest.mark.parametrize(
    ("text", "value"),
    {
        **{"7%": 0.07, "12,5 %": 0.125, "(1,234.50)": -1234.5, "$(12)": -12, "12.5-": -12.5},
        **{"$ -": 0, "－１２.５": -12.5, "1,5E+03": 1500, "TRUE": 1, "\\N": None, "12 kr": 12},
        **{"12,- €": 12, "CHF 12.–": 12, "-12,-": -12, "Rp 6.500,5": 6500.5, "600円": 600},
    }.items(),
)
def test_a_cell_has_its_value(folder, text, value):
    assert numbers(folder, [text])[0] == [value]


@pytest.mark.parametrize(
    "text",
    [
        "1,23,4",
        "1.2.3",
        "12 34",
        "1.2k",
        "ca. 12",
        "10²",
        "--5",
        "$5€",
        "(5",
        "1,2345.6",
        "AMD1600",
        "PEN-006",
    ],
)
def test_what_only_resembles_a_number_is_refused(folder, text):
    with pytest.raises(BadFile, match=r"line 3, column 'x': .* is not a number"):
        numbers(folder, ["1", text])


@SEEDED
@given(st.floats(allow_nan=False, allow_infinity=False))
def test_a_plain_number_keeps_its_bits_beside_formatted_ones(value):
    assert amount_of(repr(value)).values["."] == value


@pytest.mark.parametrize(
    "cells", [["$5", "€5"], ["50%", "50"], ["1,5", "1.5"], ["1.000,5", "1,000.5"]]
)
def test_a_column_has_one_notation(folder, cells):
    with pytest.raises(BadFile, match="line 3, column 'x'"):
        numbers(folder, cells)


def test_two_readings_are_named_with_the_setting(folder):
    for cell, delimiter, value in (("1.479", ";", 1.479), ("1,479", ",", 1479)):
        values, (note,) = numbers(folder, ["3", cell], delimiter)
        assert values == [3, value] and "line 3" in note and "data.format.decimal" in note
    with pytest.raises(BadFile, match=r"line 2.* could be 1479 or 1\.479.*data\.format\.decimal"):
        numbers(folder, ["1,479"])
    assert numbers(folder, ["1,479"], decimal=",") == ([1.479], [])
    with pytest.raises(BadFile, match=r"2024-04-03 or 2024-03-04.*data\.format\.date_order"):
        times(folder, ["03/04/2024"])
    assert times(folder, ["03/04/2024"], date_order="month_first") == (["2024-03-04T00:00:00"], [])
    found, (note,) = times(folder, ["21.08.24"])
    assert found == ["2024-08-21T00:00:00"] and "'year_first' for 2021-08-24" in note


def test_an_hour_needs_no_minutes(folder):
    assert set(times(folder, ["2024/01/05 15", "Jan 5, 2024 3 PM"])[0]) == {"2024-01-05T15:00:00"}


def test_a_percent_model_does_not_take_a_bare_percentage_for_a_hundred_times_as_much():
    assert [number_of(x, (), Notation(".", "%")) for x in ("20%", "0.2", 0.2)] == [0.2] * 3
    with pytest.raises(ValueError, match="has no % sign"):
        number_of("20", (), Notation(".", "%"))


def test_a_quoted_pair_of_ids_does_not_make_a_fraction_a_thousand(api):
    rows = "".join(
        f'u{n % 4},1.{100 + n},"{n % 5},{n % 7}",{n % 9} kg,AMD{n % 3},{n % 3}\n' for n in range(40)
    )
    found = api.client.suggest(api.upload(f"user,x,tag_ids,load,cpu,y\n{rows}".encode()), label="y")
    assert "It is read as 1.1." in found["warnings"][0] and "'kg'" in found["left_out"]["load"]
    assert list(found["spec"]["embedding"]["features"]) == ["user", "tag_ids", "cpu"]


def test_a_cell_far_down_settles_those_above(folder):
    values, notes = numbers(folder, ["1.479"] * 150_000 + ["2,5"])
    assert (set(values), notes) == ({1479, 2.5}, [])


def test_a_json_number_is_never_in_doubt(folder):
    rows, columns = [{"x": 1.479, "y": "2,5"}], Columns((), ("x", "y"))
    for form in ({}, {"decimal": ","}):
        found = read_file(folder / "a.jsonl", as_json_lines(rows), columns, **form)
        assert found == ({"numeric_0": [1.479], "numeric_1": [2.5]}, [])


@SEEDED
@given(
    st.lists(st.dates(date(1000, 1, 1), date(9999, 12, 31)), max_size=5),
    st.sampled_from(["dd/MM/y", "M/d/y", "d.M.y", "y/M/d", "d MMM y", "MMMM d, y", "dd-MMM-y"]),
    st.sampled_from(["en", "de", "fr", "es"]),
)
def test_dates_read_back(folder, days, pattern, locale):
    days = [*days, date(2024, 8, 21)]
    texts = [format_date(day, pattern, locale) for day in days]
    assert times(folder, texts) == ([f"{day}T00:00:00" for day in days], [])


@pytest.mark.parametrize(
    "text",
    [
        *(
            "2024-08-21T21:05Z",
            "2024-08-21 21:05:00.000 UTC",
            "2024/08/21 23:05+02",
            "20240821T2105",
        ),
        *("8/21/2024 9:05 PM", "21.08.2024, 21:05", "Aug 21st, 2024 at 9:05 p.m."),
        *("Wed, 21 Aug 2024 21:05:00 GMT", "Wed Aug 21 22:05:00 2024 +0100"),
        *("21/Aug/2024:16:05:00 -0500", "Wed Aug 21 2024 23:05:00 GMT+0200 (CEST)"),
        *(
            "2024年8月21日 21:05",
            "2024-8-21T21:05",
            "21. August 2024 21:05 Uhr",
            "21/8/2024 9:05 p. m.",
        ),
    ],
)
def test_a_time_is_read_in_any_usual_spelling(folder, text):
    assert times(folder, [text])[0] == ["2024-08-21T21:05:00"]


@pytest.mark.parametrize("text", ["30/02/2024", "21:05", "21/08/2024 25:00", "2024-08-21 9:05 CET"])
def test_what_is_no_certain_time_is_refused(folder, text):
    with pytest.raises(BadFile, match=r"line 2.* is not a date"):
        times(folder, [text])


def spec_on(train):
    data = {"train": train, "label": "y", "task": "regression", "numeric": ["price"]}
    return {"data": data, "embedding": {"columns": ["id"]}, "training": {"epochs": 1}}


def prices(*cells):
    return ("id;price;y\n" + "".join(f"a;{x};{i % 3}\n" for i, x in enumerate(cells * 10))).encode()


def test_a_later_file_settles_an_earlier_one(api, encode):
    encoder, *_ = encode(spec_on([api.upload(prices("1.000")), api.upload(prices("1000,0"))]))
    assert encoder.numeric["price"].mean == 1000


def test_one_files_setting_does_not_decide_for_another(api, encode):
    told = {"source": api.upload(prices("1,5")), "format": {"decimal": ","}}
    encoder, *_ = encode(spec_on([told, api.upload(prices("1.500"))]))
    assert encoder.numeric["price"].mean == 1.5


def test_the_model_keeps_the_notation_for_predictions_evaluations_and_warm_starts(
    api, train, tmp_path
):
    job = train(api.post(spec_on(api.upload(prices("1.479,5 €", "20 €", "900 €")))))
    assert api.client.layout(job["id"])["notations"] == {"price": {"decimal": ","}}
    rows = [{"id": "a", "price": x} for x in (1479, "1.479", "1.479,00 €", "1479.0", "1,479")]
    scores = api.predict(job, rows)
    assert len(set(scores[:4])) == 1 and scores[4] != scores[0]
    assert api.download(job, tmp_path / "model").predict(rows) == pytest.approx(scores)
    faults = api.faults(f"/v1/jobs/{job['id']}/predict", {"rows": [{"id": "a", "price": "$5"}]})
    assert "is not in €" in faults["/rows/0/price"]

    files = [api.upload(prices(x)) for x in ("1.479", "1479")]
    open_, plain = (train(api.evaluate(job, file)) for file in files)
    assert open_["test_metrics"] == plain["test_metrics"] and not open_["warnings"]
    warm = [
        train(api.post({"warm_start": {"job": job["id"]}, "data": {"train": x}})) for x in files
    ]
    assert api.outcome(warm[0]) == api.outcome(warm[1])


def test_text_with_a_point_is_read_as_before_where_the_files_had_no_thousands_points(api, train):
    spec = spec_on(api.upload(prices("1,5", "20")))
    spec["data"]["format"] = {"decimal": ","}
    rows = [{"id": "a", "price": x} for x in (1.479, "1.479", "1,479")]
    assert len(set(api.predict(train(api.post(spec)), rows))) == 1


def test_a_doubt_that_only_the_whole_file_shows_is_warned_of_by_the_job(api, train, monkeypatch):
    monkeypatch.setattr("rowwise_tasks.validation.survey._SAMPLED_FILES", 1)
    job = train(api.post(spec_on([api.upload(prices("3")), api.upload(prices("1.479"))])))
    assert "could be" not in str(job["warnings"])
    assert "could be 1.479 or 1479" in str(api.list(job, "events"))
