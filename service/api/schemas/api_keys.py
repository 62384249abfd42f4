"""Schemas for API keys."""

from typing import get_args

from marshmallow import Schema, fields

from service.api.schemas.common import make_page_schema, make_warnings_field
from service.api.schemas.fields import describe, enum_field, timestamp_field
from service.auth.api_keys import Scope


class KeySchema(Schema):
    id = fields.String(dump_only=True)
    name = fields.String(
        required=True, metadata=describe("A name that identifies the key's owner.", "shop")
    )
    scope = enum_field(
        *get_args(Scope),
        required=True,
        metadata=describe("Each scope includes the permissions of the previous ones."),
    )
    created_at = timestamp_field(dump_only=True)


class NewKeySchema(KeySchema):
    key = fields.String(metadata=describe("The secret, for `Authorization: Bearer`."))
    warnings = make_warnings_field()


KeyPageSchema = make_page_schema("Key", fields.Nested(KeySchema))
