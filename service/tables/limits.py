"""Size limits for input files, and the batch sizes in which tables are processed."""

from service.errors import PayloadTooLargeError
from service.memory import MIB

MAX_DECOMPRESSED_BYTES = 16 * 1024 * MIB
# The ratio is enforced for a gzip or ZIP file only above the threshold of decompressed bytes.
MAX_COMPRESSION_RATIO = 500
RATIO_CHECK_THRESHOLD_BYTES = 64 * MIB
# A JSON document's text is held in memory; the other text formats are read in batches.
MAX_JSON_BYTES = 256 * MIB
# The three levels are the document, its list of rows, and a row. Cells cannot be nested.
MAX_JSON_DEPTH = 3
# The memory for a JSON document's parsed objects, excluding rows outside the current batch.
MAX_PARSED_JSON_BYTES = 384 * MIB
MAX_LINE_CHARACTERS = 16 * MIB
MAX_COLUMNS = 100_000
MAX_CELLS = 4_000_000_000
# A sheet is loaded into memory whole.
MAX_WORKBOOK_BYTES = 1024 * MIB
MAX_SHEET_CELLS = 25_000_000
MAX_ZIP_ENTRIES = 500_000
MAX_ZIP_DIRECTORY_BYTES = 96 * MIB
MAX_IMAGE_BYTES = 64 * MIB
MAX_IMAGE_PIXELS = 64_000_000

# These bound how much of a table is in memory at a time.
BATCH_CHARACTERS = 8 * MIB
BATCH_CELLS = 4_000_000
BATCH_BYTES = 16 * MIB
MAX_ROW_GROUP_BYTES = 96 * MIB
# The Parquet footer has an entry per row group and column, which makes small row groups expensive
# for every reader of a wide table.
MIN_ROW_GROUP_SIZE = 1000


def check_shape(row_count: int, column_count: int) -> None:
    """Raise PayloadTooLargeError if a table of this shape has too many columns or cells."""
    if column_count > MAX_COLUMNS:
        raise PayloadTooLargeError(
            "too_many_columns",
            f"The table has {column_count:,} columns; the limit is {MAX_COLUMNS:,}.",
        )
    if row_count * column_count > MAX_CELLS:
        raise PayloadTooLargeError(
            "too_many_cells",
            f"The table has {row_count:,} rows of {column_count:,} columns; "
            f"the limit is {MAX_CELLS:,} cells.",
        )


def check_decompressed_size(decompressed_bytes: int, compressed_bytes: int) -> None:
    """Raise PayloadTooLargeError if the decompressed size or the compression ratio is too high."""
    max_bytes = min(
        max(RATIO_CHECK_THRESHOLD_BYTES, compressed_bytes * MAX_COMPRESSION_RATIO),
        MAX_DECOMPRESSED_BYTES,
    )
    if decompressed_bytes > max_bytes:
        raise PayloadTooLargeError(
            "unpacked_too_large",
            f"The file decompresses to more than {max_bytes:,} bytes, the limit for its size.",
        )


def check_decoded_text_size(text_bytes: int, file_bytes: int) -> None:
    """Raise PayloadTooLargeError if a Parquet or Arrow file decodes to too much text.

    Dictionary-encoded columns can expand without bound.
    """
    if text_bytes > (max_bytes := max(MAX_DECOMPRESSED_BYTES, file_bytes * MAX_COMPRESSION_RATIO)):
        raise PayloadTooLargeError(
            "unpacked_too_large",
            f"The file's text expands to more than {max_bytes:,} bytes, the limit for its size.",
        )


def check_image_size(image_bytes: int) -> None:
    """Raise PayloadTooLargeError if an image file is larger than MAX_IMAGE_BYTES."""
    if image_bytes > MAX_IMAGE_BYTES:
        raise PayloadTooLargeError(
            "image_too_large",
            f"The image has {image_bytes:,} bytes; the limit is {MAX_IMAGE_BYTES:,}.",
        )


def get_characters_per_batch(column_count: int) -> int:
    """Return the batch size for delimited text.

    Small batches fit in the CPU cache, but each has an overhead per column, so wide tables get
    larger batches.
    """
    return BATCH_CHARACTERS * min(4, 1 + column_count // 200)


def get_rows_per_batch(column_count: int) -> int:
    """Return the number of rows that make about BATCH_CELLS cells, and at least 1."""
    return max(1, BATCH_CELLS // max(1, column_count))


def get_rows_per_slice(column_count: int) -> int:
    """Return the number of rows to read at a time from a Parquet or Arrow file.

    A slice's overhead per column equals the cost of 1,000 cells, so very wide tables get larger
    slices.
    """
    return get_rows_per_batch(column_count) * min(2, 1 + column_count // 5000)
