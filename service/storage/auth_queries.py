"""Queries on API keys, and on dashboard sessions that were signed out before they expired."""

import math
import secrets
import time
from dataclasses import dataclass

from sqlalchemy import delete, func, insert, select

from service.storage import instance_queries
from service.storage.database import Transaction, get_database_time
from service.storage.pagination import Page, PageRequest, fetch_page
from service.storage.schema import api_keys, revoked_sessions

# Every HTTP process holds all revoked sessions in memory.
MAX_REVOKED_SESSIONS = 10_000
# A row is kept for this long after its cookie expires, for replicas whose clocks are behind.
CLOCK_SKEW_SECONDS = 3600

# In the order of the fields of `ApiKeyRow`.
_KEY_COLUMNS = (
    api_keys.c.id,
    api_keys.c.name,
    api_keys.c.scope,
    api_keys.c.digest,
    api_keys.c.created_at,
)


@dataclass(frozen=True)
class ApiKeyRow:
    """A stored API key. Only the `digest` of its secret is stored."""

    id: str
    name: str
    scope: str
    digest: bytes
    created_at: float


@dataclass(frozen=True)
class RevokedSessions:
    """An in-memory snapshot of the `revoked_sessions` table."""

    ids: frozenset[str] = frozenset()
    # A session that expires at or before this time may have been evicted, so it counts as revoked.
    eviction_cutoff: float = -math.inf

    def contains(self, session_id: str, expires_at: float) -> bool:
        """Return whether the session `session_id`, which expires at `expires_at`, is revoked."""
        return session_id in self.ids or expires_at <= self.eviction_cutoff


def insert_key(transaction: Transaction, name: str, scope: str, digest: bytes) -> ApiKeyRow:
    """Store a key with a random ID, and return its row."""
    statement = insert(api_keys).values(
        id=secrets.token_hex(12),
        name=name,
        scope=scope,
        digest=digest,
        created_at=get_database_time(transaction),
    )
    return ApiKeyRow(*transaction.execute(statement.returning(*_KEY_COLUMNS)).one())


def load_keys(transaction: Transaction) -> list[ApiKeyRow]:
    """Return all stored keys, in no particular order."""
    return [ApiKeyRow(*row) for row in transaction.execute(select(*_KEY_COLUMNS))]


def count_keys(transaction: Transaction) -> int:
    """Return the number of stored keys."""
    return transaction.execute(select(func.count()).select_from(api_keys)).scalar_one()


def list_keys(transaction: Transaction, page_request: PageRequest) -> Page[ApiKeyRow]:
    """Return a page of keys, newest first."""
    page = fetch_page(transaction, select(*_KEY_COLUMNS), api_keys.c.serial, page_request)
    return page.map(lambda row: ApiKeyRow(*row))


def delete_key(transaction: Transaction, key_id: str) -> bool:
    """Delete the key with `key_id`, and return whether it existed."""
    return transaction.execute(delete(api_keys).where(api_keys.c.id == key_id)).rowcount == 1


def insert_revoked_session(transaction: Transaction, session_id: str, expires_at: float) -> None:
    """Revoke a session, and delete the rows of expired sessions.

    Beyond MAX_REVOKED_SESSIONS rows, the sessions that expire first are evicted.
    """
    columns = revoked_sessions.c
    # This also serializes concurrent sign-outs.
    instance_queries.increment_revision(transaction)
    is_expired = columns.expires_at < time.time() - CLOCK_SKEW_SECONDS
    transaction.execute(delete(revoked_sessions).where(is_expired | (columns.id == session_id)))
    transaction.execute(insert(revoked_sessions).values(id=session_id, expires_at=expires_at))
    excess = select(columns.id).order_by(columns.expires_at.desc()).offset(MAX_REVOKED_SESSIONS)
    transaction.execute(delete(revoked_sessions).where(columns.id.in_(excess)))


def load_revoked_sessions(transaction: Transaction) -> RevokedSessions:
    """Return all revoked sessions, with the eviction cutoff if the table is full."""
    rows = transaction.execute(select(revoked_sessions.c.id, revoked_sessions.c.expires_at)).all()
    # After an eviction the table stays full until a row expires, and the evicted ones expire first.
    cutoff = min(row.expires_at for row in rows) if len(rows) >= MAX_REVOKED_SESSIONS else -math.inf
    return RevokedSessions(frozenset(row.id for row in rows), cutoff)
