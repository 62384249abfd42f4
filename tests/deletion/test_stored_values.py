"""Removal of training values from the database, the data directory and backups on deletion."""

import subprocess
import zipfile

from service.registry.redaction import REDACTED_MESSAGE
from tests.support.client import (
    assert_problem,
    assert_success,
    get_warning_codes,
    get_warning_message,
    make_unique_name,
)
from tests.support.marked_tables import (
    EXTREME_VALUE,
    find_values,
    list_inner_amounts,
    make_marked_table,
)
from tests.support.servers import LOGITD_COMMAND, wait_until, wait_until_fitting
from tests.support.tables import ENDLESS_JOB_OPTIONS, to_records

OPTIONS = {"types": {"note": "text"}, "lam": 1}
DIVERGING_OPTIONS = OPTIONS | {"solver": "gradient_descent", "learning_rate": 1e200}


def delete_resource(api, path):
    response = api.delete(path)
    assert response.status_code == 204, response.text


def search_directory(directory, values):
    """Return those of `values` that occur in the files under `directory`.

    This runs grep, since closing a SQLite file in this process would release its locks.
    """
    command = ["grep", "--recursive", "--text", "--only-matching", "--no-filename", "-F", "-f-"]
    result = subprocess.run(
        [*command, directory], input="\n".join(values), capture_output=True, text=True
    )
    return set(result.stdout.split())


def search_backup(server, path, values):
    """Return those of `values` that a new backup, or `pg_dump`, contains."""
    if url := server.environment.get("LOGITD_DATABASE_URL"):
        return find_values(subprocess.check_output(["pg_dump", url]), values)
    subprocess.run([*LOGITD_COMMAND, "backup", path], env=server.environment, check=True)
    with zipfile.ZipFile(path) as backup:
        backup.extractall(path.with_suffix(""))
    return search_directory(path.with_suffix(""), values)


def test_deleting_datasets_and_model_removes_all_training_values(
    any_database_server, api, tmp_path
):
    marker, name = make_unique_name(), make_unique_name()
    data_directory = any_database_server.directory / "data"
    # These seeds give amounts that no other test stores on this server.
    tables = [make_marked_table(marker, seed=seed) for seed in (101, 102)]
    datasets = training, validation = [api.upload_dataset(table) for table in tables]
    class_options = {"positive": f"{marker}yes", "class_weight": {f"{marker}no": 2}}
    model = api.train_model(
        training, model=name, validation={"dataset": validation}, **OPTIONS, **class_options
    )
    assert_problem(api.submit_job(training, **DIVERGING_OPTIONS), 422, "diverged")
    cancelled = wait_until_fitting(
        api, assert_success(api.submit_job(training, **OPTIONS, **ENDLESS_JOB_OPTIONS))
    )
    assert_success(api.post(f"/jobs/{cancelled['id']}/cancel"))
    assert_success(api.post(f"/models/{name}/evaluate", json={"dataset": validation}))
    api.predict(model, to_records(tables[1]))
    assert api.get_metric("predictions_total", model=name) == 200
    plot_path = f"/models/{name}/plots/decision-boundary.svg"
    plot = api.get(plot_path)
    assert 'id="rows-0"' in plot.text

    amounts = [amount for table in tables for amount in list_inner_amounts(table)]
    values = [marker, *amounts]
    assert search_backup(any_database_server, tmp_path / "before.zip", values) >= {
        marker,
        amounts[0],
    }
    assert marker in search_directory(data_directory, values)

    for dataset in datasets:
        delete_resource(api, f"/datasets/{dataset}")
        assert not list(data_directory.rglob(f"{dataset}*"))
    assert search_directory(data_directory, amounts) == set()
    updated_plot = api.get(plot_path, headers={"If-None-Match": plot.headers["etag"]})
    assert updated_plot.status_code == 200
    assert "Decision boundary" in updated_plot.text
    assert 'id="rows-0"' not in updated_plot.text
    response = api.get(f"/models/{name}/plots/cost-surface.svg")
    assert_problem(response, 422, "plot_unavailable", "deleted with the dataset")

    delete_resource(api, f"/models/{name}?all=true")
    assert search_backup(any_database_server, tmp_path / "after.zip", values) == set()
    # Every other HTTP process drops the model's counters when it next polls the database.
    wait_until(lambda: not search_directory(data_directory / "metrics", values))
    assert search_directory(data_directory, values) == set()


def test_deleting_dataset_redacts_messages_that_quote_its_cells(api):
    table, name = make_marked_table("first"), make_unique_name()
    dataset = api.upload_dataset(table)
    version = api.train_model(dataset, model=name, features=["amount", "code"])
    assert str(EXTREME_VALUE) in get_warning_message(version, "extreme_values")
    delete_resource(api, f"/datasets/{dataset}")
    for resource in (
        assert_success(api.get(f"/models/{name}")),
        api.get_job({"id": version["job"]}),
    ):
        assert get_warning_message(resource, "extreme_values") == REDACTED_MESSAGE
        assert get_warning_codes(resource) == get_warning_codes(version)

    # The live version cannot read this validation dataset, and its error quotes a cell.
    dataset = api.upload_dataset(table)
    validation = api.upload_dataset(table | {"code": ["private"] * 200})
    options = {"features": ["amount"], "validation": {"dataset": validation}}
    unpromoted = api.train_model(dataset, model=name, promote="if_better", **options)
    assert "private" in get_warning_message(unpromoted, "not_live")
    failed = api.submit_job(dataset, **options, **DIVERGING_OPTIONS | {"types": {}}).json()["job"]
    delete_resource(api, f"/datasets/{validation}")
    for path in (f"/models/{unpromoted['ref']}", f"/jobs/{unpromoted['job']}"):
        assert "private" not in api.get(path).text
    assert api.get_job(failed)["error"] == {"code": "diverged", "message": REDACTED_MESSAGE}


def test_deleting_version_redacts_its_job_and_checks_that_quote_it(api):
    marker, name = make_unique_name(), make_unique_name()
    first = api.train_model(make_marked_table(marker), model=name, **OPTIONS)
    second = api.train_model(make_marked_table("second"), model=name, **OPTIONS)
    third = api.train_model(make_marked_table("third"), model=name, promote="always", **OPTIONS)
    fourth = api.train_model(make_marked_table("fourth"), model=name, **OPTIONS)
    paths = [
        f"/jobs/{first['job']}/history",
        *(f"/jobs/{version['job']}" for version in (first, second, third)),
        *(f"/models/{version['ref']}" for version in (second, third)),
    ]
    assert all(marker in api.get(path).text for path in paths)

    delete_resource(api, f"/models/{first['ref']}")
    assert not [path for path in paths if marker in str(assert_success(api.get(path)))]
    job = api.get_job({"id": first["job"]})
    assert (job["status"], job["version"], get_warning_codes(job)) == ("succeeded", 1, ["redacted"])
    assert "Open the model" not in api.get(f"/ui/jobs/{job['id']}").text
    assert assert_success(api.get(f"/models/{second['ref']}"))["checks"] == [
        check if check["passed"] else check | {"message": REDACTED_MESSAGE}
        for check in second["checks"]
    ]
    assert assert_success(api.get(f"/models/{fourth['ref']}")) | {"ref": fourth["ref"]} == fourth
