"""Job recovery after a worker or its trainer is killed, frozen or stopped."""

import os
import resource
import signal
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psutil
import pytest

from tests.support.client import assert_success
from tests.support.servers import (
    ADMIN_KEY,
    LOGITD_COMMAND,
    TRAINER_PROCESS,
    WORKER_PROCESS,
    Process,
    Server,
    build_request_head,
    wait_until,
    wait_until_fitting,
)
from tests.support.tables import (
    ENDLESS_JOB_OPTIONS,
    SLOW_JOB_OPTIONS,
    build_columns,
    make_mixed_table,
    make_numeric_data,
)


def assert_retried_with_one_version(api, job):
    finished_job = api.get_job(job, wait=60)
    assert finished_job["status"] == "succeeded"
    assert (finished_job["version"], finished_job["attempts"]) == (1, 2)
    assert len(assert_success(api.get(f"/models/{job['model']}/versions"))["items"]) == 1


@pytest.mark.parametrize(
    ("process_command", "signal_number"),
    [
        (WORKER_PROCESS, signal.SIGKILL),
        (TRAINER_PROCESS, signal.SIGKILL),
        (TRAINER_PROCESS, signal.SIGSTOP),
    ],
    ids=["worker killed", "trainer killed", "trainer frozen"],
)
def test_interrupted_job_is_retried_and_creates_one_version(
    tmp_path, process_command, signal_number
):
    with Server(tmp_path) as server:
        job = assert_success(server.api.submit_job(make_mixed_table(), **SLOW_JOB_OPTIONS))
        wait_until_fitting(server.api, job)
        os.kill(server.wait_for_pids(process_command)[0], signal_number)
        assert_retried_with_one_version(server.api, job)


def test_trainer_killed_while_idle_is_replaced_before_next_job(server):
    os.kill(killed := server.wait_for_pids(TRAINER_PROCESS)[0], signal.SIGKILL)
    wait_until(lambda: killed not in server.wait_for_pids(TRAINER_PROCESS))
    assert assert_success(server.api.submit_job(make_mixed_table()))["attempts"] == 1


def test_watchdog_kills_frozen_worker_holding_database_lock(tmp_path):
    def try_freeze_holding_lock():
        os.killpg(worker.process.pid, signal.SIGSTOP)
        try:
            probe.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError:
            return True
        probe.execute("ROLLBACK")
        os.killpg(worker.process.pid, signal.SIGCONT)
        return False

    with (
        Server(tmp_path, "--no-worker") as server,
        Process([*LOGITD_COMMAND, "worker"], tmp_path) as worker,
    ):
        job = assert_success(server.api.submit_job(make_mixed_table(), **ENDLESS_JOB_OPTIONS))
        wait_until_fitting(server.api, job)
        database_path = tmp_path / "data" / "logitd.sqlite"
        with closing(sqlite3.connect(database_path, timeout=0, isolation_level=None)) as probe:
            wait_until(try_freeze_holding_lock, interval_seconds=0.001)
        assert assert_success(server.api.post(f"/jobs/{job['id']}/cancel"))["status"] == "cancelled"
        assert worker.process.wait() == -signal.SIGKILL


def test_job_is_retried_after_trainer_runs_out_of_memory(tmp_path):
    with Server(tmp_path) as server:
        dataset = server.api.upload_dataset(build_columns(*make_numeric_data(20_000, 12)))
        server.api.train_model(dataset)
        trainer = psutil.Process(server.wait_for_pids(TRAINER_PROCESS)[0])
        trainer.rlimit(resource.RLIMIT_AS, (trainer.memory_info().vms + 2**27,) * 2)
        options = {"polynomial_degree": 4, "max_iterations": 0, "validation": None, "wait": 0}
        assert_retried_with_one_version(
            server.api, assert_success(server.api.submit_job(dataset, **options))
        )
        assert server.find_log_records(message="The job's process ran out of memory")


def test_job_fails_after_three_crashes_and_next_job_runs(tmp_path):
    with Server(tmp_path) as server:
        dataset = server.api.upload_dataset(make_mixed_table())
        job = assert_success(server.api.submit_job(dataset, **ENDLESS_JOB_OPTIONS))
        killed = set()

        def kill_running_trainer():
            if (state := server.api.get_job(job))["status"] == "running":
                for pid in set(server.wait_for_pids(TRAINER_PROCESS)) - killed:
                    os.kill(pid, signal.SIGKILL)
                    killed.add(pid)
            return state["error"]

        error = wait_until(kill_running_trainer)
        assert error["code"] == "worker_died"
        assert "3 times; in the last attempt it was killed" in error["message"]
        assert server.api.train_model(dataset)["converged"]


@pytest.mark.parametrize("send_signal", [os.kill, os.killpg], ids=["master", "process group"])
def test_sigterm_drains_requests_and_requeues_running_job(tmp_path, send_signal):
    with Server(tmp_path, admin_key=ADMIN_KEY) as server, ThreadPoolExecutor() as pool:
        job = assert_success(server.api.submit_job(make_mixed_table(), **ENDLESS_JOB_OPTIONS))
        wait_future = pool.submit(server.api.get_job, job, wait=3600)
        table = "x,y\n" + "1,2\n" * 50_000
        request_head = build_request_head("POST", "/datasets", len(table))
        with server.connect(request_head + table[:-4]) as upload:
            wait_until_fitting(server.api, job)
            send_signal(server.process.pid, signal.SIGTERM)
            assert wait_future.result()["status"] in ("running", "queued")
            upload.sendall(table[-4:].encode())
            assert upload.recv(12) == b"HTTP/1.1 201"
        assert server.process.wait(30) == 0
        wait_until(lambda: not server.list_descendants())
        assert server.find_log_records(route="/datasets", status=201)[1:]
    with Server(tmp_path, "--no-worker", admin_key=ADMIN_KEY) as server:
        assert server.api.get_job(job).items() >= {"status": "queued", "attempts": 0}.items()


def test_trainer_has_lower_priority_than_server(server):
    server.api.train_model(make_mixed_table())
    threads = psutil.Process(server.wait_for_pids(TRAINER_PROCESS)[0]).threads()
    server_priority = os.getpriority(os.PRIO_PROCESS, server.process.pid)
    assert min(os.getpriority(os.PRIO_PROCESS, thread.id) for thread in threads) > server_priority
