"""The hook in conftest.py that reports skipped tests as failures in CI."""

import subprocess
import sys

import pytest

from tests.support.tables import ROOT

SKIPPED_TESTS = """
import pytest

@pytest.fixture
def program():
    pytest.skip("no program")

def test_fixture(program): ...

@pytest.mark.skipif(True, reason="no data")
def test_marker(): ...

def test_body():
    pytest.skip("no database")
"""


@pytest.mark.parametrize(
    ("ci", "exit_code", "summary"), [("true", 1, "1 failed, 3 errors"), ("", 0, "4 skipped")]
)
def test_skip_is_failure_only_in_ci(tmp_path, monkeypatch, ci, exit_code, summary):
    (tmp_path / "test_functions.py").write_text(SKIPPED_TESTS)
    (tmp_path / "test_module.py").write_text("import pytest; pytest.importorskip('no_package')")
    monkeypatch.setenv("CI", ci)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    options = ["-p", "tests.conftest", "--disable-plugin-autoload"]
    command = [sys.executable, "-m", "pytest", *options, "--continue-on-collection-errors", "-rs"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == exit_code, result.stdout + result.stderr
    for expected in (summary, "no program", "no data", "no database", "no_package"):
        assert expected in result.stdout
