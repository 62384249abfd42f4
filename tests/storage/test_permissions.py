"""The service's files are private, and the operator's directories keep their modes."""

import os
import stat
from contextlib import closing
from pathlib import Path

import pytest

from service.settings import Settings
from service.storage import backup
from service.storage.storage import Storage
from tests.support.storage import STORED_BACKUPS
from tests.support.tables import make_mixed_table


@pytest.fixture(autouse=True)
def permissive_umask():
    previous = os.umask(0)
    yield
    os.umask(previous)


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def find_shared_paths(directory):
    """Return the paths under `directory` that grant any access to the group or to others."""
    return {path for path in directory.rglob("*") if get_mode(path) & 0o077}


def store_dataset(storage, dataset_id):
    with storage.files.temporary_directory() as temporary_directory:
        (temporary_directory / "file").touch()
        storage.files.put(dataset_id, temporary_directory / "file")
    return storage.files.get_location(dataset_id)


def test_running_service_creates_only_private_files(any_server):
    any_server.api.train_model(make_mixed_table())
    any_server.api.get_metric("predictions_total")
    data_directory = Path(any_server.environment["LOGITD_DATA_DIR"])
    assert list((data_directory / "metrics").glob("*/*.json"))
    assert find_shared_paths(data_directory) == set()


def test_restored_and_existing_files_are_private_in_shared_directories(tmp_path):
    directories = [tmp_path / name for name in ("a", "b", "c")]
    data_directory, database_directory, dataset_directory = directories
    unrelated = [directory / "notes.txt" for directory in directories]
    for path in unrelated:
        path.parent.mkdir(mode=0o755)
        path.touch(mode=0o644)
    expected = {*directories, *unrelated}
    settings = Settings(
        data_directory, f"sqlite:///{database_directory}/db", dataset_url=str(dataset_directory)
    )
    backup.restore_backup(settings, STORED_BACKUPS[-1])
    with closing((storage := Storage.open(settings)).database):
        store_dataset(storage, "new")
        assert find_shared_paths(tmp_path) == expected

        (data_directory / "metrics" / "0.json").touch()
        for path in set(tmp_path.rglob("*")) - expected - {database_directory / "db-lock"}:
            path.chmod(0o755 if path.is_dir() else 0o644)
        Storage.open(settings).database.close()
        assert find_shared_paths(tmp_path) == expected


def test_datasets_inherit_group_access_of_their_directory(tmp_path):
    with closing((storage := Storage.open(Settings(tmp_path))).database):
        old_file = store_dataset(storage, "earlier")
        shared_directories = {old_file.parent, old_file.parent.parent}
        for directory in shared_directories:
            directory.chmod(0o750)
        old_file.chmod(0o644)
        Storage.open(Settings(tmp_path)).database.close()
        new_file = store_dataset(storage, "later")
    assert find_shared_paths(tmp_path) == {*shared_directories, old_file, new_file}
    assert (get_mode(old_file), get_mode(new_file)) == (0o640, 0o640)
