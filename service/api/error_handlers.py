"""Conversion of exceptions to RFC 9457 problem details responses."""

import logging
from http import HTTPStatus
from typing import Any

from flask import Flask, Response, g, jsonify, request
from werkzeug.exceptions import HTTPException

from service.errors import ServiceError, format_value
from service.storage.s3_errors import find_s3_error

PROBLEM_CONTENT_TYPE = "application/problem+json"
ERROR_HEADERS_BY_STATUS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "1"},
    503: {"Retry-After": "1"},
}

log = logging.getLogger(__name__)


def register_error_handlers(app: Flask) -> None:
    """Register handlers that convert every exception in `app` to a JSON error response."""
    app.register_error_handler(ServiceError, _handle_service_error)
    app.register_error_handler(HTTPException, _handle_http_error)
    app.register_error_handler(Exception, _handle_unexpected_error)


def build_problem_details(status: int, code: str, detail: str) -> dict[str, Any]:
    """Return the standard members of a problem details document."""
    return {"status": status, "title": HTTPStatus(status).phrase, "code": code, "detail": detail}


def _handle_service_error(error: ServiceError) -> Response:
    """Return the response for an expected `error`, with its own status and code."""
    return _build_error_response(error.status, error.code, error.detail, **error.members)


def _handle_http_error(error: HTTPException) -> Response:
    """Return the response for an error that werkzeug raised, such as a routing failure."""
    allowed_methods = ", ".join(sorted(getattr(error, "valid_methods", None) or ()))
    details_by_status = {
        404: f"No route matches {format_value(request.path)}. See /docs.",
        405: f"{format_value(request.path)} allows {allowed_methods}, not {request.method}.",
    }
    status = error.code or 500
    response = _build_error_response(
        status,
        HTTPStatus(status).name.lower(),
        details_by_status.get(status) or str(error.description),
    )
    if allowed_methods:
        response.headers["Allow"] = allowed_methods
    return response


def _handle_unexpected_error(error: Exception) -> Response:
    """Log `error` and return a 500 that omits the cause, unless it is a known S3 error."""
    if s3_error := find_s3_error(error):
        return _handle_service_error(s3_error)
    log.error("The request failed unexpectedly", exc_info=error)
    detail = f"The request failed unexpectedly. See request ID {g.request_id} in the server log."
    return _build_error_response(500, "internal_error", detail)


def _build_error_response(status: int, code: str, detail: str, **members: Any) -> Response:
    """Build an error response, and store `code` on `flask.g` for the request log.

    `members` are extension members of the problem details document. Under /v2 the body is only
    `{"error": detail}`, and a 422 becomes a 400.
    """
    g.code = code
    if f"{request.path}/".startswith("/v2/"):
        # The Open Inference Protocol has its own error format, and uses 400 for invalid input.
        response = jsonify(error=detail)
        response.status_code = 400 if status == 422 else status
    else:
        response = jsonify(build_problem_details(status, code, detail) | members)
        response.status_code, response.content_type = status, PROBLEM_CONTENT_TYPE
    response.headers.update(ERROR_HEADERS_BY_STATUS.get(status, {}))
    return response
