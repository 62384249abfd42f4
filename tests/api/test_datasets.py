"""The /datasets routes: uploads, profiles, pagination and deletion."""

import gzip
import socket

import polars as pl
import pytest

from tests.support.client import assert_problem, assert_success, make_unique_name
from tests.support.file_writers import make_image, make_workbook, make_zip, write_to_bytes
from tests.support.servers import ADMIN_KEY, wait_until

CSV = "age,plan,y\n31,basic,0\n,pro,1\n45.5,pro,1\n"
FILE_PART = 'Content-Disposition: form-data; name="file"; filename="a"'
ROWS = [
    {"age": 31, "plan": "basic", "y": 0},
    {"age": None, "plan": "pro", "y": 1},
    {"age": 45.5, "plan": "pro", "y": 1},
]
FRAME = pl.DataFrame(ROWS, infer_schema_length=None)


def get_rows(api, dataset):
    return assert_success(api.get(f"/datasets/{dataset}/rows"))["items"]


def list_stored_files(server):
    """Return the paths below the per-database directories of the server's dataset directory."""
    return {
        path
        for path in (server.directory / "data" / "datasets").rglob("*")
        if path.parent.name != "datasets"
    }


@pytest.mark.parametrize(
    "build_request",
    [
        lambda: {"files": {"file": ("people.csv", CSV)}},
        lambda: {"files": {"file": ("people.csv.gz", gzip.compress(CSV.encode()))}},
        lambda: {"files": {"file": ("people.parquet", write_to_bytes(FRAME.write_parquet))}},
        lambda: {"files": {"file": ("people.arrow", write_to_bytes(FRAME.write_ipc))}},
        lambda: {"files": {"file": ("people.xlsx", write_to_bytes(FRAME.write_excel))}},
        lambda: {"files": {"file": ("people.zip", make_zip({"a.csv": CSV}))}},
        lambda: {"content": CSV, "headers": {"Content-Type": "application/x-www-form-urlencoded"}},
        lambda: {"content": (line.encode() for line in CSV.splitlines(keepends=True))},
        lambda: {"json": ROWS},
        lambda: {"json": {"columns": list(ROWS[0]), "rows": [list(row.values()) for row in ROWS]}},
    ],
    ids=[
        "multipart",
        "gzip",
        "parquet",
        "arrow",
        "xlsx",
        "zip",
        "curl",
        "chunked",
        "objects",
        "columns",
    ],
)
def test_every_upload_format_stores_same_rows(any_server, build_request):
    response = any_server.api.post("/datasets", **build_request())
    dataset = assert_success(response, 201)
    assert dataset["name"] == ("people" if "files" in build_request() else dataset["id"])
    assert assert_success(any_server.api.get(response.headers["location"])) == dataset
    assert get_rows(any_server.api, dataset["id"]) == ROWS


def test_upload_rejects_body_without_line_breaks(api):
    request_arguments = {
        "content": "1.5,2,03.5,4,1",
        "headers": {"Content-Type": "application/x-www-form-urlencoded"},
    }
    assert_problem(api.post("/datasets", **request_arguments), 422, "no_line_ends", "--data-binary")
    assert assert_success(api.post("/datasets?header=false", **request_arguments))["rows"] == 1
    assert (
        assert_success(api.post("/datasets", **request_arguments | {"content": '[{"a": 1}]'}))[
            "rows"
        ]
        == 1
    )


def test_profile_reports_column_statistics(any_database_api):
    dataset_id = any_database_api.upload_dataset(CSV)
    dataset = assert_success(any_database_api.get(f"/datasets/{dataset_id}"))
    age, plan, _ = dataset["columns"]
    assert dataset["rows"] == 3
    expected_age = {"type": "number", "missing": 1, "mean": 38.25, "min": 31, "max": 45.5}
    assert age.items() >= expected_age.items()
    assert plan.items() >= {"type": "category", "levels": 2}.items()


def test_upload_options_come_from_query_and_form(api):
    name = make_unique_name()
    request_arguments = {"files": {"file": ("x.txt", "1|-9\n2|5\n")}, "data": {"name": name}}
    assert_success(
        api.post(
            "/datasets", params={"columns": "a,b", "missing_values": "-9"}, **request_arguments
        )
    )
    assert get_rows(api, name) == [{"a": 1, "b": None}, {"a": 2, "b": 5}]


def test_sheet_option_selects_worksheet(api):
    content = make_workbook(First=[["a"], [1]], Second=[["b"], [2]])
    dataset = assert_success(api.post("/datasets", params={"sheet": 2}, content=content))
    assert (dataset["read_as"]["sheet"], get_rows(api, dataset["id"])) == ("Second", [{"b": 2}])


def test_image_archive_profile_has_image_and_label_columns(api):
    content = make_zip({"cat/1.png": make_image(), "dog/1.png": make_image([[[255, 0, 0]]])})
    columns = assert_success(api.post("/datasets", content=content))["columns"]
    assert [(column["name"], column["type"], column["colour"]) for column in columns] == [
        ("image", "image", True),
        ("label", "category", None),
    ]


def test_libsvm_profile_reports_column_means(api):
    columns = assert_success(api.post("/datasets", content="+1 2:3\n-1 1:1\n"))["columns"]
    means = {column["name"]: column["mean"] for column in columns}
    assert means == {"label": 0, "x1": 0.5, "x2": 1.5}


def test_filename_is_sanitized_into_dataset_name(api):
    dataset = assert_success(
        api.post("/datasets", files={"file": ("C:\\x\\März 10:30 #2.csv", CSV)})
    )
    assert dataset["name"] == "März 10-30 -2"
    assert get_rows(api, dataset["name"]) == ROWS


def test_ambiguous_name_resolves_to_newest_and_blocks_deletion(any_database_api):
    api, name = any_database_api, make_unique_name()
    older, newer = api.upload_dataset(CSV, name=name), api.upload_dataset(CSV, name=name)
    assert assert_success(api.get(f"/datasets/{name}"))["id"] == newer
    assert_problem(api.delete(f"/datasets/{name}"), 409, "ambiguous_name")
    assert api.delete(f"/datasets/{newer}").status_code == 204
    assert assert_success(api.get(f"/datasets/{name}"))["id"] == older
    assert api.delete(f"/datasets/{name}").status_code == 204
    assert_problem(api.get(f"/datasets/{older}"), 404, "dataset_not_found")


def test_deleting_dataset_removes_file_and_keeps_model(server):
    api, files_before = server.api, list_stored_files(server)
    model = api.train_model(dataset := api.upload_dataset(CSV))
    summary = api.get_summary(model)
    api.delete(f"/datasets/{dataset}")
    assert list_stored_files(server) == files_before
    assert api.get_summary(model) == summary
    assert api.predict(model, [[40, "pro"]])[0]["label"] == 1


def test_datasets_are_paginated_newest_first(any_database_api):
    dataset_ids = [any_database_api.upload_dataset(CSV) for _ in range(3)]
    first_page = assert_success(any_database_api.get("/datasets", params={"limit": 2}))
    second_page = assert_success(
        any_database_api.get("/datasets", params={"limit": 1, "cursor": first_page["next"]})
    )
    assert [dataset["id"] for dataset in first_page["items"] + second_page["items"]] == dataset_ids[
        ::-1
    ]
    only_page = assert_success(any_database_api.get("/datasets", params={"limit": 10_000}))
    assert only_page["next"] is None


def test_rows_are_paginated_in_file_order(api):
    path = f"/datasets/{api.upload_dataset(CSV)}/rows"
    first_page = assert_success(api.get(path, params={"limit": 2}))
    last_page = assert_success(api.get(path, params={"cursor": first_page["next"]}))
    assert last_page == {"items": ROWS[2:], "next": None}
    assert assert_success(api.get(path, params={"cursor": 99})) == {"items": [], "next": None}


@pytest.mark.parametrize(
    ("request_arguments", "status", "detail_fragment"),
    [
        ({"content": ""}, 422, "empty"),
        ({"content": '[{"a": 1}, {"a"'}, 400, "JSON"),
        ({"content": "a,b\n1,2\n3,4,5\n6,7\n"}, 422, "Line 3"),
        ({"content": CSV, "params": {"delimeter": ";"}}, 422, "'delimiter'"),
        ({"content": CSV, "params": {"name": "a/b"}}, 422, "'a/b'"),
        ({"files": {"table": ("a.csv", CSV)}}, 422, "`file`"),
        ({"files": [("file", ("a.csv", CSV)), ("file", ("b.csv", CSV))]}, 422, "more than one"),
        ({"content": CSV, "headers": {"Content-Type": "multipart/form-data"}}, 400, "malformed"),
        (
            {
                "content": f"--b\r\n{FILE_PART}\r\n\r\n{CSV}",
                "headers": {"Content-Type": "multipart/form-data; boundary=b"},
            },
            400,
            "incomplete",
        ),
    ],
)
def test_invalid_upload_reports_cause_and_stores_nothing(
    server, request_arguments, status, detail_fragment
):
    state_before = list_stored_files(server), assert_success(server.api.get("/datasets"))
    response = server.api.post("/datasets", **request_arguments)
    assert response.status_code == status
    assert detail_fragment in response.json()["detail"]
    assert (list_stored_files(server), assert_success(server.api.get("/datasets"))) == state_before


def begin_upload(server, framing, name):
    """Send an upload's headers and `framing`, its remaining raw bytes, and return the socket."""
    connection = socket.create_connection(("127.0.0.1", server.port))
    headers = f"Host: localhost\r\nAuthorization: Bearer {ADMIN_KEY}"
    head = f"POST /datasets?name={name} HTTP/1.1\r\n{headers}"
    connection.sendall(f"{head}\r\n{framing}".encode())
    return connection


@pytest.mark.parametrize(
    "framing",
    [
        # Large enough to be streamed to disk. A small body is buffered in memory instead.
        f"Content-Length: 500000\r\n\r\n{CSV}",
        f"Transfer-Encoding: chunked\r\n\r\n{len(CSV):x}\r\n{CSV}\r\n",
    ],
    ids=["content_length", "chunked"],
)
def test_upload_truncated_between_rows_stores_nothing(any_server, framing):
    name, files_before = make_unique_name(), list_stored_files(any_server)
    with begin_upload(any_server, framing, name):
        wait_until(lambda: list_stored_files(any_server) != files_before)
    wait_until(lambda: list_stored_files(any_server) == files_before)
    assert_problem(any_server.api.get(f"/datasets/{name}"), 404, "dataset_not_found")


def test_half_closed_upload_receives_incomplete_body_error(any_server):
    framing = f"Content-Length: 5000\r\n\r\n{CSV}"
    with begin_upload(any_server, framing, make_unique_name()) as connection:
        connection.shutdown(socket.SHUT_WR)
        response = b"".join(iter(lambda: connection.recv(4096), b""))
    assert response.startswith(b"HTTP/1.1 400")
    assert b"body is incomplete" in response


def test_oversized_upload_is_rejected_before_body_is_sent(any_server):
    framing = f"Content-Length: {2**40}\r\n\r\n"
    with begin_upload(any_server, framing, make_unique_name()) as connection:
        assert connection.recv(4096).startswith(b"HTTP/1.1 413")
