"""The profile of a stored table: the metadata that is available without opening its file."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, Self

from service.errors import ApiWarning, format_value, pluralize

ColumnType = Literal["number", "category", "text", "date", "identifier", "image"]
# The scale of a percentage: 12.5% is 12.5 in `percent`, and 0.125 as a `fraction`.
Unit = Literal["percent", "fraction"]


@dataclass(frozen=True)
class ColumnProfile:
    """The inferred type and summary statistics of one column."""

    name: str
    type: ColumnType
    missing_count: int
    # True if the column has one value and no missing values, or only missing values.
    is_constant: bool = False
    mean: float | None = None
    min: float | None = None
    max: float | None = None
    # Set only for a category column.
    level_count: int | None = None
    # Why the column cannot be used as its type, with the row and the value.
    problem: str | None = None
    # Set only for an image column: whether any image has colored pixels.
    has_color: bool | None = None
    # Set only for a number column that is known to contain percentages.
    unit: Unit | None = None
    # Outliers that account for nearly all of a number column's variance, with their row counts.
    extreme_values: dict[str, int] | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the stored document, which is also the API representation."""
        return {
            "name": self.name,
            "type": self.type,
            "missing": self.missing_count,
            "constant": self.is_constant,
            "mean": self.mean,
            "min": self.min,
            "max": self.max,
            "levels": self.level_count,
            "problem": self.problem,
            "colour": self.has_color,
            "unit": self.unit,
            "extreme_values": self.extreme_values,
        }

    @classmethod
    def from_dict(cls, document: dict[str, Any]) -> Self:
        """Load a stored document. Documents of earlier releases lack some optional keys."""
        return cls(
            name=document["name"],
            type=document["type"],
            missing_count=document["missing"],
            is_constant=document.get("constant", False),
            mean=document.get("mean"),
            min=document.get("min"),
            max=document.get("max"),
            level_count=document.get("levels"),
            problem=document.get("problem"),
            has_color=document.get("colour"),
            unit=document.get("unit"),
            extreme_values=document.get("extreme_values"),
        )


@dataclass(frozen=True)
class TableProfile:
    """The size and columns of a table, how its file was read, and the warnings from reading it."""

    row_count: int
    columns: tuple[ColumnProfile, ...]
    # The detected settings, keyed by the names of the options that override them.
    read_as: dict[str, str | int | bool]
    warnings: tuple[ApiWarning, ...]
    # The total size of the text cells, which exceeds the file's size if they repeat.
    text_bytes: int = 0

    def to_dict(self) -> dict[str, Any]:
        """Return the stored document, which is also the API representation."""
        return {
            "rows": self.row_count,
            "columns": [column.to_dict() for column in self.columns],
            "read_as": self.read_as,
            "warnings": [
                {"code": warning.code, "message": warning.message} for warning in self.warnings
            ],
            "text_bytes": self.text_bytes,
        }


def get_extreme_value_warnings(columns: Iterable[ColumnProfile]) -> Iterator[ApiWarning]:
    """Yield an `extreme_values` warning for each of `columns` that has extreme values."""
    for column in columns:
        if values := column.extreme_values:
            formatted_values = ", ".join(
                f"{value} in {pluralize(row_count, 'row')}" for value, row_count in values.items()
            )
            yield ApiWarning(
                "extreme_values",
                f"Nearly all of the variance of {format_value(column.name)} comes from "
                f"{formatted_values}, which hides the effect of its other values. If that is a "
                "sentinel for a missing value, upload the file with "
                f"missing_values={','.join(values)}; otherwise correct or transform the column.",
            )
