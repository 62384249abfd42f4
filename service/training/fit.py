"""Fit a model to encoded rows, and track the progress of a job's fits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from service.glm.arrays import BoolArray, FloatArray
from service.glm.conditioning import ConditionedBasis
from service.glm.design_matrix import DesignMatrix
from service.glm.extreme_values import RobustScales, estimate_robust_scales, get_standardization
from service.glm.firth import FirthObjective
from service.glm.losses import LogisticLoss, Loss, SoftmaxLoss
from service.glm.objective import Objective
from service.glm.scaling import Scaler
from service.glm.solvers.conditioned import (
    CONDITIONED_SOLVERS,
    Estimate,
    find_weakly_penalized_terms,
    solve_conditioned,
)
from service.glm.solvers.solve import Solution, SolverConfig, WarmStart, minimize_objectives
from service.glm.solvers.specs import SOLVER_SPECS
from service.glm.solvers.state import SolverState
from service.glm.statistics import find_independent_terms
from service.model.model import Model
from service.names import Scalar
from service.preprocessing.design_matrix import build_design_blocks
from service.preprocessing.encoding import Encoding
from service.training.data import TrainingData
from service.training.initial_theta import build_initial_theta
from service.training.options import ClassWeight
from service.training.plan import TrainingPlan

# The largest bias in standardized θ that may remain from a warm start that was fitted on the
# held-out rows.
MAX_WARM_START_LEAKAGE = 0.05
# Above this gradient norm, a fit's loss and Hessian are too far from the optimum for inference.
NEAR_OPTIMUM_TOLERANCE = 1e-4


class Hyperparameters(NamedTuple):
    """One candidate of a search. A `learning_rate` of None selects the solver's default."""

    lambda_: float
    learning_rate: float | None


@dataclass(frozen=True, eq=False)
class FitResult:
    """A fitted model, with the solver state that diagnostics, inference and warm starts need."""

    hyperparameters: Hyperparameters
    model: Model
    solver_config: SolverConfig
    objectives: list[Objective]
    solution: Solution
    class_weights: FloatArray
    estimates: list[Estimate]  # for the separation test and for inference
    basis: ConditionedBasis | None  # the basis of `estimates`; None for standardized terms

    @property
    def extreme_terms(self) -> list[str]:
        """The names of the terms that `basis` rescales because they have extreme values."""
        if self.basis is None:
            return []
        terms = np.flatnonzero(self.model.active_mask)[self.basis.scaler.scale != 1]
        return [self.model.layout.term_names[term] for term in terms]

    @property
    def solver_states(self) -> list[SolverState]:
        return self.solution.states

    @property
    def converged(self) -> bool:
        return all(state.converged for state in self.solver_states)

    @property
    def iteration_count(self) -> int:
        """The largest iteration count among the classifiers."""
        return max(state.iteration_count for state in self.solver_states)

    @property
    def cost(self) -> float:
        """The final objective value J, averaged over the classifiers."""
        return sum(state.latest_entry.cost for state in self.solver_states) / len(
            self.solver_states
        )

    @property
    def is_near_optimum(self) -> bool:
        """Whether every classifier's gradient norm is within NEAR_OPTIMUM_TOLERANCE."""
        return all(
            state.iterate.gradient_norm <= NEAR_OPTIMUM_TOLERANCE for state in self.solver_states
        )


class ModelFitter:
    """Builds the design matrix for `data` once, and fits it with any hyperparameters.

    `is_split` means that `data` is the training side of a validation split.
    """

    def __init__(self, plan: TrainingPlan, data: TrainingData, *, is_split: bool = False) -> None:
        self._is_split = is_split
        self._class_totals = class_totals = data.class_totals
        self._class_weights = _compute_class_weights(plan.options.class_weight, class_totals)
        class_weights = None if plan.options.class_weight is None else self._class_weights
        self._encoding, blocks = build_design_blocks(plan.layout, data.partitions, class_weights)
        self._plan = replace(plan, layout=self._encoding.layout)
        category_slices = [
            slice(terms.start, terms.stop) for terms in plan.layout.level_term_ranges
        ]
        self._design = DesignMatrix.from_partitions(
            blocks, len(plan.classes), float(class_totals.sum()), category_slices
        )

    def fit(
        self,
        hyperparameters: Hyperparameters,
        on_start: Callable[[list[SolverState]], None],
        previous_fit: FitResult | None = None,
    ) -> FitResult:
        """Minimize the objective for `hyperparameters`, and return the fitted model.

        `on_start` receives the solver states before the first iteration. `previous_fit`, a fit at
        another λ or on all rows, is used as a warm start where that is safe.
        """
        plan, options = self._plan, self._plan.options
        all_terms_mask = np.ones(plan.layout.term_count, dtype=bool)
        active_mask, design = (
            (all_terms_mask, self._design) if hyperparameters.lambda_ else self._full_rank_design
        )
        scaler = self._penalty_scaler.select_terms(active_mask)
        objectives = [
            self._build_objective(design, loss, hyperparameters.lambda_, scaler)
            for loss in self._losses
        ]
        encoding, scales = self._encoding, self._get_required_scales(objectives[0], active_mask)
        # The candidates of a search are scored together, so they must share one encoding.
        shares_encoding = self._is_split and options.is_search
        if scales and options.solver in CONDITIONED_SOLVERS and not shares_encoding:
            encoding, design = self._center_on_medians(design, active_mask, scales)
            objectives = [replace(objective, design=design) for objective in objectives]
        if (
            previous_fit
            and hyperparameters.lambda_
            and not scales
            and self._can_warm_start(previous_fit, objectives[0])
        ):
            warm_starts = list(
                map(
                    WarmStart.transfer,
                    previous_fit.solution.warm_starts,
                    previous_fit.objectives,
                    objectives,
                    strict=True,
                )
            )
        else:
            initial_theta = build_initial_theta(plan, encoding.scaler)[:, active_mask]
            warm_starts = [WarmStart(theta) for theta in initial_theta.reshape(len(objectives), -1)]
        assert options.max_iterations is not None
        solver_config = SolverConfig(
            solver=options.solver,
            max_iterations=options.max_iterations,
            tolerance=options.tolerance,
            step_scaler=scaler,
            learning_rate=hyperparameters.learning_rate,
            seed=options.seed,
            # With no penalty, the test for separation needs a confirmed optimum.
            can_extrapolate=self._is_split and hyperparameters.lambda_ > 0,
        )
        if scales:
            solution, estimates, basis = solve_conditioned(
                objectives, warm_starts, solver_config, on_start, scales
            )
        else:
            solution = minimize_objectives(objectives, warm_starts, solver_config, on_start)
            basis = None
            iterates = [state.iterate for state in solution.states]
            estimates = list(map(Estimate, objectives, iterates, strict=True))
        theta = np.zeros((plan.logit_count, plan.layout.term_count))
        theta[:, active_mask] = solution.theta.reshape(plan.logit_count, -1)
        threshold = 0.5 if options.threshold == "best_f1" else options.threshold
        model = Model(
            encoding=encoding,
            theta=theta,
            active_mask=active_mask,
            link=plan.link,
            classes=plan.classes,
            target=options.target,
            missing=options.missing,
            threshold=threshold,
        )
        return FitResult(
            hyperparameters=hyperparameters,
            model=model,
            solver_config=solver_config,
            objectives=objectives,
            solution=solution,
            class_weights=self._class_weights,
            estimates=estimates,
            basis=basis,
        )

    def _get_required_scales(
        self, objective: Objective, active_mask: BoolArray
    ) -> RobustScales | None:
        """Return robust scales for the active terms, or None if standardization is sufficient.

        They are required if a weakly penalized term has extreme values, which could cause false
        convergence.
        """
        is_weak = find_weakly_penalized_terms(objective, self._plan.options.tolerance)
        if not is_weak[1:].any():
            return None
        scales = self._robust_scales.select_terms(active_mask)
        return scales if (scales.is_extreme & is_weak).any() else None

    def _center_on_medians(
        self, design: DesignMatrix, active_mask: BoolArray, scales: RobustScales
    ) -> tuple[Encoding, DesignMatrix]:
        """Return the encoding and `design`, with extreme-valued terms centered on their medians.

        Centering them on their means would cause cancellation with the intercept. A term with
        missing values is centered on its imputed value instead, because the model imputes a term's
        center.
        """
        layout, terms = self._plan.layout, np.flatnonzero(active_mask)
        dense_slice, target_centers = slice(1, design.dense_term_count), scales.median.copy()
        is_recentered = scales.is_extreme & (np.arange(design.term_count) < design.dense_term_count)
        for indicator_index, number_index in enumerate(
            layout.missing_indicator_indices, layout.scaled_term_count
        ):
            if (is_number_term := is_recentered & (terms == 1 + number_index)).any():
                target_centers[is_number_term] = _find_imputed_value(
                    self._design, number_index, indicator_index
                )
        # A term whose missing values are all in held-out or dropped rows has no imputed value.
        target_centers = np.where(np.isnan(target_centers), scales.median, target_centers)
        center, means = get_standardization(design)[0], self._encoding.means.copy()
        # Blocks may store values that already have the mean subtracted.
        means[terms[is_recentered]] = ((means[terms] - center) + target_centers)[is_recentered]
        new_center = np.where(is_recentered, target_centers, center)[dense_slice]
        centered_design = design.transform_blocks(lambda block: replace(block, center=new_center))
        return replace(self._encoding, means=means), centered_design

    def _can_warm_start(self, fit: FitResult, objective: Objective) -> bool:
        """Return whether `objective` may start from the solution of `fit`.

        This requires a converged `fit` that was made on the same rows, or that cannot leak held-out
        rows into the result, and a solver without a learning rate.
        """
        options = self._plan.options
        if not fit.converged or fit.basis or SOLVER_SPECS[options.solver].uses_learning_rate:
            return False
        # A fit on all rows has seen the held-out rows. Only the L2 gradient shrinks a coefficient
        # that those rows alone support, and the solver stops once that gradient is within the
        # tolerance. So up to tolerance / min_l2_strength of the coefficient can remain.
        min_l2_strength = float(
            objective.reshape_by_logit(objective.l2_strength)[:, 1:].min(initial=np.inf)
        )
        is_leakage_bounded = (
            options.tolerance < MAX_WARM_START_LEAKAGE * min_l2_strength
            and not self._plan.layout.texts
        )
        return fit.model.encoding is self._encoding or is_leakage_bounded

    def compute_lambda_max(self) -> float:
        """Return the smallest λ at which the lasso leaves only the intercepts nonzero."""
        class_totals = self._class_totals * self._class_weights
        intercepts = np.log(
            class_totals
            if self._plan.link == "softmax"
            else class_totals / (class_totals.sum() - class_totals)
        )
        theta = np.zeros((self._plan.logit_count, self._design.term_count))
        theta[:, 0] = intercepts[-len(theta) :]
        scaler, max_gradient = self._penalty_scaler, 0.0
        for loss, loss_theta in zip(
            self._losses, theta.reshape(len(self._losses), -1), strict=True
        ):
            objective = self._build_objective(self._design, loss, 0, scaler)
            gradient = (
                objective.reshape_by_logit(objective.evaluate(loss_theta).gradient) * scaler.scale
            )
            max_gradient = max(max_gradient, float(np.abs(gradient[:, 1:]).max()))
        return max_gradient * self._design.total_weight

    def _build_objective(
        self, design: DesignMatrix, loss: Loss, lambda_: float, scaler: Scaler
    ) -> Objective:
        """Return the objective for `loss`, with the elastic-net penalty or Firth's penalty."""
        options = self._plan.options
        # The penalty applies to θ in the units of `scaler`: the standardized θ divided by its
        # scale.
        inverse_scales = np.tile(np.append(0, 1 / scaler.scale[1:]), loss.logit_count)
        strength = lambda_ / design.total_weight
        l2_strength = strength * (1 - options.l1_ratio) * inverse_scales**2
        l1_strength = strength * options.l1_ratio * inverse_scales
        if not options.firth:
            return Objective(design, loss, l2_strength=l2_strength, l1_strength=l1_strength)
        # The sum of sampling weights is arbitrary, and must not set the strength of Firth's term.
        observation_count = (
            design.count_observations() if options.weight_type == "sampling" else None
        )
        return FirthObjective(
            design,
            loss,
            l2_strength=l2_strength,
            l1_strength=l1_strength,
            observation_count=observation_count,
        )

    @cached_property
    def _robust_scales(self) -> RobustScales:
        terms = np.arange(self._design.term_count)
        is_numeric = (terms > 0) & (terms <= self._plan.layout.scaled_term_count)
        return estimate_robust_scales(self._design, is_numeric, self._plan.options.tolerance)

    @cached_property
    def _penalty_scaler(self) -> Scaler:
        """The scaler for the units of θ in which the penalty and gradient steps are defined."""
        standardize = self._plan.options.standardize
        return Scaler.identity(self._design.term_count) if standardize else self._encoding.scaler

    @cached_property
    def _losses(self) -> list[Loss]:
        """One softmax loss, or one logistic loss per binary classifier."""
        class_count = len(self._plan.classes)
        if self._plan.link == "softmax":
            return [SoftmaxLoss(class_count)]
        return [
            LogisticLoss((label,))
            for label in range(class_count - self._plan.logit_count, class_count)
        ]

    @cached_property
    def _full_rank_design(self) -> tuple[BoolArray, DesignMatrix]:
        """The mask and design of the linearly independent terms, which an unpenalized fit needs."""
        layout, options = self._plan.layout, self._plan.options
        active_mask = layout.get_non_reference_mask()
        if options.max_iterations or options.firth:
            order = layout.display_order[active_mask[layout.display_order]]
            active_mask = find_independent_terms(self._design, order, self._robust_scales)
        return active_mask, self._design.select_terms(active_mask)


def _find_imputed_value(design: DesignMatrix, number_index: int, indicator_index: int) -> float:
    """Return the imputed value of dense column `number_index`, or NaN if no row was imputed.

    Dense column `indicator_index` is its missing-value indicator. Zero-weight rows are ignored.
    """
    block_values = design.map(
        lambda block: block.values[
            number_index, (block.values[indicator_index] == 1) & (block.sample_weight > 0)
        ][:1]
    )
    return float(np.concatenate([*block_values, [np.nan]])[0])


def _compute_class_weights(class_weight: ClassWeight, class_totals: FloatArray) -> FloatArray:
    """Return one weight per class for the `class_weight` option."""
    if class_weight == "balanced":
        return np.asarray(class_totals.sum() / (len(class_totals) * class_totals))
    return np.array(list(class_weight.values())) if class_weight else np.ones(len(class_totals))


class ProgressTracker:
    """Tracks a job's solvers. The training thread writes to it, and another thread reads it."""

    def __init__(self, plan: TrainingPlan) -> None:
        self._plan = plan
        self._total_fit_count = 1
        self._started_fit_count = 0
        self._current_states: list[SolverState] = []
        self._final_states: list[SolverState] = []
        self._fraction = 0.0

    def set_fit_count(self, fit_count: int) -> None:
        """Set the number of fits that the job will run, including the final fit."""
        self._total_fit_count = fit_count

    def track_fit(self, states: list[SolverState]) -> None:
        """Record that a fit has started, with one solver state per classifier."""
        self._current_states, self._started_fit_count = states, self._started_fit_count + 1

    def track_final_fit(self, states: list[SolverState]) -> None:
        """Record that the fit on all rows has started."""
        self.track_fit(states)
        self._final_states = states

    def get_progress(self) -> dict[str, Any]:
        """Return the job's `progress` field.

        `iteration` and `cost` describe the final fit once it has started, and the current
        validation fit before that.
        """
        started_count, states = self._started_fit_count, self._current_states
        if states:
            completed_count = (
                started_count - 1 + sum(state.progress for state in states) / len(states)
            )
            self._fraction = max(self._fraction, min(completed_count / self._total_fit_count, 0.99))
        latest_entries = [state.latest_entry for state in self._final_states or states]
        return {
            "fraction": self._fraction,
            "iteration": max((entry.iteration for entry in latest_entries), default=0),
            "cost": sum(entry.cost for entry in latest_entries) / len(latest_entries)
            if latest_entries
            else None,
        }

    def get_learning_curves(self) -> list[dict[str, Any]]:
        """Return the final fit's learning curves so far, or an empty list before it starts."""
        return build_learning_curves(self._plan, self._final_states)


def build_learning_curves(plan: TrainingPlan, states: list[SolverState]) -> list[dict[str, Any]]:
    """Return one dict per solver state: its `class`, and `iteration`, `cost` and `error` tuples."""
    labels: Sequence[Scalar | None] = (
        [None] if plan.link == "softmax" else plan.classes[-plan.logit_count :]
    )
    keys = ("iteration", "cost", "error")
    return [
        {"class": label} | dict(zip(keys, zip(*state.get_history(), strict=True), strict=True))
        for label, state in zip(labels, states, strict=False)
    ]
