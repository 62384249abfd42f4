"""The type inference pipeline: stage a raw table, infer its column types, and convert its cells."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import polars as pl

from service.errors import ApiWarning, InvalidInputError, format_value, pluralize
from service.tables.batch_io import BatchSpool, concat_horizontally
from service.tables.options import ReadOptions
from service.tables.parsing.formats import DECIMAL_MARK
from service.tables.profile import ColumnType, Unit
from service.tables.raw_table import (
    RawTable,
    build_no_rows_error,
    make_column_keys,
    rename_columns,
    resolve_column_names,
    resolve_units,
)
from service.tables.type_inference.cell_statistics import (
    CellStatistics,
    compute_cell_statistics,
    count_cells,
)
from service.tables.type_inference.converters import (
    CategoryLevels,
    ConvertedColumns,
    convert_columns,
    find_category_levels,
    merge_level_spellings,
)
from service.tables.type_inference.numeric import FLOAT, STRING, NumericCaster
from service.tables.type_inference.rules import (
    MIN_DISTINCT_MEASUREMENTS,
    FormatHints,
    InferredType,
    find_column_decimal,
    find_numeric_identifiers,
    infer_string_column_type,
    is_identifier_name,
    is_numeric_column,
)
from service.tables.type_inference.staging import StagedTable, stage_table
from service.tables.type_inference.summary import ColumnSummary


@dataclass(frozen=True)
class TypedTable:
    """A table with inferred column types. Every dict is indexed by column key.

    A column's stored values are in `converted` if it needed conversion, and otherwise in `staged`.
    """

    names: dict[str, str]
    staged: StagedTable
    converted: ConvertedColumns
    types: dict[str, ColumnType]
    levels: dict[str, CategoryLevels]
    problems: dict[str, str]
    units: dict[str, Unit]
    decimal: str
    warnings: tuple[ApiWarning, ...]

    def get_summary(self, key: str) -> ColumnSummary:
        """Return the summary of the stored values of the column `key`."""
        return self.converted.summaries.get(key) or self.staged.summaries[key]

    def is_staged_file_final(self, column_count: int) -> bool:
        """Return whether the staged file can be stored as is, if `column_count` columns are kept.

        That requires that no column is dropped or converted, and no level spellings are merged.
        """
        has_merges = any(column_levels.replacements for column_levels in self.levels.values())
        return column_count == len(self.names) and not self.converted.summaries and not has_merges

    def iter_batches(self, column_count: int) -> Iterator[pl.DataFrame]:
        """Yield the first `column_count` columns in their stored form, with their stored names."""
        keys, names = list(self.names)[:column_count], list(self.names.values())[:column_count]
        for batch in self.read_columns(list(self.names)):
            yield rename_columns(merge_level_spellings(batch, self.levels)[keys], names)

    def read_columns(self, keys: Sequence[str]) -> Iterator[pl.DataFrame]:
        """Yield batches that include the columns `keys`, before level spellings are merged."""
        staged_keys = [key for key in keys if key not in self.converted.summaries]
        streams: list[Iterable[pl.DataFrame]] = (
            [self.staged.iter_batches(staged_keys)] if staged_keys else []
        )
        if len(staged_keys) < len(keys):
            streams.append(self.converted.batches)
        return concat_horizontally(*streams)


def infer_column_types(
    table: RawTable, options: ReadOptions, temporary_directory: Path
) -> TypedTable:
    """Infer the type of every column of `table`, and convert its cells to their stored form.

    The result refers to files in `temporary_directory`. Raise InvalidInputError if the table has no
    rows or a decimal mark is ambiguous.
    """
    if not table.names:
        raise build_no_rows_error()
    keys = make_column_keys(len(table.names))
    names = dict(zip(keys, resolve_column_names(table.names), strict=True))
    units = resolve_units(table, options)
    staged, caster = stage_table(
        table, list(names.values()), options, temporary_directory / "staged"
    )
    string_keys = caster.get_keys(STRING)
    cell_counts = BatchSpool(
        temporary_directory, count_cells(staged.iter_batches(string_keys), string_keys)
    )
    statistics = compute_cell_statistics(cell_counts, string_keys, options.date_format)
    hints = FormatHints(
        explicit_decimal=options.decimal,
        file_decimal=_find_file_decimal(caster, statistics),
        date_format=options.date_format,
    )
    raw_names = dict(zip(names, (name.strip() for name in table.names), strict=True))
    inferred_types = {
        key: infer_string_column_type(
            column_statistics, is_identifier_name(raw_names[key], key), hints
        )
        for key, column_statistics in statistics.items()
    }
    problems = _format_problems(inferred_types, staged, names)
    converters = {key: inferred.converter for key, inferred in inferred_types.items()}
    converted = convert_columns(staged, converters, statistics, temporary_directory)
    types: dict[str, ColumnType] = dict.fromkeys(names, "number")
    types |= {key: inferred.type for key, inferred in inferred_types.items()}
    for first_batch in (staged.first_batch, *islice(converted.batches, 1)):
        types |= dict.fromkeys(find_numeric_identifiers(first_batch, raw_names), "identifier")
    warnings = (
        *_get_type_warnings(statistics, types, names),
        *_get_scale_warnings(statistics, types, units, names),
    )
    units |= {
        key: "percent"
        for key, column_statistics in statistics.items()
        if 0 < column_statistics.percent_sign_count == column_statistics.unit_sign_count
    }
    levels = find_category_levels(
        cell_counts, {key: converters[key] for key in string_keys if types[key] == "category"}
    )
    decimal = options.decimal or hints.file_decimal or "."
    return TypedTable(
        names=names,
        staged=staged,
        converted=converted,
        types=types,
        levels=levels,
        problems=problems,
        units=units,
        decimal=decimal,
        warnings=warnings,
    )


def _find_file_decimal(caster: NumericCaster, statistics: dict[str, CellStatistics]) -> str | None:
    """Return the decimal mark if the unambiguous columns all use the same one, or else None."""
    marks = [
        find_column_decimal(column) for column in statistics.values() if is_numeric_column(column)
    ]
    if caster.get_keys(FLOAT):
        marks.append(caster.decimal)
    return DECIMAL_MARK.find_shared_format(marks)


def _format_problems(
    inferred_types: dict[str, InferredType], staged: StagedTable, names: dict[str, str]
) -> dict[str, str]:
    """Return a message about each column's first invalid or ambiguous cell, by column key.

    Raise InvalidInputError instead if a `ColumnProblem` has an error code.
    """
    problems = {
        key: inferred.problem for key, inferred in inferred_types.items() if inferred.problem
    }
    cells = staged.read_cells({key: problem.row_index for key, problem in problems.items()})
    messages = {}
    for key, problem in problems.items():
        location = f"Row {problem.row_index + 1} of column {format_value(names[key])}"
        messages[key] = (
            f"{location} contains {format_value(cells[key].strip())}, which {problem.reason}."
        )
        if problem.code:
            raise InvalidInputError(problem.code, messages[key])
    return messages


def _get_scale_warnings(
    statistics: dict[str, CellStatistics],
    types: dict[str, ColumnType],
    units: dict[str, Unit],
    names: dict[str, str],
) -> Iterator[ApiWarning]:
    """Yield a warning for each column that mixes percentages with plain values in (-1, 1)."""
    for key, column_statistics in statistics.items():
        has_both_scales = (
            column_statistics.percent_sign_count and column_statistics.plain_fraction_count
        )
        if has_both_scales and types[key] == "number" and units.get(key) != "percent":
            yield ApiWarning(
                "ambiguous_percentage",
                f"Column {format_value(names[key])} has "
                f"{pluralize(column_statistics.plain_fraction_count, 'plain number')} "
                "between -1 and 1 among values with a percent sign, and 0.5 is read as 0.5%. "
                "If it means 50%, write the whole column in one notation.",
            )


def _get_type_warnings(
    statistics: dict[str, CellStatistics], types: dict[str, ColumnType], names: dict[str, str]
) -> Iterator[ApiWarning]:
    """Yield warnings for removed unit signs, and for mostly numeric columns of another type."""
    for key, column_statistics in statistics.items():
        name = format_value(names[key])
        if types[key] == "number" and column_statistics.unit_sign_count:
            yield ApiWarning(
                "unit_removed", f"Column {name} was parsed with its currency or % signs removed."
            )
        elif (
            column_statistics.quantity_count > column_statistics.present_count / 2
            and column_statistics.distinct_count >= MIN_DISTINCT_MEASUREMENTS
        ):
            yield ApiWarning(
                "unit_in_cells",
                f"Column {name} has numbers followed by letters, so its type is {types[key]}. If "
                "the letters are units, remove them to use the column as a number.",
            )
        elif (
            types[key] not in ("number", "date")
            and column_statistics.present_count / 2
            < column_statistics.number_count
            < column_statistics.present_count
        ):
            yield ApiWarning(
                "mixed_column",
                f"Column {name} mixes numbers with text, so its type is {types[key]}. If the text "
                "represents missing values, add it to missing_values=.",
            )
