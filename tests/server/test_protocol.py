"""HttpProtocol: Upgrade headers, and regression tests for bugs that fuzzing found."""

import asyncio
import json
import shutil
import subprocess
from pathlib import Path

import pytest

from service.settings import Limits
from tests.support.client import make_unique_name
from tests.support.in_process import (
    H2C_HEADERS,
    PREDICT_BODY,
    PREDICT_TARGET,
    build_request,
    run_in_process_server,
)
from tests.support.servers import ADMIN_KEY
from tests.support.tables import ROOT

CHURN_PATH = ROOT / "examples" / "churn.csv"


@pytest.fixture(scope="module")
def local_server(tmp_path_factory):
    with run_in_process_server(tmp_path_factory.mktemp("protocol")) as server:
        yield server


def get_statuses(responses):
    return [response.status for response in responses]


def test_default_java_client_uploads_trains_and_predicts(server):
    if not (java := shutil.which("java")):
        pytest.skip("java is not installed")
    name, program = make_unique_name(), Path(__file__).with_name("DefaultClient.java")
    command = [java, "-XX:TieredStopAtLevel=1", program, server.url, ADMIN_KEY, name, CHURN_PATH]
    lines = subprocess.check_output(command, text=True, timeout=120).splitlines()
    statuses, bodies = zip(*(line.split(" ", 1) for line in lines), strict=True)
    assert statuses == ("201", "201", "200", "200", "200", "200")
    assert [json.loads(body)["rows"] for body in bodies[:2]] == [1000, 1000]
    expected = server.api.predict(name, [[3, 80, "monthly", 2]])
    assert [json.loads(body)["predictions"] for body in bodies[3:]] == [expected] * 3


@pytest.mark.parametrize("header", ["Expect: 100-continue", "Transfer-Encoding: chunked"])
def test_curl_uploads_a_large_file_while_offering_http2(server, header):
    table = b"x,y\n" + (b"1." + b"0" * 100 + b",1\n") * 30_000
    command = ["curl", "--http2", "--fail", "--verbose", "--max-time", "60", "--noproxy", "*"]
    command += ["-H", f"Authorization: Bearer {ADMIN_KEY}", "-H", header, "--data-binary", "@-"]
    command.append(f"{server.url}/datasets?name={make_unique_name()}")
    result = subprocess.run(command, input=table, capture_output=True, check=True)
    assert b"> Upgrade: h2c" in result.stderr
    assert json.loads(result.stdout)["rows"] == 30_000


def test_prediction_with_an_upgrade_header_uses_the_fast_path(local_server):
    def count_asgi_requests(target, headers):
        count_before = local_server.state.total_requests
        request = build_request(
            "POST", target, local_server.key, body=PREDICT_BODY, headers=headers
        )
        assert get_statuses(local_server.exchange([request])) == [200]
        return local_server.state.total_requests - count_before

    assert count_asgi_requests("/predict", H2C_HEADERS) == 0
    assert count_asgi_requests("/predict", ["Connection: upgrade, close", "Upgrade: other"]) == 0
    assert count_asgi_requests("/predict", [*H2C_HEADERS, "Expect: 100-continue"]) == 1


@pytest.mark.parametrize("target", [PREDICT_TARGET, "/health/live"])
@pytest.mark.parametrize(
    ("suffix", "expected"),
    [
        (b"", []),
        (b"GET / HT", []),
        (b"\0", [400]),
        (b"CONNECT / HTTP/1.1\r\nHost: localhost\r\n\r\n", [400]),
        (b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{", [400]),
        (b"POST /jobs HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{", [400]),
        (b"GET / HTTP/1.1\r\nHost: localhost\r\nContent-Length: %b\r\n\r\n" % (b"0" * 5000), [400]),
    ],
    ids=["eof", "partial head", "garbage", "connect", "partial row", "partial body", "zeros"],
)
def test_complete_requests_get_responses_despite_trailing_input(
    local_server, target, suffix, expected
):
    request = build_request("GET", target, local_server.key)
    for request_count in (1, 3):
        responses = local_server.exchange([request * request_count + suffix])
        assert get_statuses(responses) == [200] * request_count + expected


def test_invalid_chunk_after_the_response_causes_no_second_response(local_server):
    head = build_request("POST", "/jobs", "wrong", headers=["Transfer-Encoding: chunked"])
    responses = local_server.exchange([head, local_server.wait_for_response, b"not a chunk\r\n"])
    assert get_statuses(responses) == [401]


def test_request_after_the_final_response_is_not_executed(local_server):
    final_request = build_request(
        "GET", PREDICT_TARGET, local_server.key, headers=["Connection: keep-alive"]
    ).replace(b"HTTP/1.1", b"HTTP/1.0")
    body = b'{"name": "unexpected", "features": ["x"], "theta": [0, 1]}'
    responses = local_server.exchange(
        [final_request + build_request("POST", "/models", ADMIN_KEY, body=body)]
    )
    responses += local_server.exchange([build_request("GET", "/models/unexpected", ADMIN_KEY)])
    assert get_statuses(responses) == [200, 404]


def test_trailers_are_bounded_and_are_not_headers(local_server):
    def build_chunked_request(trailer):
        options = {"body": PREDICT_BODY, "chunk_size": 10, "trailers": [trailer]}
        return build_request("POST", "/predict", local_server.key, **options)

    responses = local_server.exchange([build_chunked_request("Authorization: Bearer other")])
    responses += local_server.exchange([build_chunked_request("X-Long: " + "a" * 2**20)])
    assert get_statuses(responses) == [200, 431]


def test_reading_pauses_while_pipelined_requests_are_queued(local_server):
    request, queue_lengths = build_request("GET", "/health/live", ADMIN_KEY), []
    expected_total = local_server.state.total_requests + 100

    async def sample_queue_lengths():
        (connection,) = local_server.state.connections
        while local_server.state.total_requests < expected_total:
            queue_lengths.append(len(connection.pipeline))
            await asyncio.sleep(0)

    responses = local_server.exchange([request * 50, request * 50, sample_queue_lengths])
    assert get_statuses(responses) == [200] * 100
    assert max(queue_lengths) == 50


def test_blank_line_does_not_cancel_the_keep_alive_timeout(local_server, monkeypatch):
    monkeypatch.setattr(local_server.app_state, "limits", Limits(client_timeout_seconds=1))
    monkeypatch.setattr(local_server.config, "timeout_keep_alive", 0.1)

    async def wait_until_idle():
        await local_server.wait_for_response()
        while local_server.state.tasks:
            await asyncio.sleep(0)

    segments = [build_request("GET", "/health/live", ADMIN_KEY), wait_until_idle, b"\r\n"]
    assert get_statuses(local_server.exchange(segments, half_close=False)) == [200]
