"""The application factory."""

import atexit
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import orjson
from flask import Flask, Response
from flask.json.provider import JSONProvider

from service.api import error_handlers, openapi
from service.api.middleware import register_memory_tracking, register_request_hooks
from service.api.state import AppState
from service.auth.api_keys import initialize_admin_key
from service.dashboard.blueprint import register_dashboard
from service.monitoring import logs
from service.settings import Settings
from service.storage.storage import Storage


def create_app(state: AppState | None = None) -> Flask:
    """Create the Flask application.

    If `state` is None, as under another WSGI server, it is built from the environment.
    """
    app = Flask(__name__, static_folder=None)
    app.json = _OrjsonProvider(app)
    app.url_map.merge_slashes = False
    app.extensions["logitd"] = (lambda: state) if state else _create_lazy_state_getter()
    openapi.register_routes(app)
    openapi.register_docs(app)
    error_handlers.register_error_handlers(app)
    register_request_hooks(app)
    register_memory_tracking(app, app.extensions["logitd"])
    # Registered last, so that its hook renders an error page before the request is recorded.
    register_dashboard(app)
    return app


def _create_lazy_state_getter() -> Callable[[], AppState]:
    """Open the storage, and return a function that creates the AppState on its first call.

    Creation is deferred because the WSGI server may still fork, and AppState starts threads.
    """
    settings, lock = Settings.from_environment(), threading.Lock()
    logs.configure_logging(settings.log_level)
    storage = Storage.open_with_retry(settings, threading.Event())
    # Only `logitd serve` knows its bind address, so any other server requires a key.
    admin_key = initialize_admin_key(settings, storage.database, on_loopback=False)
    storage.database.close()

    @cache
    def create_state() -> AppState:
        state = AppState(settings, storage, admin_key)
        atexit.register(state.recorder.close)
        return state

    def get_state() -> AppState:
        with lock:
            return create_state()

    return get_state


class _OrjsonProvider(JSONProvider):
    """A JSON provider that uses orjson, which serializes NaN and infinity as null."""

    def dumps(self, obj: Any, **_: Any) -> str:
        """Serialize `obj` to a JSON string."""
        return orjson.dumps(obj).decode()

    def response(self, *args: Any, **kwargs: Any) -> Response:
        """Build a JSON response without the base class's conversion of the body to str and back."""
        body = orjson.dumps(
            self._prepare_response_obj(args, kwargs), option=orjson.OPT_APPEND_NEWLINE
        )
        return Response(body, mimetype="application/json")

    def loads(self, s: str | bytes, **_: Any) -> Any:
        """Parse the JSON text `s`."""
        return orjson.loads(s)
