"""Parsing and validation of `/predict` requests.

This is the hot path, so validation is inline: a schema would take longer than scoring a row.
"""

from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote

from service.errors import BadRequestError, InvalidInputError, format_value, format_values
from service.json_index import LazyArray
from service.preprocessing.feature import parse_number
from service.serving.body import parse_json_body

PREDICT_OPTIONS = ("model", "threshold", "explain", "unknown")
MAX_INSTANCES = 1_000_000
_BODY_FIELDS = frozenset({*PREDICT_OPTIONS, "instances"})
_NON_SEPARATOR_BYTES = bytes(set(range(256)) - set(b"=&"))
_ARRAY_TYPES = (list, LazyArray)
# `in` searches bytes faster for an integer than for a one-byte string.
_PERCENT_SIGN = ord("%")
_BOOLEAN_VALUES = {"true": True, "1": True, "false": False, "0": False}


class PredictRequest(NamedTuple):
    """The validated options and the unvalidated rows of a prediction request."""

    model_reference: str
    instances: list[Any] | LazyArray
    threshold: float | None
    explain: bool
    reject_unknown: bool  # whether a category that was not seen in training is an error


def parse_get_request(query: bytes) -> PredictRequest:
    """Parse a query string that holds the options and one row.

    A feature that has the name of an option is passed as `x.NAME`.
    """
    row = _parse_query_parameters(query)
    options = {name: row.pop(name) for name in PREDICT_OPTIONS if name in row}
    # Search the decoded names, since the prefix may be percent-encoded.
    if "x." in "".join(row):
        row |= {
            name[2:]: row[name] for name in row if name.startswith("x.") and name[2:] not in row
        }
    return build_predict_request(options, [row])


def parse_post_request(query: bytes, body: bytes) -> PredictRequest:
    """Parse a JSON `body`, and merge the options in `query` into it."""
    return parse_request_document(query, parse_json_body(body))


def parse_request_document(query: bytes, document: Any) -> PredictRequest:
    """Build a request from a parsed JSON `document` and the options in `query`.

    `document` is an object with `instances`, or the array of instances itself.
    """
    if isinstance(document, _ARRAY_TYPES):
        document = {"instances": document}
    if not isinstance(document, dict) or not isinstance(document.get("instances"), _ARRAY_TYPES):
        raise _create_field_error(
            "instances", 'must be a list of rows: {"model": "NAME", "instances": [{...}]}'
        )
    if len(document["instances"]) > MAX_INSTANCES:
        raise _create_field_error("instances", f"must have at most {MAX_INSTANCES:,} rows")
    for name, value in _parse_query_parameters(query).items():
        if str(document.setdefault(name, value)).lower() != value.lower():
            raise _create_field_error(name, "has different values in the query string and the body")
    if not _BODY_FIELDS.issuperset(document):
        unknown_field = next(name for name in document if name not in _BODY_FIELDS)
        raise _create_field_error(
            unknown_field, f"is not an option; the options are {format_values(PREDICT_OPTIONS)}"
        )
    return build_predict_request(document, document["instances"])


def _parse_query_parameters(query: bytes) -> dict[str, str]:
    """Decode `query`, rejecting a parameter that is repeated with different values."""
    if not query:
        return {}
    try:
        names, values = _split_query(query)
    except UnicodeDecodeError:
        raise BadRequestError("invalid_query", "The query string is not valid UTF-8.") from None
    parameters = dict(zip(names, values, strict=True))
    if len(parameters) < len(names):
        for name, value in zip(names, values, strict=True):
            if parameters[name] != value:
                hint = f"; pass the feature as x.{name}" if name in PREDICT_OPTIONS else ""
                raise _create_field_error(name, f"is repeated with different values{hint}")
    return parameters


def _split_query(query: bytes) -> tuple[list[str], list[str]]:
    """Return the decoded names and values of `query`.

    `parse_qsl` would double the time of a request, so plain `name=value` pairs are split directly.
    """
    separators = query.translate(None, _NON_SEPARATOR_BYTES)
    if separators == b"=&" * (len(separators) // 2) + b"=":
        tokens = query.decode().replace("+", " ").replace("=", "&").split("&")
        if _PERCENT_SIGN in query:
            tokens = [
                unquote(token, errors="strict") if "%" in token else token for token in tokens
            ]
        return tokens[::2], tokens[1::2]
    pairs = parse_qsl(query.decode(), keep_blank_values=True, errors="strict")
    return [name for name, _ in pairs], [value for _, value in pairs]


def build_predict_request(
    options: dict[str, Any], instances: list[Any] | LazyArray
) -> PredictRequest:
    """Validate `options` and return a request for `instances`."""
    reference = options.get("model")
    if not reference or not isinstance(reference, str):
        raise _create_field_error("model", "is required, as NAME, NAME:VERSION or NAME@ALIAS")
    explain = options.get("explain") or False
    if explain is not False and (explain := _BOOLEAN_VALUES.get(str(explain).lower())) is None:
        raise _create_field_error("explain", "must be true or false")
    unknown = options.get("unknown")
    if unknown not in (None, "average", "error"):
        raise _create_field_error("unknown", "must be average or error")
    return PredictRequest(
        reference,
        instances,
        _parse_threshold(options.get("threshold")),
        explain,
        unknown == "error",
    )


def _parse_threshold(value: Any) -> float | None:
    """Return `value` as a number in [0, 1], or None if it is None.

    Raise InvalidInputError for any other value.
    """
    if value is None:
        return None
    threshold = parse_number(str(value))
    if threshold is None or not 0 <= threshold <= 1:
        raise _create_field_error(
            "threshold", f"must be a number from 0 to 1, not {format_value(value)}"
        )
    return threshold


def _create_field_error(field: str, message: str) -> InvalidInputError:
    """Return a validation error for `field`, whose name is prepended to `message`."""
    return InvalidInputError(
        "invalid_request", f"{format_value(field)} {message}.", errors={field: [message]}
    )
