"""Command output: results on stdout and diagnostics on stderr, with control characters escaped."""

import json
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import click

from service.errors import escape_unprintable

# The console width when stdout is not a terminal, so that lines are never wrapped.
UNLIMITED_WIDTH = 100_000


def is_json_output() -> bool:
    """Return whether `add_client_options` recorded --json for the current command or its group."""
    return "logitd.json" in click.get_current_context().meta


def print_json(document: object) -> None:
    """Print `document` as indented JSON."""
    click.echo(json.dumps(document, indent=2))


def print_result(document: Any, print_text: Callable[[Any], object]) -> None:
    """Print `document` as JSON if --json is set, or else with `print_text`."""
    (print_json if is_json_output() else print_text)(document)


def print_line(line: str = "", *, bold: bool = False) -> None:
    """Print `line` to stdout, with control characters escaped."""
    click.echo(
        click.style(escape_unprintable(line), bold=True) if bold else escape_unprintable(line)
    )


def print_diagnostic(line: str) -> None:
    """Print `line` to stderr, with control characters escaped."""
    click.echo(escape_unprintable(line), err=True)


def print_warnings(warnings: Iterable[Mapping[str, str]]) -> None:
    """Print the messages of an API response's `warnings` to stderr."""
    for warning in warnings:
        print_diagnostic(f"Warning: {warning['message']}")


def print_table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Print `rows` as a borderless table, with numeric columns right-aligned."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for column_index, heading in enumerate(headings):
        is_numeric = any(type(row[column_index]) in (int, float) for row in rows)
        table.add_column(
            Text(escape_unprintable(heading)),
            justify="right" if is_numeric else "left",
            overflow="fold",
        )
    for row in rows:
        table.add_row(*(Text(escape_unprintable(_format_cell(value))) for value in row))
    Console(width=None if sys.stdout.isatty() else UNLIMITED_WIDTH).print(table)


def print_page(page: dict[str, Any], resource_name: str, columns: Sequence[str]) -> None:
    """Print one page of a list response, as JSON or as a table of `columns`.

    `resource_name` is the plural noun for the items in messages, such as "jobs".
    """
    if is_json_output():
        print_json(page)
    elif page["items"]:
        headings = [column.replace("_", " ") for column in columns]
        print_table(headings, [[item[column] for column in columns] for item in page["items"]])
        if page["next"]:
            print_diagnostic(f"There are more {resource_name}; increase --limit to see them.")
    else:
        print_diagnostic(f"There are no {resource_name}.")


def format_label(value: object) -> str:
    """Return a string unchanged, and any other value as JSON."""
    return value if isinstance(value, str) else json.dumps(value)


def _format_cell(value: object) -> str:
    """Format a JSON value for a table cell."""
    match value:
        case None:
            return "-"
        case float():
            return f"{value:.4f}" if 0.001 <= abs(value) < 1e6 else f"{value:.4g}"
        case dict():
            return ", ".join(f"{name}={item}" for name, item in value.items())
        case list():
            return ", ".join(map(format_label, value))
    return format_label(value)
