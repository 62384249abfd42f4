"""The model summary: a coefficient table as JSON, or as text in the format of R's `summary.glm`.

It is built from a version's `statistics` artifact. There, each of `TERM_STATISTIC_KEYS` is None or
a list with the shape of `Contrasts.estimates`. Intervals and p-values are stored only for profile
likelihood; Wald intervals and p-values are computed from `std_errors`.
"""

import math
from collections.abc import Iterator
from statistics import NormalDist
from typing import Any

from service.errors import escape_unprintable
from service.model.contrasts import Contrasts
from service.model.model import Model, rank_terms
from service.names import format_scalar

STATISTICS_FORMAT = 2
TERM_STATISTIC_KEYS = ("std_errors", "ci_lows", "ci_highs", "p_values")
LIKELIHOOD_STATISTIC_KEYS = ("aic", "bic", "likelihood_ratio")

EMPTY_STATISTICS = {
    "format": STATISTICS_FORMAT,
    **dict.fromkeys(("rows", "deviance", "null_deviance", "residual_df", "null_df")),
    **dict.fromkeys(
        (*LIKELIHOOD_STATISTIC_KEYS, *TERM_STATISTIC_KEYS, "std_error_method", "interval_method")
    ),
    "reason": "θ was provided, not fitted, so no standard errors are available.",
}


CONFIDENCE_LEVEL = 0.95
NORMAL_QUANTILE = NormalDist().inv_cdf((1 + CONFIDENCE_LEVEL) / 2)
# The exponential of a larger number overflows.
MAX_LOG_ODDS = 709
_SIGNIFICANCE_CODES = ((0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, "."))
# The columns of the printed table: a term's key, with its heading and format.
_ESTIMATE_COLUMNS = {"estimate": ("Estimate", ".7g"), "std_error": ("Std. Error", ".7g")}
_WALD_COLUMNS = _ESTIMATE_COLUMNS | {"z": ("z value", ".3f"), "p_value": ("Pr(>|z|)", ".3g")}
_PROFILE_COLUMNS = _ESTIMATE_COLUMNS | {
    "ci_low": ("Lower 95%", ".7g"),
    "ci_high": ("Upper 95%", ".7g"),
    "p_value": ("Pr(>Chisq)", ".3g"),
}
_METHOD_NOTES = {
    "sandwich": "Standard errors are sandwich errors, for sampling weights.",
    "profile": "Intervals and p-values use the profile penalized likelihood.",
    "approximate_profile": (
        "Intervals and p-values use the profile penalized likelihood with fixed leverages, an "
        "approximation for large fits."
    ),
}


def build_summary(model: Model, statistics: dict[str, Any]) -> dict[str, Any]:
    """Return the JSON summary of `model`: one row per class and term, and the fit statistics.

    `statistics` is the version's artifact in `STATISTICS_FORMAT`.
    """
    contrasts = Contrasts.from_model(model)
    terms = [
        describe_term(model, contrasts, statistics, class_index, term_index)
        for class_index in range(len(contrasts.classes))
        for term_index in range(len(contrasts.term_indices))
    ]
    return {
        "terms": terms,
        "base_class": contrasts.base_class,
        "left_out": model.redundant_term_names,
        **{
            key: value
            for key, value in statistics.items()
            if key not in ("format", *TERM_STATISTIC_KEYS)
        },
    }


def select_largest_terms(
    model: Model, contrasts: Contrasts, statistics: dict[str, Any], class_index: int, limit: int
) -> list[dict[str, Any]]:
    """Return the summary rows of one class's `limit` largest standardized coefficients.

    The order is by descending absolute value, and the intercept is excluded.
    """
    order = 1 + rank_terms(contrasts.theta[[class_index], 1:], limit)
    return [describe_term(model, contrasts, statistics, class_index, index) for index in order]


def describe_term(
    model: Model,
    contrasts: Contrasts,
    statistics: dict[str, Any],
    class_index: int,
    term_index: int,
) -> dict[str, Any]:
    """Return the summary row of `contrasts.estimates[class_index, term_index]`.

    It has the estimate, standard error, p-value, confidence interval and odds ratio. `statistics`
    must be in `STATISTICS_FORMAT`.
    """
    estimate = float(contrasts.estimates[class_index, term_index])
    std_error, ci_low, ci_high, p_value = (
        statistics[key] and statistics[key][class_index][term_index] for key in TERM_STATISTIC_KEYS
    )
    if std_error and statistics["interval_method"] == "wald":
        ci_low = estimate - NORMAL_QUANTILE * std_error
        ci_high = estimate + NORMAL_QUANTILE * std_error
        p_value = math.erfc(abs(estimate / std_error) / math.sqrt(2))
    return {
        "term": contrasts.term_names[term_index],
        **({} if model.link == "binary" else {"class": contrasts.classes[class_index]}),
        "reference": contrasts.reference_levels[term_index],
        "estimate": estimate,
        "std_error": std_error,
        "z": estimate / std_error if std_error else None,
        "p_value": p_value,
        "ci_low": ci_low,
        "ci_high": ci_high,
        "odds_ratio": compute_odds_ratio(estimate),
        "odds_ratio_low": compute_odds_ratio(ci_low),
        "odds_ratio_high": compute_odds_ratio(ci_high),
    }


def compute_odds_ratio(log_odds: float | None) -> float | None:
    """Return exp(`log_odds`), or None if `log_odds` is None or the result would overflow."""
    return None if log_odds is None or log_odds >= MAX_LOG_ODDS else math.exp(log_odds)


def format_summary_table(summary: dict[str, Any]) -> str:
    """Format the result of `build_summary` as plain text, with one table per class."""
    base_class = summary["base_class"]
    base_class_suffix = (
        "" if base_class is None else f" against {escape_unprintable(format_scalar(base_class))}"
    )
    terms_by_heading: dict[str, list[dict[str, Any]]] = {}
    for term in summary["terms"]:
        heading = (
            f" for {escape_unprintable(format_scalar(term['class']))}{base_class_suffix}"
            if "class" in term
            else ""
        )
        terms_by_heading.setdefault(f"Coefficients{heading}:", []).append(term)
    columns = _WALD_COLUMNS if summary["interval_method"] in (None, "wald") else _PROFILE_COLUMNS
    lines = [
        line
        for heading, terms in terms_by_heading.items()
        for line in (heading, *_format_rows(terms, columns), "")
    ]
    if summary["left_out"]:
        lines += [
            f"Excluded as redundant: {escape_unprintable(', '.join(summary['left_out']))}",
            "",
        ]
    if summary["interval_method"]:
        lines.append("Signif. codes:  0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1 ' ' 1")
    return (
        "\n".join(
            [*lines, *get_summary_notes(summary), "", *_format_fit_statistics(summary)]
        ).strip()
        + "\n"
    )


def get_summary_notes(statistics: dict[str, Any]) -> list[str]:
    """Return notes on the standard error and interval methods, and on why statistics are null."""
    methods = statistics["std_error_method"], statistics["interval_method"]
    return list(filter(None, [*map(_METHOD_NOTES.get, methods), statistics["reason"]]))


def _format_rows(terms: list[dict[str, Any]], columns: dict[str, tuple[str, str]]) -> Iterator[str]:
    """Yield the aligned header and rows of one coefficient table.

    `columns` maps a key of each of `terms` to its heading and format specification.
    """
    rows = [["", *(heading for heading, _ in columns.values()), ""]]
    for term in terms:
        values = [
            "NA" if term[key] is None else format(term[key], spec)
            for key, (_, spec) in columns.items()
        ]
        p_value = 1 if term["p_value"] is None else term["p_value"]
        stars = next(
            (stars for max_p_value, stars in _SIGNIFICANCE_CODES if p_value < max_p_value), ""
        )
        reference = (
            "" if term["reference"] is None else f"vs {escape_unprintable(term['reference'])}"
        )
        rows.append([escape_unprintable(term["term"]), *values, f"{stars:3} {reference}"])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, *values, suffix in rows:
        aligned = [value.rjust(width) for value, width in zip(values, widths[1:], strict=False)]
        yield f"{'  '.join([name.ljust(widths[0]), *aligned])} {suffix}".rstrip()


def _format_fit_statistics(summary: dict[str, Any]) -> Iterator[str]:
    """Yield the lines for the deviances, AIC, BIC and likelihood ratio test that are available."""
    for title, deviance, degrees_of_freedom in (
        ("    Null deviance", summary["null_deviance"], summary["null_df"]),
        ("Residual deviance", summary["deviance"], summary["residual_df"]),
    ):
        if deviance is not None:
            suffix = (
                ""
                if degrees_of_freedom is None
                else f"  on {degrees_of_freedom:.12g} degrees of freedom"
            )
            yield f"{title}: {deviance:.2f}{suffix}"
    if summary["aic"] is not None:
        yield f"AIC: {summary['aic']:.2f}  BIC: {summary['bic']:.2f}"
    if test := summary["likelihood_ratio"]:
        yield (
            f"Likelihood ratio test: {test['statistic']:.2f} on {test['df']} degrees of freedom, "
            f"p = {test['p_value']:.3g}"
        )
