"""Each installation method, followed by a smoke test."""

import shutil
import sys

import pytest

from tests.packaging.steps import check_docs, check_train_and_predict, run_command, wait_until_ready
from tests.support.client import ApiClient
from tests.support.servers import Process, find_free_port

pytestmark = pytest.mark.packaging


@pytest.fixture
def bin_directory(tmp_path):
    """Return the `bin` directory of an empty virtual environment."""
    run_command(sys.executable, "-m", "venv", tmp_path / "venv")
    return tmp_path / "venv" / "bin"


def check_server(command, port, directory):
    """Start a server with `command`, and run the smoke test against `port`."""
    with Process(command, directory) as server, ApiClient(f"http://127.0.0.1:{port}") as api:
        wait_until_ready(server, api)
        check_train_and_predict(api)
        check_docs(api)


def check_installed_server(bin_directory, directory):
    """Run the smoke test on the `logitd` that is installed in `bin_directory`."""
    port = find_free_port()
    check_server([bin_directory / "logitd", "serve", "--port", str(port)], port, directory)


def test_wheel_install_passes_smoke_test(checkout, bin_directory, tmp_path, monkeypatch):
    run_command(
        bin_directory / "pip", "wheel", "--no-deps", "--wheel-dir", "dist", ".", cwd=checkout
    )
    (wheel,) = checkout.glob("dist/*.whl")
    run_command(
        bin_directory / "pip", "install", "--constraint", checkout / "constraints.txt", wheel
    )
    shutil.rmtree(checkout)
    monkeypatch.chdir(tmp_path)
    check_installed_server(bin_directory, tmp_path)


def test_unpinned_git_install_passes_smoke_test(checkout, bin_directory, tmp_path, monkeypatch):
    git = ["git", "-C", checkout, "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    run_command(*git, "init")
    run_command(*git, "add", ".")
    run_command(*git, "commit", "--no-gpg-sign", "--message", "Everything")
    run_command(bin_directory / "pip", "install", f"git+{checkout.as_uri()}")
    shutil.rmtree(checkout)
    monkeypatch.chdir(tmp_path)
    check_installed_server(bin_directory, tmp_path)


def test_make_run_installs_pinned_versions_and_serves(checkout, tmp_path, monkeypatch):
    # The first run installs the dependencies, which can exceed the server start timeout.
    monkeypatch.setattr("tests.support.servers.TIMEOUT_SECONDS", 600)
    monkeypatch.chdir(checkout)
    port = find_free_port()
    check_server(["make", "run", f"PORT={port}"], port, tmp_path)

    installed = (
        run_command(".venv/bin/pip", "freeze", "--exclude-editable").lower().replace("_", "-")
    )
    assert set(installed.split()) <= set((checkout / "constraints.txt").read_text().split())

    for changed_file in ("constraints.txt", "pyproject.toml"):
        assert "pip install" not in run_command("make", "--dry-run", "run")
        assert "pip install" in run_command("make", "--dry-run", f"--what-if={changed_file}", "run")
