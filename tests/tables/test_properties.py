"""Property tests: tables round-trip in every format, and corrupt input gives only 4xx errors."""

import csv
import gzip
import io
import json
from datetime import date, datetime, time

import polars as pl
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from service.errors import ServiceError
from service.tables.options import FORMATS
from tests.support.file_writers import (
    make_image,
    make_workbook,
    make_zip,
    read_zip_members,
    write_to_bytes,
)

FAST_SETTINGS = settings(
    max_examples=80,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
WORDS = ["red", "New York", "a,b", "c;d", "e|f", 'say "hi"', "two\nlines", "Zürich"]
CELLS = {
    "count": st.integers(-(2**63), 2**63 - 1),
    "size": st.none() | st.floats(allow_nan=False, allow_infinity=False),
    "word": st.none() | st.sampled_from(WORDS),
    "flag": st.booleans(),
    "day": st.dates(date(1900, 1, 1), date(2100, 1, 1)).map(
        lambda day: datetime.combine(day, time())
    ),
}
TABLES = st.lists(st.fixed_dictionaries(CELLS), min_size=1, max_size=8)
# Excel stores 15 significant digits, and its dates in early 1900 are off by one day.
SHEET_CELLS = CELLS | {
    "count": st.integers(-(10**15), 10**15),
    "size": st.none() | st.floats(-1e15, 1e15).map(lambda size: float(f"{size:.15g}")),
    "day": CELLS["day"].filter(lambda day: day.year > 1900),
}
SHEETS = st.lists(st.fixed_dictionaries(SHEET_CELLS), min_size=1, max_size=8)
PAIRS = st.dictionaries(st.integers(1, 500), st.floats(-1e300, 1e300).filter(bool), min_size=1)
SPARSE_ROWS = st.lists(st.tuples(st.integers(-2, 2), PAIRS), min_size=1, max_size=8)
LINE_ENDINGS = ["\n", "\r\n", "\r", " \n\n", " # a note\n"]
WORKBOOK = make_workbook([["a", "b"], [1.5, "x"], [("=1/0", "#DIV/0!"), datetime(2024, 1, 31)]])
SAMPLE_FILES = [
    WORKBOOK,
    make_image(),
    make_image(format="JPEG"),
    make_zip({"a/1.png": make_image(), "b/1.jpg": make_image(format="JPEG")}),
    b"+1 1:0.5 3:-2e3\n-1 qid:2 2:1 # a note\n",
]
TOKENS = [
    *',;\t| "\n\r\n\n{}[]:#-.e%$\0\ufeff',
    *("1", "0", "007", "1.5", "1,234", "9" * 20, "²", "٣", "inf", "NaN", "NA", "true", "a", "id"),
    *("Total", "sep=", "2024-01-31", "1/2/24", "0000-01-01", " 10:00", '{"a":', "PAR1", "x^"),
]
NOISE = st.binary(max_size=60) | st.lists(st.sampled_from(TOKENS), max_size=40).map("".join)
OPTIONS = st.fixed_dictionaries(
    {},
    optional={
        "header": st.booleans(),
        "delimiter": st.sampled_from(", \t\\^"),
        "decimal": st.sampled_from(".,"),
        "skip_rows": st.integers(0, 2),
        "missing_values": st.just(("0", "a")),
        "date_format": st.sampled_from(["%d/%m/%y", "%Y", "%s", "%H:%M", "%F %z"]),
        "columns": st.just(("u", "v")),
    },
)


@st.composite
def generate_csv(draw, records):
    """Draw `records` as CSV bytes in a random dialect and locale."""
    decimal, null_token = draw(st.sampled_from(".,")), draw(st.sampled_from(["", "NA", "?"]))
    date_format = draw(st.sampled_from(["%Y-%m-%d", "%d.%m.%Y", "%d %b %Y"]))

    def format_cell(cell):
        if isinstance(cell, float):
            return f"{cell:.17e}".replace(".", decimal)
        return (
            null_token
            if cell is None
            else cell.strftime(date_format)
            if isinstance(cell, date)
            else cell
        )

    text = io.StringIO()
    writer = csv.writer(
        text,
        delimiter=draw(st.sampled_from(",;\t|")),
        quoting=draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])),
        lineterminator=draw(st.sampled_from(["\n", "\r\n", "\n\n"])),
    )
    writer.writerows(
        [CELLS, *([format_cell(record[name]) for name in CELLS] for record in records)]
    )
    return text.getvalue().encode(draw(st.sampled_from(["utf-8", "utf-8-sig"])))


def write_columnar_files(records):
    frame = pl.DataFrame(records)
    return map(write_to_bytes, (frame.write_parquet, frame.write_ipc, frame.write_ipc_stream))


def write_workbook(records, title_rows=(), corner=(0, 0)):
    return make_workbook(
        [*title_rows, list(CELLS), *([row[name] for name in CELLS] for row in records)], corner
    )


def write_libsvm(rows, separator=" ", line_ending="\n"):
    lines = (
        separator.join([f"{label:+}", *(f"{index}:{value!r}" for index, value in pairs.items())])
        for label, pairs in rows
    )
    return line_ending.join(lines).encode()


@st.composite
def corrupt_bytes(draw, content):
    """Draw `content` truncated, or with one byte replaced."""
    index = draw(st.integers(0, 10_000)) % len(content)
    if draw(st.integers(0, 3)) == 3:
        return content[:index]
    return content[:index] + draw(st.binary(min_size=1, max_size=1)) + content[index + 1 :]


def generate_encodings(records, *extra_files):
    """Return a strategy for `records` as CSV, JSON or one of `extra_files`, possibly compressed."""
    lines = [json.dumps(record, default=str) for record in records]
    non_csv_files = [f"[{','.join(lines)}]".encode(), "\n".join(lines).encode(), *extra_files]
    uncompressed = generate_csv(records) | st.sampled_from(non_csv_files)
    return (
        uncompressed
        | uncompressed.map(gzip.compress)
        | uncompressed.map(lambda content: make_zip({"t": content}))
    )


def is_table_or_client_error(read_table, content, **options):
    try:
        stored = read_table(content, **options)
    except ServiceError as error:
        return 400 <= error.status < 500
    sparse_names = json.loads(stored.metadata.get("logitd.sparse", "[]"))
    names = ["label", *sparse_names] if sparse_names else stored.frame.columns
    return (stored.frame.height, names) == (stored.profile.row_count, list(stored.types))


@FAST_SETTINGS
@given(records=TABLES, data=st.data())
def test_table_round_trips_in_any_format(read_table, records, data):
    assert (
        read_table(
            data.draw(generate_encodings(records, *write_columnar_files(records)))
        ).frame.to_dicts()
        == records
    )


@settings(FAST_SETTINGS, max_examples=200)
@given(content=NOISE, options=st.just({}) | OPTIONS)
def test_arbitrary_bytes_give_table_or_client_error(read_table, content, options):
    assert is_table_or_client_error(read_table, content, **options)


@FAST_SETTINGS
@given(records=TABLES, data=st.data())
def test_corrupt_text_gives_table_or_client_error(read_table, records, data):
    assert is_table_or_client_error(
        read_table, data.draw(generate_encodings(records).flatmap(corrupt_bytes))
    )


@settings(FAST_SETTINGS, max_examples=30)
@given(
    records=SHEETS,
    title_rows=st.sampled_from([[], [["Report"]], [["Report"], ["Exported:", "today"], []]]),
    corner=st.tuples(st.integers(0, 3), st.integers(0, 3)),
)
def test_table_round_trips_at_any_sheet_position(read_table, records, title_rows, corner):
    assert read_table(write_workbook(records, title_rows, corner)).frame.to_dicts() == records


@settings(FAST_SETTINGS, max_examples=40)
@given(
    rows=SPARSE_ROWS,
    separator=st.sampled_from([" ", "\t", "  "]),
    line_ending=st.sampled_from(LINE_ENDINGS),
)
def test_sparse_rows_round_trip(read_table, rows, separator, line_ending):
    actual = read_table(write_libsvm(rows, separator, line_ending)).frame.rows()
    assert actual == [
        (label, [index - 1 for index in sorted(pairs)], [pairs[index] for index in sorted(pairs)])
        for label, pairs in rows
    ]


@settings(FAST_SETTINGS, max_examples=200)
@given(content=st.sampled_from(SAMPLE_FILES).flatmap(corrupt_bytes), options=st.just({}) | OPTIONS)
def test_corrupt_file_gives_table_or_client_error(read_table, content, options):
    assert is_table_or_client_error(read_table, content, **options)


@settings(FAST_SETTINGS, max_examples=60)
@given(name=st.sampled_from(sorted(read_zip_members(WORKBOOK))), data=st.data())
def test_corrupt_workbook_member_gives_table_or_client_error(read_table, name, data):
    files = read_zip_members(WORKBOOK)
    assert is_table_or_client_error(
        read_table, make_zip(files | {name: data.draw(corrupt_bytes(files[name]))})
    )


@settings(FAST_SETTINGS, max_examples=100)
@given(
    sample_file=st.sampled_from(SAMPLE_FILES),
    noise=NOISE,
    format=st.none() | st.sampled_from(FORMATS),
)
def test_noise_in_any_format_gives_table_or_client_error(read_table, sample_file, noise, format):
    noise = noise.encode() if isinstance(noise, str) else noise
    assert is_table_or_client_error(read_table, sample_file[:8] + noise, format=format)
