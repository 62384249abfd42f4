"""Queries on the single-row `instance` table, which holds installation-wide state."""

from sqlalchemy import select, update

from service.storage.database import Transaction
from service.storage.schema import instance

_REVISION_QUERY = select(instance.c.revision)


def get_instance_id(transaction: Transaction) -> str:
    """Return the database's random ID, which names the directory of its dataset files."""
    return str(transaction.scalar(select(instance.c.id)))


def get_revision(transaction: Transaction) -> int:
    """Return the counter that is incremented by every change to data that processes cache."""
    return int(transaction.execute(_REVISION_QUERY).scalar_one())


def lock_instance(transaction: Transaction) -> None:
    """Lock the `instance` row until commit, to serialize writers on Postgres as on SQLite."""
    transaction.execute(_REVISION_QUERY.with_for_update())


def increment_revision(transaction: Transaction) -> None:
    """Make all processes refresh their caches. This also takes the lock of `lock_instance`."""
    transaction.execute(update(instance).values(revision=instance.c.revision + 1))


def is_key_required(transaction: Transaction) -> bool:
    """Return whether all requests need an API key, as recorded by `require_keys`."""
    return bool(transaction.scalar(select(instance.c.keys_required)))


def require_keys(transaction: Transaction) -> None:
    """Record that all requests need an API key from now on."""
    transaction.execute(update(instance).values(keys_required=True))
    increment_revision(transaction)
