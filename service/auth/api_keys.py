"""API keys: scoped keys in the database, and the admin key outside it.

The admin key is either LOGITD_ADMIN_KEY or a generated key in the data directory.
"""

import hashlib
import logging
import os
import secrets
import tempfile
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, Literal

from service.auth.loopback import can_identify_peers
from service.errors import ConflictError, NotFoundError
from service.names import check_name, is_valid_name
from service.settings import Settings, SetupError
from service.storage import auth_queries, instance_queries
from service.storage.auth_queries import ApiKeyRow
from service.storage.database import Database, find_sqlite_path, format_timestamp
from service.storage.disk import fsync_path
from service.storage.pagination import Page, PageRequest
from service.storage.storage import Storage

# In increasing order of privilege. Each scope includes the previous ones.
Scope = Literal["predict", "train", "admin"]

# Every HTTP process keeps all keys in memory.
MAX_KEYS = 10_000
MIN_KEY_LENGTH = 16

log = logging.getLogger(__name__)


def generate_secret() -> str:
    """Return a 256-bit random secret, with a prefix that secret scanners and people recognize."""
    return f"logitd_{secrets.token_urlsafe(32)}"


def hash_secret(secret: bytes) -> bytes:
    """Return the SHA-256 digest of `secret`.

    A 256-bit random secret cannot be guessed, so it needs neither a salt nor a slow hash.
    """
    return hashlib.sha256(secret).digest()


def create_key(database: Database, name: str, scope: Scope) -> dict[str, Any]:
    """Store a new key, and return it with its secret. From then on, every request needs a key.

    Raise ConflictError if there are already MAX_KEYS keys.
    """
    secret = generate_secret()
    with database.write_transaction() as transaction:
        instance_queries.require_keys(transaction)
        if auth_queries.count_keys(transaction) >= MAX_KEYS:
            raise ConflictError(
                "too_many_keys", f"The limit of {MAX_KEYS:,} keys was reached. Revoke a key first."
            )
        row = auth_queries.insert_key(
            transaction, check_name("name", name), scope, hash_secret(secret.encode())
        )
    return _serialize_key(row) | {"key": secret}


def list_keys(database: Database, paging: PageRequest) -> Page[dict[str, Any]]:
    """Return a page of keys, newest first, without their secrets."""
    with database.read_transaction() as transaction:
        return auth_queries.list_keys(transaction, paging).map(_serialize_key)


def revoke_key(database: Database, key_id: str) -> None:
    """Delete the key with `key_id`. Raise NotFoundError if there is none."""
    with database.write_transaction() as transaction:
        instance_queries.increment_revision(transaction)
        if not is_valid_name(key_id) or not auth_queries.delete_key(transaction, key_id):
            # The client may have sent the secret instead of the ID, so the message omits it.
            raise NotFoundError("key_not_found", "No key has this ID. See GET /keys.")


def _serialize_key(row: ApiKeyRow) -> dict[str, Any]:
    """Return the public fields of the key in `row`."""
    created_at = format_timestamp(row.created_at)
    return {"id": row.id, "name": row.name, "scope": row.scope, "created_at": created_at}


def initialize_admin_key(
    settings: Settings, database: Database, *, on_loopback: bool
) -> bytes | None:
    """Return the admin key, or None if the service may run without keys.

    Running without keys requires that the server is bound to loopback, that the user of a peer
    socket can be identified, and that the service has never had a key.
    """
    # Validate first, so that an invalid key does not permanently enable authentication.
    if settings.admin_key is not None:
        _check_key_length(settings.admin_key, "LOGITD_ADMIN_KEY", "Unset it")
    is_key_optional = on_loopback and settings.admin_key is None and can_identify_peers()
    with database.write_transaction() as transaction:
        has_had_key = settings.admin_key_path.exists() or instance_queries.is_key_required(
            transaction
        )
        if is_key_optional and not has_had_key:
            return None
        instance_queries.require_keys(transaction)
    return load_or_create_admin_key(settings)


def load_or_create_admin_key(settings: Settings) -> bytes:
    """Return LOGITD_ADMIN_KEY if it is set, or else the key file's key, generated if needed."""
    if settings.admin_key is not None:
        return os.fsencode(settings.admin_key)
    if not settings.admin_key_path.exists():
        _generate_key_file(settings.admin_key_path)
    log.warning(
        "Requests require a key. Run `logitd key` to print the admin key in %s.",
        settings.admin_key_path,
    )
    return _read_key_file(settings.admin_key_path).encode()


def load_or_create_key_file(settings: Settings) -> str:
    """Return the key in the admin key file, for `logitd key`.

    A keyless service gets a new key file and requires keys from then on. Raise SetupError in any
    other case where the file does not exist.
    """
    if not settings.admin_key_path.exists() and not _enable_keys(settings):
        raise SetupError(
            f"No key has been generated in {settings.data_directory}. `logitd serve` generates "
            "one if a key is required and LOGITD_ADMIN_KEY is not set."
        )
    return _read_key_file(settings.admin_key_path)


def _enable_keys(settings: Settings) -> bool:
    """Generate the admin key file of an existing keyless service, and require keys from now on.

    Return False, and generate nothing, if the service has no data yet or already uses keys.
    """
    if settings.admin_key or not (find_sqlite_path(settings) or settings.data_directory).exists():
        return False
    with (
        closing(Storage.open(settings).database) as database,
        database.write_transaction() as transaction,
    ):
        if instance_queries.is_key_required(transaction):
            return False
        _generate_key_file(settings.admin_key_path)
        instance_queries.require_keys(transaction)
    log.warning("Generated %s. Every request now requires a key.", settings.admin_key_path)
    return True


def _read_key_file(path: Path) -> str:
    """Return the key in the file at `path`. Raise SetupError if it is too short."""
    key = path.read_text().strip()
    _check_key_length(key, f"The key in {path}", "Delete the file")
    return key


def _check_key_length(key: str, source: str, remedy: str) -> None:
    """Raise SetupError if `key` is shorter than MIN_KEY_LENGTH.

    The message names the key's `source`, and `remedy` says how to remove the key.
    """
    if len(key) < MIN_KEY_LENGTH:
        raise SetupError(
            f"{source} must have at least {MIN_KEY_LENGTH} characters. {remedy} to have a key "
            "generated, or use the output of `openssl rand -hex 32`."
        )


def _generate_key_file(path: Path) -> None:
    """Write a new secret to `path`, unless another process has already created the file."""
    # The temporary file has mode 0600. Linking is atomic, so racing processes get the same key.
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as temporary_file:
        print(generate_secret(), file=temporary_file, flush=True)
        fsync_path(Path(temporary_file.name))
        with suppress(FileExistsError):
            path.hardlink_to(temporary_file.name)
