"""Tables for retraining tests, each with its label in `y`, and access to a job's checks."""

from functools import cache

import numpy as np
import polars as pl

from tests.support.tables import get_reference_path

# By name: the file, its target, and the options that read it.
_FILES = {
    "telco": ("Telco-Customer-Churn.csv", "Churn", {"null_values": " "}),
    "adult": ("adult.data", None, {"has_header": False}),
    "bank": ("bank.csv", "y", {"separator": ";"}),
    "credit": ("credit_data.csv", "Status", {}),
    "spam": ("spam7.csv", "yesno", {}),
    "wells": ("Wells.csv", "switch", {}),
    "admissions": ("ucla_binary.csv", "admit", {}),
    "default": ("Default.csv", "default", {}),
}


@cache
def load_table(name):
    if name == "plans":
        return _generate_plans()
    if name == "noise":
        random = np.random.default_rng(0)
        return pl.DataFrame(random.normal(size=(4000, 5))).with_columns(
            y=random.integers(0, 2, 4000)
        )
    file, target, options = _FILES[name]
    table = pl.read_csv(get_reference_path(file), infer_schema_length=None, **options)
    table = table.drop("customerID", "rownames", strict=False)
    table = table.filter(~pl.all_horizontal(pl.all().is_null()))
    table = table.rename({target or table.columns[-1]: "y"})
    table = table.with_columns(pl.col(pl.String).str.strip_chars())
    return pl.read_csv(table.write_csv().encode(), infer_schema_length=None)


def _generate_plans(row_count=3000):
    """Return a table with three classes, three numbers and two categories."""
    random = np.random.default_rng(0)
    months, spend = random.integers(1, 72, row_count), random.lognormal(4, 0.6, row_count).round(2)
    calls = random.poisson(2, row_count)
    region = random.choice(["north", "south", "west"], row_count)
    channel = random.choice(["shop", "web"], row_count)
    logits = [(36 - months) / 15, 2 * np.log(spend / 55) + (region == "west"), (calls - 2) / 1.5]
    labels = (np.array(logits) + random.gumbel(size=(3, row_count))).argmax(axis=0)
    columns = {"months": months, "spend": spend, "region": region, "calls": calls}
    return pl.DataFrame(
        columns | {"channel": channel, "y": np.array(["basic", "plus", "pro"])[labels]}
    )


def upload_frame(api, frame, **query):
    return api.upload_dataset(frame.write_csv(), **query)


def get_failed_checks(resource):
    """Return the message of each failed check, by code."""
    return {check["code"]: check["message"] for check in resource["checks"] if not check["passed"]}
