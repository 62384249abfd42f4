"""The results table of `make bench`, which is printed only after every benchmark has run."""

from benchmarks.harness import Result


def test_comparison_row_has_both_measurements_and_the_ratio():
    result = Result.from_comparison("fit", "1 s", "3 s, glum", ratio=3, min_ratio=2)
    assert result.format_row() == "| fit | 1 s | 3 s, glum | 3.0× | 2× |"


def test_row_reports_a_missed_upper_bound():
    result = Result.from_upper_bound("memory", 1600, max_value=1500, unit="MB")
    assert result.format_row() == "| memory | 1,600 MB |  |  | 1,500 MB MISSED |"
