"""Tests that the plotted decision boundary is where /predict changes its label."""

import numpy as np
import pytest

from service.errors import InvalidInputError
from tests.support.tables import build_columns, make_mixed_table, make_numeric_data

BOUNDARY = "decision-boundary"


def predict_at_points(api, model, points):
    """Return the (points, classes) probabilities that /predict returns for `points`."""
    return np.array(api.predict_probabilities(model, np.asarray(points).tolist()))


@pytest.mark.parametrize(("degree", "threshold"), [(1, 0.5), (6, 0.3)])
def test_boundary_is_where_probability_equals_threshold(api, plotter, degree, threshold):
    x, y = make_numeric_data(200, 2)
    model = api.train_model(
        build_columns(x, y), polynomial_degree=degree, threshold=threshold, validation=None
    )
    drawn_plot = plotter(BOUNDARY, model)
    boundary_probabilities = predict_at_points(api, model, drawn_plot.get_contour("boundary-0"))[
        :, 1
    ]
    assert boundary_probabilities == pytest.approx(threshold, abs=1e-9 if degree == 1 else 0.01)
    assert drawn_plot.get_points("rows-1") == pytest.approx(x[y == 1])


def test_other_features_are_at_their_means_in_polynomial_terms(api, plotter):
    x, y = make_numeric_data(200, 3)
    model = api.train_model(build_columns(x, y), polynomial_degree=2, validation=None)
    x3, x1 = plotter(BOUNDARY, model, x="x3", y="X1").get_contour("boundary-0").T
    rows = np.column_stack([x1, np.full_like(x1, x[:, 1].mean()), x3])
    assert predict_at_points(api, model, rows)[:, 1] == pytest.approx(0.5, abs=1e-3)


def test_categorical_feature_can_be_an_axis(api, plotter, searched_model):
    drawn_plot = plotter(BOUNDARY, searched_model, x="plan", y="age")
    levels = [label.get_text() for label in drawn_plot.axes.get_xticklabels()]
    assert levels == ["basic", "Plus", "pro", "(missing)"]
    line = drawn_plot.get_contour("boundary-0")
    ages = [line[np.abs(line[:, 0] - position).argmin(), 1] for position in range(3)]
    rows = [[age, level, 20_000] for age, level in zip(ages, levels, strict=False)]
    # The boundary has the same probability at every level, but a different age.
    assert np.ptp(predict_at_points(api, searched_model, rows)[:, 1]) < 1e-9 < np.ptp(ages)


def test_note_counts_rows_with_missing_coordinates(plotter, searched_model):
    missing_count = make_mixed_table()["income"].count(None)
    assert (
        f"{missing_count} not shown" in plotter(BOUNDARY, searched_model, x="age", y="income").notes
    )


def test_multiclass_region_ends_where_top_classes_tie(api, plotter, four_class_model):
    drawn_plot = plotter(BOUNDARY, four_class_model)
    assert drawn_plot.axes.texts
    for annotation in drawn_plot.axes.texts:
        label = int(annotation.get_text())
        assert predict_at_points(api, four_class_model, [annotation.xy]).argmax() == label
        probabilities = predict_at_points(
            api, four_class_model, drawn_plot.get_contour(f"boundary-{label}")
        )
        assert probabilities[:, label] == pytest.approx(
            np.delete(probabilities, label, 1).max(axis=1), abs=0.01
        )


@pytest.mark.parametrize("multiclass", ["one_vs_all", "softmax"])
def test_iteration_option_matches_fit_stopped_at_snapshot(api, plotter, multiclass):
    dataset = api.upload_dataset(build_columns(*make_numeric_data(100, 2, class_count=3)))
    options = {"solver": "gradient_descent", "multiclass": multiclass, "validation": None}
    short_fit, long_fit = (
        api.train_model(dataset, max_iterations=limit, **options) for limit in (30, 90)
    )
    snapshot_plot = plotter(BOUNDARY, long_fit, iteration=37)
    assert "iteration 30 of 90" in snapshot_plot.notes
    assert snapshot_plot.get_contour("boundary-0") == pytest.approx(
        plotter(BOUNDARY, short_fit).get_contour("boundary-0")
    )


def test_axes_include_boundary_of_provided_theta(api, plotter):
    circle = api.create_model([-2500, 0, 0, 1, 0, 1], polynomial_degree=2)
    drawn_plot = plotter(BOUNDARY, circle)
    assert np.hypot(*drawn_plot.get_contour("boundary-0").T) == pytest.approx(50, rel=1e-3)
    assert np.ptp(drawn_plot.get_contour("boundary-0"), axis=0) == pytest.approx(100, rel=1e-3)
    assert not drawn_plot.axes.lines


def test_single_feature_plots_probability_curve(api, plotter):
    drawn_plot = plotter(BOUNDARY, api.create_model([-6, 2], features=["dose"]))
    dose, probability = drawn_plot.get_points("probability").T
    assert probability == pytest.approx(1 / (1 + np.exp(6 - 2 * dose)))
    assert drawn_plot.axes.lines[-1].get_xdata() == pytest.approx([3, 3])


def test_text_only_model_plots_logit_histogram(api, plotter):
    notes = [f"{word} note number {row}" for row in range(30) for word in ("good", "bad", "bad")]
    model = api.train_model({"note": notes, "y": [1, 0, 0] * 30}, lam=0.1, validation=None)
    histograms = [patch.get_data() for patch in plotter(BOUNDARY, model).axes.patches[::2]]
    assert [counts[edges[:-1] >= 0].sum() for counts, edges, _ in histograms] == [0, 30]
    assert [counts.sum() for counts, _, _ in histograms] == [60, 30]
    with pytest.raises(InvalidInputError, match="only text or image features"):
        plotter(BOUNDARY, model, iteration=1)


def test_version_without_sample_plots_only_the_boundary(plotter, four_class_model):
    without_sample = {"omitted_documents": ("sample", "descent")}
    drawn_plot = plotter(BOUNDARY, four_class_model, **without_sample)
    assert drawn_plot.axes.collections
    assert not drawn_plot.axes.lines
    with pytest.raises(InvalidInputError, match="no θ snapshot at or before iteration 1"):
        plotter(BOUNDARY, four_class_model, iteration=1, **without_sample)
    with pytest.raises(InvalidInputError, match="Retrain the model"):
        plotter("cost-surface", four_class_model, **without_sample)
