"""Conversion of an uploaded file to a stored Parquet table and its profile."""

import json
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import polars as pl

from service.errors import truncate_warnings
from service.tables.batch_io import BatchSpool, concat_horizontally, write_table
from service.tables.images import has_color
from service.tables.options import ReadOptions
from service.tables.profile import ColumnProfile, TableProfile, get_extreme_value_warnings
from service.tables.raw_table import RawTable, rename_columns
from service.tables.readers.detect import read_table
from service.tables.readers.io import decompress_file
from service.tables.type_inference.infer import infer_column_types
from service.tables.type_inference.profiling import (
    build_sparse_column_profiles,
    build_table_profile,
)


def convert_file(source: Path, destination: Path, options: ReadOptions) -> TableProfile:
    """Read `source` in any supported format, write it as typed Parquet, and return its profile."""
    options.validate()
    with tempfile.TemporaryDirectory(dir=destination.parent) as directory_name:
        temporary_directory = Path(directory_name)
        table = read_table(decompress_file(source, temporary_directory), options)
        if table.has_images:
            return _store_image_table(table, options, temporary_directory, destination)
        if table.sparse_names:
            return _store_sparse_table(table, options, temporary_directory, destination)
        return _store_dense_table(table, options, temporary_directory, destination)


def _store_dense_table(
    table: RawTable, options: ReadOptions, temporary_directory: Path, destination: Path
) -> TableProfile:
    """Write a table without images or sparse columns to `destination`, and return its profile.

    If no cell needs conversion, the Parquet file from `stage_table` is renamed, not rewritten.
    """
    typed_table = infer_column_types(table, options, temporary_directory)
    profile = build_table_profile(table, typed_table)
    column_count = len(profile.columns)
    if typed_table.is_staged_file_final(column_count):
        typed_table.staged.path.rename(destination)
    else:
        write_table(
            typed_table.iter_batches(column_count), destination, typed_table.staged.row_group_size
        )
    return profile


def _store_image_table(
    table: RawTable, options: ReadOptions, temporary_directory: Path, destination: Path
) -> TableProfile:
    """Write the unchanged images and any label column to `destination`, and return the profile."""
    batches = BatchSpool(temporary_directory, table.iter_batches())
    is_colored = any(has_color(data) for batch in batches for data in batch["0"])
    column = ColumnProfile(table.names[0], "image", missing_count=0, has_color=is_colored)
    output_batches: Iterator[pl.DataFrame] = (
        rename_columns(batch[["0"]], [column.name]) for batch in batches
    )
    profile = TableProfile(batches.row_count, (), table.read_as, truncate_warnings(table.warnings))
    if len(table.names) > 1:
        label_batches, profile = _convert_label_column(
            table, batches, "1", options, temporary_directory
        )
        output_batches = concat_horizontally(output_batches, label_batches)
    write_table(output_batches, destination, batches.rows_per_batch)
    return replace(profile, columns=(column, *profile.columns))


def _store_sparse_table(
    table: RawTable, options: ReadOptions, temporary_directory: Path, destination: Path
) -> TableProfile:
    """Write the label, `indices` and `values` columns to `destination`, and return the profile."""
    batches = BatchSpool(temporary_directory, table.iter_batches())
    label_batches, profile = _convert_label_column(
        table, batches, "0", options, temporary_directory
    )
    output_batches = concat_horizontally(label_batches, (batch.drop("0") for batch in batches))
    metadata = {"logitd.sparse": json.dumps(table.sparse_names)}
    write_table(output_batches, destination, batches.rows_per_batch, metadata)
    sparse_columns = build_sparse_column_profiles(batches, table.sparse_names)
    warnings = truncate_warnings([*profile.warnings, *get_extreme_value_warnings(sparse_columns)])
    return replace(profile, columns=(*profile.columns, *sparse_columns), warnings=warnings)


def _convert_label_column(
    table: RawTable, batches: BatchSpool, key: str, options: ReadOptions, temporary_directory: Path
) -> tuple[Iterator[pl.DataFrame], TableProfile]:
    """Infer the type of the label column `key` of an image or sparse table.

    Return the converted column, with the same batch boundaries as `batches`, and its profile.
    """

    def iter_label_batches() -> Iterator[pl.DataFrame]:
        return (rename_columns(batch[[key]], ["0"]) for batch in batches)

    label_table = RawTable(
        names=table.names[-1:],
        iter_batches=iter_label_batches,
        read_as=table.read_as,
        open_warnings=table.warnings,
    )
    typed_table = infer_column_types(label_table, options, temporary_directory)
    return typed_table.iter_batches(1), build_table_profile(label_table, typed_table)
