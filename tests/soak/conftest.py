"""Fixtures of the soak tests."""

import shutil
from contextlib import nullcontext

import pytest

from tests.support.databases import DATABASE_KINDS
from tests.support.postgres import PostgresServer


@pytest.fixture
def workload_fraction(request):
    """Return the fraction of the full workload to run, according to --size."""
    return 1 if request.config.getoption("--size") == "full" else 0.1


@pytest.fixture(params=DATABASE_KINDS)
def postgres(request):
    """Yield None for SQLite, then a dedicated Postgres server."""
    with PostgresServer() if request.param == "postgres" else nullcontext() as postgres_server:
        yield postgres_server


@pytest.fixture
def wrk():
    """Return the path of the wrk executable, or skip the test."""
    return shutil.which("wrk") or pytest.skip("wrk is not installed")
