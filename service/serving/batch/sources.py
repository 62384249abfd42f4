"""Sources of input batches: uploaded files, and the instances of JSON requests."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from service.errors import ApiWarning, InvalidInputError, format_value, format_values
from service.glm.arrays import IntArray
from service.glm.parallel import split_row_range
from service.json_index import LazyArray
from service.model.input_validation import ValueGetter
from service.model.model import Model
from service.names import NameIndex
from service.preprocessing.from_dataframe import (
    DataFrameReader,
    SparseColumns,
    add_implicit_zero_columns,
    should_stay_sparse,
)
from service.preprocessing.from_records import match_columns
from service.preprocessing.inputs import FeatureArrays
from service.preprocessing.layout import FeatureLayout
from service.serving.batch.percentages import PercentageConverter
from service.serving.model_cache import LoadedModel
from service.serving.request import PredictRequest
from service.tables.options import ReadOptions
from service.tables.raw_table import RawTable, resolve_column_names, resolve_units
from service.tables.schema_reader.format_resolver import ColumnSpec
from service.tables.schema_reader.reader import (
    POSITIONAL_NAME_PATTERN,
    SchemaReader,
    TypedBatch,
    preserve_empty_lines,
    read_with_expected_columns,
)

MAX_BATCH_VALUES = 4_000_000
# Each row of a JSON response takes several Python objects until it is serialized.
MAX_BATCH_ROWS = 50_000


@dataclass(frozen=True, eq=False)
class InputBatch:
    """Consecutive rows as feature arrays, and the input columns to copy to the response."""

    inputs: FeatureArrays
    # The number of rows in the preceding batches.
    row_offset: int
    # Maps a feature name and a row index in this batch to the value sent, for messages.
    get_value: ValueGetter
    kept_columns: list[pl.Series]

    @property
    def row_numbers(self) -> range:
        """The 1-based numbers of the rows within the request."""
        return range(self.row_offset + 1, self.row_offset + 1 + self.inputs.row_count)


def iter_instance_batches(
    loaded_model: LoadedModel, request: PredictRequest, keep: tuple[str, ...]
) -> Iterator[InputBatch]:
    """Yield the instances of `request` in batches, parsing a LazyArray one chunk at a time.

    `keep` names the input columns to copy to the response.
    """
    instances, row_offset = request.instances, 0
    for chunk in instances.iter_chunks() if isinstance(instances, LazyArray) else [instances]:
        for row_range in _split_rows(len(chunk), loaded_model.model, explain=request.explain):
            yield _create_instance_batch(
                loaded_model, chunk[row_range.start : row_range.stop], row_offset, keep
            )
            row_offset += len(row_range)


class FileBatchReader:
    """Reads a file in batches, parsing each column as the type of its feature."""

    def __init__(
        self, model: Model, path: Path, options: ReadOptions, keep: tuple[str, ...]
    ) -> None:
        self._model = model
        self._feature_names = [feature.name for feature in model.layout.features]
        table = read_with_expected_columns(path, options, self._feature_names)
        self._table = table = preserve_empty_lines(table, path, options)
        columns = [] if table.sparse_names else _build_column_specs(model.layout, table)
        self._reader = SchemaReader(table, columns, options)
        features = model.encoding.layout_with_ranges.features if columns else ()
        self._percentage_converter = PercentageConverter(
            {column.key: feature for column, feature in zip(columns, features, strict=True)},
            resolve_units(table, options),
        )
        column_indices = _find_kept_indices(keep, resolve_column_names(table.names), "the file")
        self._kept_column_keys = dict(zip(keep, map(str, column_indices), strict=True))

    def iter_batches(self, *, explain: bool) -> Iterator[InputBatch]:
        """Yield the file's rows. Batches are smaller with `explain`, since the output is larger."""
        iter_frames = (
            self._iter_sparse_frames if self._table.sparse_names else self._iter_dense_frames
        )
        for batch in map(self._percentage_converter.convert_batch, self._reader.iter_batches()):
            kept_columns = [
                _validate_kept_column(name, batch.raw[key])
                for name, key in self._kept_column_keys.items()
            ]
            for row_range, frame_reader in iter_frames(batch, explain):
                yield InputBatch(
                    frame_reader.read_inputs(self._model.layout),
                    batch.row_offset + row_range.start,
                    frame_reader.get_value,
                    [column.slice(row_range.start, len(row_range)) for column in kept_columns],
                )
        self._percentage_converter.check_plain_columns()

    @property
    def warnings(self) -> list[ApiWarning]:
        """The parsing warnings, which are complete after the last batch."""
        return [*self._reader.warnings, *self._percentage_converter.warnings]

    def _iter_dense_frames(
        self, batch: TypedBatch, explain: bool
    ) -> Iterator[tuple[range, DataFrameReader]]:
        """Split a dense `batch` into row ranges, and yield each with a reader for its rows."""
        column_indices = {name: index for index, name in enumerate(self._feature_names)}
        for row_range in _split_rows(batch.typed.height, self._model, explain=explain):
            table = batch.typed.slice(row_range.start, len(row_range))
            row_numbers = _compute_row_numbers(batch, row_range)
            yield row_range, DataFrameReader(table, column_indices, row_numbers)

    def _iter_sparse_frames(
        self, batch: TypedBatch, explain: bool
    ) -> Iterator[tuple[range, DataFrameReader]]:
        """Split a sparse `batch` into row ranges, and yield each with a reader for its rows."""
        layout, row_count = self._model.layout, batch.raw.height
        names = add_implicit_zero_columns(self._table.sparse_names or (), self._feature_names)
        matched_names = dict(
            zip(self._feature_names, match_columns(layout, names, "The file"), strict=True)
        )
        columns = SparseColumns.from_dataframe(names, batch.raw).rename_columns(matched_names)
        is_sparse = not explain and should_stay_sparse(layout, row_count)
        for row_range in _split_rows(row_count, self._model, explain=explain, is_sparse=is_sparse):
            matrix = columns.matrix[row_range.start : row_range.stop]
            sparse_columns = SparseColumns(columns.column_indices, matrix)
            row_numbers = _compute_row_numbers(batch, row_range)
            yield row_range, DataFrameReader(pl.DataFrame(), {}, row_numbers, sparse_columns)


def _split_rows(
    row_count: int, model: Model, *, explain: bool, is_sparse: bool = False
) -> list[range]:
    """Split `row_count` rows into ranges whose terms and outputs fit in MAX_BATCH_VALUES."""
    layout, class_count = model.layout, len(model.classes)
    term_count = 0 if is_sparse else layout.dense_term_count
    values_per_class = term_count + 4 * len(layout.features) if explain else len(layout.categories)
    values_per_row = term_count + class_count * (8 + values_per_class)
    max_rows = min(MAX_BATCH_ROWS, max(1, MAX_BATCH_VALUES // values_per_row))
    return split_row_range(row_count, max_rows) if row_count else []


def _create_instance_batch(
    loaded_model: LoadedModel, instances: list[Any], row_offset: int, keep: tuple[str, ...]
) -> InputBatch:
    """Convert `instances`, which follow `row_offset` earlier rows, to a batch."""
    rows = loaded_model.reader.parse_instances(instances, row_offset + 1)
    inputs = loaded_model.reader.read_inputs(rows, row_offset + 1)
    feature_indices = loaded_model.model.layout.name_index.exact_indices
    kept_columns = [
        _build_kept_column(name, instances, list(feature_indices), row_offset + 1) for name in keep
    ]
    return InputBatch(
        inputs,
        row_offset,
        lambda name, row_index: rows[row_index][feature_indices[name]],
        kept_columns,
    )


def _build_kept_column(
    name: str, instances: list[Any], feature_names: list[str], first_row_number: int
) -> pl.Series:
    """Return the values of the field `name` in `instances`, which must be scalars."""
    values = []
    for row_number, instance in enumerate(instances, first_row_number):
        row = (
            instance
            if isinstance(instance, dict)
            else dict(zip(feature_names, instance, strict=True))
        )
        key = name
        if key not in row:
            key = list(row)[_find_kept_indices([name], [*row], f"row {row_number}")[0]]
        if isinstance(row[key], list | dict):
            raise InvalidInputError(
                "invalid_value",
                f"Row {row_number} of {format_value(name)} is {format_value(row[key])}. "
                "keep= supports only scalar values.",
            )
        values.append(row[key])
    return pl.Series(values, strict=False)


def _validate_kept_column(name: str, column: pl.Series) -> pl.Series:
    """Return `column`, or raise InvalidInputError if it holds images."""
    if column.dtype == pl.Binary:
        raise InvalidInputError(
            "invalid_request", f"keep= does not support the image column {format_value(name)}."
        )
    return column


def _compute_row_numbers(batch: TypedBatch, row_range: range) -> IntArray:
    """Return the 1-based row numbers, within the file, of `row_range` in `batch`."""
    return np.arange(row_range.start, row_range.stop) + batch.row_offset + 1


def _build_column_specs(layout: FeatureLayout, table: RawTable) -> list[ColumnSpec]:
    """Match each feature to a column of `table`, and return the specs in feature order.

    Raise InvalidInputError if the columns do not match the features.
    """
    names = resolve_column_names(table.names)
    image_features = layout.get_features("image")
    if table.has_images and len(image_features) == 1:
        names[0] = image_features[0].name
    keys = {name: str(index) for index, name in enumerate(names)}
    try:
        matched_names = match_columns(layout, names, "The file")
    except InvalidInputError as error:
        error.detail += f" Its columns are {format_values(names)}.{_get_header_hint(layout, table)}"
        raise
    if table.has_images and names[0] in matched_names and not image_features:
        raise InvalidInputError(
            "invalid_value", "The file contains images, but the model has no image feature."
        )
    return [
        ColumnSpec(
            feature.name,
            keys[name],
            feature.type,
            feature.levels if feature.type == "category" else (),
        )
        for feature, name in zip(layout.features, matched_names, strict=True)
    ]


def _find_kept_indices(keep: Sequence[str], names: Sequence[str], source_name: str) -> list[int]:
    """Return the index in `names` of each name in `keep`. Errors refer to `source_name`."""
    name_index, column_indices = NameIndex(names), []
    for name in keep:
        if (index := name_index.find(name)) is None:
            raise InvalidInputError(
                "unknown_column",
                f"The keep= column {format_value(name)} is not in {source_name}. "
                f"Its columns are {format_values(names)}.",
            )
        column_indices.append(index)
    return column_indices


def _get_header_hint(layout: FeatureLayout, table: RawTable) -> str:
    """Return a sentence that suggests read options for unmatched columns, or an empty string."""
    if table.read_as.get("header") is False:
        return " It has no header: name its columns with columns=."
    has_positional_names = all(
        POSITIONAL_NAME_PATTERN.fullmatch(feature.name) for feature in layout.features
    )
    if table.read_as.get("header") and has_positional_names:
        return " Rename them with header=true&columns=, or set header=false if line 1 is data."
    if table.read_as.get("header") and len(table.names) == 1:
        return " If it was parsed incorrectly, set delimiter= or skip_rows=."
    return ""
