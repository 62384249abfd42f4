"""Route registration, the generated OpenAPI document, and Swagger UI."""

from functools import cache
from http import HTTPStatus
from importlib.metadata import version
from typing import Any

import flask_smorest
import orjson
import yaml
from flask import Flask, Response
from flask_swagger_ui import get_swaggerui_blueprint

from service.api import error_handlers
from service.api.blueprint import REQUIRED_SCOPES
from service.api.routes import (
    aliases,
    api_keys,
    datasets,
    exports,
    health,
    inference_protocol,
    jobs,
    models,
    plots,
    predict,
)
from service.api.schemas import inference_protocol as inference_schemas
from service.api.schemas.common import (
    PAYLOAD_TOO_LARGE_RESPONSE,
    SHARED_HEADERS,
    TOO_MANY_REQUESTS_RESPONSE,
    ProblemSchema,
)
from service.api.schemas.fields import describe_default, describe_one_of

ROUTE_MODULES = (
    datasets,
    jobs,
    models,
    aliases,
    exports,
    plots,
    predict,
    inference_protocol,
    api_keys,
    health,
)
DOCS_BLUEPRINT_NAME = "docs"

_DESCRIPTION = (
    "Logistic regression as a REST service: upload a dataset, train a model on it, and "
    "predict probabilities. Errors are RFC 9457 problem details."
)


class _Api(flask_smorest.Api):  # type: ignore[misc]
    """A flask-smorest Api that documents this service's error responses."""

    def _register_responses(self) -> None:
        """Register the shared error responses as components, instead of flask-smorest's."""
        content = {"content": {error_handlers.PROBLEM_CONTENT_TYPE: {"schema": ProblemSchema}}}
        for name, description in (
            (self.DEFAULT_ERROR_RESPONSE_NAME, "The request was rejected, or failed."),
            (HTTPStatus.UNPROCESSABLE_ENTITY.name, "A field or a value is invalid."),
        ):
            self.spec.components.response(name, {"description": description, **content})
        for name, response in (
            ("PayloadTooLarge", PAYLOAD_TOO_LARGE_RESPONSE),
            ("TooManyRequests", TOO_MANY_REQUESTS_RESPONSE),
        ):
            self.spec.components.response(name, response | content)
        for name, component in inference_schemas.ERROR_COMPONENTS.items():
            self.spec.components.response(name, component)


def register_routes(app: Flask) -> Any:
    """Register every API blueprint on `app`, and return the resulting `apispec.APISpec`."""
    app.config.update(API_TITLE="logitd", API_VERSION=version("logitd"), OPENAPI_VERSION="3.1.0")
    api = _Api(app, spec_kwargs={"info": {"description": _DESCRIPTION}})
    api.spec.components.security_scheme("key", {"type": "http", "scheme": "bearer"})
    for name, header in SHARED_HEADERS.items():
        api.spec.components.parameter(name, "header", header)
    api.ma_plugin.converter.add_attribute_function(describe_one_of)
    api.ma_plugin.converter.add_attribute_function(describe_default)
    for module in ROUTE_MODULES:
        api.register_blueprint(module.blueprint)
    return api.spec


@cache
def generate_openapi_yaml() -> str:
    """Return the OpenAPI document as YAML. This requires no database or settings."""
    document = orjson.loads(orjson.dumps(register_routes(Flask(__name__)).to_dict()))
    return yaml.safe_dump(document, sort_keys=False, allow_unicode=True, width=100)


def register_docs(app: Flask) -> None:
    """Serve Swagger UI at /docs and the document at /openapi.yaml, both without a key."""
    # Swagger UI works offline: its package bundles its files, and its online validator is disabled.
    config = {"app_name": "logitd", "validatorUrl": None, "layout": "BaseLayout"}
    swagger_ui = get_swaggerui_blueprint(
        "/docs", "/openapi.yaml", config, blueprint_name=DOCS_BLUEPRINT_NAME
    )
    app.register_blueprint(swagger_ui)
    app.add_url_rule("/docs", f"{DOCS_BLUEPRINT_NAME}.show")
    app.add_url_rule(
        "/openapi.yaml",
        f"{DOCS_BLUEPRINT_NAME}.document",
        lambda: Response(generate_openapi_yaml(), mimetype="application/yaml"),
    )
    REQUIRED_SCOPES.update(
        {name: None for name in app.view_functions if name.startswith(f"{DOCS_BLUEPRINT_NAME}.")}
    )
