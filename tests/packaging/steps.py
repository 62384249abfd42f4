"""Smoke-test steps for an installed service, shared by all installation methods."""

import re
import subprocess
from contextlib import suppress
from pathlib import Path

import httpx

from tests.support.client import assert_success
from tests.support.servers import wait_until

ROOT = Path(__file__).parents[2]
AT_RISK = {"months": 3, "monthly_fee": 80, "contract": "monthly", "support_calls": 2}


def run_command(*command, **options):
    """Run `command`, assert that it succeeds, and return its stdout."""
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, f"{command}\n{result.stdout}{result.stderr}"
    return result.stdout


def wait_until_ready(server, api):
    """Wait for `/health/ready` to succeed. Fail with the log if `server` exits."""

    def is_ready():
        assert server.process.poll() is None, server.log
        with suppress(httpx.TransportError):
            return api.get("/health/ready").is_success

    wait_until(is_ready)


def get_churn_probability(api, **changes):
    """Return the churn probability for AT_RISK with `changes` applied."""
    body = assert_success(api.get("/predict", params={"model": "churn", **AT_RISK, **changes}))
    return body["predictions"][0]["probability"]


def check_train_and_predict(api):
    """Upload the example dataset, train on it, predict, and export the model."""
    with (ROOT / "examples" / "churn.csv").open("rb") as file:
        assert_success(api.post("/datasets", files={"file": file}), 201)
    job = assert_success(
        api.post("/jobs?wait=60", json={"dataset": "churn", "target": "churned"}), 200
    )
    assert job["status"] == "succeeded"
    assert get_churn_probability(api) > 0.5 > get_churn_probability(api, months=60, support_calls=0)
    export = api.get("/models/churn/export", params={"format": "onnx"})
    assert export.status_code == 200, export.text


def check_docs(api):
    """Assert that the API reference page and its assets are served."""
    page = api.get("/docs")
    scripts = re.findall(r'<script src="(/[^"]+)"', page.text)
    assert scripts, page.text
    for path in [*scripts, "/openapi.yaml"]:
        assert api.get(path).status_code == 200, path
