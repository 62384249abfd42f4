"""The /predict routes, which score rows from a query string, a JSON body or a file."""

from collections.abc import Callable
from functools import partial
from urllib.parse import quote

from flask import Response, request
from werkzeug.datastructures import MultiDict

from service import memory
from service.api.blueprint import Blueprint, load_options
from service.api.request_body import (
    MAX_UPLOAD_BYTES,
    RequestBody,
    build_read_options,
    receive_upload,
    store_body,
)
from service.api.responses import stream_file
from service.api.schemas.predict import (
    EXAMPLE_ROW,
    MODEL_HEADER,
    PREDICT_BODY,
    TABULAR_RESPONSE,
    WARNINGS_HEADER,
    FileOptionsSchema,
    PredictionsSchema,
    PredictOptionsSchema,
)
from service.api.state import get_app_state
from service.api.upload_detection import is_file_upload
from service.serving.batch.output import (
    CSV_MEDIA_TYPE,
    JSON_MEDIA_TYPE,
    RESPONSE_MEDIA_TYPES,
    BatchResponse,
    OutputOptions,
    format_warnings_header,
)
from service.serving.body import load_json_body
from service.serving.large_requests import (
    BYTES_PER_BODY_BYTE,
    MAX_INLINE_BODY_BYTES,
    predict_file_in_subprocess,
    predict_instances_in_subprocess,
    try_reserve_inline_scoring,
)
from service.serving.model_cache import LoadedModel
from service.serving.predict import check_request_cost, estimate_request_cost, run_prediction
from service.serving.request import (
    PREDICT_OPTIONS,
    PredictRequest,
    build_predict_request,
    parse_get_request,
    parse_request_document,
)
from service.serving.routes import PREDICT_RULE
from service.storage import disk
from service.tables.options import ReadOptions

blueprint = Blueprint("predictions", __name__, description="Probabilities and labels for rows.")

# werkzeug matches a media type only if its parameters match too.
_OFFERED_MEDIA_TYPES = [
    *RESPONSE_MEDIA_TYPES,
    f"{JSON_MEDIA_TYPE}; charset=utf-8",
    f"{CSV_MEDIA_TYPE}; charset=utf-8",
]


@blueprint.get(PREDICT_RULE, scope="predict")
@blueprint.doc(
    parameters=[
        {"in": "query", "schema": PredictOptionsSchema},
        {
            "in": "query",
            "name": "features",
            "schema": {"type": "object"},
            "style": "form",
            "explode": True,
            "example": EXAMPLE_ROW,
        },
    ],
    responses={200: TABULAR_RESPONSE},
)
@blueprint.response(200, PredictionsSchema)
def predict_row() -> Response:
    """Predict for one row

    Each feature is a query parameter. Prefix a feature that has the name of an option with `x.`, as
    in `x.model=`.
    """
    return _predict_instances(partial(parse_get_request, request.query_string), (), body_bytes=0)


@blueprint.post(PREDICT_RULE, scope="predict")
@blueprint.doc(
    parameters=[{"in": "query", "schema": FileOptionsSchema}],
    requestBody=PREDICT_BODY,
    responses={200: TABULAR_RESPONSE},
)
@blueprint.response(200, PredictionsSchema)
def predict_rows() -> Response:
    """Predict for many rows, or for a file

    Send `instances` as JSON, with the options in the body or in the query. Alternatively, set
    `model` in the query and send an image or a file in any dataset format, as the body or as the
    multipart field `file`. `Accept` selects a JSON, CSV or Parquet response.
    """
    body = RequestBody(MAX_UPLOAD_BYTES)
    if is_file_upload(body):
        return _predict_uploaded_file(body)
    query_parameters = request.query_string.split(b"&")
    query_string = b"&".join(
        parameter for parameter in query_parameters if not parameter.startswith(b"keep=")
    )
    stored_body = store_body(body)
    lazy_key = "instances" if stored_body.size_bytes > MAX_INLINE_BODY_BYTES else None

    def parse_request() -> PredictRequest:
        return parse_request_document(query_string, load_json_body(stored_body, lazy_key=lazy_key))

    return _predict_instances(
        parse_request, _parse_keep_columns(request.args), stored_body.size_bytes
    )


def _predict_instances(
    parse_request: Callable[[], PredictRequest], keep_columns: tuple[str, ...], body_bytes: int
) -> Response:
    """Score the rows of the request that `parse_request` returns.

    A small request with a JSON response and no `keep_columns` (input columns to copy to the
    response) is scored in this process, and any other in a subprocess. `parse_request` is called
    again if the request has to wait for memory.
    """

    def predict_or_offload() -> Response:
        memory.reserve(BYTES_PER_BODY_BYTE * min(body_bytes, MAX_INLINE_BODY_BYTES))
        predict_request = parse_request()
        with memory.without_waiting():
            loaded_model = get_app_state().model_cache.get_model(predict_request.model_reference)
        row_count = len(predict_request.instances)
        check_request_cost(estimate_request_cost(loaded_model, row_count, predict_request.explain))
        is_small_json = (
            _negotiate_media_type() == JSON_MEDIA_TYPE
            and not keep_columns
            and body_bytes <= MAX_INLINE_BODY_BYTES
        )
        if is_small_json and try_reserve_inline_scoring(
            loaded_model, row_count, predict_request.explain
        ):
            return Response(
                run_prediction(loaded_model, predict_request, get_app_state().recorder),
                mimetype=JSON_MEDIA_TYPE,
            )
        with disk.temporary_directory() as directory:
            output_options = OutputOptions(_negotiate_media_type(), keep_columns, directory)
            return _build_batch_response(
                loaded_model,
                predict_instances_in_subprocess(
                    loaded_model, predict_request, output_options, body_bytes
                ),
            )

    return memory.run_within_budget(predict_or_offload)


def _predict_uploaded_file(body: RequestBody) -> Response:
    """Receive the file in `body` and score it in a subprocess. The query overrides the form."""
    # Not the dataset directory, which may be read-only on a server that only serves predictions.
    with disk.temporary_directory() as directory:
        upload = receive_upload(directory, body)
        raw_options = upload.form.to_dict() | request.args.to_dict()
        predict_request = build_predict_request(raw_options, instances=[])
        read_options = _parse_read_options(upload.form, request.args)
        output_options = OutputOptions(
            _negotiate_media_type(),
            _parse_keep_columns(request.args) or _parse_keep_columns(upload.form),
            directory,
        )
        loaded_model = get_app_state().model_cache.get_model(predict_request.model_reference)
        return _build_batch_response(
            loaded_model,
            predict_file_in_subprocess(
                loaded_model, predict_request, output_options, upload.path, read_options
            ),
        )


def _negotiate_media_type() -> str:
    """Return the response media type that best matches the Accept header, by default JSON."""
    best_match = request.accept_mimetypes.best_match(_OFFERED_MEDIA_TYPES, JSON_MEDIA_TYPE)
    return best_match.partition(";")[0]


def _parse_read_options(*sources: MultiDict[str, str]) -> ReadOptions:
    """Return the options for parsing the file. Later `sources` take precedence.

    PREDICT_OPTIONS are skipped, because `build_predict_request` validates them.
    """
    file_sources = [
        MultiDict(item for item in source.items(multi=True) if item[0] not in PREDICT_OPTIONS)
        for source in sources
    ]
    return build_read_options(load_options(FileOptionsSchema(), *file_sources))


def _parse_keep_columns(options: MultiDict[str, str]) -> tuple[str, ...]:
    """Return the distinct column names in the comma-separated `keep` values of `options`."""
    names = ",".join(options.getlist("keep")).split(",")
    return tuple(dict.fromkeys(filter(None, map(str.strip, names))))


def _build_batch_response(loaded_model: LoadedModel, batch_response: BatchResponse) -> Response:
    """Record the predictions in `batch_response`, and return a response that streams them.

    CSV and Parquet responses report the model version and the warnings in headers.
    """
    get_app_state().recorder.record_predictions(
        loaded_model.name, loaded_model.model.class_keys, batch_response.label_counts
    )
    response = stream_file(
        batch_response.path, _negotiate_media_type(), prefix=batch_response.prefix
    )
    if response.mimetype != JSON_MEDIA_TYPE:
        response.headers[MODEL_HEADER] = f"{quote(loaded_model.name)}:{loaded_model.version}"
        if batch_response.warnings:
            response.headers[WARNINGS_HEADER] = format_warnings_header(batch_response.warnings)
    return response
