"""An HTTP client for the API, and assertions on its responses."""

import secrets

import httpx
import polars as pl
from prometheus_client.parser import text_string_to_metric_families

WAIT_SECONDS = 100
# On a busy machine, a job on a Dask cluster can take longer than one wait.
MAX_EXTRA_WAITS = 4


def make_unique_name():
    return f"t{secrets.token_hex(5)}"


def assert_success(response, status=None):
    """Assert that `response` has `status`, or any 2xx if that is None, and return its JSON."""
    assert response.status_code == status if status else response.is_success, response.text
    return response.json()


def assert_problem(response, status, code, *detail_fragments):
    """Assert that `response` is the expected problem+json error, and return its JSON."""
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    problem = response.json()
    assert (problem["status"], problem["code"]) == (status, code), problem
    assert problem["title"]
    for fragment in detail_fragments:
        assert fragment in problem["detail"]
    return problem


def get_warning_codes(resource):
    return [warning["code"] for warning in resource["warnings"]]


def get_warning_message(resource, code):
    """Return the message of the only warning in `resource` that has `code`."""
    (text,) = [warning["message"] for warning in resource["warnings"] if warning["code"] == code]
    return text


def get_theta(model, classifier_index=0):
    """Return one classifier's θ as a list, with the intercept first."""
    classifier = model["theta"][classifier_index]
    return [classifier["intercept"], *classifier["coefficients"].values()]


class ApiClient(httpx.Client):
    def __init__(self, url, key=None):
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        super().__init__(base_url=url, headers=headers, timeout=120, trust_env=False, verify=False)

    def upload_dataset(self, table, **query):
        """Upload `table` (text, bytes, a path or a dict of columns) and return the dataset's ID."""
        if isinstance(table, dict):
            table = pl.DataFrame(table).write_csv()
        content = table if isinstance(table, str | bytes) else table.read_bytes()
        return assert_success(
            self.post("/datasets", content=content, params={"name": make_unique_name(), **query}),
            201,
        )["id"]

    def submit_job(self, dataset, target="y", wait=WAIT_SECONDS, **options):
        """Post a job and return the response. The option `lam` is sent as `lambda`."""
        if "lam" in options:
            options["lambda"] = options.pop("lam")
        dataset = dataset if isinstance(dataset, str) else self.upload_dataset(dataset)
        body = {"dataset": dataset, "target": target, "model": make_unique_name(), **options}
        return self.post("/jobs", json=body, params={"wait": wait})

    def train_model(self, dataset, target="y", **options):
        """Train a model and return the version's report, with its reference under `ref`."""
        job = assert_success(self.submit_job(dataset, target, **options))
        for _ in range(MAX_EXTRA_WAITS):
            if job["ended_at"] is None:
                job = self.get_job(job, wait=WAIT_SECONDS)
        assert job["status"] == "succeeded", job
        reference = f"{job['model']}:{job['version']}"
        return assert_success(self.get(f"/models/{reference}")) | {"ref": reference}

    def get_job(self, job, **query):
        return assert_success(self.get(f"/jobs/{job['id']}", params=query))

    def create_key(self, scope):
        return assert_success(
            self.post("/keys", json={"name": make_unique_name(), "scope": scope}), 201
        )

    def get_metric(self, name, **labels):
        """Return the sum of the Prometheus samples of `logitd_<name>` that have `labels`."""
        families = text_string_to_metric_families(self.get("/metrics").text)
        samples = [sample for family in families for sample in family.samples]
        return sum(
            sample.value
            for sample in samples
            if sample.name == f"logitd_{name}" and sample.labels.items() >= labels.items()
        )

    def create_model(self, theta, features=("x1", "x2"), **fields):
        """Create a model from `theta` and return its name."""
        body = {"name": make_unique_name(), "features": features, "theta": theta, **fields}
        return assert_success(self.post("/models", json=body), 201)["name"]

    def post_predict(self, model, rows, **options):
        reference = model if isinstance(model, str) else model["ref"]
        return self.post("/predict", json={"model": reference, "instances": rows, **options})

    def predict(self, model, rows, **options):
        return assert_success(self.post_predict(model, rows, **options))["predictions"]

    def predict_probabilities(self, model, rows):
        return [list(result["probabilities"].values()) for result in self.predict(model, rows)]

    def get_summary(self, model):
        return assert_success(self.get(f"/models/{model['ref']}/summary"))

    def get_curves(self, model):
        return assert_success(self.get(f"/models/{model['ref']}/history"))["curves"]
