"""The training plan stored with a queued job, and the trainer inputs derived from it."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from service.datasets.dataset import Dataset, load_dataset
from service.errors import ApiWarning, NotFoundError, ServiceUnavailableError
from service.glm.link import Link
from service.names import Scalar
from service.preprocessing.encoding import deserialize_layout, serialize_layout
from service.preprocessing.layout import FeatureLayout
from service.registry.records import VersionRecord, load_live_record
from service.storage.storage import Storage
from service.training.options import TrainingOptions


@dataclass(frozen=True)
class ColumnMapping:
    """The columns of one dataset that supply a model's features, labels and sample weights."""

    dataset_id: str
    feature_columns: dict[str, str]  # feature name -> column name
    target_column: str
    weight_column: str | None
    label_mapping: dict[str, Scalar]  # label in this dataset -> class

    def to_dict(self) -> dict[str, Any]:
        """Return the mapping in the stored format of a plan."""
        return {
            "dataset": self.dataset_id,
            "columns": self.feature_columns,
            "target": self.target_column,
            "weight": self.weight_column,
            "labels": self.label_mapping,
        }

    @staticmethod
    def from_dict(document: dict[str, Any]) -> ColumnMapping:
        """Parse the output of `to_dict`."""
        return ColumnMapping(
            dataset_id=document["dataset"],
            feature_columns=document["columns"],
            target_column=document["target"],
            weight_column=document["weight"],
            label_mapping=document["labels"],
        )


@dataclass(frozen=True)
class TrainingPlan:
    """A validated job, with its column names, classes and feature layout resolved."""

    options: TrainingOptions
    layout: FeatureLayout
    classes: tuple[Scalar, ...]  # with two classes, the second is the positive class
    training_mapping: ColumnMapping
    validation_mapping: ColumnMapping | None
    warnings: tuple[ApiWarning, ...]
    requested_options: dict[str, Any]  # the job body, including options inherited from `base`

    @property
    def link(self) -> Link:
        return "binary" if len(self.classes) == 2 else self.options.multiclass

    @property
    def logit_count(self) -> int:
        return 1 if self.link == "binary" else len(self.classes)

    @property
    def dataset_ids(self) -> list[str]:
        return [
            mapping.dataset_id
            for mapping in (self.training_mapping, self.validation_mapping)
            if mapping
        ]

    def to_dict(self) -> dict[str, Any]:
        """Return the plan in the format of the `jobs.plan` column."""
        return {
            "options": self.options.to_dict(),
            "layout": serialize_layout(self.layout),
            "classes": self.classes,
            "training": self.training_mapping.to_dict(),
            "validation": self.validation_mapping.to_dict() if self.validation_mapping else None,
            "warnings": [
                {"code": warning.code, "message": warning.message} for warning in self.warnings
            ],
            "requested_options": self.requested_options,
        }

    @staticmethod
    def from_dict(document: dict[str, Any]) -> TrainingPlan:
        """Parse the output of `to_dict`."""
        validation = document["validation"]
        return TrainingPlan(
            options=TrainingOptions.from_dict(document["options"]),
            layout=deserialize_layout(document["layout"]),
            classes=tuple(document["classes"]),
            training_mapping=ColumnMapping.from_dict(document["training"]),
            validation_mapping=ColumnMapping.from_dict(validation) if validation else None,
            warnings=tuple(
                ApiWarning(warning["code"], warning["message"]) for warning in document["warnings"]
            ),
            requested_options=document["requested_options"],
        )


@dataclass(frozen=True, eq=False)
class JobPayload:
    """All inputs of one job, for the trainer process, which has no database connection."""

    job_id: str
    plan: TrainingPlan
    datasets: dict[str, Dataset]
    live_record: VersionRecord | None  # the live version when the job starts
    live_dataset: Dataset | None  # the live version's training dataset, if it still exists

    @staticmethod
    def from_plan(storage: Storage, job_id: str, plan: TrainingPlan) -> JobPayload:
        """Load the datasets and the live version that `plan` refers to."""
        datasets_by_id = {
            dataset_id: load_dataset(storage, dataset_id) for dataset_id in plan.dataset_ids
        }
        with storage.database.read_transaction() as transaction:
            live_record = load_live_record(transaction, str(plan.options.model))
        live_dataset = find_training_dataset(storage, live_record) if live_record else None
        return JobPayload(
            job_id=job_id,
            plan=plan,
            datasets=datasets_by_id,
            live_record=live_record,
            live_dataset=live_dataset,
        )


def find_training_dataset(storage: Storage, record: VersionRecord) -> Dataset | None:
    """Return the training dataset of `record`, or None if it has none or is unavailable."""
    if record.row_count is not None:
        with suppress(NotFoundError, ServiceUnavailableError):
            return load_dataset(storage, record.options["dataset"])
    return None
