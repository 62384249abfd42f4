"""The stored data of a model version that plots are drawn from."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import orjson

from service.glm.arrays import FloatArray, IntArray
from service.model.model import Model


class TrainingSample:
    """The sample of training rows that is stored with a version.

    `logits` has one row per row of θ, and one column per sampled row. `labels` holds class indices,
    `numbers` the numeric columns, and `codes` the categorical columns as level indices.
    """

    def __init__(self, document: dict[str, Any], model: Model) -> None:
        self._model = model
        self.labels: IntArray = np.array(document["labels"])
        self.logits: FloatArray = np.array(document["logits"], dtype=float)
        self.sample_weight: FloatArray = np.array(document["weights"], dtype=float)
        self.class_weights: FloatArray = np.array(document["class_weights"], dtype=float)
        # Keyed by index into the layout's `numbers` and `categories`. A wide model stores a subset.
        numbers = np.array(document["numbers"], dtype=float)
        self.numbers: dict[int, FloatArray] = dict(
            zip(document["number_columns"], numbers, strict=True)
        )
        self.codes: dict[int, IntArray] = dict(enumerate(np.array(document["codes"])))

    def format_caption(self, total_row_count: int) -> str:
        """Return a caption that says how many of the `total_row_count` rows the sample has."""
        row_count = len(self.labels)
        return (
            f"all {row_count:,} rows"
            if row_count == total_row_count
            else f"a sample of {row_count:,} of {total_row_count:,} rows"
        )

    def compute_term_values(self, term_index: int) -> FloatArray | None:
        """Return a term's value in each row, in original units, or None if it was not stored."""
        layout, offset = self._model.layout, term_index - 1
        if term_index == 0:
            return np.ones(len(self.labels))
        if offset < len(layout.numbers):
            return self._compute_product((offset,))
        if offset < layout.scaled_term_count:
            return self._compute_product(layout.products[offset - len(layout.numbers)])
        if term_index < layout.dense_term_count:
            values = self.numbers.get(
                layout.missing_indicator_indices[offset - layout.scaled_term_count]
            )
            return None if values is None else np.isnan(values).astype(float)
        for term_range, codes in zip(layout.level_term_ranges, self.codes.values(), strict=False):
            if term_index in term_range:
                return np.equal(codes, term_index - term_range.start).astype(float)
        return None

    def _compute_product(self, factors: tuple[int, ...]) -> FloatArray | None:
        """Multiply the imputed numeric columns at indices `factors`; None if one is not stored."""
        if not self.numbers.keys() >= set(factors):
            return None
        values = np.array([self.numbers[factor] for factor in factors])
        fill_values = self._model.encoding.fill_values[list(factors), None]
        return np.asarray(np.where(np.isnan(values), fill_values, values).prod(axis=0))


@dataclass(frozen=True, eq=False)
class PlotData:
    """A version's stored JSON documents, each parsed on first access."""

    reference: str  # such as churn:3
    metadata: Mapping[str, Any]
    json_documents: Mapping[str, str]  # unparsed JSON by artifact name, and of the "model"

    def parse_document(self, name: str) -> Any:
        """Parse the document `name`, or return None if it was not loaded or does not exist."""
        return orjson.loads(self.json_documents.get(name, "null"))

    @cached_property
    def model(self) -> Model:
        return Model.from_dict(self.parse_document("model"))

    @cached_property
    def report(self) -> Any:
        return self.parse_document("report")

    @cached_property
    def solver_trace(self) -> Any:
        """The `descent` artifact: θ snapshots, and the final gradient and penalty strengths."""
        return self.parse_document("descent")

    @cached_property
    def sample(self) -> TrainingSample | None:
        return (
            TrainingSample(self.parse_document("sample"), self.model)
            if "sample" in self.json_documents
            else None
        )

    @cached_property
    def theta_snapshots(self) -> dict[int, FloatArray]:
        """θ by iteration, ascending and ending with the final θ. Empty if it was not trained."""
        if (final_iteration := self.metadata["iterations"]) is None:
            return {}
        trace = self.solver_trace or {"iterations": [], "theta": []}
        snapshots = zip(trace["iterations"], trace["theta"], strict=True)
        return {iteration: np.array(theta, dtype=float) for iteration, theta in snapshots} | {
            final_iteration: self.model.theta
        }

    @cached_property
    def surface_term_indices(self) -> list[int]:
        """The terms for which the stored data suffices to compute the cost surface."""
        if self.sample is None:
            return []
        active_terms = np.flatnonzero(
            self.model.active_mask[: len(self.solver_trace["gradient"][0])]
        ).tolist()
        return [term for term in active_terms if self.sample.compute_term_values(term) is not None]
