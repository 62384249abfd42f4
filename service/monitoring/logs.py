"""Structured logging: one JSON object per line, on standard error."""

import logging
import os
import select
import sys
import traceback
from collections.abc import Iterable
from contextlib import suppress
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

import orjson

current_request_id: ContextVar[str | None] = ContextVar("request_id", default=None)


def configure_logging(level: str) -> None:
    """Send all logs and Python warnings to JsonHandler, and set the service's log `level`."""
    root_logger = logging.getLogger()
    root_logger.handlers = [JsonHandler()]
    logging.getLogger("service").setLevel(level.upper())
    logging.captureWarnings(True)


class JsonHandler(logging.Handler):
    """A logging handler that writes each record as one line of JSON."""

    def emit(self, record: logging.LogRecord) -> None:
        """Write `record` with its request ID, job and exception, where present."""
        fields = {"request_id": current_request_id.get(), "job": getattr(record, "job", None)}
        if record.exc_info and (error := record.exc_info[1]):
            fields["exception"] = _describe_exception(error)
        fields = {name: value for name, value in fields.items() if value is not None}
        # A file name may contain surrogates, which JSON cannot encode.
        message = record.getMessage().strip().encode(errors="replace").decode()
        write_log_lines(
            [format_log_line(record.created, record.levelname.lower(), message, fields)]
        )


def format_log_line(timestamp: float, level: str, message: str, fields: dict[str, Any]) -> bytes:
    """Return a newline-terminated JSON log line for the Unix time `timestamp`."""
    base_fields = {
        "time": datetime.fromtimestamp(timestamp, UTC),
        "level": level,
        "message": message,
    }
    return orjson.dumps(
        base_fields | fields | {"pid": os.getpid()},
        option=orjson.OPT_UTC_Z | orjson.OPT_APPEND_NEWLINE,
    )


def write_log_lines(lines: Iterable[bytes]) -> None:
    """Write `lines` in batches of up to PIPE_BUF bytes, which other processes cannot interleave."""
    batch = b""
    # A logging failure must not fail the caller.
    with suppress(OSError):
        for line in lines:
            if batch and len(batch) + len(line) > select.PIPE_BUF:
                os.write(sys.stderr.fileno(), batch)
                batch = b""
            batch += line
        os.write(sys.stderr.fileno(), batch)


def _describe_exception(error: BaseException) -> list[dict[str, Any]]:
    """Return the type and stack frames of `error` and of each of its causes.

    Exception messages are omitted, since they may contain users' data.
    """
    frames = [
        f"{frame.f_globals.get('__name__')}:{line_number} in {frame.f_code.co_name}"
        for frame, line_number in traceback.walk_tb(error.__traceback__)
    ]
    description = {"type": f"{type(error).__module__}.{type(error).__qualname__}", "frames": frames}
    if isinstance(error, OSError) and error.errno:
        description["system_error"] = os.strerror(error.errno)
    cause = error.__cause__ or error.__context__
    return [description, *(_describe_exception(cause) if cause else ())]
