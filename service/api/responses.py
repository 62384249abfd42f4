"""Responses that are streamed from a file."""

from itertools import chain
from pathlib import Path

from flask import Response

from service.api.request_body import CHUNK_BYTES


def stream_file(path: Path, mimetype: str, prefix: bytes = b"") -> Response:
    """Return a response that sends `prefix` and then the file at `path`.

    The file is opened immediately, so it may be deleted as soon as this function returns.
    """
    file = path.open("rb")
    response = Response(
        chain([prefix], iter(lambda: file.read(CHUNK_BYTES), b"")), mimetype=mimetype
    )
    response.call_on_close(file.close)
    response.content_length = len(prefix) + path.stat().st_size
    return response
