"""Scoring of a file or of JSON instances one batch at a time, into a response file."""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from service.errors import truncate_warnings
from service.glm.link import Predictions
from service.model.input_validation import InputMonitor
from service.serving.batch.output import (
    CSV_MEDIA_TYPE,
    JSON_MEDIA_TYPE,
    BatchResponse,
    OutputOptions,
)
from service.serving.batch.sources import FileBatchReader, InputBatch, iter_instance_batches
from service.serving.batch.writers import (
    build_column_names,
    build_output_table,
    encode_json_prefix,
    encode_json_rows,
    write_csv,
    write_json,
    write_parquet,
)
from service.serving.model_cache import LoadedModel
from service.serving.predict import resolve_threshold
from service.serving.request import PredictRequest
from service.tables.options import ReadOptions
from service.tables.readers.io import decompress_file


def predict_file(
    loaded_model: LoadedModel,
    request: PredictRequest,
    output_options: OutputOptions,
    path: Path,
    read_options: ReadOptions,
) -> BatchResponse:
    """Score the file at `path`, which may be compressed, with the options of `request`."""
    read_options.validate()
    reader = FileBatchReader(
        loaded_model.model,
        decompress_file(path, output_options.temporary_directory),
        read_options,
        output_options.keep,
    )
    return _write_response(
        loaded_model, request, output_options, reader.iter_batches(explain=request.explain), reader
    )


def predict_instances(
    loaded_model: LoadedModel, request: PredictRequest, output_options: OutputOptions
) -> BatchResponse:
    """Score the instances of `request` in batches of bounded size."""
    batches = iter_instance_batches(loaded_model, request, output_options.keep)
    return _write_response(loaded_model, request, output_options, batches, reader=None)


def _write_response(
    loaded_model: LoadedModel,
    request: PredictRequest,
    output_options: OutputOptions,
    batches: Iterable[InputBatch],
    reader: FileBatchReader | None,
) -> BatchResponse:
    """Score `batches`, and write the predictions to a file in the temporary directory.

    `reader` is the source of `batches`, or None if they come from JSON instances.
    """
    model, explain = loaded_model.model, request.explain
    media_type, keep = output_options.media_type, output_options.keep
    path = output_options.temporary_directory / "response"
    threshold = resolve_threshold(loaded_model, request.threshold)
    monitor = InputMonitor(
        loaded_model.input_limits,
        reject_unknown=request.reject_unknown,
        check_percentages=reader is None,
    )
    label_counts: Counter[int] = Counter()

    def iter_predictions() -> Iterator[tuple[InputBatch, Predictions]]:
        for batch in batches:
            predictions = loaded_model.scorer.predict_batch(
                batch.inputs, batch.row_numbers, batch.get_value, threshold, monitor
            )
            label_counts.update(predictions.count_labels())
            yield batch, predictions

    if media_type == JSON_MEDIA_TYPE:
        chunks = (
            encode_json_rows(loaded_model, batch, predictions, keep, explain=explain)
            for batch, predictions in iter_predictions()
        )
        write_json(chunks, path)
    else:
        write_tables = write_csv if media_type == CSV_MEDIA_TYPE else write_parquet
        tables = (
            build_output_table(loaded_model, batch, predictions, explain=explain)
            for batch, predictions in iter_predictions()
        )
        write_tables(build_column_names(model, keep, explain=explain), tables, path)
    warnings = truncate_warnings([*(reader.warnings if reader else ()), *monitor.get_warnings()])
    prefix = (
        encode_json_prefix(loaded_model, threshold, warnings)
        if media_type == JSON_MEDIA_TYPE
        else b""
    )
    return BatchResponse(prefix, path, warnings, label_counts)
