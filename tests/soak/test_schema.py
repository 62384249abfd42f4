"""Valid and invalid requests that schemathesis generates from openapi.yaml."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.servers import ADMIN_KEY, Server
from tests.support.tables import ROOT

pytestmark = pytest.mark.soak

CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
]


def test_generated_requests_cause_no_5xx_or_schema_violation(tmp_path, postgres, workload_fraction):
    settings = {"admin_key": ADMIN_KEY, "database_url": postgres and postgres.url, "job_seconds": 2}
    with Server(tmp_path, **settings) as server:
        # Use the names in the OpenAPI examples, so that many requests find their resource.
        server.api.upload_dataset(ROOT / "examples" / "churn.csv", name="churn")
        server.api.train_model("churn", "churned", model="churn")
        command = [Path(sys.executable).with_name("schemathesis"), "--config-file"]
        command += [Path(__file__).with_name("schemathesis.toml"), "run", ROOT / "openapi.yaml"]
        command += [
            "--url",
            server.url,
            "--header",
            f"Authorization: Bearer {ADMIN_KEY}",
            "--seed=0",
        ]
        command += [
            "--checks",
            ",".join(CHECKS),
            "--max-examples",
            str(round(100 * workload_fraction)),
        ]
        command += [
            "--phases",
            "examples,coverage,fuzzing" if workload_fraction == 1 else "examples,fuzzing",
        ]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, (
            result.stdout + result.stderr,
            server.find_log_records(level="error"),
        )
        print(result.stdout.rpartition("Test cases:")[2])
