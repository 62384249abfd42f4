"""The `logitd keys` commands."""

import click

from service.cli import output
from service.cli.options import add_client_options, create_client, limit_option


@click.group(invoke_without_command=True)
@limit_option
@add_client_options
@click.pass_context
def keys(context: click.Context, limit: int) -> None:
    """List, create and revoke API keys."""
    if context.invoked_subcommand is None:
        context.invoke(list_keys, limit=limit)


@keys.command("list")
@limit_option
@add_client_options
def list_keys(limit: int) -> None:
    """List API keys. This is the default subcommand."""
    page = create_client().get("keys", limit=limit)
    output.print_page(page, "keys", ["id", "name", "scope", "created_at"])


@keys.command()
@click.argument("name")
@click.option("--scope", default="predict", show_default=True, help="predict, train or admin.")
@add_client_options
def create(name: str, scope: str) -> None:
    """Create an API key and print its secret, which is shown only once."""
    key = create_client().request("POST", "keys", json={"name": name, "scope": scope})
    output.print_diagnostic(f"Created the {scope} key {key['id']}. Its secret is shown only once.")
    output.print_result(key, lambda _: output.print_line(key["key"]))
    output.print_warnings(key["warnings"])


@keys.command()
@click.argument("key_id", metavar="ID")
@add_client_options
def revoke(key_id: str) -> None:
    """Revoke an API key."""
    create_client().request("DELETE", "keys", key_id)
    output.print_result(
        {"id": key_id, "revoked": True}, lambda _: output.print_line(f"Revoked {key_id}.")
    )
