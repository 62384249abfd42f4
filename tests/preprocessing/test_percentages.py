"""Percentage units: 13.39%, 13.39 and 0.1339 are converted, rejected or warned about."""

import io
import json
import sqlite3
from contextlib import closing

import numpy as np
import pytest
import xlsxwriter

from tests.support.client import (
    assert_problem,
    assert_success,
    get_warning_codes,
    get_warning_message,
    make_unique_name,
)
from tests.support.export_runners import fetch_export

# The range includes values near 0, so that a fraction is inside it.
RATES = np.random.default_rng(0).uniform(0, 30, 300).round(2).tolist()
LABELS = (np.random.default_rng(1).logistic(15, 4, 300) < RATES).astype(int).tolist()
NEW_RATES, NEW_LABELS = [13.39, 12.61, 24.92, 0.5, 8.0, 19.0], [1, 0, 1, 0, 0, 1]
# By notation: the divisor of a percentage, and the format of a CSV cell.
CSV_NOTATIONS = {"text": (1, "{:g}%"), "percent": (1, "{:g}"), "fraction": (100, "{:g}")}
EXPLICIT_NOTATIONS = ["text", "workbook"]


def write_workbook(rates, labels, number_format="0.00%"):
    with xlsxwriter.Workbook(file := io.BytesIO(), {"in_memory": True}) as book:
        sheet = book.add_worksheet()
        sheet.write_row(1, 2, ["rate", "y"])
        sheet.write_column(2, 2, rates, book.add_format({"num_format": number_format}))
        sheet.write_column(2, 3, labels)
    return file.getvalue()


def write_file(notation, rates=NEW_RATES, labels=NEW_LABELS):
    if notation == "workbook":
        return write_workbook([rate / 100 for rate in rates], labels)
    divisor, cell_format = CSV_NOTATIONS[notation]
    rows = zip(rates, labels, strict=True)
    return "rate,y\n" + "".join(f"{cell_format.format(rate / divisor)},{y}\n" for rate, y in rows)


def score_file(api, reference, content, **options):
    return api.post("/predict", content=content, params={"model": reference, **options})


def evaluate_file(api, reference, content, **options):
    dataset = api.upload_dataset(content, **options)
    return api.post(f"/models/{reference}/evaluate", json={"dataset": dataset})


def get_probabilities(response):
    return [prediction["probability"] for prediction in assert_success(response)["predictions"]]


@pytest.fixture(scope="module")
def models(api):
    """Return model names by training notation. `old_` models have no stored range or unit."""
    names = {
        notation: api.train_model(
            api.upload_dataset(write_file(notation, RATES, LABELS)), validation=None
        )["name"]
        for notation in [*CSV_NOTATIONS, "workbook"]
    }
    for notation in EXPLICIT_NOTATIONS:
        document = fetch_export(api, names[notation]).json() | {"name": make_unique_name()}
        document["encoding"]["features"] = [{"name": "rate", "type": "number"}]
        names[f"old_{notation}"] = assert_success(api.post("/models", json=document))["name"]
    return names


@pytest.fixture(scope="module")
def expected_probabilities(api, models):
    response = score_file(api, models["percent"], write_file("percent"))
    return pytest.approx(get_probabilities(response))


@pytest.fixture(scope="module")
def expected_loss(api, models):
    response = evaluate_file(api, models["percent"], write_file("percent"))
    return pytest.approx(assert_success(response)["log_loss"])


@pytest.mark.parametrize("score_notation", EXPLICIT_NOTATIONS)
@pytest.mark.parametrize("train_notation", [*CSV_NOTATIONS, "workbook", "old_text", "old_workbook"])
def test_explicit_percentages_are_converted(
    api, models, expected_probabilities, expected_loss, train_notation, score_notation
):
    response = score_file(api, models[train_notation], write_file(score_notation))
    evaluation = assert_success(
        evaluate_file(api, models[train_notation], write_file(score_notation))
    )
    assert get_probabilities(response) == expected_probabilities
    assert evaluation["log_loss"] == expected_loss
    is_other_scale = (train_notation in ("text", "percent", "old_text")) != (
        score_notation == "text"
    )
    warnings = (
        ["percentage_converted"]
        if is_other_scale and train_notation not in EXPLICIT_NOTATIONS
        else []
    )
    assert get_warning_codes(evaluation) == warnings
    codes = get_warning_codes(assert_success(response))
    assert [code for code in codes if code != "unit_removed"] == warnings


@pytest.mark.parametrize(
    ("train_notation", "score_notation"), [("text", "percent"), ("workbook", "fraction")]
)
def test_plain_numbers_on_the_training_scale_are_used_as_sent(
    api, models, expected_probabilities, train_notation, score_notation
):
    rows = [[rate / CSV_NOTATIONS[score_notation][0]] for rate in NEW_RATES]
    for response in (
        score_file(api, models[train_notation], write_file(score_notation)),
        api.post_predict(models[train_notation], rows),
    ):
        assert get_probabilities(response) == expected_probabilities
        assert get_warning_codes(assert_success(response)) == []


@pytest.mark.parametrize(
    ("train_notation", "score_notation"), [("text", "fraction"), ("workbook", "percent")]
)
def test_plain_file_on_the_other_scale_requires_unit_option(
    api, models, expected_probabilities, expected_loss, train_notation, score_notation
):
    model, content = models[train_notation], write_file(score_notation)
    option = {f"{score_notation}_columns": "rate"}
    validation = {"dataset": api.upload_dataset(content)}
    for response in (
        score_file(api, model, content),
        evaluate_file(api, model, content),
        api.submit_job(
            api.upload_dataset(write_file(train_notation, RATES, LABELS)), validation=validation
        ),
    ):
        assert_problem(
            response, 422, "ambiguous_percentage", "'rate'", f"{score_notation}_columns=rate"
        )
    assert get_probabilities(score_file(api, model, content, **option)) == expected_probabilities
    assert assert_success(evaluate_file(api, model, content, **option))["log_loss"] == expected_loss


@pytest.mark.parametrize(
    ("train_notation", "validation_notation"),
    [EXPLICIT_NOTATIONS, EXPLICIT_NOTATIONS[::-1], ("fraction", "text")],
)
def test_validation_dataset_is_converted(api, expected_loss, train_notation, validation_notation):
    validation = {"dataset": api.upload_dataset(write_file(validation_notation))}
    model = api.train_model(
        api.upload_dataset(write_file(train_notation, RATES, LABELS)), validation=validation
    )
    assert model["metrics"]["validation"]["log_loss"] == expected_loss


@pytest.mark.parametrize(("train_notation", "value"), [("text", 0.1339), ("workbook", 13.39)])
def test_plain_number_on_the_other_scale_warns(any_server, models, train_notation, value):
    api, model = any_server.api, models[train_notation]
    tensor = {"name": "x", "shape": [1, 1], "datatype": "FP64", "data": [value]}
    inferred = assert_success(api.post(f"/v2/models/{model}/infer", json={"inputs": [tensor]}))
    as_csv = api.post(f"/predict?model={model}", json=[[value]], headers={"Accept": "text/csv"})
    for response in (
        assert_success(api.post_predict(model, [[value]])),
        assert_success(api.get("/predict", params={"model": model, "rate": value})),
        {"warnings": json.loads(inferred["parameters"]["warnings"])},
        {"warnings": json.loads(as_csv.headers["Logitd-Warnings"])},
    ):
        assert "'rate'" in get_warning_message(response, "ambiguous_percentage")


@pytest.mark.parametrize("train_notation", EXPLICIT_NOTATIONS)
def test_json_can_state_the_unit(api, models, expected_probabilities, train_notation):
    response = api.post_predict(models[train_notation], [[f"{rate}%"] for rate in NEW_RATES])
    assert get_probabilities(response) == expected_probabilities
    assert (
        get_warning_codes(assert_success(api.post_predict(models[train_notation], [["0.5%"]])))
        == []
    )
    assert_problem(api.post_predict(models["percent"], [["0.5%"]]), 422, "invalid_value", "'rate'")


@pytest.mark.parametrize(
    ("train_notation", "score_notation"), [("old_text", "fraction"), ("old_workbook", "percent")]
)
def test_version_without_unit_warns_of_plain_file_on_the_other_scale(
    api, models, train_notation, score_notation
):
    response = score_file(api, models[train_notation], write_file(score_notation))
    assert get_warning_codes(assert_success(response)) == ["out_of_range"]


def test_version_without_unit_warns_of_percentage_that_fits_both_scales(api, models):
    response = assert_success(score_file(api, models["old_workbook"], "rate,y\n0.2%,0\n"))
    assert "'rate'" in get_warning_message(response, "ambiguous_percentage")


def test_fractions_mixed_with_percent_signs_give_error_or_warning(api, models):
    content = "rate,y\n13.39%,1\n0.1261,0\n24.92%,1\n"
    assert_problem(score_file(api, models["text"], content), 422, "ambiguous_percentage", "'rate'")
    dataset = assert_success(api.post("/datasets", content=content))
    assert "1 plain number" in get_warning_message(dataset, "ambiguous_percentage")


def test_absent_dataset_unit_is_inferred_from_stored_warning(server, models, expected_loss):
    dataset = server.api.upload_dataset(write_file("text"))
    with (
        closing(sqlite3.connect(server.directory / "data" / "logitd.sqlite")) as database,
        database,
    ):
        database.execute(
            "UPDATE datasets SET profile = json_remove(profile, '$.columns[0].unit') WHERE id = ?",
            [dataset],
        )
    assert "unit" not in assert_success(server.api.get(f"/datasets/{dataset}"))["columns"][0]
    response = server.api.post(f"/models/{models['workbook']}/evaluate", json={"dataset": dataset})
    assert assert_success(response)["log_loss"] == expected_loss


@pytest.mark.parametrize(
    ("cells", "number_format", "unit", "maximum"),
    [
        ([0.05, 0.25], 9, "fraction", 0.25),
        ([0.05, 0.25], "0.0%;[Red]-0.0%", "fraction", 0.25),
        ([5, 25], '0.0"%"', None, 25),
        ([5, 25], r"0.0\%", None, 25),
        (["5%", 0.25], "0%", "percent", 25),
        (["$5", "$25"], "General", None, 25),
    ],
)
def test_profile_reports_unit_of_workbook_column(api, cells, number_format, unit, maximum):
    content = write_workbook(cells, [0, 1], number_format)
    rate, label = assert_success(api.post("/datasets", content=content))["columns"]
    assert (rate["unit"], rate["max"], label["unit"]) == (unit, maximum, None)


@pytest.mark.parametrize(
    "options", [{"percent_columns": "rat"}, {"percent_columns": "rate", "fraction_columns": "RATE"}]
)
def test_unit_option_rejects_unknown_or_conflicting_column(api, options):
    response = api.post("/datasets", content=write_file("percent"), params=options)
    assert_problem(response, 422, "invalid_option", "percent_columns")


def test_idempotency_key_reuse_with_another_unit_is_rejected(api):
    request = {"content": write_file("percent"), "headers": {"Idempotency-Key": make_unique_name()}}
    assert_success(api.post("/datasets?percent_columns=rate", **request))
    assert api.post("/datasets?fraction_columns=rate", **request).status_code == 422
