"""Recovery of background loops from a database error that is not an outage."""

from concurrent.futures import ThreadPoolExecutor

import psycopg

from tests.support.client import assert_success
from tests.support.databases import create_empty_database
from tests.support.servers import ADMIN_KEY, WORKER_PROCESS, Server, wait_until
from tests.support.tables import make_mixed_table

# Longer than the client's timeout, so only the background thread can end the wait in time.
WAIT_SECONDS = 3600


def test_job_waiter_and_worker_recover_from_an_unexpected_error(tmp_path):
    with (
        ThreadPoolExecutor() as pool,
        create_empty_database("postgres") as url,
        Server(tmp_path, "--workers=1", admin_key=ADMIN_KEY, database_url=url) as server,
        psycopg.connect(url, autocommit=True) as connection,
    ):
        api, worker_pids = server.api, server.wait_for_pids(WORKER_PROCESS)
        # The worker cannot fetch the job without this column.
        connection.execute("ALTER TABLE jobs RENAME lease_ends_at TO renamed")
        pending_response = pool.submit(
            api.submit_job, api.upload_dataset(make_mixed_table()), wait=WAIT_SECONDS
        )
        wait_until(lambda: assert_success(api.get("/jobs"))["items"])
        wait_until(lambda: "Worker._process_jobs failed unexpectedly" in server.log)
        connection.execute("ALTER TABLE jobs RENAME TO renamed")
        wait_until(lambda: "JobWaiter.run failed unexpectedly" in server.log)
        connection.execute("ALTER TABLE renamed RENAME TO jobs")
        connection.execute("ALTER TABLE jobs RENAME renamed TO lease_ends_at")
        assert assert_success(pending_response.result(), 200)["status"] == "succeeded"
        assert server.wait_for_pids(WORKER_PROCESS) == worker_pids
