"""Detection of whether the body of `POST /predict` is a file to score or a JSON request."""

import json
import re
from codecs import BOM_UTF8

from flask import request

from service.api.request_body import MAX_JSON_BYTES, RequestBody
from service.api.schemas.predict import READ_OPTION_NAMES
from service.serving.batch.output import JSON_MEDIA_TYPE

# The length of the prefix that distinguishes a JSON request from a file.
SNIFF_BYTES = 64 * 1024

# An opening bracket is not sufficient, since a CSV header may be `[id],[name]`.
_JSON_ARRAY_PATTERN = re.compile(rb'\s*\[\s*([\[\]{"\d-]|$)')
_INSTANCES_KEY_PATTERN = re.compile(rb'"instances"\s*:\s*\[')
_JSON_TABLE_PATTERN = re.compile(rb'\{\s*"(columns|rows)"\s*:\s*\[')
_GZIP_MAGIC_NUMBER = b"\x1f\x8b"
# Clients send JSON with these types if they are not told otherwise.
_JSON_REQUEST_TYPES = ("", JSON_MEDIA_TYPE, "application/x-www-form-urlencoded", "text/plain")


def is_file_upload(body: RequestBody) -> bool:
    """Return whether `body` is a file to score, rather than a JSON prediction request.

    Content-Type alone is unreliable, so this also uses the query and the first bytes of `body`.
    """
    if request.mimetype == "multipart/form-data":
        return True
    prefix = body.peek(SNIFF_BYTES)
    is_array = _JSON_ARRAY_PATTERN.match(prefix) is not None
    is_object = prefix.removeprefix(BOM_UTF8).lstrip().startswith(b"{")
    if "model" not in request.args:
        return not (is_array or is_object or request.mimetype in _JSON_REQUEST_TYPES)
    if is_object:
        return "format" in request.args or _is_json_file(prefix)
    if READ_OPTION_NAMES.intersection(request.args):
        return True
    if is_array:
        return (request.content_length or 0) > MAX_JSON_BYTES
    return request.mimetype != JSON_MEDIA_TYPE or prefix.startswith((_GZIP_MAGIC_NUMBER, BOM_UTF8))


def may_be_file_upload(method: str, content_type: bytes, query: bytes) -> bool:
    """Approximate `is_file_upload` without the body, before the request is assigned a thread.

    A file is sent as a multipart form, or as the body with `model` in the query string.
    """
    content_type = content_type.lower()
    if method != "POST" or content_type.startswith(b"application/json"):
        return False
    return bool(query) or content_type.startswith(b"multipart/")


def _is_json_file(prefix: bytes) -> bool:
    """Return whether the JSON object in `prefix` starts a JSON table or a JSON Lines file.

    Any other object, even a malformed one, is treated as a prediction request.
    """
    text = prefix.removeprefix(BOM_UTF8).lstrip()
    if _INSTANCES_KEY_PATTERN.search(text):
        return False
    first_line = text.splitlines()[0]
    if _JSON_TABLE_PATTERN.match(text) or (len(prefix) >= SNIFF_BYTES and first_line == text):
        return True
    try:
        # Unlike orjson, json accepts the NaN that Python writes to JSON Lines files.
        record = json.loads(first_line.decode(errors="replace"))
    except ValueError, RecursionError:
        return False
    return first_line != text.rstrip() or not (
        "instances" in record or list in map(type, record.values())
    )
