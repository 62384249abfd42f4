"""Model aliases, and rollback through the promotion history of the `live` alias."""

from typing import Any

from service.errors import ApiWarning, ConflictError, format_value
from service.names import check_name
from service.registry.checks import run_promotion_checks
from service.registry.records import load_live_record, load_version_record
from service.registry.references import (
    LIVE_ALIAS,
    get_latest_version_number,
    get_version_row,
    resolve_reference,
)
from service.storage import instance_queries, model_queries
from service.storage.database import Database, Transaction, format_timestamp
from service.storage.model_queries import PromotionCause, PromotionRow
from service.storage.pagination import Page, PageRequest


def set_alias(
    database: Database,
    model_name: str,
    alias: str,
    version: int,
    expected_version: int | None = None,
) -> dict[str, Any]:
    """Point `alias` to `version`, and return the change with the promotion check results.

    Failed checks only produce warnings. Raise ConflictError if `expected_version` is set and the
    alias points to neither it nor `version`.
    """
    with database.write_transaction() as transaction:
        versions_by_alias = _lock_aliases(transaction, model_name)
        previous_version = versions_by_alias.get(check_name("An alias", alias))
        row, checks = get_version_row(transaction, model_name, version), []
        if versions_by_alias.get(LIVE_ALIAS) != version and (
            live := load_live_record(transaction, model_name)
        ):
            checks = run_promotion_checks(load_version_record(transaction, row), live)
        if previous_version != version:
            _check_expected_version(model_name, alias, previous_version, expected_version)
            write_alias(transaction, model_name, alias, version, "promoted")
    warnings = [
        ApiWarning(
            "check_failed", f"Version {version} fails the {check.code} check. {check.message}"
        )
        for check in checks
        if not check.passed
    ]
    change = {"name": model_name, "alias": alias, "version": version, "previous": previous_version}
    return {**change, "checks": checks, "warnings": warnings}


def delete_alias(database: Database, model_name: str, alias: str) -> None:
    """Delete `alias`. Raise NotFoundError if the model or the alias does not exist."""
    with database.write_transaction() as transaction:
        _lock_aliases(transaction, model_name)
        resolve_reference(transaction, f"{model_name}@{alias}")
        write_alias(transaction, model_name, alias, None, "removed")


def write_alias(
    transaction: Transaction,
    model_name: str,
    alias: str,
    version: int | None,
    cause: PromotionCause,
) -> None:
    """Set `alias`, or delete it if `version` is None. Record a promotion if it is `live`."""
    model_queries.set_alias(transaction, model_name, alias, version)
    if alias == LIVE_ALIAS:
        latest_promotions = model_queries.list_promotions(
            transaction, model_name, PageRequest(1)
        ).items
        model_queries.insert_promotion(
            transaction,
            model_name,
            version,
            cause,
            latest_promotions[0].serial if latest_promotions else None,
        )


def roll_back_live_alias(
    database: Database, model_name: str, expected_version: int | None = None
) -> dict[str, Any]:
    """Point `live` to the previous live version that still exists.

    With `expected_version`, a retry of the same rollback has no effect, and any other mismatch
    raises ConflictError.
    """
    with database.write_transaction() as transaction:
        live_version = _lock_aliases(transaction, model_name).get(LIVE_ALIAS)
        recent_promotions = model_queries.list_promotions(
            transaction, model_name, PageRequest(2)
        ).items
        if (
            expected_version is not None
            and _find_rolled_back_version(recent_promotions) == expected_version
        ):
            return {
                "name": model_name,
                "alias": LIVE_ALIAS,
                "version": live_version,
                "previous": expected_version,
            }
        _check_expected_version(model_name, LIVE_ALIAS, live_version, expected_version)
        target = _get_rollback_target(
            transaction, model_name, recent_promotions[0] if recent_promotions else None
        )
        model_queries.set_alias(transaction, model_name, LIVE_ALIAS, target.version)
        # Link to the target's predecessor, so that the next rollback goes further back.
        model_queries.insert_promotion(
            transaction, model_name, target.version, "rolled_back", target.previous_promotion_id
        )
    return {
        "name": model_name,
        "alias": LIVE_ALIAS,
        "version": target.version,
        "previous": live_version,
    }


def list_promotions(
    database: Database, model_name: str, paging: PageRequest
) -> Page[dict[str, Any]]:
    """Return a page of the promotion history of `model_name`, newest first."""
    with database.read_transaction() as transaction:
        get_latest_version_number(transaction, model_name)
        page = model_queries.list_promotions(transaction, model_name, paging)
    return page.map(
        lambda promotion: {
            "version": promotion.version,
            "cause": promotion.cause,
            "since": format_timestamp(promotion.since),
            "until": format_timestamp(promotion.until),
        }
    )


def _lock_aliases(transaction: Transaction, model_name: str) -> dict[str, int]:
    """Lock the model's aliases until `transaction` ends, and return their versions by alias.

    This increments the revision, which invalidates caches. Raise NotFoundError if the model has no
    version.
    """
    instance_queries.increment_revision(transaction)
    get_latest_version_number(transaction, model_name)
    return model_queries.get_aliases(transaction, model_name)


def _check_expected_version(
    model_name: str, alias: str, actual: int | None, expected: int | None
) -> None:
    """Raise ConflictError if `expected` is set and differs from the alias's `actual` version."""
    if expected not in (None, actual):
        current_target = "no version" if actual is None else f"version {actual}"
        raise ConflictError(
            "alias_moved",
            f"Alias {format_value(alias)} of model {format_value(model_name)} points to "
            f"{current_target}, but version {expected} was expected. Nothing was changed.",
        )


def _find_rolled_back_version(recent: list[PromotionRow]) -> int | None:
    """Return the version that the latest promotion replaced, if it is a rollback, or else None.

    `recent` has the model's last two promotions, newest first.
    """
    return recent[1].version if recent and recent[0].cause == "rolled_back" else None


def _get_rollback_target(
    transaction: Transaction, model_name: str, latest: PromotionRow | None
) -> PromotionRow:
    """Return the last promotion before `latest` of a different version that still exists.

    Promotions that were rolled back are skipped. Raise ConflictError if there is none.
    """
    promotion = latest
    while (
        latest
        and promotion
        and (
            promotion := model_queries.find_promotion(transaction, promotion.previous_promotion_id)
        )
    ):
        is_other_version = promotion.version not in (None, latest.version)
        if is_other_version and model_queries.find_version(
            transaction, model_name, promotion.version or 0
        ):
            return promotion
    raise ConflictError(
        "nothing_to_roll_back",
        f"Model {format_value(model_name)} has no previous live version to roll back to. "
        f"See GET /models/{model_name}/promotions.",
    )
