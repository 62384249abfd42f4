"""Tests that public data files are read correctly without options."""

import os
from collections import Counter
from pathlib import Path

import pytest
from polars.testing import assert_frame_equal

REFERENCE_DIRECTORY = os.environ.get("LOGITD_REFERENCE_DATA")
pytestmark = pytest.mark.skipif(not REFERENCE_DIRECTORY, reason="LOGITD_REFERENCE_DATA is not set")

# The row count, the first column's name, the column count by type, and the missing cell count.
EXPECTED_PROFILES = {
    "Default.csv": (10_000, "default", {"category": 2, "number": 2}, 0),
    "Default.xlsx": (10_000, "x1", {"identifier": 1, "category": 2, "number": 2}, 0),
    "PetersenCL.csv": (5000, "rownames", {"identifier": 1, "number": 4}, 0),
    "SMSSpamCollection": (5574, "x1", {"category": 1, "text": 1}, 0),
    "Telco-Customer-Churn.csv": (
        7043,
        "customerID",
        {"identifier": 1, "category": 16, "number": 4},
        11,
    ),
    "Wells.csv": (3020, "rownames", {"identifier": 1, "category": 2, "number": 3}, 0),
    "adult.data": (32_561, "x1", {"number": 6, "category": 9}, 4262),
    "bank.csv": (4521, "age", {"number": 7, "category": 10}, 0),
    "breast-cancer-wisconsin.data": (699, "x1", {"number": 11}, 16),
    "credit_data.csv": (4454, "rownames", {"identifier": 1, "category": 5, "number": 9}, 455),
    "ex2data1.txt": (100, "x1", {"number": 3}, 0),
    "ex2data2.txt": (118, "x1", {"number": 3}, 0),
    "heart_scale": (270, "label", {"number": 14}, 0),
    "menarche.csv": (25, "rownames", {"identifier": 1, "number": 3}, 0),
    "mlc_churn.csv": (5000, "rownames", {"identifier": 1, "category": 5, "number": 15}, 0),
    "optdigits.tes": (1797, "x1", {"number": 65}, 0),
    "optdigits.tra": (3823, "x1", {"number": 65}, 0),
    "penguins.csv": (344, "species", {"category": 3, "number": 5}, 19),
    "phoneme.csv": (5404, "x1", {"number": 6}, 0),
    "sex2.csv": (239, "case", {"number": 7}, 0),
    "spam7.csv": (4601, "rownames", {"identifier": 1, "category": 1, "number": 6}, 0),
    "ucla_binary.csv": (400, "admit", {"number": 4}, 0),
    "winequality-red.csv": (1599, "fixed acidity", {"number": 12}, 0),
}


@pytest.mark.parametrize("name", EXPECTED_PROFILES)
def test_reference_file_is_read_without_options(read_table, name):
    stored = read_table(Path(REFERENCE_DIRECTORY, name).read_bytes())
    columns = stored.profile.columns
    types = Counter(stored.types.values())
    missing_count = sum(column.missing_count for column in columns)
    assert (stored.profile.row_count, columns[0].name, types, missing_count) == EXPECTED_PROFILES[
        name
    ]
    assert stored.warnings == []


def test_every_reference_file_has_expected_profile():
    assert {path.name for path in Path(REFERENCE_DIRECTORY).iterdir()} - {"README.md"} == set(
        EXPECTED_PROFILES
    )


def test_workbook_with_wrong_declared_dimensions_matches_csv(read_table):
    sheet, text = (
        read_table(Path(REFERENCE_DIRECTORY, f"Default.{extension}").read_bytes())
        for extension in ("xlsx", "csv")
    )
    # The workbook also has R's row names, and its numbers differ in the sixteenth digit.
    assert_frame_equal(sheet.frame.drop("x1"), text.frame, rel_tol=1e-14, abs_tol=0)
