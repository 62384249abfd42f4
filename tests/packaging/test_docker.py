"""The Dockerfile and docker-compose.yml, as far as they can be tested without a Docker engine."""

import os
import shutil
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psycopg
import pytest

from tests.packaging.containers import API_PORT, Project, build_image, load_compose_services
from tests.packaging.steps import (
    ROOT,
    check_docs,
    check_train_and_predict,
    get_churn_probability,
    run_command,
)
from tests.support.client import ApiClient, assert_problem, assert_success
from tests.support.servers import ADMIN_KEY, wait_until
from tests.support.tables import ENDLESS_JOB_OPTIONS

pytestmark = pytest.mark.packaging

READ_ON_DASK_WORKERS = """
import os, sys, distributed, obstore, onnx, polars
with distributed.Client(os.environ["LOGITD_DASK_SCHEDULER"]) as client:
    client.wait_for_workers(2, timeout=60)
    print(*client.run(lambda path: len(polars.read_parquet(path)), sys.argv[1]).values())
"""


@pytest.fixture
def project():
    """Yield a Compose project with a newly built image."""
    if os.geteuid() != 0:
        pytest.skip("Only root can run the services as their own users")
    # Other users cannot access pytest's temporary directories.
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        directory.chmod(0o755)
        yield Project(directory, build_image(directory / "stages"))


@contextmanager
def start_services(project, workers=1, **variables):
    """Yield the containers by name, started like `docker-compose up --scale worker=N`."""
    services = load_compose_services(**variables)
    services["worker"]["scale"], containers = workers, {}
    with ExitStack() as stack:
        for name in sorted(services, key=lambda name: "depends_on" in services[name]):
            for replica in [name + "+" * index for index in range(services[name].get("scale", 1))]:
                containers[replica] = project.create_container(replica, services[name])
                stack.enter_context(containers[replica].run())
        yield containers


def test_services_train_model_and_keep_it_across_restart(project):
    url = f"http://127.0.0.1:{project.api_port}"
    with start_services(project) as containers:
        key = containers["logitd"].execute("logitd", "key").stdout.strip()
        with ApiClient(url, key) as api, ApiClient(url) as anonymous_api:
            check_train_and_predict(api)
            check_docs(anonymous_api)
            assert_problem(anonymous_api.get("/models"), 401, "key_required")
            before = get_churn_probability(api)
        with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
            psycopg.connect(
                host="127.0.0.1", port=project.postgres_port, user="logitd", password="logitd"
            )
    assert not containers["logitd"].is_healthy()
    assert not containers["postgres"].is_healthy()
    assert (project.get_volume_path("data") / "admin.key").stat().st_uid != 0
    assert list(project.get_volume_path("data").glob("*.sqlite")) == []

    with start_services(project), ApiClient(url, key) as api:
        assert get_churn_probability(api) == before

    with (
        start_services(project, LOGITD_ADMIN_KEY=ADMIN_KEY),
        ApiClient(url, ADMIN_KEY) as api,
        ApiClient(url, key) as old_key_api,
    ):
        assert get_churn_probability(api) == before
        assert_problem(old_key_api.get("/models"), 401, "invalid_key")

    # Part of this test, because rebuilding the image would take longer than everything else.
    scaled_services = start_services(project, workers=2, COMPOSE_PROFILES="dask")
    with scaled_services as containers, ApiClient(url, key) as api:
        check_two_workers_train(api)
        check_dask_workers_read_datasets(containers["worker"], project.get_volume_path("data"))


def check_two_workers_train(api):
    jobs = [
        assert_success(api.submit_job("churn", "churned", **ENDLESS_JOB_OPTIONS)) for _ in range(2)
    ]
    wait_until(lambda: all(api.get_job(job)["status"] == "running" for job in jobs))
    for job in jobs:
        assert_success(api.post(f"/jobs/{job['id']}/cancel"))


def check_dask_workers_read_datasets(worker, volume):
    (file,) = volume.rglob("*.parquet")
    result = worker.execute("python", "-c", READ_ON_DASK_WORKERS, str(file))
    assert result.stdout.split() == ["1000", "1000"], result.stderr


def test_only_api_port_is_published_on_loopback():
    published = [
        (name, port["host_ip"], int(port["published"]), port["target"])
        for name, service in load_compose_services(COMPOSE_PROFILES="dask").items()
        for port in service.get("ports", [])
    ]
    assert published == [("logitd", "127.0.0.1", API_PORT, API_PORT)]


def test_dask_is_optional_and_only_training_workers_can_reach_it():
    assert set(load_compose_services()) == {"logitd", "worker", "postgres"}
    services = load_compose_services(COMPOSE_PROFILES="dask")
    networks = set(services["dask-scheduler"]["networks"])
    reachable_services = {
        name for name, service in services.items() if networks & set(service["networks"])
    }
    assert reachable_services == {"worker", "dask-scheduler", "dask-worker"}
    (mount,) = services["dask-worker"]["volumes"]
    assert mount == services["worker"]["volumes"][0] | {"read_only": True}


def test_api_and_worker_wait_for_healthy_database():
    services = load_compose_services()
    for name in ("logitd", "worker"):
        assert services[name]["depends_on"]["postgres"]["condition"] == "service_healthy"


@pytest.mark.skipif(not shutil.which("hadolint"), reason="hadolint is not on PATH")
def test_hadolint_accepts_dockerfile():
    run_command("hadolint", ROOT / "Dockerfile")
