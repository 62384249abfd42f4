"""Idempotency keys, which map a retried request to the resource that it already created."""

from collections.abc import Callable
from dataclasses import dataclass

from sqlalchemy import delete, insert, select

from service.errors import InvalidInputError
from service.storage import instance_queries
from service.storage.database import Database, Transaction, get_database_time
from service.storage.schema import idempotency_keys

RETENTION_SECONDS = 24 * 3600


@dataclass(frozen=True)
class IdempotencyKey:
    """A request's idempotency key, and a hash of its body and parameters."""

    key: str
    fingerprint: str


def find_resource_id(database: Database, idempotency_key: IdempotencyKey | None) -> str | None:
    """Return the ID of the resource created with `idempotency_key` in the last 24 hours, or None.

    Call this first, so that a retry skips the work that precedes `run_idempotent`.
    """
    if idempotency_key is None:
        return None
    with database.read_transaction() as transaction:
        return _select_resource_id(transaction, idempotency_key)


def run_idempotent(
    transaction: Transaction,
    idempotency_key: IdempotencyKey | None,
    create_resource: Callable[[], str],
) -> str:
    """Call `create_resource` at most once per `idempotency_key`, and return the resource's ID.

    If `idempotency_key` is None, it is always called. Expired keys are deleted.
    """
    if idempotency_key is None:
        return create_resource()
    instance_queries.lock_instance(transaction)
    if (resource_id := _select_resource_id(transaction, idempotency_key)) is None:
        is_expired = (
            idempotency_keys.c.created_at < get_database_time(transaction) - RETENTION_SECONDS
        )
        transaction.execute(
            delete(idempotency_keys).where(
                is_expired | (idempotency_keys.c.key == idempotency_key.key)
            )
        )
        resource_id = create_resource()
        transaction.execute(
            insert(idempotency_keys).values(
                key=idempotency_key.key,
                fingerprint=idempotency_key.fingerprint,
                made=resource_id,
                created_at=get_database_time(transaction),
            )
        )
    return resource_id


def _select_resource_id(transaction: Transaction, idempotency_key: IdempotencyKey) -> str | None:
    """Return the resource ID stored for an unexpired `idempotency_key`, or None.

    Raise `InvalidInputError` if the key was used with another fingerprint.
    """
    is_recent = idempotency_keys.c.created_at >= get_database_time(transaction) - RETENTION_SECONDS
    row = transaction.execute(
        select(idempotency_keys).where(idempotency_keys.c.key == idempotency_key.key, is_recent)
    ).first()
    if row is not None and row.fingerprint != idempotency_key.fingerprint:
        raise InvalidInputError(
            "idempotency_key_reused",
            "Idempotency-Key was already used with a different request body or parameters. "
            "Use a new key.",
        )
    return None if row is None else str(row.made)
