"""The model commands: `logitd models`, `promote`, `rollback`, `export` and `compare`."""

import sys
from pathlib import Path
from typing import Any

import click

from service.cli import output
from service.cli.options import (
    add_client_options,
    create_client,
    drop_none_values,
    limit_option,
    output_option,
)

EXPORT_FORMATS = ("json", "onnx", "sql")
_COMPARED_METRICS = ("accuracy", "auc", "log_loss")

_from_option = click.option(
    "--from",
    "expected_version",
    type=int,
    metavar="VERSION",
    help="Fail unless the alias currently points to VERSION.",
)


@click.command()
@click.argument("model", required=False)
@click.option("--versions", is_flag=True, help="List the model's versions.")
@click.option("--promotions", is_flag=True, help="List the model's promotion history.")
@limit_option
@add_client_options
def models(model: str | None, versions: bool, promotions: bool, limit: int) -> None:
    """List models, or show one.

    MODEL is NAME, NAME:VERSION or NAME@ALIAS.
    """
    if versions + promotions > (model is not None):
        raise click.UsageError("Specify MODEL with only one of --versions and --promotions.")
    client = create_client()
    if model is None:
        columns = ["name", "latest_version", "aliases", "updated_at"]
        output.print_page(client.get("models", limit=limit), "models", columns)
    elif versions:
        columns = ["version", "aliases", "target", "rows", "cost", "converged", "created_at"]
        output.print_page(client.get("models", model, "versions", limit=limit), "versions", columns)
    elif promotions:
        page = client.get("models", model, "promotions", limit=limit)
        output.print_page(page, "promotions", ["version", "cause", "since", "until"])
    else:
        from service.cli.model_report import print_model_report

        output.print_result(
            client.get("models", model), lambda version: print_model_report(client, version)
        )


@click.command()
@click.argument("model")
@click.argument("version", type=int, required=False)
@click.option("--alias", default="live", show_default=True, help="The alias to set.")
@_from_option
@add_client_options
def promote(model: str, version: int | None, alias: str, expected_version: int | None) -> None:
    """Make a version live, or point another alias to it.

    Specify the version as NAME VERSION, NAME:VERSION or NAME@ALIAS.
    """
    client = create_client()
    if version is None:
        if ":" not in model and "@" not in model:
            raise click.UsageError("Missing version. Specify it as NAME:VERSION.")
        resolved = client.get("models", model)
        model, version = resolved["name"], resolved["version"]
    body = drop_none_values({"version": version, "from": expected_version})
    output.print_result(
        client.request("PUT", "models", model, "aliases", alias, json=body), _print_alias_change
    )


@click.command()
@click.argument("name")
@_from_option
@add_client_options
def rollback(name: str, expected_version: int | None) -> None:
    """Restore the previous live version."""
    body = drop_none_values({"from": expected_version})
    output.print_result(
        create_client().request("POST", "models", name, "rollback", json=body), _print_alias_change
    )


def _print_alias_change(change: dict[str, Any]) -> None:
    """Print the version that an alias now points to, and any warnings."""
    previous_note = (
        ""
        if change["previous"] in (None, change["version"])
        else f" (previously {change['previous']})"
    )
    output.print_line(
        f"{change['name']}@{change['alias']} is version {change['version']}{previous_note}."
    )
    output.print_warnings(change.get("warnings", ()))


@click.command()
@click.argument("model")
@click.option(
    "--format",
    type=click.Choice(EXPORT_FORMATS),
    help="Defaults to the suffix of --output, or json.",
)
@click.option("--dialect", metavar="NAME", help="For SQL: postgresql or sqlite.")
@click.option("--table", metavar="NAME", help="For SQL: the table to score.")
@click.option("--schema", metavar="NAME", help="For SQL: the table's schema.")
@click.option("--keep", metavar="A,B", help="For SQL: input columns to copy to the output.")
@output_option
@add_client_options
def export(model: str, output_path: Path | None, **options: str | None) -> None:
    """Export a model, with its preprocessing, as JSON, ONNX or SQL."""
    from service.cli.client import save_response

    suffix = output_path.suffix.removeprefix(".").lower() if output_path else ""
    query = {"format": suffix if suffix in EXPORT_FORMATS else "json"} | drop_none_values(options)
    if (
        query["format"] == "onnx"
        and output_path is None
        and (output.is_json_output() or sys.stdout.isatty())
    ):
        raise click.UsageError("ONNX is binary. Specify a file with --output.")
    with create_client().stream("GET", "models", model, "export", params=query) as response:
        if query["format"] == "sql" and output_path is None and output.is_json_output():
            output.print_json({"sql": response.read().decode()})
        else:
            save_response(response, output_path)


@click.command()
@click.argument("model")
@click.argument("other")
@click.option("--dataset", metavar="NAME", help="A stored dataset to score both versions on.")
@add_client_options
def compare(model: str, other: str, dataset: str | None) -> None:
    """Check a version as a replacement for another.

    MODEL is the new version and OTHER the current one, each as NAME, NAME:VERSION or NAME@ALIAS.
    """
    comparison = create_client().get("models", model, "compare", other, dataset=dataset)
    output.print_result(comparison, _print_comparison)


def _print_comparison(comparison: dict[str, Any]) -> None:
    """Print the check results, then a table of the differences and metrics."""
    for check in comparison["checks"]:
        result = "passed" if check["passed"] else "FAILED"
        output.print_line(f"{result} {check['code']}: {check['message']}")
    features, metrics = comparison["features"], comparison["metrics"]
    differences = {f"type of {name}": types for name, types in features["retyped"].items()}
    rows = [
        [name, values["version"], values["other"]]
        for name, values in (differences | comparison["options"]).items()
    ]
    if features["added"] or features["removed"]:
        rows.insert(0, ["features only in", features["added"], features["removed"]])
    if metrics:
        rows += [
            [name, metrics["version"][name], metrics["other"][name]] for name in _COMPARED_METRICS
        ]
    if rows:
        names = [
            f"{version['model']}:{version['version']}"
            for version in (comparison, comparison["other"])
        ]
        output.print_line()
        output.print_table(["", *names], rows)
    if metrics:
        output.print_line(
            f"The label changes for {comparison['label_change_rate']:.1%} of the rows."
        )
    output.print_warnings(comparison["warnings"])
