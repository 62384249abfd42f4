"""Add the tables for deletions and revoked sessions, and remove what earlier deletions left.

Two values that were derived on each read, from a job's plan and from a version's sample, are
stored on the version first. Rows are processed one at a time, which bounds memory.
"""

import math
import re
from collections.abc import Iterator
from typing import Any

import orjson
import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

type Document = dict[str, Any]

BATCH_SIZE = 1000
REDACTED_MESSAGE = "This message was removed, since it could quote data that has been deleted."
REDACTED_JOB_MESSAGE = "The job's details were removed with its dataset, version or model."
DEFAULT_MAX_ITERATIONS = {
    "auto": 2_000,
    "gradient_descent": 10_000,
    "sgd": 100,
    "cg": 20_000,
    "bfgs": 5_000,
    "lbfgs": 10_000,
    "newton": 100,
}
_IS_VERSION = "model = :model AND version = :version"


def upgrade() -> None:
    """Create the new tables, and then upgrade each stored version and job."""
    _create_tables()
    for serial in _iter_serials("versions"):
        _upgrade_version(serial)
    # Jobs come last, since this clears the plans that `_upgrade_version` reads.
    for serial in _iter_serials("jobs"):
        _upgrade_job(serial)


def _create_tables() -> None:
    """Create the new tables, and the column `jobs.validation_dataset`."""
    op.create_table(
        "revoked_sessions",
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("expires_at", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_revoked_sessions"),
    )
    op.add_column("jobs", sa.Column("validation_dataset", sa.Text))
    op.create_table(
        "deleted_jobs",
        sa.Column("serial", sa.Integer),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("started_at", sa.Double),
        sa.Column("ended_at", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("serial", name="pk_deleted_jobs"),
    )
    op.create_table(
        "version_sources",
        sa.Column("model", sa.Text),
        sa.Column("version", sa.Integer),
        sa.Column("dataset", sa.Text),
        sa.Column("validation_dataset", sa.Text),
        sa.Column("quoted_version", sa.Integer),
        sa.PrimaryKeyConstraint("model", "version", name="pk_version_sources"),
        sa.ForeignKeyConstraint(
            ["model", "version"],
            ["versions.model", "versions.version"],
            name="fk_version_sources_model",
            ondelete="CASCADE",
        ),
    )
    for column in ("dataset", "validation_dataset"):
        op.create_index(f"ix_version_sources_{column}", "version_sources", [column])


def _upgrade_version(serial: int) -> None:
    """Store a version's derived values and sources, and redact values from deleted sources."""
    query = "SELECT model, version, outline FROM versions WHERE serial = :serial"
    row = _execute(query, serial=serial).one()
    key, job_id = {"model": row.model, "version": row.version}, orjson.loads(row.outline)["job"]
    report = {"checks": []} | _load_artifact(key, "report")
    if report.get("requested_options") is None:
        report["requested_options"] = _derive_requested_options(key, job_id, report["options"])
    if (statistics := _load_artifact(key, "statistics")) and "format" not in statistics:
        weights = (_load_artifact(key, "sample") or {}).get("weights", [])
        _save_artifact(key, "statistics", upgrade_statistics(_load_model(key), statistics, weights))

    sources = {
        "dataset": report["options"].get("dataset"),
        "validation_dataset": (report["options"].get("validation") or {}).get("dataset"),
        "quoted_version": _find_quoted_version(report, row.version),
    }
    _execute(
        "INSERT INTO version_sources (model, version, dataset, validation_dataset, quoted_version) "
        "VALUES (:model, :version, :dataset, :validation_dataset, :quoted_version)",
        **key,
        **sources,
    )
    if _is_dataset_deleted(sources["dataset"]):
        _execute(f"DELETE FROM artefacts WHERE {_IS_VERSION} AND name = 'sample'", **key)
    messages = _redact_messages(row.model, report, sources)
    _save_artifact(key, "report", report | messages)
    if report | messages != report and (state := _load_job_column(job_id, "state")):
        statement = "UPDATE jobs SET state = :state WHERE id = :id"
        _execute(statement, id=job_id, state=_dump_json(state | messages))


def _derive_requested_options(key: Document, job_id: str | None, options: Document) -> Document:
    """Return the options that were requested for a version. `job_id` is None for an import."""
    if job_id is None:
        features = _load_model(key)["encoding"]["features"]
        return options | {"features": [feature["name"] for feature in features]}
    # The plan has the lists that were searched, and the version only the values that were chosen.
    plan = _load_job_column(job_id, "plan")
    return _omit_default_max_iterations(plan["options"] if plan else options)


def _omit_default_max_iterations(options: Document) -> Document:
    """Omit the solver's default, so that a job that inherits `options` can change the solver."""
    if options["max_iterations"] != DEFAULT_MAX_ITERATIONS[options["solver"]]:
        return options
    return {name: value for name, value in options.items() if name != "max_iterations"}


def _find_quoted_version(report: Document, version: int) -> int | None:
    """Return the earlier version that the failed checks or the `not_live` warning name."""
    entries = [entry for entry in report["checks"] if not entry["passed"]]
    entries += [entry for entry in report["warnings"] if entry["code"] == "not_live"]
    text = " ".join(entry["message"] for entry in entries)
    numbers = map(int, re.findall(r"\b[Vv]ersion ([0-9]{1,9})\b", text))
    return next((number for number in numbers if number < version), None)


def _redact_messages(model: str, report: Document, sources: Document) -> Document:
    """Return the report's `warnings` and `checks`, without messages about deleted sources."""
    is_quoted_deleted = _is_version_deleted(model, sources["quoted_version"])
    is_comparison = report["options"].get("promote") == "if_better"
    is_redacted = {
        "extreme_values": _is_dataset_deleted(sources["dataset"]),
        "not_live": is_quoted_deleted
        or (is_comparison and _is_dataset_deleted(sources["validation_dataset"])),
    }
    redaction = {"message": REDACTED_MESSAGE}
    return {
        "warnings": [
            entry | redaction if is_redacted.get(entry["code"]) else entry
            for entry in report["warnings"]
        ],
        "checks": [
            entry | redaction if is_quoted_deleted and not entry["passed"] else entry
            for entry in report["checks"]
        ],
    }


def upgrade_statistics(model: Document, statistics: Document, weights: list[float]) -> Document:
    """Convert `statistics` from format 1 to format 2, with None for each value that was wrong.

    `model` is the version's document, and `weights` are those of its sample. Without a sample,
    non-integer weights are detected only if their sum is not an integer.
    """
    invalid = dict.fromkeys(("aic", "bic", "likelihood_ratio", "residual_df", "null_df"))
    added = ("ci_lows", "ci_highs", "p_values", "std_error_method", "interval_method")
    defaults = invalid | dict.fromkeys(("rows", "deviance", "null_deviance", *added))
    upgraded = {"format": 2} | defaults | statistics
    if not statistics["std_errors"]:
        return upgraded
    fit, is_softmax = statistics.get("classifiers", [statistics])[0], model["link"] == "softmax"
    # null_df is the sum of the weights less 1, for each logit that is free.
    weight_sum = fit["null_df"] / (len(model["classes"]) - 1 if is_softmax else 1)
    if abs(weight_sum - round(weight_sum)) > 1e-6 or any(weight % 1 for weight in weights):
        if "classifiers" in statistics:
            upgraded["classifiers"] = [
                classifier | invalid for classifier in statistics["classifiers"]
            ]
        reason = _format_reason("with non-integer weights as row counts", "sandwich errors")
        return upgraded | invalid | {"std_errors": None, "reason": reason}
    if is_softmax:
        reason = _format_reason("without the errors of class differences", "standard errors")
        return upgraded | {"std_errors": None, "reason": reason}
    upgraded["std_error_method"] = "information"
    if _is_firth_fit(fit):
        reason = _format_reason("without Firth's profile likelihood", "intervals and p-values")
        return upgraded | {"reason": reason}
    return upgraded | {"interval_method": "wald"}


def _is_firth_fit(fit: Document) -> bool:
    """Only Firth's likelihood ratio statistic differs from the difference of the deviances."""
    test, difference = fit["likelihood_ratio"], fit["null_deviance"] - fit["deviance"]
    return bool(test) and not math.isclose(test["statistic"], difference, rel_tol=1e-12)


def _format_reason(limitation: str, remedy: str) -> str:
    """Return the `reason` of statistics that need retraining to provide `remedy`."""
    return f"An earlier release stored this version {limitation}. Retrain it to get {remedy}."


def _upgrade_job(serial: int) -> None:
    """Store a job's validation dataset, and clear or redact what a finished job no longer needs."""
    query = "SELECT status, model, dataset, state, plan FROM jobs WHERE serial = :serial"
    job = _execute(query, serial=serial).one()
    plan, state = orjson.loads(job.plan), orjson.loads(job.state)
    validation_dataset = (plan["validation"] or {}).get("dataset")
    values = {"validation_dataset": validation_dataset, "plan": "{}"}
    if job.status in ("queued", "running"):
        if plan.get("requested_options") is None:
            plan["requested_options"] = _omit_default_max_iterations(plan["options"])
        values["plan"] = _dump_json(plan)
    elif _is_job_source_deleted(job, state["version"], validation_dataset):
        redacted = {name: state[name] for name in ("version", "live", "progress", "seconds")} | {
            "positive": None,
            "error": state["error"] and state["error"] | {"message": REDACTED_MESSAGE},
            "warnings": [{"code": "redacted", "message": REDACTED_JOB_MESSAGE}],
        }
        values |= {"state": _dump_json(redacted), "history": None}
    assignments = ", ".join(f"{column} = :{column}" for column in values)
    _execute(f"UPDATE jobs SET {assignments} WHERE serial = :serial", serial=serial, **values)


def _is_job_source_deleted(
    job: sa.Row[Any], version: int | None, validation_dataset: str | None
) -> bool:
    """Return whether a finished job's version is deleted or, if it had none, its data or model."""
    if version is not None:
        return _is_version_deleted(job.model, version)
    # A model's row in `models` is kept after its versions are deleted.
    query = (
        "SELECT 1 FROM models WHERE name = :model "
        "AND NOT EXISTS (SELECT 1 FROM versions WHERE model = :model)"
    )
    is_model_deleted = _execute(query, model=job.model).first() is not None
    return is_model_deleted or any(map(_is_dataset_deleted, (job.dataset, validation_dataset)))


def _is_dataset_deleted(dataset_id: str | None) -> bool:
    """Return whether `dataset_id` is not None and has no row."""
    query = "SELECT 1 FROM datasets WHERE id = :id"
    return dataset_id is not None and _execute(query, id=dataset_id).first() is None


def _is_version_deleted(model: str, version: int | None) -> bool:
    """Return whether `version` is not None and has no row."""
    query = f"SELECT 1 FROM versions WHERE {_IS_VERSION}"
    return version is not None and _execute(query, model=model, version=version).first() is None


def _iter_serials(table: str) -> Iterator[int]:
    """Yield the serials of `table` in ascending order, querying BATCH_SIZE at a time."""
    query = f"SELECT serial FROM {table} WHERE serial > :last ORDER BY serial LIMIT {BATCH_SIZE}"
    last = 0
    while serials := _execute(query, last=last).scalars().all():
        yield from serials
        last = serials[-1]


def _load_model(key: Document) -> Any:
    """Return the model document of the version `key`."""
    return _load_json(f"SELECT document FROM versions WHERE {_IS_VERSION}", **key)


def _load_job_column(job_id: str | None, column: str) -> Any:
    """Return the parsed JSON `column` of a job, or None if there is no such job."""
    return job_id and _load_json(f"SELECT {column} FROM jobs WHERE id = :id", id=job_id)


def _load_artifact(key: Document, name: str) -> Any:
    """Return the artifact `name` of the version `key`, or None if it has none."""
    query = f"SELECT content FROM artefacts WHERE {_IS_VERSION} AND name = :name"
    return _load_json(query, **key, name=name)


def _save_artifact(key: Document, name: str, content: Document) -> None:
    """Replace the content of the existing artifact `name` of the version `key`."""
    statement = f"UPDATE artefacts SET content = :content WHERE {_IS_VERSION} AND name = :name"
    _execute(statement, **key, name=name, content=_dump_json(content))


def _load_json(query: str, **parameters: object) -> Any:
    """Parse the single value that `query` selects, or return None if it selects no row."""
    return orjson.loads(_execute(query, **parameters).scalar() or "null")


def _dump_json(value: object) -> str:
    """Serialize `value` for a text column."""
    return orjson.dumps(value).decode()


def _execute(statement: str, **parameters: object) -> sa.CursorResult[Any]:
    """Execute the SQL `statement` on the migration's connection."""
    return op.get_bind().execute(sa.text(statement), parameters)
