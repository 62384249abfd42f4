"""Tables whose values can be searched for in everything that the service stores."""

import re

import numpy as np

EXTREME_VALUE = 987654321


def make_marked_table(marker, row_count=200, seed=0):
    """Return a table in which every class, level and word starts with `marker`."""
    random = np.random.default_rng(seed)
    labels = np.arange(row_count) % 2
    amounts = (random.normal(50, 5, row_count) + 4 * labels).round(9)
    words = random.choice([f"{marker}word{letter}" for letter in "abcdef"], (row_count, 5))
    return {
        "amount": amounts,
        "code": np.where(
            np.arange(row_count) < 4, EXTREME_VALUE, random.integers(0, 99, row_count)
        ),
        "person": [f"{marker}name{index}" for index in random.integers(0, 8, row_count)],
        "note": [" ".join(row) for row in words],
        "y": np.array([f"{marker}no", f"{marker}yes"])[labels],
    }


def list_inner_amounts(table):
    """Return the amounts as text, without the two that a version keeps as the feature's range."""
    amounts = map(str, sorted(table["amount"].tolist())[1:-1])
    return [amount for amount in amounts if len(amount) > 10]


def find_values(content, values):
    """Return those of `values` that occur in the bytes `content`."""
    pattern = "|".join(map(re.escape, values)).encode()
    return {match.decode() for match in re.findall(pattern, content)}
