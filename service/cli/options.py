"""Options and argument parsing that the client commands share."""

import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from service.cli.client import ApiClient

DEFAULT_URL = "http://127.0.0.1:8000"

limit_option = click.option(
    "--limit",
    default=50,
    show_default=True,
    type=click.IntRange(1),
    help="Maximum number of entries.",
)
output_option = click.option(
    "-o",
    "--output",
    "output_path",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The file to write.",
)


def add_client_options[Command: Callable[..., Any]](command: Command) -> Command:
    """Add --url and --json, stored in the click context so that subcommands inherit them."""
    common_settings: dict[str, Any] = {"expose_value": False, "callback": _store_in_context}
    url_option = click.option(
        "--url", help=f"Server URL; defaults to LOGITD_URL or {DEFAULT_URL}.", **common_settings
    )
    json_option = click.option(
        "--json", is_flag=True, help="Print the result as JSON.", **common_settings
    )
    return url_option(json_option(command))


def _store_in_context(context: click.Context, option: click.Parameter, value: object) -> None:
    """Store an option's value in `context.meta`, if the option was set."""
    if value:
        context.meta[f"logitd.{option.name}"] = value


def create_client() -> ApiClient:
    """Create a client from --url and the environment. It is closed when the command exits."""
    from service.cli.client import ApiClient

    context = click.get_current_context()
    url = context.meta.get("logitd.url") or os.environ.get("LOGITD_URL", "").strip() or DEFAULT_URL
    # There is no option for the key, because other local users can read process arguments.
    client = ApiClient(url, os.environ.get("LOGITD_KEY", "").strip())
    context.call_on_close(client.close)
    return client


def parse_assignments(assignments: Sequence[str]) -> dict[str, str]:
    """Parse NAME=VALUE strings into a dict. Raise UsageError if one has no `=`."""
    if invalid := [text for text in assignments if "=" not in text]:
        raise click.UsageError(f"Expected NAME=VALUE, but got {invalid[0]!r}.")
    return dict(text.split("=", 1) for text in assignments)


def parse_json_or_text(text: str) -> Any:
    """Parse `text` as JSON, or return it unchanged if it is invalid, NaN or infinite."""
    try:
        value = json.loads(text)
        json.dumps(value, allow_nan=False)
    except ValueError:
        return text
    return value


def drop_none_values(options: dict[str, Any]) -> dict[str, Any]:
    """Return `options` without the entries whose value is None."""
    return {name: value for name, value in options.items() if value is not None}
