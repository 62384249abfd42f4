"""Normalization and lookup of column and level names, and validation of resource names."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

from service.errors import InvalidInputError, format_value

type Scalar = bool | int | float | str

NULL_TOKENS = frozenset({"", "na", "n/a", "nan", "null", "?", "#n/a"})
# A polars regex for one character of a script that is written without spaces between words.
UNSPACED_SCRIPT_PATTERN = (
    r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}ー]"
)

MAX_NAME_LENGTH = 128
# `:` and `@` are separators in model references. The others are not safe in a URL path.
_FORBIDDEN_CHARACTER_PATTERN = re.compile(r"[/\\:@?#%\x00-\x1f\x7f-\x9f]")


def normalize_name(text: str) -> str:
    """Return `text` trimmed, case-folded and NFC-normalized, for use as a comparison key."""
    return unicodedata.normalize("NFC", text.strip().casefold())


def format_scalar(value: Scalar) -> str:
    """Format `value` as a level name or JSON key: 2 and 2.0 give `2`, and True gives `true`."""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    return str(value)


class NameIndex:
    """A lookup from name to index that tolerates differences in case, padding and Unicode form."""

    def __init__(self, names: Iterable[str]) -> None:
        self.exact_indices = {name: index for index, name in enumerate(names)}
        normalized_names = {name: normalize_name(name) for name in self.exact_indices}
        key_counts = Counter(normalized_names.values())
        self._normalized_indices = {
            key: self.exact_indices[name]
            for name, key in normalized_names.items()
            if key_counts[key] == 1
        }

    def find(self, name: str) -> int | None:
        """Return the index of the exact match, else of the only normalized match, else None."""
        index = self.exact_indices.get(name)
        return self._normalized_indices.get(normalize_name(name)) if index is None else index


def is_valid_name(text: str) -> bool:
    """Return whether `text` can be the name of a dataset, a model or an alias."""
    return text == sanitize_name(text) != ""


def check_name(field: str, text: str) -> str:
    """Return `text` if it is a valid name; otherwise raise InvalidInputError naming `field`."""
    if not is_valid_name(text):
        raise InvalidInputError(
            "invalid_name",
            f"{field} cannot be {format_value(text)}. A name must have 1 to {MAX_NAME_LENGTH} "
            "characters, must not contain / \\ : @ ? # or %, and must not start or end with a "
            "dot or a space.",
        )
    return text


def sanitize_name(text: str) -> str:
    """Convert `text` to a valid name by replacing and trimming characters. May return ""."""
    return _FORBIDDEN_CHARACTER_PATTERN.sub("-", text)[:MAX_NAME_LENGTH].strip(". ")
