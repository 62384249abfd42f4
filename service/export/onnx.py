"""ONNX export. The graph uses float64, because float32 rounds a timestamp to minutes."""

from collections.abc import Collection, Iterator
from functools import partial, reduce
from itertools import groupby
from typing import Any

import numpy as np
import orjson
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from service.export.common import (
    check_feature_types,
    compute_level_effects,
    encode_spellings,
    get_normalized_spellings,
)
from service.model.model import OUTPUT_NAMES, Model
from service.model.scorer import Scorer
from service.names import NULL_TOKENS
from service.preprocessing.dates import MONTHS, WEEKDAYS, compute_calendar_codes
from service.preprocessing.feature import Feature

# Runtimes released since 2022 support these versions.
OPSETS = {"": 17, "ai.onnx.ml": 2}
SECONDS_PER_DAY = 86_400.0
# The Gregorian calendar, including weekdays, repeats every 400 years.
DAYS_PER_GREGORIAN_CYCLE = 146_097.0


class GraphBuilder:
    """Builds an ONNX graph one node at a time. Tensors are referenced by name."""

    def __init__(self, reserved_names: Collection[str]) -> None:
        self._reserved_names = set(reserved_names)
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []
        self._inputs: list[ValueInfoProto] = []
        self._outputs: list[ValueInfoProto] = []

    def add_input(self, name: str, element_type: int) -> str:
        """Declare a graph input with shape (rows, 1), and return its name."""
        self._inputs.append(helper.make_tensor_value_info(name, element_type, ["rows", 1]))
        return name

    def add_output(self, name: str, tensor: str, element_type: int, width: int) -> None:
        """Declare `tensor` as the graph output `name`, with shape (rows, `width`)."""
        self._nodes.append(helper.make_node("Identity", [tensor], [name]))
        self._outputs.append(helper.make_tensor_value_info(name, element_type, ["rows", width]))

    def add_node(self, operator: str, *operands: Any, **attributes: Any) -> str:
        """Add a node and return the name of its output. A non-string operand becomes a constant."""
        names = [
            operand if isinstance(operand, str) else self._add_constant(operand)
            for operand in operands
        ]
        output_name = self.reserve_name(f"{operator}_{len(self._nodes)}")
        self._nodes.append(helper.make_node(operator, names, [output_name], **attributes))
        return output_name

    def reserve_name(self, name: str) -> str:
        """Reserve and return `name`, prefixed with `x.` as often as needed to make it unique."""
        while name in self._reserved_names:
            name = f"x.{name}"
        self._reserved_names.add(name)
        return name

    def build_model(self, title: str) -> ModelProto:
        """Return the ONNX model, with `title` as the name of its graph."""
        opsets = [helper.make_opsetid(domain, version) for domain, version in OPSETS.items()]
        return helper.make_model(
            helper.make_graph(self._nodes, title, self._inputs, self._outputs, self._constants),
            opset_imports=opsets,
            ir_version=helper.find_min_ir_version_for(opsets),
            producer_name="logitd",
        )

    def _add_constant(self, value: Any) -> str:
        """Add `value` as an initializer, and return its name."""
        name = self.reserve_name(f"constant_{len(self._constants)}")
        self._constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name


def export_onnx(model: Model, title: str) -> bytes:
    """Return `model` as a serialized ONNX model whose graph is named `title`."""
    check_feature_types(model, "ONNX")
    graph = GraphBuilder([*OUTPUT_NAMES, *(feature.name for feature in model.layout.features)])
    logits = _add_logits(graph, model, *_add_inputs(graph, model))
    probabilities = _add_probabilities(graph, model, logits)
    if model.link == "binary":
        positive_probability = graph.add_node("Gather", probabilities, [1], axis=1)
        is_positive = graph.add_node("GreaterOrEqual", positive_probability, float(model.threshold))
        class_indices = graph.add_node("Cast", is_positive, to=TensorProto.INT64)
    else:
        class_indices = graph.add_node("ArgMax", logits, axis=1)
    labels = model.label_array
    label_type = helper.np_dtype_to_tensor_dtype(labels.dtype)
    graph.add_output("predict", graph.add_node("Gather", labels, class_indices), label_type, 1)
    graph.add_output("predict_proba", probabilities, TensorProto.DOUBLE, len(labels))
    onnx_model = graph.build_model(title)
    helper.set_model_props(onnx_model, {"classes": orjson.dumps(model.classes).decode()})
    return bytes(onnx_model.SerializeToString())


def _add_inputs(graph: GraphBuilder, model: Model) -> tuple[list[str], list[str]]:
    """Add one input per feature, and return the tensors of the numbers and the category codes.

    They are in the order of `layout.numbers` and `layout.categories`, each with shape (rows, 1).
    """
    layout = model.layout
    inputs = {
        feature.name: graph.add_input(
            graph.reserve_name(feature.name) if feature.name in OUTPUT_NAMES else feature.name,
            TensorProto.STRING if feature.type == "category" else TensorProto.DOUBLE,
        )
        for feature in layout.features
    }
    numbers = [inputs[feature.name] for feature in layout.get_features("number")]
    codes = [
        _add_label_encoder(graph, feature, inputs[feature.name])
        for feature in layout.get_features("category")
    ]
    for feature in layout.get_features("date"):
        numbers.append(graph.add_node("Div", inputs[feature.name], SECONDS_PER_DAY))
        codes += _add_calendar_codes(graph, numbers[-1])
    return numbers, codes


def _add_label_encoder(graph: GraphBuilder, feature: Feature, text: str) -> str:
    """Add the lookup from the string tensor `text` to the category codes of `feature`."""
    null_spellings = [" ", "NaN", *sorted(token.upper() for token in NULL_TOKENS)]
    codes = encode_spellings(
        feature,
        [
            *feature.levels,
            *feature.infrequent_categories,
            *get_normalized_spellings(feature),
            *null_spellings,
        ],
    )
    return graph.add_node(
        "LabelEncoder",
        text,
        domain="ai.onnx.ml",
        keys_strings=list(codes),
        values_int64s=list(codes.values()),
        default_int64=feature.unknown_code,
    )


def _add_calendar_codes(graph: GraphBuilder, days: str) -> Iterator[str]:
    """Add the lookups for `days` since 1970, and yield the weekday and month code tensors."""
    is_missing = graph.add_node("IsNaN", days)
    floored_days = graph.add_node("Floor", graph.add_node("Where", is_missing, 0.0, days))
    day_numbers = graph.add_node("Cast", floored_days, to=TensorProto.INT64)
    weekdays, months = compute_calendar_codes(np.arange(DAYS_PER_GREGORIAN_CYCLE)).astype(np.int8)
    for table, missing_code in ((weekdays[: len(WEEKDAYS)], len(WEEKDAYS)), (months, len(MONTHS))):
        code = graph.add_node("Gather", table, graph.add_node("Mod", day_numbers, len(table)))
        yield graph.add_node(
            "Where", is_missing, missing_code, graph.add_node("Cast", code, to=TensorProto.INT64)
        )


def _add_logits(graph: GraphBuilder, model: Model, numbers: list[str], codes: list[str]) -> str:
    """Add the computation of the logits, and return their tensor, (rows, logits).

    `numbers` and `codes` are the tensors from `_add_inputs`.
    """
    scorer = Scorer(model)
    contributions = [
        graph.add_node("GatherND", effects.T, code)
        for effects, code in zip(compute_level_effects(model, scorer), codes, strict=True)
    ]
    if numbers:
        terms = _add_dense_terms(graph, model, graph.add_node("Concat", *numbers, axis=1))
        centered_terms = graph.add_node(
            "Sub", terms, model.encoding.means[1 : model.layout.dense_term_count]
        )
        contributions.append(graph.add_node("MatMul", centered_terms, scorer.dense_coefficients.T))
    return graph.add_node("Sum", *contributions, scorer.baseline)


def _add_dense_terms(graph: GraphBuilder, model: Model, numbers: str) -> str:
    """Add imputation, products and missing indicators, as in `compute_dense_terms`."""
    layout, is_missing = model.layout, graph.add_node("IsNaN", numbers)
    if model.missing != "error":
        numbers = graph.add_node("Where", is_missing, model.encoding.fill_values, numbers)
    terms = [numbers]
    for _, products in groupby(layout.products, key=len):
        factors = [
            graph.add_node("Gather", numbers, indices, axis=1)
            for indices in np.array([*products]).T
        ]
        terms.append(reduce(partial(graph.add_node, "Mul"), factors))
    if layout.missing_indicator_indices:
        indicators = graph.add_node("Gather", is_missing, layout.missing_indicator_indices, axis=1)
        terms.append(graph.add_node("Cast", indicators, to=TensorProto.DOUBLE))
    return graph.add_node("Concat", *terms, axis=1)


def _add_probabilities(graph: GraphBuilder, model: Model, logits: str) -> str:
    """Add the class probabilities, with shape (rows, classes).

    Each link is expressed as a softmax: of (0, z) for binary, of the logits for softmax, and of
    their log-sigmoids for one-vs-all.
    """
    scores = logits
    if model.link == "binary":
        scores = graph.add_node("Mul", logits, [0.0, 1.0])
    elif model.link == "one_vs_all":
        exponential = graph.add_node("Exp", graph.add_node("Neg", graph.add_node("Abs", logits)))
        log_term = graph.add_node("Log", graph.add_node("Add", exponential, 1.0))
        scores = graph.add_node("Sub", graph.add_node("Min", logits, 0.0), log_term)
    return graph.add_node("Softmax", scores, axis=1)
