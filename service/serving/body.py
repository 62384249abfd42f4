"""Received request bodies, and JSON parsing within the memory budget."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson

from service import memory
from service.errors import (
    BadRequestError,
    InvalidInputError,
    PayloadTooLargeError,
    ServiceError,
    format_value,
)
from service.json_index import FRAGMENT_BYTES, JsonIndex, JsonSource
from service.memory import MIB

# A body up to this size is parsed without a memory estimate, which the fast path relies on.
MAX_UNCHECKED_BYTES = 2 * MIB
MAX_PARSED_BYTES = 256 * MIB
# The peak memory of indexing, per byte of a fragment.
INDEXING_BYTES_PER_BYTE = 32

_NON_FINITE_PATTERN = re.compile(r"[-+]?(NaN|Infinity)")
_ERROR_CONTEXT_LENGTH = 30


@dataclass(frozen=True)
class StoredBody:
    """A fully received request body, held in memory or in a file."""

    content: bytes | Path
    size_bytes: int

    def read(self, start: int = 0, stop: int | None = None) -> bytes:
        """Return the bytes from `start` to `stop`, or to the end if `stop` is None."""
        stop = self.size_bytes if stop is None else stop
        if isinstance(self.content, bytes):
            return self.content[start:stop]
        with self.content.open("rb") as file:
            file.seek(start)
            return file.read(stop - start)


def parse_json_body(body: bytes, max_parsed_bytes: int = MAX_PARSED_BYTES) -> Any:
    """Parse an in-memory JSON body, through `load_json_body` if it is large."""
    if len(body) > MAX_UNCHECKED_BYTES:
        return load_json_body(StoredBody(body, len(body)), max_parsed_bytes=max_parsed_bytes)
    try:
        return orjson.loads(body)
    except orjson.JSONDecodeError as error:
        raise _convert_decode_error(error) from None


def load_json_body(
    body: StoredBody, *, lazy_key: str | None = None, max_parsed_bytes: int = MAX_PARSED_BYTES
) -> Any:
    """Parse `body` within the memory budget. See JsonIndex for `lazy_key`.

    Raise PayloadTooLargeError, without parsing, if the result would exceed `max_parsed_bytes`.
    """
    indexing_bytes = INDEXING_BYTES_PER_BYTE * min(body.size_bytes, FRAGMENT_BYTES)
    memory.reserve(indexing_bytes)
    index = JsonIndex(JsonSource(body.size_bytes, body.read, _convert_decode_error), lazy_key)
    _check_parsed_bytes(parsed_bytes := index.estimate_bytes(), max_parsed_bytes)
    # Validation copies the values.
    memory.reserve(2 * parsed_bytes)
    return index.load()


def check_parsed_size(body: StoredBody, json_bytes: int, max_parsed_bytes: int) -> None:
    """Apply the size check of `load_json_body` to the first `json_bytes` bytes of `body`."""
    index = JsonIndex(JsonSource(json_bytes, body.read))
    _check_parsed_bytes(index.estimate_bytes(), max_parsed_bytes)


def _check_parsed_bytes(parsed_bytes: int, max_parsed_bytes: int) -> None:
    """Raise PayloadTooLargeError if `parsed_bytes` exceeds `max_parsed_bytes`."""
    if parsed_bytes > max_parsed_bytes:
        raise PayloadTooLargeError(
            "body_too_large",
            f"The JSON has too many values: parsed, it would take {parsed_bytes // MIB:,} MiB, "
            f"and the limit is {max_parsed_bytes // MIB:,} MiB. Send fewer values in a request.",
        )


def _convert_decode_error(error: orjson.JSONDecodeError) -> ServiceError:
    """Return the API error for a JSON syntax error, with its position and the nearby text."""
    start = max(error.pos - _ERROR_CONTEXT_LENGTH, 0)
    excerpt = format_value(error.doc[start : error.pos + _ERROR_CONTEXT_LENGTH // 2])
    position = f"line {error.lineno}, column {error.colno}, near {excerpt}"
    if "infinity" in error.msg or _NON_FINITE_PATTERN.match(error.doc, error.pos):
        return InvalidInputError(
            "not_finite",
            f"The body contains a non-finite number at {position}. Use null for a missing value.",
        )
    return BadRequestError(
        "invalid_json", f"The body is not valid JSON: {error.msg}, at {position}."
    )
