"""Offloading of large prediction requests to a subprocess.

The subprocess writes its response to a file. polars is imported only in the subprocess.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from service import memory
from service.json_index import LazyArray
from service.memory import MIB
from service.monitoring.request_recorder import LabelCounts
from service.serving.batch.output import BatchResponse, OutputOptions
from service.serving.body import StoredBody
from service.serving.inference_protocol import (
    check_inference_request_size,
    parse_inference_request,
    run_inference,
)
from service.serving.model_cache import LoadedModel
from service.serving.predict import estimate_request_cost
from service.serving.request import PredictRequest
from service.subprocesses import run_in_subprocess
from service.tables.options import ReadOptions

# The largest body, and the most memory for scoring, that the HTTP process handles itself.
MAX_INLINE_BODY_BYTES = 2 * MIB
MAX_INLINE_SCORING_BYTES = 48 * MIB
# Memory per output value (as a Python object and as text), and per term of a row (array copies).
BYTES_PER_OUTPUT, BYTES_PER_TERM = 150, 24
# Memory for converting a body's tensors or text to arrays.
BYTES_PER_BODY_BYTE = 24


class InferenceResponseFile(NamedTuple):
    """An inference response that a subprocess wrote to `path`."""

    path: Path
    header_length: int | None
    label_counts: LabelCounts


def try_reserve_inline_scoring(loaded_model: LoadedModel, row_count: int, explain: bool) -> bool:
    """Return whether the rows can be scored in this process, and if so reserve the memory.

    Otherwise they need a subprocess. Images always do, since their decoded size is unrelated to the
    size of the request.
    """
    layout = loaded_model.model.layout
    byte_count = BYTES_PER_OUTPUT * estimate_request_cost(loaded_model, row_count, explain)
    byte_count += BYTES_PER_TERM * row_count * layout.dense_term_count
    if byte_count > MAX_INLINE_SCORING_BYTES or layout.get_features("image"):
        return False
    memory.reserve(byte_count)
    return True


def predict_instances_in_subprocess(
    loaded_model: LoadedModel,
    request: PredictRequest,
    output_options: OutputOptions,
    body_bytes: int,
) -> BatchResponse:
    """Score the instances of a JSON request of `body_bytes` bytes in a subprocess."""
    if isinstance(request.instances, LazyArray):
        # Only the index is in this process's memory.
        memory.release_all()
    operation = partial(_run_instances_task, loaded_model, request, output_options)
    return run_in_subprocess(operation, input_bytes=body_bytes)


def predict_file_in_subprocess(
    loaded_model: LoadedModel,
    request: PredictRequest,
    output_options: OutputOptions,
    path: Path,
    read_options: ReadOptions,
) -> BatchResponse:
    """Score the uploaded file at `path` in a subprocess."""
    operation = partial(_run_file_task, loaded_model, request, output_options, path, read_options)
    return run_in_subprocess(operation, input_bytes=path.stat().st_size)


def run_inference_in_subprocess(
    loaded_model: LoadedModel, body: StoredBody, header_length: str | None, output_path: Path
) -> InferenceResponseFile:
    """Parse and score a `/v2` request in a subprocess, which writes to `output_path`."""
    check_inference_request_size(body, header_length)
    operation = partial(_run_inference_task, loaded_model, body, header_length, output_path)
    return run_in_subprocess(operation, input_bytes=body.size_bytes)


def _run_instances_task(
    loaded_model: LoadedModel, request: PredictRequest, output_options: OutputOptions
) -> BatchResponse:
    """Import and call `predict_instances`. This runs in the subprocess."""
    from service.serving.batch.predict import predict_instances

    return predict_instances(loaded_model, request, output_options)


def _run_file_task(
    loaded_model: LoadedModel,
    request: PredictRequest,
    output_options: OutputOptions,
    path: Path,
    read_options: ReadOptions,
) -> BatchResponse:
    """Import and call `predict_file`. This runs in the subprocess."""
    from service.serving.batch.predict import predict_file

    return predict_file(loaded_model, request, output_options, path, read_options)


def _run_inference_task(
    loaded_model: LoadedModel, body: StoredBody, header_length: str | None, output_path: Path
) -> InferenceResponseFile:
    """Score `body` and write the response to `output_path`. This runs in the subprocess."""
    recorder = _LabelCountRecorder()
    response = run_inference(
        loaded_model,
        parse_inference_request(loaded_model.name, body.read(), header_length),
        recorder,
    )
    output_path.write_bytes(response.body)
    return InferenceResponseFile(output_path, response.header_length, recorder.label_counts)


class _LabelCountRecorder:
    """A PredictionRecorder that keeps the label counts, to be returned to the HTTP process."""

    label_counts: LabelCounts

    def record_predictions(
        self, model_name: str, classes: Sequence[str], label_counts: LabelCounts
    ) -> None:
        """Store `label_counts`."""
        self.label_counts = label_counts
