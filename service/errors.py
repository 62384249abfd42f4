"""The errors and warnings that the API reports, and helpers that format their messages."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

MAX_WARNINGS = 50


class ServiceError(Exception):
    """An error that becomes a problem+json response with the class's HTTP `status`.

    `code` is a stable identifier, `detail` states the cause and the remedy, and `members` are
    additional fields of the response.
    """

    status: ClassVar[int] = 500

    def __init__(self, code: str, detail: str, **members: Any) -> None:
        super().__init__(detail)
        self.code = code
        self.detail = detail
        self.members = members

    def __reduce__(self) -> tuple[Any, ...]:
        """Support pickling, so that a child process or a Dask worker can raise the error."""
        return type(self), (self.code, self.detail), vars(self)


class BadRequestError(ServiceError):
    status = 400


class UnauthorizedError(ServiceError):
    status = 401


class ForbiddenError(ServiceError):
    status = 403


class NotFoundError(ServiceError):
    status = 404


class ConflictError(ServiceError):
    status = 409


class PayloadTooLargeError(ServiceError):
    status = 413


class UnsupportedMediaTypeError(ServiceError):
    status = 415


class InvalidInputError(ServiceError):
    status = 422


class TooManyRequestsError(ServiceError):
    status = 429


class ServiceUnavailableError(ServiceError):
    status = 503


class DiskFullError(ServiceUnavailableError):
    status = 507


def build_database_unavailable_error() -> ServiceUnavailableError:
    """Return the 503 for a request that cannot reach the database."""
    return ServiceUnavailableError(
        "database_unavailable", "The database is unavailable. Retry shortly."
    )


def build_disk_full_error() -> DiskFullError:
    """Return the 507 for a write that failed for lack of disk space."""
    return DiskFullError(
        "disk_full",
        "The server's disk is full, and nothing was stored. Delete datasets, or free disk space.",
    )


@dataclass(frozen=True)
class ApiWarning:
    """One entry of a response's `warnings` list. The field names are the JSON keys."""

    code: str
    message: str


def truncate_warnings(warnings: Iterable[ApiWarning]) -> tuple[ApiWarning, ...]:
    """Return at most MAX_WARNINGS of `warnings`, the last of which counts any that are omitted."""
    all_warnings = tuple(warnings)
    if len(all_warnings) <= MAX_WARNINGS:
        return all_warnings
    included = all_warnings[: MAX_WARNINGS - 1]
    return (
        *included,
        ApiWarning("more_warnings", f"{len(all_warnings) - len(included)} more are not shown."),
    )


def format_value(value: object, max_length: int = 80) -> str:
    """Return the repr of a user's `value` for a message, truncated to `max_length` characters."""
    text = repr(value)
    return text if len(text) <= max_length else f"{text[: max_length - 1]}…"


def format_values(values: Iterable[object], max_count: int = 20) -> str:
    """Return the first `max_count` of `values`, comma-separated, and the count of the rest."""
    all_values = list(values)
    text = ", ".join(format_value(value) for value in all_values[:max_count])
    return (
        text if len(all_values) <= max_count else f"{text} and {len(all_values) - max_count} more"
    )


def pluralize(count: int, noun: str) -> str:
    """Return `count` and `noun`, such as "1 row" or "1,200 rows"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def escape_unprintable(text: str) -> str:
    """Escape the control characters in `text`, so that a terminal does not interpret them."""
    return "".join(
        character if character.isprintable() else repr(character)[1:-1] for character in text
    )
