"""Diagnose a fit that diverged, has no finite optimum, or stopped before converging."""

import math
from collections.abc import Iterator

import numpy as np

from service.errors import ApiWarning, format_value, format_values, pluralize
from service.glm.separation import find_separating_terms
from service.glm.solvers.conditioned import CONDITIONED_SOLVERS
from service.glm.solvers.gradient_descent import estimate_safe_learning_rate
from service.glm.solvers.state import SolverState
from service.training.fit import FitResult
from service.training.options import TrainingOptions

# A learning rate below the safe rate divided by this factor is too small. The factor is larger for
# sgd, which takes many steps per epoch.
SLOW_RATE_FACTORS = {"gradient_descent": 3, "sgd": 300}
MIN_COST_INCREASE_FRACTION = 0.1
MIN_COST_INCREASE_COUNT = 3
# J is always noisy under sgd, so oscillation also requires a final J this fraction above its best.
SGD_NOISE_TOLERANCE = 0.01


def find_fit_failure(fit: FitResult, options: TrainingOptions) -> ApiWarning | None:
    """Return a `diverged` or `separation` warning if `fit` is unusable, or else None."""
    if divergence := _find_divergence(fit):
        return divergence
    if fit.hyperparameters.lambda_ == 0 and not options.firth and options.max_iterations:
        return _find_separation(fit)
    return None


def _find_divergence(fit: FitResult) -> ApiWarning | None:
    """Return the `diverged` failure for the first classifier that diverged, or None."""
    if not (state := next((state for state in fit.solver_states if state.diverged), None)):
        return None
    initial_cost, final_cost = state.initial_iterate.cost, state.iterate.cost
    if not math.isfinite(initial_cost):
        return ApiWarning("diverged", "J is not finite at initial_theta. Use smaller values.")
    outcome = f"rose to {final_cost:.6g}" if math.isfinite(final_cost) else "was no longer finite"
    advice = "Use solver auto."
    if (learning_rate := fit.solution.learning_rate) is not None:
        safe_rate = estimate_safe_learning_rate(fit.objectives[0], fit.solver_config.step_scaler)
        advice = (
            f"learning_rate {learning_rate:.3g} is too large. Lower it to "
            f"{min(safe_rate, learning_rate / 3):.3g} or less, or omit it to use a rate that "
            "cannot diverge."
        )
    return ApiWarning(
        "diverged",
        f"J started at {initial_cost:.6g} and {outcome} by iteration {state.iteration_count}. "
        f"{advice}",
    )


def _find_separation(fit: FitResult) -> ApiWarning | None:
    """Return the `separation` failure for the first classifier with no finite optimum, or None."""
    model = fit.model
    terms = np.flatnonzero(model.active_mask)
    for estimate, label in zip(fit.estimates, model.logit_classes, strict=False):
        if indices := find_separating_terms(*estimate):
            separated_classes = (
                f"{format_value(label)} from the rest"
                if model.link == "one_vs_all"
                else "the classes"
            )
            firth_options = (
                "firth: true with one_vs_all" if model.link == "softmax" else "firth: true"
            )
            drop_advice = ""
            if not model.layout.missing_terms.keys().isdisjoint(terms[indices]):
                drop_advice = " To exclude the rows that have missing values, set missing: drop."
            return ApiWarning(
                "separation",
                f"{format_values(model.layout.term_names[term] for term in terms[indices])} can "
                f"separate {separated_classes}, completely or quasi-completely, so with lambda 0 "
                f"the estimates are unbounded. Set lambda above 0, use {firth_options}, or "
                f"exclude those columns.{drop_advice}",
            )
    return None


def get_convergence_warnings(fit: FitResult, options: TrainingOptions) -> Iterator[ApiWarning]:
    """Yield `not_converged` if it applies, followed by any learning-rate warning."""
    if fit.converged:
        return
    state = max(fit.solver_states, key=lambda state: state.iterate.gradient_norm)
    cause = _find_learning_rate_warning(fit, state)
    advice = (
        "Change learning_rate, or use solver auto."
        if cause
        else _get_convergence_advice(options, state)
    )
    if fit.extreme_terms and options.tolerance > 0 and state.max_iterations:
        cause, advice = None, _get_extreme_value_advice(fit, state)
    yield ApiWarning(
        "not_converged",
        f"After {pluralize(state.iteration_count, 'iteration')} the gradient norm is "
        f"{state.iterate.gradient_norm:.2g}, above the tolerance of {options.tolerance:g}. "
        f"{advice}",
    )
    if cause:
        yield cause


def _get_extreme_value_advice(fit: FitResult, state: SolverState) -> str:
    """Return the cause and remedy for a fit that extreme values kept from converging."""
    cause = f"A few extreme values dominate the variance of {format_values(fit.extreme_terms)}"
    remedy = "If they represent missing values, upload the table with them in missing_values."
    if fit.solver_config.solver not in CONDITIONED_SOLVERS:
        return (
            f"{cause}, which solver {fit.solver_config.solver} cannot handle. Use solver auto. "
            f"{remedy}"
        )
    if state.iteration_count >= state.max_iterations:
        return f"{cause}, which takes more iterations. Raise max_iterations. {remedy}"
    return (
        f"{cause}, and rounding error prevents further progress. {remedy} Otherwise transform or "
        "clip them."
    )


def _get_convergence_advice(options: TrainingOptions, state: SolverState) -> str:
    """Return the remedy for an unconverged fit, based on its solver and why it stopped."""
    if options.tolerance == 0:
        return "A tolerance of 0 runs every iteration; set one above 0 to stop at the optimum."
    if state.iteration_count < state.max_iterations:
        return (
            "Rounding error prevents further progress. Raise tolerance or lambda, or use fewer "
            "terms."
        )
    if options.solver == "auto":
        return "Raise max_iterations."
    if options.solver == "sgd":
        return (
            "sgd only approximates the optimum. Raise tolerance or max_iterations, or use solver "
            "auto."
        )
    if options.solver == "gradient_descent":
        scaling = "" if options.standardize else " set standardize to true,"
        return f"Raise max_iterations or learning_rate,{scaling} or use solver auto."
    return "Raise max_iterations, or use solver auto."


def _find_learning_rate_warning(fit: FitResult, state: SolverState) -> ApiWarning | None:
    """Return `oscillating` or `too_slow` if the requested learning rate explains `state`."""
    if (learning_rate := fit.hyperparameters.learning_rate) is None or not state.iteration_count:
        return None
    safe_rate = estimate_safe_learning_rate(fit.objectives[0], fit.solver_config.step_scaler)
    if _is_oscillating(state, fit.solver_config.solver):
        return ApiWarning(
            "oscillating",
            f"J increased in {state.cost_increase_count:,} of {state.iteration_count:,} "
            f"iterations: learning_rate {learning_rate:g} overshoots. Lower learning_rate to "
            f"{min(safe_rate, learning_rate / 3):.3g} or less.",
        )
    if (
        learning_rate < safe_rate / SLOW_RATE_FACTORS[fit.solver_config.solver]
        and not state.cost_increase_count
    ):
        return ApiWarning(
            "too_slow",
            f"J was still decreasing: learning_rate {learning_rate:g} is too small. Raise "
            f"learning_rate, which is safe up to {safe_rate:.3g}, or raise max_iterations.",
        )
    return None


def _is_oscillating(state: SolverState, solver: str) -> bool:
    """Return whether J increased often enough to indicate too large a learning rate."""
    increases_often = state.cost_increase_count >= max(
        MIN_COST_INCREASE_COUNT, MIN_COST_INCREASE_FRACTION * state.iteration_count
    )
    best_cost = min(entry.cost for entry in state.get_history())
    return increases_often and (
        solver != "sgd" or state.iterate.cost > best_cost * (1 + SGD_NOISE_TOLERANCE)
    )
