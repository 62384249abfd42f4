"""Schema migration with Alembic, and the check that the schema matches this release."""

from functools import cache
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Text, and_, column, func, select, table

from service.errors import ServiceUnavailableError
from service.settings import SetupError
from service.storage.database import Database, Transaction
from service.storage.schema import metadata
from service.storage.setup_errors import create_privilege_error

MIGRATIONS_DIRECTORY = Path(__file__).parents[2] / "migrations"
ADVISORY_LOCK_KEY = int.from_bytes(b"logitd")

_SCHEMA_REVISION_QUERY = select(column("version_num", Text)).select_from(table("alembic_version"))


def migrate_database(database: Database, target_revision: str = "head") -> None:
    """Upgrade the schema to `target_revision` in one transaction.

    A lock serializes processes that start concurrently. Raise `SetupError` if the schema is unknown
    to this release, or if the Postgres role lacks privileges.
    """
    with database.write_transaction() as transaction:
        if transaction.dialect.name == "postgresql":
            transaction.execute(select(func.pg_advisory_xact_lock(ADVISORY_LOCK_KEY)))
        current_revision = MigrationContext.configure(transaction).get_current_revision()
        if current_revision is not None and current_revision not in _list_revisions():
            raise SetupError(
                f"The database has schema {current_revision}, which is unknown to this release. "
                "Upgrade logitd, or set LOGITD_DATABASE_URL to another database."
            )
        config = _build_config()
        config.attributes["connection"] = transaction
        command.upgrade(config, target_revision)
        if transaction.dialect.name == "postgresql":
            _check_privileges(transaction)


def check_schema(transaction: Transaction) -> None:
    """Raise `ServiceUnavailableError` if the schema is not this release's latest revision."""
    if transaction.scalar(_SCHEMA_REVISION_QUERY) != _list_revisions()[0]:
        raise ServiceUnavailableError(
            "schema_changed",
            "Another release of logitd has migrated the database. Restart with that release.",
        )


def _check_privileges(transaction: Transaction) -> None:
    """Raise `SetupError` if the role lacks a privilege that a later request or job would need."""
    for table_name in metadata.tables:
        privileges = ("SELECT", "INSERT", "UPDATE", "DELETE")
        checks = (
            func.has_table_privilege(func.to_regclass(table_name), privilege)
            for privilege in privileges
        )
        # The result is NULL for a table that a later revision creates.
        if transaction.scalar(select(and_(*checks))) is False:
            raise create_privilege_error(table_name)


@cache
def _list_revisions() -> list[str]:
    """Return the IDs of all migrations, newest first."""
    return [
        script.revision for script in ScriptDirectory.from_config(_build_config()).walk_revisions()
    ]


def _build_config() -> Config:
    """Return an Alembic configuration that points at `MIGRATIONS_DIRECTORY`."""
    config = Config()
    config.set_main_option("script_location", str(MIGRATIONS_DIRECTORY).replace("%", "%%"))
    return config
