"""The ASGI application, which runs Flask in thread pools for requests outside the fast path."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any

from a2wsgi import WSGIMiddleware

from service.api.request_body import MAX_SMALL_BODY_BYTES
from service.api.state import AppState
from service.api.upload_detection import may_be_file_upload
from service.app import create_app
from service.auth.loopback import Headers
from service.memory import MAX_WAITING_REQUESTS
from service.server.fast_path import FastPathHandler
from service.serving.routes import match_predict_route

type Message = Mapping[str, Any]
type Receive = Callable[[], Awaitable[Message]]
type Send = Callable[[Message], Awaitable[None]]

# Dedicated thread pools, whose requests never wait for a client or a job.
PREDICT_THREAD_COUNT, HEALTH_THREAD_COUNT = 16, 8
# In addition to the threads blocked by large bodies, or waiting for a job or for memory.
SPARE_THREAD_COUNT = 64
# The number of response chunks that are buffered for a slow client.
SEND_QUEUE_SIZE = 2


class AsgiApplication:
    """Dispatches requests to Flask, with separate pools for predictions and health checks."""

    def __init__(self, state: AppState) -> None:
        flask_app = create_app(state)

        def call_flask(environ: Any, start_response: Any) -> Iterable[bytes]:
            # Lets Werkzeug read a chunked body, which has no Content-Length, to the end.
            return flask_app(environ | {"wsgi.input_terminated": True}, start_response)

        max_blocked_threads = (
            state.wait_limiter.capacity
            + state.upload_limiter.capacity
            + state.large_prediction_limiter.capacity
        )
        max_blocked_threads += 2 * MAX_WAITING_REQUESTS
        self._predict_pool: Any = WSGIMiddleware(call_flask, PREDICT_THREAD_COUNT, SEND_QUEUE_SIZE)
        self._health_pool: Any = WSGIMiddleware(call_flask, HEALTH_THREAD_COUNT)
        self._default_pool: Any = WSGIMiddleware(
            call_flask, max_blocked_threads + SPARE_THREAD_COUNT, SEND_QUEUE_SIZE
        )
        self.fast_path = FastPathHandler(state)
        self.state = state

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        headers, body = dict(scope["headers"]), b""
        content_length = int(headers.get(b"content-length", 0))
        if content_length > MAX_SMALL_BODY_BYTES or b"transfer-encoding" in headers:
            await self._default_pool(scope, _raise_on_disconnect(receive), send)
            return
        # A small body is buffered on the event loop, so that a slow client blocks no thread.
        while len(body) < content_length:
            if (message := await receive())["type"] != "http.request":
                return
            body += message["body"]
        await self._select_pool(scope, headers)(scope, _replay_body(body), send)

    def _select_pool(self, scope: Message, headers: Headers) -> Any:
        """Return the thread pool for a request with a small body."""
        if scope["path"].startswith(("/health/", "/v2/health/")):
            return self._health_pool
        is_prediction = (
            match_predict_route(scope["method"], scope["path"])
            and b"content-encoding" not in headers
        )
        content_type, query = headers.get(b"content-type", b""), scope["query_string"]
        # A file can block its thread while it waits for memory.
        if is_prediction and not may_be_file_upload(scope["method"], content_type, query):
            return self._predict_pool
        return self._default_pool


def _raise_on_disconnect(receive: Receive) -> Receive:
    """Wrap `receive` to raise ConnectionResetError when the client disconnects."""

    async def receive_or_raise() -> Message:
        # a2wsgi would treat a disconnect as the normal end of the body.
        if (message := await receive())["type"] == "http.disconnect":
            raise ConnectionResetError
        return message

    return receive_or_raise


def _replay_body(body: bytes) -> Receive:
    """Return an ASGI `receive` function that provides the buffered `body`."""

    async def receive() -> Message:
        return {"type": "http.request", "body": body}

    return receive
