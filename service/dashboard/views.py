"""The dashboard's pages. Each view loads what the API would return, and renders a template."""

from typing import Any, get_args

from flask import redirect, render_template, request, url_for
from werkzeug import Response
from werkzeug.datastructures import MultiDict

from service.api.blueprint import load_options
from service.api.schemas.common import PagingSchema
from service.api.state import get_app_state
from service.dashboard.forms import (
    build_feature_fields,
    build_read_option_fields,
    build_training_option_fields,
)
from service.datasets import manager as dataset_manager
from service.errors import InvalidInputError, format_value, format_values
from service.jobs import manager as job_manager
from service.model.contrasts import Contrasts
from service.model.model import Model
from service.model.summary import get_summary_notes, select_largest_terms
from service.names import format_scalar
from service.plots.cache import list_available_plots
from service.plots.catalog import PLOT_KINDS
from service.registry import aliases, versions
from service.registry.redaction import REDACTED_CODE
from service.storage.job_queries import ACTIVE_STATUSES
from service.storage.pagination import PageRequest
from service.tables.profile import ColumnType

HOME_PAGING = PageRequest(5)
MAX_COLUMNS = 200
PREVIEW_PAGING = PageRequest(5)
VALIDATION_DATASETS_PAGING = PageRequest(10)
# A number column with a small integer range, below this value, may hold class labels.
MAX_NUMERIC_LABEL = 100
MAX_TERMS = 40
MAX_AXIS_CHOICES = 200
# Small, because each listed version's metrics are loaded, and they grow with the class count.
VERSIONS_PER_PAGE = 10
MAX_COMPARED_VERSIONS = 6
PROMOTIONS_PAGING = PageRequest(10)


def show_home() -> str:
    """Render the upload form and the newest models, jobs and datasets."""
    state = get_app_state()
    return render_template(
        "home.html",
        models=versions.list_models(state.database, HOME_PAGING),
        jobs=job_manager.list_jobs(state.database, HOME_PAGING, None),
        datasets=dataset_manager.list_datasets(state.storage, HOME_PAGING),
        options=build_read_option_fields(),
    )


def list_datasets() -> str:
    """Render one page of datasets, and the upload form."""
    page = dataset_manager.list_datasets(get_app_state().storage, _parse_page_request())
    return render_template("datasets.html", datasets=page, options=build_read_option_fields())


def show_dataset(dataset: str) -> str:
    """Render the profile and first rows of `dataset`, an ID or name, and the training form."""
    storage = get_app_state().storage
    profile = dataset_manager.describe_dataset(storage, dataset)
    columns, rows = profile["columns"], []
    if len(columns) > MAX_COLUMNS:
        # The label of a wide table is usually its first or last column.
        columns = columns[: MAX_COLUMNS - 1] + columns[-1:]
    elif all(column["type"] != "image" for column in columns):
        rows = dataset_manager.list_rows(storage, profile["id"], PREVIEW_PAGING).items
    newest_datasets = dataset_manager.list_datasets(storage, VALIDATION_DATASETS_PAGING).items
    return render_template(
        "dataset.html",
        dataset=profile,
        columns=columns,
        rows=rows,
        validation_datasets=[other for other in newest_datasets if other["id"] != profile["id"]],
        default_target=next(filter(_is_plausible_target, reversed(columns)), columns[-1])["name"],
        types=get_args(ColumnType),
        options=build_training_option_fields(),
    )


def _is_plausible_target(column: dict[str, Any]) -> bool:
    """Return whether the profiled `column` is a category, or a number that looks like a label."""
    if column["constant"]:
        return False
    if column["type"] == "number":
        return column["min"] in (-1, 0, 1, 2) and column["max"] in range(MAX_NUMERIC_LABEL)
    return bool(column["type"] == "category")


def list_jobs() -> str:
    """Render one page of jobs."""
    return render_template(
        "jobs.html",
        jobs=job_manager.list_jobs(get_app_state().database, _parse_page_request(), None),
    )


def show_job(id: str) -> str:
    """Render a job's status, cost curve, warnings and promotion checks."""
    job = job_manager.get_job(get_app_state().database, id)
    is_redacted = any(warning["code"] == REDACTED_CODE for warning in job["warnings"])
    return render_template(
        "job.html", job=job, is_active=job["status"] in ACTIVE_STATUSES, is_redacted=is_redacted
    )


def list_models() -> str | Response:
    """Render one page of models, or redirect to the model that the search form names."""
    if name := request.args.get("name", "").strip():
        return redirect(url_for(".list_versions", name=name), 303)
    page = versions.list_models(get_app_state().database, _parse_page_request())
    return render_template("models.html", models=page)


def show_model(ref: str) -> str:
    """Render the metrics, plots, odds ratios and prediction form of the version `ref`."""
    database = get_app_state().database
    row, model, statistics = versions.load_version_with_statistics(database, ref)
    # An alias may move while the page is open, so the page's requests name the version.
    pinned_reference = f"{row.model}:{row.version}"
    contrasts = Contrasts.from_model(model)
    class_keys = [format_scalar(label) for label in contrasts.classes]
    class_index = _get_requested_class_index(class_keys)
    return render_template(
        "model.html",
        ref=pinned_reference,
        version=versions.get_version_report(database, pinned_reference),
        has_job=row.metadata["job"] and job_manager.has_job(database, row.metadata["job"]),
        model=model,
        contrasts=contrasts,
        class_keys=class_keys,
        class_index=class_index,
        terms=select_largest_terms(model, contrasts, statistics, class_index, MAX_TERMS),
        has_intervals=statistics["interval_method"] is not None,
        summary_notes=get_summary_notes(statistics),
        fields=build_feature_fields(model),
        plots={
            kind: PLOT_KINDS[kind].options
            for kind in list_available_plots(database, pinned_reference)
        },
        axes=_list_axis_choices(model),
    )


def _list_axis_choices(model: Model) -> dict[str, list[str]]:
    """Return the values to offer for the `x` and `y` options, by plot kind."""
    layout = model.layout
    features = [
        feature.name for feature in layout.features if feature.type not in ("text", "image")
    ]
    terms = [layout.term_names[term] for term in model.active_term_indices[:MAX_AXIS_CHOICES]]
    return {"decision-boundary": features[:MAX_AXIS_CHOICES], "cost-surface": terms}


def _get_requested_class_index(keys: list[str]) -> int:
    """Return the index of the query parameter `class` in the class names `keys`, by default 0.

    Raise InvalidInputError if it is not in `keys`.
    """
    if (key := request.args.get("class", keys[0])) not in keys:
        raise InvalidInputError(
            "unknown_class", f"class must be one of {format_values(keys)}, not {format_value(key)}."
        )
    return keys.index(key)


def list_versions(name: str) -> str:
    """Render the versions of model `name`, a comparison of some, and its promotion history."""
    database = get_app_state().database
    page = versions.list_versions(database, name, _parse_page_request(VERSIONS_PER_PAGE))
    listed_numbers = [str(version["version"]) for version in page.items]
    requested_numbers = list(dict.fromkeys(request.args.getlist("compare")))
    if len(requested_numbers) > MAX_COMPARED_VERSIONS:
        raise InvalidInputError(
            "invalid_request", f"Compare at most {MAX_COMPARED_VERSIONS} versions at a time."
        )
    reports = {
        number: versions.get_version_report(database, f"{name}:{number}")
        for number in {*listed_numbers, *requested_numbers}
    }
    compared = [reports[number] for number in requested_numbers or listed_numbers[:2]]
    promotions = aliases.list_promotions(database, name, PROMOTIONS_PAGING)
    return render_template(
        "versions.html",
        name=name,
        versions=page.map(lambda version: reports[str(version["version"])]),
        compared=compared,
        curve_references=[f"{name}:{report['version']}" for report in compared if report["job"]],
        differing_options=_find_differing_options(compared),
        promotions=promotions,
        live_version=promotions.items[0]["version"] if promotions.items else None,
    )


def _find_differing_options(compared: list[dict[str, Any]]) -> list[str]:
    """Return the names of the training options that differ among the `compared` versions."""
    option_sets = [report["options"] for report in compared]
    names = dict.fromkeys(name for options in option_sets for name in options)
    return [
        name
        for name in names
        if any(options.get(name) != option_sets[0].get(name) for options in option_sets)
    ]


def _parse_page_request(limit: int = 25) -> PageRequest:
    """Return a PageRequest for `limit` items, starting at the query parameter `cursor`."""
    cursor = {"cursor": request.args["cursor"]} if "cursor" in request.args else {}
    query = MultiDict({"limit": str(limit), **cursor})
    paging: PageRequest = load_options(PagingSchema(), query)["paging"]
    return paging
