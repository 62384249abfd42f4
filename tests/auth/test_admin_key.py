"""Keyless operation, and the generation of the admin key."""

import grp
import os
import pwd
import re
import shutil
import stat
import subprocess
from contextlib import closing, suppress

import httpx
import pytest

from service.auth.api_keys import initialize_admin_key, load_or_create_key_file
from service.settings import Settings, SetupError
from service.storage.storage import Storage
from tests.support.client import ApiClient, assert_problem, assert_success, get_warning_codes
from tests.support.servers import (
    ADMIN_KEY,
    LOGITD_COMMAND,
    Process,
    Server,
    find_free_port,
    wait_until,
)

requires_root = pytest.mark.skipif(os.geteuid() != 0, reason="Only root can act as another user")


@pytest.fixture(scope="module")
def keyless_server(tmp_path_factory):
    """Yield a server without keys that has the model `line` in its cache."""
    with Server(tmp_path_factory.mktemp("keyless"), "--no-worker", admin_key="") as server:
        server.api.create_model([0, 1, 1], name="line")
        assert_success(server.api.post_predict("line", []))
        yield server


def run_key_command(server):
    """Return the key that `logitd key` prints for `server`."""
    return subprocess.check_output(
        [*LOGITD_COMMAND, "key"], env=server.environment, text=True
    ).strip()


@pytest.mark.parametrize(
    "headers",
    [
        {},
        {"Host": "localhost"},
        {"Host": "[::1]:80"},
        {"Host": "localhost:9", "Origin": "http://localhost:9"},
    ],
    ids=str,
)
def test_keyless_server_accepts_direct_local_requests(keyless_server, headers):
    assert (
        keyless_server.api.get("/predict?model=line&x1=1&x2=1", headers=headers).status_code == 200
    )
    assert not (keyless_server.directory / "data" / "admin.key").exists()


@pytest.mark.parametrize("path", ["/predict?model=line&x1=1&x2=1", "/models"])
@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "models.example"},
        {"Host": "localhost.example"},
        {"Host": "127.0.0.1.example"},
        {"X-Forwarded-For": "127.0.0.1"},
        {"X-Forwarded-Proto": "https"},
        {"Forwarded": "for=127.0.0.1"},
        {"X-Real-IP": "127.0.0.1"},
        {"Via": "1.1 proxy"},
        {"Origin": "https://page.example"},
        {"Origin": "http://localhost:3000"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
    ],
    ids=str,
)
def test_keyless_server_rejects_proxied_and_cross_site_requests(keyless_server, path, headers):
    assert_problem(
        keyless_server.api.get(path, headers=headers), 401, "key_required", "LOGITD_ADMIN_KEY"
    )


def test_server_binds_to_loopback_by_default(keyless_server):
    assert f"Listening at: http://127.0.0.1:{keyless_server.port}" in keyless_server.log


@pytest.mark.parametrize(
    "server_options",
    [{"arguments": ["--host", "0.0.0.0", "--no-worker"]}, {"plain_wsgi": True}],
    ids=["public", "wsgi"],
)
def test_public_or_wsgi_server_generates_key_without_logging_it(tmp_path, server_options):
    arguments = server_options.get("arguments", [])
    with Server(tmp_path, *arguments, plain_wsgi="plain_wsgi" in server_options) as server:
        key = run_key_command(server)
        assert_problem(server.api.get("/models"), 401, "key_required")
        assert_success(server.api.get("/models", headers={"Authorization": f"Bearer {key}"}))
        assert stat.S_IMODE((tmp_path / "data" / "admin.key").stat().st_mode) == 0o600
        assert "logitd key" in server.log
        assert key not in server.log


def test_server_requires_keys_after_restart_without_admin_key(tmp_path, database_url):
    Server(tmp_path, "--no-worker", admin_key=ADMIN_KEY, database_url=database_url).kill()
    with Server(tmp_path, "--no-worker", database_url=database_url) as server:
        assert_problem(server.api.get("/models"), 401, "key_required")
        assert_problem(
            server.api.get("/models", headers={"Authorization": f"Bearer {ADMIN_KEY}"}),
            401,
            "invalid_key",
        )
        assert_success(
            server.api.get(
                "/models", headers={"Authorization": f"Bearer {run_key_command(server)}"}
            )
        )


@requires_root
@pytest.mark.parametrize("path", ["/predict?model=line&x1=1&x2=1", "/models", "/"])
def test_keyless_server_rejects_other_user(keyless_server, path):
    command = ["curl", "-q", "--silent", "--include", "--noproxy", "*", keyless_server.url + path]
    assert subprocess.check_output(command).startswith(b"HTTP/1.1 200 ")
    response = subprocess.check_output(command, user="nobody")
    assert response.startswith(b"HTTP/1.1 401 ")
    assert b"another user" in response
    assert b"logitd key" in response


@requires_root
def test_keyless_server_rejects_proxy_that_adds_no_header(keyless_server, tmp_path):
    if not (nginx := shutil.which("nginx")):
        pytest.skip("nginx is not installed")
    banner = subprocess.check_output([nginx, "-v"], stderr=subprocess.STDOUT, text=True)
    version = tuple(map(int, re.search(r"nginx/([\d.]+)", banner)[1].split(".")))
    assert version >= (1, 29, 7), "An earlier nginx proxies with HTTP/1.0."
    port = find_free_port()
    nobody = pwd.getpwnam("nobody")
    modules = ("client_body", "proxy", "fastcgi", "scgi", "uwsgi")
    (tmp_path / "nginx.conf").write_text(
        f"""daemon off; pid pid; lock_file lock; error_log stderr; events {{}}
        user nobody {grp.getgrgid(nobody.pw_gid).gr_name};
        http {{
            access_log off; {" ".join(f"{name}_temp_path {name};" for name in modules)}
            server {{ listen 127.0.0.1:{port}; location / {{ proxy_pass {keyless_server.url}; }} }}
        }}"""
    )

    def try_request():
        with suppress(httpx.TransportError):
            return proxy_client.get("/models")

    command = [nginx, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]
    with Process(command, tmp_path), ApiClient(f"http://127.0.0.1:{port}") as proxy_client:
        assert_problem(wait_until(try_request), 401, "key_required", "another user or a proxy")
        assert_problem(proxy_client.get("/predict?model=line&x1=1&x2=1"), 401, "key_required")


def test_key_command_enables_keys_on_running_server(tmp_path):
    with Server(tmp_path, "--no-worker") as server:
        assert_success(server.api.get("/models"))
        with ApiClient(server.url, run_key_command(server)) as admin_client:
            assert_success(admin_client.get("/keys"))
        assert_problem(server.api.get("/models"), 401, "key_required")


def test_short_admin_key_is_rejected_without_enabling_keys(tmp_path):
    settings = Settings(tmp_path, admin_key="a" * 15)
    with closing(Storage.open(settings).database) as database:
        with pytest.raises(SetupError, match=r"LOGITD_ADMIN_KEY .* 16 characters.*openssl rand"):
            initialize_admin_key(settings, database, on_loopback=True)
        assert initialize_admin_key(Settings(tmp_path), database, on_loopback=True) is None
        settings.admin_key_path.write_text("a\n")
        with pytest.raises(SetupError, match=r"admin\.key .* 16 characters\. Delete"):
            initialize_admin_key(Settings(tmp_path), database, on_loopback=True)
        settings = Settings(tmp_path, admin_key="0123456789abcdef")
        assert initialize_admin_key(settings, database, on_loopback=True) == b"0123456789abcdef"


def test_key_is_generated_if_peers_cannot_be_identified(tmp_path, monkeypatch):
    settings = Settings(tmp_path)
    with closing(Storage.open(settings).database) as database, monkeypatch.context() as patch:
        patch.setattr("sys.platform", "darwin")
        key = initialize_admin_key(settings, database, on_loopback=True)
    assert key.decode() == load_or_create_key_file(settings)


def test_key_command_does_not_generate_key_that_server_would_ignore(tmp_path):
    with closing(Storage.open(Settings(tmp_path)).database) as database:
        initialize_admin_key(Settings(tmp_path, admin_key=ADMIN_KEY), database, on_loopback=True)
    with pytest.raises(SetupError, match="No key has been generated"):
        load_or_create_key_file(Settings(tmp_path))


def test_first_scoped_key_permanently_enables_keys_in_every_process(tmp_path):
    with Server(tmp_path, "--no-worker") as server, Server(tmp_path, "--no-worker") as other_server:
        model = server.api.create_model([0, 1, 1])
        assert_success(other_server.api.post_predict(model, []))
        key = server.api.create_key("predict")
        assert get_warning_codes(key) == ["keys_required"]
        assert_problem(server.api.get("/models"), 401, "key_required")
        wait_until(lambda: other_server.api.post_predict(model, []).status_code == 401)
        with ApiClient(other_server.url, run_key_command(server)) as admin_client:
            assert admin_client.delete(f"/keys/{key['id']}").status_code == 204
        for running_server in (server, other_server):
            assert_problem(running_server.api.post_predict(model, []), 401, "key_required")
