"""The text report of a model version that `logitd train` and `logitd models` print."""

import json
import shlex
from typing import Any
from urllib.parse import urlencode

import numpy as np

from service.cli import output
from service.cli.client import ApiClient
from service.errors import pluralize
from service.model.contrasts import Contrasts
from service.model.model import Model

METRIC_LABELS = {"accuracy": "accuracy", "auc": "AUC", "log_loss": "log loss", "rows": "rows"}
MAX_COEFFICIENTS = 10
MAX_EXAMPLE_BODY_LENGTH = 2000
_SPARKLINE_CHARACTERS, _MAX_SPARKLINE_LENGTH = "▁▂▃▄▅▆▇█", 24


def print_model_report(client: ApiClient, version: dict[str, Any]) -> None:
    """Print a version's status, fit, metrics, top coefficients and an example curl command."""
    reference = f"{version['name']}:{version['version']}"
    is_live = "live" in version["aliases"]
    output.print_line(
        f"{reference} is {'live' if is_live else 'not live'}. {_format_task(version)}", bold=True
    )
    if curves := client.get("models", reference, "history")["curves"]:
        output.print_line(_format_fit_summary(version, curves))
    if metrics_by_split := {
        split: metrics for split, metrics in version["metrics"].items() if metrics
    }:
        output.print_line()
        rows = [
            [split, *(metrics[metric] for metric in METRIC_LABELS)]
            for split, metrics in metrics_by_split.items()
        ]
        output.print_table(["", *METRIC_LABELS.values()], rows)
    output.print_line()
    _print_coefficients(Model.from_dict(client.get("models", reference, "export")))
    output.print_line()
    (example_row,) = client.get("models", reference, "schema")["examples"]
    output.print_line(
        _format_curl_command(client, version["name"] if is_live else reference, example_row)
    )
    output.print_warnings(version["warnings"])


def _format_task(version: dict[str, Any]) -> str:
    """Return a sentence that says what `version`, an API response, predicts."""
    target = version["target"] or "the label"
    if version["positive"] is None:
        return f"It predicts {target}, among {len(version['classes'])} classes."
    return f"It gives the probability that {target} is {output.format_label(version['positive'])}."


def _format_fit_summary(version: dict[str, Any], curves: list[dict[str, Any]]) -> str:
    """Return a line with a sparkline of the mean cost, the iteration count and convergence."""
    positions = np.linspace(
        0, 1, min(max(len(curve["cost"]) for curve in curves), _MAX_SPARKLINE_LENGTH)
    )
    costs_by_curve = [np.array(curve["cost"], dtype=float) for curve in curves]
    costs = np.mean(
        [
            curve_costs[(positions * (len(curve_costs) - 1)).round().astype(int)]
            for curve_costs in costs_by_curve
        ],
        axis=0,
    )
    heights = np.nan_to_num((costs - costs.min()) / (np.ptp(costs) or 1)) * (
        len(_SPARKLINE_CHARACTERS) - 1
    )
    return (
        f"Cost {costs[0]:.4f} "
        f"{''.join(_SPARKLINE_CHARACTERS[round(height)] for height in heights)} "
        f"{version['cost']:.4f} in {pluralize(version['iterations'], 'iteration')}, "
        f"{'converged' if version['converged'] else 'not converged'}."
    )


def _print_coefficients(model: Model) -> None:
    """Print the top coefficients, ranked by their standardized effect on the logit."""
    contrasts = Contrasts.from_model(model)
    first_unscaled_index = 1 + model.layout.scaled_term_count
    term_indices = contrasts.term_indices[1:].tolist()
    standard_deviations = np.ones(model.layout.term_count)
    fractions = model.encoding.means[first_unscaled_index:].clip(0, 1)
    standard_deviations[first_unscaled_index:] = np.sqrt(fractions * (1 - fractions))
    importances = np.abs(contrasts.theta[:, 1:] * standard_deviations[term_indices])
    top_indices = np.argsort(-importances, axis=None, kind="stable")[:MAX_COEFFICIENTS]
    base_class = contrasts.base_class
    base_class_suffix = "" if base_class is None else f" vs {output.format_label(base_class)}"
    rows = [
        [
            f"{output.format_label(contrasts.classes[class_index])}{base_class_suffix}",
            contrasts.format_label(1 + index),
            float(contrasts.estimates[class_index, 1 + index]),
        ]
        for class_index, index in zip(
            *np.unravel_index(top_indices, importances.shape), strict=True
        )
    ]
    first_column = 1 if model.link == "binary" else 0
    headings = ["class", "strongest terms", "coefficient"]
    output.print_table(headings[first_column:], [row[first_column:] for row in rows])


def _format_curl_command(client: ApiClient, reference: str, row: dict[str, Any]) -> str:
    """Return a curl command that predicts `row`, or that uploads a file if `row` is too long."""
    auth_option = '-H "Authorization: Bearer $LOGITD_KEY" ' if client.has_api_key else ""
    url = f"{client.url}/predict"
    # json.dumps escapes to ASCII, so a name cannot inject terminal control sequences.
    if len(body := json.dumps({"model": reference, "instances": [row]})) <= MAX_EXAMPLE_BODY_LENGTH:
        return f"curl {auth_option}{shlex.join(['--json', body, url])}"
    return (
        f"curl {auth_option}-F file=@FILE {shlex.quote(f'{url}?{urlencode({"model": reference})}')}"
    )
