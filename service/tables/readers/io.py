"""Decompression, text decoding and error translation, shared by the file readers."""

import gzip
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from service.errors import InvalidInputError, PayloadTooLargeError, ServiceError
from service.memory import MIB
from service.tables import limits
from service.tables.options import ReadOptions
from service.tables.readers import zip_archive

GZIP_SIGNATURE = b"\x1f\x8b"


def read_first_bytes(path: Path, byte_count: int) -> bytes:
    """Return up to `byte_count` bytes from the start of the file at `path`."""
    with path.open("rb") as file:
        return file.read(byte_count)


def decompress_file(source: Path, temporary_directory: Path) -> Path:
    """Decompress a gzip file or a single-table ZIP archive into `temporary_directory`.

    Return the path of the content, which is `source` itself for any other file.
    """
    if read_first_bytes(source, len(GZIP_SIGNATURE)) == GZIP_SIGNATURE:
        source = _decompress_gzip(source, temporary_directory / "from-gzip")
    if re.match(zip_archive.SIGNATURE, read_first_bytes(source, 4)):
        source = _extract_single_table(source, temporary_directory / "from-zip")
    return source


def _decompress_gzip(source: Path, target: Path) -> Path:
    """Decompress `source` to `target`, enforcing the size limit, and return `target`."""
    try:
        with gzip.open(source) as input_file, target.open("wb") as output_file:
            while chunk := input_file.read(MIB):
                output_file.write(chunk)
                limits.check_decompressed_size(output_file.tell(), source.stat().st_size)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InvalidInputError("damaged_file", "The gzip file is truncated or corrupt.") from error
    return target


def _extract_single_table(source: Path, target: Path) -> Path:
    """Extract the only member of `source` to `target` and return `target`.

    Return `source` instead if it is a workbook, contains an image, or does not have exactly one
    file.
    """
    with zip_archive.open_archive(source) as archive:
        files = zip_archive.list_members(archive)
        if (
            len(files) != 1
            or zip_archive.is_workbook(archive)
            or zip_archive.is_image_member(archive, *files[0])
        ):
            return source
        with target.open("wb") as output_file:
            output_file.writelines(zip_archive.iter_member_chunks(archive, files[0][1]))
    return target


@contextmanager
def open_text(path: Path, options: ReadOptions) -> Iterator[TextIO]:
    """Open `path` as text, with newlines translated to LF and any byte-order mark skipped.

    A decoding error inside the context is raised as InvalidInputError.
    """
    encoding = options.encoding or "utf-8"
    try:
        with path.open(encoding=encoding) as text:
            if text.read(1) != "\ufeff":
                text.seek(0)
            yield text
    except UnicodeError as error:
        raise build_encoding_error(encoding) from error


def build_encoding_error(encoding: str, reason: str = "") -> InvalidInputError:
    """Build the error for a file that is invalid in `encoding`.

    `reason` is appended to the first sentence, as in ": it contains NUL characters".
    """
    return InvalidInputError(
        "wrong_encoding",
        f"The file is not valid {encoding} text{reason}. Set its encoding, for example "
        "encoding=cp1252 or encoding=utf-16.",
    )


def read_line(text: TextIO) -> str:
    """Read one line, or "" at the end. Raise PayloadTooLargeError if the line is too long."""
    line = text.readline(limits.MAX_LINE_CHARACTERS + 1)
    if len(line) > limits.MAX_LINE_CHARACTERS:
        raise PayloadTooLargeError(
            "line_too_long", f"A line has more than {limits.MAX_LINE_CHARACTERS:,} characters."
        )
    return line


def iter_lines(text: TextIO) -> Iterator[str]:
    """Iterate over the remaining lines of `text`, enforcing the line length limit."""
    return iter(lambda: read_line(text), "")


def iter_text_chunks(text: TextIO, min_characters: int) -> Iterator[str]:
    """Yield chunks of complete lines. All but the last have at least `min_characters`."""
    while chunk := text.read(min_characters):
        # Python extends the string in place here, where `+` would copy it.
        chunk += read_line(text)
        yield chunk


@contextmanager
def translate_reader_errors(format_name: str) -> Iterator[None]:
    """Convert any exception or panic of a Rust reader to a `damaged_file` error."""
    try:
        yield
    except ServiceError:
        raise
    # PanicException is not a subclass of Exception, and each Rust library defines its own.
    except BaseException as error:
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        raise InvalidInputError(
            "damaged_file", f"The {format_name} file is truncated or corrupt."
        ) from error
