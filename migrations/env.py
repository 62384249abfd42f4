"""The Alembic environment. It uses the connection that `migrate_database` opened and locked."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], transactional_ddl=True)
context.run_migrations()
