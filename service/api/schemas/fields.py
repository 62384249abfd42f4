"""Custom marshmallow fields, field constructors, and their OpenAPI conversion."""

import json
from collections.abc import Mapping
from itertools import batched
from typing import Any, override

import orjson
from marshmallow import ValidationError, fields, validate


def describe(description: str, example: Any = None, **metadata: Any) -> dict[str, Any]:
    """Return a field's OpenAPI metadata: `description`, `example` and any other keywords."""
    examples = {} if example is None else {"examples": [example]}
    return {"description": description, **examples, **metadata}


def enum_field(*choices: str, **options: Any) -> fields.String:
    """Return a string field that accepts only one of `choices`."""
    return fields.String(validate=validate.OneOf(choices), **options)


def bounded_float(
    minimum: float | None = None,
    maximum: float | None = None,
    *,
    inclusive: bool = True,
    **options: Any,
) -> fields.Float:
    """Return a float field with the range `minimum` to `maximum`. None means unbounded."""
    bounds = validate.Range(minimum, maximum, min_inclusive=inclusive, max_inclusive=inclusive)
    return fields.Float(validate=bounds, **options)


def bounded_integer(minimum: int, maximum: int, **options: Any) -> fields.Integer:
    """Return a strict integer field with the inclusive range `minimum` to `maximum`."""
    return fields.Integer(strict=True, validate=validate.Range(minimum, maximum), **options)


class FailFastList(fields.List[Any]):
    """A list field that reports only its first invalid item, because each error uses memory."""

    @override
    def _deserialize(
        self, value: Any, attr: str | None, data: Mapping[str, Any] | None, **options: Any
    ) -> Any:
        if not isinstance(value, list):
            raise self.make_error("invalid")
        items: list[Any] = []
        try:
            items.extend(self.inner.deserialize(item, **options) for item in value)
        except ValidationError as error:
            raise ValidationError({len(items): error.messages}) from None
        return items


def non_empty_list(item: fields.Field[Any], **options: Any) -> fields.List[Any]:
    """Return a list field that requires at least one `item`."""
    return FailFastList(item, validate=validate.Length(min=1), **options)


class OneOfField(fields.Field[Any]):
    """A field that is deserialized by the first of `alternatives` that accepts the value.

    `expected` describes the valid values in the error message.
    """

    def __init__(self, *alternatives: fields.Field[Any], expected: str, **options: Any) -> None:
        super().__init__(**options)
        self.alternatives = alternatives
        self._expected = expected

    @override
    def _deserialize(
        self, value: Any, attr: str | None, data: Mapping[str, Any] | None, **_: Any
    ) -> Any:
        for alternative in self.alternatives:
            try:
                return alternative.deserialize(value)
            except ValidationError:
                continue
        raise ValidationError(f"Must be {self._expected}.")


class SerializedList(fields.List[Any]):
    """A list field for very long lists whose items are already in their response format."""

    # orjson holds the GIL, so serializing in slices lets other threads run in between.
    SLICE_LENGTH = 5000

    @override
    def _serialize(self, value: Any, attr: str | None, obj: Any, **_: Any) -> Any:
        slices = batched(value, self.SLICE_LENGTH, strict=False)
        return orjson.Fragment(b"[%b]" % b",".join(orjson.dumps(items)[1:-1] for items in slices))


class LabelField(fields.Field[Any]):
    """A class label: a string, number or boolean that keeps its JSON type."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.metadata = {
            "type": ["string", "number", "boolean"],
            **self.metadata,
        }

    @override
    def _deserialize(
        self, value: Any, attr: str | None, data: Mapping[str, Any] | None, **_: Any
    ) -> Any:
        if not isinstance(value, str | int | float):
            raise ValidationError("Must be a string, a number or a boolean.")
        return value


def class_field() -> LabelField:
    """Return the nullable label field `class`, which a schema declares as `class_`."""
    return LabelField(attribute="class", data_key="class", allow_none=True)


def nullable_float(description: str | None = None) -> fields.Float:
    """Return a float response field, which is null where the value is undefined."""
    return fields.Float(allow_none=True, metadata=describe(description) if description else {})


def timestamp_field(**options: Any) -> fields.String:
    """Return a nullable field for a timestamp that is already formatted as RFC 3339."""
    return fields.String(allow_none=True, metadata={"format": "date-time"}, **options)


THETA_ALTERNATIVES = (
    non_empty_list(fields.Float()),
    non_empty_list(non_empty_list(fields.Float())),
)


def describe_one_of(converter: Any, field: fields.Field[Any], **_: Any) -> dict[str, Any]:
    """Return the OpenAPI `anyOf` keyword for a OneOfField, as an apispec attribute function."""
    if not isinstance(field, OneOfField):
        return {}
    null_schemas = [{"type": "null"}] if field.allow_none else []
    return {"anyOf": [*map(converter.field2property, field.alternatives), *null_schemas]}


def describe_default(
    converter: Any, field: fields.Field[Any], ret: dict[str, Any], **_: Any
) -> dict[str, Any]:
    """Remove `default` from the OpenAPI property `ret`, and return a description that states it.

    Generated clients send a `default` explicitly, and an explicit value is not an omitted one: it
    overrides a job's `base`, and may conflict with another option.
    """
    if (default := ret.pop("default", None)) is None:
        return {}
    text = default if isinstance(default, str) else json.dumps(default)
    return {"description": f"{ret.get('description', '')} Default: `{text}`.".lstrip()}
