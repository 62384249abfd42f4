"""Reading request bodies and file uploads, with decompression and size limits.

WSGI servers report a client disconnect in different ways, and some report it as a normal end of the
body. This module raises an error for every truncated body.
"""

import io
import re
import shutil
import zlib
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain
from pathlib import Path, PureWindowsPath
from typing import IO, Any, cast

from flask import g, request
from werkzeug.datastructures import MultiDict
from werkzeug.exceptions import ClientDisconnected
from werkzeug.formparser import MultiPartParser

from service import memory
from service.errors import (
    BadRequestError,
    InvalidInputError,
    PayloadTooLargeError,
    UnsupportedMediaTypeError,
    format_value,
)
from service.serving.body import StoredBody
from service.storage import disk
from service.storage.disk import check_free_space
from service.tables.limits import MAX_LINE_CHARACTERS, check_decompressed_size
from service.tables.options import ReadOptions

# `logitd serve` buffers a body of up to this size before it assigns a thread to the request.
MAX_SMALL_BODY_BYTES = 64 * 1024
MAX_JSON_BYTES = 64 * 2**20
MAX_UPLOAD_BYTES = 16 * 2**30
# The amount of data that one request may hold in memory while it waits for the client.
CHUNK_BYTES = 2**18
INCOMPLETE_BODY_MESSAGE = (
    "The request body is incomplete, and nothing was stored. Retry the request."
)
MAX_FORM_PARTS = 50
# The limit for a multipart form, excluding its file.
MAX_FORM_BYTES = 2**20
_JSON_START_PATTERN = re.compile(rb"(\xef\xbb\xbf)?\s*[\[{]")
# A line break, or a character that occurs only in binary formats.
_CONTROL_CHARACTER_PATTERN = re.compile(rb"[\x00-\x08\n-\x1f]")
# Adding 32 accepts both the gzip and the zlib header.
_WINDOW_BITS = zlib.MAX_WBITS + 32


class RequestBody(io.RawIOBase):
    """The current request's body, as a stream of decompressed bytes.

    `max_bytes` limits both the received and the decompressed size.
    """

    def __init__(self, max_bytes: int) -> None:
        self._stream, self._content_length = request.stream, request.content_length
        self._max_bytes = max_bytes
        self._received_bytes = self._decoded_bytes = 0
        self._peeked = self._compressed = b""
        self._encoding = (request.content_encoding or "identity").lower()
        self._decompressor = zlib.decompressobj(_WINDOW_BITS)
        if self._encoding not in ("identity", "gzip", "deflate"):
            raise UnsupportedMediaTypeError(
                "unsupported_encoding",
                f"Content-Encoding must be gzip or deflate, not {format_value(self._encoding)}.",
            )
        _check_body_size(self._content_length or 0, self._max_bytes)

    def readable(self) -> bool:
        """Return True, as `io.RawIOBase` requires of a stream that supports `read`."""
        return True

    def peek(self, size: int) -> bytes:
        """Return at least the next `size` bytes, or all that remain, without consuming them."""
        while (remaining_bytes := size - len(self._peeked)) > 0 and (
            chunk := self._read_decoded(remaining_bytes)
        ):
            self._peeked += chunk
        return self._peeked

    def set_limit(self, max_bytes: int) -> RequestBody:
        """Replace the size limit, once the type of the body is known, and return `self`."""
        self._max_bytes = max_bytes
        _check_body_size(self._content_length or 0, self._max_bytes)
        return self

    def read(self, size: int = CHUNK_BYTES, /) -> bytes:
        """Return up to `size` decompressed bytes, starting with any that were peeked."""
        chunk, self._peeked = self._peeked[:size], self._peeked[size:]
        return chunk or self._read_decoded(size)

    def _read_decoded(self, size: int) -> bytes:
        """Return up to `size` decompressed bytes. The result is empty only at the end."""
        if self._encoding == "identity":
            return self._read_raw(size)
        while True:
            self._compressed = self._compressed or self._read_raw(CHUNK_BYTES)
            is_exhausted = not self._compressed
            if self._decompressor.eof:
                if is_exhausted:
                    return b""
                # A gzip stream may have several members.
                self._decompressor = zlib.decompressobj(_WINDOW_BITS)
            if chunk := self._decompress(size):
                return chunk
            if is_exhausted and not self._decompressor.eof:
                raise self._build_encoding_error()

    def _decompress(self, size: int) -> bytes:
        """Decompress up to `size` bytes of the buffered input, and check the size limits."""
        try:
            chunk = self._decompressor.decompress(self._compressed, size)
        except zlib.error:
            raise self._build_encoding_error() from None
        self._compressed = self._decompressor.unconsumed_tail or self._decompressor.unused_data
        self._decoded_bytes += len(chunk)
        _check_body_size(self._decoded_bytes, self._max_bytes)
        check_decompressed_size(self._decoded_bytes, self._content_length or self._received_bytes)
        return chunk

    def _build_encoding_error(self) -> BadRequestError:
        """Return the error for a corrupt or truncated compressed stream."""
        return BadRequestError(
            "invalid_encoding", f"The body is not a complete {self._encoding} stream."
        )

    def _read_raw(self, size: int) -> bytes:
        """Read up to `size` bytes from the client. Raise BadRequestError if it disconnected."""
        try:
            chunk = self._stream.read(size)
        except ClientDisconnected, OSError:
            raise BadRequestError("incomplete_body", INCOMPLETE_BODY_MESSAGE) from None
        self._received_bytes += len(chunk)
        _check_body_size(self._received_bytes, self._max_bytes)
        if size and not chunk and self._received_bytes < (self._content_length or 0):
            raise BadRequestError("incomplete_body", INCOMPLETE_BODY_MESSAGE)
        return chunk


def store_body(body: RequestBody | None = None) -> StoredBody:
    """Receive the body into memory or, if it exceeds CHUNK_BYTES, into a temporary file.

    A slow client therefore holds none of the memory budget. The limit is MAX_JSON_BYTES, and the
    result is cached for the request. Pass `body` if it has already been peeked.
    """
    if "body" not in g:
        body = (body or RequestBody(MAX_JSON_BYTES)).set_limit(MAX_JSON_BYTES)
        if len(head := body.peek(CHUNK_BYTES + 1)) <= CHUNK_BYTES:
            g.body = StoredBody(head, len(head))
        else:
            path = g.exit_stack.enter_context(disk.temporary_directory()) / "body"
            with disk.translate_disk_full_errors(), path.open("wb") as file:
                shutil.copyfileobj(body, file, CHUNK_BYTES)
            g.body = StoredBody(path, path.stat().st_size)
    stored_body: StoredBody = g.body
    return stored_body


def _check_body_size(size_bytes: int, max_bytes: int) -> None:
    """Raise PayloadTooLargeError if `size_bytes` exceeds `max_bytes`."""
    if size_bytes > max_bytes:
        raise PayloadTooLargeError(
            "body_too_large", f"The request body exceeds the limit of {max_bytes // 2**20:,} MiB."
        )


@dataclass(frozen=True)
class Upload:
    """An uploaded file on disk. `filename_stem` and `form` are empty unless it was multipart."""

    path: Path
    filename_stem: str
    form: MultiDict[str, str]


def receive_upload(directory: Path, body: RequestBody | None = None) -> Upload:
    """Stream the multipart field `file`, or else the whole body, to a file in `directory`.

    The body can be read only once, so the view can no longer be restarted to wait for memory.
    """
    memory.disable_restart()
    path, body = directory / "upload", body or RequestBody(MAX_UPLOAD_BYTES)
    check_free_space(directory, request.content_length or 0)
    if request.mimetype == "multipart/form-data":
        return _receive_multipart(body, path)
    with path.open("wb") as file:
        shutil.copyfileobj(body, file, CHUNK_BYTES)
    if request.mimetype == "application/x-www-form-urlencoded" and "header" not in request.args:
        _check_has_line_breaks(path)
    return Upload(path, "", MultiDict())


def _check_has_line_breaks(path: Path) -> None:
    """Raise InvalidInputError if the file at `path` is a single line of non-JSON text.

    `curl -d @table.csv` strips line breaks, and the result would be parsed as one long row.
    """
    with path.open("rb") as file:
        head = file.read(CHUNK_BYTES)
        later_chunks = (file.read(CHUNK_BYTES) for _ in range(MAX_LINE_CHARACTERS // CHUNK_BYTES))
        is_one_line = not any(map(_CONTROL_CHARACTER_PATTERN.search, chain([head], later_chunks)))
    if head and is_one_line and not _JSON_START_PATTERN.match(head):
        raise InvalidInputError(
            "no_line_ends",
            "The body has no line breaks; curl -d strips them from a file. Use --data-binary or "
            "-F instead. If the body is a single row of data, set header=false.",
        )


def build_read_options(options: dict[str, Any]) -> ReadOptions:
    """Convert `options`, as loaded by UploadOptionsSchema, to ReadOptions."""

    def get_tuple(name: str) -> tuple[str, ...] | None:
        return tuple(options[name]) if name in options else None

    return ReadOptions(
        format=options.get("format"),
        header=options.get("header"),
        delimiter=options.get("delimiter"),
        decimal=options.get("decimal"),
        encoding=options.get("encoding"),
        skip_rows=options.get("skip_rows"),
        missing_values=get_tuple("missing_values"),
        date_format=options.get("date_format"),
        columns=get_tuple("columns"),
        sheet=options.get("sheet"),
        percent_columns=get_tuple("percent_columns"),
        fraction_columns=get_tuple("fraction_columns"),
    )


@dataclass
class _LimitedFormStream:
    """A stream that limits the size of a multipart form, excluding the file saved at `path`."""

    body: RequestBody
    path: Path
    received_bytes: int = 0

    def read(self, size: int) -> bytes:
        """Read up to `size` bytes. Raise PayloadTooLargeError if the fields are too large."""
        file_bytes = self.path.stat().st_size if self.path.exists() else 0
        # The parser and the file each buffer part of a chunk.
        if self.received_bytes - file_bytes > MAX_FORM_BYTES + CHUNK_BYTES:
            raise PayloadTooLargeError(
                "body_too_large", f"The form fields exceed the limit of {MAX_FORM_BYTES:,} bytes."
            )
        chunk = self.body.read(size)
        self.received_bytes += len(chunk)
        return chunk


def _receive_multipart(body: RequestBody, path: Path) -> Upload:
    """Parse the multipart `body`, and save its only file, the field `file`, to `path`.

    Raise BadRequestError if the body is incomplete, and InvalidInputError if it has no file.
    """
    with ExitStack() as open_files:

        def open_upload_file(*_part: Any, **_details: Any) -> IO[bytes]:
            if path.exists():
                raise InvalidInputError(
                    "invalid_upload", "The form has more than one file. Send one file per request."
                )
            return open_files.enter_context(path.open("wb+"))

        parser = MultiPartParser(
            open_upload_file, buffer_size=CHUNK_BYTES, max_form_parts=MAX_FORM_PARTS
        )
        stream = cast(IO[bytes], _LimitedFormStream(body, path))
        boundary = request.mimetype_params.get("boundary", "").encode()
        try:
            form, files = parser.parse(stream, boundary, request.content_length)
        except ValueError:
            raise BadRequestError(
                "incomplete_body",
                "The multipart body is incomplete or malformed, and nothing was stored. Retry the "
                "request.",
            ) from None
    if "file" not in files:
        raise InvalidInputError(
            "invalid_upload",
            "The form has no file field named `file`. With curl, use -F file=@table.csv",
        )
    # Some browsers send the full path. PureWindowsPath splits on both kinds of slash.
    stem = PureWindowsPath((files["file"].filename or "").removesuffix(".gz")).stem
    return Upload(path, stem, form)
