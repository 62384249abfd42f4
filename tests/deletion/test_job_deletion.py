"""DELETE /jobs/{id}, and the jobs of a deleted model."""

from concurrent.futures import ThreadPoolExecutor

from tests.support.client import assert_problem, assert_success, get_warning_codes, make_unique_name
from tests.support.servers import wait_until_fitting
from tests.support.tables import ENDLESS_JOB_OPTIONS, make_mixed_table


def get_job_histograms(api):
    lines = api.get("/metrics").text.splitlines()
    return dict(line.split() for line in lines if line.startswith("logitd_job_"))


def test_deleting_finished_job_keeps_its_version_and_metrics(api):
    name = make_unique_name()
    request = {
        "url": "/jobs?wait=60",
        "json": {
            "dataset": api.upload_dataset(make_mixed_table()),
            "target": "y",
            "model": name,
            "lambda": [1, 9],
        },
        "headers": {"Idempotency-Key": make_unique_name()},
    }
    job = assert_success(api.post(**request), 200)
    path, histograms = f"/jobs/{job['id']}", get_job_histograms(api)
    assert "Training job" in api.get(f"/ui/models/{name}").text

    assert api.delete(path).status_code == 204
    for response in (api.get(path), api.get(f"{path}/history"), api.delete(path)):
        assert_problem(response, 404, "job_not_found")
    # The retry must not train a second version.
    assert_problem(api.post(**request), 404, "job_not_found")
    assert get_job_histograms(api) == histograms != {}
    page = api.get(f"/ui/models/{name}")
    assert (page.status_code, "Training job" in page.text) == (200, False)
    assert assert_success(api.post("/jobs?wait=60", json={"base": name}))["version"] == 2
    assert len(assert_success(api.get(f"/models/{name}:2"))["search"]["candidates"]) == 2


def test_active_job_cannot_be_deleted_and_is_cancelled_with_its_model(api):
    dataset, name = api.upload_dataset(make_mixed_table()), make_unique_name()
    api.train_model(dataset, model=name)
    running = wait_until_fitting(
        api, assert_success(api.submit_job(dataset, model=name, **ENDLESS_JOB_OPTIONS))
    )
    queued, first, unrelated = (
        assert_success(api.submit_job(dataset, model=model, wait=0))
        for model in (name, make_unique_name(), make_unique_name())
    )
    for job in (running, queued):
        assert_problem(api.delete(f"/jobs/{job['id']}"), 409, "job_active", "/cancel")

    with ThreadPoolExecutor() as pool:
        wait_future = pool.submit(api.get_job, running, wait=100)
        for model in (first["model"], name):
            assert api.delete(f"/models/{model}?all=true").status_code == 204
        assert wait_future.result()["status"] == "cancelled"
    assert api.get_job(unrelated, wait=100)["status"] == "succeeded"
    for job in map(api.get_job, (running, queued, first)):
        assert (job["status"], job["positive"]) == ("cancelled", None)
        assert get_warning_codes(job) == ["redacted"]
        assert_problem(api.get(f"/models/{job['model']}/versions"), 404, "model_not_found")
        assert_problem(api.delete(f"/models/{job['model']}?all=true"), 404, "model_not_found")
