"""POST /predict with a file, and with CSV or Parquet responses."""

import csv
import datetime
import gzip
import io
import json
import socket
import zipfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy.special import logit

from tests.support.client import (
    assert_problem,
    assert_success,
    get_warning_codes,
    get_warning_message,
)
from tests.support.servers import ADMIN_KEY, Server
from tests.support.tables import make_mixed_table, to_records

CSV, PARQUET = "text/csv", "application/vnd.apache.parquet"
LEVELS = {"zip": ["00601", "00602", "10001"], "country": ["NA", "DE", "US"], "rank": [1, 2, 1000]}
ROW = {"amount": 12.5, "zip": "00601", "country": "NA", "rank": 2, "day": "2024-01-31"}
HEADER = "amount;zip;country;rank;day\n"
# With this padding in each row, a few thousand rows span more than one batch.
PADDING = "p" * 2000
LONG_ROW_COUNT = 5000


@pytest.fixture(scope="module")
def typed_model(api):
    """Return a model with a number, a date, and levels that resemble numbers or null tokens."""
    rng = np.random.default_rng(0)
    days = np.datetime64("2024-01-01") + rng.integers(365, size=300).astype("timedelta64[D]")
    table = {"amount": rng.normal(0, 500, 300)}
    table |= {name: rng.choice(levels, 300).tolist() for name, levels in LEVELS.items()}
    table |= {"day": days.astype(str).tolist(), "y": rng.choice(["no", "yes"], 300).tolist()}
    return api.train_model(table, types={"rank": "category"}, validation=None)["ref"]


@pytest.fixture(scope="module")
def mixed_model(api):
    """Return a model with the features age, plan and income."""
    return api.train_model(make_mixed_table(), validation=None)["ref"]


@pytest.fixture(scope="module")
def linear_model(api):
    """Return a model whose logit is x1 + x2."""
    return api.create_model([0, 1, 1])


@pytest.fixture(scope="module")
def identity_model(api):
    """Return a model whose logit is `a` / 1000, which reveals the value that was parsed."""
    return api.create_model([0, 0.001, 0], ["a", "b"])


def post_file(api, model, content, accept="*/*", **query):
    return api.post(
        "/predict", params={"model": model, **query}, content=content, headers={"Accept": accept}
    )


def get_probabilities(response):
    return [prediction["probability"] for prediction in assert_success(response)["predictions"]]


def approx_parsed_values(response):
    """Return the values of `a` that `identity_model` scored, for approximate comparison."""
    return pytest.approx(logit(get_probabilities(response)) * 1000)


def parse_csv(response):
    assert response.status_code == 200, response.text
    assert response.headers["content-type"] == "text/csv; charset=utf-8"
    return list(csv.reader(io.StringIO(response.text, newline="")))


def parse_parquet(response):
    assert response.status_code == 200, response.text
    return pl.read_parquet(response.content)


def write_to_bytes(write, **options):
    write(buffer := io.BytesIO(), **options)
    return buffer.getvalue()


def make_long_csv(value, last_value, delimiter=";"):
    """Return a multi-batch file in which `a` is `value`, or `last_value` in the last row."""
    rows = [
        ("a", "b", "note"),
        *[(value, "0", PADDING)] * (LONG_ROW_COUNT - 1),
        (last_value, "0", "end"),
    ]
    return "".join(delimiter.join(row) + "\n" for row in rows)


@pytest.mark.parametrize(
    ("query", "status"),
    [("explain=", 200), ("explain=tRUE", 200), ("explain=yes", 422), ("threshold=2", 422)],
)
def test_file_and_json_requests_accept_the_same_options(any_server, linear_model, query, status):
    api, url = any_server.api, f"/predict?model={linear_model}&{query}"
    file_response = api.post(url, content="x1,x2\n1,2\n", headers={"Content-Type": "text/csv"})
    json_response = api.post(url, json={"instances": [[1, 2]]})
    assert (file_response.status_code, json_response.status_code) == (status, status)
    for key in ("detail", "predictions"):
        assert file_response.json().get(key) == json_response.json().get(key)


@pytest.mark.parametrize("explain", [False, True])
def test_file_and_json_rows_get_the_same_response(any_server, mixed_model, explain):
    table = make_mixed_table(row_count=20, seed=1) | {"plan": ["gold", "pro", None, "basic"] * 5}
    options = {"threshold": 0.3, "explain": explain}
    expected = assert_success(
        any_server.api.post_predict(mixed_model, to_records(table), **options)
    )
    text = pl.DataFrame(table).write_csv()
    form_response = any_server.api.post(
        "/predict", files={"file": text}, data={"model": mixed_model, **options}
    )
    for response in (post_file(any_server.api, mixed_model, text, **options), form_response):
        document = assert_success(response)
        assert list(document) == list(expected)
        assert document | {"predictions": None} == expected | {"predictions": None}
        for actual, reference in zip(document["predictions"], expected["predictions"], strict=True):
            assert actual == {name: pytest.approx(value) for name, value in reference.items()}


@settings(max_examples=5)
@given(
    rows=st.lists(
        st.fixed_dictionaries(
            {"amount": st.none() | st.floats(-3000, 3000)}
            | {name: st.sampled_from([*levels, None]) for name, levels in LEVELS.items()}
            | {"day": st.dates(datetime.date(2023, 1, 1), datetime.date(2025, 1, 1))}
        ),
        min_size=1,
        max_size=6,
    ),
    column_order=st.permutations(list(ROW)),
)
def test_probabilities_are_identical_for_every_input_and_output_format(
    api, typed_model, rows, column_order
):
    table = pl.DataFrame(rows).select(column_order).cast({"amount": float, "rank": int})
    table = table.cast({"zip": str, "country": str})
    json_rows = [row | {"day": row["day"].isoformat()} for row in rows]
    expected = pytest.approx(get_probabilities(api.post_predict(typed_model, json_rows)), abs=1e-12)
    queries = [{"model": typed_model} | row for row in json_rows]
    assert [
        get_probabilities(api.get("/predict", params=query))[0] for query in queries
    ] == expected
    german_csv = table.cast({"rank": float}).write_csv(
        separator=";", decimal_comma=True, date_format="%d.%m.%Y", null_value="#N/A"
    )
    assert get_probabilities(post_file(api, typed_model, german_csv, decimal=",")) == expected
    assert get_probabilities(post_file(api, typed_model, table.write_ndjson())) == expected
    _, *csv_rows = parse_csv(post_file(api, typed_model, table.write_csv(), CSV))
    assert [float(row[1]) for row in csv_rows] == expected
    output = parse_parquet(
        post_file(api, typed_model, write_to_bytes(table.write_parquet), PARQUET)
    )
    assert output["probability"].to_list() == expected


def test_compressed_json_excel_and_arrow_files_get_the_same_probabilities(api, typed_model):
    table = pl.DataFrame([ROW, ROW | {"amount": -3.0, "zip": "10001"}])
    expected = pytest.approx(get_probabilities(api.post_predict(typed_model, table.to_dicts())))
    date_table = table.with_columns(pl.col("day").str.to_date())
    for content in (
        gzip.compress(table.write_csv().encode()),
        json.dumps({"columns": table.columns, "rows": table.rows()}),
        write_to_bytes(date_table.write_excel),
        write_to_bytes(date_table.write_ipc),
    ):
        assert get_probabilities(post_file(api, typed_model, content, unknown="error")) == expected
    assert (
        get_probabilities(post_file(api, typed_model, table.write_json(), format="json"))
        == expected
    )


@pytest.mark.parametrize(
    ("text", "query", "overrides"),
    [
        ("12,5;00601;NA;2,0;31.01.2024", {}, {}),
        ("12.5; 00601 ;NA;2.0;1/31/2024", {}, {}),
        (
            "1.234,5;00601;de;1.000;31 Jan 2024",
            {},
            {"amount": 1234.5, "rank": 1000, "country": "DE"},
        ),
        ("n/a;00601;?;2;", {}, {"amount": None, "country": None, "day": None}),
        (
            "-999;00601;NA;2;01/02/2024",
            {"missing_values": "-999", "date_format": "%d/%m/%Y"},
            {"amount": None, "day": "2024-02-01"},
        ),
    ],
)
def test_values_are_parsed_by_feature_type_in_the_file_format(
    api, typed_model, text, query, overrides
):
    response = post_file(api, typed_model, HEADER + text, **query)
    assert get_probabilities(response) == pytest.approx(
        get_probabilities(api.post_predict(typed_model, [ROW | overrides]))
    )
    missing_count = list(overrides.values()).count(None)
    assert get_warning_codes(response.json()) == ["unexpected_missing"] * missing_count


def test_category_codes_match_only_with_their_leading_zeros(api, typed_model):
    text = HEADER + "1;601;NA;02;2024-01-31"
    assert (
        get_warning_codes(assert_success(post_file(api, typed_model, text)))
        == ["unknown_category"] * 2
    )


def test_ambiguous_number_or_date_is_rejected_unless_an_option_resolves_it(
    api, typed_model, identity_model
):
    text = "a;b\n7;0\n1,234;0\n"
    assert_problem(
        post_file(api, identity_model, text), 422, "ambiguous_number", "Row 2 of 'a'", "decimal="
    )
    assert approx_parsed_values(post_file(api, identity_model, text, decimal=".")) == [7, 1234]
    assert approx_parsed_values(post_file(api, identity_model, "a;b\n1.234;0,5\n")) == [1234]
    assert approx_parsed_values(post_file(api, identity_model, "a,b\n1.234,0\n")) == [1.234]
    text = HEADER + "1;00601;NA;2;01/02/2024"
    assert_problem(
        post_file(api, typed_model, text), 422, "ambiguous_date", "Row 1 of 'day'", "date_format="
    )


def test_last_row_determines_the_format_of_earlier_rows(api, typed_model, identity_model):
    assert approx_parsed_values(post_file(api, identity_model, make_long_csv("1.234", "2,5"))) == [
        1234
    ] * (LONG_ROW_COUNT - 1) + [2.5]
    text = HEADER + "1;00601;NA;2;01/02/2024\n1;00601;NA;2;01/13/2024"
    expected = get_probabilities(
        api.post_predict(typed_model, [ROW | {"amount": 1, "day": "2024-01-02"}])
    )
    assert get_probabilities(post_file(api, typed_model, text))[:1] == pytest.approx(expected)


def test_inconsistent_decimal_mark_is_rejected(api, identity_model):
    response = post_file(api, identity_model, make_long_csv("1.5", "2,5", "\t"))
    assert_problem(
        response, 422, "invalid_value", f"Row {LONG_ROW_COUNT} of 'a'", "'2,5'", "decimal="
    )


@pytest.mark.parametrize(
    ("accept", "invalid_value"), [(CSV, "many"), (PARQUET, "inf"), ("*/*", "1e999")]
)
def test_invalid_value_in_the_last_row_is_rejected(api, identity_model, accept, invalid_value):
    response = post_file(api, identity_model, make_long_csv("1", invalid_value), accept)
    assert_problem(
        response, 422, "invalid_value", f"Row {LONG_ROW_COUNT} of 'a'", repr(invalid_value)
    )


def test_missing_value_is_rejected_with_its_row_number(api, identity_model):
    assert_problem(
        post_file(api, identity_model, make_long_csv("1", "NA")),
        422,
        "missing_value",
        f"Row {LONG_ROW_COUNT} ",
        "'a'",
    )


def test_unused_columns_are_not_parsed(api, identity_model):
    assert approx_parsed_values(post_file(api, identity_model, "c;a;b\n1,234;1;2\ninf;2;2\n")) == [
        1,
        2,
    ]


def test_unknown_levels_are_counted_over_the_whole_file(api, mixed_model):
    rows = ["30,pro,1,x", *[f"30,gold,1,{PADDING}"] * LONG_ROW_COUNT]
    text = "age,plan,income,note\n" + "\n".join(rows)
    response = post_file(api, mixed_model, text, CSV)
    assert len(parse_csv(response)) == 2 + LONG_ROW_COUNT
    assert response.headers["Logitd-Model"] == mixed_model
    warnings = {"warnings": json.loads(response.headers["Logitd-Warnings"])}
    assert "In 5,000 rows, 'plan'" in get_warning_message(warnings, "unknown_category")
    assert_problem(
        post_file(api, mixed_model, text, unknown="error"),
        422,
        "unknown_category",
        "Row 2 ",
        "'gold'",
    )


def test_empty_line_in_a_single_column_file_is_a_missing_value(api):
    model = api.train_model(make_mixed_table(), features=["age"], validation=None)["ref"]
    response = post_file(api, model, 'age\r\n30\r\n\r\n50\r\n""\r\n\r\n')
    assert get_probabilities(response) == pytest.approx(
        get_probabilities(api.post_predict(model, [[30], [None], [50], [None]]))
    )
    assert get_warning_codes(response.json()) == ["empty_lines", "unexpected_missing"]


def test_invalid_value_below_a_single_header_is_not_skipped_as_a_unit_row(api):
    response = post_file(api, api.create_model([0, 1], ["a"]), "a\n#DIV/0!\n1\n2\n3\n")
    assert_problem(response, 422, "invalid_value", "Row 1 of 'a'", "#DIV/0!")


def test_header_is_detected_from_the_feature_names(api, linear_model, identity_model):
    for text in ("1,2", "X2,x1\n2,1", "1,2,yes"):
        assert logit(get_probabilities(post_file(api, linear_model, text))) == pytest.approx([3])
    numeric_names_model = api.create_model([0, 1, 0], ["7", "3"])
    assert logit(
        get_probabilities(post_file(api, numeric_names_model, "7,3\n2,9\n"))
    ) == pytest.approx([2])
    assert_problem(
        post_file(api, linear_model, "a,b\n1,2"), 422, "absent_features", "'x1', 'x2'", "columns="
    )
    assert_problem(
        post_file(api, identity_model, "1,2\n3,4"), 422, "absent_features", "'a', 'b'", "columns="
    )
    assert approx_parsed_values(post_file(api, identity_model, "1,2\n3,4", columns="b,a")) == [2, 4]


def test_text_file_without_a_header_is_scored(api):
    lines = [
        f"{label}\t{text} {n}"
        for n in range(30)
        for label, text in (("ham", "see you at lunch"), ("spam", "win a free prize"))
    ]
    model = api.train_model(
        api.upload_dataset("\n".join(lines), header=False), "x1", lam=1, validation=None
    )
    texts = ["a free prize", "lunch"]
    expected = get_probabilities(api.post_predict(model, [[text] for text in texts]))
    assert get_probabilities(
        post_file(api, model["ref"], "?\ta free prize\n?\tlunch")
    ) == pytest.approx(expected)
    assert get_probabilities(post_file(api, model["ref"], "ham\ta free prize")) == pytest.approx(
        expected[:1]
    )


def test_kept_columns_are_returned_unchanged(api, identity_model):
    text = "id;a;b\n007;1,50;0\nNA;2,0;0\n"
    header, *rows = parse_csv(post_file(api, identity_model, text, CSV, keep="id,a"))
    assert header == ["id", "a", "label", "probability", "0", "1"]
    assert [row[:3] for row in rows] == [["007", "1,50", "1"], ["NA", "2,0", "1"]]
    table = parse_parquet(post_file(api, identity_model, text, "application/x-parquet", keep="id"))
    assert table.select("id", "label").rows() == [("007", 1), ("NA", 1)]
    document = assert_success(post_file(api, identity_model, text, keep="id"))
    assert document["predictions"][0]["kept"] == {"id": "007"}
    assert_problem(
        post_file(api, identity_model, text, keep="key"), 422, "unknown_column", "'key'", "'id'"
    )


def test_conflicting_output_column_names_are_prefixed(api):
    model = api.create_model([0, 1], ["a"], classes=["label", "*"])
    text = "a,label,*,input_label\n0,p,q,r"
    names = ["input_input_label", "input_*", "input_label", "label", "probability"]
    names += ["probability_label", "*"]
    keep = "label,*,input_label"
    assert parse_csv(post_file(api, model, text, CSV, keep=keep)) == [
        names,
        [*"pqr*", *["0.5"] * 3],
    ]
    assert parse_parquet(post_file(api, model, text, PARQUET, keep=keep)).columns == names


def test_csv_response_escapes_formulas(api):
    model = api.create_model([0, 1], ["a"], classes=["-1", "=2+3"])
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1"]
    non_formulas = ["-1", "-1,5", "+1e3", "a=b"]
    text = pl.DataFrame({"a": 1, "@note": formulas + non_formulas}).write_csv()
    header, *rows = parse_csv(post_file(api, model, text, CSV, keep="@note"))
    assert header == ["'@note", "label", "probability", "-1", "'=2+3"]
    assert [row[0] for row in rows] == [f"'{formula}" for formula in formulas] + non_formulas
    assert {row[1] for row in rows} == {"'=2+3"}
    assert parse_parquet(post_file(api, model, text, PARQUET, keep="@note"))["@note"][0] == "=1+1"


def test_parquet_response_has_the_same_values_as_json(api):
    model = api.create_model([[0, 1, 0], [0, 0, 1], [1, -1, -1]], classes=["a", "b", "c"])
    expected = [
        {name: prediction[name] for name in ("label", "probability", "logit", "baseline")}
        | prediction["probabilities"]
        | {
            f"contribution_{name}": contribution
            for name, contribution in prediction["contributions"].items()
        }
        for prediction in api.predict(model, [[1, 2], [-4, 0]], explain=True)
    ]
    table = parse_parquet(post_file(api, model, "x1,x2\n1,2\n-4,0", PARQUET, explain=True))
    assert table.to_dicts() == [pytest.approx(row) for row in expected]


def test_json_instances_support_tabular_output_and_keep(any_server, linear_model):
    api, csv_headers = any_server.api, {"Accept": "application/json;q=0.5, text/csv"}
    body = {"model": linear_model, "instances": [{"id": 7, "x1": 1, "x2": -1}]}
    assert_success(api.post("/predict", json=body))
    expected = [["label", "probability", "0", "1"], ["1", "0.5", "0.5", "0.5"]]
    assert parse_csv(api.post("/predict", json=body, headers=csv_headers)) == expected
    assert (
        parse_csv(api.get(f"/predict?model={linear_model}&x1=0&x2=0", headers=csv_headers))
        == expected
    )
    document = assert_success(api.post("/predict?keep=id", json=body))
    assert document["predictions"][0]["kept"] == {"id": 7}
    assert parse_csv(post_file(api, linear_model, "[]", CSV)) == expected[:1]
    assert parse_parquet(post_file(api, linear_model, "[]", PARQUET)).shape == (0, 4)


def test_absent_libsvm_entries_are_zero(api):
    model = api.create_model([0, 1, 10, 100], ["x1", "x2", "x9"])
    response = post_file(api, model, "+1 1:0.5 3:7\n-1 2:0.25\n-1\n", keep="label", explain=True)
    assert logit(get_probabilities(response)) == pytest.approx([0.5, 2.5, 0])
    assert [
        float(prediction["kept"]["label"]) for prediction in response.json()["predictions"]
    ] == [1, -1, -1]


def test_wide_libsvm_file_is_scored_without_a_dense_copy(api):
    feature_count, row_count = 5000, 2000
    model = api.create_model(
        [0, *np.arange(feature_count) / feature_count], [f"x{n + 1}" for n in range(feature_count)]
    )
    text = "".join(f"1 {row + 1}:1\n" for row in range(row_count))
    assert logit(get_probabilities(post_file(api, model, text))) == pytest.approx(
        np.arange(row_count) / feature_count
    )


def test_image_is_scored_from_the_body_a_form_or_a_zip(api, linear_model):
    def encode_image(gray_level, image_format="PNG"):
        return write_to_bytes(Image.new("L", (8, 8), gray_level).save, format=image_format)

    def build_zip(files):
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
            for name, content in files.items():
                archive.writestr(name, content)
        return buffer.getvalue()

    images = {
        f"{'dark' if n < 128 else 'light'}/{n:03}.png": encode_image(n) for n in range(0, 256, 16)
    }
    model = api.train_model(api.upload_dataset(build_zip(images)), "label", validation=None)["ref"]
    dark, light = get_probabilities(
        post_file(api, model, build_zip({"a.png": encode_image(9), "b.png": encode_image(240)}))
    )
    assert dark < 0.5 < light
    assert get_probabilities(post_file(api, model, encode_image(9))) == pytest.approx([dark])
    form_response = api.post(f"/predict?model={model}", files={"file": encode_image(240, "JPEG")})
    assert get_probabilities(form_response) == pytest.approx([light], abs=0.01)
    assert_problem(post_file(api, linear_model, encode_image(9)), 422, "absent_features", "'x1'")
    assert_problem(
        post_file(api, model, encode_image(9), keep="image"), 422, "invalid_request", "image column"
    )


@pytest.mark.parametrize(
    ("content", "query", "status", "code"),
    [
        ("", {}, 422, "empty_file"),
        ("x1,x2\n", {}, 422, "no_rows"),
        ("x1,x2\n1,2\n3\n4,5\n", {}, 422, "ragged_row"),
        ("x1,x2\n1,2", {"treshold": 1}, 422, "invalid_request"),
        ("x1,x2\n1,2", {"threshold": 2}, 422, "invalid_request"),
        ("x1,x2\n1,2", {"decimal": "x"}, 422, "invalid_option"),
        ("x1,x2\n1,2", {"model": "nothing"}, 404, "model_not_found"),
        ("%PDF-1.7", {}, 415, "unsupported_format"),
        ('{"instances": [[1, 2]', {}, 400, "invalid_json"),
        ('{"instance": [[1, 2]]}', {}, 422, "invalid_request"),
        ("[[1, 2]", {}, 400, "invalid_json"),
    ],
)
def test_invalid_request_gets_a_specific_error_code(
    any_server, linear_model, content, query, status, code
):
    assert_problem(
        any_server.api.post("/predict", params={"model": linear_model} | query, content=content),
        status,
        code,
    )


def test_file_request_requires_the_model_parameter(api):
    response = api.post("/predict", content="x1,x2\n1,2", headers={"Content-Type": CSV})
    assert_problem(response, 422, "invalid_request", "'model' is required")


def test_slow_uploads_do_not_block_other_requests(server, linear_model):
    request_prefix = f"POST /predict?model={linear_model} HTTP/1.1\r\nHost: localhost\r\n"
    request_prefix += f"Authorization: Bearer {ADMIN_KEY}\r\nContent-Length: 9999999\r\n\r\nx1,x2\n"
    with ExitStack() as connections:
        for _ in range(24):
            connection = socket.create_connection(("127.0.0.1", server.port))
            connections.enter_context(connection).sendall(request_prefix.encode())
        assert_success(server.api.get("/health/ready"))
        assert len(server.api.predict(linear_model, [[1, 2]] * 20_000)) == 20_000
        assert len(get_probabilities(post_file(server.api, linear_model, "1,2"))) == 1


def is_library_mapped(server, package):
    """Return whether any of the server's processes has loaded a native library of `package`."""
    maps_paths = (Path(f"/proc/{pid}/maps") for pid in server.list_descendants())
    return any(f"/{package}" in path.read_text() for path in maps_paths if path.exists())


def test_job_submission_does_not_import_scipy(tmp_path):
    with Server(tmp_path, "--no-worker", admin_key=ADMIN_KEY) as server:
        dataset = server.api.upload_dataset(b"x,y\n1,0\n2,1\n3,0\n4,1\n")
        assert_success(server.api.post("/jobs", json={"dataset": dataset, "target": "y"}))
        assert is_library_mapped(server, "numpy/")
        assert not is_library_mapped(server, "scipy/")


def test_polars_is_imported_lazily_and_temporary_files_are_deleted(tmp_path, monkeypatch):
    (temporary_directory := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary_directory))
    with Server(tmp_path, "--no-worker", admin_key=ADMIN_KEY) as server:
        model = server.api.create_model([0, 1, 1])
        assert_success(post_file(server.api, model, "[[1, 2]]"))
        assert not is_library_mapped(server, "_polars_runtime")
        parse_parquet(post_file(server.api, model, "1,2", PARQUET))
        assert is_library_mapped(server, "_polars_runtime")
        assert_problem(post_file(server.api, model, "x1,x2\n1,2\n3,?\n"), 422, "missing_value")
        assert not list(temporary_directory.glob("logitd-*"))
        assert not list((tmp_path / "data").glob("datasets/**/incoming-*"))
