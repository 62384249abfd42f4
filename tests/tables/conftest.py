"""Fixtures that convert a file in process and return the stored table."""

import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import polars as pl
import pytest

from service.errors import ServiceError
from service.subprocesses import run_in_subprocess
from service.tables import limits
from service.tables.convert import convert_file
from service.tables.options import ReadOptions
from service.tables.profile import TableProfile


@dataclass(frozen=True)
class StoredTable:
    """The profile, contents and Parquet metadata of a converted file."""

    profile: TableProfile
    frame: pl.DataFrame
    metadata: dict

    @property
    def values(self):
        return self.frame.to_dict(as_series=False)

    @property
    def types(self):
        return {column.name: column.type for column in self.profile.columns}

    @property
    def warnings(self):
        return [warning.code for warning in self.profile.warnings]

    def get_column(self, name):
        return next(column for column in self.profile.columns if column.name == name)


def _read_table(content, in_subprocess=False, **options):
    """Convert `content`, checking that no temporary file or path leaks.

    Set `in_subprocess` for a file that can crash its reader.
    """
    with tempfile.TemporaryDirectory() as directory:
        source, destination = Path(directory, "upload"), Path(directory, "table.parquet")
        if isinstance(content, pl.DataFrame):
            content.write_parquet(source)
        else:
            source.write_bytes(content.encode() if isinstance(content, str) else content)
        operation = partial(convert_file, source, destination, ReadOptions(**options))
        try:
            profile = run_in_subprocess(operation, input_bytes=0) if in_subprocess else operation()
        except ServiceError as error:
            failure = error
        else:
            assert set(Path(directory).iterdir()) == {source, destination}
            frame = pl.read_parquet(destination.read_bytes())
            return StoredTable(profile, frame, pl.read_parquet_metadata(destination))
        assert directory not in failure.detail
        assert in_subprocess or list(Path(directory).iterdir()) == [source]
        raise failure


@pytest.fixture(scope="session")
def read_table():
    """Return a function that converts text, bytes, or a data frame written as Parquet."""
    return _read_table


@pytest.fixture(scope="session")
def get_read_error():
    """Return a function that converts a file and returns the ServiceError that it must raise."""

    def get_error(content, **options):
        with pytest.raises(ServiceError) as exception_info:
            _read_table(content, **options)
        return exception_info.value

    return get_error


@pytest.fixture(scope="session")
def read_column():
    """Return a function that converts a CSV file with `cells` as its first column, and a label."""

    def read_cells(cells, name="x", **options):
        rows = "".join(f'"{cell}",{index % 2}\n' for index, cell in enumerate(cells))
        return _read_table(f"{name},y\n{rows}", header=True, **options)

    return read_cells


@pytest.fixture
def small_batches(monkeypatch):
    """Lower the batch sizes, so that a table of a few hundred rows spans several batches."""
    monkeypatch.setattr(limits, "BATCH_CHARACTERS", 400)
    monkeypatch.setattr(limits, "BATCH_CELLS", 100)
