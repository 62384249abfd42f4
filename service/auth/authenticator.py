"""Request authorization, shared by the Flask application and the fast path."""

import time
from typing import NamedTuple, get_args

from service.auth import sessions
from service.auth.api_keys import Scope, hash_secret, load_or_create_admin_key
from service.auth.loopback import Headers, get_non_local_reason
from service.errors import (
    ConflictError,
    ForbiddenError,
    UnauthorizedError,
    build_database_unavailable_error,
)
from service.settings import Settings
from service.storage import auth_queries, instance_queries
from service.storage.database import Transaction
from service.storage.revision_poller import RevisionPoller

# A browser session always has this scope, even if it was created with an admin key.
SESSION_SCOPE: Scope = "train"
_SCOPE_RANKS: dict[str, int] = {scope: rank for rank, scope in enumerate(get_args(Scope))}


class Principal(NamedTuple):
    """An authenticated client: the ID of its key, and the scope that it has."""

    key_id: str
    scope: str


LOCAL_PRINCIPAL = Principal("local", "admin")
ADMIN_PRINCIPAL = Principal("admin", "admin")


class Authenticator:
    """Authorizes requests from an in-memory copy of the keys, without querying the database.

    `admin_key` is None for a service that runs without keys.
    """

    def __init__(
        self, settings: Settings, revision_poller: RevisionPoller, admin_key: bytes | None
    ) -> None:
        self._settings = settings
        self._revision_poller = revision_poller
        self._admin_key = admin_key
        # Keyed by digest, so that lookup timing reveals nothing about a secret.
        self._principals_by_digest: dict[bytes, Principal] = {}
        self._session_key_ids: frozenset[str] = frozenset()
        self._revoked_sessions = auth_queries.RevokedSessions()
        revision_poller.subscribe(self._reload_keys)

    @property
    def is_keyless(self) -> bool:
        return self._admin_key is None

    def authorize(
        self, headers: Headers, http_version: str, is_own_user: bool, required_scope: Scope
    ) -> Principal:
        """Return the request's principal, if it has `required_scope`.

        Raise UnauthorizedError or ForbiddenError otherwise, and ServiceUnavailableError if the
        cached keys are stale. Only a keyless service uses `http_version`, to detect a proxy, and
        `is_own_user`, which is whether the client runs as the server's OS user.
        """
        if time.monotonic() > self._revision_poller.valid_until:
            raise build_database_unavailable_error()
        if self._admin_key is None:
            if reason := get_non_local_reason(headers, http_version, is_own_user):
                raise UnauthorizedError(
                    "key_required",
                    "Without a key, only direct requests from the user who runs the service are "
                    f"accepted, but {reason}. As that user, run `logitd key`, or start the service "
                    "with LOGITD_ADMIN_KEY set. Then send that key.",
                )
            return LOCAL_PRINCIPAL
        scheme, _, secret = headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() != b"bearer":
            return self._authorize_session(headers, required_scope)
        if (principal := self._principals_by_digest.get(hash_secret(secret.strip()))) is None:
            raise UnauthorizedError("invalid_key", "The key is unknown, or has been revoked.")
        if _SCOPE_RANKS[principal.scope] < _SCOPE_RANKS[required_scope]:
            raise ForbiddenError(
                "scope_too_small",
                f"This request requires a key with scope {required_scope}, "
                f"but the key has scope {principal.scope}.",
            )
        return principal

    def create_session_token(self, headers: Headers, http_version: str, is_own_user: bool) -> str:
        """Return a session token for the API key in `headers`.

        Cookies are ignored, so that a session cannot renew itself. Raise ConflictError if the
        service has no keys.
        """
        headers_without_cookie = {
            name: value for name, value in headers.items() if name != b"cookie"
        }
        principal = self.authorize(headers_without_cookie, http_version, is_own_user, SESSION_SCOPE)
        if self._admin_key is None:
            raise ConflictError(
                "no_keys", "Sign-in is unavailable because this service runs without keys."
            )
        return sessions.create_token(self._admin_key, principal.key_id)

    def find_session(self, headers: Headers) -> sessions.Session | None:
        """Return the cookie's session, or None if it is absent, invalid, expired or signed out.

        This does not check whether the session's API key has been revoked.
        """
        if self._admin_key is None or (token := sessions.find_session_token(headers)) is None:
            return None
        session = sessions.verify_token(self._admin_key, token)
        if session is None or self._revoked_sessions.contains(session.id, session.expires_at):
            return None
        return session

    def _authorize_session(self, headers: Headers, required_scope: Scope) -> Principal:
        """Return the principal of the session cookie, for a request without a bearer key.

        Raise UnauthorizedError without a valid same-origin session, and ForbiddenError if its scope
        is insufficient.
        """
        if sessions.find_session_token(headers) is None:
            raise UnauthorizedError(
                "key_required", "Send a key in the header Authorization: Bearer KEY."
            )
        if not sessions.is_same_origin(headers):
            raise UnauthorizedError(
                "foreign_request",
                "The session cookie is accepted only in same-origin requests. "
                "Send a key in the header Authorization: Bearer KEY.",
            )
        session = self.find_session(headers)
        if session is None or session.key_id not in self._session_key_ids:
            raise UnauthorizedError(
                "session_ended", "The session has expired or was signed out, or its key is revoked."
            )
        if _SCOPE_RANKS[SESSION_SCOPE] < _SCOPE_RANKS[required_scope]:
            raise ForbiddenError(
                "scope_too_small",
                f"This request requires a key with scope {required_scope} in the Authorization "
                f"header. A browser session has scope {SESSION_SCOPE}.",
            )
        return Principal(session.key_id, SESSION_SCOPE)

    def _reload_keys(self, transaction: Transaction) -> None:
        """Reload the keys and revoked sessions after the database revision has changed."""
        if self._admin_key is None and not instance_queries.is_key_required(transaction):
            return
        # Creating the first scoped key ends keyless mode, so the operator now needs an admin key.
        admin_key = self._admin_key or load_or_create_admin_key(self._settings)
        stored_principals = {
            row.digest: Principal(row.id, row.scope) for row in auth_queries.load_keys(transaction)
        }
        principals = stored_principals | {hash_secret(admin_key): ADMIN_PRINCIPAL}
        self._session_key_ids = frozenset(
            principal.key_id
            for principal in principals.values()
            if _SCOPE_RANKS[principal.scope] >= _SCOPE_RANKS[SESSION_SCOPE]
        )
        self._revoked_sessions = auth_queries.load_revoked_sessions(transaction)
        self._principals_by_digest, self._admin_key = principals, admin_key
