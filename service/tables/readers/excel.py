"""The reader for xlsx workbooks.

A sheet is converted to the text of a lossless CSV export, and its header and title rows are
detected by the rules for delimited text.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import fastexcel
import polars as pl

from service.errors import (
    ApiWarning,
    InvalidInputError,
    PayloadTooLargeError,
    format_value,
    format_values,
)
from service.names import NameIndex
from service.tables import limits
from service.tables.options import ReadOptions, build_invalid_option_error
from service.tables.parsing.numbers import format_as_cells
from service.tables.raw_table import RawTable, build_no_rows_error, make_column_keys
from service.tables.readers.csv_sniffer import MAX_SAMPLE_LINES, infer_dialect
from service.tables.readers.csv_tokenizer import Row
from service.tables.readers.excel_xml import (
    find_error_cells,
    find_percent_cells,
    get_formula_warnings,
    read_sheet_xml,
)
from service.tables.readers.io import translate_reader_errors
from service.tables.readers.row_classification import drop_total_rows
from service.tables.readers.zip_archive import open_archive


@dataclass(frozen=True)
class Sheet:
    """The cells of one sheet, as strings."""

    name: str
    # The non-blank rows: `line` (the row number in the sheet), followed by String columns.
    rows: pl.DataFrame
    warnings: tuple[ApiWarning, ...]
    # By column key, the `line` of each number that has a percent format.
    percent_lines: dict[str, list[int]]


def read_workbook(path: Path, options: ReadOptions) -> RawTable:
    """Read one sheet of the workbook at `path`, skipping its title, unit and total rows."""
    sheet = _read_sheet(path, options)
    rows = sheet.rows.filter(pl.col("line") > min(options.skip_rows or 0, limits.MAX_SHEET_CELLS))
    if not rows.height:
        raise build_no_rows_error()
    sample = rows.head(MAX_SAMPLE_LINES).fill_null("").iter_rows()
    dialect = infer_dialect("", [Row(line, line, cells) for line, *cells in sample], options)
    data_rows = rows.filter(pl.col("line") > dialect.data_line_offset)
    data_rows, fraction_keys = _apply_percent_formats(
        data_rows, sheet.percent_lines, options.decimal
    )
    pass_warnings: list[ApiWarning] = []

    def iter_batches() -> Iterator[pl.DataFrame]:
        batches = data_rows.iter_slices(limits.get_rows_per_batch(data_rows.width))
        return drop_total_rows(batches, pass_warnings)

    return RawTable(
        names=dialect.names,
        iter_batches=iter_batches,
        read_as={"sheet": sheet.name, **dialect.read_as},
        open_warnings=(*sheet.warnings, *dialect.warnings),
        pass_warnings=pass_warnings,
        fraction_keys=fraction_keys,
    )


def _read_sheet(path: Path, options: ReadOptions) -> Sheet:
    """Load the selected sheet of the workbook at `path`, enforcing the size limits."""
    with open_archive(path) as archive, translate_reader_errors("xlsx"):
        if (
            size_bytes := sum(part.file_size for part in archive.filelist)
        ) > limits.MAX_WORKBOOK_BYTES:
            raise _build_too_large_error(
                f"decompresses to {size_bytes:,} bytes", limits.MAX_WORKBOOK_BYTES
            )
        workbook = fastexcel.read_excel(path.read_bytes())
        sheet, warnings = _select_sheet(workbook, options.sheet)
        if (cell_count := sheet.height * sheet.width) > limits.MAX_SHEET_CELLS:
            raise _build_too_large_error(
                f"has a sheet of {cell_count:,} cells", limits.MAX_SHEET_CELLS
            )
        sheet_xml = read_sheet_xml(archive, sheet.name)
        text = _insert_error_cells(
            _read_cells_as_text(workbook, sheet, options.decimal), sheet, sheet_xml
        )
        warnings += get_formula_warnings(sheet_xml)
        column_offset = sheet.selected_columns[0].absolute_index
        percent_lines = {
            str(column_index - column_offset): lines
            for column_index, lines in find_percent_cells(archive, sheet_xml).items()
            if 0 <= column_index - column_offset < text.width
        }
    is_non_blank = pl.any_horizontal(pl.col(pl.String).str.strip_chars() != "")
    rows = text.with_row_index("line", 1).filter(is_non_blank)
    return Sheet(sheet.name, rows, tuple(warnings), percent_lines)


def _select_sheet(
    workbook: fastexcel.ExcelReader, requested_sheet: str | None
) -> tuple[fastexcel.ExcelSheet, list[ApiWarning]]:
    """Return `requested_sheet`, or if it is None, the first visible sheet that has a table.

    The second result has a warning if other sheets also have data. Raise InvalidInputError if there
    is no such sheet.
    """
    names = workbook.sheet_names
    candidates = names if requested_sheet is None else [_resolve_sheet_name(names, requested_sheet)]
    sheets = (_load_sheet(workbook, name, "string") for name in candidates)
    non_empty_sheets = [sheet for sheet in sheets if sheet.width]
    if not non_empty_sheets:
        raise InvalidInputError(
            "empty_file", f"The workbook has no data in {format_values(candidates)}."
        )
    visible_sheets = [
        sheet for sheet in non_empty_sheets if sheet.visible == "visible"
    ] or non_empty_sheets
    # Skip cover sheets, which are usually a single column of notes.
    selected = min(visible_sheets, key=lambda sheet: min(sheet.width, sheet.height) < 2)
    other_names = [sheet.name for sheet in non_empty_sheets if sheet is not selected]
    message = (
        f"Sheet {format_value(selected.name)} was read; skipped {format_values(other_names)}. Set "
        "sheet= to read a different sheet."
    )
    return selected, [ApiWarning("sheet_guessed", message)] if other_names else []


def _resolve_sheet_name(names: list[str], requested_sheet: str) -> str:
    """Resolve `requested_sheet` as a sheet name or, if none matches, as a 1-based position.

    Raise InvalidInputError if it is neither.
    """
    if (index := NameIndex(names).find(requested_sheet)) is not None:
        return names[index]
    if name := {str(number): name for number, name in enumerate(names, 1)}.get(requested_sheet):
        return name
    raise build_invalid_option_error(
        "sheet", requested_sheet, f"one of {format_values(names)}, or a 1-based position"
    )


def _load_sheet(
    workbook: fastexcel.ExcelReader, name: str, dtype: fastexcel.DType
) -> fastexcel.ExcelSheet:
    """Load every row of the sheet `name`, with all columns coerced to `dtype`."""
    try:
        return workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes=dtype)
    except fastexcel.CalamineError as error:
        # fastexcel fails on Excel's newer error values, such as #SPILL!.
        if not (error_match := re.search(r"#[A-Z_]+!", str(error))):
            raise
        detail = (
            f"A cell in sheet {format_value(name)} contains the error {error_match[0]}. Correct "
            "it, or set sheet=."
        )
        raise InvalidInputError("error_cell", detail) from error


def _read_cells_as_text(
    workbook: fastexcel.ExcelReader, sheet: fastexcel.ExcelSheet, decimal: str | None
) -> pl.DataFrame:
    """Return the cells of `sheet` as strings, with numbers at full precision.

    fastexcel gives each column one dtype and rounds the numbers that it converts to strings, so the
    sheet is loaded once per dtype.
    """
    texts = sheet.to_polars()
    floats = _load_sheet(workbook, sheet.name, "float").to_polars()
    # Loading as floats also parses text such as 00601. Loading as booleans parses only number and
    # boolean cells, which identifies them.
    booleans = _load_sheet(workbook, sheet.name, "boolean").to_polars()
    columns = []
    for text, number, boolean in zip(texts, floats, booleans, strict=True):
        is_number = boolean.is_not_null() & ~text.is_in(["true", "false"])
        is_integer = (number % 1 == 0) & (number.abs() < 2**63)
        integer_text = number.cast(pl.Int64, strict=False).cast(pl.String)
        number_text = integer_text.zip_with(
            is_integer.fill_null(False), format_as_cells(number, decimal)
        )
        cells = number_text.zip_with(is_number.fill_null(False), text)
        # A time without a date is prefixed with Excel's epoch date.
        columns.append(cells.str.strip_prefix("1899-12-31 "))
    return pl.DataFrame(dict(zip(make_column_keys(sheet.width), columns, strict=True)))


def _insert_error_cells(
    text: pl.DataFrame, sheet: fastexcel.ExcelSheet, sheet_xml: bytes
) -> pl.DataFrame:
    """Write error values, such as #DIV/0!, into `text`.

    fastexcel returns them as null, which would be read as missing values.
    """
    column_offset = sheet.selected_columns[0].absolute_index
    return text.with_columns(
        text.to_series(column_index - column_offset).scatter(list(errors), list(errors.values()))
        for column_index, errors in find_error_cells(sheet_xml).items()
    )


def _apply_percent_formats(
    rows: pl.DataFrame, percent_lines: dict[str, list[int]], decimal: str | None
) -> tuple[pl.DataFrame, frozenset[str]]:
    """Return `rows` without the column `line`, and the keys of the columns that hold fractions.

    A cell with a percent format stores 5% as 0.05, and `percent_lines` lists those cells as in
    `Sheet`. A column holds fractions if most of its numbers have that format. If it also has text
    such as `5%`, its formatted numbers become such text instead, so that it has one scale.
    """
    fraction_keys = set()
    for key, lines in percent_lines.items():
        cells = rows[key]
        numbers = cells.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        is_formatted = rows["line"].is_in(lines) & numbers.is_not_null()
        if cells.str.contains(r"^[^\pL]*[0-9]\s?%\s*$").any():
            percentages = format_as_cells((numbers * 100).round_sig_figs(15), decimal) + "%"
            rows = rows.with_columns(percentages.zip_with(is_formatted, cells))
        elif 2 * is_formatted.sum() > numbers.count():
            fraction_keys.add(key)
    return rows.drop("line"), frozenset(fraction_keys)


def _build_too_large_error(description: str, limit: int) -> PayloadTooLargeError:
    """Build the error for an oversized workbook. `description` is a verb phrase with the size."""
    return PayloadTooLargeError(
        "workbook_too_large", f"The workbook {description}; the limit is {limit:,}. Send it as CSV."
    )
