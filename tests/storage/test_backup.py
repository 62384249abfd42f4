"""Backup and restore, and compatibility with the backups of earlier schemas."""

import json
import math
import shutil
import signal
import stat
import subprocess
import sys
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from service.settings import Settings, SetupError
from service.storage.backup import restore_backup
from service.storage.database import Database
from service.storage.migration import migrate_database
from service.storage.storage import Storage
from tests.support.client import ApiClient, assert_success
from tests.support.databases import create_empty_database
from tests.support.servers import ADMIN_KEY, Server, build_environment, wait_until
from tests.support.storage import STORED_BACKUPS, copy_rows_to_postgres, run_logitd
from tests.support.tables import make_mixed_table, to_records


def test_backup_is_consistent_during_uploads_and_deletions(tmp_path):
    def replace_datasets(previous):
        while not stop_event.is_set():
            previous, old = api.upload_dataset(make_mixed_table()), previous
            api.delete(f"/datasets/{old}")

    backup = tmp_path / "backup.zip"
    stop_event = threading.Event()
    rows = to_records(make_mixed_table())
    with Server(tmp_path, admin_key=ADMIN_KEY) as server, ThreadPoolExecutor() as pool:
        api = server.api
        model, key = api.train_model(make_mixed_table()), api.create_key("train")["key"]
        before = api.predict(model, rows)
        futures = [
            pool.submit(replace_datasets, api.upload_dataset(make_mixed_table())) for _ in range(2)
        ]
        result = run_logitd(tmp_path, "backup", backup)
        stop_event.set()
        assert (result.returncode, [future.result() for future in futures]) == (0, [None, None]), (
            result
        )
    assert stat.S_IMODE(backup.stat().st_mode) == 0o600
    assert "exists" in run_logitd(tmp_path, "backup", backup).stderr
    assert "never overwrites a database" in run_logitd(tmp_path, "restore", backup).stderr

    (restore_directory := tmp_path / "elsewhere").mkdir()
    assert run_logitd(restore_directory, "restore", backup).returncode == 0
    with Server(restore_directory) as server, ApiClient(server.url, key) as api:
        assert api.predict(model, rows) == before
        datasets = assert_success(api.get("/datasets"))["items"]
        assert len(datasets) >= 3
        for dataset in datasets:
            assert api.train_model(dataset["id"])["theta"] == model["theta"]


def test_corrupt_backup_restores_nothing(tmp_path):
    content = bytearray(STORED_BACKUPS[0].read_bytes())
    content[len(content) // 2] ^= 1
    (backup := tmp_path / "backup.zip").write_bytes(content)
    assert "corrupt" in run_logitd(tmp_path, "restore", backup).stderr
    assert [path.name for path in (tmp_path / "data").iterdir()] == ["logitd.sqlite-lock"]


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [({}, "no database"), ({"database_url": "postgresql://127.0.0.1:1/x"}, "pg_dump")],
)
def test_backup_rejects_missing_or_postgres_database(tmp_path, settings, expected_message):
    assert (
        expected_message
        in run_logitd(tmp_path, "backup", tmp_path / "backup.zip", **settings).stderr
    )


def run_until_killed(tmp_path, function, *arguments):
    """Run `logitd` with `arguments`, and SIGKILL its process group when `function` returns."""
    script = f"""
import os, signal
from service.cli import main
from service.storage import backup, file_store
original = {function}
{function} = lambda *arguments: (original(*arguments), os.killpg(0, signal.SIGKILL))
main()
"""
    command = [sys.executable, "-c", script, *arguments]
    process = subprocess.run(command, env=build_environment(tmp_path), start_new_session=True)
    assert process.returncode == -signal.SIGKILL


def test_killed_restore_or_backup_leaves_no_files(tmp_path):
    settings = Settings(tmp_path / "data")
    run_until_killed(tmp_path, "file_store.DatasetFiles.put", "restore", STORED_BACKUPS[-1])
    assert list(settings.dataset_directory.rglob("*.parquet"))
    with pytest.raises(SetupError, match="interrupted"):
        Storage.open(settings)
    with pytest.raises(SetupError, match="corrupt"):
        restore_backup(settings, Path(__file__))
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["logitd.sqlite-lock"]
    dataset_count = restore_backup(settings, STORED_BACKUPS[0])
    assert len(list(tmp_path.rglob("*.parquet"))) == dataset_count
    assert list(tmp_path.rglob("*.sqlite")) == [settings.data_directory / "logitd.sqlite"]

    run_until_killed(
        tmp_path, "backup._write_archive", "backup", tmp_path / "backups" / "backup.zip"
    )
    wait_until(lambda: not list((tmp_path / "backups").iterdir()))


def assert_recorded_responses(api, backup_path):
    """Replay the requests recorded beside `backup_path`, and compare the responses."""
    for request in json.loads(backup_path.with_suffix(".json").read_text()):
        with ApiClient(api.base_url, request.get("key", ADMIN_KEY)) as client:
            response = assert_success(
                client.request(request["method"], request["path"], json=request["body"])
            )
        assert_compatible(request["answer"], response)
    # A rollback can return to a version that was live before promotions were recorded.
    before = assert_success(api.get("/models/line"))["version"]
    api.create_model([0, 1, 1], name="line")
    assert assert_success(api.post("/models/line/rollback"))["version"] == before


def assert_compatible(expected, actual):
    """Assert that `actual` equals `expected`, apart from added members and rounding."""
    if isinstance(expected, dict):
        for name in expected:
            assert_compatible(expected[name], actual[name])
    elif isinstance(expected, list):
        for pair in zip(expected, actual, strict=True):
            assert_compatible(*pair)
    else:
        assert actual == (
            pytest.approx(expected, abs=1e-7) if isinstance(expected, float) else expected
        )


@pytest.mark.parametrize("backup_path", STORED_BACKUPS, ids=lambda path: path.stem)
def test_stored_backup_gives_recorded_responses_on_sqlite(tmp_path, backup_path):
    assert run_logitd(tmp_path, "restore", backup_path).returncode == 0
    with Server(tmp_path, admin_key=ADMIN_KEY) as server:
        assert_recorded_responses(server.api, backup_path)


@pytest.mark.parametrize("backup_path", STORED_BACKUPS, ids=lambda path: path.stem)
def test_stored_backup_gives_recorded_responses_on_postgres(tmp_path, backup_path):
    with create_empty_database("postgres") as url, zipfile.ZipFile(backup_path) as backup:
        backup.extractall(tmp_path)
        with closing(Database(Settings(tmp_path, url))) as database:
            migrate_database(database, target_revision=backup_path.stem)
        instance_id = copy_rows_to_postgres(tmp_path / "logitd.sqlite", url)
        shutil.copytree(tmp_path / "datasets", tmp_path / "data" / "datasets" / instance_id)
        with Server(tmp_path, admin_key=ADMIN_KEY, database_url=url) as server:
            assert_recorded_responses(server.api, backup_path)


@pytest.mark.parametrize("backup_path", STORED_BACKUPS, ids=lambda path: path.stem)
def test_stored_versions_report_contrasts_and_keep_valid_errors(tmp_path, backup_path):
    assert run_logitd(tmp_path, "restore", backup_path).returncode == 0
    with Server(tmp_path, admin_key=ADMIN_KEY) as server:
        coefficients = assert_success(server.api.get("/models/mixed:1"))["theta"][0]["coefficients"]
        penalized, unpenalized = (
            server.api.get_summary({"ref": ref}) for ref in ("mixed:1", "plans:1")
        )
        page = server.api.get("/ui/models/mixed:1").text
    (term,) = [term for term in penalized["terms"] if term["term"] == "plan=pro"]
    expected = math.exp(coefficients["plan=pro"] - coefficients["plan=basic"])
    assert (term["odds_ratio"], term["reference"]) == (pytest.approx(expected), "basic")
    assert f"{expected:.4f}" in page
    assert (unpenalized["interval_method"], unpenalized["reason"]) == ("wald", None)
    for term in unpenalized["terms"]:
        assert term["odds_ratio_low"] < term["odds_ratio"] < term["odds_ratio_high"]
