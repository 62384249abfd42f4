"""API keys: scopes, storage and revocation."""

import hashlib
import re

import pytest

from service.app import create_app
from tests.support.client import ApiClient, assert_problem, assert_success
from tests.support.servers import ADMIN_KEY, wait_until

SCOPES = ["predict", "train", "admin"]
# Independent of the routes' own declarations. Every other route requires `train`.
SCOPES_BY_ROUTE_PATTERN = [
    (r"GET /((v2/)?health/.*|docs.*|openapi\.yaml)", None),
    (r"\w+ /(predict|v2.*|models/<ref>/schema)", "predict"),
    (r"\w+ /keys.*|DELETE /models/<ref>", "admin"),
]


def iter_routes():
    """Yield the method, an example path and the expected scope of every API route."""
    app = create_app(state=object())
    for rule in app.url_map.iter_rules():
        # Dashboard routes return HTML, and tests/dashboard covers them.
        if rule.endpoint.startswith("dashboard."):
            continue
        for method in rule.methods - {"HEAD", "OPTIONS"}:
            route = f"{method} {rule.rule}"
            matching_scopes = (
                scope for pattern, scope in SCOPES_BY_ROUTE_PATTERN if re.fullmatch(pattern, route)
            )
            yield method, re.sub(r"<[^>]+>", "absent", rule.rule), next(matching_scopes, "train")


def send_request(api, method, path, model):
    """Send a request for the cached `model`, so that the fast path would serve it if authorized."""
    if path == "/predict" and method == "GET":
        return api.get(path, params={"model": model, "x1": 1, "x2": 1})
    return api.request(method, path, json={"model": model, "instances": []})


@pytest.mark.parametrize("scope", [None, *SCOPES])
def test_each_route_requires_its_minimum_scope(any_server, scope):
    model = any_server.api.create_model([0, 1, 1])
    assert_success(any_server.api.post_predict(model, []))
    routes = list(iter_routes())
    with ApiClient(any_server.url, scope and any_server.api.create_key(scope)["key"]) as client:
        for method, path, required_scope in routes:
            status = send_request(client, method, path, model).status_code
            if required_scope and not scope:
                assert status == 401, (method, path)
            elif required_scope and SCOPES.index(scope) < SCOPES.index(required_scope):
                assert status == 403, (method, path)
            else:
                assert status not in (401, 403), (method, path)
                assert status < 500, (method, path)
    assert len(routes) > 25


@pytest.mark.parametrize(
    "header", ["Bearer", "Bearer wrong", f"Basic {ADMIN_KEY}", f"Bearer {ADMIN_KEY}x", ADMIN_KEY]
)
def test_invalid_authorization_header_is_rejected(any_server, header):
    model = any_server.api.create_model([0, 1, 1])
    assert_success(any_server.api.post_predict(model, []))
    for path in (f"/predict?model={model}&x1=1&x2=1", "/models", "/nowhere"):
        response = any_server.api.get(path, headers={"Authorization": header})
        assert (response.status_code, response.headers["www-authenticate"]) == (401, "Bearer")


def test_secret_is_returned_once_and_never_stored(server):
    created_key = server.api.create_key("train")
    listed_keys = assert_success(server.api.get("/keys"))["items"]
    public_fields = {name: created_key[name] for name in ("id", "name", "scope", "created_at")}
    assert public_fields in listed_keys
    assert created_key["key"] not in str(listed_keys)
    # A recent commit is in the write-ahead log, which is read first in case of a checkpoint.
    paths = sorted((server.directory / "data").glob("logitd.sqlite*"), reverse=True)
    database_bytes = b"".join(path.read_bytes() for path in paths)
    assert hashlib.sha256(created_key["key"].encode()).digest() in database_bytes
    assert created_key["name"].encode() in database_bytes
    assert created_key["key"].removeprefix("logitd_").encode() not in database_bytes


def test_key_creation_and_revocation_reach_every_process(server, wsgi_server):
    model = server.api.create_model([0, 1, 1])
    created_key = server.api.create_key("predict")
    with (
        ApiClient(wsgi_server.url, created_key["key"]) as wsgi_client,
        ApiClient(server.url, created_key["key"]) as client,
    ):
        for sender in (wsgi_client, client, client):
            assert_success(sender.post_predict(model, []))
        assert_problem(client.get("/jobs"), 403, "scope_too_small", "train", "predict")
        assert server.api.delete(f"/keys/{created_key['id']}").status_code == 204
        assert_problem(client.post_predict(model, []), 401, "invalid_key")
        wait_until(lambda: wsgi_client.post_predict(model, []).status_code == 401)
    assert_problem(server.api.delete(f"/keys/{created_key['id']}"), 404, "key_not_found")


def test_keys_work_on_each_database(any_database_api):
    created_key = any_database_api.create_key("train")
    with ApiClient(any_database_api.base_url, created_key["key"]) as client:
        assert_success(client.get("/jobs"))
    assert_problem(
        any_database_api.post("/keys", json={"name": "a", "scope": "root"}), 422, "invalid_request"
    )
