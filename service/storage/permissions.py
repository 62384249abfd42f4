"""File permissions that keep the service's files private to its user.

An existing directory that a setting names is never changed, since other programs may share it.
"""

import logging
import os
import stat
from contextlib import suppress
from pathlib import Path

log = logging.getLogger(__name__)


def create_private_directory(path: Path) -> None:
    """Create `path` and its missing parents with mode 0700. Existing ones keep their modes."""
    if not path.parent.exists():
        create_private_directory(path.parent)
    path.mkdir(mode=0o700, exist_ok=True)


def inherit_owner(path: Path, reference: Path) -> None:
    """As root, give `path` the owner of `reference`, so that the service can still open it."""
    if os.geteuid() == 0:
        with suppress(OSError):
            status = reference.stat()
            os.chown(path, status.st_uid, status.st_gid, follow_symlinks=False)


def restrict_mode(path: Path, allowed_bits: int = stat.S_IRWXU) -> None:
    """Remove every permission but `allowed_bits` from `path`, if it exists."""
    try:
        mode = stat.S_IMODE(path.stat().st_mode)
        if excess_bits := mode & 0o777 & ~allowed_bits:
            path.chmod(mode & ~excess_bits)
    except FileNotFoundError:
        return
    except OSError as error:
        log.warning("Cannot make %s private: %s. Correct it with chmod", path, error.strerror)


def restrict_tree(directory: Path, allowed_bits: int = stat.S_IRWXU) -> None:
    """Apply `restrict_mode` to `directory` and its contents, except symbolic links."""
    if directory.is_symlink():
        return
    restrict_mode(directory, allowed_bits)
    for path in directory.rglob("*"):
        if not path.is_symlink():
            restrict_mode(path, allowed_bits)


def get_dataset_permissions(directory: Path) -> int:
    """Return the permissions allowed on a directory of datasets and its contents.

    The operator shares datasets, such as with Dask workers of another user, by granting access
    to the directory's group and to no one else. The service never creates that mode.
    """
    with suppress(OSError):
        mode = directory.stat().st_mode
        if mode & stat.S_IXGRP and not mode & stat.S_IRWXO:
            return stat.S_IRWXU | (mode & stat.S_IRWXG)
    return stat.S_IRWXU
