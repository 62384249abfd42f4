"""Promotion checks, which test whether a version can safely replace the live version."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from service.registry.checks import compatibility
from service.registry.checks.input_shift import find_input_shifts
from service.registry.checks.quality import find_quality_regressions, find_row_count_drop
from service.registry.records import VersionRecord

MAX_LISTED_FAILURES = 5

# A rule takes the new and the live version, and yields one message clause per failure.
type Rule = Callable[[VersionRecord, VersionRecord], Iterable[str]]

# Check code -> (rule, message if the check passes).
COMPATIBILITY_RULES: dict[str, tuple[Rule, str]] = {
    "features": (
        compatibility.find_feature_changes,
        "No feature was added, reordered or implicitly removed.",
    ),
    "feature_types": (compatibility.find_type_changes, "No feature type changed implicitly."),
    "classes": (compatibility.find_class_changes, "The target and the classes are the same."),
    "options": (compatibility.find_omitted_options, "No option changed because it was omitted."),
    "converged": (compatibility.find_convergence_regression, "Convergence has not regressed."),
}
DATA_RULES: dict[str, tuple[Rule, str]] = {
    "row_count": (find_row_count_drop, "The row count has not dropped sharply."),
    "input_shift": (find_input_shifts, "No feature has a large distribution shift."),
    "quality": (find_quality_regressions, "There is no sign of corrupt labels or new leakage."),
}
CHECK_CODES = (*COMPATIBILITY_RULES, *DATA_RULES)


@dataclass(frozen=True)
class CheckResult:
    """The outcome of one promotion check."""

    code: str
    passed: bool
    message: str

    def to_dict(self) -> dict[str, Any]:
        """Serialize to an entry of the stored `checks` list."""
        return {"code": self.code, "passed": self.passed, "message": self.message}


def run_promotion_checks(new: VersionRecord, live: VersionRecord) -> list[CheckResult]:
    """Check `new` as a replacement for `live`, and return one result per code in CHECK_CODES."""
    return [*_apply_rules(COMPATIBILITY_RULES, new, live), *run_data_checks(new, live)]


def run_data_checks(new: VersionRecord, live: VersionRecord) -> list[CheckResult]:
    """Apply DATA_RULES. They all pass if `new` has no training data, or the same as `live`."""
    if new.profile is None:
        reason = "Not applicable: the version has no training data."
    elif _has_same_training_data(new, live):
        reason = "Not applicable: the training data is the same."
    else:
        return _apply_rules(DATA_RULES, new, live)
    return [CheckResult(code, True, reason) for code in DATA_RULES]


def _has_same_training_data(new: VersionRecord, live: VersionRecord) -> bool:
    """Return whether both versions were trained on one dataset, or on two with equal values."""
    evaluation = new.profile and new.profile.live_evaluation
    if evaluation and evaluation.version == live.version and evaluation.is_same_data:
        return True
    return new.options.get("dataset") == live.options.get("dataset")


def _apply_rules(
    rules: Mapping[str, tuple[Rule, str]], new: VersionRecord, live: VersionRecord
) -> list[CheckResult]:
    """Return one result per rule, with the rule's failures joined into one sentence.

    `rules` maps a check code to (rule, message if the check passes).
    """
    checks = []
    for code, (rule, pass_message) in rules.items():
        failures = list(rule(new, live))
        message = "; ".join(failures[:MAX_LISTED_FAILURES])
        if len(failures) > MAX_LISTED_FAILURES:
            message += f"; and {len(failures) - MAX_LISTED_FAILURES:,} more"
        message = f"{message[:1].upper()}{message[1:]}." if failures else pass_message
        checks.append(CheckResult(code, not failures, message))
    return checks
