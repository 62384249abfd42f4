"""Tests that the metric, coefficient and search plots show the values that the API reports."""

import re

import numpy as np
import pytest

from service.errors import InvalidInputError
from tests.support.file_writers import make_image, make_image_zip
from tests.support.tables import build_columns, make_mixed_table, make_numeric_data


@pytest.mark.parametrize("split", [None, "training"])
def test_area_under_roc_curve_matches_auc(plotter, searched_model, split):
    metrics = searched_model["metrics"][split or "validation"]
    drawn_plot = plotter("roc", searched_model, split=split)
    false_positive_rates, true_positive_rates = drawn_plot.axes.lines[0].get_data()
    assert np.trapezoid(true_positive_rates, false_positive_rates) == pytest.approx(
        metrics["auc"], abs=0.004
    )
    recalls = [metrics["by_class"][label]["recall"] for label in ("no", "yes")]
    assert drawn_plot.get_points("threshold")[0] == pytest.approx([1 - recalls[0], recalls[1]])
    assert ("training rows" if split else "held-out rows") in drawn_plot.notes


def test_single_class_validation_falls_back_to_training_curves(api, plotter):
    x, y = make_numeric_data(60, 2)
    single_class_dataset = api.upload_dataset(build_columns(x[y == 1], y[y == 1]))
    model = api.train_model(build_columns(x, y), validation={"dataset": single_class_dataset})
    assert "60 training rows" in plotter("roc", model).notes
    assert "held-out rows" in plotter("confusion", model).notes
    with pytest.raises(InvalidInputError, match="only one class"):
        plotter("roc", model, split="validation")


def test_precision_recall_plots_requested_class(plotter, four_class_model):
    curve = four_class_model["metrics"]["validation"]["precision_recall"][2]
    (line,) = plotter("precision-recall", four_class_model, class_="2").axes.lines
    assert line.get_xydata().T.tolist() == [curve["recall"], curve["precision"]]


def test_calibration_pools_many_classes(api, plotter):
    x, y = make_numeric_data(200, 2, class_count=4)
    model = api.train_model(build_columns(x, y), validation=None)
    probabilities = np.array(api.predict_probabilities(model, x.tolist()))
    bins, is_true_class = np.ceil(probabilities * 10), y[:, None] == range(4)
    pooled = [
        [probabilities[bins == bin_index].mean(), is_true_class[bins == bin_index].mean()]
        for bin_index in np.unique(bins)
    ]
    assert plotter("calibration", model).axes.lines[0].get_xydata() == pytest.approx(
        np.array(pooled)
    )


def test_confusion_cells_show_matrix_counts(plotter, searched_model):
    matrix = searched_model["metrics"]["validation"]["confusion"]["matrix"]
    cells = {
        text.xy: int(text.get_text().split()[0])
        for text in plotter("confusion", searched_model).axes.texts
    }
    assert cells == {(column, row): count for (row, column), count in np.ndenumerate(matrix)}


def test_coefficient_bars_and_intervals_are_per_standard_deviation(api, plotter):
    x, y = make_numeric_data(200, 3)
    model = api.train_model(build_columns(x, y), lam=0, validation=None)
    expected = {
        term["term"]: np.array([term["estimate"], term["ci_low"], term["ci_high"]]) * deviation
        for term, deviation in zip(api.get_summary(model)["terms"][1:], x.std(axis=0), strict=True)
    }
    drawn_plot = plotter("coefficients", model)
    names = [label.get_text() for label in drawn_plot.axes.get_yticklabels()]
    assert names == sorted(expected, key=lambda name: -abs(expected[name][0]))
    for name, bar, interval in zip(
        names,
        drawn_plot.axes.patches,
        drawn_plot.get_artist("intervals").get_segments(),
        strict=True,
    ):
        assert [bar.get_width(), *interval[:, 0]] == pytest.approx(expected[name])


@pytest.mark.parametrize("options", [{}, {"firth": True}], ids=["ridge", "firth"])
def test_level_bars_match_summary_contrasts(api, plotter, options):
    model = api.train_model(make_mixed_table(), features=["plan"], validation=None, **options)
    terms = {f"{term['term']} vs basic": term for term in api.get_summary(model)["terms"][1:]}
    drawn_plot = plotter("coefficients", model)
    plotted_terms = [terms[label.get_text()] for label in drawn_plot.axes.get_yticklabels()]
    assert len(plotted_terms) == 3
    widths = [bar.get_width() for bar in drawn_plot.axes.patches]
    assert widths == pytest.approx([term["estimate"] for term in plotted_terms])
    if options:
        intervals = np.array(drawn_plot.get_artist("intervals").get_segments())[:, :, 0]
        np.testing.assert_allclose(
            intervals, [[term["ci_low"], term["ci_high"]] for term in plotted_terms]
        )


def test_softmax_coefficients_are_relative_to_base_class(api, plotter):
    x, y = make_numeric_data(300, 1, class_count=3)
    model = api.train_model(build_columns(x, y), lam=0, multiclass="softmax", validation=None)
    slopes = [term["estimate"] * x.std() for term in api.get_summary(model)["terms"][1::2]]
    assert plotter("coefficients", model).axes.images[0].get_array()[0].tolist() == pytest.approx(
        slopes
    )
    for label, other, expected in (("2", "0", slopes[1]), ("0", "1", -slopes[0])):
        axes = plotter("coefficients", model, class_=label).axes
        assert axes.patches[0].get_width() == pytest.approx(expected)
        assert re.findall(r"\d", axes.get_xlabel()) == [label, other]


def test_pixel_coefficients_keep_image_orientation(api, plotter):
    bright_pixels, labels = [(0, 3), (2, 0), (3, 1)], np.arange(60) % 3
    pixels = np.random.default_rng(0).uniform(0, 60, (60, 4, 4))
    for image, label in zip(pixels, labels, strict=True):
        image[bright_pixels[label]] = 255
    dataset = api.upload_dataset(make_image_zip(map(make_image, pixels), labels))
    model = api.train_model(dataset, "label", image_size=4, validation=None)
    heatmaps = [
        axes.images[0].get_array() for axes in plotter("coefficients", model).figure.axes[:3]
    ]
    assert [divmod(image.argmax(), 4) for image in heatmaps] == bright_pixels


def test_search_plot_highlights_chosen_candidate(plotter, searched_model):
    candidates = searched_model["search"]["candidates"]
    drawn_plot = plotter("search", searched_model)
    scores = [[candidate["lambda"], candidate["score"]] for candidate in candidates]
    assert drawn_plot.axes.lines[0].get_xydata().tolist() == scores
    assert drawn_plot.get_points("chosen").tolist() == [min(scores, key=lambda score: score[1])]
