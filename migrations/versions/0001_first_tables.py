"""Create the tables for datasets, jobs, model versions and aliases."""

import secrets

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    """Create the initial schema."""
    _create_instance()
    _create_datasets()
    _create_jobs()
    _create_models()


def _create_instance() -> None:
    """Create the `instance` table and its single row, with a random ID."""
    instance = op.create_table(
        "instance",
        sa.Column("id", sa.Text),
        sa.Column("revision", sa.BigInteger, nullable=False),
        sa.Column("keys_required", sa.Boolean, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_instance"),
    )
    op.bulk_insert(instance, [{"id": secrets.token_hex(8), "revision": 0, "keys_required": False}])


def _create_datasets() -> None:
    """Create the `datasets` table, indexed by name."""
    op.create_table(
        "datasets",
        sa.Column("serial", sa.Integer),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("profile", sa.Text, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("serial", name="pk_datasets"),
        sa.UniqueConstraint("id", name="uq_datasets_id"),
    )
    op.create_index("ix_datasets_name", "datasets", ["name"])


def _create_jobs() -> None:
    """Create the `jobs` table, indexed for use as a queue."""
    op.create_table(
        "jobs",
        sa.Column("serial", sa.Integer),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("dataset", sa.Text, nullable=False),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("lease", sa.Text),
        sa.Column("lease_ends_at", sa.Double),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("started_at", sa.Double),
        sa.Column("ended_at", sa.Double),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("history", sa.Text),
        sa.Column("plan", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("serial", name="pk_jobs"),
        sa.UniqueConstraint("id", name="uq_jobs_id"),
        sa.CheckConstraint(
            "status IN ('queued', 'running', 'succeeded', 'failed', 'cancelled')",
            name="ck_jobs_status",
        ),
        sa.CheckConstraint("(status = 'running') = (lease IS NOT NULL)", name="ck_jobs_lease"),
    )
    op.create_index("ix_jobs_status", "jobs", ["status", "serial"])


def _create_models() -> None:
    """Create the tables for models and their versions, artifacts and aliases."""
    version_foreign_key = (["model", "version"], ["versions.model", "versions.version"])
    op.create_table(
        "models",
        sa.Column("name", sa.Text),
        sa.Column("last_version", sa.Integer, nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_models"),
    )
    op.create_table(
        "versions",
        sa.Column("serial", sa.Integer),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("outline", sa.Text, nullable=False),
        sa.Column("document", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("serial", name="pk_versions"),
        sa.ForeignKeyConstraint(["model"], ["models.name"], name="fk_versions_model"),
        sa.UniqueConstraint("model", "version", name="uq_versions_model"),
    )
    op.create_table(
        "artefacts",
        sa.Column("model", sa.Text),
        sa.Column("version", sa.Integer),
        sa.Column("name", sa.Text),
        sa.Column("content", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("model", "version", "name", name="pk_artefacts"),
        sa.ForeignKeyConstraint(
            *version_foreign_key, name="fk_artefacts_model", ondelete="CASCADE"
        ),
    )
    op.create_table(
        "aliases",
        sa.Column("model", sa.Text),
        sa.Column("alias", sa.Text),
        sa.Column("version", sa.Integer, nullable=False),
        sa.PrimaryKeyConstraint("model", "alias", name="pk_aliases"),
        sa.ForeignKeyConstraint(*version_foreign_key, name="fk_aliases_model"),
    )
