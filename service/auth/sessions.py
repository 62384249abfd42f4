"""Session cookies, which a signed-in browser sends instead of an API key.

A browser sends a host's cookies to all of its ports, so the cookie must not contain the key. It is
a signed token with the key's ID, a random session ID and an expiry time.
"""

import hashlib
import re
import secrets
import time
from functools import cache
from typing import NamedTuple

from itsdangerous import BadData, URLSafeSerializer

from service.auth.loopback import Headers

SESSION_LIFETIME_SECONDS = 12 * 3600

_AUTHORITY_PATTERN = re.compile(rb"https?://([^/]+)")
_PORT_PATTERN = re.compile(rb":(\d{1,5})$")


class Session(NamedTuple):
    """The content of a valid session token. `expires_at` is in Unix seconds."""

    id: str
    key_id: str
    expires_at: int


def get_cookie_name(headers: Headers) -> str:
    """Return the session cookie's name for the Host in `headers`.

    The name includes the port, so that two services on one host keep separate sessions.
    """
    port = _PORT_PATTERN.search(headers.get(b"host", b""))
    return f"logitd_session_{port[1].decode()}" if port else "logitd_session"


def find_session_token(headers: Headers) -> bytes | None:
    """Return the unverified value of the session cookie, or None if `headers` has none."""
    cookie_name = get_cookie_name(headers).encode()
    cookies = (cookie.strip().partition(b"=") for cookie in headers.get(b"cookie", b"").split(b";"))
    return next((value for name, _, value in cookies if name == cookie_name), None)


def is_same_origin(headers: Headers) -> bool:
    """Return whether `headers` show that the request is not cross-origin.

    SameSite is not sufficient, because it allows other ports and sibling hosts.
    """
    if (site := headers.get(b"sec-fetch-site")) is not None:
        return site in (b"same-origin", b"none")
    # Browsers send Sec-Fetch-Site only over TLS and to loopback addresses.
    source = _AUTHORITY_PATTERN.match(headers.get(b"origin") or headers.get(b"referer", b""))
    return source is not None and source[1] == headers.get(b"host")


def create_token(
    admin_key: bytes, key_id: str, lifetime_seconds: int = SESSION_LIFETIME_SECONDS
) -> str:
    """Return a token for a new session of `key_id`, signed with a key derived from `admin_key`."""
    # The expiry is in the payload, because the list of revoked sessions is pruned by it.
    expires_at = int(time.time()) + lifetime_seconds
    return _get_serializer(admin_key).dumps([secrets.token_hex(12), key_id, expires_at])


def verify_token(admin_key: bytes, token: bytes) -> Session | None:
    """Return the session of `token`, or None if the token is forged or has expired."""
    try:
        session_id, key_id, expires_at = _get_serializer(admin_key).loads(token)
    except BadData:
        return None
    return Session(session_id, key_id, expires_at) if expires_at >= time.time() else None


@cache
def _get_serializer(admin_key: bytes) -> URLSafeSerializer:
    """Return the serializer that signs tokens with HMAC-SHA256.

    Its key is derived with scrypt, which is deliberately slow: an operator's `admin_key` may be
    weak, and a cookie allows guesses to be checked offline.
    """
    signing_key = hashlib.scrypt(admin_key, salt=b"logitd session", n=2**14, r=8, p=1)
    return URLSafeSerializer(signing_key, signer_kwargs={"digest_method": hashlib.sha256})
