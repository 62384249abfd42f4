"""Reject incompatible combinations of options. Each error names a valid alternative."""

from collections.abc import Callable

from service.errors import InvalidInputError
from service.glm.solvers.specs import MAX_HESSIAN_SIZE, SOLVER_SPECS, SolverSpec
from service.preprocessing.feature import MAX_VOCABULARY_SIZE
from service.training.options import TrainingOptions
from service.training.plan import TrainingPlan

MAX_CANDIDATES = 200


def check_option_compatibility(options: TrainingOptions) -> None:
    """Raise InvalidInputError for conflicts that do not depend on the dataset."""
    solver, solver_spec = options.solver, SOLVER_SPECS[options.solver]
    if options.firth and options.is_penalized:
        raise _build_incompatibility_error(
            "lambda", "firth cannot be combined with a penalty. Omit lambda, or set it to 0."
        )
    if options.firth and not solver_spec.supports_firth:
        raise _build_incompatibility_error(
            "solver",
            f"Solver {solver} does not support firth. Use "
            f"{_format_solver_names(lambda spec: spec.supports_firth)}.",
        )
    if options.l1_ratio > 0 and options.is_penalized and not solver_spec.supports_l1:
        raise _build_incompatibility_error(
            "solver",
            f"Solver {solver} does not support an L1 penalty (l1_ratio above 0). Use "
            f"{_format_solver_names(lambda spec: spec.supports_l1)}, or set l1_ratio to 0.",
        )
    if options.learning_rate is not None and not solver_spec.uses_learning_rate:
        raise _build_incompatibility_error(
            "learning_rate",
            f"Solver {solver} does not use a learning rate. Omit learning_rate, or set solver to "
            f"{_format_solver_names(lambda spec: spec.uses_learning_rate)}.",
        )
    if options.promote == "if_better" and "dataset" not in (options.validation or {}):
        raise _build_incompatibility_error(
            "validation",
            "if_better compares both versions on rows that the new one was not trained on. "
            'Set validation to {"dataset": "NAME"}.',
        )
    if options.engine == "dask" and solver == "sgd":
        raise _build_incompatibility_error(
            "engine",
            "Solver sgd is sequential and cannot run on engine dask. Use another solver, or set "
            "engine to local.",
        )
    _check_search_options(options)


def _check_search_options(options: TrainingOptions) -> None:
    """Raise InvalidInputError if the hyperparameter or threshold search cannot run."""
    if options.validation is None and options.selects_on_held_out_rows:
        raise _build_incompatibility_error(
            "validation",
            f"{'A search' if options.is_search else 'best_f1'} requires held-out rows. Set "
            'validation to {"fraction": 0.2} or {"folds": 5}, or provide a single number.',
        )
    if (candidate_count := options.candidate_count) > MAX_CANDIDATES:
        raise _build_incompatibility_error(
            "lambda", f"The search has {candidate_count} candidates; the limit is {MAX_CANDIDATES}."
        )
    if 0 in options.lambdas and options.is_penalized and not isinstance(options.initial_theta, str):
        raise _build_incompatibility_error(
            "initial_theta",
            "Categories have fewer terms at lambda 0, so one initial_theta list cannot match "
            "every candidate. Use zeros or random, or remove 0 from the search.",
        )


def check_plan_compatibility(plan: TrainingPlan) -> None:
    """Raise InvalidInputError for conflicts that depend on the class count or the term count."""
    options = plan.options
    if plan.link != "binary" and options.threshold != 0.5:
        raise _build_incompatibility_error(
            "threshold",
            f"threshold requires two classes; with {len(plan.classes)} classes, the most probable "
            "class is predicted. Omit threshold.",
        )
    if plan.link == "softmax" and options.firth:
        raise _build_incompatibility_error(
            "multiclass", "firth does not support softmax. Set multiclass to one_vs_all."
        )
    if plan.layout.texts and not isinstance(options.initial_theta, str):
        raise _build_incompatibility_error(
            "initial_theta",
            "initial_theta cannot be a list with text features, because the vocabulary is "
            "not known in advance. Use zeros or random.",
        )
    term_count = plan.layout.term_count + MAX_VOCABULARY_SIZE * len(plan.layout.texts)
    parameter_count = term_count * (plan.logit_count if plan.link == "softmax" else 1)
    verb = "may have" if plan.layout.texts else "has"
    size_description = (
        f"this model {verb} {parameter_count:,} parameters; the limit is {MAX_HESSIAN_SIZE:,}"
    )
    if parameter_count > MAX_HESSIAN_SIZE and 0 in options.lambdas:
        raise _build_incompatibility_error(
            "lambda",
            f"An unpenalized fit requires the full Hessian, and {size_description}. Set lambda "
            "above 0, or use fewer features.",
        )
    if parameter_count > MAX_HESSIAN_SIZE and SOLVER_SPECS[options.solver].requires_hessian:
        raise _build_incompatibility_error(
            "solver",
            f"Solver {options.solver} stores a dense Hessian, and {size_description}. Use "
            f"{_format_solver_names(lambda spec: not spec.requires_hessian)}.",
        )


def _format_solver_names(predicate: Callable[[SolverSpec], bool]) -> str:
    """Return the names of the solvers that satisfy `predicate`, as in `a, b or c`."""
    *others, last = (name for name, spec in SOLVER_SPECS.items() if predicate(spec))
    return f"{', '.join(others)} or {last}"


def _build_incompatibility_error(field: str, detail: str) -> InvalidInputError:
    """Return an `incompatible_options` error for the option `field`."""
    return InvalidInputError("incompatible_options", detail, errors={field: [detail]})
