"""Fuzz tests of the delimited text reader, for uploads and for scoring."""

import csv
import io

import numpy as np
from hypothesis import assume, given
from hypothesis import strategies as st

from service.preprocessing.feature import Feature
from service.tables.options import ReadOptions
from service.tables.readers.csv import read_csv
from tests.support.fuzzing import (
    BATCH_SIZES,
    FILE_SETTINGS,
    allow_client_error,
    convert_upload,
    join_tokens,
    load_model,
    mutate_text,
    read_scoring_inputs,
    repeat_tokens,
    write_upload,
)

LEVELS = ("red", "New York", "a,b", "c;d", 'say "hi"', "two\nlines")
NUMBER, CATEGORY = Feature("a", "number"), Feature("b", "category", levels=LEVELS)
MODELS = [
    load_model(*features).model
    for features in [
        (NUMBER, CATEGORY),
        (NUMBER,),
        (CATEGORY,),
        (NUMBER, Feature("b", "date")),
        (Feature("x1", "number"), Feature("x2", "number")),
    ]
]
VALUES = [
    *("", " ", "0", "1", "2", "-3", "007", "1.5", "1,5", "1,234", "1 234", "1e999", "9" * 20),
    *("5%", "$3", "²", "٣", "inf", "NaN", "NA", "true", "a", "b", "id", "red", "(kg)", "Total"),
    *("Average", "# note", "Title:", "2023", "2024", "2024-01-31", "1/2/24", "Jan 31, 2024"),
    *('"x"', '""', '"a\nb"', '"1,5" '),
]
TOKENS = [*',,;\t| ""\n\n\n\r#:-.e%x(\0\x0c\x1c\x1f\x85\xa0\u2028\ufeff', "sep=", *VALUES]
OPTIONS = st.just({}) | st.fixed_dictionaries(
    {},
    optional={
        "format": st.just("csv"),
        "header": st.booleans(),
        "delimiter": st.sampled_from(",;\t \\^\x1f"),
        "decimal": st.sampled_from(".,"),
        "skip_rows": st.integers(0, 3),
        "missing_values": st.just(("0", "a")),
        "columns": st.sampled_from([("a",), ("a", "b"), ("a", "b", "c")]),
    },
)


@st.composite
def generate_table_text(draw):
    """Draw rows of one width between irregular rows, which stand for titles and totals."""
    value, width = st.sampled_from(VALUES), draw(st.integers(1, 4))
    irregular_rows = st.lists(st.lists(value, max_size=5), max_size=3)
    columns = [st.sampled_from(draw(st.lists(value, min_size=1, max_size=3))) for _ in range(width)]
    header = draw(st.sampled_from([[], ["abcd"[:width]]]))
    body = draw(st.lists(st.tuples(*columns), max_size=10))
    rows = [*draw(irregular_rows), *header, *body, *draw(irregular_rows)]
    return "\n".join(map(draw(st.sampled_from(",;\t| ")).join, rows))


TEXTS = st.one_of(
    join_tokens(TOKENS),
    repeat_tokens(TOKENS),
    generate_table_text(),
    generate_table_text().flatmap(lambda text: mutate_text(text, TOKENS)),
)
DIALECTS = st.fixed_dictionaries(
    {
        "delimiter": st.sampled_from(",;\t|"),
        "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        "lineterminator": st.sampled_from(["\n", "\r\n"]),
    }
)


def write_csv(rows, dialect):
    output = io.StringIO()
    csv.writer(output, **dialect).writerows(rows)
    return output.getvalue()


@FILE_SETTINGS
@given(text=TEXTS, options=OPTIONS, batch_size=BATCH_SIZES)
def test_convert_returns_table_or_client_error(text, options, batch_size):
    with write_upload(text, batch_size) as path, allow_client_error():
        profile, frame = convert_upload(path, **options)
        if profile.read_as["format"] == "csv":
            assert frame.columns == [column.name for column in profile.columns]


@FILE_SETTINGS
@given(text=TEXTS, options=OPTIONS, batch_size=BATCH_SIZES, model=st.sampled_from(MODELS))
def test_scoring_reader_returns_rows_or_client_error(text, options, batch_size, model):
    with write_upload(text, batch_size) as path, allow_client_error():
        assert sum(inputs.row_count for inputs in read_scoring_inputs(path, model, **options)) > 0


@FILE_SETTINGS
@given(data=st.data(), width=st.integers(1, 4), dialect=DIALECTS, batch_size=BATCH_SIZES)
def test_cells_from_the_csv_module_round_trip(data, width, dialect, batch_size):
    cell = join_tokens([*',;\t| "\n#x(1é\\\x1f\x85\u2028\ufeff', "ab"], 5)
    rows = data.draw(st.lists(st.lists(cell, min_size=width, max_size=width), max_size=10))
    if dialect["delimiter"] == "\t":
        # If each line of a row could be a row, tab-separated text has literal quotes.
        assume(
            not any("\n" in text and (width == 1 or "\t" in text) for text in map("".join, rows))
        )
    options = ReadOptions(header=True, skip_rows=0, delimiter=dialect["delimiter"])
    with write_upload(write_csv(["abcd"[:width], *rows], dialect), batch_size) as path:
        table = read_csv(path, options)
        actual = [row for batch in table.iter_batches() for row in batch.rows()]
    # A row of units or totals is skipped with a warning.
    assume(not table.warnings)
    assert strip_rows(actual) == strip_rows(rows)


def strip_rows(rows):
    """Remove what the reader may ignore: whitespace around cells, and blank rows."""
    stripped = ([(cell or "").strip() for cell in row] for row in rows)
    return [row for row in stripped if any(row)]


@FILE_SETTINGS
@given(
    rows=st.lists(
        st.tuples(st.floats(allow_nan=False, allow_infinity=False), st.sampled_from(LEVELS)),
        min_size=1,
        max_size=12,
    ),
    dialect=DIALECTS,
    batch_size=BATCH_SIZES,
)
def test_scoring_reader_infers_the_dialect(rows, dialect, batch_size):
    with write_upload(write_csv(["ab", *rows], dialect), batch_size) as path:
        batches = read_scoring_inputs(path, MODELS[0])
    numbers = np.concatenate([inputs.numbers[0] for inputs in batches])
    levels = [LEVELS[code] for inputs in batches for code in inputs.codes[0]]
    assert list(zip(numbers, levels, strict=True)) == rows
