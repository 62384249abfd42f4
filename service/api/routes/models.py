"""Routes under /models, which create, read, evaluate, compare and delete model versions."""

from typing import Any

from flask import Response, request, url_for

from service.api.blueprint import Blueprint, load_json_object, load_options
from service.api.middleware import get_idempotency_key, refresh_after_write
from service.api.schemas.common import IDEMPOTENCY_KEY_PARAMETER, HistorySchema, PagingSchema
from service.api.schemas.exports import ExportedModelSchema
from service.api.schemas.metrics import EvaluationRequestSchema, EvaluationSchema, SummarySchema
from service.api.schemas.models import (
    ComparisonRequestSchema,
    ComparisonSchema,
    DeleteOptionsSchema,
    GivenModelSchema,
    ModelPageSchema,
    ModelSchema,
    VersionPageSchema,
)
from service.api.state import get_app_state
from service.model.importing import build_model_from_export, build_model_from_theta
from service.model.model import Model
from service.model.summary import format_summary_table
from service.registry import versions
from service.registry.promotion import TrainingResult
from service.storage.pagination import PageRequest

blueprint = Blueprint(
    "models",
    __name__,
    description="Immutable model versions. A `ref` is NAME (the live version), NAME:VERSION or "
    "NAME@ALIAS.",
)
blueprint.after_request(refresh_after_write)

_CREATE_MODEL_BODY = {
    "required": True,
    "content": {
        "application/json": {
            "schema": {"anyOf": [GivenModelSchema, ExportedModelSchema]},
            "example": {
                "name": "line",
                "features": ["x1", "x2"],
                "theta": [-3, 1, 1],
                "classes": [0, 1],
            },
        }
    },
}


@blueprint.post("/models", scope="train")
@blueprint.doc(parameters=[IDEMPOTENCY_KEY_PARAMETER], requestBody=_CREATE_MODEL_BODY)
@blueprint.response(201, ModelSchema)
def create_model() -> Any:
    """Create a version from coefficients or from a JSON export"""
    body = load_json_object()
    is_export = "format" in body or "encoding" in body
    parameters = load_options(ExportedModelSchema() if is_export else GivenModelSchema(), body)
    name, promote = parameters.pop("name"), parameters.pop("promote")
    model = (
        build_model_from_export(parameters) if is_export else _build_model_from_theta(parameters)
    )
    options = {
        "polynomial_degree": model.layout.degree,
        "multiclass": parameters.get(
            "multiclass", "softmax" if model.link == "softmax" else "one_vs_all"
        ),
        "threshold": model.threshold,
    }
    requested_options = {option: value for option, value in options.items() if option in body}
    requested_options["features"] = [feature.name for feature in model.layout.features]
    training_result = TrainingResult(model, options, requested_options=requested_options)
    idempotency_key = get_idempotency_key(repr((name, promote, parameters)))
    version = versions.add_version(
        get_app_state().database, name, training_result, promote, idempotency_key
    )
    return version, {"Location": url_for(".show_model", ref=f"{name}:{version['version']}")}


@blueprint.get("/models", scope="train")
@blueprint.arguments(PagingSchema, location="query", as_kwargs=True)
@blueprint.response(200, ModelPageSchema)
def list_models(paging: PageRequest) -> Any:
    """List models, most recently trained first"""
    return versions.list_models(get_app_state().database, paging)


@blueprint.get("/models/<ref>", scope="train")
@blueprint.response(200, ModelSchema)
def show_model(ref: str) -> Any:
    """Get a version's θ, options, metrics and warnings"""
    return versions.describe_version(get_app_state().database, ref)


@blueprint.delete("/models/<ref>", scope="admin")
@blueprint.arguments(DeleteOptionsSchema, location="query", as_kwargs=True)
@blueprint.response(204)
def delete_model(ref: str, all: bool) -> None:
    """Delete a version, or a whole model

    Deleting a version returns 409 if an alias points to it.
    """
    (versions.delete_model if all else versions.delete_version)(get_app_state().database, ref)


@blueprint.get("/models/<name>/versions", scope="train")
@blueprint.arguments(PagingSchema, location="query", as_kwargs=True)
@blueprint.response(200, VersionPageSchema)
def list_versions(name: str, paging: PageRequest) -> Any:
    """List a model's versions, newest first"""
    return versions.list_versions(get_app_state().database, name, paging)


@blueprint.get("/models/<ref>/history", scope="train")
@blueprint.response(200, HistorySchema)
def show_model_history(ref: str) -> Any:
    """Get a version's training cost at each iteration"""
    return versions.get_training_history(get_app_state().database, ref)


@blueprint.get("/models/<ref>/summary", scope="train")
@blueprint.response(200, SummarySchema)
@blueprint.alt_response(200, schema={"type": "string"}, content_type="text/plain", success=True)
def show_summary(ref: str) -> Any:
    """Get estimates, standard errors and the deviance

    With `Accept: text/plain`, the response is a text table.
    """
    summary = versions.get_version_summary(get_app_state().database, ref)
    if request.accept_mimetypes.best_match(["application/json", "text/plain"]) == "text/plain":
        return Response(format_summary_table(summary), mimetype="text/plain")
    return summary


@blueprint.post("/models/<ref>/evaluate", scope="train")
@blueprint.arguments(EvaluationRequestSchema, as_kwargs=True, example={"dataset": "churn"})
@blueprint.response(200, EvaluationSchema)
def evaluate_model(ref: str, dataset: str, target: str | None, labels: dict[str, Any]) -> Any:
    """Evaluate a version on a dataset"""
    # Evaluation loads polars, which a process that only serves predictions never needs.
    from service.training.evaluation import evaluate_model

    return evaluate_model(get_app_state().storage, ref, dataset, target, labels)


@blueprint.get("/models/<ref>/compare/<other>", scope="train")
@blueprint.arguments(ComparisonRequestSchema, location="query", as_kwargs=True)
@blueprint.response(200, ComparisonSchema)
def compare_models(ref: str, other: str, dataset: str | None) -> Any:
    """Compare two versions

    The promotion checks treat `ref` as the new version and `other` as the live version.
    """
    # Like evaluation, this loads polars.
    from service.training.comparison import compare_versions

    return compare_versions(get_app_state().storage, ref, other, dataset)


def _build_model_from_theta(body: dict[str, Any]) -> Model:
    """Build a model from `body`, as loaded by GivenModelSchema."""
    return build_model_from_theta(
        features=body["features"],
        theta=body["theta"],
        classes=body["classes"],
        polynomial_degree=body["polynomial_degree"],
        multiclass=body["multiclass"],
        threshold=body["threshold"],
        target=body["target"],
    )
