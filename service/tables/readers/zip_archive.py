"""Reading of ZIP archives with size limits. A member's name is never used as a file path."""

import io
import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from service.errors import (
    InvalidInputError,
    PayloadTooLargeError,
    UnsupportedMediaTypeError,
    format_value,
)
from service.memory import MIB
from service.tables import images, limits

SIGNATURE = rb"PK(\x03\x04|\x05\x06)"
_CORRUPTION_ERRORS = (
    BadZipFile,
    EOFError,
    NotImplementedError,
    OSError,
    ValueError,
    struct.error,
    zlib.error,
)
_SYSTEM_FILE_PATTERN = re.compile(r"(?i)\..*|__MACOSX|Thumbs\.db|desktop\.ini")
_IMAGE_NAME_PATTERN = re.compile(r"(?i)\.(png|jpe?g)$")
_ENCRYPTED_FLAG, _UTF8_FLAG = 0x1, 0x800


class _BoundedFile(io.BufferedReader):
    """A file that limits the size of each read.

    zipfile reads the whole central directory at once, before its entries can be counted.
    """

    def read(self, size: int | None = -1, /) -> bytes:
        """Read up to `size` bytes, or raise PayloadTooLargeError if `size` exceeds the limit."""
        if size and size > limits.MAX_ZIP_DIRECTORY_BYTES:
            raise _build_too_many_entries_error()
        return super().read(size)


@contextmanager
def open_archive(path: Path) -> Iterator[ZipFile]:
    """Open the ZIP archive at `path`, after checking its entry count and decompressed size."""
    with _BoundedFile(io.FileIO(path)) as file:
        try:
            archive = ZipFile(file)
        except _CORRUPTION_ERRORS as error:
            raise InvalidInputError(
                "damaged_file", "The ZIP or xlsx file is truncated or corrupt."
            ) from error
        if len(archive.filelist) > limits.MAX_ZIP_ENTRIES:
            raise _build_too_many_entries_error()
        # The declared sizes are a safe bound, because zipfile never returns more than them.
        limits.check_decompressed_size(
            sum(member.file_size for member in archive.filelist), path.stat().st_size
        )
        yield archive


def list_members(archive: ZipFile) -> list[tuple[str, ZipInfo]]:
    """Return (name, member) for each file, sorted by name, excluding operating system metadata."""
    entries = ((_get_member_name(member), member) for member in archive.filelist)
    files = (entry for entry in entries if entry[0] and not entry[0].endswith("/"))
    user_files = (
        entry
        for entry in files
        if not any(map(_SYSTEM_FILE_PATTERN.fullmatch, entry[0].split("/")))
    )
    return sorted(user_files, key=lambda entry: entry[0])


def iter_member_chunks(
    archive: ZipFile, member: ZipInfo, chunk_bytes: int = MIB
) -> Iterator[bytes]:
    """Yield the decompressed content of `member` in chunks of up to `chunk_bytes`.

    Raise a ServiceError if the member is damaged or cannot be decompressed.
    """
    name = format_value(_get_member_name(member))
    # zipfile decompresses the other methods without a bound on memory.
    if member.flag_bits & _ENCRYPTED_FLAG or member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
        raise UnsupportedMediaTypeError(
            "unsupported_format",
            f"{name} in the ZIP file is encrypted or uses an unsupported compression method. "
            "Recreate the archive with Deflate and no password.",
        )
    try:
        with archive.open(member) as file:
            yield from iter(lambda: file.read(chunk_bytes), b"")
    except _CORRUPTION_ERRORS as error:
        raise InvalidInputError(
            "damaged_file", f"{name} in the ZIP file is truncated or corrupt."
        ) from error


def is_workbook(archive: ZipFile) -> bool:
    """Return whether `archive` is an xlsx workbook."""
    return "xl/workbook.xml" in archive.namelist()


def is_image_member(archive: ZipFile, name: str, member: ZipInfo) -> bool:
    """Return whether `member` has an image extension or signature.

    The extension alone is sufficient, so that a corrupt image is rejected instead of skipped.
    """
    return bool(_IMAGE_NAME_PATTERN.search(name)) or images.has_image_signature(
        next(iter_member_chunks(archive, member, 16), b"")
    )


def _get_member_name(member: ZipInfo) -> str:
    """Return the relative path of `member`, correctly decoded and with forward slashes."""
    name = member.filename
    if not member.flag_bits & _UTF8_FLAG:
        # macOS and Linux write UTF-8 without the flag for it, and zipfile then assumes cp437.
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    # Windows tools write backslashes.
    return re.sub(r"^(\.?/)+", "", name.replace("\\", "/"))


def _build_too_many_entries_error() -> PayloadTooLargeError:
    """Build the error for an archive whose central directory exceeds the limits."""
    return PayloadTooLargeError(
        "too_many_entries",
        f"The ZIP file has too many entries; the limit is {limits.MAX_ZIP_ENTRIES:,} entries, and "
        f"{limits.MAX_ZIP_DIRECTORY_BYTES:,} bytes for the central directory.",
    )
