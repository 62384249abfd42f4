"""Resolve a job's `base` option, which inherits the requested options of a version."""

from typing import Any

from service.errors import InvalidInputError, NotFoundError, format_value
from service.registry.records import load_version_record
from service.registry.references import resolve_reference
from service.storage.database import Database, Transaction
from service.storage.model_queries import VersionRow


def inherit_base_options(database: Database, request: dict[str, Any]) -> dict[str, Any]:
    """Return the job body `request` with `base` replaced by the options that it inherits."""
    overrides = {name: value for name, value in request.items() if name != "base"}
    if (reference := request.get("base")) is None:
        return overrides
    with database.read_transaction() as transaction:
        row = resolve_base_version(transaction, reference)
        inherited = _load_requested_options(transaction, row)
    options = inherited | {"model": row.model} | overrides
    for name in ("dataset", "target"):
        if options.get(name) is None:
            message = (
                f"The base {format_value(reference)} has no {name}, so the job must provide one."
            )
            raise InvalidInputError(
                "invalid_request", f"{name}: {message}", errors={name: [message]}
            )
    return options


def resolve_base_version(transaction: Transaction, reference: str) -> VersionRow:
    """Return the version that `reference` names, or raise InvalidInputError for `base`."""
    try:
        return resolve_reference(transaction, reference)
    except NotFoundError as error:
        raise InvalidInputError(
            error.code, f"base: {error.detail}", errors={"base": [error.detail]}
        ) from None


def _load_requested_options(transaction: Transaction, row: VersionRow) -> dict[str, Any]:
    """Return a version's requested options. For an imported version, derive them from its model."""
    record = load_version_record(transaction, row)
    if row.metadata["job"] is None:
        features = [feature.name for feature in record.model.layout.features]
        label_options = {"target": record.model.target, "positive": record.model.positive_class}
        return {**record.options, **label_options, "features": features}
    return dict(record.requested_options)
