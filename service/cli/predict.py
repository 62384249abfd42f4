"""The `logitd predict` command."""

import json
from pathlib import Path
from typing import Any

import click

from service.cli import output
from service.cli.options import (
    add_client_options,
    create_client,
    drop_none_values,
    output_option,
    parse_assignments,
)

_MEDIA_TYPES_BY_SUFFIX = {".json": "application/json", ".parquet": "application/vnd.apache.parquet"}


@click.command()
@click.argument("model")
@click.argument("inputs", metavar="FILE | NAME=VALUE...", nargs=-1, required=True)
@click.option("--threshold", metavar="P", help="Minimum probability for a positive label.")
@click.option("--explain", is_flag=True, default=None, help="Add each feature's contribution.")
@click.option("--unknown", metavar="RULE", help="For an unseen category: average or error.")
@click.option("--keep", metavar="A,B", help="Input columns to copy to the output.")
@click.option("--read", multiple=True, metavar="NAME=VALUE", help="Any upload option.")
@output_option
@add_client_options
def predict(
    inputs: tuple[str, ...], read: tuple[str, ...], output_path: Path | None, **options: Any
) -> None:
    """Predict for one row, or for every row of a file.

    MODEL is NAME, NAME:VERSION or NAME@ALIAS. FILE may be - for standard input. A file's
    predictions are CSV, unless --output ends in .parquet or .json.
    """
    from service.cli.client import build_content_length_header, iter_file_chunks, save_response

    client, query = create_client(), drop_none_values(options) | parse_assignments(read)
    request_options: dict[str, Any]
    if len(inputs) == 1 and ("=" not in inputs[0] or Path(inputs[0]).exists()):
        file = click.File("rb").convert(inputs[0], None, click.get_current_context())
        request_options = {
            "content": iter_file_chunks(file),
            "headers": build_content_length_header(file),
        }
    else:
        request_options = {"json": {"instances": [parse_assignments(inputs)]}, "headers": {}}
        if output_path is None and "keep" not in query:
            output.print_result(
                client.request("POST", "predict", params=query, **request_options),
                _print_prediction,
            )
            return
    default_media_type = _MEDIA_TYPES_BY_SUFFIX[".json"] if output.is_json_output() else "text/csv"
    request_options["headers"]["Accept"] = (
        _MEDIA_TYPES_BY_SUFFIX.get(output_path.suffix, default_media_type)
        if output_path
        else default_media_type
    )
    with client.stream("POST", "predict", params=query, **request_options) as response:
        output.print_warnings(json.loads(response.headers.get("Logitd-Warnings", "[]")))
        save_response(response, output_path)


def _print_prediction(response: dict[str, Any]) -> None:
    """Print the label, the probabilities and any contributions of a single-row response."""
    (prediction,) = response["predictions"]
    output.print_line(output.format_label(prediction["label"]), bold=True)
    output.print_line()
    output.print_table(["class", "probability"], list(prediction["probabilities"].items()))
    if contributions := prediction.get("contributions"):
        output.print_line()
        sorted_contributions = sorted(contributions.items(), key=lambda item: -abs(item[1]))
        output.print_table(
            ["feature", "log-odds"], [("(baseline)", prediction["baseline"]), *sorted_contributions]
        )
    output.print_warnings(response["warnings"])
