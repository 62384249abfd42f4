"""Add scoped API keys and idempotency keys."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    """Create the `keys` and `retries` tables."""
    op.create_table(
        "keys",
        sa.Column("serial", sa.Integer),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("scope", sa.Text, nullable=False),
        sa.Column("digest", sa.LargeBinary, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("serial", name="pk_keys"),
        sa.UniqueConstraint("id", name="uq_keys_id"),
        sa.CheckConstraint("scope IN ('predict', 'train', 'admin')", name="ck_keys_scope"),
    )
    op.create_table(
        "retries",
        sa.Column("key", sa.Text),
        sa.Column("fingerprint", sa.Text, nullable=False),
        sa.Column("made", sa.Text, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("key", name="pk_retries"),
    )
    op.create_index("ix_retries_created_at", "retries", ["created_at"])
