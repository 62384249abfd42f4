"""Identification of the user at the other end of a connection, against the real kernel."""

import os
import socket
import subprocess
import sys

import pytest

from service.auth.loopback import find_socket_uid, is_own_user

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="sock_diag requires Linux")


@pytest.mark.parametrize(
    ("server_host", "client_host"),
    [
        ("127.0.0.1", "127.0.0.1"),
        ("::1", "::1"),
        ("127.0.0.1", "::ffff:127.0.0.1"),
        ("::ffff:127.0.0.1", "127.0.0.1"),
    ],
)
def test_peer_has_uid_until_its_socket_is_closed(server_host, client_host):
    is_ipv6 = ":" in server_host
    family = socket.AF_INET6 if is_ipv6 else socket.AF_INET
    with (
        socket.create_server((server_host, 0), family=family, dualstack_ipv6=is_ipv6) as listener,
        socket.create_connection((client_host, listener.getsockname()[1])) as client,
        listener.accept()[0] as accepted,
    ):
        endpoints = accepted.getpeername()[:2], accepted.getsockname()[:2]
        assert find_socket_uid(*endpoints) == os.geteuid()
        client.shutdown(socket.SHUT_WR)
        assert find_socket_uid(*endpoints) == os.geteuid()
        client.close()
        assert find_socket_uid(*endpoints) is None


def test_listening_or_absent_socket_is_not_own_user():
    with socket.create_server(("127.0.0.1", 0)) as server:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            endpoints = listener.getsockname(), server.getsockname()
            assert not is_own_user(*endpoints)
        assert not is_own_user(*endpoints)
        assert not is_own_user(None, server.getsockname())


@pytest.mark.parametrize(
    ("mapping", "expected"),
    [([], "False"), (["--map-user=65534"], "False"), (["--map-root-user"], "True")],
    ids=["unmapped", "overflow_uid", "mapped"],
)
def test_peers_are_identifiable_only_if_namespace_uid_is_unambiguous(mapping, expected):
    if subprocess.run(["unshare", "--user", "true"]).returncode:
        pytest.skip("User namespaces are not available")
    script = "from service.auth.loopback import can_identify_peers; print(can_identify_peers())"
    command = ["unshare", "--user", *mapping, sys.executable, "-c", script]
    assert subprocess.check_output(command, text=True).strip() == expected
