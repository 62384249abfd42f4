"""The representation of a model version that the promotion checks compare."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from service.model.model import Model
from service.registry.references import LIVE_ALIAS, get_version_row
from service.storage import model_queries
from service.storage.database import Transaction
from service.storage.model_queries import VersionRow

DATA_PROFILE_ARTIFACT = "data_profile"


@dataclass(frozen=True)
class LiveEvaluation:
    """The score, on a job's training rows, of the version that was live when the job started.

    `class_totals` has the total weight of each class in those rows, and `sample_size` their number
    of independent observations.
    """

    version: int | None  # None if the version belongs to another model
    # Whether both versions' datasets contain the same values.
    is_same_data: bool = False
    auc: float | None = None  # None if that version could not score the rows
    class_totals: list[float] = field(default_factory=list)
    sample_size: float = 0


@dataclass(frozen=True)
class DataProfile:
    """Statistics of a version's training data that are not part of its model or metrics."""

    # The number of independent observations in the whole dataset, and in the held-out rows.
    sample_size: float
    validation_sample_size: float
    log_loss_standard_error: float = 0  # on the held-out rows
    kurtoses: Mapping[str, float] = field(default_factory=dict)  # by numeric feature name
    live_evaluation: LiveEvaluation | None = None

    def to_document(self) -> dict[str, Any]:
        """Serialize to the stored `data_profile` artifact."""
        evaluation = self.live_evaluation
        return {
            "sample_size": self.sample_size,
            "held_out_size": self.validation_sample_size,
            "log_loss_error": self.log_loss_standard_error,
            "kurtoses": self.kurtoses,
            "live_evaluation": evaluation
            and {
                "version": evaluation.version,
                "is_same_data": evaluation.is_same_data,
                "auc": evaluation.auc,
                "class_totals": evaluation.class_totals,
                "sample_size": evaluation.sample_size,
            },
        }

    @staticmethod
    def from_document(document: dict[str, Any]) -> DataProfile:
        """Deserialize the stored `data_profile` artifact."""
        evaluation = document["live_evaluation"]
        return DataProfile(
            sample_size=document["sample_size"],
            validation_sample_size=document["held_out_size"],
            log_loss_standard_error=document["log_loss_error"],
            kurtoses=document["kurtoses"],
            live_evaluation=evaluation
            and LiveEvaluation(
                version=evaluation["version"],
                is_same_data=evaluation["is_same_data"],
                auc=evaluation["auc"],
                class_totals=evaluation["class_totals"],
                sample_size=evaluation["sample_size"],
            ),
        )


@dataclass(frozen=True, eq=False)
class VersionRecord:
    """The inputs of the promotion checks for one version, either stored or newly trained."""

    display_name: str  # for messages, such as "version 3"
    version: int | None
    model: Model
    options: Mapping[str, Any]  # with defaults resolved
    requested_options: Mapping[str, Any]  # only those that the request set
    row_count: int | None  # None, like `converged` and `profile`, for a provided θ
    converged: bool | None
    metrics: Mapping[str, Any]
    warning_codes: set[str]
    profile: DataProfile | None


def load_model(transaction: Transaction, row: VersionRow) -> Model:
    """Load the model of `row`, which must have been read in the same transaction."""
    return Model.from_dict(model_queries.load_model_document(transaction, row.model, row.version))


def load_version_record(transaction: Transaction, row: VersionRow) -> VersionRecord:
    """Load the model, report and data profile of `row`.

    For a trained version without a stored profile, the row counts serve as the sample sizes.
    """
    report = model_queries.load_artifact(transaction, row.model, row.version, "report")
    document = model_queries.load_artifact(
        transaction, row.model, row.version, DATA_PROFILE_ARTIFACT
    )
    model, row_count = load_model(transaction, row), row.metadata["rows"]
    profile = document and DataProfile.from_document(document)
    if profile is None and row_count is not None:
        validation_metrics = report["metrics"]["validation"]
        profile = DataProfile(row_count, validation_metrics["rows"] if validation_metrics else 0)
    return VersionRecord(
        display_name=f"version {row.version}",
        version=row.version,
        model=model,
        options=report["options"],
        requested_options=report["requested_options"],
        row_count=row_count,
        converged=row.metadata["converged"],
        metrics=report["metrics"],
        warning_codes={warning["code"] for warning in report["warnings"]},
        profile=profile,
    )


def load_live_record(transaction: Transaction, model_name: str) -> VersionRecord | None:
    """Load the live version of `model_name`, or return None if no version is live."""
    if (version := model_queries.get_aliases(transaction, model_name).get(LIVE_ALIAS)) is None:
        return None
    return load_version_record(transaction, get_version_row(transaction, model_name, version))
