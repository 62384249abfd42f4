"""What a session cookie authorizes, on the fast path and in Flask."""

import html
import re
import time

import pytest

from service.app import create_app
from service.auth.sessions import create_token
from service.settings import Settings
from service.storage import auth_queries
from service.storage.storage import Storage
from tests.support.client import ApiClient, assert_problem, assert_success
from tests.support.servers import ADMIN_KEY, wait_until

SAME_ORIGIN_HEADERS = {"Sec-Fetch-Site": "same-origin"}
PUBLIC_RULES = ("/ui/sign-in", "/ui/session", "/ui/static/<path:filename>")


def create_session_cookie(server, key=ADMIN_KEY, **headers):
    """Sign in with `key`, and return the Set-Cookie header."""
    with ApiClient(server.url, key) as client:
        return client.post("/ui/session", headers=headers).headers["set-cookie"]


def send_with_cookie(server, cookie, path, headers=SAME_ORIGIN_HEADERS, method="GET"):
    with ApiClient(server.url) as browser:
        return browser.request(
            method, path, headers={"Cookie": cookie.partition(";")[0], **headers}
        )


@pytest.fixture
def predict_path(any_server):
    """Return the path of a prediction that the fast path can handle."""
    assert_success(any_server.api.post_predict(model := any_server.api.create_model([0, 1, 1]), []))
    return f"/predict?model={model}&x1=1&x2=1"


def test_every_page_requires_train_scope(server):
    rules = create_app(state=object()).url_map.iter_rules()
    pages = [rule.rule for rule in rules if rule.endpoint.startswith("dashboard.")]
    paths = [re.sub(r"<[^>]+>", "absent", rule) for rule in pages if rule not in PUBLIC_RULES]
    predict_key, train_key = (server.api.create_key(scope)["key"] for scope in ("predict", "train"))
    with ApiClient(server.url) as client:
        for path in paths:
            assert client.get(path).headers["location"].startswith("/ui/sign-in")
            for key, statuses in ((predict_key, [403]), (train_key, [200, 404])):
                response = client.get(path, headers={"Authorization": f"Bearer {key}"})
                assert response.status_code in statuses, path
    assert len(paths) > 5


def test_cookie_is_http_only_and_same_site_and_is_not_a_key(server):
    cookie = create_session_cookie(server)
    assert {"HttpOnly", "SameSite=Strict"} <= set(cookie.split("; "))
    assert "Secure" not in cookie
    assert ADMIN_KEY not in cookie
    for tls_headers in ({"X-Forwarded-Proto": "https"}, {"Origin": "https://models.example"}):
        assert "; Secure" in create_session_cookie(server, **tls_headers)
    with ApiClient(server.url, re.split("[=;]", cookie)[1]) as client:
        assert_problem(client.get("/models"), 401, "invalid_key")


def test_cookie_is_accepted_only_from_same_origin(any_server, predict_path):
    cookie, other_origin = create_session_cookie(any_server), f"http://127.0.0.1:{any_server.port}1"
    for same_origin in (
        SAME_ORIGIN_HEADERS,
        {"Sec-Fetch-Site": "none"},
        {"Origin": any_server.url},
        {"Referer": f"{any_server.url}/"},
    ):
        assert_success(send_with_cookie(any_server, cookie, predict_path, same_origin))
    for foreign in (
        {},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site", "Referer": f"{any_server.url}/"},
        {"Origin": other_origin},
        {"Origin": "null", "Referer": f"{any_server.url}/"},
        {"Referer": f"{other_origin}/{any_server.url}"},
    ):
        assert_problem(
            send_with_cookie(any_server, cookie, predict_path, foreign), 401, "foreign_request"
        )


def test_cookie_has_no_admin_scope_and_cannot_renew_itself(server):
    cookie = create_session_cookie(server)
    assert_success(send_with_cookie(server, cookie, "/models"))
    assert_problem(send_with_cookie(server, cookie, "/keys", method="POST"), 403, "scope_too_small")
    assert_problem(
        send_with_cookie(server, cookie, "/ui/session", method="POST"), 401, "key_required"
    )


def test_forged_and_expired_cookies_are_rejected(server):
    name, secret = create_session_cookie(server).partition("=")[0], ADMIN_KEY.encode()
    valid_token = create_token(secret, "admin")
    assert_success(send_with_cookie(server, f"{name}={valid_token}", "/models"))
    other_payload = create_token(secret, "admin", lifetime_seconds=10**9).rpartition(".")[0]
    payload, _, signature = valid_token.rpartition(".")
    for token in (
        create_token(secret, "admin", lifetime_seconds=-1),
        create_token(b"another secret", "admin"),
        create_token(secret, server.api.create_key("predict")["id"]),
        f"{other_payload}.{signature}",
        f"{payload}.9{signature}",
        ADMIN_KEY,
        "",
    ):
        assert_problem(send_with_cookie(server, f"{name}={token}", "/models"), 401, "session_ended")


def test_revoking_key_ends_its_sessions_in_every_process(server, wsgi_server):
    key = server.api.create_key("train")
    cookies = {
        target_server: create_session_cookie(target_server, key["key"])
        for target_server in (server, wsgi_server)
    }
    for target_server, cookie in cookies.items():
        assert_success(send_with_cookie(target_server, cookie, "/models"))
    server.api.delete(f"/keys/{key['id']}")
    assert_problem(send_with_cookie(server, cookies[server], "/models"), 401, "session_ended")
    wait_until(lambda: send_with_cookie(wsgi_server, cookies[wsgi_server], "/").status_code == 303)


def test_signing_out_revokes_copies_of_the_cookie_in_every_process(server, wsgi_server):
    # With the same Host, both processes accept the same cookie.
    headers = SAME_ORIGIN_HEADERS | {"Host": "localhost"}
    cookie, other_cookie = (create_session_cookie(server, Host="localhost") for _ in range(2))
    path = f"/predict?model={server.api.create_model([0, 1, 1])}&x1=1&x2=1"
    for target_server in (server, wsgi_server):
        assert_success(send_with_cookie(target_server, cookie, path, headers))
    for _ in range(2):
        response = send_with_cookie(wsgi_server, cookie, "/ui/session", headers, "DELETE")
        assert response.status_code == 204
        assert "Max-Age=0" in response.headers["set-cookie"]
    assert_problem(send_with_cookie(wsgi_server, cookie, path, headers), 401, "session_ended")
    wait_until(lambda: send_with_cookie(server, cookie, path, headers).status_code == 401)
    for target_server in (server, wsgi_server):
        assert_success(send_with_cookie(target_server, other_cookie, path, headers))


def test_revoked_sessions_are_pruned_and_eviction_restores_none(
    tmp_path, database_url, monkeypatch
):
    monkeypatch.setattr(auth_queries, "MAX_REVOKED_SESSIONS", 3)
    database, now = Storage.open(Settings(tmp_path, database_url)).database, int(time.time())

    def revoke_sessions(**lifetimes):
        with database.write_transaction() as transaction:
            for session_id, seconds in lifetimes.items():
                auth_queries.insert_revoked_session(transaction, session_id, now + seconds)
            return auth_queries.load_revoked_sessions(transaction)

    revoked = revoke_sessions(expired=-86_400, second=200)
    assert revoked.ids == {"second"}
    assert not revoked.contains("active", now + 50)
    revoked = revoke_sessions(first=100, second=200, third=300, fourth=400)
    assert revoked.ids == {"second", "third", "fourth"}
    assert revoked.contains("first", now + 100)
    assert not revoked.contains("active", now + 250)
    database.close()


def test_only_static_files_are_cacheable(any_server, predict_path):
    model = any_server.api.create_model([0, 1, 1])
    paths = [predict_path, f"{predict_path}x", "/models", "/absent", "/", f"/models/{model}/export"]
    for path in paths:
        assert any_server.api.get(path).headers["cache-control"] == "no-store", path
    plot = any_server.api.get(
        f"/models/{model}/plots/coefficients.svg", headers={"If-None-Match": "*"}
    )
    assert (plot.status_code, plot.headers["cache-control"]) == (304, "no-store")
    for path in ("/ui/static/api.js", "/docs/swagger-ui.css"):
        response = any_server.api.get(path)
        assert response.headers["cache-control"] == "no-cache"
        conditional = any_server.api.get(path, headers={"If-None-Match": response.headers["etag"]})
        assert conditional.status_code == 304


@pytest.mark.parametrize(
    ("next_path", "expected_path"),
    [
        ("/ui/models/a%20b?class=1", "/ui/models/a%20b?class=1"),
        ("https://page.example/ui/", "/"),
        ("//page.example", "/"),
        ("/\\page.example", "/"),
        ("/\t/page.example", "/"),
        ("javascript:alert(1)", "/"),
    ],
)
def test_sign_in_redirects_only_within_the_dashboard(api, next_path, expected_path):
    form = api.get("/ui/sign-in", params={"next": next_path}).text
    assert html.unescape(re.search(r'data-next="(.*?)"', form)[1]) == expected_path
