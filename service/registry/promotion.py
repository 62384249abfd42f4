"""Creation of model versions, and the decision to promote them to live."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from service.errors import ApiWarning, truncate_warnings
from service.model.model import Model
from service.registry import aliases
from service.registry.checks import CheckResult, run_promotion_checks
from service.registry.records import (
    DATA_PROFILE_ARTIFACT,
    DataProfile,
    VersionRecord,
    load_live_record,
)
from service.registry.references import LIVE_ALIAS, format_set_alias_request
from service.storage import instance_queries, model_queries
from service.storage.database import Transaction
from service.storage.model_queries import VersionSources, insert_version_sources

PromotionPolicy = Literal["auto", "always", "never"]
JobPromotionPolicy = Literal[PromotionPolicy, "if_better"]


@dataclass(frozen=True)
class ComparisonResult:
    """The outcome of `promote: if_better`, against the version that was live at the job's start."""

    live_version: int | None
    rejection_reason: str | None = None  # None if the new version is better


@dataclass(frozen=True)
class TrainingResult:
    """The contents of a version before it is stored.

    The defaults describe a provided θ: coefficients that a client sent instead of training them.
    """

    model: Model
    options: Mapping[str, Any]
    row_count: int | None = None
    converged: bool | None = None
    iteration_count: int | None = None
    cost: float | None = None
    metrics: Mapping[str, Any] = field(
        default_factory=lambda: {"training": None, "validation": None}
    )
    search: Mapping[str, Any] | None = None
    warnings: Sequence[ApiWarning] = ()
    artifacts: Mapping[str, Any] = field(default_factory=dict)
    comparison: ComparisonResult | None = None
    requested_options: Mapping[str, Any] = field(default_factory=dict)
    profile: DataProfile | None = None

    def to_record(self) -> VersionRecord:
        """Convert to the input of the promotion checks."""
        return VersionRecord(
            display_name="the new version",
            version=None,
            model=self.model,
            options=self.options,
            requested_options=self.requested_options,
            row_count=self.row_count,
            converged=self.converged,
            metrics=self.metrics,
            warning_codes={warning.code for warning in self.warnings},
            profile=self.profile,
        )


@dataclass(frozen=True)
class CreatedVersion:
    """The outcome of `create_model_version`."""

    version: int
    is_live: bool
    warnings: tuple[ApiWarning, ...]
    checks: list[CheckResult]


def create_model_version(
    transaction: Transaction,
    model_name: str,
    result: TrainingResult,
    promote: JobPromotionPolicy,
    job_id: str | None = None,
) -> CreatedVersion:
    """Store `result` as the next version of `model_name`, and promote it if `promote` allows.

    The promotion checks run in `transaction`, against the current live version. A version that is
    not promoted gets a `not_live` warning with the reason.
    """
    instance_queries.increment_revision(transaction)
    metadata = {
        "target": result.model.target,
        "classes": result.model.classes,
        "positive": result.model.positive_class,
        "rows": result.row_count,
        "converged": result.converged,
        "iterations": result.iteration_count,
        "cost": result.cost,
        "job": job_id,
    }
    version = model_queries.allocate_version_number(transaction, model_name)
    live = load_live_record(transaction, model_name)
    checks = run_promotion_checks(result.to_record(), live) if live else []
    all_warnings = list(result.warnings)
    if blocker := _get_promotion_blocker(result, promote, live, checks):
        promote_request = format_set_alias_request(model_name, LIVE_ALIAS, version)
        message = f"Version {version} is not live. {blocker} To promote it: {promote_request}"
        all_warnings.insert(0, ApiWarning("not_live", message))
    warnings = truncate_warnings(all_warnings)
    report = {
        "options": result.options,
        "requested_options": result.requested_options,
        "metrics": result.metrics,
        "search": result.search,
        "warnings": warnings,
        "checks": [check.to_dict() for check in checks],
    }
    artifacts = {"report": report, **result.artifacts}
    if result.profile:
        artifacts[DATA_PROFILE_ARTIFACT] = result.profile.to_document()
    model_queries.insert_version(
        transaction, model_name, version, metadata, result.model.to_dict(), artifacts
    )
    # Messages that describe the live version are redacted if that version is deleted.
    mentions_live = not all(check.passed for check in checks) or (blocker and result.comparison)
    sources = VersionSources(
        model_name,
        version,
        dataset=result.options.get("dataset"),
        validation_dataset=(result.options.get("validation") or {}).get("dataset"),
        quoted_version=live.version if live and mentions_live else None,
    )
    insert_version_sources(transaction, sources)
    if not blocker:
        aliases.write_alias(transaction, model_name, LIVE_ALIAS, version, "published")
    return CreatedVersion(version, is_live=not blocker, warnings=warnings, checks=checks)


def _get_promotion_blocker(
    result: TrainingResult,
    promote: JobPromotionPolicy,
    live: VersionRecord | None,
    checks: Sequence[CheckResult],
) -> str | None:
    """Return the reason why `result` must not be promoted, or None if it can be."""
    if promote == "never":
        return "The request has promote='never'."
    if promote == "always":
        return None
    if failures := [check.message for check in checks if not check.passed]:
        return " ".join(failures)
    if _has_live_version_changed(result, live):
        return "The live alias changed during the job, so it was compared with a different version."
    return result.comparison.rejection_reason if result.comparison else None


def _has_live_version_changed(result: TrainingResult, live: VersionRecord | None) -> bool:
    """Return whether the job compared `result` with a version that is no longer `live`."""
    if result.comparison:
        return result.comparison.live_version != (live and live.version)
    if not (live and result.profile) or result.options["dataset"] == live.options.get("dataset"):
        return False
    evaluation = result.profile.live_evaluation
    return evaluation is None or evaluation.version != live.version
