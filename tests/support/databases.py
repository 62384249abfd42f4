"""Empty SQLite and Postgres databases."""

import os
from contextlib import contextmanager

import psycopg
import pytest
from sqlalchemy import make_url

from tests.support.client import make_unique_name

DATABASE_KINDS = ("sqlite", "postgres")


@contextmanager
def create_empty_database(kind):
    """Yield the URL of a new database of `kind`, or None for the default SQLite database."""
    if kind == "sqlite":
        yield None
        return
    if not (server := os.environ.get("LOGITD_TEST_POSTGRES_URL")):
        pytest.skip("LOGITD_TEST_POSTGRES_URL is not set")
    name = f"logitd_{make_unique_name()}"
    with psycopg.connect(server, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
        try:
            yield make_url(server).set(database=name).render_as_string(hide_password=False)
        finally:
            connection.execute(f"DROP DATABASE {name} WITH (FORCE)")
