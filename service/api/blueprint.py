"""A flask-smorest blueprint with strict request parsing and a required scope for each route."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn, Protocol, cast

import flask_smorest
from marshmallow import RAISE, Schema, ValidationError
from webargs.fields import DelimitedList
from webargs.flaskparser import FlaskParser
from webargs.multidictproxy import MultiDictProxy
from werkzeug.datastructures import MultiDict

from service.api.operation_ids import OPERATION_IDS
from service.api.request_body import store_body
from service.auth.api_keys import Scope
from service.errors import InvalidInputError, format_values
from service.serving.body import load_json_body

MAX_FIELD_ERRORS = 20

# The minimum scope of each Flask endpoint. None means that it requires no key.
REQUIRED_SCOPES: dict[str, Scope | None] = {}


class _StrictParser(FlaskParser):
    """A webargs parser that rejects unknown fields and raises InvalidInputError."""

    # Unknown fields are errors, so that a misspelled option is not silently ignored.
    DEFAULT_UNKNOWN_BY_LOCATION = {"json": RAISE, "query": RAISE}  # noqa: RUF012

    def load_json(self, req: Any, schema: Any) -> Any:
        """Parse the body as JSON, ignoring Content-Type because `curl -d` sends a form type.

        An empty body is treated as `{}` if `schema` has no required fields.
        """
        if not store_body().size_bytes and not schema.validate({}):
            return {}
        return load_json_object()

    def load_querystring(self, req: Any, schema: Any) -> Any:
        """Return the query parameters, with repeated list parameters joined by commas."""
        return MultiDictProxy(_join_repeated_lists(req.args, schema), schema)

    def handle_error(self, error: ValidationError, req: Any, schema: Any, **_: Any) -> NoReturn:
        """Raise the validation `error` as an InvalidInputError."""
        (messages,) = cast(dict[str, Any], error.messages).values()
        raise _build_validation_error(messages, schema)


class _Decorator(Protocol):
    """A decorator that preserves the type of the view function."""

    def __call__[View: Callable[..., Any]](self, view: View, /) -> View: ...


_DecoratorFactory = Callable[..., _Decorator]


class Blueprint(flask_smorest.Blueprint):  # type: ignore[misc]
    """A blueprint that records each route's scope and adds the shared OpenAPI documentation."""

    ARGUMENTS_PARSER = _StrictParser()

    # flask-smorest is untyped. These annotations preserve the types of decorated views.
    get: _DecoratorFactory
    post: _DecoratorFactory
    put: _DecoratorFactory
    delete: _DecoratorFactory
    doc: _DecoratorFactory
    arguments: _DecoratorFactory
    response: _DecoratorFactory
    alt_response: _DecoratorFactory
    after_request: _Decorator

    def __init__(
        self, *names: str, responses: dict[str, Any] | None = None, **options: Any
    ) -> None:
        """Create the blueprint. `responses` overrides the shared error responses, by status."""
        super().__init__(*names, **options)
        self._error_responses = responses or {}
        self._prepare_doc_cbks.append(self._prepare_shared_doc)

    def route(self, rule: str, *, scope: Scope | None, **options: Any) -> _Decorator:
        """Return a decorator that registers a view for `rule`.

        `scope` is the minimum key scope, or None for a public route. Both authorization and the
        OpenAPI document use it.
        """
        register: _Decorator = super().route(rule, **options)
        security = [{"key": [scope]}, {}] if scope else []

        def decorate[View: Callable[..., Any]](view: View) -> View:
            REQUIRED_SCOPES[f"{self.name}.{view.__name__}"] = scope
            (method,) = options["methods"]
            add_doc = self.doc(operationId=OPERATION_IDS[f"{method} {rule}"], security=security)
            return register(add_doc(view))

        return decorate

    def _prepare_shared_doc(
        self, operation: dict[str, Any], doc_info: dict[str, Any], *, method: str, **_: Any
    ) -> dict[str, Any]:
        """Add the shared request headers and error responses to the OpenAPI `operation`.

        `doc_info` holds what flask-smorest collected from the view's decorators.
        """
        manual_doc = doc_info["manual_doc"]
        # If they stayed in `manual_doc`, they would replace the parameters from `arguments`.
        parameters = [*operation.get("parameters", ()), *manual_doc.pop("parameters", ())]
        if "requestBody" in operation | manual_doc:
            parameters.append("ContentEncoding")
        operation["parameters"] = [*parameters, "RequestId"]
        if manual_doc["security"] and method != "delete":
            operation["responses"] |= {"413": "PayloadTooLarge", "429": "TooManyRequests"}
        operation["responses"] |= {
            status: response
            for status, response in self._error_responses.items()
            if status in operation["responses"]
        }
        return operation


def load_json_object() -> dict[str, Any]:
    """Parse the request body. Raise InvalidInputError unless it is a JSON object."""
    document = load_json_body(store_body())
    if not isinstance(document, dict):
        raise InvalidInputError("invalid_request", "The body must be a JSON object.")
    return document


def load_options(schema: Schema, *sources: Mapping[str, Any]) -> dict[str, Any]:
    """Merge `sources`, such as a form and the query string, and validate them with `schema`.

    Later sources take precedence. Raise InvalidInputError if validation fails.
    """
    joined_sources = [
        _join_repeated_lists(source, schema) if isinstance(source, MultiDict) else source
        for source in sources
    ]
    try:
        options: dict[str, Any] = schema.load(
            {name: source[name] for source in joined_sources for name in source}
        )
    except ValidationError as error:
        raise _build_validation_error(error.messages, schema) from None
    return options


def _join_repeated_lists(options: MultiDict[str, str], schema: Schema) -> MultiDict[str, str]:
    """Return a copy of `options` with each list parameter `a=1&a=2` rewritten as `a=1,2`.

    Many clients send lists in the repeated form, which DelimitedList does not parse.
    """
    joined = MultiDict(options)
    for name in options:
        if isinstance(schema.fields.get(name), DelimitedList):
            joined[name] = ",".join(options.getlist(name))
    return joined


def _build_validation_error(messages: Any, schema: Any) -> InvalidInputError:
    """Convert marshmallow's error `messages` to an error that lists the invalid fields.

    If a field is unknown, the detail also lists the fields of `schema`.
    """
    errors = dict(list(_flatten_errors(messages, ()))[:MAX_FIELD_ERRORS])
    detail = " ".join(
        f"{field}: {' '.join(field_messages)}" for field, field_messages in errors.items()
    )
    field_names = [field.data_key or name for name, field in schema.fields.items()]
    if any(field.partition(".")[0] not in field_names for field in errors):
        detail += f" The fields are {format_values(field_names, max_count=50)}."
    return InvalidInputError("invalid_request", detail, errors=errors)


def _flatten_errors(messages: Any, path: tuple[str, ...]) -> Iterator[tuple[str, list[str]]]:
    """Yield (dotted field path, messages) for each leaf of the nested `messages`."""
    if not isinstance(messages, dict):
        yield ".".join(path)[:200], messages
        return
    for key, nested_messages in messages.items():
        yield from _flatten_errors(nested_messages, path if key == "_schema" else (*path, str(key)))
