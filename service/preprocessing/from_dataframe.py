"""Conversion of stored tables and polars DataFrames, dense or sparse, into `FeatureArrays`."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import orjson
import polars as pl

from service.glm.arrays import BoolArray, FloatArray, IntArray
from service.glm.parallel import map_blocks
from service.names import Scalar, normalize_name
from service.preprocessing.dates import MICROSECONDS_PER_DAY, parse_epoch_days
from service.preprocessing.feature import Feature
from service.preprocessing.from_records import build_invalid_number_error
from service.preprocessing.inputs import FeatureArrays, append_derived_features
from service.preprocessing.layout import FeatureLayout
from service.preprocessing.percentages import ValueSummary, resolve_unit_factor
from service.tables.profile import ColumnProfile
from service.tables.schema_reader.reader import POSITIONAL_NAME_PATTERN

if TYPE_CHECKING:
    from scipy.sparse import csr_array


SPARSE_METADATA_KEY = "logitd.sparse"
SPARSE_LABEL_COLUMN = "label"
SPARSE_DATA_COLUMNS = ("indices", "values")
# Up to this size a dense copy is cheap, and gives the same fit as the table in any other format.
MAX_DENSE_CELLS = 4_000_000
# The limit on a category's distinct values. `ValueCounts` stops merging once it exceeds this size.
MAX_DISTINCT_VALUES = 1_000_000


def should_stay_sparse(layout: FeatureLayout, row_count: int) -> bool:
    """Return whether a LIBSVM table with `row_count` rows is processed as a sparse matrix.

    Polynomial products and categories require a dense matrix.
    """
    has_only_numbers = (
        layout.term_count == 1 + len(layout.get_features("number")) and not layout.texts
    )
    return has_only_numbers and row_count * layout.term_count > MAX_DENSE_CELLS


def add_implicit_zero_columns(names: Iterable[str], requested_names: Iterable[str]) -> list[str]:
    """Return `names` plus the positional column names in `requested_names`, without duplicates.

    A positional name is `x` and a number, such as `x7`. LIBSVM omits zeros, so such a column that
    does not occur in a file is all zeros.
    """
    return list(
        dict.fromkeys([*names, *filter(POSITIONAL_NAME_PATTERN.fullmatch, requested_names)])
    )


@dataclass(frozen=True, eq=False)
class SparseColumns:
    """The number columns of a LIBSVM table, as a CSR matrix with named columns."""

    column_indices: dict[str, int]
    matrix: csr_array  # (rows, columns)

    @staticmethod
    def from_dataframe(names: Sequence[str], table: pl.DataFrame) -> SparseColumns:
        """Build the matrix from the `indices` and `values` list columns of `table`.

        `names` has the name of each matrix column.
        """
        # Importing SciPy takes longer than a small job, and planning needs it only for sparse data.
        from scipy.sparse import csr_array

        indices, values = (
            table[name].explode(empty_as_null=False).to_numpy(writable=True)
            for name in SPARSE_DATA_COLUMNS
        )
        lengths = table["indices"].list.len().to_numpy()
        row_pointers = np.cumulative_sum(lengths, dtype=np.int64, include_initial=True)
        matrix = csr_array(
            (values, indices.astype(np.int32), row_pointers), (len(table), len(names))
        )
        return SparseColumns({name: index for index, name in enumerate(names)}, matrix)

    def filter_rows(self, mask: BoolArray) -> SparseColumns:
        """Return the rows where `mask` is True."""
        return SparseColumns(self.column_indices, self.matrix[np.flatnonzero(mask)])

    def rename_columns(self, columns: dict[str, str]) -> SparseColumns:
        """Return a view of only `columns` (new name -> current name), skipping unknown names."""
        old_indices = self.column_indices
        return SparseColumns(
            {
                new_name: old_indices[old_name]
                for new_name, old_name in columns.items()
                if old_name in old_indices
            },
            self.matrix,
        )

    def select_columns(self, names: list[str]) -> csr_array:
        """Return the columns `names` as a (rows, names) matrix."""
        selected: csr_array = self.matrix[:, [self.column_indices[name] for name in names]]
        return selected


@dataclass(frozen=True, eq=False)
class DataFrameReader:
    """Reads the columns of a batch of table rows according to a model's feature types."""

    # Its columns are named by index, because polars treats a name like `*` or `^a$` as a pattern.
    table: pl.DataFrame
    column_indices: dict[str, int]  # the index in `table` of each column name
    row_numbers: IntArray  # the 1-based number of each row in the dataset
    sparse: SparseColumns | None = None
    # The profiles of the columns that have a unit, for the conversion in `read_number_features`.
    percentage_columns: dict[str, ColumnProfile] = field(default_factory=dict)

    @staticmethod
    def from_parquet(
        path: Path | str, names: Iterable[str], row_range: range | None = None
    ) -> DataFrameReader:
        """Read the columns `names` of a dataset file. `row_range=None` reads all rows.

        For a sparse dataset, all columns are read.
        """
        scan = pl.scan_parquet(path, glob=False)
        scan = scan if row_range is None else scan.slice(row_range.start, len(row_range))
        sparse = None
        if sparse_names := pl.read_parquet_metadata(path).get(SPARSE_METADATA_KEY):
            all_names = add_implicit_zero_columns(orjson.loads(sparse_names), names)
            sparse = SparseColumns.from_dataframe(all_names, scan.collect())
            names = [SPARSE_LABEL_COLUMN]
        column_indices = {name: index for index, name in enumerate(dict.fromkeys(names))}
        table = scan.select(pl.selectors.by_name(*column_indices)).collect()
        table.columns = [str(index) for index in column_indices.values()]
        return DataFrameReader(
            table,
            column_indices,
            np.arange(len(table)) + 1 + (row_range.start if row_range else 0),
            sparse,
        )

    def filter_rows(self, mask: BoolArray) -> DataFrameReader:
        """Return the rows where `mask` is True, with their original row numbers."""
        if mask.all():
            return self
        sparse = self.sparse and self.sparse.filter_rows(mask)
        return replace(
            self, table=self.table.filter(mask), row_numbers=self.row_numbers[mask], sparse=sparse
        )

    def rename_columns(self, columns: dict[str, str]) -> DataFrameReader:
        """Return a view with the names in `columns`, which maps new names to existing ones."""
        old_indices = self.column_indices
        column_indices = {
            new_name: old_indices[old_name]
            for new_name, old_name in columns.items()
            if old_name in old_indices
        }
        return DataFrameReader(
            self.table,
            column_indices,
            self.row_numbers,
            self.sparse and self.sparse.rename_columns(columns),
        )

    def read_inputs(
        self, layout: FeatureLayout, numbers: FloatArray | None = None
    ) -> FeatureArrays:
        """Return all features of `layout` as arrays.

        `numbers` is the result of `read_number_features`, if the caller already has it.
        """
        numbers = (
            self.read_number_features(layout, len(self.row_numbers)) if numbers is None else numbers
        )
        basic_inputs = FeatureArrays(
            numbers, self._encode_categories(layout.get_features("category"))
        )
        return (
            basic_inputs
            if layout.has_only_basic_features
            else append_derived_features(layout, basic_inputs, self, self.row_numbers.tolist())
        )

    def read_number_features(self, layout: FeatureLayout, table_row_count: int) -> FloatArray | Any:
        """Return the number features in their training units, with shape (features, rows).

        For a LIBSVM table, whether the matrix is sparse depends on `table_row_count`, the row count
        of the whole table, so that all partitions have the same representation.
        """
        names = [feature.name for feature in layout.get_features("number")]
        if not self.sparse or any(name in self.column_indices for name in names):
            return self._convert_percentages(layout, self.read_numbers(names))
        matrix = self.sparse.select_columns(names).T
        return matrix if should_stay_sparse(layout, table_row_count) else matrix.toarray(order="C")

    def get_epoch_days(self, name: str) -> FloatArray:
        """Return a date column as days since 1970, with NaN for a missing value."""
        series = self._get_series(name)
        if isinstance(series.dtype, pl.Datetime):
            return np.asarray(series.dt.epoch("us").to_numpy() / MICROSECONDS_PER_DAY)
        values = zip(self.get_values(name), self.row_numbers.tolist(), strict=True)
        return np.array([parse_epoch_days(value, name, row_number) for value, row_number in values])

    def get_raw_values(self, name: str) -> list[Any]:
        """Return a column's values as Python objects, without conversion to JSON types."""
        return self._get_series(name).to_list()

    def get_texts(self, name: str) -> pl.Series:
        """Return a column as strings."""
        return self._get_json_series(name).cast(pl.String)

    def has_missing(self, name: str) -> bool:
        """Return whether a column has a null. A sparse column has none."""
        return name in self.column_indices and self._get_series(name).has_nulls()

    def get_missing_mask(self, name: str) -> BoolArray:
        """Return a mask of the rows in which a column is null."""
        return self._get_series(name).is_null().to_numpy()

    def get_values(self, name: str) -> list[Scalar | None]:
        """Return a column's values as JSON scalars."""
        return self._get_json_series(name).to_list()

    def get_value(self, name: str, row_index: int) -> Scalar | None:
        """Return one cell as a JSON scalar. `row_index` is relative to this batch."""
        return _convert_to_json_types(self._get_series(name)[row_index : row_index + 1]).item()  # type: ignore[no-any-return]

    def is_numeric(self, name: str) -> bool:
        """Return whether a column has a numeric dtype."""
        return self._get_series(name).dtype.is_numeric()

    def count_values(self, name: str) -> pl.DataFrame:
        """Return a column's distinct non-null values, in the columns `value` and `count`."""
        return self._get_json_series(name).drop_nulls().alias("value").value_counts()

    def encode_column(self, name: str, encode_value: Callable[[Any], int]) -> IntArray:
        """Return the code of each row's value, calling `encode_value` once per distinct value."""
        series = self._get_json_series(name)
        if series.dtype == pl.String:
            categories = pl.Categories.random()
            categorical = series.cast(pl.Categorical(categories))
            values, value_indices = categories.to_series(), categorical.to_physical()
        else:
            values = series.drop_nulls().unique().sort()
            value_indices = values.search_sorted(series)
        distinct_values = values.to_list()
        if series.has_nulls():
            value_indices = value_indices.clone().scatter(
                series.is_null().arg_true(), len(distinct_values)
            )
            distinct_values.append(None)
        codes = np.array([encode_value(value) for value in distinct_values], np.int32)
        return np.asarray(codes.take(value_indices.to_numpy()))

    def _convert_percentages(self, layout: FeatureLayout, numbers: FloatArray) -> FloatArray:
        """Rescale the percentage columns of `numbers` to their features' units, in place."""
        for index, feature in enumerate(
            layout.get_features("number") if self.percentage_columns else ()
        ):
            if (column := self.percentage_columns.get(feature.name)) and column.unit:
                factor, _ = resolve_unit_factor(
                    feature, column.unit, ValueSummary.from_column(column)
                )
                numbers[index] *= factor
        return numbers

    def _encode_categories(self, features: Sequence[Feature]) -> IntArray:
        """Return the category codes with shape (features, rows)."""
        matrix = np.empty((len(features), len(self.row_numbers)), np.int32)

        def encode_feature(index: int) -> None:
            matrix[index] = self.encode_column(features[index].name, features[index].encode_value)

        map_blocks(encode_feature, range(len(features)))
        return matrix

    def read_numbers(self, names: Sequence[str]) -> FloatArray:
        """Return the columns `names` as a (names, rows) matrix, with NaN for a missing value."""
        matrix = np.empty((len(names), len(self.row_numbers)))

        def copy_column(index: int) -> None:
            start = 0
            for chunk in self._get_numeric_series(names[index]).get_chunks():
                matrix[index, start : start + len(chunk)] = chunk.to_numpy()
                start += len(chunk)

        map_blocks(copy_column, range(len(names)))
        return matrix

    def _get_numeric_series(self, name: str) -> pl.Series:
        """Return a column as numbers. Raise InvalidInputError for text that is not a number."""
        series = self._get_json_series(name)
        if series.dtype.is_numeric():
            return series
        numbers = series.cast(pl.Float64, strict=False)
        is_invalid = series.is_not_null() & ~numbers.is_finite().fill_null(False)
        if is_invalid.any():
            row_index = is_invalid.arg_true()[0]
            raise build_invalid_number_error(
                int(self.row_numbers[row_index]), name, series[row_index]
            )
        return numbers

    def _get_series(self, name: str) -> pl.Series:
        """Return a column from `table`, or from `sparse` as a dense series."""
        if self.sparse and name not in self.column_indices:
            return pl.Series(self.sparse.select_columns([name]).toarray()[:, 0])
        return self.table.to_series(self.column_indices[name])

    def _get_json_series(self, name: str) -> pl.Series:
        """Return a column with its values converted to JSON types."""
        return _convert_to_json_types(self._get_series(name))


def _convert_to_json_types(series: pl.Series) -> pl.Series:
    """Convert dates to ISO text and images to base64, so that every value is a JSON scalar."""
    if series.dtype == pl.Binary:
        return series.bin.encode("base64")
    if series.dtype.is_temporal():
        return series.dt.to_string("iso:strict").str.replace(r"T00:00:00(\.0*)?$|\.0+$", "")
    return series


@dataclass(frozen=True, eq=False)
class ValueCounts:
    """The distinct values of a column with their counts. Partitions are merged with `+`."""

    counts: pl.DataFrame  # the columns `value` and `count`

    @staticmethod
    def from_column(reader: DataFrameReader, name: str) -> ValueCounts:
        """Count the non-null values of the column `name`."""
        return ValueCounts(reader.count_values(name).cast({"count": pl.Int64}))

    def __add__(self, other: ValueCounts) -> ValueCounts:
        if len(self) > MAX_DISTINCT_VALUES:
            return self
        return ValueCounts(pl.concat([self.counts, other.counts]).group_by("value").sum())

    def __len__(self) -> int:
        return len(self.counts)

    def get_sorted_values(self) -> list[Scalar]:
        """Return the distinct values in ascending order, ignoring the letter case of text."""
        return sorted(
            self.counts["value"].to_list(),
            key=lambda value: (normalize_name(value), value) if isinstance(value, str) else value,
        )

    def get_most_frequent(self, limit: int) -> set[Scalar]:
        """Return the `limit` most frequent values. Ties go to the smaller value."""
        by_count = self.counts.sort("count", "value", descending=[True, False])
        return set(by_count.head(limit)["value"])
