"""The SQL export agrees with /predict for every column type, or gives NULL or an error."""

import unicodedata
from datetime import UTC, date, datetime, timedelta
from functools import cache

import numpy as np
import polars as pl
import psycopg
import pytest
from sqlalchemy import make_url

from service.export.sql import MAX_EXACT_LEVELS
from tests.support.client import assert_success, make_unique_name
from tests.support.databases import DATABASE_KINDS, create_empty_database
from tests.support.export_runners import SqlRunner, fetch_export

NULL_RESULT = (None, None)


@pytest.fixture(scope="module")
def postgres_url():
    with create_empty_database("postgres") as url:
        yield url


@pytest.fixture
def postgres(postgres_url):
    return SqlRunner(postgres_url)


@pytest.fixture(params=DATABASE_KINDS)
def runner(request):
    return SqlRunner(None) if request.param == "sqlite" else request.getfixturevalue("postgres")


def train_model(api, values, **options):
    """Train on the column x, in which each of `values` has a different rate of positive labels."""
    rows = [
        (value, int(repeat <= index))
        for index, value in enumerate(values)
        for repeat in range(len(values) + 2)
    ]
    x, y = zip(*rows, strict=True)
    return api.train_model({"x": x, "y": y}, validation=None, **options)


@pytest.fixture(scope="module")
def get_category_model(api):
    return cache(lambda *levels: train_model(api, levels, types={"x": "category"}))


@pytest.fixture(scope="module")
def number_model(api):
    return train_model(api, [None, -2.5, 0.5, 4.5, 12.5])


@pytest.fixture(scope="module")
def date_model(api):
    days = [date(2023, 11, 1) + timedelta(days=17 * index) for index in range(22)]
    return train_model(api, [None, *days])


def run_export(api, runner, model, values, column_type="text"):
    query = fetch_export(api, model, format="sql", dialect=runner.dialect).text
    return runner.run_query(query, [{"x": value} for value in values], types={"x": column_type})


def predict_values(api, model, values):
    return format_expected(api.predict(model, [{"x": value} for value in values]))


def predict_file(api, model, content):
    response = api.post("/predict", params={"model": model["ref"]}, content=content)
    return format_expected(assert_success(response)["predictions"])


def format_expected(predictions):
    return [
        (prediction["label"], pytest.approx(prediction["probability"], abs=1e-9, rel=0))
        for prediction in predictions
    ]


# Categories


@pytest.mark.parametrize("levels", [("t", "f"), ("T", "F"), ("true", "false"), ("t", "f", "other")])
@pytest.mark.parametrize("column_type", ["boolean", "pg_temp.flag"])
def test_postgres_boolean_matches_its_levels(
    api, postgres_url, get_category_model, levels, column_type
):
    model = get_category_model(*levels)
    with psycopg.connect(postgres_url) as connection:
        connection.execute("CREATE DOMAIN pg_temp.flag AS boolean")
        connection.execute(f"CREATE TEMP TABLE input (x {column_type})")
        connection.execute("INSERT INTO input VALUES (true), (false), (NULL)")
        actual = connection.execute(fetch_export(api, model, format="sql").text).fetchall()
    assert actual == predict_values(api, model, [*levels[:2], None])


@pytest.mark.parametrize("levels", [("yes", "no"), ("Y", "N"), ("on", "off")])
def test_boolean_is_null_against_other_spellings(api, runner, get_category_model, levels):
    model = get_category_model(*levels)
    assert run_export(api, runner, model, [True, False], "boolean") == [NULL_RESULT] * 2


@pytest.mark.parametrize(
    ("levels", "matching_dialect"), [((1, 0), "sqlite"), (("t", "f"), "postgresql")]
)
def test_boolean_matches_only_the_output_of_its_database(
    api, runner, get_category_model, levels, matching_dialect
):
    model = get_category_model(*levels)
    expected = (
        predict_values(api, model, levels)
        if runner.dialect == matching_dialect
        else [NULL_RESULT] * 2
    )
    assert run_export(api, runner, model, [True, False], "boolean") == expected


@pytest.mark.parametrize(
    "column_type", ["numeric(4,2)", "numeric", "real", "double precision", "text"]
)
def test_decimal_column_matches_numeric_levels(api, runner, get_category_model, column_type):
    model = get_category_model(2.0, 2.5, 0.1, -3.0, 0.0, 10.0)
    values = ["2.00", "2.50", "0.10", "-3.0", "-0.0", "10", "7.25", None]
    assert run_export(api, runner, model, values, column_type) == predict_values(api, model, values)


@pytest.mark.parametrize(
    ("levels", "column_type", "values"),
    [
        ((1, 2, 10**15), "bigint", [1, 2, 3, 10**15]),
        ((1, 2, 10**15), "double precision", [1.0, 2.5, 1e15]),
        ((1, 2, 10**6), "real", [1e6]),
        ((1 / 3, 1e-7, 1e22), "double precision", [1 / 3, 1e-7, 1e22, 0.3333]),
        ((1, 2, 20), "text", ["02", "2.", "+2.0", " 2.0\t", "2e1", ".2e2", "2.0x", "2,0", "."]),
        (("2.50", "2.5", "02", "low"), "text", ["2.50", "2.500", "02", "2", "2.0"]),
        (("true", "false"), "text", ["TRUE", "t", "1", "0", "yes"]),
        (("a", "bc", "é"), "char(5)", ["a", "BC", "É", "", "d"]),
        (("NA", "US", "DE"), "text", ["NA", "na", "n/a", "\tnull\n"]),
        (("10.0.0.1", "10.0.0.2"), "inet", ["10.0.0.1", "10.0.0.3"]),
    ],
)
def test_category_column_agrees(api, runner, get_category_model, levels, column_type, values):
    model = get_category_model(*levels)
    assert run_export(api, runner, model, values, column_type) == predict_values(api, model, values)


def test_non_ascii_decimal_is_null_against_numeric_levels(api, runner, get_category_model):
    values = ["２.０", "2.0\N{NO-BREAK SPACE}"]
    assert run_export(api, runner, get_category_model(1, 2, 20), values) == [NULL_RESULT] * 2


def test_levels_match_in_any_case_unicode_form_and_whitespace(api, runner, get_category_model):
    levels = ("Élan", "Straße", "MASSE", "Москва", "ΟΔΟΣ", "İzmir", "Việt", "서울", "office", "kg")
    model = get_category_model(*levels)
    values = [
        f"{padding}{unicodedata.normalize(form, convert(word))}{padding}"
        for word in (
            *levels,
            "Maße",
            "oﬃce",
            "\N{KELVIN SIGN}g",
            "mОсКвА",
            "Омск",
            "Elan",
            "서",
            "",
        )
        for convert in (str, str.lower, str.upper, str.swapcase)
        for form in ("NFC", "NFD")
        for padding in ("", " ", "\t\r\n", "\N{NO-BREAK SPACE}\N{IDEOGRAPHIC SPACE}")
    ]
    assert run_export(api, runner, model, values) == predict_values(api, model, values)


def test_unordered_combining_marks_agree_or_are_null(api, runner, get_category_model):
    model, values = get_category_model("Việt", "Lào"), ["Viê\N{COMBINING DOT BELOW}t"]
    expected = [NULL_RESULT] if runner.dialect == "sqlite" else predict_values(api, model, values)
    assert run_export(api, runner, model, values) == expected


@pytest.mark.parametrize("level_count", [5, MAX_EXACT_LEVELS + 1])
def test_levels_that_differ_only_in_case_ignore_the_collation(api, runner, level_count):
    x = np.tile(np.arange(level_count), 6)
    rows = {"x": x, "y": np.arange(len(x)) // level_count <= x % 5}
    trained_model = api.train_model(rows, types={"x": "category"}, lam=1, validation=None)
    document = fetch_export(api, trained_model).json()
    document["encoding"]["features"][0]["levels"][:5] = ["ab", "AB", "na", "NA", "i"]
    response = api.post("/models", json=document | {"name": make_unique_name()})
    model = assert_success(response)["name"]
    collation = "NOCASE" if runner.dialect == "sqlite" else '"tr-x-icu"'
    values = ["ab", "AB", "Ab", "na", "NA", "Na", "I"]
    actual = run_export(api, runner, model, values, f"text COLLATE {collation}")
    assert actual == predict_values(api, model, values)


@pytest.mark.parametrize(
    ("column_type", "values"),
    [
        ("date", [date(2024, 1, 2), date(2024, 2, 1)]),
        ("timestamp", [datetime(2024, 1, 2), datetime(2024, 2, 1, 9, 30, 0, 250_000)]),
        ("timestamptz", [datetime(2024, 1, 2, hour, tzinfo=UTC) for hour in (0, 23)]),
    ],
)
def test_postgres_temporal_column_matches_its_levels(
    api, postgres, get_category_model, column_type, values
):
    model = get_category_model(*values)
    levels = fetch_export(api, model).json()["encoding"]["features"][0]["levels"]
    actual = run_export(api, postgres, model, values, column_type)
    assert actual == predict_values(api, model, levels)


def test_latin1_database_runs_the_query(api, postgres_url, get_category_model):
    model, name = get_category_model("Élan", "kiss"), make_unique_name()
    url = make_url(postgres_url).set(database=name).render_as_string(hide_password=False)
    values = ["Élan", " KISS", "other"]
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name} ENCODING LATIN1 LOCALE 'C' TEMPLATE template0")
        try:
            actual = run_export(api, SqlRunner(url), model, values)
            assert actual == predict_values(api, model, values)
        finally:
            connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


# Numbers


@pytest.mark.parametrize(
    ("column_type", "values"),
    [
        ("text", ["1", "+1.5", ".5", "5.", "007", "-1E1", "\t2\r\n", "\tNA\n", "", None]),
        ("text", ["9007199254740993", "123456789012345678901234567890"]),
        ("char(8)", ["1.5", "n/a"]),
        ("real", [0.1, 3.3, None]),
        ("numeric(4,2)", [0.1, 3.3, None]),
        ("smallint", [3, None]),
    ],
)
def test_number_column_agrees(api, runner, number_model, column_type, values):
    actual = run_export(api, runner, number_model, values, column_type)
    assert actual == predict_values(api, number_model, values)


@pytest.mark.parametrize(
    "value", ["1,234", "12abc", "5%", "$5", "abc", "1 2", "1e", "-", ".", "1_000", "1e999", "true"]
)
def test_text_that_is_not_a_number_is_rejected(api, runner, number_model, value):
    if runner.dialect == "sqlite":
        assert run_export(api, runner, number_model, [value]) == [NULL_RESULT]
    else:
        with pytest.raises(psycopg.DataError):
            run_export(api, runner, number_model, [value])


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize(
    ("column_type", "values"),
    [("text", ["Infinity", "-inf", "-nan", "0x10"]), ("double precision", [np.inf, -np.inf])],
)
def test_non_finite_or_hexadecimal_number_is_null(api, runner, class_count, column_type, values):
    theta = [[0, 1]] if class_count == 2 else [[0, 1], [1, 0], [0, -1]]
    model = api.create_model(theta, ["x"], classes=[*range(class_count)])
    assert run_export(api, runner, model, values, column_type) == [NULL_RESULT] * len(values)


@pytest.mark.parametrize("column_type", ["double precision", "real", "numeric", "text"])
def test_nan_is_missing_as_in_a_csv_file(api, runner, number_model, column_type):
    actual = run_export(api, runner, number_model, [np.nan, 1], column_type)
    assert actual == predict_file(api, number_model, "x\nNaN\n1\n")


@pytest.mark.parametrize(("column_type", "value"), [("money", "5"), ("boolean", True)])
def test_postgres_type_that_is_not_a_number_is_an_error(
    api, postgres, number_model, column_type, value
):
    with pytest.raises(psycopg.errors.CannotCoerce):
        run_export(api, postgres, number_model, [value], column_type)


# Dates

ISO_TIMES = [
    "09",
    "0930",
    "09:30",
    "093015",
    "09:30:15,5",
    "093015.25",
    "23:59:59.9999999",
    "24:00",
]
ISO_ZONES = ["", "Z", "+02", "-0230", "+14:00", "-09:18:59"]
NUMERIC_NOTATIONS = ["2024/01/02", "2024.01.02 09:30", "01.02.2024", "2024-01-02 09:30:00 UTC"]
NAMED_NOTATIONS = ["2 Jan 2024", "02-Feb-2024", "January 2, 2024 9:30 PM", "2024-1-2", "1.2.2024"]


def test_iso_text_dates_agree(api, runner, date_model):
    values = [
        f"{day}{time}{zone}"
        for day in ("2024-01-31T", "2024-02-29 ", "19691231T")
        for time in ISO_TIMES
        for zone in ISO_ZONES
    ]
    values += ["20240131", "\t2024-01-31\r\n", "0001-01-01", "9999-12-31", "\tNA", "", None]
    assert run_export(api, runner, date_model, values) == predict_values(api, date_model, values)


def test_microseconds_agree_in_a_steep_trend(api, runner):
    model = train_model(api, [f"2024-01-31T09:30:0{second}" for second in range(5)])
    values = ["2024-01-31T09:30:02.000400", "2024-01-31T09:30:02.123456"]
    assert run_export(api, runner, model, values) == predict_values(api, model, values)


@pytest.mark.parametrize("date_style", ["ISO,MDY", "German,DMY", "SQL,YMD"])
def test_unambiguous_dates_ignore_the_date_style(
    api, postgres, date_model, monkeypatch, date_style
):
    monkeypatch.setenv("PGDATESTYLE", date_style)
    values = NUMERIC_NOTATIONS + NAMED_NOTATIONS
    expected = predict_file(api, date_model, pl.DataFrame({"x": values}).write_csv())
    assert run_export(api, postgres, date_model, values) == expected


def test_sqlite_parses_fixed_width_dates_only(api, date_model):
    expected = predict_file(api, date_model, pl.DataFrame({"x": NUMERIC_NOTATIONS}).write_csv())
    actual = run_export(api, SqlRunner(None), date_model, NUMERIC_NOTATIONS + NAMED_NOTATIONS)
    assert actual == expected + [NULL_RESULT] * len(NAMED_NOTATIONS)


def test_ambiguous_or_invalid_text_dates_are_null(api, runner, date_model):
    values = ["01/02/2024", "1/2/24", "01-02-2024", "24-01-02", "now", "today", "epoch", "infinity"]
    values += ["09:30", "2460000.5", "1706693400", "2024", "2024-W05-3", "2024-01-31T", "soon"]
    values += ["01.02.2024 0930", "2024-01-1T09-03", "2024-01-31T0930:15", "1.02.94024"]
    values += [f"2024-01-31 {time}" for time in ("09:30 EST", "23:59:60", "09:30+2", "BC", "9")]
    assert run_export(api, runner, date_model, values) == [NULL_RESULT] * len(values)


@pytest.mark.parametrize(
    "value", ["2024-02-30", "2023-02-29", "2024-13-01", "0000-01-01", "2024-01-31 24:30:00"]
)
def test_impossible_date_is_rejected(api, runner, date_model, value):
    if runner.dialect == "sqlite":
        assert run_export(api, runner, date_model, [value]) == [NULL_RESULT]
    else:
        with pytest.raises(psycopg.errors.DatetimeFieldOverflow):
            run_export(api, runner, date_model, [value])


@pytest.mark.parametrize(
    ("column_type", "values"),
    [
        ("bigint", [1_706_693_400, 1_701_011_200_000, 2_460_000, 0]),
        ("double precision", [2_460_000.5]),
        ("date", ["infinity", "-infinity", "0044-03-15 BC", "12024-01-01"]),
    ],
)
def test_epochs_and_out_of_range_dates_are_null(api, runner, date_model, column_type, values):
    assert run_export(api, runner, date_model, values, column_type) == [NULL_RESULT] * len(values)
