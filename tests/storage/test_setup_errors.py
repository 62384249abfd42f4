"""Connection poolers, and the errors for a misconfigured database or directory."""

import os
import pwd
import tempfile
import threading
from contextlib import closing
from pathlib import Path

import psycopg
import pytest
from sqlalchemy import make_url

from service.settings import Settings, SetupError
from service.storage import backup
from service.storage.storage import Storage
from tests.support.client import make_unique_name
from tests.support.databases import create_empty_database
from tests.support.pgbouncer import PASSWORD, run_pgbouncer
from tests.support.servers import Server
from tests.support.storage import STORED_BACKUPS, run_logitd
from tests.support.tables import make_mixed_table, to_records


@pytest.fixture
def postgres_url():
    with create_empty_database("postgres") as url:
        yield url


def replace_url_parts(url, **parts):
    return make_url(url).set(**parts).render_as_string(hide_password=False)


def assert_setup_error(settings, pattern):
    """Assert that startup is not retried, and fails with a one-line error matching `pattern`."""
    (stop_event := threading.Event()).set()
    with pytest.raises(SetupError, match=pattern) as raised:
        Storage.open_with_retry(settings, stop_event)
    assert "\n" not in str(raised.value)
    assert PASSWORD not in str(raised.value)


def test_service_works_behind_pgbouncer_without_session_state(tmp_path, postgres_url):
    with run_pgbouncer(postgres_url) as url, Server(tmp_path, database_url=url) as server:
        api = server.api
        model = api.train_model(dataset := api.upload_dataset(make_mixed_table()))
        assert len(api.predict(model, to_records(make_mixed_table())[:3])) == 3
        for path in (f"/datasets/{dataset}", f"/models/{model['name']}?all=true"):
            assert api.delete(path).status_code == 204
        assert not server.find_log_records(level="error") + server.find_log_records(level="warning")
        with psycopg.connect(url) as connection:
            for source in (
                "pg_prepared_statements",
                "pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()",
                "pg_settings WHERE source = 'session' AND name LIKE '%timeout'",
            ):
                assert connection.execute(f"SELECT * FROM {source}").fetchall() == []
        wrong_password_url = replace_url_parts(url, password=f"wrong-{PASSWORD}")
        assert_setup_error(
            Settings(tmp_path, wrong_password_url), "authentication failed.*PGPASSWORD"
        )
        assert_setup_error(
            Settings(tmp_path, replace_url_parts(url, database="absent")), "createdb"
        )


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "LATIN1"])
def test_open_rejects_missing_or_non_utf8_database(tmp_path, postgres_url, encoding):
    settings = Settings(
        tmp_path, replace_url_parts(postgres_url, database=(name := make_unique_name()))
    )
    assert_setup_error(settings, f'"{name}" does not exist.*createdb')
    with psycopg.connect(postgres_url, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name} TEMPLATE template0 ENCODING {encoding} LOCALE 'C'")
        try:
            assert_setup_error(settings, f"encoding {encoding}.*UTF8")
        finally:
            admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


def test_open_rejects_unprivileged_role_and_read_only_server(tmp_path, postgres_url):
    role = make_unique_name()
    settings = Settings(tmp_path, replace_url_parts(postgres_url, username=role, password=PASSWORD))
    assert_setup_error(settings, "Correct the user")
    with psycopg.connect(postgres_url, autocommit=True) as admin:
        admin.execute(f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'")
        try:
            admin.execute("REVOKE CREATE ON SCHEMA public FROM PUBLIC")
            assert_setup_error(settings, "permission denied for schema.*grant")
            Storage.open(Settings(tmp_path, postgres_url)).database.close()
            assert_setup_error(settings, "permission denied for table.*grant")
            admin.execute(f"GRANT SELECT ON ALL TABLES IN SCHEMA public TO {role}")
            assert_setup_error(settings, "cannot read and write the table.*grant")
        finally:
            admin.execute(f"DROP OWNED BY {role}; DROP ROLE {role}")
    with create_empty_database("postgres") as url:
        read_only_url = replace_url_parts(
            url, query={"options": "-c default_transaction_read_only=on"}
        )
        assert_setup_error(Settings(tmp_path, read_only_url), "read-only.*primary")


def test_corrupt_sqlite_file_gives_one_line_error(tmp_path):
    Storage.open(settings := Settings(tmp_path / "data")).database.close()
    database_path = settings.data_directory / "logitd.sqlite"
    database_path.write_bytes(database_path.read_bytes()[:100] + b"\xff" * 20_000)
    assert_setup_error(settings, "malformed.*logitd restore")
    with pytest.raises(SetupError, match=r"malformed.*logitd restore"):
        backup.create_backup(settings, tmp_path / "backup.zip")
    database_path.write_text("This is not a database. " * 100)
    result = run_logitd(tmp_path, "serve", "--port=0")
    (line,) = result.stderr.splitlines()
    assert (result.returncode, "not a database" in line, str(database_path) in line) == (
        1,
        True,
        True,
    )


@pytest.fixture
def unprivileged_directory():
    """Yield a data directory's parent, and run the test as its owner, who is not root."""
    with tempfile.TemporaryDirectory() as name:
        backup.restore_backup(Settings(Path(name) / "data"), STORED_BACKUPS[-1])
        with closing(Storage.open(Settings(Path(name) / "data")).database):
            (Path(name) / "backup.zip").write_bytes(STORED_BACKUPS[-1].read_bytes())
        original_id = os.getuid()
        user_id = original_id or pwd.getpwnam("nobody").pw_uid
        for path in (Path(name), *Path(name).rglob("*")):
            os.chown(path, user_id, -1)
        os.seteuid(user_id)
        try:
            yield Path(name)
        finally:
            os.seteuid(original_id)


def test_read_only_file_or_directory_gives_one_line_error(unprivileged_directory):
    settings = Settings(data_directory := unprivileged_directory / "data")
    for path in (data_directory / "logitd.sqlite", data_directory):
        path.chmod(0o500)
        pattern = f"Cannot use {path}: .*write access"
        assert_setup_error(settings, pattern)
        with pytest.raises(SetupError, match=pattern):
            backup.create_backup(settings, unprivileged_directory / "new.zip")
    assert_setup_error(Settings(data_directory / "new"), "Permission denied.*write access")
    with pytest.raises(SetupError, match=r"Permission denied.*write access"):
        backup.restore_backup(
            Settings(data_directory / "new"), unprivileged_directory / "backup.zip"
        )
