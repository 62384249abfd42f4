"""Fuzzing of HttpProtocol with pipelined, mutated and arbitrary bytes, split at any offset."""

import json
import re
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.in_process import (
    H2C_HEADERS,
    MODEL,
    PREDICT_BODY,
    PREDICT_TARGET,
    build_request,
    run_in_process_server,
)

TENSOR = {"name": "x", "shape": [1, 2], "datatype": "FP64", "data": [1, 2]}
# Each is a method, a target, a body and the expected status.
TEMPLATES = [
    ("GET", PREDICT_TARGET, b"", 200),
    ("POST", "/predict", PREDICT_BODY, 200),
    ("POST", f"/v2/models/{MODEL}/infer", json.dumps({"inputs": [TENSOR]}).encode(), 200),
    ("GET", "/health/live", b"", 200),
    ("HEAD", PREDICT_TARGET, b"", 200),
    ("GET", f"/predict?model={MODEL}&x1=bad&x2=2", b"", 422),
    ("POST", "/predict", PREDICT_BODY.replace(b"1", b'"bad"'), 422),
    ("POST", "/datasets", b"a,b\n1,2\n", 403),
    ("POST", "/predict", PREDICT_BODY + b" " * 70_000, 200),
]
OPTIONAL_HEADERS = [
    [],
    H2C_HEADERS,
    ["Connection: upgrade", "Upgrade: websocket"],
    ["Upgrade: TLS/1.3"],
    ["Expect: 100-continue"],
    [*H2C_HEADERS, "Expect: 100-continue"],
    ["Accept: */*", "Accept: application/json", "X-Empty:"],
]
TRAILERS = [[], ["X-Checksum: 1"], ["Authorization: Bearer other"], ["X-Request-ID: trailer"]]
HEADER_MUTATIONS = [
    *(f"Connection: {value}" for value in ("close", "keep-alive", "upgrade", "upgrade, close")),
    *(f"Content-Length: {value}" for value in (0, 5, -1, 10**19, "+5", "0" * 5000)),
    *(f"Transfer-Encoding: {value}" for value in ("chunked", "gzip", "gzip, chunked", "")),
    *("Transfer_Encoding: chunked", "Content_Length: x", "Content-Encoding: gzip", "Upgrade: h2c"),
    *("Host: other", "Expect: other", "Cookie: logitd_session=a.b.1.c", "X-\xe9: \xff", " folded"),
    *("Inference-Header-Content-Length: 3", "Content-Type: multipart/form-data; boundary=a"),
]
TOKENS = [
    *(b"\r\n", b"\n", b"\r", b" ", b"\t", b"\0", b"\xff", b":", b";a=b", b"%", b"%ff", b"#", b"?"),
    *(b"GET", b"HEAD", b"CONNECT", b"OPTIONS", b"PRI", b"*", b"/", b"http://localhost", b"host:80"),
    *(b"HTTP/1.0", b"HTTP/1.1", b"HTTP/2.0", b"HTTP/0.9", b"0\r\n\r\n", b"ffffffffffffffff"),
    b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
]

fragments = st.sampled_from(TOKENS) | st.binary(max_size=8)
request_specs = st.tuples(
    st.sampled_from(TEMPLATES),
    st.sampled_from(OPTIONAL_HEADERS),
    st.sampled_from([None, None, 1, 3]),
    st.sampled_from(TRAILERS),
)
pipelines = st.lists(request_specs, min_size=1, max_size=4)


@pytest.fixture(scope="module")
def local_server(tmp_path_factory):
    with run_in_process_server(tmp_path_factory.mktemp("protocol")) as server:
        yield server


def build_pipeline(server, specs):
    return [
        build_request(
            method,
            target,
            server.key,
            body=body,
            headers=[f"X-Request-ID: r{index}", *headers],
            chunk_size=chunk_count and len(body) // chunk_count + 1,
            trailers=trailers,
        )
        for index, ((method, target, body, _), headers, chunk_count, trailers) in enumerate(specs)
    ]


def draw_offset(data, stream):
    """Draw an offset that is not inside a long run of padding."""
    spans = [match.span() for match in re.finditer(rb"(?s)(?: {0,9}[^ ])+", stream)] or [(0, 0)]
    return data.draw(st.integers(*data.draw(st.sampled_from(spans))))


def mutate_request(data, request):
    match data.draw(st.sampled_from(["header", "word", "bytes", "truncate"])):
        case "header":
            line = data.draw(st.sampled_from(HEADER_MUTATIONS)).encode("latin-1")
            return request.replace(b"\r\n", b"\r\n%b\r\n" % line, 1)
        case "word":
            request_line, separator, remainder = request.partition(b"\r\n")
            words = request_line.split(b" ")
            words[data.draw(st.integers(0, len(words) - 1))] = data.draw(fragments)
            return b" ".join(words) + separator + remainder
        case "bytes":
            start = draw_offset(data, request)
            end = start + data.draw(st.integers(0, 4))
            return request[:start] + data.draw(fragments) + request[end:]
    return request[: draw_offset(data, request)]


def exchange_in_segments(server, data, stream):
    if len(stream) < 1000 and data.draw(st.integers(0, 9)) == 9:
        return server.exchange([bytes([byte]) for byte in stream])
    offsets = sorted(draw_offset(data, stream) for _ in range(data.draw(st.integers(1, 6))))
    segments = [stream[start:end] for start, end in pairwise([0, *offsets, len(stream)])]
    return server.exchange(segments, delay_seconds=data.draw(st.sampled_from([0, 0.002])))


def assert_independent_of_splitting(server, data, stream):
    """Return the responses to `stream`, after comparing them with those to its segments."""
    unsplit_responses = server.exchange([stream])
    split_responses = exchange_in_segments(server, data, stream)
    assert all(response.status < 500 for response in unsplit_responses + split_responses)
    assert (unsplit_responses[:-1], len(unsplit_responses)) == (
        split_responses[:-1],
        len(split_responses),
    )
    if unsplit_responses != split_responses:
        # The application may respond before a streamed body turns out to be invalid or truncated.
        assert re.search(rb"(?i)transfer-encoding|content-length: *\d{5}", stream)
        assert re.search(
            rb'"(invalid_http|incomplete_body)"',
            unsplit_responses[-1].body + split_responses[-1].body,
        )
    return unsplit_responses


def assert_responses_match(responses, specs):
    expected = [(template[-1], f"r{index}") for index, (template, *_) in enumerate(specs)]
    assert [(response.status, response.request_id) for response in responses] == expected


@given(specs=pipelines, data=st.data())
def test_each_valid_request_gets_one_response_in_order(local_server, specs, data):
    stream = b"".join(build_pipeline(local_server, specs))
    assert_responses_match(exchange_in_segments(local_server, data, stream), specs)


@given(specs=pipelines, data=st.data())
def test_mutated_request_does_not_affect_earlier_responses(local_server, specs, data):
    requests = build_pipeline(local_server, specs)
    index = data.draw(st.integers(0, len(requests) - 1))
    for _ in range(data.draw(st.integers(1, 3))):
        requests[index] = mutate_request(data, requests[index])
    responses = assert_independent_of_splitting(local_server, data, b"".join(requests))
    assert_responses_match(responses[:index], specs[:index])


@given(stream=st.binary(max_size=200) | st.lists(fragments).map(b"".join), data=st.data())
def test_arbitrary_bytes_cause_no_server_error(local_server, stream, data):
    assert_independent_of_splitting(local_server, data, stream)
