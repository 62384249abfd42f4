"""The `logitd train` command."""

from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import click

from service.cli import output
from service.cli.jobs import check_job_succeeded
from service.cli.options import (
    add_client_options,
    create_client,
    drop_none_values,
    parse_assignments,
    parse_json_or_text,
)
from service.errors import pluralize
from service.names import sanitize_name

if TYPE_CHECKING:
    from service.cli.client import ApiClient


def _split_names(text: str) -> list[str]:
    """Split a comma-separated list of column names."""
    return text.split(",")


@click.command()
@click.argument("file", type=click.File("rb"), required=False)
@click.option("--target", metavar="COLUMN", help="The label column. Required without --base.")
@click.option("--base", metavar="MODEL", help="A version whose requested options are inherited.")
@click.option("--dataset", metavar="NAME", help="A stored dataset to use instead of FILE.")
@click.option("--model", metavar="NAME", help="The model name; defaults to FILE's stem.")
@click.option("--features", type=_split_names, metavar="A,B", help="The columns to use.")
@click.option("--exclude", type=_split_names, metavar="A,B", help="Columns to exclude.")
@click.option("--positive", metavar="LABEL", help="The positive class of a binary model.")
@click.option(
    "--lambda", type=parse_json_or_text, metavar="λ", help="The regularization strength, or auto."
)
@click.option("--solver", metavar="NAME", help="auto, gradient_descent, sgd, lbfgs, newton, ...")
@click.option(
    "--learning-rate", type=parse_json_or_text, metavar="α", help="For gradient_descent and sgd."
)
@click.option("--max-iterations", type=int)
@click.option("--polynomial-degree", type=int)
@click.option("--promote", metavar="WHEN", help="auto, always, if_better or never.")
@click.option("--set", "extra_options", multiple=True, metavar="NAME=VALUE", help="Any job option.")
@click.option("--read", multiple=True, metavar="NAME=VALUE", help="Any upload option.")
@click.option("--no-wait", is_flag=True, help="Print the job ID and exit without waiting.")
@click.option("--require-live", is_flag=True, help="Exit with 1 unless the version is promoted.")
@add_client_options
def train(
    file: IO[bytes] | None,
    extra_options: tuple[str, ...],
    read: tuple[str, ...],
    no_wait: bool,
    require_live: bool,
    **options: Any,
) -> None:
    """Upload a table, train a model on it, and show the result.

    FILE may be - for standard input. Ctrl-C cancels the job.
    """
    body = drop_none_values(options) | {
        name: parse_json_or_text(text) for name, text in parse_assignments(extra_options).items()
    }
    source_count = (file is not None) + ("dataset" in body)
    if source_count > 1 or not (source_count or "base" in body):
        raise click.UsageError("Specify either FILE or --dataset.")
    if "target" not in body and "base" not in body:
        raise click.UsageError("Missing option '--target'. It is required without --base.")
    if no_wait and require_live:
        raise click.UsageError("--require-live cannot be combined with --no-wait.")
    client = create_client()
    if file is None:
        job = client.request("POST", "jobs", json=body)
    else:
        job = _upload_and_submit(client, file, parse_assignments(read), body)
    if no_wait:
        output.print_result(job, lambda _: output.print_line(job["id"]))
        return
    job = _wait_for_job_or_cancel(client, job)
    version = client.get("models", f"{job['model']}:{job['version']}")
    if output.is_json_output():
        output.print_json(version)
    else:
        from service.cli.model_report import print_model_report

        print_model_report(client, version)
    if require_live and not job["live"]:
        click.get_current_context().exit(1)


def _upload_and_submit(
    client: ApiClient, file: IO[bytes], upload_options: dict[str, str], body: dict[str, Any]
) -> Any:
    """Upload `file` and submit the job `body` for it. Delete the dataset if the job is rejected."""
    from service.cli.client import EXIT_FAILURE, CommandError
    from service.cli.progress import upload_dataset

    stem = Path(file.name.removesuffix(".gz")).stem.strip("<>")
    dataset = upload_dataset(
        client, file, drop_none_values({"name": sanitize_name(stem) or None}) | upload_options
    )
    shape = f"{pluralize(dataset['rows'], 'row')} of {pluralize(len(dataset['columns']), 'column')}"
    output.print_diagnostic(f"Read {shape} as the dataset {dataset['name']}.")
    output.print_warnings(dataset["warnings"])
    try:
        return client.request("POST", "jobs", json=body | {"dataset": dataset["id"]})
    except CommandError as error:
        # Otherwise every mistyped option would leave another copy of the dataset.
        if error.exit_code == EXIT_FAILURE:
            client.request("DELETE", "datasets", dataset["id"])
        raise


def _wait_for_job_or_cancel(client: ApiClient, job: dict[str, Any]) -> dict[str, Any]:
    """Wait for `job` to succeed and return it. Cancel it on Ctrl-C."""
    from service.cli.progress import wait_for_job

    try:
        output.print_diagnostic(f"Started the job {job['id']}.")
        return check_job_succeeded(wait_for_job(client, job))
    except KeyboardInterrupt:
        client.request("POST", "jobs", job["id"], "cancel")
        output.print_diagnostic("Cancelled the job.")
        raise
