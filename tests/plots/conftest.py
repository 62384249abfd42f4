"""Fixtures that draw plots in the test process, where the figure can be inspected."""

from contextlib import closing

import numpy as np
import pytest

from service.plots.cache import load_plot_data
from service.plots.catalog import PLOT_KINDS, PlotRequest
from service.plots.render import draw_figure
from service.registry.references import resolve_reference
from service.settings import Settings
from service.storage.database import Database
from tests.support.tables import build_columns, make_mixed_table, make_numeric_data


class DrawnPlot:
    """A drawn figure, with accessors for its artists in data coordinates."""

    def __init__(self, figure):
        self.figure, self.axes = figure, figure.axes[0]
        self.notes = " · ".join(text.get_text() for text in figure.texts)
        self.legend = [text.get_text() for legend in figure.legends for text in legend.texts]

    def get_artist(self, gid):
        """Return the only artist that has `gid`."""
        (match,) = self.figure.findobj(lambda artist: artist.get_gid() == gid)
        return match

    def get_points(self, gid):
        """Return the (points, 2) coordinates of the line `gid`."""
        return self.get_artist(gid).get_xydata()

    def get_contour(self, gid):
        """Return the (points, 2) vertices of the contour `gid`."""
        return np.vstack([path.vertices for path in self.get_artist(gid).get_paths()])


@pytest.fixture(scope="session")
def database(server):
    """Yield the database of the shared server."""
    with closing(Database(Settings(data_directory=server.directory / "data"))) as connection:
        yield connection


@pytest.fixture(scope="session")
def plot_data_loader(database):
    """Return a function that loads a version's PlotData for one plot kind."""

    def load_data(model, kind, omitted_documents=()):
        with database.read_transaction() as transaction:
            row = resolve_reference(transaction, model if isinstance(model, str) else model["ref"])
            return load_plot_data(
                transaction, row, set(PLOT_KINDS[kind].document_names) - set(omitted_documents)
            )

    return load_data


@pytest.fixture(scope="session")
def plotter(plot_data_loader):
    """Return a function that draws versions of the shared server, and returns a DrawnPlot."""

    def draw_plot(kind, *models, omitted_documents=(), **options):
        plot_data = [plot_data_loader(model, kind, omitted_documents) for model in models]
        with draw_figure(PlotRequest(kind, **options), plot_data) as figure:
            return DrawnPlot(figure)

    return draw_plot


@pytest.fixture(scope="session")
def searched_model(api):
    """Return a binary model from a λ search, for which every plot kind is available."""
    return api.train_model(
        make_mixed_table(), lam=[0.1, 1, 100], validation={"folds": 3}, threshold=0.4
    )


@pytest.fixture(scope="session")
def four_class_model(api):
    """Return a one-vs-all model with four classes and two features."""
    return api.train_model(build_columns(*make_numeric_data(400, 2, class_count=4)))
