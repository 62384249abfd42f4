"""Writers for JSON, CSV and Parquet responses.

A response is written to a file one batch at a time, so an error in the last row can still be
reported with an error status.
"""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import orjson
import polars as pl

from service.errors import ApiWarning, PayloadTooLargeError
from service.glm.link import Predictions
from service.model.model import Model
from service.serving.batch.sources import InputBatch
from service.serving.model_cache import LoadedModel
from service.serving.predict import (
    build_prediction_records,
    compute_explanations,
    encode_response,
)
from service.tables.raw_table import make_column_keys

MAX_RESPONSE_BYTES = 16 * 2**30


# Some spreadsheets ignore leading spaces, and treat full-width characters like the ASCII ones.
_FORMULA_PATTERN = r"^([\t\r]|\s*[=+\-@＝＋－＠])"
_SIGNED_NUMBER_PATTERN = (
    r"^ *[+-][$€£¥]?[.,]?[0-9][0-9.,'’ \u{a0}\u{202f}]*([eE][+-]?[0-9]+)? ?[%$€£¥]? *$"
)


def encode_json_prefix(
    loaded_model: LoadedModel, threshold: float, warnings: Sequence[ApiWarning]
) -> bytes:
    """Return the JSON response up to and including the opening bracket of `predictions`."""
    return encode_response(loaded_model, threshold, warnings, []).removesuffix(b"]}")


def encode_json_rows(
    loaded_model: LoadedModel,
    batch: InputBatch,
    predictions: Predictions,
    keep: Sequence[str],
    *,
    explain: bool,
) -> bytes:
    """Return the predictions for `batch` as comma-separated JSON objects, without brackets.

    `keep` holds the names of `batch.kept_columns`, whose values go in each object's `kept`.
    """
    records = build_prediction_records(loaded_model, batch.inputs, predictions, explain)
    if keep:
        rows = zip(*(column.to_list() for column in batch.kept_columns), strict=True)
        for record, values in zip(records, rows, strict=True):
            record["kept"] = dict(zip(keep, values, strict=True))
    return orjson.dumps(records)[1:-1]


def write_json(chunks: Iterable[bytes], path: Path) -> None:
    """Write the `chunks` from `encode_json_rows` to `path`, and close the array and the object."""
    with path.open("wb") as file:
        for chunk in chunks:
            file.writelines([b"," if file.tell() else b"", chunk])
            _check_response_size(file.tell())
        file.write(b"]}")


def write_csv(names: Sequence[str], tables: Iterable[pl.DataFrame], path: Path) -> None:
    """Write `tables` as one CSV file with the header `names`, escaping formulas."""
    with path.open("wb", buffering=0) as file:
        header = escape_formulas(pl.Series(names).to_frame("name")).transpose()
        header.write_csv(file, include_header=False)
        for table in tables:
            escape_formulas(table).write_csv(file, include_header=False)
            _check_response_size(file.tell())


def write_parquet(names: Sequence[str], tables: Iterable[pl.DataFrame], path: Path) -> None:
    """Write `tables` as one Parquet file with the column names `names`."""
    names_by_key = dict(zip(make_column_keys(len(names)), names, strict=True))
    parts = list(_spool_tables(tables, path.parent)) or [pl.LazyFrame(schema=list(names_by_key))]
    # A kept column from JSON instances may hold integers in one batch and strings in the next.
    combined = pl.concat(parts, how="vertical_relaxed", parallel=False)
    combined.rename(names_by_key).sink_parquet(path, compression="snappy")


def build_column_names(model: Model, keep: Sequence[str], *, explain: bool) -> list[str]:
    """Return the column names of a CSV or Parquet response.

    They are `keep`, `label`, `probability`, the classes, and the explanation's columns if
    `explain`. Clients rely on the fixed names, so a class or kept column that conflicts gets a
    prefix.
    """
    contribution_names = [f"contribution_{feature.name}" for feature in model.layout.features]
    explanation_names = ["logit", "baseline", *contribution_names] if explain else []
    used_names = {"label", "probability", *explanation_names}
    class_names = _deduplicate_names(model.class_keys, "probability_", used_names)
    kept_names = _deduplicate_names(keep, "input_", used_names)
    return [*kept_names, "label", "probability", *class_names, *explanation_names]


def build_output_table(
    loaded_model: LoadedModel, batch: InputBatch, predictions: Predictions, *, explain: bool
) -> pl.DataFrame:
    """Return the response rows for `batch`.

    The columns are in the order of `build_column_names`, but are named "0", "1", and so on.
    """
    model, probabilities = loaded_model.model, predictions.probabilities
    class_indices = predictions.class_indices.astype(np.intp)
    probability = (
        probabilities[1]
        if model.link == "binary"
        else probabilities[class_indices, range(len(class_indices))]
    )
    columns = [
        *batch.kept_columns,
        _build_class_series(model).gather(class_indices),
        *map(pl.Series, [probability, *probabilities]),
    ]
    if explain:
        explanations = compute_explanations(loaded_model, batch.inputs, predictions.logits)
        arrays = [explanations.logits, explanations.baselines, *explanations.contributions.T]
        columns += (pl.Series(array, dtype=pl.Float64) for array in arrays)
    return pl.DataFrame(dict(zip(make_column_keys(len(columns)), columns, strict=True)))


def escape_formulas(table: pl.DataFrame) -> pl.DataFrame:
    """Prefix an apostrophe to each string that a spreadsheet would evaluate as a formula."""
    text = pl.col(pl.String)
    is_formula = text.str.contains(_FORMULA_PATTERN) & ~text.str.contains(_SIGNED_NUMBER_PATTERN)
    return table.with_columns(pl.when(~is_formula).then(text).otherwise(text.str.replace("^", "'")))


def _build_class_series(model: Model) -> pl.Series:
    """Return the classes in their own type if they share one, and as strings otherwise."""
    # Integers are not promoted to floats, so that the class 1 is never written as 1.0.
    is_uniform = all(type(label) is model.label_type for label in model.classes)
    return pl.Series(model.classes if is_uniform else model.class_keys)


def _deduplicate_names(names: Sequence[str], prefix: str, used_names: set[str]) -> list[str]:
    """Return `names`, prepending `prefix` to each one in `used_names` until it is unique.

    The returned names are added to `used_names`.
    """
    conflicts = used_names.intersection(names)
    used_names.update(names)
    renamed = {}
    for name in sorted(conflicts):
        renamed[name] = prefix + name
        while renamed[name] in used_names:
            renamed[name] = prefix + renamed[name]
        used_names.add(renamed[name])
    return [renamed.get(name, name) for name in names]


def _spool_tables(tables: Iterable[pl.DataFrame], directory: Path) -> Iterator[pl.LazyFrame]:
    """Write each table to an Arrow file in `directory`, and yield a lazy scan of that file."""
    total_bytes = 0
    for index, table in enumerate(tables):
        table.write_ipc(path := directory / f"part-{index}.arrow")
        _check_response_size(total_bytes := total_bytes + path.stat().st_size)
        yield pl.scan_ipc(path, glob=False)


def _check_response_size(size_bytes: int) -> None:
    """Raise PayloadTooLargeError if `size_bytes` exceeds MAX_RESPONSE_BYTES."""
    if size_bytes > MAX_RESPONSE_BYTES:
        raise PayloadTooLargeError(
            "answer_too_large",
            f"The response would exceed the limit of {MAX_RESPONSE_BYTES // 2**30} GiB. "
            "Send fewer rows per request.",
        )
