import os
import shutil

import pytest

from tests.packaging.steps import ROOT, run_command


@pytest.fixture
def checkout(tmp_path):
    """Return a copy of the working tree with the files that a fresh clone would have."""
    directory = tmp_path / "checkout"
    listing = run_command(
        "git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT
    )
    for name in listing.split("\0"):
        if (ROOT / name).is_file():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, directory / name)
    return directory


@pytest.fixture(autouse=True)
def _clean_make_environment(monkeypatch):
    """Remove the variables of an outer `make test`, which every nested make would inherit."""
    for name in [name for name in os.environ if name.startswith("MAKE")]:
        monkeypatch.delenv(name)
