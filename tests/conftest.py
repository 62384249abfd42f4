import os

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("tests.support")

from tests.support.databases import DATABASE_KINDS, create_empty_database  # noqa: E402
from tests.support.servers import ADMIN_KEY, Server  # noqa: E402

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.register_profile(
    "fuzz", settings.get_profile("seeded"), derandomize=False, max_examples=1000, print_blob=True
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--size", choices=["full", "short"], default="full", help="Size of the soak tests."
    )
    parser.addoption(
        "--fuzz-seconds", type=float, default=0, help="Duration of each module in tests/fuzz."
    )


@pytest.hookimpl(wrapper=True)
def fail_skipped_in_ci():
    """With CI=true, report a skipped test or module as failed, so that no check is lost."""
    report = yield
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("CI") == "true":
        path, line_number, reason = report.longrepr
        report.outcome = "failed"
        report.longrepr = f"{path}:{line_number}: {reason}. With CI=true, a skip is a failure."
    return report


pytest_runtest_makereport = pytest_make_collect_report = fail_skipped_in_ci


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Yield the shared server on SQLite. Tests that use it must choose unique names."""
    with Server(tmp_path_factory.mktemp("sqlite"), admin_key=ADMIN_KEY) as running_server:
        yield running_server


@pytest.fixture(scope="session")
def postgres_server(tmp_path_factory):
    """Yield the shared server on Postgres."""
    directory = tmp_path_factory.mktemp("postgres")
    with (
        create_empty_database("postgres") as url,
        Server(directory, admin_key=ADMIN_KEY, database_url=url) as running_server,
    ):
        yield running_server


@pytest.fixture(scope="session")
def wsgi_server(server):
    """Yield the Flask application under plain gunicorn, on the data directory of `server`."""
    with Server(server.directory, plain_wsgi=True, admin_key=ADMIN_KEY) as running_server:
        yield running_server


@pytest.fixture(scope="session")
def api(server):
    return server.api


@pytest.fixture(params=["server", "postgres_server"], ids=DATABASE_KINDS)
def any_database_api(request):
    """Return a client of each shared server in turn: SQLite, then Postgres."""
    return request.getfixturevalue(request.param).api


@pytest.fixture(params=["server", "wsgi_server"], ids=["fast_path", "flask"])
def any_server(request):
    """Return each request path in turn: `logitd serve` with its fast path, then Flask alone."""
    return request.getfixturevalue(request.param)


@pytest.fixture(params=DATABASE_KINDS)
def database_url(request):
    """Yield the URL of an empty database of each kind; None selects SQLite."""
    with create_empty_database(request.param) as url:
        yield url


@pytest.fixture
def hide_package(tmp_path, monkeypatch):
    """Return a function that makes a package unimportable in processes started later."""

    def block_import(package):
        (tmp_path / "sitecustomize.py").write_text(f"import sys; sys.modules[{package!r}] = None")
        monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")

    return block_import
