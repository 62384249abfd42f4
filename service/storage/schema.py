"""The current database schema. Only `migrations/` creates or changes tables."""

from typing import Any

import orjson
from sqlalchemy import (
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    Dialect,
    Double,
    ForeignKey,
    ForeignKeyConstraint,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    UniqueConstraint,
)

from service import memory

# The memory to reserve for a parsed document, the values derived from it, and the response.
BYTES_PER_JSON_CHARACTER = 12
# Parsing a longer document at once would hold the GIL for too long.
MAX_UNINDEXED_CHARACTERS = 2**21


class JsonText(TypeDecorator[Any]):
    """JSON stored as text, since Postgres's JSON types reorder keys or reject strings with NUL."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Dialect) -> str | None:
        """Serialize `value` as JSON, or store None as NULL."""
        return None if value is None else orjson.dumps(value).decode()

    def process_result_value(self, value: str | None, dialect: Dialect) -> Any:
        """Reserve memory for the document `value`, and parse it."""
        if value is None:
            return None
        memory.reserve(BYTES_PER_JSON_CHARACTER * len(value))
        if len(value) <= MAX_UNINDEXED_CHARACTERS:
            return orjson.loads(value)
        # Imported lazily because it loads numpy, which gunicorn's master must not do before it
        # forks.
        from service.json_index import load_in_fragments

        return load_in_fragments(value.encode())


metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_name)s",
        "ix": "ix_%(table_name)s_%(column_0_name)s",
        "ck": "ck_%(table_name)s_%(constraint_name)s",
    }
)

# Timestamps are Unix times from the database's clock. `serial` gives the insertion order.

instance = Table(
    "instance",
    metadata,
    # The name of the directory of this database's dataset files.
    Column("id", Text, primary_key=True),
    # Incremented by every change that invalidates the caches of HTTP processes.
    Column("revision", BigInteger, nullable=False),
    Column("keys_required", Boolean, nullable=False),
)

datasets = Table(
    "datasets",
    metadata,
    Column("serial", Integer, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    Column("name", Text, nullable=False, index=True),
    Column("profile", JsonText, nullable=False),
    Column("created_at", Double, nullable=False),
)

jobs = Table(
    "jobs",
    metadata,
    Column("serial", Integer, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    Column("status", Text, nullable=False),
    Column("dataset", Text, nullable=False),
    Column("model", Text, nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("lease", Text),
    Column("lease_ends_at", Double),
    Column("created_at", Double, nullable=False),
    Column("started_at", Double),
    Column("ended_at", Double),
    Column("state", JsonText, nullable=False),
    Column("history", JsonText),
    # Cleared when the job finishes, since a plan contains classes and levels from the data.
    Column("plan", JsonText, nullable=False),
    Column("validation_dataset", Text),
    CheckConstraint(
        "status IN ('queued', 'running', 'succeeded', 'failed', 'cancelled')", name="status"
    ),
    CheckConstraint("(status = 'running') = (lease IS NOT NULL)", name="lease"),
    Index(None, "status", "serial"),
)

# The timestamps of deleted jobs, so that the job histograms of /metrics never decrease.
deleted_jobs = Table(
    "deleted_jobs",
    metadata,
    Column("serial", Integer, primary_key=True),
    Column("status", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("started_at", Double),
    Column("ended_at", Double, nullable=False),
)

# A model's row is kept after its versions are deleted, so that version numbers are never reused.
models = Table(
    "models",
    metadata,
    Column("name", Text, primary_key=True),
    Column("last_version", Integer, nullable=False),
)

versions = Table(
    "versions",
    metadata,
    Column("serial", Integer, primary_key=True),
    Column("model", Text, ForeignKey("models.name"), nullable=False),
    Column("version", Integer, nullable=False),
    Column("created_at", Double, nullable=False),
    # The version's metadata, which is small enough to load for lists.
    Column("outline", JsonText, nullable=False),
    Column("document", JsonText, nullable=False),
    UniqueConstraint("model", "version"),
)

artifacts = Table(
    "artefacts",
    metadata,
    Column("model", Text, primary_key=True),
    Column("version", Integer, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("content", JsonText, nullable=False),
    ForeignKeyConstraint(
        ["model", "version"], ["versions.model", "versions.version"], ondelete="CASCADE"
    ),
)

# The datasets and the other version from which a version holds values, for redaction on deletion.
version_sources = Table(
    "version_sources",
    metadata,
    Column("model", Text, primary_key=True),
    Column("version", Integer, primary_key=True),
    Column("dataset", Text, index=True),
    Column("validation_dataset", Text, index=True),
    # The version of the same model that the messages of its failed checks describe.
    Column("quoted_version", Integer),
    ForeignKeyConstraint(
        ["model", "version"], ["versions.model", "versions.version"], ondelete="CASCADE"
    ),
)

aliases = Table(
    "aliases",
    metadata,
    Column("model", Text, primary_key=True),
    Column("alias", Text, primary_key=True),
    Column("version", Integer, nullable=False),
    ForeignKeyConstraint(["model", "version"], ["versions.model", "versions.version"]),
)

# The history of the alias `live`. It has no foreign key to `versions`, since it outlives them.
promotions = Table(
    "promotions",
    metadata,
    Column("serial", Integer, primary_key=True),
    Column("model", Text, ForeignKey("models.name"), nullable=False),
    Column("version", Integer),
    Column("cause", Text, nullable=False),
    # The serial of the promotion that a rollback would return to.
    Column("way_back", Integer),
    Column("since", Double, nullable=False),
    Column("until", Double),
    Index(None, "model", "serial"),
)

api_keys = Table(
    "keys",
    metadata,
    Column("serial", Integer, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    Column("name", Text, nullable=False),
    Column("scope", Text, nullable=False),
    Column("digest", LargeBinary, nullable=False),
    Column("created_at", Double, nullable=False),
    CheckConstraint("scope IN ('predict', 'train', 'admin')", name="scope"),
)

# Dashboard sessions that were signed out. A row is needed only until its cookie expires.
revoked_sessions = Table(
    "revoked_sessions",
    metadata,
    Column("id", Text, primary_key=True),
    Column("expires_at", Double, nullable=False),
)

idempotency_keys = Table(
    "retries",
    metadata,
    Column("key", Text, primary_key=True),
    Column("fingerprint", Text, nullable=False),
    # The ID of the resource that the first request created.
    Column("made", Text, nullable=False),
    Column("created_at", Double, nullable=False, index=True),
)
