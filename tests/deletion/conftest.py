"""Fixtures that run the deletion tests on both SQLite and Postgres."""

from contextlib import closing

import pytest

from service.settings import Settings
from service.storage.storage import Storage
from tests.support.databases import DATABASE_KINDS


@pytest.fixture(params=["server", "postgres_server"], ids=DATABASE_KINDS)
def any_database_server(request):
    """Return each shared server in turn: SQLite, then Postgres."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def api(any_database_server):
    return any_database_server.api


@pytest.fixture
def storage(any_database_server):
    """Yield the server's database and dataset files, opened in the test's own process."""
    url = any_database_server.environment.get("LOGITD_DATABASE_URL")
    server_storage = Storage.open(Settings(any_database_server.directory / "data", url))
    with closing(server_storage.database):
        yield server_storage
