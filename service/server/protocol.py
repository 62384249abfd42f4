"""Extensions of uvicorn's HTTP/1.1 protocol: the fast path, and per-connection limits."""

import asyncio
import resource
from collections.abc import Iterable
from http import HTTPStatus
from typing import Any, cast
from urllib.parse import unquote

import orjson
from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser, parse_url
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from service.api.error_handlers import (
    ERROR_HEADERS_BY_STATUS,
    PROBLEM_CONTENT_TYPE,
    build_problem_details,
)
from service.api.request_body import INCOMPLETE_BODY_MESSAGE
from service.api.state import AppState
from service.auth.loopback import is_own_user
from service.monitoring.request_recorder import OTHER_LABEL, RequestRecord
from service.server.fast_path import FastPathHandler, RequestHead
from service.server.transport import CoalescingTransport, PipelineFlowControl
from service.serving.routes import match_predict_route

MAX_URL_BYTES = 2**16 - 1
MAX_HEAD_BYTES = 2**17
MIN_BYTES_PER_SECOND = 1000
CHECKS_PER_TIMEOUT = 5
# Half of the file descriptor limit, which leaves the rest for files and the database.
MAX_CONNECTIONS = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2

_INVALID_HTTP_DETAIL = (
    "The request is not valid HTTP. Spaces and non-ASCII characters in a URL must be "
    "percent-encoded, as curl -G --data-urlencode does."
)

# The HTTP status, error code and detail message.
type Problem = tuple[int, str, str]


class FastPathProtocol(HttpToolsProtocol):
    """Offers each request to the fast path before uvicorn creates an ASGI task for it.

    Creating that task takes as long as scoring a row. If the fast path declines a request, the
    parser's callbacks are replayed to uvicorn.
    """

    # The head of the request that is being buffered for the fast path, if any.
    _pending_head: RequestHead | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        """Initialize the buffers, and identify the peer's user if the server has no API keys."""
        super().connection_made(transport)
        self._fast_path: FastPathHandler = self.app.fast_path
        self._body_chunks: list[bytes] = []
        self._total_body_bytes = 0  # over all requests on this connection
        self._is_body_complete = self._should_keep_alive = self._has_responded_since_read = False
        self._preamble_cache: tuple[object, bytes] = None, b""
        self._is_own_user = self.app.state.authenticator.is_keyless and is_own_user(
            self.client, self.server
        )
        # uvicorn copies this into the scope of each request, where Flask reads it.
        self.app_state = self.app_state | {"is_own_user": self._is_own_user}

    def connection_lost(self, exc: Exception | None) -> None:
        """Discard the pending request."""
        self._clear_pending_request()
        super().connection_lost(exc)

    def shutdown(self) -> None:
        """Delegate a partially received request to uvicorn, which lets it finish."""
        self._process_pending_request()
        if self._pending_head:
            self._delegate_to_asgi()
        super().shutdown()

    def data_received(self, data: bytes | memoryview) -> None:
        """Parse `data`. Unlike uvicorn's method, raise HttpParserError if it is invalid."""
        self._has_responded_since_read = False
        self._unset_keepalive_if_required()
        while True:
            try:
                self.parser.feed_data(data)
                return
            except HttpParserUpgrade as upgrade:
                data = memoryview(data)[upgrade.args[0] :]
            head = _build_head_without_upgrade(self.parser, self.url, self.headers)
            # After `Connection: close`, the previous parser would ignore its input.
            self.parser = HttpRequestParser(self)
            self.parser.set_dangerous_leniencies(lenient_data_after_close=True)
            self.parser.feed_data(head)

    def on_message_begin(self) -> None:
        """Process the previous request first, so that pipelined responses stay in order."""
        self._process_pending_request()
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        """Start buffering the request for the fast path, or pass it to uvicorn."""
        if self.parser.should_upgrade():
            return
        if (head := self._build_fast_path_head()) and self._fast_path.can_handle(head, self):
            self._pending_head = head
            return
        if self.transport.is_closing():
            raise HttpParserError("The previous response closed the connection")
        # llhttp accepts any number of leading zeros. If `int` does not, the response is a 400.
        int(dict(self.headers).get(b"content-length", 0))
        super().on_headers_complete()
        # Trailer fields are appended to this list, and must not become headers of the request.
        self.headers = []

    def on_body(self, body: bytes) -> None:
        """Buffer a chunk of the body for the fast path, or pass it to uvicorn."""
        self._total_body_bytes += len(body)
        if self._pending_head:
            self._body_chunks.append(body)
        else:
            super().on_body(body)

    def on_message_complete(self) -> None:
        """Process the buffered request, or pass the end of the message to uvicorn.

        A small keep-alive request is deferred to the next iteration of the event loop.
        """
        if not self._pending_head:
            if not self.parser.should_upgrade():
                super().on_message_complete()
            return
        self._is_body_complete = True
        self._should_keep_alive = (
            self._pending_head.http_version == "1.1" and self.parser.should_keep_alive()
        )
        if self._should_keep_alive and self not in self._fast_path.buffering_connections:
            # Deferred until after this iteration's other reads: scoring requests back to back keeps
            # the CPU caches warm.
            self.loop.call_soon(self._process_pending_request)
        else:
            self._process_pending_request()

    def _process_pending_request(self) -> None:
        """Respond to the pending request or delegate it, if its body is complete."""
        if (
            self._is_body_complete
            and self._pending_head
            and not self._try_fast_path(self._pending_head)
        ):
            self._delegate_to_asgi()
            super().on_message_complete()

    def _build_fast_path_head(self) -> RequestHead | None:
        """Return the parsed head, or None if the request is not eligible for the fast path."""
        # Responses must be in order. The limit of one per read keeps a pipelining client from
        # starving other connections.
        is_busy = self._has_responded_since_read or (
            self.cycle and not self.cycle.response_complete
        )
        url, method = parse_url(self.url), self.parser.get_method().decode()
        path = url.path.decode("ascii")
        path = unquote(path) if "%" in path else path
        if is_busy or self.flow.write_paused or not (route := match_predict_route(method, path)):
            return None
        headers = dict(self.headers)
        if len(headers) < len(self.headers) or b"host" not in headers:
            return None
        http_version = self.parser.get_http_version()
        return RequestHead(
            route, method, url.query or b"", http_version, headers, self._is_own_user
        )

    def _try_fast_path(self, head: RequestHead) -> bool:
        """Write the fast path's response and return True, or return False if it declines."""
        if (response := self._fast_path.handle_request(head, b"".join(self._body_chunks))) is None:
            return False
        header_lines, body = response
        self._clear_pending_request()
        self._has_responded_since_read = True
        head_end = b"\r\n" if self._should_keep_alive else b"connection: close\r\n\r\n"
        self.transport.write(
            b"".join((self._get_response_preamble(), header_lines, head_end, body))
        )
        if not self._should_keep_alive:
            self.transport.close()
        return True

    def _get_response_preamble(self) -> bytes:
        """Return the status line and default headers, cached until uvicorn updates the date."""
        if (headers := self.server_state.default_headers) is not self._preamble_cache[0]:
            lines = b"".join(b"%b: %b\r\n" % header for header in headers)
            self._preamble_cache = headers, b"HTTP/1.1 200 OK\r\n" + lines
        return self._preamble_cache[1]

    def _delegate_to_asgi(self) -> None:
        """Replay the pending request's head and buffered body to uvicorn."""
        body = b"".join(self._body_chunks)
        self._clear_pending_request()
        super().on_headers_complete()
        super().on_body(body)

    def _clear_pending_request(self) -> None:
        """Discard the pending request, and remove this connection from `buffering_connections`."""
        self._pending_head, self._is_body_complete = None, False
        self._body_chunks.clear()
        self._fast_path.buffering_connections.discard(self)


class HttpProtocol(FastPathProtocol):
    """Limits the connection count, header size and client timeout, with problem+json errors."""

    # The latest request that the application was started for. `cycle` may be a queued one.
    _started_cycle: RequestResponseCycle | None = None
    # True once no more input is parsed. The pending responses, then `_final_problem`, are sent.
    _is_draining = False
    _final_problem: Problem | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        """Start the client timeout, and reject the connection if it exceeds MAX_CONNECTIONS."""
        self._coalescing_transport = CoalescingTransport(transport, self.loop)
        super().connection_made(cast(asyncio.Transport, self._coalescing_transport))
        self.flow = PipelineFlowControl(self.transport, self.pipeline)
        self._state: AppState = self.app.state
        self._client_timeout_seconds = self._state.limits.client_timeout_seconds
        self._received_bytes = self._head_bytes = 0
        # The scope of the latest request whose head is complete.
        self._last_parsed_scope: object = ()
        self._schedule_timeout_check(self._client_timeout_seconds)
        if len(self.connections) > MAX_CONNECTIONS:
            self._reject_request(
                429, "too_many_connections", f"The limit is {MAX_CONNECTIONS:,} connections."
            )

    def connection_lost(self, exc: Exception | None) -> None:
        """Cancel the client timeout, and abort the connection's requests."""
        self._timeout_handle.cancel()
        self._mark_requests_aborted()
        super().connection_lost(exc)

    def shutdown(self) -> None:
        """Stop the connection's requests from waiting, and close it when they have finished."""
        self._mark_requests_aborted()
        super().shutdown()

    def data_received(self, data: bytes | memoryview) -> None:
        """Parse `data`, rejecting invalid HTTP and heads that exceed MAX_HEAD_BYTES."""
        if self._is_draining:
            return
        self._received_bytes += len(data)
        previous_scope, previous_parsed_scope = self.scope, self._last_parsed_scope
        previous_body_bytes = self._total_body_bytes
        try:
            super().data_received(data)
        except HttpParserError:
            self._reject_invalid_http()
            return
        if (
            self.scope is not previous_scope
            or self._last_parsed_scope is not previous_parsed_scope
            or self._total_body_bytes != previous_body_bytes
        ):
            self._head_bytes = 0
            return
        # The trailer fields of a chunked body are buffered like a head, and have the same limit.
        self._head_bytes += len(data)
        if self._head_bytes > MAX_HEAD_BYTES and (self._is_reading_head or self._is_reading_body):
            self._reject_request(
                431, "headers_too_large", f"The headers exceed {MAX_HEAD_BYTES:,} bytes."
            )

    def eof_received(self) -> bool:  # type: ignore[override]
        """Respond to the requests received so far. Return True to keep the transport writable."""
        self._process_pending_request()
        self._drain_connection(
            (400, "incomplete_body", INCOMPLETE_BODY_MESSAGE) if self._is_reading_body else None
        )
        # A half-close is indistinguishable from a disconnect, so stop waiting for jobs.
        self._mark_requests_aborted()
        return True

    def on_response_complete(self) -> None:
        """Close a draining connection after its last response, or else resume reading."""
        super().on_response_complete()
        if self._is_draining and not self._is_response_pending:
            self._close_connection()
        elif not self.transport.is_closing():
            self.flow.resume_reading()

    def on_headers_complete(self) -> None:
        """Record that the current request's head is complete."""
        self._last_parsed_scope = self.scope
        super().on_headers_complete()

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        """Record `cycle` as the running request, and start the application for it."""
        self._started_cycle = cycle
        super()._start_asgi_task(cycle, app)

    @property
    def _is_response_pending(self) -> bool:
        return self._started_cycle is not None and not self._started_cycle.response_complete

    @property
    def _is_reading_head(self) -> bool:
        return self._last_parsed_scope is not self.scope

    @property
    def _is_reading_body(self) -> bool:
        return bool(self._pending_head or (self._is_asgi_request and self.cycle.more_body))

    @property
    def _has_response_started(self) -> bool:
        return self._is_asgi_request and self.cycle.response_started

    @property
    def _is_asgi_request(self) -> bool:
        """Whether the latest request is handled by uvicorn instead of the fast path."""
        return self.cycle is not None and self.cycle.scope is self.scope

    @property
    def _transferred_bytes(self) -> int:
        return self._received_bytes + self._coalescing_transport.sent_bytes

    def _mark_requests_aborted(self) -> None:
        """Signal the running and queued requests to stop waiting for jobs or memory."""
        for cycle in (self._started_cycle, *(queued for queued, _ in self.pipeline)):
            if cycle is not None:
                cycle.scope["state"]["is_aborted"] = True

    def _schedule_timeout_check(self, remaining_seconds: float) -> None:
        """Schedule `_enforce_client_timeout`, and deduct the interval from `remaining_seconds`."""
        interval_seconds = self._client_timeout_seconds / CHECKS_PER_TIMEOUT
        self._timeout_handle = self.loop.call_later(
            interval_seconds,
            self._enforce_client_timeout,
            remaining_seconds - interval_seconds,
            self._transferred_bytes,
            self._last_parsed_scope,
        )

    def _enforce_client_timeout(
        self,
        remaining_seconds: float,
        previous_transferred_bytes: int,
        previous_parsed_scope: object,
    ) -> None:
        """Close the connection if throughput stays below MIN_BYTES_PER_SECOND for the timeout.

        `remaining_seconds` decreases while the server waits for the client to send or receive, and
        increases with the bytes transferred since the previous check. It is reset by a new request,
        and whenever the server is not waiting for the client.
        """
        new_bytes = self._transferred_bytes - previous_transferred_bytes
        remaining_seconds += new_bytes / MIN_BYTES_PER_SECOND
        has_unsent_output = self.transport.get_write_buffer_size() > 0
        is_request_incomplete = self._is_reading_head or self._is_reading_body
        is_awaiting_input = is_request_incomplete and not (
            self.flow.read_paused or self._is_draining
        )
        has_new_request = previous_parsed_scope is not self._last_parsed_scope
        if has_new_request or not (has_unsent_output or is_awaiting_input):
            remaining_seconds = self._client_timeout_seconds
        self._schedule_timeout_check(min(remaining_seconds, self._client_timeout_seconds))
        is_idle = not (is_request_incomplete or self._is_response_pending)
        if is_idle and not has_unsent_output and self.timeout_keep_alive_task is None:
            # Start the keep-alive timer, which the fast path does not start for each response.
            self.on_response_complete()
        if remaining_seconds > 0:
            return
        if has_unsent_output:
            self.transport.abort()
        elif self._received_bytes and not self._has_response_started:
            detail = (
                f"The request timed out: throughput was below {MIN_BYTES_PER_SECOND:,} bytes/s for "
                f"{self._client_timeout_seconds} s (LOGITD_CLIENT_SECONDS). Nothing was stored. "
                "Retry the request."
            )
            self._reject_request(408, "request_too_slow", detail)
        else:
            self.transport.close()

    def _reject_invalid_http(self) -> None:
        """Reject a request that failed to parse: 414 if its URL is too long, otherwise 400."""
        if len(getattr(self, "url", b"")) > MAX_URL_BYTES:
            self._reject_request(
                414, "url_too_long", f"The URL exceeds {MAX_URL_BYTES:,} bytes. Use POST."
            )
        else:
            self._reject_request(400, "invalid_http", _INVALID_HTTP_DETAIL)

    def _reject_request(self, status: int, code: str, detail: str) -> None:
        """Respond to the current request with an error, and then close the connection."""
        self._drain_connection((status, code, detail))

    def _drain_connection(self, problem: Problem | None) -> None:
        """Stop parsing, and close the connection after the responses to all complete requests.

        `problem` is the response to the incomplete request, unless that already has one.
        """
        if self._is_draining:
            return
        self._process_pending_request()
        self._is_draining = True
        self._final_problem = (
            None if self._is_reading_body and self._has_response_started else problem
        )
        if self._is_asgi_request and self.cycle.more_body and not self._has_response_started:
            if self.pipeline:
                self.pipeline.popleft()
            else:
                # The application is waiting for this body, and receives a disconnect instead.
                self._close_connection()
        if not self._is_response_pending:
            self._close_connection()

    def _close_connection(self) -> None:
        """Write the final error response, if there is one, and close the transport."""
        if self._final_problem and not self.transport.is_closing():
            self._write_problem(*self._final_problem)
        self.transport.close()

    def _write_problem(self, status: int, code: str, detail: str) -> None:
        """Write and record a problem response directly, bypassing the application."""
        recorder = self._state.recorder
        record = RequestRecord(
            request_id=recorder.resolve_request_id(None),
            method=OTHER_LABEL,
            route=OTHER_LABEL,
            status=status,
            duration_seconds=0,
            key_id=None,
            error_code=code,
        )
        recorder.pending_requests.append(record)
        body = orjson.dumps(build_problem_details(status, code, detail))
        headers = ERROR_HEADERS_BY_STATUS.get(status, {}) | {
            "content-type": PROBLEM_CONTENT_TYPE,
            "content-length": str(len(body)),
            "x-request-id": record.request_id,
            "cache-control": "no-store",
            "connection": "close",
        }
        head = [f"HTTP/1.1 {status} {HTTPStatus(status).phrase}", *map(": ".join, headers.items())]
        self.transport.write("\r\n".join([*head, "", ""]).encode() + body)


def _build_head_without_upgrade(
    parser: HttpRequestParser, url: bytes, headers: Iterable[tuple[bytes, bytes]]
) -> bytes:
    """Serialize the head that `parser` has just read, without its `Upgrade` header.

    Java's HttpClient and `curl --http2` offer h2c, which RFC 9110, section 7.8, lets a server
    ignore. httptools skips the body of such a request, so the head must be parsed again without
    the offer. Raise HttpParserError for CONNECT.
    """
    if (method := parser.get_method()) == b"CONNECT":
        raise HttpParserError("CONNECT is not supported")
    request_line = b"%b %b HTTP/%b" % (method, url, parser.get_http_version().encode())
    header_lines = (b"%b: %b" % header for header in headers if header[0] != b"upgrade")
    return b"\r\n".join([request_line, *header_lines, b"", b""])
