"""Routes for model aliases, rollback and the promotion history."""

from typing import Any

from service.api.blueprint import Blueprint
from service.api.middleware import refresh_after_write
from service.api.schemas.common import PagingSchema
from service.api.schemas.models import (
    AliasSchema,
    CheckedAliasSchema,
    MoveSchema,
    PromotionPageSchema,
)
from service.api.state import get_app_state
from service.registry import aliases
from service.storage.pagination import PageRequest

blueprint = Blueprint(
    "aliases",
    __name__,
    description="Named references to versions. A model name alone resolves to the alias `live`.",
)
blueprint.after_request(refresh_after_write)


@blueprint.put("/models/<name>/aliases/<alias>", scope="train")
@blueprint.arguments(AliasSchema, as_kwargs=True, example={"version": 1})
@blueprint.response(200, CheckedAliasSchema)
def set_alias(name: str, alias: str, version: int, expected: int | None) -> Any:
    """Set an alias to a version

    Setting `live` changes the version that the model's name resolves to. The alias is set even if
    the version fails a check against the live version; the response then has a warning.
    """
    return aliases.set_alias(get_app_state().database, name, alias, version, expected)


@blueprint.delete("/models/<name>/aliases/<alias>", scope="train")
@blueprint.response(204)
def delete_alias(name: str, alias: str) -> None:
    """Delete an alias"""
    aliases.delete_alias(get_app_state().database, name, alias)


@blueprint.post("/models/<name>/rollback", scope="train")
@blueprint.arguments(MoveSchema, as_kwargs=True, required=False, example={"from": 3})
@blueprint.response(200, AliasSchema)
def roll_back(name: str, expected: int | None) -> Any:
    """Roll back to the previous live version

    Each request moves `live` one promotion back. With `from`, a retry changes nothing and returns
    the same response.
    """
    return aliases.roll_back_live_alias(get_app_state().database, name, expected)


@blueprint.get("/models/<name>/promotions", scope="train")
@blueprint.arguments(PagingSchema, location="query", as_kwargs=True)
@blueprint.response(200, PromotionPageSchema)
def list_promotions(name: str, paging: PageRequest) -> Any:
    """List the promotion history, newest first"""
    return aliases.list_promotions(get_app_state().database, name, paging)
