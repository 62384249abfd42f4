"""Process lifecycle: crashes, restarts, concurrent processes and startup failures."""

import os
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tests.support.client import assert_success
from tests.support.servers import (
    LOGITD_COMMAND,
    WORKER_PROCESS,
    Process,
    Server,
    build_environment,
    wait_until,
    wait_until_fitting,
)
from tests.support.tables import (
    ENDLESS_JOB_OPTIONS,
    SLOW_JOB_OPTIONS,
    build_columns,
    make_mixed_table,
    make_numeric_data,
    to_records,
)


def test_state_survives_sigkill_and_the_interrupted_job_is_retried(tmp_path, database_url):
    def capture_state(api):
        paths = ["/datasets", f"/jobs/{model['job']}", f"/jobs/{model['job']}/history"]
        paths += [f"/models/{model['name']}{suffix}" for suffix in ("", "/history", "/summary")]
        return [
            api.post_predict(model["name"], to_records(make_mixed_table()), explain=True).text,
            *(assert_success(api.get(path)) for path in paths),
        ]

    with Server(tmp_path, database_url=database_url) as server:
        dataset = server.api.upload_dataset(make_mixed_table())
        model = server.api.train_model(dataset, lam=0)
        expected = capture_state(server.api)
        job = assert_success(server.api.submit_job(dataset, **SLOW_JOB_OPTIONS))
        wait_until_fitting(server.api, job)
    with Server(tmp_path, database_url=database_url) as server:
        assert capture_state(server.api) == expected
        job = server.api.get_job(job, wait=60)
        assert job.items() >= {"status": "succeeded", "version": 1}.items()


def test_serve_restarts_its_worker_and_leaves_no_orphans(tmp_path):
    with Server(tmp_path) as server:
        dataset = server.api.upload_dataset(make_mixed_table())
        os.kill(server.wait_for_pids(WORKER_PROCESS)[0], signal.SIGKILL)
        assert server.api.train_model(dataset)["converged"]
        job = assert_success(server.api.submit_job(dataset, **ENDLESS_JOB_OPTIONS))
        wait_until_fitting(server.api, job)
        server.process.kill()
        wait_until(lambda: not server.list_descendants())


def test_several_workers_run_each_job_once(tmp_path, database_url):
    with ExitStack() as stack:
        for _ in range(2):
            stack.enter_context(
                Process([*LOGITD_COMMAND, "worker"], tmp_path, database_url=database_url)
            )
        api = stack.enter_context(
            Server(tmp_path, "--no-worker", "--workers=2", database_url=database_url)
        ).api
        dataset = api.upload_dataset(build_columns(*make_numeric_data()))
        with ThreadPoolExecutor(8) as pool:
            jobs = list(
                pool.map(
                    lambda _: assert_success(api.submit_job(dataset, model="shared")), range(24)
                )
            )
        assert sorted(job["version"] for job in jobs) == list(range(1, 25))
        assert assert_success(api.get("/models/shared"))["version"] == 24


def test_concurrent_migrations_of_an_empty_database_succeed(tmp_path, database_url):
    with ExitStack() as stack:
        command = [*LOGITD_COMMAND, "migrate"]
        migrations = [
            stack.enter_context(Process(command, tmp_path, database_url=database_url))
            for _ in range(4)
        ]
        exit_codes = [migration.process.wait() for migration in migrations]
        assert exit_codes == [0] * 4, [migration.log for migration in migrations]


def test_model_changes_propagate_to_other_processes(server, wsgi_server):
    name, other_api = server.api.create_model([0, 1, 1]), wsgi_server.api
    assert assert_success(other_api.post_predict(name, []))["version"] == 1
    server.api.create_model([1, 1, 1], name=name)
    wait_until(lambda: assert_success(other_api.post_predict(name, []))["version"] == 2)
    server.api.delete(f"/models/{name}?all=true")
    wait_until(lambda: other_api.post_predict(name, []).status_code == 404)


def test_cached_model_is_served_while_the_database_is_locked(tmp_path):
    with Server(tmp_path, "--no-worker") as server:
        expected = server.api.predict(name := server.api.create_model([0, 1, 1]), [[1, 1]])
        lock_connection = sqlite3.connect(tmp_path / "data" / "logitd.sqlite", isolation_level=None)
        lock_connection.execute("BEGIN EXCLUSIVE")
        assert server.api.predict(name, [[1, 1]]) == expected
        lock_connection.close()


def test_serving_does_not_import_onnx_polars_or_scipy():
    script = "import sys, service.server.asgi; print({'onnx', 'polars', 'scipy'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


@pytest.mark.parametrize(
    ("command", "settings", "expected_message"),
    [
        ("migrate", {"database_url": "mysql://me:secret@127.0.0.1/x"}, "postgresql://"),
        ("migrate", {"database_url": "sqlite://"}, "sqlite:///FILE"),
        (
            "migrate",
            {"database_url": "postgresql://me:secret@127.0.0.1:1/x"},
            "database is unavailable",
        ),
        ("migrate", {"database_url": "postgresql://me:top@secret@127.0.0.1:1/x"}, "%40"),
        ("migrate", {"queued_jobs": "many"}, "LOGITD_QUEUED_JOBS"),
        ("key", {}, "No key has been generated"),
    ],
)
def test_startup_failure_prints_the_cause_without_secrets(
    tmp_path, command, settings, expected_message
):
    result = subprocess.run(
        [*LOGITD_COMMAND, command],
        env=build_environment(tmp_path, **settings),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1
    assert expected_message in result.stderr
    assert "Traceback" not in result.stderr
    assert "secret" not in result.stderr
