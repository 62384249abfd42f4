"""Routes under /v2, which implement the Open Inference Protocol."""

from importlib import metadata
from typing import Any

from flask import Response, request

from service import memory
from service.api.blueprint import Blueprint
from service.api.request_body import store_body
from service.api.responses import stream_file
from service.api.schemas.inference_protocol import (
    ERROR_RESPONSES,
    INFERENCE_OPERATION,
    InferenceSchema,
    ModelMetadataSchema,
    ReadinessSchema,
    ServerMetadataSchema,
)
from service.api.state import get_app_state
from service.serving import inference_protocol
from service.serving.batch.output import JSON_MEDIA_TYPE
from service.serving.inference_protocol import (
    HEADER_LENGTH_HEADER,
    count_request_rows,
    parse_inference_request,
)
from service.serving.large_requests import (
    BYTES_PER_BODY_BYTE,
    MAX_INLINE_BODY_BYTES,
    run_inference_in_subprocess,
    try_reserve_inline_scoring,
)
from service.serving.routes import INFER_RULE, VERSION_INFER_RULE
from service.storage import disk

blueprint = Blueprint(
    "inference",
    __name__,
    description="The Open Inference Protocol, with Triton's binary tensors. "
    "A `name` may be NAME@ALIAS.",
    responses=ERROR_RESPONSES,
)


@blueprint.get("/v2", scope="predict", strict_slashes=False)
@blueprint.response(200, ServerMetadataSchema)
def describe_server() -> Any:
    """Get server metadata"""
    return {
        "name": "logitd",
        "version": metadata.version("logitd"),
        "extensions": ["binary_tensor_data"],
    }


@blueprint.get("/v2/health/live", scope=None)
@blueprint.response(200, ReadinessSchema)
def get_server_liveness() -> Any:
    """Check that the process responds"""
    return {"live": True}


@blueprint.get("/v2/health/ready", scope=None)
@blueprint.response(200, ReadinessSchema)
def get_server_readiness() -> Any:
    """Check that the process and the database respond"""
    get_app_state().revision_poller.check_ready()
    return {"live": True, "ready": True}


@blueprint.get("/v2/models/<name>", scope="predict")
@blueprint.response(200, ModelMetadataSchema)
def describe_model(name: str) -> Any:
    """Get a model's tensor metadata"""
    return inference_protocol.build_model_metadata(get_app_state().model_cache.get_model(name))


@blueprint.get("/v2/models/<name>/ready", scope="predict")
@blueprint.response(200, ReadinessSchema)
def get_model_readiness(name: str) -> Any:
    """Check that a model can be served"""
    return {"name": get_app_state().model_cache.get_model(name).name, "ready": True}


@blueprint.post(INFER_RULE, scope="predict")
@blueprint.doc(**INFERENCE_OPERATION)
@blueprint.response(200, InferenceSchema)
def infer_with_model(name: str) -> Response:
    """Run inference on tensors"""
    body, header_length = store_body(), request.headers.get(HEADER_LENGTH_HEADER)
    loaded_model = get_app_state().model_cache.get_model(name)
    recorder = get_app_state().recorder

    def infer_inline() -> inference_protocol.InferenceResponse | None:
        memory.reserve(2 * BYTES_PER_BODY_BYTE * body.size_bytes)
        inference_request = parse_inference_request(name, body.read(), header_length)
        is_inline = try_reserve_inline_scoring(
            loaded_model, count_request_rows(layout, inference_request), explain=False
        )
        return (
            inference_protocol.run_inference(loaded_model, inference_request, recorder)
            if is_inline
            else None
        )

    layout = loaded_model.model.layout
    if body.size_bytes <= MAX_INLINE_BODY_BYTES and (
        result := memory.run_within_budget(infer_inline)
    ):
        return _set_content_headers(Response(result.body), result.header_length)
    memory.release_all()
    with disk.temporary_directory() as directory:
        output = run_inference_in_subprocess(
            loaded_model, body, header_length, directory / "response"
        )
        recorder.record_predictions(
            loaded_model.name, loaded_model.model.class_keys, output.label_counts
        )
        return _set_content_headers(stream_file(output.path, JSON_MEDIA_TYPE), output.header_length)


@blueprint.get("/v2/models/<name>/versions/<version>", scope="predict")
@blueprint.response(200, ModelMetadataSchema)
def describe_version(name: str, version: str) -> Any:
    """Get a version's tensor metadata"""
    return describe_model(f"{name}:{version}")


@blueprint.get("/v2/models/<name>/versions/<version>/ready", scope="predict")
@blueprint.response(200, ReadinessSchema)
def get_version_readiness(name: str, version: str) -> Any:
    """Check that a version can be served"""
    return get_model_readiness(f"{name}:{version}")


@blueprint.post(VERSION_INFER_RULE, scope="predict")
@blueprint.doc(**INFERENCE_OPERATION)
@blueprint.response(200, InferenceSchema)
def infer_with_version(name: str, version: str) -> Response:
    """Run inference on tensors with a specific version"""
    return infer_with_model(f"{name}:{version}")


def _set_content_headers(response: Response, header_length: int | None) -> Response:
    """Set the headers for JSON, or for `header_length` bytes of JSON followed by tensors."""
    response.mimetype = JSON_MEDIA_TYPE if header_length is None else "application/octet-stream"
    if header_length is not None:
        response.headers[HEADER_LENGTH_HEADER] = str(header_length)
    return response
