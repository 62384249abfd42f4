"""The staging directory of a restore, and its manifest of the dataset files to be stored.

Callers hold the database's maintenance lock, so an existing directory is never in use by another
restore.
"""

import shutil
from dataclasses import dataclass
from pathlib import Path

from service.settings import SetupError
from service.storage import disk


@dataclass(frozen=True)
class RestoreStaging:
    """The staging directory beside `database_file`."""

    database_file: Path

    @property
    def directory(self) -> Path:
        return Path(f"{self.database_file}-restore")

    @property
    def _manifest_path(self) -> Path:
        return self.directory / "manifest"

    def write_manifest(self, instance_id: str, dataset_ids: list[str]) -> None:
        """Record the dataset files that the restore is about to create."""
        temporary_path = self._manifest_path.with_suffix(".draft")
        temporary_path.write_text("\n".join([instance_id, *dataset_ids]))
        disk.fsync_path(temporary_path)
        temporary_path.rename(self._manifest_path)
        disk.fsync_path(self.directory)

    def read_manifest(self) -> tuple[str, list[str]] | None:
        """Return the instance ID and dataset IDs of an unfinished restore, or None."""
        if self.database_file.exists() or not self._manifest_path.exists():
            return None
        instance_id, *dataset_ids = self._manifest_path.read_text().splitlines()
        return instance_id, dataset_ids

    def check_finished(self) -> None:
        """Raise `SetupError` if a killed restore has stored dataset files but no database."""
        if self.read_manifest():
            raise SetupError(
                f"A restore of {self.database_file} was interrupted. Run `logitd restore` again, "
                "which first removes the files that the interrupted one stored."
            )

    def remove(self) -> None:
        """Delete the staging directory, if it exists."""
        if self.directory.exists():
            shutil.rmtree(self.directory)
