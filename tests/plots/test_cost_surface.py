"""Tests of the cost surface, the learning curve, and the size of the data stored for them."""

import numpy as np
import orjson
import pytest

from service.plots.cost_surface import CostSurface
from tests.support.client import get_theta
from tests.support.tables import build_columns, make_mixed_table, make_numeric_data

SURFACE = "cost-surface"


def compute_job_cost(api, dataset, theta, **options):
    """Return the cost at `theta`, as a job with zero iterations computes it."""
    model = api.train_model(
        dataset, initial_theta=theta, max_iterations=0, validation=None, **options
    )
    return model["cost"]


@pytest.mark.parametrize(
    "options",
    [{"lam": 0}, {"lam": 20, "l1_ratio": 0.5, "class_weight": "balanced", "weight": "w"}],
)
def test_surface_equals_cost_over_all_rows(api, plot_data_loader, options):
    x, y = make_numeric_data(150, 2)
    dataset = api.upload_dataset(build_columns(x, y, w=np.arange(150) % 3 + 1))
    options = options | {"standardize": False, "features": ["x1", "x2"], "polynomial_degree": 2}
    model = api.train_model(dataset, validation=None, max_iterations=2, **options)
    shifted_theta = np.array(get_theta(model))
    shifted_theta[[0, 4]] += 0.5, -0.01
    surface_cost = CostSurface(plot_data_loader(model, SURFACE), 0, [0, 4]).compute_cost(
        shifted_theta[None, [0, 4]]
    )
    assert surface_cost == pytest.approx(
        [compute_job_cost(api, dataset, shifted_theta.tolist(), **options)]
    )


def test_standardized_surface_centers_features(api, plot_data_loader):
    x, y = make_numeric_data(150, 2, class_count=3)
    dataset, options = api.upload_dataset(build_columns(x, y)), {"multiclass": "softmax", "lam": 5}
    model = api.train_model(dataset, validation=None, **options)
    shifted_theta = np.array([get_theta(model, label) for label in range(3)])
    step = np.array([0.05, -0.1])
    shifted_theta[1] += [-step @ x.mean(axis=0), *step]
    surface_cost = CostSurface(plot_data_loader(model, SURFACE), 1, [1, 2]).compute_cost(
        shifted_theta[[1], 1:]
    )
    assert surface_cost == pytest.approx(
        [compute_job_cost(api, dataset, shifted_theta.tolist(), **options)]
    )


def test_level_and_missing_indicator_terms_can_be_axes(api, plot_data_loader):
    dataset, options = api.upload_dataset(make_mixed_table(150)), {"standardize": False}
    model = api.train_model(dataset, validation=None, **options)
    data, term_names = plot_data_loader(model, SURFACE), ["plan=pro", "income:missing"]
    term_indices = [1 + list(model["theta"][0]["coefficients"]).index(name) for name in term_names]
    shifted_theta = np.array(get_theta(model))
    shifted_theta[term_indices] += 1
    surface = CostSurface(
        data, 0, [data.model.layout.term_names.index(name) for name in term_names]
    )
    assert surface.compute_cost(shifted_theta[None, term_indices]) == pytest.approx(
        [compute_job_cost(api, dataset, shifted_theta.tolist(), **options)]
    )


def test_sampled_surface_has_note_and_minimum_at_fitted_theta(api, plotter):
    model = api.train_model(build_columns(*make_numeric_data(5000, 2)), validation=None)
    drawn_plot = plotter(SURFACE, model)
    assert "a sample of 1,000 of 5,000 rows" in drawn_plot.notes
    path = drawn_plot.get_points("path")
    assert len(path) == model["iterations"] + 1
    assert path[[0, -1]] == pytest.approx(np.array([[0, 0], get_theta(model)[1:]]))
    contours = drawn_plot.axes.collections[0]
    assert contours.levels[0] == pytest.approx(model["cost"], abs=1e-3)
    assert contours.get_paths()[0].contains_point(path[-1])


def test_long_run_stores_logarithmically_spaced_snapshots(api, plot_data_loader):
    options = {"solver": "gradient_descent", "tolerance": 0, "max_iterations": 2500}
    model = api.train_model(build_columns(*make_numeric_data(50, 2)), validation=None, **options)
    expected_iterations = [
        *range(20),
        *range(20, 100, 10),
        *range(100, 1000, 100),
        1000,
        2000,
        2500,
    ]
    assert list(plot_data_loader(model, SURFACE).theta_snapshots) == expected_iterations


def test_wide_model_stores_bounded_sample(api, plot_data_loader, plotter):
    model = api.train_model(
        build_columns(*make_numeric_data(500, 300, class_count=12)), validation=None, lam=1000
    )
    data = plot_data_loader(model, SURFACE)
    assert len(data.sample.numbers) == 64
    assert data.sample.logits.size + 64 * len(data.sample.labels) <= 30_000
    assert 0 < np.size(data.solver_trace["theta"]) <= 30_000
    omitted_index = min(set(range(300)) - data.sample.numbers.keys())
    assert not plotter("decision-boundary", model, x=f"x{omitted_index + 1}").axes.lines


def test_sample_stores_no_text(api, plot_data_loader):
    x, y = make_numeric_data(60, 1)
    notes = [f"private remark about person{row}" for row in range(60)]
    data = plot_data_loader(
        api.train_model(build_columns(x, y, note=notes), lam=1, validation=None), SURFACE
    )
    assert data.sample.numbers[0] == pytest.approx(x[:, 0])
    assert b"private" not in orjson.dumps([data.parse_document("sample"), data.solver_trace])


def test_learning_curve_matches_history(api, plotter, searched_model, four_class_model):
    (history,) = api.get_curves(searched_model)
    cost_lines, error_lines = (
        axes.lines for axes in plotter("learning-curve", searched_model).figure.axes
    )
    assert cost_lines[0].get_ydata().tolist() == history["cost"]
    assert error_lines[0].get_ydata().tolist() == history["error"]
    assert plotter("learning-curve", four_class_model).legend == ["0", "1", "2", "3"]

    comparison = plotter("learning-curve", searched_model, four_class_model)
    final_costs = [line.get_ydata()[-1] for line in comparison.axes.lines]
    assert final_costs == pytest.approx([searched_model["cost"], four_class_model["cost"]])
    assert comparison.legend[1] == f"{four_class_model['ref']} (auto, λ = 1)"
