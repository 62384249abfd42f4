"""Add the promotion history, which records when each version was live."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    """Create the `promotions` table, with one row for each live version."""
    op.create_table(
        "promotions",
        sa.Column("serial", sa.Integer, nullable=False),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("version", sa.Integer),
        sa.Column("cause", sa.Text, nullable=False),
        sa.Column("way_back", sa.Integer),
        sa.Column("since", sa.Double, nullable=False),
        sa.Column("until", sa.Double),
        sa.PrimaryKeyConstraint("serial", name="pk_promotions"),
        sa.ForeignKeyConstraint(["model"], ["models.name"], name="fk_promotions_model"),
    )
    op.create_index("ix_promotions_model", "promotions", ["model", "serial"])
    # Promotion times were not stored before, so use the version's creation time.
    op.execute(
        "INSERT INTO promotions (model, version, cause, since) "
        "SELECT model, version, 'published', created_at "
        "FROM aliases JOIN versions USING (model, version) WHERE alias = 'live'"
    )
