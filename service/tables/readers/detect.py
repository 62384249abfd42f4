"""Detection of a file's format from its content, and dispatch to the reader for it."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from service.errors import ApiWarning, UnsupportedMediaTypeError
from service.tables import images
from service.tables.options import ReadOptions, build_invalid_option_error
from service.tables.raw_table import RawTable, build_empty_file_error
from service.tables.readers import columnar, excel, image_archive, libsvm, zip_archive
from service.tables.readers.csv import read_csv
from service.tables.readers.io import build_encoding_error, open_text, read_first_bytes
from service.tables.readers.json import read_json, read_json_lines, starts_with_record

READERS: dict[str, Callable[[Path, ReadOptions], RawTable]] = {
    "csv": read_csv,
    "json": read_json,
    "jsonl": read_json_lines,
    "parquet": columnar.read_parquet,
    "arrow": columnar.read_arrow,
    "xlsx": excel.read_workbook,
    "libsvm": libsvm.read_libsvm,
    "images": image_archive.read_images,
}

SIGNATURES = {
    columnar.PARQUET_SIGNATURE: "parquet",
    columnar.ARROW_SIGNATURE: "arrow",
    images.SIGNATURE: "images",
}
UNSUPPORTED_SIGNATURES = {
    rb"\xd0\xcf\x11\xe0": "an Excel workbook in the old xls format or with a password",
    rb"FEA1\0": "in Feather version 1",
    rb"\x1f\x8b": "gzip inside gzip or ZIP",
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf": (
        "compressed in a format other than gzip or ZIP"
    ),
    rb"(?s).{257}ustar[\0 ]": "a tar archive",
    rb"%PDF-": "a PDF document",
    rb"(?s)GIF8[79]a|RIFF.{4}WEBP|II\*\0|MM\0\*|BM.{4}\0{4}|\0.{3}ftyp(hei|avif)": (
        "an image that is neither PNG nor JPEG"
    ),
    rb"SQLite format 3\0": "an SQLite database",
}
# These ZIP-based formats contain thumbnails, so they would otherwise be read as image archives.
UNSUPPORTED_ZIP_MEMBERS = {
    "META-INF/manifest.xml": "an OpenDocument file",
    "Index/Document.iwa": "a Numbers or Pages document",
    "[Content_Types].xml": "an Office file other than xlsx",
}
UNSUPPORTED_TEXT_PATTERNS = {
    r"\s*```": "Markdown",
    r"(?i)\s*<(\?xml|!doctype|html|table)": "XML or HTML",
}
# A leading bracket is not sufficient, because a CSV header may be `[id],[name]`. JSON after a
# comment or a Markdown fence still matches, so that the error is about the right format.
JSON_START_PATTERN = re.compile(r'\s*((//|/\*|#|```).*\n\s*)*(\{|\[\s*([\[\]{"\d-]|$))')
FORMATS_BY_OPTION = {
    "delimiter": ("csv",),
    "header": ("csv", "xlsx"),
    "skip_rows": ("csv", "xlsx"),
    "columns": ("csv", "xlsx"),
    "sheet": ("xlsx",),
}
HEAD_CHARACTERS = 64 * 1024


def read_table(path: Path, options: ReadOptions) -> RawTable:
    """Read the decompressed file at `path`, with a warning for each option its format ignores."""
    format_name = _detect_format(path, options)
    table = READERS[format_name](path, options)
    option_warnings = (
        ApiWarning(
            "option_ignored", f"{option}= is ignored: the file is {format_name}, not {formats[0]}."
        )
        for option, formats in FORMATS_BY_OPTION.items()
        if format_name not in formats and getattr(options, option) is not None
    )
    return replace(
        table,
        read_as={"format": format_name, **table.read_as},
        open_warnings=(*table.open_warnings, *option_warnings),
    )


def _detect_format(path: Path, options: ReadOptions) -> str:
    """Return the format from the binary signature, else `options.format`, else the text.

    Raise InvalidInputError if `options.format` contradicts the signature.
    """
    binary_format = _detect_binary_format(path)
    if binary_format and options.format not in (None, binary_format):
        raise build_invalid_option_error(
            "format",
            options.format,
            f"{binary_format!r}, the format of the file's signature, or no format",
        )
    return binary_format or options.format or _detect_text_format(path, options)


def _detect_binary_format(path: Path) -> str | None:
    """Return the format that the file's signature indicates, or None if it has no signature.

    Raise UnsupportedMediaTypeError for a recognized format that cannot be read.
    """
    head = read_first_bytes(path, 512)
    for signature, description in UNSUPPORTED_SIGNATURES.items():
        if re.match(signature, head):
            raise _build_unsupported_format_error(description)
    if not re.match(zip_archive.SIGNATURE, head):
        return next(
            (format_name for pattern, format_name in SIGNATURES.items() if re.match(pattern, head)),
            None,
        )
    with zip_archive.open_archive(path) as archive:
        if zip_archive.is_workbook(archive):
            return "xlsx"
        for member, description in UNSUPPORTED_ZIP_MEMBERS.items():
            if member in archive.namelist():
                raise _build_unsupported_format_error(description)
    return "images"


def _detect_text_format(path: Path, options: ReadOptions) -> str:
    """Classify a text file as `json`, `jsonl`, `libsvm` or `csv` from its first characters.

    Raise a ServiceError if the file is empty, binary or in an unsupported text format.
    """
    with open_text(path, options) as text:
        head = text.read(HEAD_CHARACTERS)
    if not head:
        raise build_empty_file_error()
    if "\0" in head:
        raise build_encoding_error(options.encoding or "utf-8", ": it contains NUL characters")
    if head.strip() and JSON_START_PATTERN.match(head):
        return "jsonl" if starts_with_record(path, options) else "json"
    for pattern, description in UNSUPPORTED_TEXT_PATTERNS.items():
        if re.match(pattern, head):
            raise _build_unsupported_format_error(description)
    return "libsvm" if not options.delimiter and libsvm.is_libsvm(head) else "csv"


def _build_unsupported_format_error(description: str) -> UnsupportedMediaTypeError:
    """Build the error for an unsupported format. `description` completes "The file is ..."."""
    return UnsupportedMediaTypeError(
        "unsupported_format",
        f"The file is {description}, which is not supported. Send CSV, xlsx, JSON, JSON Lines, "
        "Parquet, Arrow, LIBSVM, or a ZIP of PNG and JPEG files.",
    )
