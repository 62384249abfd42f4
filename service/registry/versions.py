"""Operations on stored model versions: add, describe, list and delete."""

from collections import defaultdict
from typing import Any

from service.errors import ConflictError, InvalidInputError, format_value, format_values
from service.model.model import Model
from service.model.summary import EMPTY_STATISTICS, build_summary
from service.names import check_name, is_valid_name
from service.registry.promotion import PromotionPolicy, TrainingResult, create_model_version
from service.registry.records import load_model
from service.registry.redaction import redact_jobs, redact_version
from service.registry.references import get_latest_version_number, resolve_reference
from service.storage import instance_queries, job_queries, model_queries
from service.storage.database import Database, Transaction, format_timestamp
from service.storage.idempotency import IdempotencyKey, run_idempotent
from service.storage.model_queries import VersionRow
from service.storage.pagination import Page, PageRequest


def add_version(
    database: Database,
    model_name: str,
    result: TrainingResult,
    promote: PromotionPolicy,
    idempotency_key: IdempotencyKey | None,
) -> dict[str, Any]:
    """Store `result` as a new version, at most once per `idempotency_key`, and describe it."""
    check_name("name", model_name)
    with database.write_transaction() as transaction:
        version = run_idempotent(
            transaction,
            idempotency_key,
            lambda: str(create_model_version(transaction, model_name, result, promote).version),
        )
    return describe_version(database, f"{model_name}:{version}")


def load_version(database: Database, reference: str) -> tuple[VersionRow, Model]:
    """Return the row and the model of the version that `reference` resolves to."""
    with database.read_transaction() as transaction:
        row = resolve_reference(transaction, reference)
        return row, load_model(transaction, row)


def describe_version(database: Database, reference: str) -> dict[str, Any]:
    """Return the full API representation of a version, including θ and the features."""
    with database.read_transaction() as transaction:
        row = resolve_reference(transaction, reference)
        report = _load_report(transaction, row)
        model = load_model(transaction, row)
        aliases = model_queries.get_aliases(transaction, row.model)
    return {**_describe_metadata(row, aliases), **model.describe(), **report}


def get_version_report(database: Database, reference: str) -> dict[str, Any]:
    """Return `describe_version`'s result without θ and the features, which can be large."""
    with database.read_transaction() as transaction:
        row = resolve_reference(transaction, reference)
        report = _load_report(transaction, row)
        aliases = model_queries.get_aliases(transaction, row.model)
    return {**_describe_metadata(row, aliases), **report}


def load_version_with_statistics(
    database: Database, reference: str
) -> tuple[VersionRow, Model, dict[str, Any]]:
    """Return a version's row, model and coefficient statistics (EMPTY_STATISTICS if absent)."""
    with database.read_transaction() as transaction:
        row = resolve_reference(transaction, reference)
        statistics = model_queries.load_artifact(transaction, row.model, row.version, "statistics")
        return row, load_model(transaction, row), statistics or EMPTY_STATISTICS


def get_training_history(database: Database, reference: str) -> dict[str, Any]:
    """Return `{"curves": [...]}` with a version's learning curves, empty if it was not trained."""
    with database.read_transaction() as transaction:
        row = resolve_reference(transaction, reference)
        curves = model_queries.load_artifact(transaction, row.model, row.version, "history")
    return {"curves": curves or []}


def get_version_summary(database: Database, reference: str) -> dict[str, Any]:
    """Return a version's regression summary: coefficients with their statistics."""
    row, model, statistics = load_version_with_statistics(database, reference)
    return {"model": row.model, "version": row.version, **build_summary(model, statistics)}


def list_models(database: Database, paging: PageRequest) -> Page[dict[str, Any]]:
    """Return a page of models, each with its latest version and its aliases."""
    with database.read_transaction() as transaction:
        rows = model_queries.list_latest_versions(transaction, paging)
        alias_versions = model_queries.get_aliases_of_models(
            transaction, [row.model for row in rows.items]
        )
    aliases = defaultdict[str, dict[str, int]](dict)
    for (name, alias), version in sorted(alias_versions.items()):
        aliases[name][alias] = version
    return rows.map(
        lambda row: {
            "name": row.model,
            "latest_version": row.version,
            "aliases": aliases[row.model],
            "updated_at": format_timestamp(row.created_at),
        }
    )


def list_versions(database: Database, model_name: str, paging: PageRequest) -> Page[dict[str, Any]]:
    """Return a page of version metadata. Raise NotFoundError if the model does not exist."""
    with database.read_transaction() as transaction:
        get_latest_version_number(transaction, model_name)
        aliases = model_queries.get_aliases(transaction, model_name)
        rows = model_queries.list_versions(transaction, model_name, paging)
    return rows.map(lambda row: _describe_metadata(row, aliases))


def delete_version(database: Database, reference: str) -> None:
    """Delete a version and redact its values. Raise ConflictError if an alias points to it."""
    with database.write_transaction() as transaction:
        instance_queries.increment_revision(transaction)
        row = resolve_reference(transaction, reference)
        aliases = model_queries.get_aliases(transaction, row.model)
        if alias_names := _describe_metadata(row, aliases)["aliases"]:
            raise ConflictError(
                "version_in_use",
                f"Version {row.version} of model {format_value(row.model)} is referenced by alias "
                f"{format_values(alias_names)}. Reassign or delete the alias first, or DELETE "
                f"/models/{row.model}?all=true.",
            )
        model_queries.delete_version(transaction, row.model, row.version)
        redact_version(transaction, row)


def delete_model(database: Database, model_name: str) -> None:
    """Delete all versions of `model_name`, and redact its jobs.

    Its active jobs are cancelled first, because they would recreate it.
    """
    if ":" in model_name or "@" in model_name:
        raise InvalidInputError(
            "invalid_option",
            "all=true requires a model name without a version or alias, but got "
            f"{format_value(model_name)}.",
        )
    with database.write_transaction() as transaction:
        instance_queries.increment_revision(transaction)
        active_job_ids = (
            job_queries.list_ids_by_model(transaction, model_name, job_queries.ACTIVE_STATUSES)
            if is_valid_name(model_name)
            else []
        )
        if not active_job_ids:
            get_latest_version_number(transaction, model_name)
        for job_id in active_job_ids:
            job_queries.cancel_job(transaction, job_id)
        model_queries.delete_model(transaction, model_name)
        redact_jobs(
            transaction,
            job_queries.list_ids_by_model(transaction, model_name, job_queries.FINISHED_STATUSES),
        )


def _load_report(transaction: Transaction, row: VersionRow) -> Any:
    """Load the `report` artifact: options, metrics, search results, warnings and checks."""
    return model_queries.load_artifact(transaction, row.model, row.version, "report")


def _describe_metadata(row: VersionRow, aliases: dict[str, int]) -> dict[str, Any]:
    """Return the metadata of `row`, with those of the model's `aliases` that point to it."""
    return {
        "name": row.model,
        "version": row.version,
        "aliases": [alias for alias, version in aliases.items() if version == row.version],
        "created_at": format_timestamp(row.created_at),
        **row.metadata,
    }
