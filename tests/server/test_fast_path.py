"""The fast path's HTTP responses under pipelining, partial reads and shutdown."""

import json
import socket
import time
from http.client import HTTPResponse

import pytest

from tests.support.servers import Server, build_request_head


@pytest.fixture(scope="module")
def cached_model(api):
    """Return a model that is in the cache, so that the fast path can serve it."""
    name = api.create_model([-3, 1, 1])
    api.predict(name, [])
    return name


def read_responses(connection, response_count):
    """Yield the status and the JSON body of the next `response_count` responses."""

    class NonClosingSocket:
        def __init__(self):
            self.readline, self.read = file.readline, file.read
            self.close = self.flush = lambda: None

        def makefile(self, _mode):
            return self

    with connection.makefile("rb") as file:
        for _ in range(response_count):
            (response := HTTPResponse(NonClosingSocket())).begin()
            assert response.headers["date"]
            yield response.status, json.loads(response.read())


def build_get_request(model, x1):
    return build_request_head("GET", f"/predict?model={model}&x1={x1}&x2=1")


def test_pipelined_requests_get_responses_in_order(server, cached_model):
    requests = [
        build_get_request(cached_model, 0),
        build_get_request(cached_model, "bad"),
        build_get_request(cached_model, 9),
        build_request_head("GET", "/health/live"),
        build_get_request(cached_model, 0),
    ]
    with server.connect("".join(requests)) as connection:
        statuses, bodies = zip(*read_responses(connection, len(requests)), strict=True)
    assert statuses == (200, 422, 200, 200, 200)
    assert [bodies[index]["predictions"][0]["label"] for index in (0, 2, 4)] == [0, 1, 0]


def test_delegated_request_keeps_its_method_when_another_is_pipelined(server, cached_model):
    body = json.dumps({"model": cached_model, "instances": [["bad", 2]]})
    post_request = build_request_head("POST", "/predict", len(body)) + body
    with server.connect(post_request + build_get_request(cached_model, 0)) as connection:
        (_, problem), (status, _) = read_responses(connection, 2)
    assert (problem["code"], status) == ("invalid_value", 200)


def test_half_closed_connection_gets_its_response(server, cached_model):
    with server.connect(build_get_request(cached_model, 0)) as connection:
        connection.shutdown(socket.SHUT_WR)
        assert next(read_responses(connection, 1))[0] == 200


@pytest.mark.parametrize(("value", "status"), [(2, 200), ("bad", 422)])
@pytest.mark.parametrize("padding", [0, 300_000])
def test_body_may_arrive_in_several_chunks(server, cached_model, value, status, padding):
    body = json.dumps({"model": cached_model, "instances": [[value, 2]]}) + " " * padding
    with server.connect() as connection:
        for _ in range(2):
            for chunk in (build_request_head("POST", "/predict", len(body)), body[:9], body[9:]):
                connection.sendall(chunk.encode())
                time.sleep(0.01)
            assert [actual for actual, _ in read_responses(connection, 1)] == [status]


@pytest.mark.parametrize("request_line_suffix", ["HTTP/1.0", "HTTP/1.1\r\nConnection: close"])
def test_connection_is_closed_without_keep_alive(server, cached_model, request_line_suffix):
    request = build_get_request(cached_model, 2).replace("HTTP/1.1", request_line_suffix)
    with server.connect(request) as connection:
        ((_, body),) = read_responses(connection, 1)
        assert (body["predictions"][0]["probability"], connection.recv(1)) == (0.5, b"")


def test_idle_connection_stays_open_and_partial_request_survives_shutdown(tmp_path):
    with Server(tmp_path, "--no-worker", client_seconds=1) as server:
        server.api.predict(name := server.api.create_model([-3, 1, 1]), [])
        body = json.dumps({"model": name, "instances": [[2, 2]]})
        with server.connect(build_get_request(name, 2)) as connection, server.connect() as unused:
            assert next(read_responses(connection, 1))[0] == 200
            # The unused connection is closed after the client timeout, but the other is not.
            assert unused.recv(1) == b""
            time.sleep(0.5)
            head = build_request_head("POST", "/predict", len(body))
            connection.sendall((head + body[:9]).encode())
            server.api.get("/health/live")
            server.process.terminate()
            time.sleep(0.3)
            connection.sendall(body[9:].encode())
            assert next(read_responses(connection, 1))[0] == 200
