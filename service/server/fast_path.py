"""Handling of small prediction requests on the event loop, without Flask's overhead.

The fast path calls the same functions as the Flask views, and has no behavior of its own. It
delegates to Flask for large requests, files, CSV and Parquet responses, cache misses and errors.
"""

import re
from time import perf_counter
from typing import NamedTuple

from service.api.request_body import MAX_SMALL_BODY_BYTES
from service.api.state import AppState
from service.auth.loopback import Headers
from service.errors import ServiceError
from service.monitoring.request_recorder import RequestRecord
from service.serving.inference_protocol import (
    HEADER_LENGTH_HEADER,
    estimate_inference_cost,
    parse_inference_request,
    run_inference,
)
from service.serving.model_cache import LoadedModel
from service.serving.predict import estimate_request_cost, run_prediction
from service.serving.request import parse_get_request, parse_post_request
from service.serving.routes import PREDICT_RULE, RouteMatch

# These limit a request to a few milliseconds, during which the event loop is blocked.
MAX_FAST_PATH_COST = 20_000
MAX_TEXT_BODY_BYTES = 2**14
MAX_FAST_PATH_BODY_BYTES = 2**21
# The number of connections that may buffer a body over MAX_SMALL_BODY_BYTES at the same time.
MAX_BUFFERING_CONNECTIONS = 32

_TABULAR_ACCEPT_PATTERN = re.compile(rb"(?i)text/(csv|\*)|parquet")
_HEADER_LENGTH_KEY = HEADER_LENGTH_HEADER.lower().encode()
_UNSUPPORTED_HEADERS = frozenset({b"transfer-encoding", b"content-encoding", b"expect"})
_JSON_HEADERS = b"content-type: application/json"
_BINARY_HEADERS_TEMPLATE = (
    b"content-type: application/octet-stream\r\n" + _HEADER_LENGTH_KEY + b": %d"
)
_RESPONSE_HEADERS_TEMPLATE = (
    b"%b\r\ncontent-length: %d\r\nx-request-id: %b\r\n"
    b"x-content-type-options: nosniff\r\ncache-control: no-store\r\n"
)

# The serialized header lines and the body.
type RawResponse = tuple[bytes, bytes]


class RequestHead(NamedTuple):
    """The request line and headers of a prediction request."""

    route: RouteMatch
    method: str
    query: bytes
    http_version: str
    headers: Headers
    is_own_user: bool  # whether the client runs as the same OS user as the server


class FastPathHandler:
    """Authorizes, scores and records prediction requests. One instance serves all connections."""

    def __init__(self, state: AppState) -> None:
        self._authenticator = state.authenticator
        self._model_cache = state.model_cache
        self._recorder = state.recorder
        self.buffering_connections: set[object] = set()

    def can_handle(self, head: RequestHead, connection: object) -> bool:
        """Return whether to buffer the request's body and then call `handle_request`.

        A body over MAX_SMALL_BODY_BYTES is accepted only from an authorized client. `connection` is
        then added to `buffering_connections`, and the caller must remove it.
        """
        if not _UNSUPPORTED_HEADERS.isdisjoint(head.headers):
            return False
        if (content_length := int(head.headers.get(b"content-length", 0))) <= MAX_SMALL_BODY_BYTES:
            return True
        if (
            content_length > MAX_FAST_PATH_BODY_BYTES
            or len(self.buffering_connections) >= MAX_BUFFERING_CONNECTIONS
        ):
            return False
        try:
            self._authenticator.authorize(
                head.headers, head.http_version, head.is_own_user, "predict"
            )
        except ServiceError:
            return False
        self.buffering_connections.add(connection)
        return True

    def handle_request(self, head: RequestHead, body: bytes) -> RawResponse | None:
        """Return the headers and body of a 200 response, or None to delegate to Flask."""
        started_at = perf_counter()
        (rule, _), method, _, http_version, headers, is_own_user = head
        try:
            principal = self._authenticator.authorize(headers, http_version, is_own_user, "predict")
            if rule == PREDICT_RULE:
                response = self._handle_predict(head, body)
            else:
                response = self._handle_infer(head, body)
        except Exception:
            # Flask repeats the request, raises the same error, and reports it.
            return None
        if response is None:
            return None
        request_id = self._recorder.resolve_request_id(headers.get(b"x-request-id"))
        duration_seconds = perf_counter() - started_at
        self._recorder.pending_requests.append(
            RequestRecord(request_id, method, rule, 200, duration_seconds, principal.key_id)
        )
        content_headers, content = response
        header_values = content_headers, len(content), request_id.encode()
        return _RESPONSE_HEADERS_TEMPLATE % header_values, content

    def _handle_predict(self, head: RequestHead, body: bytes) -> RawResponse | None:
        """Return the content headers and body for `/predict`, or None to delegate to Flask."""
        accept = head.headers.get(b"accept", b"*/*")
        if accept != b"*/*" and _TABULAR_ACCEPT_PATTERN.search(accept):
            return None
        request = (
            parse_get_request(head.query)
            if head.method == "GET"
            else parse_post_request(head.query, body)
        )
        loaded_model = self._model_cache.find_cached_model(request.model_reference)
        if loaded_model is None:
            return None
        cost = estimate_request_cost(loaded_model, len(request.instances), request.explain)
        if not _is_within_limits(loaded_model, cost, body):
            return None
        return _JSON_HEADERS, run_prediction(loaded_model, request, self._recorder)

    def _handle_infer(self, head: RequestHead, body: bytes) -> RawResponse | None:
        """Return the content headers and body for `/v2` inference, or None to delegate to Flask."""
        reference = head.route.model_reference
        if (loaded_model := self._model_cache.find_cached_model(reference)) is None:
            return None
        request = parse_inference_request(reference, body, head.headers.get(_HEADER_LENGTH_KEY))
        if not _is_within_limits(
            loaded_model, estimate_inference_cost(loaded_model, request), body
        ):
            return None
        content, header_length = run_inference(loaded_model, request, self._recorder)
        if header_length is None:
            return _JSON_HEADERS, content
        return _BINARY_HEADERS_TEMPLATE % header_length, content


def _is_within_limits(loaded_model: LoadedModel, cost: int, body: bytes) -> bool:
    """Return whether a request is cheap enough to run on the event loop.

    `cost` is from `estimate_request_cost` or `estimate_inference_cost`. A model with text features
    also limits the size of `body`, since tokenization time depends on the text's length, not on the
    row count.
    """
    return cost <= MAX_FAST_PATH_COST and (
        len(body) <= MAX_TEXT_BODY_BYTES or not loaded_model.model.layout.texts
    )
