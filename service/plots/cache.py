"""Loading, rendering and caching of plots in the HTTP process."""

import hashlib
import threading
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from importlib.metadata import version
from pathlib import Path

from service.plots.catalog import PLOT_KINDS, PlotRequest
from service.plots.data import PlotData
from service.plots.renderer_process import RendererProcess
from service.registry.references import get_version_row, resolve_reference
from service.storage.database import Database, Transaction
from service.storage.model_queries import VersionRow, has_artifact, load_raw_artifacts
from service.storage.revision_poller import RevisionPoller

MAX_CACHED_PLOTS = 64
_PACKAGE_VERSION = version("logitd")


def list_available_plots(database: Database, reference: str) -> list[str]:
    """Return the plot kinds that are available for the version that `reference` resolves to."""
    document_names = {name for kind in PLOT_KINDS.values() for name in kind.document_names}
    with database.read_transaction() as transaction:
        data = load_plot_data(
            transaction, resolve_reference(transaction, reference), document_names
        )
    return [name for name, kind in PLOT_KINDS.items() if not kind.get_unavailable_reason(data)]


def load_plot_data(
    transaction: Transaction, row: VersionRow, document_names: Collection[str]
) -> PlotData:
    """Load the JSON documents `document_names` of `row`, without parsing them."""
    return PlotData(
        f"{row.model}:{row.version}",
        row.metadata,
        load_raw_artifacts(transaction, row, document_names),
    )


@dataclass(frozen=True)
class ResolvedPlotRequest:
    """A plot request for specific versions. `etag` covers every input that affects the image."""

    etag: str
    request: PlotRequest = field(compare=False)
    version_rows: Sequence[VersionRow] = field(compare=False)


class PlotCache:
    """An LRU cache of rendered plots. `get_image` returns the bytes of a ResolvedPlotRequest."""

    def __init__(
        self, database: Database, revision_poller: RevisionPoller, font_cache_directory: Path
    ) -> None:
        self._database = database
        self._renderer = RendererProcess(font_cache_directory)
        self._render_lock = threading.Lock()
        self.get_image = lru_cache(MAX_CACHED_PLOTS)(self._render_image)
        # A cached plot can show the rows of a dataset that has since been deleted.
        revision_poller.subscribe(lambda _: self.get_image.cache_clear())

    def resolve_request(
        self, request: PlotRequest, references: Sequence[str]
    ) -> ResolvedPlotRequest:
        """Resolve `references` to distinct versions and compute the ETag, without rendering.

        The first reference is the version to plot, and any others are compared with it.
        """
        with self._database.read_transaction() as transaction:
            resolved_rows = [resolve_reference(transaction, reference) for reference in references]
            has_sample = has_artifact(
                transaction, resolved_rows[0].model, resolved_rows[0].version, "sample"
            )
        # The key includes created_at because a restored database can reuse a version number.
        rows_by_key = {(row.model, row.version, row.created_at): row for row in resolved_rows}
        digest = hashlib.sha256(
            repr((_PACKAGE_VERSION, request, list(rows_by_key), has_sample)).encode()
        ).hexdigest()
        return ResolvedPlotRequest(digest[:32], request, list(rows_by_key.values()))

    def _render_image(self, resolved_request: ResolvedPlotRequest) -> bytes:
        """Load the plot data and render it, one request at a time."""
        # Load under the lock too, so that waiting requests hold no copies of a large model.
        with self._render_lock:
            with self._database.read_transaction() as transaction:
                document_names = PLOT_KINDS[resolved_request.request.kind].document_names
                # A version can have been deleted while this request waited for the lock.
                rows = [
                    get_version_row(transaction, row.model, row.version)
                    for row in resolved_request.version_rows
                ]
                plot_data = [load_plot_data(transaction, row, document_names) for row in rows]
            return self._renderer.render_plot(resolved_request.request, plot_data)
