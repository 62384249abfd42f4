"""Options and results of batch prediction. The HTTP process imports this, so it avoids polars."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from service.errors import ApiWarning
from service.monitoring.request_recorder import LabelCounts

JSON_MEDIA_TYPE, CSV_MEDIA_TYPE = "application/json", "text/csv"
PARQUET_MEDIA_TYPES = ("application/vnd.apache.parquet", "application/x-parquet")
RESPONSE_MEDIA_TYPES = (JSON_MEDIA_TYPE, CSV_MEDIA_TYPE, *PARQUET_MEDIA_TYPES)
# Proxies reject a response whose headers exceed 4 KB.
MAX_WARNINGS_HEADER_LENGTH = 3000


@dataclass(frozen=True)
class OutputOptions:
    """The format and location of a batch response."""

    media_type: str
    # The names of the input columns to copy to the response.
    keep: tuple[str, ...]
    # The caller deletes it after opening the response file.
    temporary_directory: Path


@dataclass(frozen=True)
class BatchResponse:
    """A response whose body is `prefix` followed by the file at `path`.

    A JSON prefix is separate because its warnings are known only after the last row.
    """

    prefix: bytes
    path: Path
    warnings: tuple[ApiWarning, ...]
    label_counts: LabelCounts


def format_warnings_header(warnings: Sequence[ApiWarning]) -> str:
    """Return `warnings` as JSON for a CSV or Parquet response's header, truncated to fit."""
    included = list(warnings)
    while (
        len(text := _encode_warnings(included, len(warnings) - len(included)))
        > MAX_WARNINGS_HEADER_LENGTH
    ):
        included.pop()
    return text


def _encode_warnings(warnings: list[ApiWarning], omitted_count: int) -> str:
    """Serialize `warnings` as ASCII JSON, which orjson cannot produce, and note any omissions."""
    if omitted_count:
        warnings = [*warnings, ApiWarning("more_warnings", f"{omitted_count} more are not shown.")]
    return json.dumps([{"code": warning.code, "message": warning.message} for warning in warnings])
