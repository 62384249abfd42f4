"""Options that override what is detected when a file is read."""

import codecs
import io
from dataclasses import dataclass, field

from service.errors import InvalidInputError, format_value, format_values

FORMATS = ("csv", "json", "jsonl", "parquet", "arrow", "xlsx", "libsvm", "images")
DECIMAL_MARKS = (".", ",")
NAMED_DELIMITERS = {"comma": ",", "semicolon": ";", "tab": "\t", "pipe": "|", "space": " "}


@dataclass(frozen=True)
class ReadOptions:
    """The read options of an upload or a file prediction. None means detect from the file.

    The field names are the API's query parameters. Stored idempotency keys hash the repr, so the
    class name and the order of the fields must not change either.
    """

    format: str | None = None
    header: bool | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    skip_rows: int | None = None
    missing_values: tuple[str, ...] | None = None
    date_format: str | None = None
    columns: tuple[str, ...] | None = None
    sheet: str | None = None
    # Excluded from the repr, so that requests without them keep their idempotency fingerprints.
    percent_columns: tuple[str, ...] | None = field(default=None, repr=False)
    fraction_columns: tuple[str, ...] | None = field(default=None, repr=False)

    @property
    def delimiter_character(self) -> str | None:
        """The character for `delimiter`, which may be a name such as `tab` or an escaped tab."""
        if self.delimiter is None:
            return None
        return NAMED_DELIMITERS.get(self.delimiter.lower(), self.delimiter.replace("\\t", "\t"))

    def validate(self) -> None:
        """Raise InvalidInputError for the first option that is invalid regardless of the file."""
        if self.format not in (None, *FORMATS):
            raise build_invalid_option_error(
                "format", self.format, f"one of {format_values(FORMATS)}"
            )
        if self.decimal not in (None, *DECIMAL_MARKS):
            raise build_invalid_option_error(
                "decimal", self.decimal, f"one of {format_values(DECIMAL_MARKS)}"
            )
        if self.delimiter_character is not None and not is_valid_delimiter(
            self.delimiter_character
        ):
            expected = (
                f"one non-alphanumeric ASCII character or one of {format_values(NAMED_DELIMITERS)}"
            )
            raise build_invalid_option_error("delimiter", self.delimiter, expected)
        if self.encoding is not None and not _is_text_encoding(self.encoding):
            raise build_invalid_option_error(
                "encoding", self.encoding, "a text encoding, such as 'cp1252'"
            )
        if self.skip_rows is not None and self.skip_rows < 0:
            raise build_invalid_option_error("skip_rows", self.skip_rows, "0 or more")


def build_invalid_option_error(name: str, value: object, expected: str) -> InvalidInputError:
    """Build the error for `name=value`. `expected` is a noun phrase describing the valid values."""
    return InvalidInputError(
        "invalid_option", f"{name}={format_value(value)} is invalid: expected {expected}."
    )


def is_valid_delimiter(character: str) -> bool:
    """Return whether `character` can separate the fields of delimited text."""
    return (
        len(character) == 1
        and character.isascii()
        and not character.isalnum()
        and character not in '"\r\n\0'
    )


def _is_text_encoding(name: str) -> bool:
    """Return whether `name` is a codec that a text file can be encoded in."""
    try:
        codec = codecs.lookup(name).name
        io.TextIOWrapper(io.BytesIO(), encoding=name)
    except LookupError, ValueError:
        return False
    # Python classifies these as text encodings, but they are not file encodings.
    return codec not in {"idna", "punycode", "raw-unicode-escape", "undefined", "unicode-escape"}
