"""Resolution of model references: `NAME`, `NAME:VERSION` and `NAME@ALIAS`."""

import re
from collections.abc import Iterable

from service.errors import NotFoundError, format_value
from service.names import is_valid_name
from service.storage import model_queries
from service.storage.database import Transaction
from service.storage.model_queries import VersionRow

LIVE_ALIAS = "live"
MAX_VERSION = 2**31 - 1

_REFERENCE_PATTERN = re.compile(r"(?P<name>[^:@]+)(?::(?P<version>[0-9]{1,9})|@(?P<alias>.+))?")


def resolve_reference(transaction: Transaction, reference: str) -> VersionRow:
    """Return the version that `reference` resolves to, or raise NotFoundError.

    A name without a version or an alias resolves to the `live` alias.
    """
    if not (match := _REFERENCE_PATTERN.fullmatch(reference)):
        raise NotFoundError(
            "model_not_found",
            f"Invalid model reference {format_value(reference)}. Expected NAME, NAME:VERSION or "
            "NAME@ALIAS.",
        )
    name, alias = match["name"], match["alias"] or LIVE_ALIAS
    latest_version = get_latest_version_number(transaction, name)
    if match["version"]:
        return get_version_row(transaction, name, int(match["version"]))
    if (version := model_queries.get_aliases(transaction, name).get(alias)) is None:
        raise NotFoundError(
            "alias_not_found",
            f"No version of {format_value(name)} has the alias {format_value(alias)}. Use "
            f"{name}:{latest_version}, or set the alias: "
            f"{format_set_alias_request(name, alias, latest_version)}",
        )
    return get_version_row(transaction, name, version)


def resolve_references(
    transaction: Transaction, references: Iterable[str]
) -> dict[str, tuple[str, int]]:
    """Map each reference to its (model name, version), omitting those that do not resolve.

    This takes two queries for any number of `references`.
    """
    matches = [match for match in map(_REFERENCE_PATTERN.fullmatch, references) if match]
    aliases = model_queries.get_aliases_of_models(transaction, {match["name"] for match in matches})
    keys_by_reference = {
        match[0]: (
            name,
            int(match["version"] or aliases.get((name, match["alias"] or LIVE_ALIAS), 0)),
        )
        for match in matches
        for name in [match["name"]]
    }
    existing_keys = model_queries.filter_existing_versions(
        transaction, set(keys_by_reference.values())
    )
    return {reference: key for reference, key in keys_by_reference.items() if key in existing_keys}


def get_latest_version_number(transaction: Transaction, model_name: str) -> int:
    """Return the model's highest version number. Raise NotFoundError if it has no version."""
    if (
        not is_valid_name(model_name)
        or (latest_version := model_queries.find_latest_version_number(transaction, model_name))
        is None
    ):
        raise NotFoundError(
            "model_not_found", f"No model is named {format_value(model_name)}. See GET /models."
        )
    return latest_version


def get_version_row(transaction: Transaction, model_name: str, version: int) -> VersionRow:
    """Return the row of `version`. Raise NotFoundError if it does not exist."""
    if (row := model_queries.find_version(transaction, model_name, version)) is None:
        raise NotFoundError(
            "version_not_found",
            f"{format_value(model_name)} has no version {version}. "
            f"See GET /models/{model_name}/versions.",
        )
    return row


def format_set_alias_request(model_name: str, alias: str, version: int) -> str:
    """Return the HTTP request that points `alias` to `version`, for use in messages."""
    return f'PUT /models/{model_name}/aliases/{alias} {{"version": {version}}}'
