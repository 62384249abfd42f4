"""openapi.yaml is valid and current, and describes the actual responses."""

import shutil

import jsonschema
import pytest
from openapi_spec_validator import validate
from playwright.sync_api import expect, sync_playwright

from tests.support.client import assert_success
from tests.support.openapi import DOCUMENT, TEXT
from tests.support.servers import ADMIN_KEY
from tests.support.tables import ROOT, build_columns, make_mixed_table, make_numeric_data


def assert_matches_schema(response, path):
    """Assert that the JSON of `response` matches the schema documented for `path`."""
    operation = DOCUMENT["paths"][path][response.request.method.lower()]
    schema = operation["responses"][str(response.status_code)]["content"]["application/json"][
        "schema"
    ]
    jsonschema.validate(response.json(), schema | {"components": DOCUMENT["components"]})


def test_committed_document_is_valid_and_current(api):
    validate(DOCUMENT)
    assert api.get("/openapi.yaml").text == TEXT, "Run `make openapi`."


def test_documented_examples_succeed_in_order(api):
    api.upload_dataset(ROOT / "examples" / "churn.csv", name="churn")
    api.upload_dataset(
        DOCUMENT["paths"]["/datasets"]["post"]["requestBody"]["content"]["text/csv"]["example"]
    )
    for method, path in [
        ("post", "/jobs"),
        ("post", "/predict"),
        ("post", "/models"),
        ("post", "/models/{ref}/evaluate"),
        ("put", "/models/{name}/aliases/{alias}"),
    ]:
        content = DOCUMENT["paths"][path][method]["requestBody"]["content"]
        example = content["application/json"]["example"]
        query = "?wait=60" if path == "/jobs" else ""
        url = path.format(ref="churn", name="churn", alias="staging") + query
        response = api.request(method, url, json=example)
        assert_success(response)
        assert_matches_schema(response, path)


def test_responses_match_documented_schemas(api):
    x, y = make_numeric_data(class_count=3)
    for model, row in [
        (api.train_model(make_mixed_table(), lam=[0, 1]), [30, "gold", None]),
        (api.train_model(build_columns(x, y), lam=0), x[0].tolist()),
    ]:
        path_values = {
            "ref": model["ref"],
            "other": model["ref"],
            "name": model["name"],
            "version": model["version"],
            "id": model["job"],
            "dataset": model["options"]["dataset"],
        }
        for path, operations in DOCUMENT["paths"].items():
            if (
                "get" in operations
                and path not in ("/predict", "/metrics")
                and "/plots/" not in path
            ):
                assert_matches_schema(api.get(path.format(**path_values)), path)
        assert_matches_schema(api.post_predict(model, [row], explain=True), "/predict")
        other_reference = api.train_model(path_values["dataset"], model=model["name"])["ref"]
        path = "/models/{ref}/compare/{other}"
        query = {"dataset": path_values["dataset"]}
        assert_matches_schema(
            api.get(path.format(ref=other_reference, other=model["ref"]), params=query), path
        )


def test_swagger_ui_works_without_external_requests(server):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    model, requested_urls = server.api.create_model([0, 1, 1]), []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.on("request", lambda request: requested_urls.append(request.url))
        page.goto(f"{server.url}/docs")
        page.get_by_role("button", name="Authorize").first.click()
        page.locator(".modal-ux input").fill(ADMIN_KEY)
        page.get_by_role("button", name="Apply credentials").click()
        page.locator(".modal-ux").get_by_text("Close", exact=True).click()
        page.get_by_text("List models, most recently trained first").click()
        page.get_by_role("button", name="Try it out").click()
        page.get_by_role("button", name="Execute").click()
        expect(page.locator(".live-responses-table")).to_contain_text(model)
    assert all(url.startswith((server.url, "data:")) for url in requested_urls)
