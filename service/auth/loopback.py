"""Detection of direct local requests from the server's own user, who may need no key.

The user at the other end of a local TCP connection is identified with Linux's sock_diag(7).
"""

import ipaddress
import os
import re
import socket
import struct
import sys
from collections.abc import Mapping
from pathlib import Path

type Headers = Mapping[bytes, bytes]  # Keyed by lowercase header name.
# uvicorn's type, in which a Unix socket has no port. `logitd serve` listens only on TCP.
type Address = tuple[str, int | None]

_PROXY_HEADER_PATTERN = re.compile(rb"forwarded|via|x-forwarded-.*|.*-(real|client|connecting)-ip")
_HOST_PATTERN = re.compile(r"(?:\[(.+)\]|([^:]+))(?::\d+)?")

_NETLINK_SOCK_DIAG = 4
_SOCK_DIAG_BY_FAMILY = 20
_NLM_F_REQUEST = 1
_ALL_STATES = 2**32 - 1
_NO_COOKIE = 2**64 - 1
# Matches a socket that is bound to the loopback interface, and one that is bound to none.
_LOOPBACK_INDEX = 1
_TCP_LISTEN = 10
_MAX_RESPONSE_BYTES = 8192
_UID_COUNT = 2**32 - 1

# struct nlmsghdr: length, type, flags.
_NETLINK_HEADER = struct.Struct("=IHH8x")
# The start of struct inet_diag_sockid: source port, destination port, and their addresses.
_ENDPOINTS = struct.Struct("!HH16s16s")
# struct inet_diag_req_v2: family, protocol, states, endpoints, interface, cookie.
_DIAG_REQUEST = struct.Struct("=BB2xI36sIQ")
# struct inet_diag_msg: state, uid, inode.
_DIAG_RESPONSE = struct.Struct("=xB62xII")


def is_loopback(host: str) -> bool:
    """Return whether `host` is `localhost` or a loopback IP address."""
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def get_non_local_reason(headers: Headers, http_version: str, is_own_user: bool) -> str | None:
    """Return why the request is not a direct one from the server's user, or None if it is.

    The reason is a clause for use in an error message.
    """
    host = headers.get(b"host", b"")
    # In DNS rebinding, a page's host name resolves to 127.0.0.1, but Host still has that name.
    match = _HOST_PATTERN.fullmatch(host.decode("latin-1"))
    if not match or not is_loopback(match[1] or match[2]):
        return "the Host header is not a loopback address"
    if any(map(_PROXY_HEADER_PATTERN.fullmatch, headers)):
        return "this request came through a proxy"
    # A bare `proxy_pass` adds no header. Before nginx 1.29.7, it used HTTP/1.0.
    if http_version == "1.0":
        return "this request uses HTTP/1.0, which indicates a proxy"
    is_same_origin = headers.get(b"origin", b"http://" + host) == b"http://" + host
    if not is_same_origin or headers.get(b"sec-fetch-site", b"none") not in (
        b"none",
        b"same-origin",
    ):
        return "this request came from another site"
    if not is_own_user:
        return "this connection belongs to another user or a proxy, or its owner is unknown"
    return None


def is_own_user(client: Address | None, server: Address | None) -> bool:
    """Return True only if the socket from `client` to `server` belongs to this process's uid."""
    if client is None or server is None:
        return False
    return find_socket_uid(client, server) == os.geteuid()


def can_identify_peers() -> bool:
    """Return whether `is_own_user` can distinguish this process's user from the other users."""
    if sys.platform != "linux":
        return False
    try:
        with (
            socket.create_server(("127.0.0.1", 0)) as listener,
            socket.create_connection(listener.getsockname()) as client,
        ):
            return is_own_user(client.getsockname(), client.getpeername()) and _is_uid_unambiguous()
    except OSError:
        return False


def find_socket_uid(source: Address, destination: Address) -> int | None:
    """Return the uid of the open socket that connects `source` to `destination`, or None."""
    family = socket.AF_INET6 if ":" in source[0] else socket.AF_INET
    try:
        # The kernel resolves a pair of IPv4-mapped addresses as IPv4.
        addresses = [socket.inet_pton(family, host) for host, _ in (source, destination)]
        endpoints = _ENDPOINTS.pack(source[1], destination[1], *addresses)
        request = _DIAG_REQUEST.pack(
            family, socket.IPPROTO_TCP, _ALL_STATES, endpoints, _LOOPBACK_INDEX, _NO_COOKIE
        )
        header = _NETLINK_HEADER.pack(
            _NETLINK_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST
        )
        with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as netlink:
            # Without NLM_F_DUMP this is one hash lookup, which completes before `send` returns.
            netlink.send(header + request)
            response = netlink.recv(_MAX_RESPONSE_BYTES, socket.MSG_DONTWAIT)
    except OSError:
        return None
    if _NETLINK_HEADER.unpack_from(response)[1] != _SOCK_DIAG_BY_FAMILY:
        return None
    state, uid, inode = _DIAG_RESPONSE.unpack_from(response, _NETLINK_HEADER.size)
    # If no connection matches, the kernel returns a listener on the source port. A closed socket
    # has inode 0 and may be reported with uid 0, whoever opened it.
    return None if state == _TCP_LISTEN or inode == 0 else int(uid)


def _is_uid_unambiguous() -> bool:
    """Return False if this user namespace reports unmapped users with this process's uid."""
    if os.geteuid() != int(Path("/proc/sys/kernel/overflowuid").read_text()):
        return True
    range_lengths = Path("/proc/self/uid_map").read_text().split()[2::3]
    return sum(map(int, range_lengths)) == _UID_COUNT
