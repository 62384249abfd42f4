"""Queries on model versions and their artifacts, aliases, data sources and promotion history."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from sqlalchemy import (
    ColumnElement,
    Table,
    Text,
    delete,
    exists,
    func,
    insert,
    select,
    tuple_,
    type_coerce,
    update,
)

from service.storage.database import Transaction, get_database_time
from service.storage.pagination import Page, PageRequest, fetch_page
from service.storage.schema import aliases, artifacts, models, promotions, version_sources, versions

type PromotionCause = Literal["published", "promoted", "rolled_back", "removed"]

# In the order of the fields of `VersionRow`.
_VERSION_COLUMNS = (versions.c.model, versions.c.version, versions.c.created_at, versions.c.outline)


@dataclass(frozen=True)
class VersionRow:
    """A model version, without its model document and artifacts.

    The model document is the serialized `Model`. Artifacts are named JSON documents that are stored
    with it, such as "report" and "history".
    """

    model: str
    version: int
    created_at: float
    metadata: dict[str, Any]


@dataclass(frozen=True)
class VersionSources:
    """The datasets and the other version from which a version holds values, for redaction.

    `quoted_version` is the version of the same model that its promotion messages describe.
    """

    model: str
    version: int
    dataset: str | None
    validation_dataset: str | None
    quoted_version: int | None


@dataclass(frozen=True)
class PromotionRow:
    """An interval in which `version` was live, or in which no version was if it is None.

    `until` is None for the current interval. `previous_promotion_id` is the serial of the promotion
    that a rollback returns to.
    """

    serial: int
    model: str
    version: int | None
    cause: PromotionCause
    previous_promotion_id: int | None
    since: float
    until: float | None


def allocate_version_number(transaction: Transaction, model: str) -> int:
    """Return the next version number of `model`. Numbers are not reused after a deletion."""
    statement = update(models).where(models.c.name == model)
    statement = statement.values(last_version=models.c.last_version + 1)
    if (version := transaction.scalar(statement.returning(models.c.last_version))) is not None:
        return int(version)
    transaction.execute(insert(models).values(name=model, last_version=1))
    return 1


def insert_version(
    transaction: Transaction,
    model: str,
    version: int,
    metadata: object,
    document: object,
    artifact_contents: Mapping[str, object],
) -> None:
    """Store a version with its serialized model `document`, and its artifacts by name."""
    key = {"model": model, "version": version}
    values = {
        "created_at": get_database_time(transaction),
        "outline": metadata,
        "document": document,
    }
    transaction.execute(insert(versions).values(key | values))
    rows = [key | {"name": name, "content": content} for name, content in artifact_contents.items()]
    transaction.execute(insert(artifacts), rows)


def find_version(transaction: Transaction, model: str, version: int) -> VersionRow | None:
    """Return the row of `version` of `model`, or None if there is none."""
    row = transaction.execute(
        select(*_VERSION_COLUMNS).where(_match_version(versions, model, version))
    ).first()
    return None if row is None else VersionRow(*row)


def find_latest_version_number(transaction: Transaction, model: str) -> int | None:
    """Return the highest existing version number of `model`, or None if it has no versions."""
    query = select(func.max(versions.c.version)).where(versions.c.model == model)
    latest: int | None = transaction.scalar(query)
    return latest


def load_model_document(transaction: Transaction, model: str, version: int) -> Any:
    """Return the version's serialized model, or None if the version does not exist."""
    return transaction.scalar(
        select(versions.c.document).where(_match_version(versions, model, version))
    )


def load_artifact(transaction: Transaction, model: str, version: int, name: str) -> Any:
    """Return the parsed content of the artifact `name`, or None if the version lacks it."""
    query = select(artifacts.c.content).where(_match_artifact(model, version, name))
    return transaction.scalar(query)


def load_raw_artifacts(
    transaction: Transaction, row: VersionRow, names: Collection[str]
) -> dict[str, str]:
    """Return the unparsed JSON of the artifacts in `names`, for another process to parse.

    Artifacts that the version lacks are omitted. The name "model" selects the model document.
    """
    key = {"model": row.model, "version": row.version}
    artifact_query = select(artifacts.c.name, type_coerce(artifacts.c.content, Text)).filter_by(
        **key
    )
    rows = transaction.execute(artifact_query.where(artifacts.c.name.in_(names)))
    texts = {artifact[0]: artifact[1] for artifact in rows}
    if "model" in names:
        document_query = select(type_coerce(versions.c.document, Text)).filter_by(**key)
        texts["model"] = transaction.scalar(document_query) or "null"
    return texts


def has_artifact(transaction: Transaction, model: str, version: int, name: str) -> bool:
    """Return whether the version has the artifact `name`, without loading its content."""
    return bool(transaction.scalar(select(exists().where(_match_artifact(model, version, name)))))


def update_artifact(
    transaction: Transaction, model: str, version: int, name: str, content: object
) -> None:
    """Replace the content of the artifact `name`, if the version has it."""
    statement = update(artifacts).where(_match_artifact(model, version, name))
    transaction.execute(statement.values(content=content))


def delete_artifact(transaction: Transaction, model: str, version: int, name: str) -> None:
    """Delete the artifact `name`, if the version has it."""
    transaction.execute(delete(artifacts).where(_match_artifact(model, version, name)))


def list_versions(
    transaction: Transaction, model: str, page_request: PageRequest
) -> Page[VersionRow]:
    """Return a page of the versions of `model`, highest number first."""
    query = select(*_VERSION_COLUMNS).where(versions.c.model == model)
    return fetch_page(transaction, query, versions.c.version, page_request).map(
        lambda row: VersionRow(*row)
    )


def list_latest_versions(transaction: Transaction, page_request: PageRequest) -> Page[VersionRow]:
    """Return a page with the latest version of each model, most recently created first."""
    later = versions.alias()
    is_later = (later.c.model == versions.c.model) & (later.c.version > versions.c.version)
    query = select(*_VERSION_COLUMNS).where(~exists().where(is_later))
    return fetch_page(transaction, query, versions.c.serial, page_request).map(
        lambda row: VersionRow(*row)
    )


def delete_version(transaction: Transaction, model: str, version: int) -> None:
    """Delete a version, with its artifacts and sources. No alias may point to it."""
    transaction.execute(delete(versions).where(_match_version(versions, model, version)))


def delete_model(transaction: Transaction, model: str) -> None:
    """Delete the aliases, promotions and versions of `model`, but keep its version counter."""
    for table in (aliases, promotions, versions):
        transaction.execute(delete(table).where(table.c.model == model))


def get_aliases(transaction: Transaction, model: str) -> dict[str, int]:
    """Return the version number of each alias of `model`, sorted by alias."""
    query = select(aliases.c.alias, aliases.c.version).where(aliases.c.model == model)
    return dict(sorted((row.alias, row.version) for row in transaction.execute(query)))


def get_aliases_of_models(
    transaction: Transaction, names: Collection[str]
) -> dict[tuple[str, str], int]:
    """Return the version number for each (model, alias) of the models in `names`."""
    rows = transaction.execute(select(aliases).where(aliases.c.model.in_(names)))
    return {(row.model, row.alias): row.version for row in rows}


def filter_existing_versions(
    transaction: Transaction, version_keys: Collection[tuple[str, int]]
) -> set[tuple[str, int]]:
    """Return those (model, version) pairs of `version_keys` that exist."""
    key = (versions.c.model, versions.c.version)
    rows = transaction.execute(select(*key).where(tuple_(*key).in_(version_keys)))
    return {(row.model, row.version) for row in rows}


def filter_existing_models(transaction: Transaction, names: Collection[str]) -> set[str]:
    """Return those of `names` that have a version."""
    has_version = exists().where(versions.c.model == models.c.name)
    query = select(models.c.name).where(models.c.name.in_(names), has_version)
    return set(transaction.scalars(query))


def set_alias(transaction: Transaction, model: str, alias: str, version: int | None) -> None:
    """Point `alias` at `version`, or delete the alias if `version` is None."""
    transaction.execute(delete(aliases).where(aliases.c.model == model, aliases.c.alias == alias))
    if version is not None:
        transaction.execute(insert(aliases).values(model=model, alias=alias, version=version))


def insert_version_sources(transaction: Transaction, sources: VersionSources) -> None:
    """Record the `sources` of a new version."""
    transaction.execute(
        insert(version_sources).values(
            model=sources.model,
            version=sources.version,
            dataset=sources.dataset,
            validation_dataset=sources.validation_dataset,
            quoted_version=sources.quoted_version,
        )
    )


def list_versions_by_source(
    transaction: Transaction, **filters: str | int
) -> list[tuple[str, int]]:
    """Return each (model, version) whose `version_sources` columns equal `filters`."""
    query = select(version_sources.c.model, version_sources.c.version).filter_by(**filters)
    return [(row.model, row.version) for row in transaction.execute(query)]


def insert_promotion(
    transaction: Transaction,
    model: str,
    version: int | None,
    cause: PromotionCause,
    previous_promotion_id: int | None,
) -> None:
    """Record that `version` (None: no version) is now live, and end the previous interval.

    `previous_promotion_id` is the serial of the promotion that a rollback returns to.
    """
    is_open = (promotions.c.model == model) & promotions.c.until.is_(None)
    # After a backward clock step, the open promotion began later than the current time.
    timestamp_query = select(get_database_time(transaction)).union_all(
        select(promotions.c.since).where(is_open)
    )
    timestamp = max(transaction.scalars(timestamp_query))
    transaction.execute(update(promotions).where(is_open).values(until=timestamp))
    transaction.execute(
        insert(promotions).values(
            model=model,
            version=version,
            cause=cause,
            way_back=previous_promotion_id,
            since=timestamp,
        )
    )


def find_promotion(transaction: Transaction, serial: int | None) -> PromotionRow | None:
    """Return the promotion with `serial`, or None if there is none or `serial` is None."""
    row = transaction.execute(select(promotions).where(promotions.c.serial == serial)).first()
    return None if row is None else PromotionRow(*row)


def list_promotions(
    transaction: Transaction, model: str, page_request: PageRequest
) -> Page[PromotionRow]:
    """Return a page of the promotion history of `model`, newest first."""
    query = select(promotions).where(promotions.c.model == model)
    return fetch_page(transaction, query, promotions.c.serial, page_request).map(
        lambda row: PromotionRow(*row)
    )


def _match_artifact(model: str, version: int, name: str) -> ColumnElement[bool]:
    """Return the condition that selects one artifact of a version."""
    return _match_version(artifacts, model, version) & (artifacts.c.name == name)


def _match_version(table: Table, model: str, version: int) -> ColumnElement[bool]:
    """Return the condition that selects the rows of `table` that belong to a version."""
    return (table.c.model == model) & (table.c.version == version)
