"""SQL export: one SELECT with nested stages for the inputs, the logits and the outputs."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import batched

from service.errors import InvalidInputError, format_values
from service.export.common import (
    build_not_exportable_error,
    check_feature_types,
    compute_level_effects,
)
from service.export.sql_categories import build_category_code
from service.export.sql_dates import build_date_parts, build_date_stages
from service.export.sql_dialects import SqlDialect, Stage, build_case
from service.export.sql_numbers import build_number
from service.model.model import Model
from service.model.scorer import Scorer
from service.preprocessing.dates import MONTHS, WEEKDAYS

OUTPUT_COLUMNS = ("label", "probability")
# SQLite limits an expression's depth to 1,000 and, in some builds, a call's arguments to 127.
MAX_GROUP_SIZE = 50
# PostgreSQL raises an error where exp would overflow or underflow.
MAX_EXPONENT = 700
# With more levels in a model, listing each one twice makes SQLite slow to prepare the query.
MAX_EXACT_LEVELS = 1000


def export_sql(
    model: Model, dialect: SqlDialect, table: Sequence[str], keep: Sequence[str] = ()
) -> str:
    """Return a query that computes `label` and `probability` for each row of `table`.

    `table` is `[name]` or `[schema, name]`. The columns in `keep` are copied to the output.
    `probability` is that of the positive class if binary, and otherwise that of the predicted
    class.
    """
    _check_exportable(model, dialect, keep)
    stages = [
        *_build_input_stages(model, dialect),
        _build_logit_stage(model, dialect),
        *_build_output_stages(model, dialect),
    ]
    output_stage = stages.pop()
    source = ".".join(map(dialect.quote_identifier, table))
    passthrough_columns = [_qualify_column(dialect, name) for name in keep]
    for stage in stages:
        passthrough_stage = {
            f"k{index}": column for index, column in enumerate(passthrough_columns)
        }
        subquery = _build_select(passthrough_stage | stage, source)
        source = f"(\n{subquery} {dialect.optimization_fence}\n)"
        passthrough_columns = list(passthrough_stage)
    return (
        _build_select(
            dict(zip(map(dialect.quote_identifier, keep), passthrough_columns, strict=True))
            | output_stage,
            source,
        )
        + "\n"
    )


def _check_exportable(model: Model, dialect: SqlDialect, keep: Sequence[str]) -> None:
    """Raise InvalidInputError if the query would be invalid or exceed the limits of `dialect`."""
    check_feature_types(model, "SQL")
    if reserved_names := [name for name in keep if name.lower() in OUTPUT_COLUMNS]:
        raise InvalidInputError(
            "invalid_request",
            f"keep must not contain an output column; got {format_values(reserved_names)}.",
        )
    layout = model.layout
    column_count = len(keep) + max(
        len(layout.numbers) + len(layout.categories), len(model.theta) + 2
    )
    for count, limit, noun in (
        (model.theta.size, dialect.max_coefficients, "coefficients"),
        (column_count, dialect.max_columns, "columns"),
    ):
        if count > limit:
            raise build_not_exportable_error(
                f"The query would have {count:,} {noun}; "
                f"the limit for {dialect.display_name} is {limit:,}."
            )
    names = [feature.name for feature in layout.features]
    key_counts = Counter(map(dialect.get_column_key, names))
    if ambiguous_names := [name for name in names if key_counts[dialect.get_column_key(name)] > 1]:
        raise build_not_exportable_error(
            f"{dialect.display_name} treats the column names {format_values(ambiguous_names)} as "
            "identical."
        )


def _build_select(stage: Stage, source: str) -> str:
    """Build a SELECT of `stage` (column name -> expression) from `source`, aliased as `t`."""
    columns = ",\n".join(f"  {expression} AS {name}" for name, expression in stage.items())
    return f"SELECT\n{columns}\nFROM {source} AS t"


def _qualify_column(dialect: SqlDialect, name: str) -> str:
    """Build a reference to the column `name` of the source table."""
    # SQLite treats an unknown, unqualified quoted name as a string instead of raising an error.
    return f"t.{dialect.quote_identifier(name)}"


def _build_input_stages(model: Model, dialect: SqlDialect) -> list[Stage]:
    """Build stages that end in the numbers x0, x1, ... and the category codes c0, c1, ..."""
    get_features = model.layout.get_features
    columns = {
        feature.name: _qualify_column(dialect, feature.name)
        for feature in get_features("number") + get_features("category")
    }
    dates = _number_columns(
        "d", [_qualify_column(dialect, feature.name) for feature in get_features("date")]
    )
    pipelines = [build_date_stages(column, name, dialect) for name, column in dates.items()]
    stages = []
    for date_stages in zip(*pipelines, strict=True):
        stage = _number_columns("v", list(columns.values()))
        columns = dict(zip(columns, stage, strict=True))
        for date_stage in date_stages:
            stage |= date_stage
        stages.append(stage)
    numbers = [build_number(columns[feature.name], dialect) for feature in get_features("number")]
    exact_first = (
        sum(len(feature.levels) for feature in get_features("category")) <= MAX_EXACT_LEVELS
    )
    codes = [
        build_category_code(columns[feature.name], feature, dialect, exact_first=exact_first)
        for feature in get_features("category")
    ]
    for name in dates:
        days, weekday, month = build_date_parts(name, dialect)
        numbers.append(days)
        codes += [f"coalesce({weekday}, {len(WEEKDAYS)})", f"coalesce({month}, {len(MONTHS)})"]
    return [*stages, _number_columns("x", numbers) | _number_columns("c", codes)]


def _build_logit_stage(model: Model, dialect: SqlDialect) -> Stage:
    """Build the stage that computes the logits z0, z1, ... They are NULL for an invalid row."""
    scorer, format_float = Scorer(model), dialect.format_float
    means = model.encoding.means[1 : model.layout.dense_term_count]
    terms = _build_dense_terms(model, dialect)
    centered_terms = [
        f"({term} - {format_float(mean)})" for term, mean in zip(terms, means, strict=True)
    ]
    effects, logits = compute_level_effects(model, scorer), []
    for logit_index, coefficients in enumerate(scorer.dense_coefficients):
        contributions = [format_float(scorer.baseline[logit_index])]
        contributions += [
            f"{format_float(coefficient)} * {term}"
            for coefficient, term in zip(coefficients, centered_terms, strict=True)
        ]
        contributions += [
            build_case(
                enumerate(map(format_float, category_effects[logit_index])), subject=f"c{index}"
            )
            for index, category_effects in enumerate(effects)
        ]
        # An invalid number or date is non-finite, and so is every sum that includes it.
        logits.append(dialect.nullify_non_finite(_build_sum(contributions)))
    return _number_columns("z", logits)


def _build_dense_terms(model: Model, dialect: SqlDialect) -> list[str]:
    """Build the expressions of the imputed numbers, the products and the missing indicators."""
    numbers = [
        f"x{index}"
        if model.missing == "error"
        else f"coalesce(x{index}, {dialect.format_float(fill_value)})"
        for index, fill_value in enumerate(model.encoding.fill_values)
    ]
    return [
        *numbers,
        *(" * ".join(numbers[index] for index in factors) for factors in model.layout.products),
        *(f"CAST(x{index} IS NULL AS INTEGER)" for index in model.layout.missing_indicator_indices),
    ]


def _build_output_stages(model: Model, dialect: SqlDialect) -> list[Stage]:
    """Build the stages that convert the logits to `label` and `probability`."""
    classes = model.class_keys if model.label_type is str else model.classes
    labels = [dialect.format_literal(label) for label in classes]
    if model.link == "binary":
        threshold, (negative, positive) = dialect.format_float(model.threshold), labels
        label = (
            f"CASE WHEN p >= {threshold} THEN {positive} WHEN p < {threshold} THEN {negative} END"
        )
        exponential = _build_exp("-abs(z0)")
        probability = f"CASE WHEN z0 < 0 THEN {exponential} ELSE 1 END / (1 + {exponential})"
        return [{"p": probability}, {"label": label, "probability": "p"}]

    def build_greatest(columns: Sequence[str]) -> str:
        return _reduce_in_groups(
            columns, lambda group: f"{dialect.greatest_function}({', '.join(group)})"
        )

    logits = [f"z{index}" for index in range(len(labels))]
    label = build_case(zip(logits, labels, strict=True), subject=build_greatest(logits))
    scores = _number_columns(
        "s", logits if model.link == "softmax" else list(map(_build_log_sigmoid, logits))
    )
    names = list(scores)
    total = _build_sum([_build_exp(f"{name} - top") for name in names])
    return [
        {"label": label, **scores},
        {"label": "label", "top": build_greatest(names), **_number_columns("s", names)},
        {"label": "label", "probability": f"1 / {total}"},
    ]


def _build_exp(exponent: str) -> str:
    """Build exp(`exponent`) for a non-positive `exponent`, with 0 instead of an underflow."""
    return f"CASE WHEN {exponent} < -{MAX_EXPONENT} THEN 0.0 ELSE exp({exponent}) END"


def _build_log_sigmoid(logit: str) -> str:
    """Build log(sigmoid(`logit`)) in a form that cannot overflow."""
    return f"CASE WHEN {logit} < 0 THEN {logit} ELSE 0 END - ln(1 + {_build_exp(f'-abs({logit})')})"


def _build_sum(operands: Sequence[str]) -> str:
    """Build the sum of `operands`, parenthesized to limit the expression depth."""
    return _reduce_in_groups(operands, lambda group: f"({'\n    + '.join(group)})")


def _reduce_in_groups(operands: Sequence[str], join: Callable[[Sequence[str]], str]) -> str:
    """Combine `operands` into one expression, passing at most `MAX_GROUP_SIZE` to each `join`."""
    while len(operands) > 1:
        groups = batched(operands, MAX_GROUP_SIZE, strict=False)
        operands = [join(group) if len(group) > 1 else group[0] for group in groups]
    return operands[0]


def _number_columns(prefix: str, expressions: Sequence[str]) -> Stage:
    """Return a stage that names `expressions` with `prefix` and their index: x0, x1, ..."""
    return {f"{prefix}{index}": expression for index, expression in enumerate(expressions)}
