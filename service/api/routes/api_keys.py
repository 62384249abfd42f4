"""Routes under /keys, which create, list and revoke API keys."""

from typing import Any

from service.api.blueprint import Blueprint
from service.api.schemas.api_keys import KeyPageSchema, KeySchema, NewKeySchema
from service.api.schemas.common import PagingSchema
from service.api.state import get_app_state
from service.auth import api_keys
from service.auth.api_keys import Scope
from service.errors import ApiWarning
from service.storage.pagination import PageRequest

blueprint = Blueprint("keys", __name__, description="API keys and their scopes.")

_KEYS_REQUIRED_WARNING = ApiWarning(
    "keys_required",
    "Every request now requires a key. Run `logitd key` on the server to print the admin key.",
)


@blueprint.post("/keys", scope="admin")
@blueprint.arguments(KeySchema, as_kwargs=True, example={"name": "shop", "scope": "predict"})
@blueprint.response(201, NewKeySchema)
def create_key(name: str, scope: Scope) -> Any:
    """Create a key

    Only this response contains the secret.
    """
    warnings = [_KEYS_REQUIRED_WARNING] if get_app_state().authenticator.is_keyless else []
    key = api_keys.create_key(get_app_state().database, name, scope)
    get_app_state().revision_poller.try_refresh()
    return key | {"warnings": warnings}


@blueprint.get("/keys", scope="admin")
@blueprint.arguments(PagingSchema, location="query", as_kwargs=True)
@blueprint.response(200, KeyPageSchema)
def list_keys(paging: PageRequest) -> Any:
    """List keys, newest first"""
    return api_keys.list_keys(get_app_state().database, paging)


@blueprint.delete("/keys/<id>", scope="admin")
@blueprint.response(204)
def revoke_key(id: str) -> None:
    """Revoke a key

    Every process rejects the key within a second.
    """
    api_keys.revoke_key(get_app_state().database, id)
    get_app_state().revision_poller.try_refresh()
