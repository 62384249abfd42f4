"""The pages' HTML, without a browser."""

import html
import math
import re

import pytest

from tests.support.client import assert_success, make_unique_name
from tests.support.servers import Server
from tests.support.tables import build_columns, make_mixed_table, make_numeric_data


def fetch_page(api, path, status=200):
    response = api.get(path)
    assert (response.status_code, response.headers["content-type"]) == (
        status,
        "text/html; charset=utf-8",
    )
    policy = response.headers["content-security-policy"]
    assert "default-src 'none'" in policy
    assert "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy
    return html.unescape(response.text)


@pytest.mark.parametrize(
    ("path", "status", "cause"),
    [
        ("/ui/nowhere", 404, "No route matches"),
        ("/ui/models/absent", 404, "No model is named 'absent'"),
        ("/ui/models/absent/versions", 404, "No model is named 'absent'"),
        ("/ui/jobs/%00", 404, "No job has the id"),
        ("/ui/models?cursor=x", 422, "cursor: Must be the `next`"),
    ],
)
def test_error_page_states_the_cause(api, path, status, cause):
    assert cause in fetch_page(api, path, status)


def test_api_docs_cannot_be_framed(api):
    assert api.get("/docs").headers["x-frame-options"] == "DENY"


def test_keyless_pages_enforce_loopback_rules_and_paginate_lists(tmp_path):
    with Server(tmp_path, "--no-worker") as server:
        api, path, listed_names = server.api, "/ui/models", []
        for foreign in ({"Host": "models.example"}, {"Sec-Fetch-Site": "same-site"}):
            response = api.get("/", headers=foreign)
            assert response.status_code == 401
            assert "only direct requests from the user who runs the service" in response.text
        assert api.get("/ui/sign-in").headers["location"] == "/"

        names = [api.create_model([0, 1, 1]) for _ in range(30)]
        while path:
            text = fetch_page(api, path)
            listed_names.append(re.findall(r'href="/ui/models/(\w+)"', text))
            path = next(iter(re.findall(r'rel="next" href="(.*?)"', text)), None)
        assert listed_names == [names[:4:-1], names[4::-1]]


def test_odds_ratios_match_the_summary(api):
    model = api.train_model(build_columns(*make_numeric_data(class_count=3)), lam=0)
    text = fetch_page(api, f"/ui/models/{model['ref']}?class=2")
    terms = [term for term in api.get_summary(model)["terms"] if term["class"] == 2][1:]
    for term in terms:
        low, high = (math.exp(term[end]) for end in ("ci_low", "ci_high"))
        assert f"{term['odds_ratio']:.4f}" in text
        assert f"{low:.4f} to {high:.4f}" in text
    assert len(terms) == 3
    assert "must be one of '0', '1', '2'" in fetch_page(
        api, f"/ui/models/{model['ref']}?class=9", 422
    )


def test_wide_model_page_lists_only_the_largest_terms(api):
    theta = [0.0] + [0.001] * 19_999 + [5.0]
    text = fetch_page(
        api, f"/ui/models/{api.create_model(theta, [f'w{n}' for n in range(20_000)])}"
    )
    assert re.search(r'<th scope="row">(\w+)', text)[1] == "w19999"
    assert "40 of 20,000 terms" in text
    assert len(text) < 100_000


def test_failed_job_page_shows_the_error(api):
    job = api.submit_job({"x": [1, 2, 3, 4], "y": [0, 0, 1, 1]}, lam=0).json()["job"]
    assert job["error"]["message"] in fetch_page(api, f"/ui/jobs/{job['id']}")


def test_pages_report_that_no_version_is_live_until_promotion(api):
    name = api.create_model([0, 1, 1], name=make_unique_name(), promote="never")
    model = api.train_model(make_mixed_table(), model=name, promote="never", validation=None)
    assert "No version is live" in fetch_page(api, f"/ui/models/{name}/versions")
    assert "none were held out" in fetch_page(api, f"/ui/models/{model['ref']}")
    assert "is not live" in fetch_page(api, f"/ui/models/{model['ref']}")
    assert_success(api.put(f"/models/{name}/aliases/live", json={"version": 2}))
    assert "is not live" not in fetch_page(api, f"/ui/models/{name}")


def test_pages_of_unpromoted_version_show_its_checks(api):
    first = api.train_model(make_mixed_table(), threshold=0.25)
    second = api.train_model(make_mixed_table(seed=1), model=first["name"])
    assert "Promotion checks" not in fetch_page(api, f"/ui/models/{first['ref']}")
    for path in (f"/ui/models/{second['ref']}", f"/ui/jobs/{second['job']}"):
        assert "Promotion checks: 7 of 8 passed" in fetch_page(api, path)
