"""The array representation of input rows, which training and scoring both consume."""

import base64
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from service.errors import InvalidInputError, ServiceError, format_value
from service.glm.arrays import FloatArray, IntArray
from service.glm.parallel import map_blocks
from service.preprocessing.dates import compute_calendar_codes
from service.preprocessing.feature import Feature
from service.preprocessing.layout import FeatureLayout

if TYPE_CHECKING:
    from service.preprocessing.text import TokenCounts

_DATA_URL_PREFIX = re.compile(r"^data:[^,]*,")

# The 1-based position of each row of a batch in its request or file, for messages.
type RowNumbers = Sequence[int] | IntArray


class FeatureArrays(NamedTuple):
    """A batch of parsed rows, before imputation, polynomial expansion and scaling."""

    # (`FeatureLayout.numbers`, rows), with NaN for a missing value. Sparse for large LIBSVM tables.
    numbers: FloatArray | Any
    codes: IntArray  # (`FeatureLayout.categories`, rows), from `Feature.encode_value`
    token_counts: tuple[TokenCounts, ...] = ()  # one for each of `FeatureLayout.texts`

    @property
    def row_count(self) -> int:
        return int(self.codes.shape[1])

    @property
    def is_sparse(self) -> bool:
        return not isinstance(self.numbers, np.ndarray)

    def take(self, rows: slice | IntArray) -> FeatureArrays:
        """Return the rows that the slice or index array `rows` selects."""
        token_counts = tuple(counts.take(rows) for counts in self.token_counts)
        if isinstance(rows, slice) or self.is_sparse:
            return FeatureArrays(self.numbers[:, rows], self.codes[:, rows], token_counts)
        # Fancy indexing would return Fortran order, and each feature's values must be contiguous.
        return FeatureArrays(
            self.numbers.take(rows, axis=1), self.codes.take(rows, axis=1), token_counts
        )


class ColumnSource(Protocol):
    """Column access by feature name to a batch of JSON records or DataFrame rows."""

    def get_epoch_days(self, name: str) -> FloatArray:
        """Return a date column as days since 1970, with NaN for a missing value."""

    def get_raw_values(self, name: str) -> Sequence[object]:
        """Return a column's values without conversion."""

    def get_texts(self, name: str) -> Any:
        """Return a text column as a list or a polars Series, with None for a missing value."""


def append_derived_features(
    layout: FeatureLayout,
    basic_inputs: FeatureArrays,
    columns: ColumnSource,
    row_numbers: Sequence[int],
) -> FeatureArrays:
    """Return `basic_inputs` extended with the date, image and text features in `columns`.

    `basic_inputs` has only the number and category features. `row_numbers` are for error messages.
    """
    days = [columns.get_epoch_days(feature.name) for feature in layout.get_features("date")]
    pixels = [
        decode_images(feature, columns.get_raw_values(feature.name), row_numbers)
        for feature in layout.get_features("image")
    ]
    inputs = basic_inputs
    if days or pixels:
        numbers = np.vstack([basic_inputs.numbers, *days, *pixels])
        inputs = FeatureArrays(
            numbers, np.vstack([basic_inputs.codes, *map(compute_calendar_codes, days)])
        )
    if not layout.texts:
        return inputs
    # Imported lazily: only a model with text features needs polars and SciPy to predict.
    from service.preprocessing.text import TokenCounts

    return inputs._replace(
        token_counts=tuple(
            TokenCounts.from_texts(columns.get_texts(feature.name)) for feature in layout.texts
        )
    )


def decode_images(
    feature: Feature, images: Sequence[object], row_numbers: Sequence[int]
) -> FloatArray:
    """Decode `images`, as bytes or base64, to a (pixels, rows) matrix at the size of `feature`."""
    from service.tables.images import decode_image

    matrix = np.empty((len(images), feature.image_size**2 * (3 if feature.is_color else 1)))

    def decode_row(index: int) -> None:
        try:
            matrix[index] = decode_image(
                _get_image_bytes(images[index]), feature.image_size, feature.is_color
            ).ravel()
        except ServiceError as error:
            error.detail = (
                f"Row {row_numbers[index]} of {format_value(feature.name)}: {error.detail}"
            )
            raise

    map_blocks(decode_row, range(len(images)))
    return np.ascontiguousarray(matrix.T)


def _get_image_bytes(image: object) -> bytes:
    """Return the file content of `image`, which is bytes, base64 or a data URL.

    Raise InvalidInputError for any other value.
    """
    if isinstance(image, bytes):
        return image
    if isinstance(image, str):
        try:
            # Base64 often has line breaks, and query string decoding turns its `+` into a space.
            return base64.urlsafe_b64decode(
                _DATA_URL_PREFIX.sub("", image).strip().replace(" ", "+") + "=="
            )
        except ValueError:
            pass
    raise InvalidInputError(
        "invalid_value", f"{format_value(image, 40)} is not a base64-encoded PNG or JPEG file."
    )
