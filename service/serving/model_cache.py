"""An in-memory LRU cache of models, so that predictions do not query the database."""

import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
import orjson

from service.errors import NotFoundError
from service.model.input_limits import InputLimits
from service.model.model import Model
from service.model.scorer import Scorer
from service.preprocessing.from_records import RecordReader
from service.registry.records import load_model
from service.registry.references import resolve_reference, resolve_references
from service.storage import instance_queries, model_queries
from service.storage.database import Database, Transaction
from service.storage.model_queries import VersionRow
from service.storage.revision_poller import RevisionPoller

MAX_CACHED_REFERENCES = 1024
# Upper estimates of a model's overhead, a term's name and lookups, and the copies of a θ entry.
BYTES_PER_MODEL, BYTES_PER_TERM, BYTES_PER_COEFFICIENT = 20_000, 500, 40
# Costs are in output values: decoding an image takes as long as serializing this many.
COST_PER_IMAGE = 25_000
PRODUCT_TERMS_PER_COST_UNIT = 100


@dataclass(eq=False, slots=True)
class LoadedModel:
    """A model version, with the precomputed objects that read and score its rows."""

    name: str
    version: int
    model: Model
    reader: RecordReader
    scorer: Scorer
    last_used_at: float = 0
    # The cost of one row, without and with an explanation, in output values.
    row_costs: tuple[int, int] = field(init=False)
    input_limits: InputLimits = field(init=False)
    _serialized_model: bytes = field(default=b"", init=False)

    def __post_init__(self) -> None:
        layout, output_count = self.model.layout, 1 + len(self.model.classes)
        input_cost = (
            COST_PER_IMAGE * len(layout.get_features("image"))
            + len(layout.products) // PRODUCT_TERMS_PER_COST_UNIT
        )
        explanation_cost = output_count * (layout.dense_term_count + len(layout.features))
        self.row_costs = input_cost + output_count, input_cost + explanation_cost
        self.input_limits = InputLimits(self.model.encoding)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only the serialized model, from which a subprocess rebuilds the other fields."""
        self._serialized_model = self._serialized_model or orjson.dumps(self.model.to_dict())
        return _unpickle_loaded_model, (self.name, self.version, self._serialized_model)

    @property
    def estimated_bytes(self) -> int:
        """The approximate memory usage."""
        layout = self.model.layout
        name_count = layout.term_count + sum(
            len(feature.infrequent_categories) for feature in layout.features
        )
        return (
            BYTES_PER_MODEL
            + BYTES_PER_TERM * name_count
            + BYTES_PER_COEFFICIENT * self.model.theta.size
        )


def _create_loaded_model(name: str, version: int, model: Model) -> LoadedModel:
    """Build the reader and the scorer for `model`, and mark it as just used."""
    return LoadedModel(
        name,
        version,
        model,
        reader=RecordReader(model.layout),
        scorer=Scorer(model),
        last_used_at=time.monotonic(),
    )


@lru_cache(maxsize=4)
def _unpickle_loaded_model(name: str, version: int, document: bytes) -> LoadedModel:
    """Rebuild a pickled model. It is cached, since a subprocess handles many requests."""
    return _create_loaded_model(name, version, Model.from_dict(orjson.loads(document)))


class ModelCache:
    """Maps references (NAME, NAME:VERSION or NAME@ALIAS) to loaded models. Thread-safe.

    Versions are immutable, but a reference can move to another version, so all cached references
    are resolved again whenever the database's revision changes.
    """

    def __init__(self, database: Database, revision_poller: RevisionPoller, max_bytes: int) -> None:
        self._database = database
        self._revision_poller = revision_poller
        self._max_bytes = max_bytes
        # Copy-on-write, so that readers need no lock.
        self._models_by_reference: dict[str, LoadedModel] = {}
        self._revision: int | None = None
        revision_poller.subscribe(self._on_revision_change)

    def find_cached_model(self, reference: str) -> LoadedModel | None:
        """Return the cached model for `reference`, or None. This never blocks."""
        if loaded_model := self._models_by_reference.get(reference):
            loaded_model.last_used_at = time.monotonic()
        return loaded_model

    def get_model(self, reference: str) -> LoadedModel:
        """Return the model for `reference`, loading it on a cache miss, or raise NotFoundError."""
        return self.find_cached_model(reference) or self._load_and_cache_model(reference)

    def _load_and_cache_model(self, reference: str) -> LoadedModel:
        """Load `reference` from the database, and cache it unless the result is already stale."""
        self._revision_poller.check_responsive()
        with self._database.read_transaction() as transaction:
            revision = instance_queries.get_revision(transaction)
            loaded_model = self._load_model(transaction, reference)
        with self._revision_poller.lock:
            # If a newer revision was already processed, this entry would never be invalidated.
            if self._revision is None or revision >= self._revision:
                self._replace_entries(self._models_by_reference | {reference: loaded_model})
        return loaded_model

    def _on_revision_change(self, transaction: Transaction) -> None:
        """Drop deleted references and preload moved ones, so that no request waits for a load."""
        self._revision, entries = instance_queries.get_revision(transaction), {}
        version_keys = resolve_references(transaction, self._models_by_reference)
        for reference, version_key in version_keys.items():
            loaded_model = self._models_by_reference[reference]
            with suppress(NotFoundError):
                is_unchanged = version_key == (loaded_model.name, loaded_model.version)
                entries[reference] = (
                    loaded_model if is_unchanged else self._load_model(transaction, reference)
                )
        self._replace_entries(entries)

    def _load_model(self, transaction: Transaction, reference: str) -> LoadedModel:
        """Resolve `reference` and load its version, unless another reference has it cached."""
        row = resolve_reference(transaction, reference)
        for loaded_model in self._models_by_reference.values():
            if (loaded_model.name, loaded_model.version) == (row.model, row.version):
                loaded_model.last_used_at = time.monotonic()
                return loaded_model
        model = _derive_row_counts(transaction, row, load_model(transaction, row))
        return _create_loaded_model(row.model, row.version, model)

    def _replace_entries(self, entries: dict[str, LoadedModel]) -> None:
        """Cache the most recently used `entries` that fit within the limits, and at least one."""
        retained: dict[str, LoadedModel] = {}
        counted_models, total_bytes = set(), 0
        sorted_entries = sorted(entries.items(), key=lambda entry: -entry[1].last_used_at)
        for reference, loaded_model in sorted_entries[:MAX_CACHED_REFERENCES]:
            total_bytes += 0 if loaded_model in counted_models else loaded_model.estimated_bytes
            counted_models.add(loaded_model)
            if retained and total_bytes > self._max_bytes:
                break
            retained[reference] = loaded_model
        self._models_by_reference = retained


def _derive_row_counts(transaction: Transaction, version_row: VersionRow, model: Model) -> Model:
    """Return `model` with each feature's `row_counts` filled in, if it was stored without them.

    They count the training rows with each level or word, and are derived from the means and IDF
    values. `model` is unchanged if it was imported, which leaves no row count, or trained with
    sample weights, which the means include.
    """
    layout, row_count = model.layout, version_row.metadata["rows"]
    categories = layout.get_features("category")
    features = (*categories, *layout.texts)
    if row_count is None or all(feature.row_counts or not feature.levels for feature in features):
        return model
    report = model_queries.load_artifact(
        transaction, version_row.model, version_row.version, "report"
    )
    if report is None or report["options"].get("weight") is not None:
        return model
    estimated_counts = [
        row_count * model.encoding.means[term_range][: len(feature.levels)]
        for feature, term_range in zip(categories, layout.level_term_ranges, strict=False)
    ]
    # This inverts idf = log((1 + rows) / (1 + rows with the word)) + 1.
    estimated_counts += [(1 + row_count) / np.exp(text.idf_array - 1) - 1 for text in layout.texts]
    return model.with_row_counts(
        features, [np.rint(counts).astype(np.intp) for counts in estimated_counts]
    )
