"""Request hooks: request IDs, authorization, limits, memory accounting and request recording.

The hooks set `request_id`, `start_time`, `principal` and `exit_stack` on `flask.g`. The exit stack
is closed at request teardown.
"""

import hashlib
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

from flask import Flask, Response, g, request

from service import memory
from service.api.blueprint import REQUIRED_SCOPES
from service.api.request_body import CHUNK_BYTES, MAX_SMALL_BODY_BYTES
from service.api.schemas.common import MAX_IDEMPOTENCY_KEY_LENGTH
from service.api.state import AppState, get_app_state
from service.auth.loopback import Headers
from service.errors import InvalidInputError, ServiceUnavailableError, UnauthorizedError
from service.monitoring import logs
from service.monitoring.request_recorder import OTHER_LABEL, RequestRecord
from service.storage.idempotency import IdempotencyKey

# The static files of the dashboard and Swagger UI. They have no user data, so they may be cached.
_STATIC_PREFIXES = ("/ui/static/", "/docs/")


def register_request_hooks(app: Flask) -> None:
    """Register the hooks that run before and after every request to `app`."""
    app.before_request(_begin_request)
    app.after_request(_finish_request)
    app.teardown_request(lambda _: g.get("exit_stack", ExitStack()).close())


def is_request_aborted(environ: Mapping[str, Any]) -> bool:
    """Return whether the client has disconnected or the server is stopping.

    Only `logitd serve` reports this. Under any other WSGI server the result is always False.
    """
    return _get_connection_flag(environ, "is_aborted")


def get_idempotency_key(
    serialized_parameters: str, upload_path: Path | None = None
) -> IdempotencyKey | None:
    """Return the request's idempotency key, or None if it has no Idempotency-Key header.

    The key is scoped to the principal and the request path. Its fingerprint is a hash of
    `serialized_parameters` and the content of `upload_path`. Both hashes are stored, so their
    inputs must keep their format.
    """
    if (key := request.headers.get("Idempotency-Key")) is None:
        return None
    if not 0 < len(key) <= MAX_IDEMPOTENCY_KEY_LENGTH:
        message = f"Idempotency-Key must have 1 to {MAX_IDEMPOTENCY_KEY_LENGTH} characters."
        raise InvalidInputError("invalid_request", message)
    fingerprint = hashlib.sha256(serialized_parameters.encode())
    if upload_path is not None:
        with upload_path.open("rb") as file:
            hashlib.file_digest(file, lambda: fingerprint)
    scoped_key = hashlib.sha256(repr((g.principal.key_id, request.path, key)).encode())
    return IdempotencyKey(scoped_key.hexdigest(), fingerprint.hexdigest())


def refresh_after_write(response: Response) -> Response:
    """Refresh this process's caches after a successful write, without waiting for the poller."""
    if request.method != "GET" and response.status_code < 300:
        get_app_state().revision_poller.try_refresh()
    return response


def get_credentials() -> tuple[Headers, str, bool]:
    """Return the request's `headers`, `http_version` and `is_own_user` for the Authenticator.

    `is_own_user` is whether the client runs as the same OS user as the server.
    """
    headers = {name.lower().encode(): value.encode("latin-1") for name, value in request.headers}
    http_version = request.environ["SERVER_PROTOCOL"].removeprefix("HTTP/")
    return headers, http_version, _get_connection_flag(request.environ, "is_own_user")


def authorize_with_refresh[Result](authorize: Callable[[Headers, str, bool], Result]) -> Result:
    """Call `authorize` with the request's credentials, and retry once after a 401 or a 503.

    If the request has a key or a cookie, the keys are reloaded before the retry, because another
    process may have just created the key.
    """
    headers, http_version, is_own_user = get_credentials()
    with suppress(UnauthorizedError, ServiceUnavailableError):
        return authorize(headers, http_version, is_own_user)
    if b"authorization" in headers or b"cookie" in headers:
        get_app_state().revision_poller.try_refresh()
    return authorize(headers, http_version, is_own_user)


def _get_connection_flag(environ: Mapping[str, Any], name: str) -> bool:
    """Return HttpProtocol's flag `name` from the ASGI scope, or False under another server."""
    return bool(environ.get("asgi.scope", {}).get("state", {}).get(name))


def _begin_request() -> None:
    """Assign the request ID, authorize the request, and apply the concurrency limits."""
    g.start_time = time.perf_counter()
    g.exit_stack = ExitStack()
    state = get_app_state()
    client_request_id = request.headers.get("X-Request-ID", "").encode("latin-1")
    g.request_id = state.recorder.resolve_request_id(client_request_id or None)
    g.exit_stack.callback(logs.current_request_id.reset, logs.current_request_id.set(g.request_id))
    # Any key may get a 404 for an unknown route. A route that declares no scope requires admin.
    scope = REQUIRED_SCOPES.get(request.endpoint, "admin") if request.endpoint else "predict"
    if scope is None:
        return
    g.principal = authorize_with_refresh(
        partial(state.authenticator.authorize, required_scope=scope)
    )
    content_length = request.content_length or 0
    if content_length > MAX_SMALL_BODY_BYTES or "Transfer-Encoding" in request.headers:
        limiter = state.large_prediction_limiter if scope == "predict" else state.upload_limiter
        g.exit_stack.enter_context(limiter.acquire())
    if scope != "predict" and request.endpoint != "health.get_metrics":
        state.revision_poller.check_responsive()


def _finish_request(response: Response) -> Response:
    """Add the request ID and security headers to `response`, and record the request."""
    response.headers["X-Request-ID"] = g.request_id
    # Browsers must never interpret user-supplied text in a response as HTML.
    response.headers["X-Content-Type-Options"] = "nosniff"
    if not request.path.startswith(_STATIC_PREFIXES):
        # Browsers write even `no-cache` responses to disk, where they remain after sign-out.
        response.headers["Cache-Control"] = "no-store"
    if response.mimetype == "text/html":
        # This includes /docs, whose requests carry the session cookie.
        response.headers["X-Frame-Options"] = "DENY"
    route = request.url_rule.rule if request.url_rule else OTHER_LABEL
    duration_seconds = time.perf_counter() - g.start_time
    key_id = g.principal.key_id if "principal" in g else None
    get_app_state().recorder.pending_requests.append(
        RequestRecord(
            request_id=g.request_id,
            method=request.method,
            route=route,
            status=response.status_code,
            duration_seconds=duration_seconds,
            key_id=key_id,
            error_code=g.get("code"),
        )
    )
    return response


def register_memory_tracking(app: Flask, get_state: Callable[[], AppState]) -> None:
    """Charge each request to the process's memory budget until its response has been sent."""
    handle_request, dispatch_request = app.wsgi_app, app.dispatch_request

    def track_request(environ: dict[str, Any], start_response: Any) -> Iterator[bytes]:
        with (
            get_state().memory_budget.track_request(partial(is_request_aborted, environ)),
            closing(handle_request(environ, start_response)) as chunks,  # type: ignore[type-var]
        ):
            for chunk in chunks:
                # The view has returned, so only the response is still in memory. Sending it in
                # slices keeps it charged for as long as a slow client takes to read it.
                memory.release_all()
                memory.reserve(len(chunk))
                yield from (
                    chunk[start : start + CHUNK_BYTES]
                    for start in range(0, len(chunk), CHUNK_BYTES)
                )

    def dispatch_within_budget() -> Any:
        # Loading a model must not wait for memory, so predict views call run_within_budget
        # themselves, around only the parts that may wait.
        if REQUIRED_SCOPES.get(request.endpoint or "") == "predict":
            return dispatch_request()
        return memory.run_within_budget(dispatch_request)

    app.wsgi_app = track_request  # type: ignore[method-assign]
    app.dispatch_request = dispatch_within_budget  # type: ignore[method-assign]
