"""A client that OpenAPI Generator generates from openapi.yaml, against a real server."""

import importlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.packaging.steps import AT_RISK
from tests.support.client import assert_success, make_unique_name
from tests.support.openapi import DOCUMENT, OPERATIONS
from tests.support.servers import ADMIN_KEY
from tests.support.tables import ROOT

# The generator logs these for valid OpenAPI 3.1, and omits nothing because of them.
BENIGN_WARNINGS = [
    "3.1 support is still in beta",
    "reserved word",
    "Failed to get the schema name: null",
    "Could not compute datatypeWithEnum",
    "Default to typing.Any",
]


@pytest.fixture(scope="module")
def client_package(tmp_path_factory):
    """Yield the generated client package, imported."""
    if not shutil.which("java"):
        pytest.skip("java is not installed")
    output_directory = tmp_path_factory.mktemp("client")
    command = [Path(sys.executable).with_name("openapi-generator-cli"), "generate"]
    command += ["--generator-name", "python", "--input-spec", ROOT / "openapi.yaml"]
    command += ["--output", output_directory, "--package-name", "logitd_client"]
    command += [
        "--global-property",
        "apiTests=false,modelTests=false,apiDocs=false,modelDocs=false",
    ]
    # Without its optimizing compiler, the JVM takes half the CPU time for this short run.
    environment = os.environ | {"JAVA_OPTS": "-XX:TieredStopAtLevel=1"}
    log = subprocess.check_output(command, env=environment, stderr=subprocess.STDOUT, text=True)
    warnings = re.findall(r"(?m)^.*\b(?:WARN |ERROR |Warnings:).*$", log)
    assert [line for line in warnings if not re.search("|".join(BENIGN_WARNINGS), line)] == []
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(output_directory)
        yield importlib.import_module("logitd_client")


@pytest.fixture(scope="module")
def client(client_package, server):
    configuration = client_package.Configuration(host=server.url, access_token=ADMIN_KEY)
    with client_package.ApiClient(configuration) as api_client:
        yield api_client


@pytest.fixture(scope="module")
def job(client_package, client):
    dataset = client_package.DatasetsApi(client).upload_dataset(
        str(ROOT / "examples" / "churn.csv"), name=make_unique_name(), missing_values=["-1", "-2"]
    )
    request = client_package.JobRequest(
        dataset=dataset.name,
        target="churned",
        var_lambda=client_package.JobRequestLambda(5),
        standardize=False,
    )
    return client_package.JobsApi(client).create_job(request, wait=60)


def test_generator_skips_no_operation_or_schema(client_package):
    for operation in OPERATIONS.values():
        api_class = getattr(client_package, f"{operation['tags'][0].title()}Api")
        assert hasattr(api_class, re.sub("(?=[A-Z])", "_", operation["operationId"]).lower())
    # The fields of a form become the method's parameters.
    assert DOCUMENT["components"]["schemas"].keys() - dir(client_package) == {
        "UploadForm",
        "PredictForm",
    }


def test_generated_client_uploads_trains_and_predicts(client_package, client, job, api):
    assert (job.status, job.live) == ("succeeded", True)
    (expected,) = api.predict(job.model, [AT_RISK])
    predictions = client_package.PredictionsApi(client)
    request = client_package.PredictRequest.from_dict({"model": job.model, "instances": [AT_RISK]})
    assert predictions.predict_rows(request).predictions[0].to_dict() == expected
    assert predictions.predict_row(job.model, features=AT_RISK).predictions[0].to_dict() == expected


def test_job_request_sends_only_options_that_caller_set(client_package, client, job, api):
    request = client_package.JobRequest(base=f"{job.model}:1", seed=3)
    assert client_package.JobsApi(client).create_job(request, wait=60).version == 2
    base_options, inherited_options = (
        assert_success(api.get(f"/models/{job.model}:{version}"))["requested_options"]
        for version in (1, 2)
    )
    assert base_options.keys() <= {"dataset", "target", "model", "lambda", "standardize"}
    assert inherited_options.items() >= {"lambda": 5, "standardize": False, "seed": 3}.items()


def test_responses_and_errors_deserialize(client_package, client, job):
    models = client_package.ModelsApi(client)
    assert models.get_model(job.model).target == "churned"
    assert models.get_model_summary(job.model).to_dict()
    assert client_package.ExportsApi(client).export_model(job.model).link == "binary"
    with pytest.raises(client_package.ApiException) as error:
        client_package.JobsApi(client).create_job(
            client_package.JobRequest(dataset=job.dataset, target="z")
        )
    assert (error.value.status, error.value.data.code) == (422, "unknown_column")
